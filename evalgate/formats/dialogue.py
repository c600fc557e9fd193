"""Reads from a trace what the agent and the user said to each other."""

from collections.abc import Iterator
from typing import Any

from evalgate.formats.trace import Event, Trace, blocks_of, text_of

QUESTION_TOOL, PLAN_TOOL, ENTER_PLAN_TOOL = "AskUserQuestion", "ExitPlanMode", "EnterPlanMode"
# Keys that evalgate adds to the events that it writes for the user: a message's number, from 1 for the prompt, and
# the questions that a tool's result leaves open.
USER_TURN, UNANSWERED = "user_turn", "unanswered"


def user_turns(trace: Trace) -> int:
    return sum(USER_TURN in event for event in trace.events)


def user_messages(trace: Trace) -> list[str]:
    """The prompt and each follow-up that was sent. A run without a user has none."""
    return [text_of(blocks_of(event)) for event in trace.events if USER_TURN in event]


def replies(trace: Trace) -> list[str]:
    """The agent's last text in each of its turns. A turn lasts from one message of the user to the next."""
    found = [""]
    for event in _main_events(trace):
        if event.get(USER_TURN, 1) > 1:
            found.append("")
        elif event.get("type") == "assistant":
            found[-1] = next((block["text"] for block in reversed(blocks_of(event)) if block.get("text")), found[-1])
    return found


def unanswered_questions(trace: Trace) -> list[str]:
    """Those that the user left open, and the one that a conversation ends on."""
    if f'"{USER_TURN}"' not in trace.text:
        return []
    found = [question for event in trace.events for question in event.get(UNANSWERED, ())]
    last_line = replies(trace)[-1].strip().rpartition("\n")[2]
    return list(dict.fromkeys([*found, last_line] if last_line.rstrip("*_ ").endswith(("?", "\uff1f")) else found))


def conversation(trace: Trace) -> str:
    """Each message starts a line with its speaker. Its other lines are indented, so that none can pose as one."""
    return "\n".join(f"{speaker}: {text.strip()}".replace("\n", "\n  ") for speaker, text in _messages(trace))


def question_with_options(question: dict[str, Any]) -> str:
    options = (f"- {option.get('label')}: {option.get('description', '')}" for option in question.get("options", ()))
    return "\n".join([str(question.get("question")), *options])


def _messages(trace: Trace) -> Iterator[tuple[str, str]]:
    for event in _main_events(trace):
        for block in blocks_of(event):
            given = block["input"] if isinstance(block.get("input"), dict) else {}
            if USER_TURN in event or (UNANSWERED in event and block.get("type") == "tool_result"):
                yield "User", block.get("text") or text_of(block.get("content"))
            elif event.get("type") == "assistant" and block.get("text"):
                yield "Claude", block["text"]
            elif block.get("name") == PLAN_TOOL:
                yield "Claude's plan", str(given.get("plan", ""))
            elif block.get("name") == QUESTION_TOOL and _is_well_formed(questions := given.get("questions")):
                yield from (("Claude asks", question_with_options(question)) for question in questions or ())


def _is_well_formed(questions: Any) -> bool:
    """A trace also holds the calls that Claude Code refused for their shape."""
    return _is_list_of_objects(questions) and all(_is_list_of_objects(each.get("options")) for each in questions)


def _is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _main_events(trace: Trace) -> Iterator[Event]:
    return (event for event in trace.events if not event.get("parent_tool_use_id"))
