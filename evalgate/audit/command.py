"""One audit, from its settings to its outputs."""

import asyncio
import gc
import os
import sys
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from evalgate.audit import past_runs, reports
from evalgate.audit.coverage import Usage
from evalgate.audit.document import AuditDocument, MutantResult
from evalgate.audit.graders import weak_graders
from evalgate.audit.known_answers import KnownAnswer, check_free_graders, load_known_answers
from evalgate.config import STDOUT, Settings
from evalgate.console import Progress, ask_for_trust
from evalgate.console.signals import SignalWatch
from evalgate.engine.against import OtherVersion
from evalgate.engine.coverage import other_plugins, parts_of
from evalgate.engine.events import Event, Notice, ProblemsFound, Retrying
from evalgate.errors import Unscored, UserError
from evalgate.formats import regex_pool
from evalgate.outputs import write_or_warn
from evalgate.plan.grants import user_config_problems
from evalgate.plan.staging import SuiteFiles
from evalgate.results.document import ProblemInfo
from evalgate.results.storage import write_atomically
from evalgate.secrets import Secrets, real_credentials_in
from evalgate.suite.loader import load_suite
from evalgate.suite.model import Plugin, Problem, Suite
from evalgate.suite.problems import Problems, has_error
from evalgate.suite.project import under_test
from evalgate.suite.targets import resolve_target

if TYPE_CHECKING:
    from evalgate.engine.evaluator import Evaluator


@dataclass(frozen=True)
class Depths:
    """What an audit does beyond what is free."""

    mutants: bool = False
    # The models whose judging is checked against the known answers.
    judges: Sequence[str] = ()


def audit(settings: Settings, environ: Mapping[str, str], depths: Depths, result: Path | None) -> int:
    """`result` takes the place of the suite's latest results. Returns the exit code."""
    # Most objects here last to the end, so looking for cycles is wasted time.
    gc.set_threshold(200_000)
    with tempfile.TemporaryDirectory(prefix="evalgate-audit-") as scratch, regex_pool.in_use():
        running = _Audit(settings, environ, Path(scratch))
        asyncio.run(running.run(depths, result))
    gc.freeze()
    if not settings.dry_run:
        running.present()
    if running.document.partial_reason:
        return running.signals.exit_code
    return int(any(problem.severity == "error" for problem in running.document.problems))


class _Audit:
    """Fills one document. Making one loads the suite, and raises UserError if there is nothing to audit."""

    def __init__(self, settings: Settings, environ: Mapping[str, str], scratch: Path) -> None:
        self._settings, self._environ, self._scratch = settings, environ, scratch
        self._progress = Progress(quiet=settings.json == STDOUT, verbose=settings.verbose)
        self._suite = suite = load_suite(settings)
        self._files = SuiteFiles(suite, scratch, Secrets(real_credentials_in(environ)))
        # The text of each file that has sections, for the HTML report.
        self._sources: dict[str, str] = {}
        self._trying_mutants = False
        self.signals = SignalWatch()
        self.document = AuditDocument(
            root=str(suite.root), against=settings.against, under_test=under_test(suite.plugins)
        )
        self._report([problem for problem in suite.problems if problem.severity == "error"])
        if not (suite.cases or suite.queries):
            raise UserError("There is nothing to audit. Fix the errors above.")
        if resolve_target(settings).only or settings.case or settings.tag:
            message = "Only some of the cases were chosen, and others may cover what these do not."
            self._report([Problem("warning", message, fix="Audit the whole suite, with no --case or --tag.")])

    async def run(self, depths: Depths, result: Path | None) -> None:
        suite, document, problems = self._suite, self.document, Problems()
        theirs, answers = self._other_plugins(), load_known_answers(suite, problems)
        self._report(problems.found)
        past = past_runs.in_results(suite, result)
        if not (past or result):
            past = await past_runs.in_recordings(suite, self._settings, self._environ)
        document.graders = await weak_graders(suite, past)
        free = await check_free_graders(answers, suite.root)
        document.known_answers = [free] if free.answers else []
        judged = [answer for answer in answers if answer.grader.calls_a_judge]
        document.judged_answers_left = 0 if depths.judges else len(judged)
        try:
            for model in depths.judges:
                await self._check_judges(model, judged)
            if depths.mutants:
                await self._try_mutants(past, theirs)
        except Unscored as error:
            document.partial_reason, document.partial_message = error.reason, str(error)
        usage, same = Usage(suite, past), {(part.id, part.digest) for part in parts_of(suite, self._files, theirs)}
        parts = (part for part in parts_of(suite, self._files) if (part.id, part.digest) not in same)
        document.parts = list(map(usage.describe, parts))
        document.uncovered = [part for part in document.parts if part.is_uncovered]
        document.cases, document.cases_with_runs = len(suite.cases) + len(suite.queries), len(past)

    def present(self) -> None:
        document, settings, warn = self.document, self._settings, self._progress.warn
        if settings.json == STDOUT:
            sys.stdout.buffer.write(reports.render_json(document))
        else:
            print(reports.render_text(document))
        if settings.json not in (None, STDOUT):
            write_or_warn(lambda: write_atomically(Path(str(settings.json)), [reports.render_json(document)]), warn)
        if path := settings.report:
            page = reports.render_page(document, self._sources).encode(errors="replace")
            if write_or_warn(lambda: write_atomically(path, [page]), warn):
                self._progress.say(f"Report: {path}")
        if summary := self._environ.get("GITHUB_STEP_SUMMARY"):
            write_or_warn(lambda: _append(Path(summary), reports.render_summary(document)), warn)

    def _other_plugins(self) -> Sequence[Plugin]:
        if not self._settings.against:
            return ()
        other = OtherVersion(self._suite, self._settings)
        other.load(self._scratch)
        return other_plugins(self._suite, other)

    async def _check_judges(self, model: str, answers: Sequence[KnownAnswer]) -> None:
        from evalgate.audit.judges import check_judges

        if not answers:
            message = "No judge has known answers, so --judges has nothing to check."
            self._report([Problem("warning", message, fix="Add some with `evalgate answer`.")])
        elif self._settings.dry_run:
            print(f"{model} would judge {len(answers):,} known answers, with two or three votes each.")
        else:
            async with self._open(replace(self._suite, cases=()), model) as evaluator:
                found, failure = await check_judges(evaluator, model, answers, self._suite.root)
            self.document.known_answers.append(found)
            if stop := evaluator.stopped.result() if evaluator.stopped.done() else failure:
                raise stop

    async def _try_mutants(self, past: past_runs.PastRuns, theirs: Sequence[Plugin]) -> None:
        """Adds to `past` the runs that it makes of the plugin as it is."""
        from evalgate.audit.mutants import mutants_of
        from evalgate.audit.mutation import Mutation

        suite, files = self._suite, self._files
        self._report(problems := user_config_problems(suite.plugins, self._settings))
        if has_error([*suite.problems, *problems]):
            raise UserError("The suite has errors, so a mutant might pass for a survivor. Fix those above.")
        same = {mutant.identity for plugin in theirs for mutant in mutants_of(files.parts(plugin))}
        mutants = [each for plugin in suite.plugins for each in mutants_of(files.parts(plugin))]
        mutation = Mutation(suite, [mutant for mutant in mutants if mutant.identity not in same], self._say_decided)
        self.document.mutants = list(mutation.results.values())
        for mutant, result in mutation.results.items():
            if mutant.kind == "section":
                self._sources[result.file] = files.parts(mutant.part.plugin).text(mutant.part.file)
        if not mutation.results:
            self._progress.warn("There are no mutants to try.")
            return
        async with self._open(suite.with_queries_as_cases(), self._settings.judge_model) as evaluator:
            planned = await mutation.plan(evaluator)
            _, _, totals = evaluator.estimate(planned, None).partition("\n\n")
            estimate = f"The {self.document.under_test} as it is takes {totals}\n"
            estimate += mutation.estimate(past, evaluator.budget.cap)
            (print if self._settings.dry_run else self._progress.warn)(estimate)
            self._trying_mutants = True
            try:
                if not self._settings.dry_run:
                    await mutation.run(evaluator, planned, self._scratch, self._settings.cache_mb)
            finally:
                past |= mutation.past_runs

    @asynccontextmanager
    async def _open(self, suite: Suite, judge_model: str) -> AsyncIterator["Evaluator"]:
        """An evaluator with what is left of the cap. A signal stops it."""
        # The engine is slow to import, and the free audit does without it.
        from evalgate.engine.evaluator import open_evaluator
        from evalgate.sandbox.capacity import raise_file_limit

        raise_file_limit()
        cap = self._settings.max_cost_usd
        left = cap and max(0, cap - self.document.cost_usd)
        settings = replace(self._settings, judge_model=judge_model, max_cost_usd=left)
        async with open_evaluator(suite, settings, self._environ, self._log, ask_for_trust=ask_for_trust) as evaluator:
            self.signals.watch(evaluator)
            try:
                yield evaluator
            finally:
                self.document.cost_usd += evaluator.budget.spent

    def _say_decided(self, mutant: MutantResult) -> None:
        if mutant.runs:
            self._progress.say(f"{mutant.status}: {reports.mutant_place(mutant)} {reports.mutation(mutant)}")

    def _report(self, problems: Sequence[Problem]) -> None:
        root = self._suite.root
        self._log(ProblemsFound([ProblemInfo(**problem.fields(root)) for problem in problems], root))

    def _log(self, event: Event) -> None:
        """It says nothing of single runs, nor of what is wrong with a mutant's files."""
        if isinstance(event, ProblemsFound):
            new = [one for one in event.problems if one.severity != "note" and one not in self.document.problems]
            new = [
                problem
                for problem in new
                if not (self._trying_mutants and (problem.file or problem.severity == "error"))
            ]
            self.document.problems += new
            self._progress(replace(event, problems=new))
        elif self._settings.verbose or isinstance(event, Notice | Retrying):
            self._progress(event)


def _append(path: Path, text: str) -> None:
    with path.open("a", encoding="utf-8", errors="replace") as file:
        file.write(text + os.linesep)
