"""A run's transcript: its trace as readable steps, with what hooks said in its place among them."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from evalgate.formats.dialogue import USER_TURN
from evalgate.formats.trace import Event, Trace, blocks_of, parse_event, text_of
from evalgate.graders.fitting import fair_share
from evalgate.results.document import Step
from evalgate.text import count, shorten

LEAST_PER_STEP = 200


def whole_transcript(trace: Trace, hooks: Sequence[Event]) -> list[Step]:
    """`hooks` are the events that the trace lacks, each with the number of the trace's lines before it."""
    steps, seen = [], set[str | None]()
    for event in _merged(trace, hooks) if hooks else trace.events:
        if event.get("subtype") == "hook_response":
            step = _hook_step(event)
            # Most hooks run at every tool call and have nothing to say. Once shows that they did run.
            steps += [step] if step.text or step.is_error or step.tool not in seen else []
            seen.add(step.tool)
        steps += [step for block in blocks_of(event) if (step := _step(event, block)).text]
    return steps


def fit_transcript(steps: Sequence[Step], allowance: int) -> list[Step]:
    """Cuts the longest steps, and then leaves out those in the middle, to about so many characters."""
    most, kept = allowance // LEAST_PER_STEP, list(steps)
    omitted = max(0, len(kept) - most)
    kept[most // 2 : most // 2 + omitted] = []
    limit = max(LEAST_PER_STEP, fair_share([len(step.text) for step in kept], allowance))
    kept = [step.model_copy(update={"text": shorten(step.text, limit)}) for step in kept]
    if omitted:
        kept.insert(most // 2, Step(kind="omitted", text=f"{count(omitted, 'step')} left out; see the trace."))
    return kept


def _merged(trace: Trace, hooks: Sequence[Event]) -> Iterator[Event]:
    lines, before = trace.text.split("\n"), defaultdict[int, list[Event]](list)
    for hook in hooks:
        before[min(hook["line"], len(lines) - 1)].append(hook)
    for number, line in enumerate(lines):
        yield from before.get(number, ())
        yield parse_event(line) or {}


def _hook_step(event: Event) -> Step:
    printed = "\n".join(filter(None, (str(event.get(stream) or "").rstrip() for stream in ("stdout", "stderr"))))
    return Step(
        kind="hook",
        tool=str(event.get("hook_name")),
        text=printed,
        exit_code=None if event.get("outcome") == "cancelled" else event.get("exit_code"),
        is_error=event.get("outcome") != "success" or None,
    )


def _step(event: Event, block: dict[str, Any]) -> Step:
    step = Step(kind="tool_result", text=text_of(block.get("text") or block.get("thinking") or block.get("content")))
    step.is_error = bool(block.get("is_error")) or None
    step.subagent = bool(event.get("parent_tool_use_id")) or None
    if block.get("type") == "tool_use":
        step.kind, step.tool = "tool_call", str(block.get("name"))
        step.text = json.dumps(block.get("input"), ensure_ascii=False)
    elif event.get("type") == "assistant":
        step.kind = "thinking" if block.get("type") == "thinking" else "text"
    elif USER_TURN in event:
        step.kind = "user"
    return step
