"""One run of a saved result as lines for a terminal. It ends with the verdicts, which are then nearest the prompt."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from evalgate.formats.trace import Trace
from evalgate.reports import cases, figures
from evalgate.reports.subjects import Subject, score_of
from evalgate.reports.tool_input import tool_input
from evalgate.results.diffs import read_patch
from evalgate.results.document import CaseResult, FileChange, GraderResult, Step
from evalgate.results.saved import HOOKS_ENDING, SavedResult, beside_trace
from evalgate.results.transcript import whole_transcript
from evalgate.text import FAULT_WORDS, count, inert, one_line, shorten

_MOST_LINES_OF_A_STEP, _MOST_LINES_OF_A_DIFF, _LONGEST_LINE = 20, 200, 1000
_MOST_FILES = 50
_STATUS_STYLES = {"passed": "green", "failed": "red", "missed": "red", "incomplete": "yellow", "skipped": "dim"}
_STEP_NAMES = {"text": "Claude", "thinking": "Thinking", "tool_result": "Result", "user": "User", "hook": "Hook"}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan", "\\": "dim"}


class Line(NamedTuple):
    """A line of inert text, with a style as rich spells it."""

    text: str = ""
    style: str = ""
    # Prose may be broken between words. Commands, paths and code are left for the terminal to wrap.
    is_prose: bool = False


def subject_line(subject: Subject) -> Line:
    reason = subject.reason() if subject.needs_attention else ""
    text = f"  {subject.status:<10} {one_line(subject.title, 120)}" + (f": {one_line(reason, 160)}" if reason else "")
    return Line(inert(text), _STATUS_STYLES[subject.status] if subject.needs_attention else "", is_prose=True)


class RunView:
    """Reads what the document has cut from the files beside it, where they came along."""

    def __init__(self, saved: SavedResult, subject: Subject, label: str, *, full: bool) -> None:
        self.has_left_out = False
        self._saved, self._subject, self._label, self._full = saved, subject, label, full
        self._run = subject.runs[label]

    def lines(self) -> Iterator[Line]:
        yield from self._head()
        sections = {
            "Prompt": self._block(self._subject.prompt, 1, is_prose=True),
            "Transcript": self._transcript(),
            "Files": self._files(),
            "What did not work": self._troubles(),
            "Graders": self._graders(),
            f"Verdict: {self._subject.status}": self._verdict(),
        }
        for heading, section in sections.items():
            if found := list(section):
                yield from (Line(), Line(heading, "bold"), *found)

    def _head(self) -> Iterator[Line]:
        subject, run = self._subject, self._run
        title = f"{one_line(subject.title)}: {subject.status}. Run {self._label}: {score_of(run)}"
        yield Line(title, f"bold {_STATUS_STYLES[subject.status]}", is_prose=True)
        if run.status == "graded":
            facts = [run.source, count(run.turns, "turn"), figures.duration(run.duration_seconds)]
            facts += [f"{figures.money(run.cost_usd)} spent", *run.served_models]
            facts += [f"fired {', '.join(run.skills_fired)}"] * bool(run.skills_fired)
            facts += [f"paid because: {run.paid_because}"] * bool(run.paid_because)
            yield Line(one_line(" · ".join(facts), _LONGEST_LINE), "dim", is_prose=True)

    def _transcript(self) -> Iterator[Line]:
        steps = self._steps()
        for step in steps:
            depth = 1 + bool(step.subagent)
            text = tool_input(step.text) if step.kind == "tool_call" else step.text
            if step.kind == "omitted":
                yield from self._block(text, depth, "dim", is_prose=True)
                continue
            style = "red" if step.is_error else "cyan" if step.kind == "tool_call" else "magenta"
            yield Line("  " * depth + one_line(_step_name(step)), style)
            is_speech = step.kind in ("text", "user")
            is_whole = is_speech or step.kind == "hook" or step.is_error
            most = _MOST_LINES_OF_A_DIFF if is_whole else _MOST_LINES_OF_A_STEP
            style = "" if is_whole or step.kind == "tool_call" else "dim"
            yield from self._block(text, depth + 1, style, most=None if is_speech else most, is_prose=is_speech)

    def _steps(self) -> Sequence[Step]:
        path = self._run.trace_path
        if not (trace := self._saved.read(path)):
            return self._run.transcript
        hooks = []
        with suppress(ValueError):
            hooks = json.loads(self._saved.read(beside_trace(path, HOOKS_ENDING)) or "[]")
        return whole_transcript(Trace(trace), hooks) or self._run.transcript

    def _files(self) -> Iterator[Line]:
        run = self._run
        if run.changes is None:
            for file in run.files:
                yield Line(f"  created {one_line(file.path, _LONGEST_LINE)} ({count(file.size, 'byte')})", "cyan")
                yield from self._block(file.preview or "", 2, most=_MOST_LINES_OF_A_DIFF)
            return
        changes, omitted = run.changes, run.changes_omitted or 0
        with suppress(ValueError):
            if whole := read_patch(self._saved.read(run.diff_path) or ""):
                changes, omitted = whole, 0
        shown = changes if self._full else changes[:_MOST_FILES]
        self.has_left_out |= len(shown) < len(changes)
        for change in shown:
            yield from self._change(change)
        if omitted := omitted + len(changes) - len(shown):
            yield Line(f"  [… {count(omitted, 'more file')}]", "dim")
        elif not changes and run.tool_calls:
            yield Line("  No file was created, edited or deleted.", "dim", is_prose=True)

    def _change(self, change: FileChange) -> Iterator[Line]:
        size = f"+{change.added:,} -{change.removed:,}" if change.diff or change.is_cut else "no text to show"
        yield Line(f"  {change.kind} {one_line(change.path, _LONGEST_LINE)} ({size})", "bold")
        # A change of line endings would otherwise be invisible.
        for line in self._block((change.diff or "").replace("\r", "\\r"), 2, most=_MOST_LINES_OF_A_DIFF):
            yield line._replace(style=line.style or _DIFF_STYLES.get(line.text[4:5], ""))
        if change.is_cut:
            yield Line("    [… the rest is in a file that did not come with this result]", "dim")

    def _troubles(self) -> Iterator[Line]:
        run = self._run
        yield from self._block(cases.run_trouble(run), 1, "red")
        for fault in run.plugin_faults:
            noun, happened = FAULT_WORDS[fault.kind]
            code = "" if fault.exit_code is None else f" (exit {fault.exit_code})"
            yield Line(f"  The {noun} {one_line(fault.name)} {happened}{code}", "red", is_prose=True)
            yield from self._block(fault.stderr, 2)
            yield from self._block(fault.fix or "", 2, is_prose=True)
        for question in run.unanswered or ():
            yield from self._block(f"The case has no answer to: {question}", 1, "yellow", is_prose=True)
        if run.refused_hosts:
            yield from self._block(f"Refused hosts: {', '.join(run.refused_hosts)}.", 1, "red", is_prose=True)

    def _graders(self) -> Iterator[Line]:
        for result in sorted(self._run.graders, key=lambda result: not (result.passed or result.skipped)):
            mark, style = ("-", "dim") if result.skipped else ("✓", "green") if result.passed else ("✗", "red")
            remark = " (skipped)" if result.skipped else "" if result.scored else " (not scored)"
            yield Line(f"  {mark} {one_line(result.name)}{remark}{self._place(result)}", style)
            if self._full or not (result.passed or result.skipped):
                yield from self._reasons(result)

    def _place(self, result: GraderResult) -> str:
        test = self._subject.test
        declared = [each for each in test.graders if each.name == result.name] if isinstance(test, CaseResult) else []
        if result.passed or not (declared and declared[0].file):
            return ""
        return f"  {one_line(declared[0].file, _LONGEST_LINE)}" + (f":{line}" if (line := declared[0].line) else "")

    def _reasons(self, result: GraderResult) -> Iterator[Line]:
        yield from self._block(cases.remark(result), 2)
        for (passed, reason), times in cases.judge_votes(result).items():
            yield Line(f"    Judge, {count(times, 'vote')} to {'pass' if passed else 'fail'}:", "magenta")
            yield from self._block(reason, 3, is_prose=True)
        if result.evidence:
            yield Line("    Evidence:", "magenta")
            yield from self._block(result.evidence, 3, "dim", most=_MOST_LINES_OF_A_STEP)

    def _verdict(self) -> Iterator[Line]:
        subject, test = self._subject, self._subject.test
        runs = ", ".join(f"{label} {score_of(run)}" for label, run in subject.runs.items())
        yield from self._block(f"Runs: {runs}", 1, is_prose=True)
        if isinstance(test, CaseResult):
            advice = (failure.message.partition("\n")[2] for failure in test.verdict.failures)
            said = [cases.what_failed(test), *advice, *(finding.message for finding in test.verdict.findings)]
        else:
            said = [subject.reason()]
        for message in said:
            yield from self._block(message, 1, is_prose=True)

    def _block(
        self, text: str, depth: int, style: str = "", *, most: int | None = None, is_prose: bool = False
    ) -> Iterator[Line]:
        """Somebody's text, indented so that none of it can pass for a heading. With `most`, its middle may go."""
        indent, lines = "  " * depth, inert(text).removesuffix("\n").split("\n") if text.strip() else []
        if most and not self._full:
            short = [shorten(line, _LONGEST_LINE) for line in lines]
            self.has_left_out |= short != lines or len(lines) > most + 1
            lines = short
            if len(lines) > most + 1:
                yield from (Line(indent + line, style) for line in lines[: most // 2])
                yield Line(f"{indent}[… {count(len(lines) - most, 'line')}]", "dim")
                lines = lines[-most // 2 :]
        yield from (Line(indent + line, style, is_prose) for line in lines)


def _step_name(step: Step) -> str:
    name = "Error" if step.is_error and step.kind == "tool_result" else _STEP_NAMES.get(step.kind, "")
    code = "" if step.kind != "hook" else "(did not end)" if step.exit_code is None else f"(exit {step.exit_code})"
    return " ".join(filter(None, ["Subagent:" if step.subagent else "", name, step.tool, code]))
