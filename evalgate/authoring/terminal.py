"""The conversation with the author, proposed cases included. What a model or a plugin wrote stays text."""

import os
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from textwrap import indent

from evalgate.config import OPTIONS, Settings, dashed, variable
from evalgate.reports import figures
from evalgate.reports.cases import grader_misses, run_trouble
from evalgate.results.document import CaseResult, GraderDefinition
from evalgate.results.scores import both_arms
from evalgate.text import inert, one_line, shorten

# What a later run needs in order to find the suite and to reuse the trial's recordings.
_REPEATED = (
    *("eval_dir", "model", "judge_model", "sandbox", "image", "dockerfile"),
    *("claude", "cache_dir", "trust_plugin", "allow_tools"),
)
_PROMPT_CHARACTERS = 1500


def is_present() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stdout.isatty()


def say(text: str = "") -> None:
    print(inert(text), flush=True)


def warn(text: str) -> None:
    print(inert(text), file=sys.stderr, flush=True)


def ask(question: str) -> str:
    """The end of input is an interrupt, so that it can never count as a yes."""
    print(inert(question), end=" ", flush=True)
    line = sys.stdin.buffer.readline()
    if not line.endswith(b"\n"):
        raise KeyboardInterrupt
    return line.decode(errors="replace").strip()


def confirm(question: str) -> bool:
    while (answer := ask(f"{question} [Y/n]").lower()) not in ("", "y", "yes", "n", "no"):
        say("Answer y or n.")
    return not answer.startswith("n")


def shown(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def run_command(settings: Settings) -> str:
    words = ["evalgate", "run", *([] if settings.target == "." else [settings.target])]
    for name in _REPEATED:
        value = getattr(settings, name)
        if value != getattr(Settings, name) and not os.environ.get(variable(name)):
            given = value if OPTIONS[name].many else [] if value is True else [str(value)]
            words += [f"--{dashed(name)}", *given]
    return shlex.join(words)


def describe(case: CaseResult) -> str:
    forbids = any(grader.name.endswith("-not-fired") for grader in case.graders)
    lines = [
        f"{one_line(case.name)} (should {'not ' if forbids else ''}trigger)",
        *([f"  {one_line(case.description, 500)}"] if case.description else []),
        indent(shorten(case.prompt_markdown, _PROMPT_CHARACTERS), "  > ", lambda _: True),
        *_graders(case),
        *(f"  {line}" for line in _outcome(case)),
    ]
    return "\n".join(lines)


def was_tried(case: CaseResult) -> bool:
    return all(run.status == "graded" for run in both_arms(case.arms))


def _graders(case: CaseResult) -> Iterator[str]:
    passed = {result.name: result.passed for run in case.arms.with_ for result in run.graders}
    reasons = {miss.name: miss.reasons[:1] for miss in grader_misses(case)}
    for grader in case.graders:
        mark = {True: "✓", False: "✗", None: "-"}[passed.get(grader.name)]
        yield f"  {mark} {one_line(grader.name)}{_checks(grader)}"
        yield from (f"      {one_line(reason, 300)}" for reason in reasons.get(grader.name, ()))


def _checks(grader: GraderDefinition) -> str:
    config = grader.config
    if grader.type == "regex":
        return f": {'no ' if config['match'] == 'not_contains' else ''}/{one_line(config['pattern'])}/{config['flags']}"
    what = config.get("criteria") or config.get("path")
    return f": {one_line(what, 500)}" if what else ""


def _outcome(case: CaseResult) -> Iterator[str]:
    trouble = one_line(next(filter(None, map(run_trouble, both_arms(case.arms))), ""))
    if not was_tried(case):
        yield f"Not tried: {trouble}"
        return
    replies = [step.text for step in case.arms.with_[0].transcript if step.kind == "text" and not step.subagent]
    if replies:
        yield f"Reply: {one_line(replies[-1], 300)}"
    scores = case.aggregates
    without = f", {figures.score(scores.score_without)} without: Δ {figures.signed(scores.delta)}"
    yield f"Score {figures.score(scores.score)} with the plugin{without if case.arms.without else ''}"
    yield from [trouble] if trouble else []
    yield from (one_line(finding.message, 400) for finding in case.verdict.findings)
