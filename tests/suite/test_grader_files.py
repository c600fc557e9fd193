import pytest

from tests.suite.support import REGEX, assert_one, found, grader

SKILL_USED = "type: tool_used\ntool: Skill"


def test_order_and_names(plugin):
    plugin.case(grader=None, yaml="graders: [{name: z, type: regex, pattern: x}]")
    for name in ["a", "B", "2", "10", ".h"]:
        plugin.write(f"evals/a/graders/{name}.md", REGEX)
    plugin.write("evals/a/graders/g.md", grader("type: regex\nname: own", "x"))
    plugin.write("evals/a/graders/README.md", "About these.")
    assert [one.name for one in plugin.only_case().graders] == ["z", ".h", "10", "2", "B", "a", "own"]
    assert found(plugin.load(), "warning") == []


@pytest.mark.parametrize(
    ("keys", "body", "config"),
    [
        ("type: regex\npattern: a---b\nmatch: not_contains", "", {"pattern": "a---b", "match": "not_contains"}),
        ("type: regex\npattern: '^---$'", "Ignored.", {"pattern": "^---$"}),
        ("type: regex", "\n a\nb \n", {"pattern": "a\nb"}),
        ("type: regex\npattern: 1.10", "", {"pattern": "1.10"}),
        ("type: regex\ntarget: {source: file, path: 1}", "x", {"target": {"source": "file", "path": "1"}}),
        ("type: file_exists\npath: a\nexists: no", "", {"exists": False}),
        ("type: llm", "PASS if kind.", {"criteria": "PASS if kind.", "focus": "last_message"}),
        ("type: command\ntimeout: 5", "make test\n", {"run": "make test", "timeout_seconds": 5}),
        ("type: tool_order\nbefore: {tool: Bash, input_match: a}\nafter: Edit", "", {"after": {"tool": "Edit"}}),
    ],
)
def test_options(plugin, keys, body, config):
    plugin.case(grader=grader(keys, body))
    assert plugin.only_case().graders[0].config().items() >= config.items()


@pytest.mark.parametrize(
    ("keys", "line", "said"),
    [
        ("weight: 1", 1, "no `type`"),
        ("type: regexp", 2, "Did you mean `regex`?"),
        ("type: regex", 1, "`pattern` is missing"),
        ("type: regex\npattern: #1", 3, "Quote a value"),
        ("type: regex\npattern: [a-z]", 3, "single quotes"),
        ("type: regex\npattern: (?i)a", 3, "flags"),
        ("type: regex\npattern: a\nflags: ii", 4, "repeat"),
        ("type: regex\npattern: a\nmatch: not-contains", 4, "Did you mean `not_contains`?"),
        ("type: regex\npattern: a\nmatch: 'count:>=2'", 4, "count:2"),
        ("type: regex\npattern: a|b|\nmatch: not_contains", 3, "never pass"),
        ("type: regex\npattern: a\ntarget: last-message", 4, "Did you mean `last_message`?"),
        ("type: regex\npattern: a\ntarget: {source: file}", 4, "`path` is missing"),
        ("type: regex\npattern: a\ntarget: {source: file, path: ../x}", 4, "never pass"),
        ("type: regex\npattern: a\ntarget: mock_calls", 1, "no mock is active"),
        ("type: regex\npattern: a\nweight: 0", 4, "above 0"),
        ("type: regex\npattern: a\nweight: .inf", 4, "finite"),
        ("type: regex\npattern: a\narm: without-only", 4, "`with-only` or `both`"),
        ("type: regex\npattern: a\nfile: x", 4, "not a key"),
        ("type: llm\ncriteria: a\ntarget: trace", 4, "`focus`"),
        ("type: llm\ncriteria: 'TODO: describe what a successful response looks like'", 3, "placeholder"),
        (f"{SKILL_USED}\nmax: 0", 4, "Add `min: 0`"),
        (f"{SKILL_USED}\nmin: 3\nmax: 1", 5, "never pass"),
        (f"{SKILL_USED}\ninput_match: (", 4, "not a JavaScript regex"),
        ("type: tool_used\ntool: Bash(echo *)", 3, "`input_match`"),
        ("type: tool_order\nbefore: Read\nafter: Read", 4, "never pass"),
        ("type: tool_order\nbefore: {tool: Read, match: a}\nafter: Edit", 3, "`match` is not a key"),
        ("type: file_exists\npath: '*.{txt,md}'", 3, "never pass"),
        ("type: baseline\nbaseline_file: no.jsonl\ncriteria: a", 3, "no file"),
        ("type: command\nrun: make\ntimeout: 0", 4, "at least 1"),
    ],
)
def test_errors(plugin, keys, line, said):
    plugin.case(grader=grader(keys))
    suite = plugin.load()
    assert suite.cases == ()
    assert_one(suite, "error", f"graders/g.md:{line} ", said)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ("type: regex\npattern: ''", "never fail"),
        ("type: regex\npattern: (a|b)*", "never fail"),
        ('type: regex\npattern: "\\bword"', "backspace"),
        (f"{SKILL_USED}\nmin: 0", "never fail"),
        ("type: tool_used\ntool: Read|Edit\nmin: 0\nmax: 0", "never fail"),
        ("type: file_exists\npath: /tmp/a\nexists: false", "never fail"),
    ],
)
def test_warnings_keep_the_case(plugin, keys, said):
    plugin.case(grader=grader(keys))
    suite = plugin.load()
    assert len(suite.cases) == 1
    assert_one(suite, "warning", said)


@pytest.mark.parametrize("pattern", ["^$", "a+?", "(a|)b", r"a\|", "[|]", "(?!a)", "a*b"])
def test_regexes_that_can_go_either_way(plugin, pattern):
    plugin.case(grader=grader("type: regex\nmatch: not_contains", pattern))
    assert plugin.only_case().graders[0].pattern == pattern


@pytest.mark.parametrize("name", ["rubric.md", "x.txt", "x.yaml", "x.MD", "more/x.md"])
def test_what_is_not_a_grader_is_named(plugin, name):
    plugin.case()
    plugin.write(f"evals/a/graders/{name}", "PASS if kind.")
    assert len(plugin.only_case().graders) == 1
    assert_one(plugin.load(), "warning", f"graders/{name.split('/')[0]}")


def test_a_regex_long_enough_to_crash_the_engine_is_refused(plugin):
    pattern = "a|" * 400_000 + "b"
    plugin.case(grader=grader("type: regex", pattern))
    plugin.write("evals/mocks/s/x.md", grader(f"expect:\n  a: /{pattern}/"))
    assert ["over the limit" in problem for problem in found(plugin.load(), "error")] == [True, True]


def test_no_grader(plugin):
    plugin.case(grader=None)
    assert_one(plugin.load(), "error", "no grader")


def test_a_duplicate_name(plugin):
    plugin.case(yaml="graders: [{name: g, type: regex, pattern: x}]")
    assert_one(plugin.load(), "error", "Two graders are called `g`")


def test_a_baseline_transcript_is_checked_line_by_line(plugin):
    plugin.case(grader=grader("type: baseline\nbaseline_file: b.jsonl", "As kind."))
    plugin.write("evals/a/b.jsonl", '{"a": "\u2028"}\n\nnot json\n')
    assert_one(plugin.load(), "error", "b.jsonl:3")


@pytest.mark.parametrize(
    ("other", "expected"),
    [(REGEX, True), (grader(f"{SKILL_USED}\ninput_match: other"), False)],
    ids=["alone", "routing"],
)
def test_must_not_trigger_is_detected(plugin, other, expected):
    plugin.case(grader=grader(f"{SKILL_USED}\nmin: 0\nmax: 0\narm: both"))
    plugin.write("evals/a/graders/other.md", other)
    assert plugin.only_case().must_not_trigger is expected
    assert any("must-not-trigger" in problem.fix for problem in plugin.load().problems) is not expected


def test_unpinned_models_are_noted(plugin):
    plugin.case(frontmatter="model: sonnet", grader=grader("type: llm", "PASS if kind."))

    def notes(**settings):
        return [problem.fix.split()[-1] for problem in plugin.load(**settings).problems if "model ID" in problem.fix]

    assert notes() == ["--model.", "--judge-model."]
    assert notes(model="claude-sonnet-5", judge_model="claude-haiku-4-5") == []
