"""The graders that look at the agent's tool calls: `tool_used` and `tool_order`."""

import re
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import Field

from evalgate.formats import regex_pool
from evalgate.formats.javascript import stringify
from evalgate.formats.trace import Outcome, ToolCall, Trace
from evalgate.graders.base import Grade, GraderSpec, KeyProblem, Spec, never_fails, never_passes
from evalgate.graders.evidence import GradingContext
from evalgate.graders.fitting import excerpt
from evalgate.graders.regex import regex_literal, regex_problems
from evalgate.text import count, one_line, quoted, shorten


class ToolPattern(Spec):
    """The calls of one tool, or only those whose input matches a regex."""

    tool: str
    input_match: str | None = None

    async def positions_in(self, trace: Trace) -> list[int]:
        """The indexes of the matching calls among all of the run's."""
        named = {position: call for position, call in enumerate(trace.tool_calls) if call.name == self.tool}
        if self.input_match is None:
            return list(named)
        found = await regex_pool.find(self.input_match, "", [stringify(call.input) for call in named.values()])
        return [position for position, index in zip(named, found, strict=True) if index is not None]

    @property
    def label(self) -> str:
        return self.tool if self.input_match is None else f"{self.tool} with input {regex_literal(self.input_match)}"


class ToolUsedGrader(GraderSpec):
    """Counts the calls of a tool."""

    type: Literal["tool_used"] = "tool_used"
    tool: str
    input_match: str | None = None
    outcome: Outcome | None = Field(default=None, description="Counts only the calls that ended so.")
    output_match: str | None = Field(default=None, description="Counts only the calls whose result matches.")
    min: int | None = Field(default=None, ge=0)
    max: int | None = Field(default=None, ge=0)

    async def grade(self, context: GradingContext) -> Grade:
        trace, least = context.evidence.trace, self._least
        calls = await self._count(trace)
        passed = least <= calls and (self.max is None or calls <= self.max)
        explanation = f"{self._pattern.label} was called {count(calls, 'time')}{self._ending}; "
        explanation += f"expected {_range(least, self.max)}"
        evidence = None if passed else _calls_made(trace, self.tool, with_results=bool(self._ending))
        return Grade(passed, explanation, evidence)

    async def _count(self, trace: Trace) -> int:
        positions = await self._pattern.positions_in(trace)
        if not self._ending:
            return len(positions)
        results = (trace.tool_results.get(trace.tool_calls[position].id) for position in positions)
        texts = [result.text for result in results if result and self.outcome in (None, result.outcome)]
        if self.output_match is None:
            return len(texts)
        return sum(index is not None for index in await regex_pool.find(self.output_match, "", texts))

    @property
    def _ending(self) -> str:
        """What it asks of a call's result, as explanations put it."""
        wanted = [f"outcome {self.outcome}"] if self.outcome else []
        wanted += [] if self.output_match is None else [f"output {regex_literal(self.output_match)}"]
        return f" with {' and '.join(wanted)}" if wanted else ""

    @property
    def can_settle(self) -> bool:
        return True

    async def is_settled(self, trace: Trace) -> bool:
        calls = await self._count(trace)
        return calls >= self._least if self.max is None else calls > self.max

    @property
    def _pattern(self) -> ToolPattern:
        return ToolPattern(tool=self.tool, input_match=self.input_match)

    @property
    def _least(self) -> int:
        return self.min if self.min is not None else 0 if self.max == 0 else 1

    def problems(self) -> Iterator[KeyProblem]:
        least = 1 if self.min is None else self.min
        yield from _tool_name_problems("tool", self.tool, is_required=least > 0)
        yield from regex_problems("input_match", self.input_match)
        yield from regex_problems("output_match", self.output_match)
        if self.max == 0 and self.min is None:
            yield never_passes("max", "`max` is 0, and `min` is 1 by default", "Add `min: 0`.")
        elif self.max is not None and self.max < least:
            yield never_passes("max", f"`min` is {least}, and `max` only {self.max}", "Lower `min` or raise `max`.")
        elif self.max is None and least == 0:
            yield never_fails("min", "`min` is 0 and there is no `max`", "Add `max: 0` to forbid the call.")


class ToolOrderGrader(GraderSpec):
    """Checks that the first call that matches `before` precedes the first that matches `after`."""

    type: Literal["tool_order"] = "tool_order"
    before: str | ToolPattern
    after: str | ToolPattern

    def sides(self) -> list[ToolPattern]:
        """`before` and `after`, with a bare tool name made into a pattern."""
        return [ToolPattern(tool=side) if isinstance(side, str) else side for side in (self.before, self.after)]

    async def grade(self, context: GradingContext) -> Grade:
        trace, (before, after) = context.evidence.trace, self.sides()
        firsts = []
        for wanted in before, after:
            positions = await wanted.positions_in(trace)
            if not positions:
                return Grade(False, f"{wanted.label} was never called", _calls_made(trace, wanted.tool))
            firsts.append(positions[0] + 1)
        passed = firsts[0] < firsts[1]
        order = "came before" if passed else "did not come before"
        return Grade(passed, f"{before.label} (call {firsts[0]}) {order} {after.label} (call {firsts[1]})")

    @property
    def can_settle(self) -> bool:
        return True

    async def is_settled(self, trace: Trace) -> bool:
        """Once `after` has been called, `before` has either preceded it or is too late."""
        return bool(await self.sides()[1].positions_in(trace))

    def problems(self) -> Iterator[KeyProblem]:
        before, after = self.sides()
        for key, side in (("before", before), ("after", after)):
            yield from _tool_name_problems(key, side.tool, is_required=True)
            yield from regex_problems(key, side.input_match)
        if before.tool == after.tool and after.input_match in (None, before.input_match):
            why = "every call that matches `before` also matches `after`"
            yield never_passes("after", why, "Tell the two apart with `input_match`.")

    def config(self) -> dict[str, Any]:
        sides = {"before": self.before, "after": self.after}
        return super().config() | {key: {"tool": side} for key, side in sides.items() if isinstance(side, str)}


def _calls_made(trace: Trace, tool: str, *, with_results: bool = False) -> str | None:
    """Lists the calls of this tool. If there were none it lists all calls, so that a misspelt name shows."""
    calls = [call for call in trace.tool_calls if call.name == tool] or trace.tool_calls
    lines = (
        f"{call.name} {shorten(stringify(call.input), 300)}{_result(trace, call) if with_results else ''}"
        for call in calls
    )
    return excerpt("\n".join(lines)) or None


def _result(trace: Trace, call: ToolCall) -> str:
    result = trace.tool_results.get(call.id)
    return f" → {result.outcome}: {one_line(result.text, 300)}" if result else " → no result"


def _range(least: int, most: int | None) -> str:
    if most is None:
        return f"at least {least}"
    return str(least) if least == most else f"{least} to {most}"


def _tool_name_problems(key: str, name: str, *, is_required: bool) -> Iterator[KeyProblem]:
    if not name or re.search(r"[\s*|(),]", name):
        fix = "Give one exact name, such as `Bash`, and narrow it with `input_match`."
        yield (never_passes if is_required else never_fails)(key, f"no tool is called {quoted(name)}", fix)
