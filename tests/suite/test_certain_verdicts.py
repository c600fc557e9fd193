"""Graders whose verdict is known before any run: with the plugin, without it, or under a case's grants."""

import json
from types import SimpleNamespace

import pytest

from evalgate.cli.main import main
from evalgate.config import Settings
from evalgate.engine.describe import describe_case
from evalgate.plan.grants import grant_problems, grants_for
from evalgate.sandbox import engine
from evalgate.sandbox.base import SandboxUnavailable
from evalgate.suite.model import Rules
from tests.suite.support import SKILL, assert_one, found

TOOL = "mcp__plugin_demo_tracker__"
REPLY = {"type": "regex", "pattern": "hello"}


def used(tool, input_match=None, **options):
    return {"type": "tool_used", "tool": tool, **({"input_match": input_match} if input_match else {}), **options}


def never(tool, input_match=None, **options):
    return used(tool, input_match, min=0, max=0, **options)


def write_case(tree, *graders, **keys):
    named = [{"name": f"g{number}", **grader} for number, grader in enumerate(graders)]
    tree.write("evals/a/prompt.md", "Greet me.")
    tree.write("evals/a/case.yaml", json.dumps({"schema_version": "1.1", "name": "a", "graders": named, **keys}))


@pytest.fixture
def full(plugin):
    plugin.write(".mcp.json", '{"tracker": {"command": "false"}}')
    plugin.write("evals/mocks/tracker/delete_issue.md", "Done")
    plugin.write("agents/helper.md", SKILL)
    plugin.write("skills/deploy/SKILL.md", "---\ndisable-model-invocation: true\n---\n")
    return plugin


def said(tree, **settings):
    """The errors and warnings of the loader and of the grants, in a container."""
    suite, chosen = tree.load(**settings), Settings(**settings)
    [case] = suite.cases
    problems = [*suite.problems, *grant_problems(case, grants_for(case, chosen, contained=True), chosen)]
    return [f"{one.severity}: {one.message} {one.fix}" for one in problems if one.severity != "note"]


@pytest.mark.parametrize(
    ("grader", "parts"),
    [
        (never(f"{TOOL}delete_isue"), ["warning", "never fail", f"Did you mean `{TOOL}delete_issue`"]),
        (never("mcp__tracker__delete_issue"), ["warning", "never fail", f"`{TOOL}delete_issue`"]),
        (never("Bash"), ["warning", "never fail", "not granted"]),
        (never("Skill", r'"skill"\s*:\s*"(?:[\w-]+:)?gret"'), ["warning", "never fail", "`demo:greet`"]),
        (never("Skill", "other:greet"), ["warning", "never fail"]),
        (never("Agent", "demo:helpr"), ["warning", "never fail", "`demo:helper`"]),
        ({"type": "regex", "target": "trace", "pattern": "greet"}, ["warning", "never fail", "first line"]),
        ({"type": "regex", "target": "files", "pattern": "a", "match": "not_contains"}, ["warning", "never fail"]),
        (used("Skill", "gret"), ["warning", "never pass"]),
        (used("Skill", "deploy"), ["warning", "cannot choose"]),
        (used("AskUserQuestion"), ["error", "never offered"]),
        (used("Task"), ["error", "Did you mean `Agent`?"]),
        (used("read"), ["error", "Did you mean `Read`?"]),
        (used("TaskCreate"), ["error", "allowed_tools"]),
        (used(f"{TOOL}close_issue"), ["error", "no server offers"]),
    ],
)
def test_a_grader_with_a_certain_verdict_is_named(full, grader, parts):
    write_case(full, grader)
    [problem] = said(full)
    assert [part for part in parts if part not in problem] == [], problem


@pytest.mark.parametrize(
    "grader",
    [
        never(f"{TOOL}delete_issue"),
        never("Skill"),
        never("Skill", "deploy"),
        never("Skill", "code-review"),
        never("Skill", '"args":".*force'),
        never("Skill", "(.*)*(a+)+x"),
        never("Agent", "delete everything"),
        used("Skill", r'^\{"skill":"demo:greet"\}$'),
        used("Agent", "Explore"),
        {"type": "regex", "target": "trace", "pattern": '"skill":"demo:greet"'},
    ],
)
def test_a_sound_grader_is_left_alone(full, grader):
    write_case(full, grader)
    assert said(full) == []


def test_a_real_server_may_offer_any_tool(plugin):
    plugin.write(".mcp.json", '{"tracker": {"command": "false"}}')
    write_case(plugin, never(f"{TOOL}anything"))
    assert (len(said(plugin)), said(plugin, allow_real_servers=True)) == (1, [])


@pytest.mark.parametrize(
    ("grader", "severity"),
    [
        ({"type": "regex", "target": "files", "pattern": r"config\.toml", "match": "not_contains"}, "warning"),
        ({"type": "file_exists", "path": "config.toml", "exists": False}, "warning"),
        ({"type": "regex", "target": "files", "pattern": "other", "match": "not_contains"}, "note"),
    ],
)
def test_not_created_is_not_the_same_as_not_edited(plugin, grader, severity):
    plugin.write("evals/a/setup.sh", "echo 1 >config.toml\n")
    write_case(plugin, grader, context={"scaffold_script": "setup.sh"})
    assert_one(plugin.load(), severity, "can never fail", "edited")


@pytest.mark.parametrize(
    ("flags", "has_docker", "code"),
    [
        ([], True, 0),
        ([], False, 1),
        (["--allow-tools", "Bash"], False, 0),
        (["--sandbox", "docker"], False, 0),
        (["--sandbox", "process"], True, 1),
        (["--disallow-tools", "Bash"], True, 1),
    ],
)
def test_validate_refuses_what_a_run_would(plugin, monkeypatch, capsys, flags, has_docker, code):
    def connect(_):
        if not has_docker:
            raise SandboxUnavailable("No engine answers. Start it.")
        return SimpleNamespace(close=lambda: None)

    monkeypatch.setattr(engine, "connect", connect)
    write_case(plugin, used("Bash"), execution={"allowed_tools": ["Bash"]})
    assert main(["validate", str(plugin.root), *flags]) == code
    output = capsys.readouterr().out
    assert f"{1 - code} of 1 case ready" in output
    assert ("--sandbox docker" in output) == (not flags and not has_docker)


@pytest.mark.parametrize("ablation", [None, "with-without"])
@pytest.mark.parametrize(
    ("graders", "two_arms"),
    [
        ([used("Skill")], False),
        ([used("Skill", "greet", arm="both")], False),
        ([used("Skill", "greet"), never("Skill", "deploy", arm="both")], False),
        ([used("Agent", "demo:helper")], False),
        ([used(f"{TOOL}delete_issue")], False),
        ([{"type": "tool_order", "before": "Read", "after": f"{TOOL}delete_issue"}], False),
        ([{"type": "regex", "target": "mock_calls", "pattern": "Done"}], False),
        ([used("Skill"), REPLY], True),
        ([used("Skill", arm="both")], True),
        ([used("Agent")], True),
        ([REPLY | {"arm": "with-only"}], True),
        ([never("Skill", arm="both")], True),
    ],
)
def test_a_baseline_that_is_known_is_not_run(full, graders, two_arms, ablation):
    write_case(full, *graders)
    assert full.only_case(ablation=ablation).rules.two_arms == two_arms


def test_a_skipped_judge_does_not_keep_the_baseline(plugin):
    write_case(plugin, used("Skill"), {"type": "llm", "criteria": "It is kind."})
    assert [plugin.only_case(free_only=free).rules.two_arms for free in (False, True)] == [True, False]


def test_the_least_delta_still_holds_without_a_baseline(full):
    write_case(full, used("Skill", "greet"))
    assert full.only_case(threshold=0, min_delta=0.5).rules == Rules(0.5, None, two_arms=False)
    assert full.only_case(threshold=0.8, min_delta=0.5).rules.threshold == 0.8
    write_case(full, used("Skill", "greet"), never("Skill", "deploy"))
    assert full.only_case(threshold=0, min_delta=0.25).rules.threshold == 0.75


def test_a_grader_that_builds_in_a_delta_is_noted(full):
    write_case(full, used(f"{TOOL}delete_issue"), used("Skill"), REPLY)
    assert_one(full.load(), "note", "raises Δ")
    write_case(full, used(f"{TOOL}delete_issue", arm="with-only"), REPLY)
    assert found(full.load(), "note") == []


@pytest.mark.parametrize(
    ("files", "denied", "expected"),
    [
        ({"skills/a/SKILL.md": SKILL}, (), True),
        ({"commands/a.md": SKILL}, (), True),
        ({"agents/a.md": SKILL}, (), True),
        ({"skills/a/SKILL.md": SKILL}, ("Skill",), False),
        ({"hooks/hooks.json": '{"hooks": {}}'}, (), False),
        ({"commands/a.md": "---\ndescription: a: b\ndisable-model-invocation: true\n---\n"}, (), False),
        ({"commands/a.md": "No description."}, (), False),
        ({"agents/a.md": SKILL, "settings.json": '{"agent": "demo:a"}'}, (), False),
    ],
)
def test_a_plugin_has_skills_only_if_the_model_could_choose_one(tree, files, denied, expected):
    for name, content in {".claude-plugin/plugin.json": '{"name": "demo"}', **files}.items():
        tree.write(name, content)
    tree.case()
    case = tree.only_case()
    plan = SimpleNamespace(
        case=case, fingerprint="", grants=grants_for(case, Settings(disallow_tools=denied), contained=True)
    )
    assert describe_case(plan, tree.root).has_skills == expected
