"""`evalgate show`: the latest result, or one run of it with its reasons, transcript and diffs."""

import argparse
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from evalgate.cli.options import add_run_choice, add_settings, settings_from
from evalgate.text import count, inert, one_line

if TYPE_CHECKING:
    from evalgate.cli.results import Choice
    from evalgate.reports.run_view import Line

_SETTINGS = ("eval_dir", "output_dir")
_MOST_LISTED = 20


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Show why a case failed: its worst run's transcript, hooks' output, diffs, and graders with their reasons."
    )
    add_run_choice(parser)
    parser.add_argument("--full", action="store_true", help="Leave nothing out of long outputs, diffs and lists.")
    add_settings(parser, _SETTINGS)


def execute(args: argparse.Namespace) -> int:
    from evalgate.cli.results import choose

    choice = choose(args.case, args.source, args.on_model, settings_from(args, _SETTINGS))
    _print(_lines(choice, args.run, full=args.full))
    return 0


def _lines(choice: "Choice", wanted_run: str | None, *, full: bool) -> Iterator["Line"]:
    from evalgate.reports import overview
    from evalgate.reports.models import as_one_suite
    from evalgate.reports.problems import problem_lines
    from evalgate.reports.run_view import Line, RunView, subject_line

    document, subjects = as_one_suite(choice.saved.document), choice.subjects
    yield Line(one_line(f"{choice.saved.path} ({document.started_at[:16].replace('T', ' ')} UTC)", 1000), "dim")
    if not choice.wanted:
        yield Line(one_line(overview.headline(document), 1000), "bold", is_prose=True)
        said = [*overview.caveats(document), *(failure.message for failure in overview.suite_gates(document))]
        said += [problem_lines(problem, document.suite.path) for problem in overview.problems(document, "error")]
        yield from (Line(f"  {line}", is_prose=True) for text in said for line in inert(text).split("\n"))
    if subjects[1:] or not choice.wanted:
        yield from map(subject_line, subjects if full else subjects[:_MOST_LISTED])
        if not full and subjects[_MOST_LISTED:]:
            yield Line(f"  and {count(len(subjects) - _MOST_LISTED, 'other')}, which --full lists", "dim")
    if not subjects or not (choice.wanted or wanted_run or (subjects[0].needs_attention and subjects[0].runs)):
        return
    label = subjects[0].label_of(wanted_run)
    view = RunView(choice.saved, subjects[0], label, full=full)
    yield from (Line(), *view.lines(), Line())
    yield from (Line(inert(hint), "dim") for hint in _next_steps(choice, label, has_left_out=view.has_left_out))


def _next_steps(choice: "Choice", label: str, *, has_left_out: bool) -> Iterator[str]:
    from evalgate.results.saved import SANDBOX_ENDING, beside_trace

    subject = choice.worst
    if has_left_out:
        yield f"All of it: {choice.command('show', subject, '--run', label, '--full')}"
    if others := [other for other in subject.runs if other != label]:
        yield f"Another run: {choice.command('show', subject, '--run', others[0])}"
    if choice.saved.has(beside_trace(subject.runs[label].trace_path, SANDBOX_ENDING)):
        yield f"A shell in its sandbox: {choice.command('shell', subject, '--run', label)}"
    if again := subject.reproduce_command():
        yield f"Run it again: {again}"


def _print(lines: Iterable["Line"]) -> None:
    if not sys.stdout.isatty():
        print("\n".join(line.text for line in lines))
        return
    from rich.console import Console
    from rich.segment import Segment, Segments
    from rich.text import Text

    console, segments = Console(), []
    width = console.width
    for text, style, is_prose in lines:
        pieces, words = [text], text.lstrip(" ")
        if is_prose and len(text) * (1 if text.isascii() else 2) > width:
            indent = text[: min(len(text) - len(words), width // 2)]
            wrapped = Text(words).wrap(console, width - len(indent), overflow="fold")
            pieces = [indent + piece.plain.rstrip() for piece in wrapped]
        segments += [part for piece in pieces for part in (Segment(piece, console.get_style(style)), Segment.line())]
    console.print(Segments(segments), crop=False)
