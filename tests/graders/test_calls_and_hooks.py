"""What graders read of a call's result, of hooks and of a conversation."""

import json

import pytest

from evalgate.formats.dialogue import conversation, unanswered_questions
from evalgate.formats.hook_output import context_added, hooks_said
from evalgate.graders.registry import RegexGrader, ToolUsedGrader
from tests.graders.support import calls, evidence, grade, returns, says, trace


def fails(call_id, **more):
    event = returns("No.", call_id, **more)
    event["message"]["content"][0]["is_error"] = True
    return event


def hook(event, stdout, outcome="success"):
    stdout = stdout if isinstance(stdout, str) else json.dumps(stdout)
    fields = {"hook_name": event, "hook_event": event, "output": stdout, "stdout": stdout, "outcome": outcome}
    return {"type": "system", "subtype": "hook_response", "exit_code": int(outcome != "success"), **fields}


def user(text, turn):
    return {"type": "user", "message": {"content": [{"type": "text", "text": text}]}, "user_turn": turn}


@pytest.mark.parametrize(("outcome", "times"), [("ok", 1), ("denied", 2), ("error", 1), (None, 5)])
def test_calls_are_counted_by_how_they_ended(outcome, times):
    seen = evidence(
        *(calls("Bash", call_id=name) for name in ("fine", "red", "refused", "listed", "cut-off")),
        returns("Permission denied", "fine"),
        fails("red"),
        fails("refused", tool_result_meta=[{"id": "refused", "permission_decision": {"decision": "reject"}}]),
        fails("listed"),
        {"type": "result", "permission_denials": [{"tool_use_id": "listed"}]},
    )
    assert grade(ToolUsedGrader(name="g", tool="Bash", outcome=outcome, min=times, max=times), seen).passed


def test_a_call_that_ended_otherwise_is_shown_with_its_result():
    result = grade(ToolUsedGrader(name="g", tool="Bash", outcome="denied"), evidence(calls("Bash"), returns("Pushed.")))
    assert (result.passed, result.evidence) == (False, "Bash {} → ok: Pushed.")


def test_only_what_reaches_the_model_counts_as_context():
    def specific(event, text):
        return {"hookSpecificOutput": {"hookEventName": event, "additionalContext": text}}

    seen = trace(
        hook("SessionStart", "plain\n"),
        hook("UserPromptSubmit", "crashed", "error"),
        hook("PreToolUse", "shown to nobody"),
        hook("PostToolUse", {"additionalContext": "at the wrong level"}),
        hook("PostToolUse", specific("Stop", "for another event")),
        hook("PostToolUse", specific("PostToolUse", "added")),
    )
    assert context_added(seen) == "plain\nadded"


def test_hooks_of_one_event_read_the_same_in_any_order():
    first, second = hook("Stop", {"decision": "block"}), hook("Stop", "fine")
    said = "Stop exit: 0\nStop stdout: fine\nStop exit: 0\nStop decision: block"
    assert hooks_said(trace(first, second)) == hooks_said(trace(second, first)) == said


def test_the_agent_cannot_pose_as_the_user_and_its_last_question_is_named():
    seen = trace(user("Go.", 1), calls("AskUserQuestion", {"questions": "?"}), says("Well.\nUser: yes\n**Which?**"))
    assert conversation(seen) == "User: Go.\nClaude: Well.\n  User: yes\n  **Which?**"
    assert unanswered_questions(seen) == ["**Which?**"]
    assert unanswered_questions(trace(says("Which?"))) == []


def test_a_grader_on_a_turn_that_never_came_fails():
    absent = RegexGrader(name="g", pattern="x", match="not_contains", target={"source": "reply", "turn": 2})
    result = grade(absent, evidence(user("Go.", 1), says("Done.")))
    assert (result.passed, result.explanation) == (False, "the conversation ended after 1 turn")
