"""A whole run, as the CLI and the action both make it: from settings to a concluded result and its files."""

import asyncio
import gc
import logging
import signal
import time
from asyncio import sleep
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from evalgate import __version__
from evalgate.bugs import LOG_NAME, BugLog, known_failure, logging_bugs
from evalgate.errors import Unscored, UserError
from evalgate.gateway.providers.choice import choose_provider
from evalgate.outputs import write_outputs
from evalgate.results.document import ResultDocument
from evalgate.results.outcome import load_errors
from evalgate.results.storage import read_base
from evalgate.runner.describe import current_commit, describe_suite
from evalgate.runner.progress import Progress
from evalgate.runner.suite_run import SuiteRun
from evalgate.runner.user_config import sensitive_values, user_config_problems
from evalgate.secrets import credentials_in
from evalgate.settings import Settings
from evalgate.suite.loader import load_suite
from evalgate.times import timestamp
from evalgate.verdict.conclusion import conclude
from evalgate.verdict.trend import read_history
from evalgate.withholding import is_withheld, withhold


class Evaluation(NamedTuple):
    # None after --dry-run.
    document: ResultDocument | None
    folder: Path


def evaluate(
    settings: Settings,
    environ: Mapping[str, str],
    *,
    scripted: bool = False,
    commit: str | None = None,
    seconds_used: float = 0,
) -> Evaluation:
    """Raises UserError for a set-up that cannot start. `seconds_used` have passed already, of the deadline's time."""
    # Most objects here last to the end. Looking for cycles less often saves a third of the time of imports.
    gc.set_threshold(50_000)
    document = ResultDocument(started_at=timestamp(), evalgate_version=__version__, commit=commit)
    with logging_bugs(environ, settings.output_dir and settings.output_dir / LOG_NAME) as log:
        evaluation = asyncio.run(_evaluate(settings, environ, document, log, seconds_used, scripted=scripted))
    # Spares the interpreter half a second of collecting as it exits.
    gc.freeze()
    return evaluation


async def _evaluate(
    settings: Settings,
    environ: Mapping[str, str],
    document: ResultDocument,
    log: BugLog,
    seconds_used: float,
    *,
    scripted: bool,
) -> Evaluation:
    started = time.monotonic()
    progress = Progress(quiet=settings.json is not None, verbose=settings.verbose, traces=settings.traces)
    suite, provider = load_suite(settings), choose_provider(environ)
    base = read_base(settings.base) if settings.base else None
    if settings.history:
        read_history(settings.history)
    document.suite = describe_suite(suite, settings, provider)
    document.suite.scripted, document.commit = scripted, document.commit or current_commit(suite.root)
    folder = settings.output_dir or suite.results_dir / document.started_at.replace(":", "-").replace(".", "-")
    log.path = folder / LOG_NAME
    log.hide([*credentials_in(environ, provider.secrets), *sensitive_values(suite.plugins, settings)])
    log.runs_are_private = progress.runs_are_private = lambda: any(
        is_withheld(settings.traces, reaches_outside=case.reaches_outside) for case in document.cases
    )

    run = SuiteRun(suite, settings, environ, provider, document, progress)
    _stop_on_signals(run, document)
    run.add_problems([*suite.problems, *user_config_problems(suite.plugins, settings)])
    if settings.dry_run:
        print((await run.run(folder, base) if suite.cases else None) or "Nothing would run.")
        if load_errors(document):
            raise UserError("The suite has errors. Fix those above before running it.")
        return Evaluation(None, folder)
    deadline = asyncio.create_task(_stop_at_deadline(run, settings, seconds_used + time.monotonic() - started))
    try:
        if suite.cases:
            await _run_to_a_result(run, folder, base, document)
    finally:
        deadline.cancel()
        withhold(document, folder, settings.traces)
    document.duration_seconds = round(time.monotonic() - started)
    conclude(document, base)
    write_outputs(document, folder, settings, progress)
    return Evaluation(document, folder)


async def _run_to_a_result(run: SuiteRun, folder: Path, base: ResultDocument | None, document: ResultDocument) -> None:
    """A failure that is not the user's makes the result partial, and the runs that it holds are kept."""
    try:
        await run.run(folder, base)
    except (Exception, asyncio.CancelledError) as error:
        match known_failure(error):
            case UserError():
                raise
            case Unscored() as failure:
                document.partial_reason, document.partial_message = failure.reason, str(failure)
            case None:
                logging.getLogger(__name__).exception("The suite stopped.")
                document.partial_reason, document.partial_message = "internal_error", None


async def _stop_at_deadline(run: SuiteRun, settings: Settings, seconds_used: float) -> None:
    if minutes := settings.deadline_minutes:
        await sleep(minutes * 60 - seconds_used)
        advice = "Run again to go on from the recordings, or raise --deadline-minutes."
        run.stop(Unscored("deadline", f"Stopped at the deadline of {minutes:g} min. {advice}"))


def _stop_on_signals(run: SuiteRun, document: ResultDocument) -> None:
    def interrupted(name: str) -> None:
        document.signal = document.signal or ("SIGINT" if name == "SIGINT" else "SIGTERM")
        run.stop(Unscored("interrupted", f"Stopped by {name}."))

    # nohup asks that a hangup be ignored.
    hangup = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    for number in (signal.SIGINT, signal.SIGTERM, *hangup):
        asyncio.get_running_loop().add_signal_handler(number, interrupted, number.name)
