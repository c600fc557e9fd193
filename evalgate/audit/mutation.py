"""Runs mutants on the cases that reach them, round after round, until each is decided or the money is gone."""

import math
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from evalgate.audit.coverage import Usage
from evalgate.audit.document import MutantResult, MutantStatus
from evalgate.audit.mutants import Mutant
from evalgate.audit.past_runs import CaseRuns, PastRuns
from evalgate.audit.trial import Scores, Trial, Wanted, runs_to_clear
from evalgate.drivers.until_chosen import UntilChosen
from evalgate.engine.evaluator import Evaluator
from evalgate.engine.rounds import raise_if_unscored
from evalgate.errors import UserError
from evalgate.plan.jobs import Job, RunRequest
from evalgate.plan.variants import Variant
from evalgate.reports.figures import money
from evalgate.results.document import Run
from evalgate.results.scores import live_cost
from evalgate.suite.model import Case, Plugin, Suite
from evalgate.tasks import run_until
from evalgate.text import count, listed, one_line

# The subfolder of the recordings that mutants have to themselves.
BRANCH = "mutants"
_WORD = re.compile(r"[^\W_]{4,}")
# For a case that has never run, in a suite that has never run.
_GUESSED_DOLLARS_PER_RUN = 0.05
_USUAL_RUNS_PER_MUTANT = 6


@dataclass(eq=False)
class _OpenTrial:
    """A mutant whose trial is under way."""

    mutant: Mutant
    result: MutantResult
    name: str
    trial: Trial[Case]
    # Cases with the same plugins and model share one, so that its files are copied and checked once.
    variants: dict[Variant, Variant] = field(default_factory=dict)


class Mutation:
    """The mutants of one audit. `results` holds as much as is known at each moment."""

    def __init__(self, suite: Suite, mutants: Sequence[Mutant], say: Callable[[MutantResult], None]) -> None:
        self.results = {mutant: _describe(mutant, suite.root) for mutant in mutants}
        self._suite, self._say = suite, say
        self._queries = {query.case for query in suite.queries}
        self._originals: dict[tuple[tuple[Plugin, ...], str | None], Variant] = {}
        # Of the plugin as it is, by repeat.
        self._runs: dict[Case, list[Run]] = {}

    @property
    def past_runs(self) -> PastRuns:
        graded = {case: [run for run in runs if run.status == "graded"] for case, runs in self._runs.items()}
        return {case: CaseRuns(runs) for case, runs in graded.items() if runs}

    async def plan(self, evaluator: Evaluator) -> list[Job]:
        """The planned runs of the plugin as it is. They are those of `evalgate run`, and share its recordings."""
        cases = [case for case in self._suite.with_queries_as_cases().cases if case.plugins]
        requests = [self._request(case, self._original(case), repeat) for case in cases for repeat in range(case.runs)]
        jobs = await _plan(evaluator, requests)
        if len(jobs) < len(requests):
            raise UserError("Some cases cannot run, so a mutant might pass for a survivor. Fix the errors above.")
        return [job for job in jobs if not job.plan.skipped]

    def estimate(self, past: PastRuns, cap: float | None) -> str:
        """As if each mutant survived, and its runs were paid for from their first turn."""
        usage, runs, cost, unreached = Usage(self._suite, past), 0, 0.0, 0
        prices = {case: fmean(map(live_cost, known.with_plugin)) for case, known in past.items() if not case.steps}
        usual = fmean(prices.values()) if prices else _GUESSED_DOLLARS_PER_RUN
        for mutant in self.results:
            cases = [case for case in usage.likely_users(mutant.part) if self._can_catch(case, mutant)]
            runs += len(cases) * (each := runs_to_clear(len(cases)))
            cost += each * sum(prices.get(case, usual) for case in cases if not case.steps)
            unreached += not cases
        lines = [
            f"{count(len(self.results), 'mutant')}, of which {unreached:,} reach no case. The rest take about "
            f"{count(runs, 'run')} and up to {money(cost)}, or more where cases are flaky."
        ]
        if not past:
            lines.append("That is a guess, since the suite has no result or recordings yet.")
        if cap is not None and cost > cap:
            lines.append(f"The cap of {money(cap)} may leave some undecided. The same command then goes on from there.")
        return "\n".join(lines)

    async def run(self, evaluator: Evaluator, planned: Sequence[Job], folder: Path, cache_mb: int) -> None:
        """Raises Unscored if it has to stop. What is decided by then stays."""
        await evaluator.run(planned, folder)
        for job in planned:
            self._add_original(job)
        raise_if_unscored(evaluator, (job.run for job in planned))
        if failed := next((job for job in planned if job.run and job.run.status == "failed_to_start"), None):
            assert failed.run
            raise UserError(
                f"The case {listed([failed.case.name])} failed to start: {one_line(failed.run.error or '')}"
            )
        evaluator.store.prune(cache_mb)
        # Which runs a mutant gets depends on their scores, so `evalgate run` must never find them.
        evaluator.store.branch(BRANCH)
        waiting = [each for number, mutant in enumerate(self.results, 1) if (each := self._open(mutant, number))]
        under_way: list[_OpenTrial] = []
        while waiting or under_way:
            room = max(0, self._most_at_once(evaluator) - len(under_way))
            under_way, waiting = under_way + waiting[:room], waiting[room:]
            under_way = await self._round(evaluator, under_way, folder)

    def _most_at_once(self, evaluator: Evaluator) -> int:
        """No more than the money left could finish, so that the cap does not leave them all half done."""
        each = _USUAL_RUNS_PER_MUTANT * fmean(live_cost(run) for runs in self._runs.values() for run in runs)
        return max(1, int(min(evaluator.concurrency, evaluator.budget.left / each if each else math.inf)))

    async def _round(self, evaluator: Evaluator, under_way: list[_OpenTrial], folder: Path) -> list[_OpenTrial]:
        """Runs the next round, and returns the mutants that are still undecided."""
        wanted = {each: runs for each in under_way if (runs := self._next_runs(each))}
        # Mutants that want the same run of the plugin as it is share it.
        asking = {self._wanted_request(each, run): each for each, runs in wanted.items() for run in runs}
        jobs = await _plan(evaluator, asking)
        await evaluator.run(jobs, folder)
        owners = {(request.case, request.variant): each for request, each in asking.items()}
        for job in jobs:
            assert job.run
            each = owners[job.case, job.variant]
            each.result.cost_usd += job.run.cost_usd
            if not job.variant.made_from:
                self._add_original(job)
            elif job.run.status != "unscored":
                each.result.runs += 1
                each.trial.scores[job.case].mutant[job.repeat] = job.run.score or 0
        for each in {owners[key] for key in owners.keys() - {(job.case, job.variant) for job in jobs}}:
            self._decide(each.result, "undecided", "With this change, Claude Code no longer loads it.")
            del wanted[each]
        going_on = [each for each in wanted if self._next_runs(each)]
        raise_if_unscored(evaluator, (job.run for job in jobs))
        return going_on

    def _open(self, mutant: Mutant, number: int) -> _OpenTrial | None:
        """None for a mutant that needs no run."""
        result, name = self.results[mutant], f"mutant-{number}"
        scores = {case: self._scores(case, mutant) for case in self._runs if self._can_catch(case, mutant)}
        reached = {case: each for case, each in scores.items() if any(score is not None for score in each)}
        if able := [case for case, each in reached.items() if any(each)]:
            words = _words(f"{mutant.removed} {mutant.part.name}")
            able.sort(key=lambda case: self._likelihood(case, words, reached[case]), reverse=True)
            return _OpenTrial(
                mutant, result, name, Trial({case: Scores(reached[case], is_exact=bool(case.steps)) for case in able})
            )
        if reached:
            self._decide(result, "undecided", "The cases that reach it score 0 as it is.")
        else:
            self._decide(result, "uncovered", "No case's run comes to it.")
        return None

    def _next_runs(self, each: _OpenTrial) -> list[Wanted[Case]]:
        """If there are none, the mutant has its result."""
        trial = each.trial
        for tested, scores in trial.scores.items():
            scores.original = self._scores(tested, each.mutant)
        if wanted := trial.next_runs():
            return wanted
        if case := trial.caught_by:
            before, after = trial.scores[case].reached.values(), trial.scores[case].mutant.values()
            each.result.caught_by = self._name(case)
            fall = f"from {fmean(before):.2f} in {count(len(before), 'run')} to {fmean(after):.2f} in {len(after)}"
            self._decide(each.result, "caught", f"{listed([self._name(case)])} fell {fall}.")
        elif flaky := [self._name(case) for case in trial.too_flaky]:
            self._decide(each.result, "undecided", f"{listed(flaky)} scored lower, but is too flaky to tell.")
        else:
            names = listed([self._name(case) for case in trial.scores])
            self._decide(each.result, "survived", f"{names} scored as well in {count(each.result.runs, 'run')}.")
        return []

    def _decide(self, result: MutantResult, status: MutantStatus, detail: str) -> None:
        result.status, result.detail = status, detail
        result.caught = None if status == "undecided" else status == "caught"
        self._say(result)

    def _can_catch(self, case: Case, mutant: Mutant) -> bool:
        """A routing query ends at the choice, and a script or a slash command leaves none to make."""
        if mutant.kind == "description":
            component = mutant.part.component
            spellings = mutant.part.plugin.spellings_of(component) if component else []
            return not case.steps and case.slash_commands.isdisjoint(spellings)
        return mutant.part.kind in ("hook", "instructions") or case not in self._queries

    def _scores(self, case: Case, mutant: Mutant) -> list[float | None]:
        return [run.score if mutant.part.id in (run.used or ()) else None for run in self._runs[case]]

    def _likelihood(self, case: Case, words: set[str], scores: list[float | None]) -> tuple[float, ...]:
        """Of catching the mutant, by the words that the case shares with what was removed. Then the steadiest."""
        own = _words(" ".join([case.name, case.prompt, *(str(grader.config()) for grader in case.graders)]))
        usual = fmean(score for score in scores if score is not None)
        # Scripts cost nothing and queries little, so they go first.
        return bool(case.steps), case in self._queries, len(words & own) / (1 + len(own)) ** 0.5, usual

    def _add_original(self, job: Job) -> None:
        assert job.run
        if job.run.status != "unscored":
            self._runs.setdefault(job.case, []).append(job.run)

    def _original(self, case: Case) -> Variant:
        return self._originals.setdefault((case.plugins, case.model), Variant.as_it_is(case))

    def _wanted_request(self, each: _OpenTrial, wanted: Wanted[Case]) -> RunRequest:
        variant = self._original(wanted.test)
        if wanted.of_mutant and variant not in each.variants:
            each.variants[variant] = variant.with_files(each.name, each.mutant.files)
        return self._request(wanted.test, each.variants[variant] if wanted.of_mutant else variant, wanted.repeat)

    def _request(self, case: Case, variant: Variant, repeat: int) -> RunRequest:
        return RunRequest(case, variant, repeat, UntilChosen() if case in self._queries else None)

    def _name(self, case: Case) -> str:
        return f"routing: {one_line(case.prompt, 50)}" if case in self._queries else case.name


async def _plan(evaluator: Evaluator, requests: Iterable[RunRequest]) -> list[Job]:
    planning = await run_until(evaluator.plan(requests), evaluator.stopped)
    raise_if_unscored(evaluator)
    return planning.result()


def _describe(mutant: Mutant, root: Path) -> MutantResult:
    return MutantResult(
        kind=mutant.kind,
        file=os.path.relpath(mutant.part.path, root),
        section=mutant.section,
        line=mutant.line,
        end_line=mutant.end_line,
        tokens=mutant.tokens,
        detail="The audit stopped before it was decided.",
    )


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.lower()))
