"""An evaluation that has the process to itself, as in the CLI and the action: progress, signals and the table."""

import asyncio
import gc
import os
import signal
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from evalgate.bugs import LOG_NAME, logging_bugs
from evalgate.config import STDOUT, OutputSettings, Settings
from evalgate.console.progress import Progress, has_a_screen
from evalgate.errors import Unscored, UserError
from evalgate.outputs import write_or_warn, write_outputs
from evalgate.reports.problems import without_warnings
from evalgate.reports.registry import render
from evalgate.results.document import ResultDocument
from evalgate.results.exit_code import load_errors
from evalgate.results.storage import document_chunks
from evalgate.text import listed, one_line

if TYPE_CHECKING:
    from evalgate.engine.evaluation import Evaluation

__all__ = ["Progress", "ask_for_trust", "evaluate", "present"]


def evaluate(
    settings: Settings,
    environ: Mapping[str, str],
    *,
    scripted: bool = False,
    commit: str | None = None,
    seconds_used: float = 0,
) -> ResultDocument | None:
    """Runs a suite and prints its result. None after --dry-run. Raises UserError for a set-up that cannot start."""
    # Most objects here last to the end. Looking for cycles less often saves a third of the time of imports.
    gc.set_threshold(50_000)
    progress = Progress(quiet=settings.json is not None, verbose=settings.verbose)

    def ask(folder: Path) -> bool | None:
        with progress.paused():
            return ask_for_trust(folder)

    with (
        progress.ticking(live=has_a_screen(environ)),
        logging_bugs(environ, settings.output_dir and settings.output_dir / LOG_NAME) as log,
    ):
        target = str(Path.cwd()) if settings.target == "." else settings.target
        progress.begin(f"Loading the suite of {one_line(target)}")
        # `evalgate merge` uses this module too, and needs no engine.
        from evalgate.engine.evaluation import Evaluation
        from evalgate.sandbox.capacity import raise_file_limit

        raise_file_limit()
        evaluation = Evaluation(settings, environ, progress, None if settings.json else ask)
        document = evaluation.document
        document.suite.scripted, document.commit = scripted, commit or document.commit
        log.path, log.runs_are_private = evaluation.folder / LOG_NAME, lambda: evaluation.has_private_runs
        log.hide(evaluation.secrets)
        if plugins := [plugin.name for plugin in document.suite.plugins]:
            progress.begin(f"Preparing the sandbox, and checking {listed(plugins)}")
        if settings.dry_run:
            estimate = asyncio.run(evaluation.estimate())
            with progress.paused():
                print(estimate or "Nothing would run.")
            if load_errors(document):
                raise UserError("Fix the errors above before running the suite.")
            return None
        asyncio.run(_run(evaluation, settings, progress, seconds_used))
    # Spares the interpreter half a second of collecting as it exits.
    gc.freeze()
    return document


async def _run(evaluation: "Evaluation", settings: Settings, progress: Progress, seconds_used: float) -> None:
    document = evaluation.document

    def interrupted(name: str) -> None:
        document.signal = document.signal or ("SIGINT" if name == "SIGINT" else "SIGTERM")
        progress.begin("Stopping, and saving the runs that have finished", logged=False)
        evaluation.stop(Unscored("interrupted", f"Stopped by {name}."))

    # nohup asks that a hangup be ignored.
    hangup = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    for number in (signal.SIGINT, signal.SIGTERM, *hangup):
        asyncio.get_running_loop().add_signal_handler(number, interrupted, number.name)
    await evaluation.run(seconds_used)
    progress.begin("Writing the reports", logged=False)
    # While the loop runs, a second signal cannot cut the writing short.
    present(document, evaluation.folder, settings, progress)


def present(document: ResultDocument, folder: Path | None, settings: OutputSettings, progress: Progress) -> None:
    """Writes a concluded result's files, and prints its table or its JSON."""
    report = write_outputs(document, folder, settings, progress.warn)
    progress.end_display()
    with progress.paused():
        _print_result(document, settings, progress)
    if report:
        progress.say(f"Report: {report}")
    if settings.publish_report:
        progress.warn("--publish-report needs a claude.ai account, which evalgate does not use. The report is local.")


def _print_result(document: ResultDocument, settings: OutputSettings, progress: Progress) -> None:
    says_nothing_new = progress.problems_shown and load_errors(document) and not (document.cases or document.routing)
    if settings.json == STDOUT:
        write_or_warn(lambda: sys.stdout.buffer.writelines(document_chunks(document)), progress.warn)
    elif settings.json is None and not says_nothing_new:
        # One terminal or log needs each warning once. A table that is saved by itself keeps them all.
        shown = progress.problems_shown if _stdout_is_stderr() else []
        write_or_warn(lambda: print(render(without_warnings(document, shown), "table"), end=""), progress.warn)
    sys.stdout.flush()


def _stdout_is_stderr() -> bool:
    try:
        return os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())
    except OSError:
        # A caller has put something other than a file in place of one.
        return False


def ask_for_trust(folder: Path) -> bool | None:
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        return None
    question = f"Without a container, the code in {one_line(str(folder))} runs as you. Trust it? [y/N] "
    print(question, end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
