"""The graders that call a judge, `llm` and `baseline`, and the questions that they put to it.

Votes are recorded by the question's content, so equal evidence must give equal text.
"""

import asyncio
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, Literal

import orjson

from evalgate.graders.base import Grade, GraderSpec, KeyProblem, MissingEvidence, unwritten_text_problems
from evalgate.graders.evidence import (
    Evidence,
    FileTarget,
    GradingContext,
    Target,
    decode_text,
    target_bytes,
    target_label,
    target_problems,
    target_text,
)
from evalgate.graders.fitting import JUDGE_BYTES, FittedText, excerpt, fit_lines, fit_text, image_block, utf8_size
from evalgate.graders.judge import Question, ask_judge
from evalgate.graders.steps import steps

_CLOSING = "Give a short reason, then the VERDICT line."
_REFERENCE = "This is the trace of a reference run. It sets the bar, and is not graded."
_LAYOUTS = {
    "trace": " It has one JSON object for each step, and a subagent's steps follow the call that started it.",
    "files": " It has one path on each line, and not the files' contents.",
    "conversation": " Each message starts with its speaker. Only Claude is graded, and not the user.",
    "hooks": " Each entry has a hook's event, the name of a field of its output, and the field's value.",
    "mock_calls": " It has one JSON object for each call of a tool, with the tool's answer.",
}


class LlmGrader(GraderSpec):
    """Asks a judge whether one part of the run meets a rubric."""

    type: Literal["llm"] = "llm"
    criteria: str
    focus: Target = "last_message"

    body_key = "criteria"
    key_advice: ClassVar = {"target": "An `llm` grader calls it `focus`."}
    calls_a_judge = True

    async def grade(self, context: GradingContext) -> Grade:
        return await ask_judge(await asyncio.to_thread(self._question, context.evidence), context.ask)

    def _question(self, evidence: Evidence) -> Question:
        what = target_label(self.focus)
        opening, closing = _criteria(self.criteria), f"Does {what} meet the criteria? {_CLOSING}"
        if isinstance(self.focus, FileTarget):
            data = target_bytes(self.focus, evidence)
            if image := image_block(data, what):
                content = [_text_block(opening, f"The work is {what}, an image:"), image, _text_block(closing)]
                return Question(content, f"(an image of {len(data):,} bytes)")
            work = fit_text(_readable(data, what))
        elif self.focus == "trace":
            work = fit_lines(_steps_of_run(evidence))
        else:
            fit = fit_lines if self.focus == "mock_calls" else fit_text
            work = fit(target_text(self.focus, evidence))
        introduction = f"The work is {what}.{_LAYOUTS.get(str(self.focus), '')}"
        content = [_text_block(opening, quotation("work", introduction, work), closing)]
        return Question(content, excerpt(work.text), _cut_notices({what: work}))

    def problems(self) -> Iterator[KeyProblem]:
        yield from unwritten_text_problems("criteria", self.criteria, "rubric")
        yield from target_problems("focus", self.focus)

    @property
    def graded_target(self) -> Target:
        return self.focus


class BaselineGrader(GraderSpec):
    """Asks a judge whether the run is at least as good as a saved reference run."""

    type: Literal["baseline"] = "baseline"
    baseline_file: str
    criteria: str

    body_key = "criteria"
    key_advice: ClassVar = dict.fromkeys(["focus", "target"], "Remove it: a `baseline` grader always sees the trace.")
    calls_a_judge = True
    reads_case_files = True

    async def grade(self, context: GradingContext) -> Grade:
        question = await asyncio.to_thread(self._question, context.case_folder, context.evidence)
        return await ask_judge(question, context.ask)

    def _question(self, case_folder: Path, evidence: Evidence) -> Question:
        whole_reference, whole_run = _reference(case_folder, self.baseline_file), _steps_of_run(evidence)
        reference = fit_lines(whole_reference, max(JUDGE_BYTES // 2, JUDGE_BYTES - utf8_size(whole_run)))
        work = fit_lines(whole_run, JUDGE_BYTES - utf8_size(reference.text))
        question = _text_block(
            _criteria(self.criteria),
            quotation("reference", _REFERENCE, reference),
            quotation("work", f"The work is the trace of a new run.{_LAYOUTS['trace']}", work),
            "By the criteria, is the new run at least as good as the reference? It passes unless it is worse. "
            f"{_CLOSING}",
        )
        return Question([question], excerpt(work.text), _cut_notices({"the reference": reference, "the trace": work}))

    def problems(self) -> Iterator[KeyProblem]:
        return unwritten_text_problems("criteria", self.criteria, "rubric")


def _criteria(criteria: str) -> str:
    return "The criteria:\n" + criteria.replace("\r\n", "\n")


def _text_block(*texts: str) -> dict[str, Any]:
    return {"type": "text", "text": "\n\n".join(texts)}


def quotation(name: str, introduction: str, fitted: FittedText) -> str:
    if not fitted.text:
        return f"{introduction} It is empty."
    # A text cannot hold its own digest, so it cannot close the quotation.
    tag = f"{name}-{hashlib.sha256(fitted.text.encode()).hexdigest()[:24]}"
    cut = f" It is too long to show whole: {fitted.cut}, where marked." if fitted.cut else ""
    return f"{introduction}{cut} It ends only at </{tag}>.\n<{tag}>\n{fitted.text}\n</{tag}>"


def _cut_notices(shown: dict[str, FittedText]) -> tuple[str, ...]:
    return tuple(f"The judge did not see all of {what}: {fitted.cut}." for what, fitted in shown.items() if fitted.cut)


def _readable(data: bytes, what: str) -> str:
    if b"\0" in data or data.startswith(b"%PDF-"):
        raise MissingEvidence(f"{what} is binary; a judge reads text and PNG, JPEG, GIF or WebP images")
    return decode_text(data)


def _steps_of_run(evidence: Evidence) -> str:
    return "\n".join(steps(evidence.trace.events))


def _reference(case_folder: Path, name: str) -> str:
    """A Claude Code transcript is shown as steps, like the run's own. Any other JSON lines are shown as they are."""
    try:
        lines = [line.strip() for line in decode_text((case_folder / name).read_bytes()).split("\n") if line.strip()]
        events = [orjson.loads(line) for line in lines]
    except OSError as error:
        raise MissingEvidence(f"the baseline file {name} cannot be read: {error.strerror}") from error
    except orjson.JSONDecodeError as error:
        raise MissingEvidence(f"the baseline file {name} has a line that is not JSON") from error
    is_transcript = all(isinstance(event, dict) and "type" in event for event in events)
    return "\n".join((is_transcript and steps(events)) or lines)
