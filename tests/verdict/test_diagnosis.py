import pytest

from evalgate.results.document import GraderDefinition, GraderResult, PluginFault, Step, Tokens
from tests.verdict.documents import case, concluded, run, unscored

ON_FIRING = [GraderDefinition(name="not-fired", type="tool_used", config={"tool": "Skill"})]
FIRED_CHECK = GraderResult(name="not-fired", passed=False, scored=False)
WRONG = GraderResult(name="tone", passed=False, judge_votes=[False, False])
DISPUTED = GraderResult(name="tone", passed=False, judge_votes=[False, True, False])
# As Claude Code words them.
WITHHELD = "<tool_use_error>Error: No such tool available: Bash. Bash is disabled for this session</tool_use_error>"
DENIED = "Permission to use Read has been denied because Claude Code is running in don't ask mode."
NO_PROGRAM = "Exit code 127\n/bin/bash: line 1: cargo: command not found"
RED_TEST = "Exit code 1\nFAILED test_path.py - cargo: command not found"
BLOCKED = f"PreToolUse:Bash hook error: [guard.sh]: {DENIED}"


def fired(score, **fields):
    return run(score, skills_fired=["p:s"], **fields)


def spending(dollars, tokens):
    return run(0.9, live_agent_cost_usd=dollars, tokens=Tokens(input=tokens))


def erring(score, *errors):
    steps = [Step(kind="tool_result", text=error, is_error=True) for error in errors]
    return run(score, transcript=steps, tool_calls=len(steps), failed_tool_calls=len(steps))


def findings(item):
    return {finding.kind: finding.message for finding in concluded(item).cases[0].verdict.findings}


@pytest.mark.parametrize(
    ("item", "kind", "words"),
    [
        (case([0] * 3, [0] * 3, has_skills=True), "never_fired", ["fired 0/3", "description"]),
        (case([fired(1), 1, 1], has_skills=True), "sometimes_fired", ["fired 1/3", "description"]),
        (
            case([fired(1, graders=[FIRED_CHECK])], [1], has_skills=True, must_not_trigger=True),
            "fired_unwanted",
            ["fired 1/1", "Narrow"],
        ),
        (case([1] * 3, [1] * 3), "both_perfect", ["does not need the plugin"]),
        (case([run(1, graders=[FIRED_CHECK])], has_skills=True, graders=ON_FIRING), "never_fired", ["expects"]),
        (case([fired(0.5, graders=[DISPUTED])], [1]), "negative_delta", ["-0.50", "`tone`", "votes were split"]),
        (case([fired(0.5, graders=[WRONG])], [1]), "negative_delta", ["`tone`", "Compare the transcripts"]),
        (case([1, 1, 0]), "unstable", ["2/3"]),
        (case([0.2, 0.6]), "unstable", ["from 0.20 to 0.60"]),
        (case([run(1, limit_hit="timeout"), 1], timeout_seconds=5), "timeout", ["1 of 2", "5 s", "still passed"]),
        (case([1], [run(0, limit_hit="max_turns")]), "max_turns", ["10 turns", "all without the plugin"]),
        (case([erring(0, WITHHELD, DENIED)]), "tools_failed", ["`Bash` and `Read`", "--allow-tools"]),
        (case([erring(0, DENIED)], grants=["Read"]), "tools_failed", ["`Read` despite their grant", "`.git`"]),
        (case([erring(0, NO_PROGRAM)]), "tools_failed", ["did not find `cargo`"]),
        (case([run(0, refused_hosts=["a.test\n::error::x"])]), "refused_hosts", ["a.test ::error", "--allow-hosts"]),
        (case([spending(0.3, 300)], [spending(0.1, 100)]), "costly", ["3.0×"]),
        (case([1], min_delta=0.2), "no_baseline", ["not checked"]),
    ],
)
def test_each_trouble_gets_one_line(item, kind, words):
    lines = findings(item)
    assert list(lines) == [kind]
    assert [word for word in words if word not in lines[kind]] == []


@pytest.mark.parametrize(
    "item",
    [
        case([fired(1)] * 3, [0] * 3, has_skills=True),
        case([1] * 3, [1] * 3, has_skills=True, must_not_trigger=True),
        case([fired(1)], [1], has_skills=True, must_not_trigger=True),
        case([1, 0.9, 1]),
        case([1, unscored(), 0], has_skills=True),
        case([spending(0.3, 110)], [spending(0.1, 100)]),
    ],
    ids=["sound", "guard", "another skill fired", "small spread", "outage", "warmed the cache"],
)
def test_no_line_is_given_without_cause(item):
    assert findings(item) == {}


WITHOUT_EVIDENCE = {
    "the first test run is red": case([erring(1, RED_TEST)]),
    "a guard blocks, as intended": case([erring(1, BLOCKED)], [0], has_skills=True),
    "errors that name no missing thing": case([erring(0, RED_TEST, BLOCKED)]),
    "it passed without the tool": case([erring(1, WITHHELD)]),
    "it passed without the host": case([run(1, refused_hosts=["a.test"])]),
    "nothing that the model could choose": case([0] * 3, [0] * 3),
    "a slash command": case([0] * 3, [0] * 3, has_skills=True, prompt_markdown="/p:release 2.0"),
    "a hook crashed": case([run(0, plugin_faults=[PluginFault(kind="hook_crashed", name="Stop")])], has_skills=True),
    "another grader failed": case(
        [fired(0, graders=[WRONG])], has_skills=True, must_not_trigger=True, graders=ON_FIRING
    ),
    "judges were skipped": case([run(1, graders=[GraderResult(name="j", passed=False, skipped=True)])], [1]),
}


@pytest.mark.parametrize("item", WITHOUT_EVIDENCE.values(), ids=WITHOUT_EVIDENCE)
def test_no_advice_is_given_without_evidence_of_its_cause(item):
    assert findings(item) == {}


def test_a_run_that_was_cut_short_says_nothing_of_a_description():
    assert list(findings(case([run(0, limit_hit="timeout")], has_skills=True))) == ["timeout"]


def test_a_judge_that_agrees_with_itself_is_not_blamed():
    assert "judge" not in findings(case([fired(0.5, graders=[WRONG])], [1]))["negative_delta"]
