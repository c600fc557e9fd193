"""The graders that cost nothing: regex, tool_used, tool_order, file_exists and command."""

from evalgate.formats import regex_pool
from evalgate.formats.globs import matching
from evalgate.formats.javascript import stringify
from evalgate.formats.trace import Trace, is_init
from evalgate.graders import targets
from evalgate.graders.evidence import Evidence, Outcome, RunCommand, both_ends
from evalgate.graders.registry import (
    CommandGrader,
    FileExistsGrader,
    RegexGrader,
    ToolOrderGrader,
    ToolPattern,
    ToolUsedGrader,
)
from evalgate.text import count, shorten

_PATTERN_CHARACTERS = 120
_AROUND_A_MATCH = 300
_INIT_ONLY = (
    ". It matches only the trace's init line, which lists every tool, skill and agent on offer, used or not; "
    "to check that one was used, use a tool_used grader"
)


async def regex(grader: RegexGrader, evidence: Evidence) -> Outcome:
    text = targets.text_of(grader.target, evidence)
    shown, where = _slashed(grader.pattern, grader.flags), targets.label(grader.target)
    if grader.match.startswith("count:"):
        wanted = int(grader.match.removeprefix("count:"))
        found = await regex_pool.count(grader.pattern, grader.flags, text)
        passed, index = found == wanted, None
        explanation = f"{shown} is found {count(found, 'time')} in {where}; expected {wanted}"
    else:
        [index] = await regex_pool.find(grader.pattern, grader.flags, [text])
        found = index is not None
        passed = found == (grader.match == "contains")
        explanation = f"{shown} is {'found' if found else 'not found'} in {where}"
        explanation += ", and must not be" if found and not passed else ""
    if found and grader.target == "trace" and await _only_in_init(grader, evidence.trace, index):
        explanation += _INIT_ONLY
    if passed:
        return Outcome(True, explanation)
    if index is None:
        return Outcome(False, explanation, both_ends(text))
    return Outcome(False, explanation, text[max(0, index - _AROUND_A_MATCH) : index + _AROUND_A_MATCH])


async def _only_in_init(grader: RegexGrader, trace: Trace, index: int | None) -> bool:
    """`index` is that of a match, if one is known."""
    if index is not None and not is_init(trace.line_at(index)):
        return False
    rest = "\n".join(line for line in trace.text.split("\n") if not is_init(line))
    try:
        return await regex_pool.find(grader.pattern, grader.flags, [rest]) == [None]
    except regex_pool.RegexFailure:
        # The verdict is already known, and only a remark is at stake.
        return False


async def tool_used(grader: ToolUsedGrader, trace: Trace) -> Outcome:
    wanted = ToolPattern(tool=grader.tool, input_match=grader.input_match)
    calls = len(await _positions(wanted, trace))
    least = grader.min if grader.min is not None else 0 if grader.max == 0 else 1
    passed = least <= calls and (grader.max is None or calls <= grader.max)
    explanation = f"{_describe(wanted)} was called {count(calls, 'time')}; expected {_range(least, grader.max)}"
    return Outcome(passed, explanation, None if passed else _calls_made(trace, grader.tool))


async def tool_order(grader: ToolOrderGrader, trace: Trace) -> Outcome:
    before, after = grader.sides()
    firsts = []
    for wanted in before, after:
        positions = await _positions(wanted, trace)
        if not positions:
            return Outcome(False, f"{_describe(wanted)} was never called", _calls_made(trace, wanted.tool))
        firsts.append(positions[0] + 1)
    passed = firsts[0] < firsts[1]
    order = "came before" if passed else "did not come before"
    return Outcome(passed, f"{_describe(before)} (call {firsts[0]}) {order} {_describe(after)} (call {firsts[1]})")


def file_exists(grader: FileExistsGrader, evidence: Evidence) -> Outcome:
    created = targets.created_files(evidence)
    found = matching(grader.path, created)
    if found:
        more = f" and {len(found) - 1:,} more" if len(found) > 1 else ""
        unwanted = "" if grader.exists else f", and no created file may match {grader.path}"
        return Outcome(grader.exists, f"the run created {found[0]}{more}{unwanted}")
    explanation = f"no created file matches {grader.path}; the run created {count(len(created), 'file')}"
    return Outcome(not grader.exists, explanation, both_ends("\n".join(created)) if grader.exists else None)


async def command(grader: CommandGrader, run_command: RunCommand) -> Outcome:
    ended = await run_command(grader)
    status = f"timed out after {grader.timeout_seconds} s" if ended.exit_code is None else f"exit {ended.exit_code}"
    output = both_ends(ended.output.strip())
    return Outcome(ended.exit_code == 0, f"{status}: {output}" if output else status)


async def _positions(wanted: ToolPattern, trace: Trace) -> list[int]:
    named = {position: call for position, call in enumerate(trace.tool_calls) if call.name == wanted.tool}
    if wanted.input_match is None:
        return list(named)
    found = await regex_pool.find(wanted.input_match, "", [stringify(call.input) for call in named.values()])
    return [position for position, index in zip(named, found, strict=True) if index is not None]


def _calls_made(trace: Trace, tool: str) -> str | None:
    """The calls of this tool, or if it had none, of the others: a misspelt name shows there."""
    calls = [call for call in trace.tool_calls if call.name == tool] or trace.tool_calls
    return both_ends("\n".join(f"{call.name} {shorten(stringify(call.input), 300)}" for call in calls)) or None


def _describe(wanted: ToolPattern) -> str:
    return wanted.tool if wanted.input_match is None else f"{wanted.tool} with input {_slashed(wanted.input_match)}"


def _slashed(pattern: str, flags: str = "") -> str:
    return f"/{shorten(pattern, _PATTERN_CHARACTERS)}/{flags}"


def _range(least: int, most: int | None) -> str:
    if most is None:
        return f"at least {least}"
    return str(least) if least == most else f"{least} to {most}"
