"""Loading routing.yaml."""

import json
from pathlib import Path

import pytest

from evalgate.cli.schema import schema_of
from evalgate.config import Settings
from evalgate.suite.loader import load_suite
from tests.support import case, skill, write_files

TIDY = {"prompt": "Tidy up.", "skill": "tidy"}
PLUGIN = {
    ".claude-plugin/plugin.json": {"name": "demo"},
    **skill("tidy", "Be tidy."),
    **skill("sing", "Sing."),
    "agents/critic.md": "---\nname: critic\ndescription: Reviews.\n---\n",
    "commands/ship.md": "---\ndescription: Ships.\ndisable-model-invocation: true\n---\n",
}


@pytest.fixture
def load(tmp_path):
    def run(*queries, files=None, target="plugin", keys=None, **settings):
        routing = {"evals/routing.yaml": {"queries": queries, **(keys or {})}}
        write_files(tmp_path / "plugin", PLUGIN | routing | (files or {}))
        return load_suite(Settings(target=str(tmp_path / target), **settings))

    return run


def said(suite, severity):
    return " ".join(f"{one.message} {one.fix}" for one in suite.problems if one.severity == severity)


def test_a_query_names_a_skill_an_agent_several_or_none(load):
    expectations = [
        {"skill": "demo:tidy"},
        {"skill": ["critic", "/sing"]},
        {"skill": None},
        {"skill": "None"},
        {"not_skill": "sing"},
    ]
    suite = load(*({"prompt": f"Ask {number}"} | keys for number, keys in enumerate(expectations)))
    assert (said(suite, "error"), suite.cases) == ("", ())
    assert [(query.accepted, query.not_skills) for query in suite.queries] == [
        (("demo:tidy",), ()),
        (("demo:critic", "demo:sing"), ()),
        ((), ()),
        ((), ()),
        ((), ("demo:sing",)),
    ]
    assert {one.name: one.queries_found for one in suite.routed_skills} == {
        "demo:tidy": 1,
        "demo:sing": 0,
        "demo:critic": 1,
    }


@pytest.mark.parametrize(
    ("query", "keys", "words"),
    [
        ({"prompt": "a", "skill": "tidi"}, {}, "Did you mean `tidy`?"),
        ({"prompt": "a", "skill": "ship"}, {}, "The model cannot choose `ship`"),
        ({"prompt": "a"}, {}, "either `skill` or `not_skill`"),
        ({"prompt": "a", "skill": "tidy", "not_skill": "sing"}, {}, "either `skill` or `not_skill`"),
        ({"prompt": "a", "agent": "critic"}, {}, "Call it `skill`"),
        ({"prompt": " ", "skill": None}, {}, "The prompt is empty"),
        ({"prompt": "/tidy now", "skill": "tidy"}, {}, "A slash command is expanded"),
        ({"prompt": "Tidy up.", "skill": "sing"}, {}, "expects something else"),
        ({"prompt": "Tidy up.", "not_skill": "tidy"}, {}, "expects something else"),
        ({"prompt": "a", "skill": {"name": "tidy"}}, {}, "`skill`"),
        ("Just text", {}, "This query has no keys"),
        (TIDY, {"min_recall": 0.9}, "Gates belong in evalgate.yaml"),
        (TIDY, {"plugins": ["../../gone"]}, "leads outside"),
        (TIDY, {"plugins": ["."]}, "is not a plugin"),
        (TIDY, {"scaffold_script": "gone.sh"}, "There is no file `gone.sh`"),
        (TIDY, {"look_around_turns": -1}, "at least 0"),
        (TIDY, {"queries": []}, "`queries` is empty"),
    ],
)
def test_a_faulty_file_gives_the_cause_and_runs_nothing(load, query, keys, words):
    suite = load(TIDY, query, keys=keys)
    assert words in said(suite, "error")
    assert suite.queries == ()


def test_a_skill_that_was_left_blank_is_not_taken_for_none(load):
    suite = load(files={"evals/routing.yaml": "queries:\n  - prompt: Tidy up.\n    skill:\n"})
    assert "`skill` has no value" in said(suite, "error")


def test_lists_for_several_skills_may_share_a_prompt(load):
    suite = load(
        {"prompt": "Tidy up.", "not_skill": "sing"}, TIDY, *({"prompt": "Hi", "not_skill": n} for n in ("tidy", "sing"))
    )
    assert [(one.accepted, one.not_skills) for one in suite.queries] == [
        (("demo:tidy",), ()),
        ((), ("demo:tidy", "demo:sing")),
    ]


def test_a_query_keeps_its_identity_when_others_come_and_go(load):
    assert load(TIDY).queries[0].case.dir == load({"prompt": "New", "skill": None}, TIDY).queries[1].case.dir


@pytest.mark.parametrize(
    ("settings", "cases", "queries"),
    [
        ({}, 1, 1),
        ({"case": ("routing",)}, 0, 1),
        ({"tag": ("routing",)}, 0, 1),
        ({"target": "plugin/evals/routing.yaml"}, 0, 1),
        ({"case": ("one",)}, 1, 0),
        ({"target": "plugin/evals/one"}, 1, 0),
    ],
)
def test_queries_run_with_the_cases_or_alone(load, settings, cases, queries):
    suite = load(TIDY, files=case(), **settings)
    assert (said(suite, "error"), len(suite.cases), len(suite.queries)) == ("", cases, queries)


def test_shards_divide_the_queries_and_each_knows_the_whole(load):
    listed = [{"prompt": f"Tidy {number}", "skill": "tidy"} for number in range(5)]
    shards = [load(*listed, shard=(index, 2)) for index in (1, 2)]
    assert sorted(one.case.prompt for shard in shards for one in shard.queries) == [one["prompt"] for one in listed]
    assert {(shard.queries_found, shard.routed_skills[1].queries_found) for shard in shards} == {(5, 5)}


def test_gates_come_from_the_threshold_then_from_the_rules(load):
    rules = {
        "evals/evalgate.yaml": {"routing": {"min_recall": 0.8, "skills": {"sing": {"min_recall": 0.5}, "sin": {}}}}
    }
    suite = load(TIDY, files=rules, threshold=0.9)
    bars = {one.component.name: (one.min_precision, one.min_recall) for one in suite.routed_skills}
    assert bars == {"tidy": (0.9, 0.8), "sing": (0.9, 0.5), "critic": (0.9, 0.8)}
    assert "There is no skill `sin`" in said(suite, "warning")


def test_another_plugin_of_the_repository_is_installed_but_not_under_test(load, tmp_path):
    write_files(tmp_path, {".git/HEAD": "", "rival/.claude-plugin/plugin.json": {"name": "rival"}})
    write_files(tmp_path / "rival", skill("tidy", "Theirs."))
    suite = load(TIDY, {"prompt": "b", "skill": "rival:tidy"}, keys={"plugins": ["../../rival"]})
    assert [query.accepted for query in suite.queries] == [("demo:tidy",), ("rival:tidy",)]
    assert [plugin.name for plugin in suite.queries[0].case.plugins] == ["demo", "rival"]
    assert [plugin.name for plugin in suite.plugins] == ["demo"]
    # It holds the answers.
    assert suite.plugins[0].eval_dirs == (tmp_path / "plugin/evals",)


def test_queries_that_would_not_be_read_are_reported(load):
    suite = load(TIDY, files={"evals/group/routing.yaml": "queries: []", "evals/routing.yml": "queries: []"})
    assert "These queries do not run" in said(suite, "warning")
    assert "Only routing.yaml is read" in said(suite, "error")


def test_the_published_schema_is_current():
    assert json.loads((Path(__file__).parents[2] / "schemas/routing.schema.json").read_text()) == schema_of("routing")
