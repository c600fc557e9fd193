"""One suite with both arms: the same scores, Δ and exit code, and every field of the other program's document."""

from operator import itemgetter

import pytest

from evalgate.scripted import Reply, ToolUse
from evalgate.scripted.script import loaded_skill, offered_skills, verdict
from tests.parity.programs import both
from tests.parity.situations import case_yaml, llm, regex, used

MOCKED = "mcp__plugin_p_srv__lookup"
# These depend on the clock, the folder or each program's own wording. Every other value must be equal.
OWN_VALUES = {"startedAt", "durationSeconds", "root", "path", "tracePath", "explanation", "evidence", "warnings"}
# These are listed in docs/switching.md.
OWN_VALUES |= {"costUsd", "judgeCostUsd", "judgeVotes", "runsPerCase"}

EVERY_TYPE = {
    "says": regex("greetings", weight=2),
    "only-with": regex("greetings", arm="with-only"),
    "fired": used("Skill"),
    "order": {"type": "tool_order", "before": "Skill", "after": {"tool": "Write", "input_match": "card"}},
    "card": {"type": "file_exists", "path": "*.txt", "weight": 0.5},
    "warm": llm("It is warm."),
    "as-good": {"type": "baseline", "baseline_file": "reference.jsonl", "criteria": "It is as warm."},
    "called": regex("Ada", "mock_calls"),
}
SUITE = {
    ".mcp.json": '{"mcpServers": {"srv": {"command": "false"}, "unmocked": {"command": "false"}}}',
    "evals/mocks/srv/lookup.md": "Ada",
    "evals/greet/reference.jsonl": '{"type":"assistant","message":{"content":"Hi."}}\n',
    **case_yaml("greet", "Greet.", EVERY_TYPE, model="claude-sonnet-5"),
    "evals/group/fires/prompt.md": "Greet.",
    "evals/group/fires/graders/fired.md": "---\ntype: tool_used\ntool: Skill\n---\n",
    "evals/group/fires/graders/warm.md": "---\ntype: llm\narm: with-only\n---\nIt is warm.\n",
    "evals/standalone/mocks/solo/note.md": "Noted",
    **case_yaml(
        "standalone",
        "Add.",
        {
            "quiet": used("Skill", min=0, max=0, arm="both"),
            "no-calls": regex("Ada", "mock_calls", match="not_contains", weight=2),
            "wrong": regex("five"),
        },
    ),
}


def script(request):
    if not request.is_agent:
        return verdict(request, "greetings" in request.text, "Read it.")
    if request.prompt == "Add.":
        return Reply("four")
    steps = [ToolUse("Write", {"file_path": "card.txt", "content": "Hi"})]
    if offered_skills(request):
        steps = [ToolUse("Skill", {"skill": "p:greet"}), ToolUse(MOCKED), *steps]
    if request.turn < len(steps):
        return Reply(steps[request.turn])
    return Reply("Many greetings" if loaded_skill(request) else "Hi")


def departures(theirs, ours, path="document"):
    """Where `ours` lacks a field of `theirs`, or gives it another value."""
    if isinstance(theirs, dict) and isinstance(ours, dict):
        for key, value in theirs.items():
            if key not in ours:
                yield f"{path}.{key} is missing"
            elif key not in OWN_VALUES:
                yield from departures(value, ours[key], f"{path}.{key}")
    elif isinstance(theirs, list) and isinstance(ours, list) and len(theirs) == len(ours):
        if path.endswith(".servers"):
            theirs, ours = (sorted(servers, key=itemgetter("server")) for servers in (theirs, ours))
        for index, pair in enumerate(zip(theirs, ours, strict=True)):
            yield from departures(*pair, f"{path}[{index}]")
    elif ours != (pytest.approx(theirs) if isinstance(theirs, float) else theirs):
        yield f"{path} is {ours!r}, not {theirs!r}"


@pytest.mark.parametrize(
    ("flags", "exit_code", "deltas"),
    [
        (["--threshold", "0.8"], 1, [5 / 5.5, 1, 0]),
        (["--threshold", "0.75", "--ablation", "none"], 0, [None] * 3),
    ],
)
def test_both_programs_give_the_same_result(tmp_path, flags, exit_code, deltas):
    peer, ours = both(tmp_path, SUITE, script, *flags, "--allow-tools", "Write")

    assert [case["aggregates"]["score"] for case in peer.document["cases"]] == [1, 1, 0.75]
    assert [case["aggregates"].get("delta") for case in peer.document["cases"]] == pytest.approx(deltas)
    found = "\n".join(departures(peer.document, ours.document))
    assert not found, f"{found}\n{ours.stderr}"
    assert peer.exit_code == ours.exit_code == exit_code
