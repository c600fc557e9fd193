import json
import tempfile
from contextlib import contextmanager
from pathlib import Path

import regress
from hypothesis import given, settings
from hypothesis import strategies as st

from evalgate.formats.javascript import matches_everything, regex_error
from evalgate.formats.yaml12 import parse
from evalgate.graders.registry import GRADER_TYPES
from evalgate.suite.definition import CaseYaml, Context, Execution, PromptFrontmatter
from evalgate.suite.mock_files import MockFile
from evalgate.suite.rules import Rule, RulesFile
from evalgate.suite.selection import shard_of
from tests.suite.support import Tree, grader

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)

WORDS = ["", "a", ".", "..", "/", "no", "7", "file", "agent", "trace", "(", "\0", "x" * 300, "./a.json", *GRADER_TYPES]
SCALARS = st.none() | st.booleans() | st.integers(-2, 300) | st.just(0.5) | st.sampled_from(WORDS)
VALUES = (
    SCALARS
    | st.lists(SCALARS, max_size=2)
    | st.dictionaries(st.sampled_from(["source", "path", "tool", "name", "evals", "EVAL_A"]), SCALARS, max_size=2)
)


def mappings(*models, **fixed):
    keys = sorted({key for model in models for key in model.model_fields})
    drawn = st.dictionaries(st.sampled_from(keys), VALUES, max_size=3)
    return st.builds(lambda some, more: more | some, drawn, st.fixed_dictionaries(fixed))


GRADERS = st.one_of(*(mappings(spec, type=st.just(kind)) for kind, spec in GRADER_TYPES.items()))
MANIFEST_KEYS = ["name", "version", "skills", "commands", "hooks", "mcpServers", "userConfig", "dependencies"]
FILES = st.one_of(
    st.tuples(st.just("evals/a/prompt.md"), mappings(PromptFrontmatter)),
    st.tuples(st.just("evals/a/graders/g.md"), GRADERS),
    st.tuples(st.just("evals/a/mocks/s/x.md") | st.just("evals/a/mocks/s/_server.md"), mappings(MockFile)),
    st.tuples(st.just("evals/evalgate.yaml"), mappings(RulesFile, rules=st.lists(mappings(Rule), max_size=2))),
    st.tuples(
        st.just("evals/a/case.yaml"),
        mappings(
            CaseYaml, execution=mappings(Execution), context=mappings(Context), graders=st.lists(GRADERS, max_size=2)
        ),
    ),
    st.tuples(
        st.just(".claude-plugin/plugin.json"),
        st.dictionaries(st.sampled_from([*MANIFEST_KEYS, "experimental"]), VALUES).map(
            lambda keys: {"name": "p"} | keys
        ),
    ),
)
PIECES = [*"-:#&*!|>[]{},'\"\\\t\r\n ?é\u2028\ufeff", "---\n", "type: regex\n", "runs", "<<", "a", "1", "\n  "]


@contextmanager
def sound_plugin():
    with tempfile.TemporaryDirectory() as folder:
        tree = Tree(Path(folder).resolve())
        tree.plugin(".", "demo")
        tree.case()
        yield tree


def assert_loads_or_explains(tree):
    suite = tree.load()
    errors = [problem for problem in suite.problems if problem.severity == "error"]
    assert len(suite.cases) == (0 if errors else 1)
    assert all(problem.file and problem.fix for problem in errors)


@settings(seeded, max_examples=300)
@given(FILES)
def test_any_values_load_or_are_explained(file):
    name, keys = file
    with sound_plugin() as tree:
        tree.write(name, grader(json.dumps(keys), "Body") if name.endswith(".md") else json.dumps(keys))
        assert_loads_or_explains(tree)


@seeded
@given(
    st.sampled_from(["a/prompt.md", "a/case.yaml", "a/graders/g.md", "mocks/s/x.md", "evalgate.yaml"]),
    st.lists(st.sampled_from(PIECES), max_size=20).map("".join),
)
def test_any_text_loads_or_is_explained(name, text):
    with sound_plugin() as tree:
        tree.write(f"evals/{name}", grader(text, "Body") if name.endswith(".md") else text)
        assert_loads_or_explains(tree)


TEXT = st.text(st.characters(codec="utf-8", max_codepoint=0xFFFFF), max_size=20)


@seeded
@given(st.dictionaries(TEXT, TEXT | st.lists(TEXT | st.integers(-99, 99)), max_size=3), st.booleans())
def test_json_reads_as_json(value, ensure_ascii):
    assert parse(json.dumps(value, ensure_ascii=ensure_ascii)).value == value


@settings(seeded, max_examples=30)
@given(
    st.lists(st.sampled_from(["Hello", "---", "a: b", "  é 日本 😀", "", "# x"]), max_size=5),
    st.sampled_from(["", "\ufeff", "\n"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_the_way_a_file_is_saved_changes_nothing(lines, start, newline):
    prompt = "\n".join(["First", *lines, "Last"])
    with sound_plugin() as tree:
        tree.write("evals/a/prompt.md", f"{start}---\nruns: 2\n---\n{prompt}\n".replace("\n", newline))
        case = tree.only_case()
        assert (case.prompt, case.runs) == (prompt, 2)


@settings(seeded, max_examples=300)
@given(st.lists(st.sampled_from([*"ab|*?+()^$", "(?!", "[|)]", r"\|", "{2}"]), max_size=6).map("".join))
def test_a_regex_said_to_match_everything_does(pattern):
    if regex_error(pattern) is None and matches_everything(pattern):
        assert all(regress.Regex(pattern).find(text) is not None for text in ["", "a", "zz"])


@seeded
@given(st.integers(0, 40), st.integers(1, 12))
def test_shards_are_even_and_cover_each_case_once(size, total):
    shards = [shard_of(range(size), (index, total)) for index in range(1, total + 1)]
    assert sorted(case for shard in shards for case in shard) == list(range(size))
    assert max(map(len, shards)) - min(map(len, shards)) <= 1
