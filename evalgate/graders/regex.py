"""The `regex` grader, and the checks of any regex that an author writes."""

import re
from collections.abc import Iterator
from typing import ClassVar, Literal

from evalgate.formats import limits, regex_pool
from evalgate.formats.javascript import matches_everything, regex_error
from evalgate.formats.trace import Trace, is_init
from evalgate.graders.base import Grade, GraderSpec, KeyProblem, never_fails, never_passes
from evalgate.graders.evidence import GradingContext, Target, target_label, target_problems, target_text
from evalgate.graders.fitting import excerpt
from evalgate.text import count, quoted, shorten

_MATCH_MODE = re.compile(r"contains|not_contains|count:[0-9]{1,9}")
# An escape is matched only to step over it.
_TOKEN = re.compile(r"\\.|\(\?!|\(\?<!|\$", re.DOTALL)
# A negative lookbehind can hold a lookahead.
_LOOKING_AHEAD = ("$", "(?!", "(?<!")
_PATTERN_CHARACTERS = 120
_AROUND_A_MATCH = 300
_INIT_ONLY = (
    ". It matches only the trace's init line, which lists every tool, skill and agent on offer, used or not; "
    "to check that one was used, use a tool_used grader"
)


class RegexGrader(GraderSpec):
    """Looks for a JavaScript regex in one part of the run."""

    type: Literal["regex"] = "regex"
    pattern: str
    flags: str = ""
    match: str = "contains"
    target: Target = "last_message"

    body_key = "pattern"
    key_advice: ClassVar = {"focus": "A `regex` grader calls it `target`."}

    async def grade(self, context: GradingContext) -> Grade:
        evidence = context.evidence
        text = target_text(self.target, evidence)
        shown, where = regex_literal(self.pattern, self.flags), target_label(self.target)
        if self.match.startswith("count:"):
            wanted = int(self.match.removeprefix("count:"))
            found = await regex_pool.count(self.pattern, self.flags, text)
            passed, index = found == wanted, None
            explanation = f"{shown} is found {count(found, 'time')} in {where}; expected {wanted}"
        else:
            [index] = await regex_pool.find(self.pattern, self.flags, [text])
            found = index is not None
            passed = found == (self.match == "contains")
            explanation = f"{shown} is {'found' if found else 'not found'} in {where}"
            explanation += ", and must not be" if found and not passed else ""
        if found and self.target == "trace" and await self._matches_only_init(evidence.trace, index):
            explanation += _INIT_ONLY
        if passed:
            return Grade(True, explanation)
        if index is None:
            return Grade(False, explanation, excerpt(text))
        return Grade(False, explanation, text[max(0, index - _AROUND_A_MATCH) : index + _AROUND_A_MATCH])

    @property
    def can_settle(self) -> bool:
        """A match in a trace stays one as the trace grows, unless the pattern looks at what follows it."""
        looks_ahead = any(token in _LOOKING_AHEAD for token in _TOKEN.findall(self.pattern))
        return self.target == "trace" and self.match in ("contains", "not_contains") and not looks_ahead

    async def is_settled(self, trace: Trace) -> bool:
        whole_lines = trace.text.rpartition("\n")[0]
        return await regex_pool.find(self.pattern, self.flags, [whole_lines]) != [None]

    async def _matches_only_init(self, trace: Trace, index: int | None) -> bool:
        """`index` is that of a match, if one is known."""
        if index is not None and not is_init(trace.line_at(index)):
            return False
        rest = "\n".join(line for line in trace.text.split("\n") if not is_init(line))
        try:
            return await regex_pool.find(self.pattern, self.flags, [rest]) == [None]
        except regex_pool.RegexFailure:
            # The grade is already known, and only a hint is lost.
            return False

    def problems(self) -> Iterator[KeyProblem]:
        yield from target_problems("target", self.target)
        if not _MATCH_MODE.fullmatch(self.match):
            message = f"`match` cannot be {quoted(self.match)}."
            fix = "Use `contains`, `not_contains`, or `count:2` with no space for exactly two matches."
            yield KeyProblem("error", "match", message, fix, choices=("contains", "not_contains", "count:N"))
        if error := regex_error("", self.flags):
            yield KeyProblem("error", "flags", f"`flags` is unusable: {error}.", "Correct the letters.")
            return
        yield from regex_problems("pattern", self.pattern, self.flags)
        if not regex_error(self.pattern, self.flags) and matches_everything(self.pattern):
            why, fix = f"{quoted(self.pattern)} matches any text", "Make it need a character. Look for a stray `|`."
            if self._forbids_a_match:
                yield never_passes("pattern", why, fix)
            elif self.match == "contains" and isinstance(self.target, str):
                yield never_fails("pattern", why, fix)

    @property
    def graded_target(self) -> Target:
        return self.target

    @property
    def forbids_a_new_file(self) -> bool:
        return self.target == "files" and self._forbids_a_match

    @property
    def _forbids_a_match(self) -> bool:
        return self.match in ("not_contains", "count:0")


def regex_literal(pattern: str, flags: str = "") -> str:
    """A regex as explanations show it."""
    return f"/{shorten(pattern, _PATTERN_CHARACTERS)}/{flags}"


def regex_problems(key: str, pattern: str | None, flags: str = "") -> Iterator[KeyProblem]:
    if pattern is None:
        return
    if too_long := regex_length_problem(key, pattern):
        yield too_long
    elif error := regex_error(pattern, flags):
        fix = "Correct it. To match one of ( ) [ ] { } * + ? \\ literally, put a backslash before it."
        yield KeyProblem("error", key, f"{quoted(pattern)} is not a JavaScript regex: {error}.", fix)
    elif "\b" in pattern:
        message = "The regex holds a backspace: in double quotes, that is what `\\b` means."
        yield KeyProblem("warning", key, message, "Use single quotes, or write `\\\\b`.")


def regex_length_problem(key: str, pattern: str) -> KeyProblem | None:
    message = f"The regex is over the limit of {limits.REGEX_CHARACTERS:,} characters."
    return KeyProblem("error", key, message, "Split it up.") if len(pattern) > limits.REGEX_CHARACTERS else None
