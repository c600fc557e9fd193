"""Simulates the gates and intervals on runs of known reliability: `python -m benchmarks.noise`.

Only the scores are drawn. `plan_confirmation` and `conclude` make every decision, called as the runner calls them.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from random import Random
from statistics import fmean

from evalgate.results.document import Arms, CaseResult, Interval, ResultDocument, Run, SuiteInfo
from evalgate.results.scores import TOLERANCE
from evalgate.verdict.conclusion import conclude
from evalgate.verdict.gates import DEFAULT_MAX_RUNS, plan_confirmation


@dataclass(frozen=True)
class Case:
    """Each of its graders passes on its own with the arm's rate, which is therefore the arm's true score."""

    rate: float
    rate_without: float | None = None
    graders: int = 1
    runs: int = 3
    threshold: float = 0.8
    min_delta: float | None = None
    must_not_trigger: bool = False

    def draw(self, random: Random, with_plugin: int, without: int) -> Arms:
        return Arms(
            with_=self._runs(random, self.rate, with_plugin),
            without=None if self.rate_without is None else self._runs(random, self.rate_without, without),
        )

    def _runs(self, random: Random, rate: float, number: int) -> list[Run]:
        return [_run(sum(random.random() < rate for _ in range(self.graders)) / self.graders) for _ in range(number)]


@cache
def _run(score: float) -> Run:
    return Run(score=score, passed=score == 1)


@dataclass(frozen=True)
class Outcome:
    red: float
    # With-arm runs, as a multiple of the planned ones.
    runs: float
    most_rounds: int


def push(
    cases: Sequence[Case], random: Random, *, confirm: bool = True, base: ResultDocument | None = None
) -> tuple[ResultDocument, int]:
    """One concluded run of the suite, and its number of confirmation rounds."""
    results = [
        CaseResult(
            name=str(index),
            dir=str(index),
            threshold=case.threshold,
            min_delta=case.min_delta,
            must_not_trigger=case.must_not_trigger,
            arms=case.draw(random, case.runs, case.runs),
        )
        for index, case in enumerate(cases)
    ]
    suite = SuiteInfo(max_runs=DEFAULT_MAX_RUNS if confirm else None, fail_on_regression=base is not None)
    document, rounds = ResultDocument(suite=suite, cases=results), 0
    while wanted := plan_confirmation(document, base):
        rounds += 1
        for folder, numbers in wanted.items():
            result, more = results[int(folder)], cases[int(folder)].draw(random, *numbers)
            done = result.confirmation_runs or Arms()
            without = [*(done.without or ()), *(more.without or ())]
            result.confirmation_runs = Arms(with_=done.with_ + more.with_, without=without or None)
    conclude(document, base)
    return document, rounds


def simulate(
    cases: Sequence[Case], pushes: int, seed: int, *, confirm: bool = True, base: Sequence[Case] | None = None
) -> Outcome:
    """With `base`, each push is gated against a fresh run of those cases."""
    random, red, extra, most_rounds = Random(seed), 0, 0, 0
    for _ in range(pushes):
        earlier = push(base, random, confirm=False)[0] if base else None
        document, rounds = push(cases, random, confirm=confirm, base=earlier)
        red += document.verdict.exit_code != 0
        extra += sum(len(case.confirmation_runs.with_) for case in document.cases if case.confirmation_runs)
        most_rounds = max(most_rounds, rounds)
    return Outcome(red / pushes, 1 + extra / pushes / sum(case.runs for case in cases), most_rounds)


def coverage(cases: Sequence[Case], pushes: int, seed: int) -> tuple[float, float]:
    """How often the suite's score and Δ intervals hold the truth. For one case, they are that case's intervals."""
    random = Random(seed)
    score = fmean(case.rate for case in cases)
    delta = score - fmean(case.rate_without or 0 for case in cases)
    results = [push(cases, random)[0].aggregates for _ in range(pushes)]
    return (
        fmean(_holds(result.score_interval, score) for result in results),
        fmean(_holds(result.delta_interval, delta) for result in results),
    )


def _holds(interval: Interval | None, truth: float) -> bool:
    return interval is not None and interval.low - TOLERANCE <= truth <= interval.high + TOLERANCE


def _ungated(rate: float, *, graders: int = 1, runs: int = 3) -> Case:
    return Case(rate, graders=graders, runs=runs, threshold=0)


GATED = {
    "10 cases at 95%": [Case(0.95)] * 10,
    "10 cases at 90%": [Case(0.9)] * 10,
    "10 cases at 95%, `runs: 1`": [Case(0.95, runs=1)] * 10,
    "10 cases at 90%, four graders each": [Case(0.9, graders=4)] * 10,
    "10 cases at 80%, threshold 0.6": [Case(0.8, threshold=0.6)] * 10,
    "1 case at 70%": [Case(0.7)],
    "1 case at 50%": [Case(0.5)],
    "1 case at 50%, four graders": [Case(0.5, graders=4)],
    "1 case at 30%, threshold 0.6": [Case(0.3, threshold=0.6)],
    "Minimum Δ 0.3: 1 case at 95% against 30%": [Case(0.95, 0.3, threshold=0, min_delta=0.3)],
    "Minimum Δ 0.3: 1 case at 90% against 90%": [Case(0.9, 0.9, threshold=0, min_delta=0.3)],
    "No harm: 1 case at 95% against 95%": [Case(0.95, 0.95, threshold=0, min_delta=0.3, must_not_trigger=True)],
    "No harm: 1 case at 50% against 95%": [Case(0.5, 0.95, threshold=0, min_delta=0.3, must_not_trigger=True)],
}

# The base, then the push.
REGRESSIONS = {
    "None, 10 cases at 95%": ([_ungated(0.95)] * 10, [_ungated(0.95)] * 10),
    "None, 10 cases at 90%": ([_ungated(0.9)] * 10, [_ungated(0.9)] * 10),
    "None, 10 cases at 50%": ([_ungated(0.5)] * 10, [_ungated(0.5)] * 10),
    "None, 10 cases at 90%, four graders each": ([_ungated(0.9, graders=4)] * 10, [_ungated(0.9, graders=4)] * 10),
    "10 cases from 95% to 80%": ([_ungated(0.95)] * 10, [_ungated(0.8)] * 10),
    "10 cases from 95% to 65%": ([_ungated(0.95)] * 10, [_ungated(0.65)] * 10),
    "10 cases from 95% to 80%, four graders each": ([_ungated(0.95, graders=4)] * 10, [_ungated(0.8, graders=4)] * 10),
    "1 of 10 from 95% to 50%": ([_ungated(0.95)] * 10, [_ungated(0.5), *[_ungated(0.95)] * 9]),
    "1 of 10 from 95% to 50%, `runs: 10`": (
        [_ungated(0.95, runs=10)] * 10,
        [_ungated(0.5, runs=10), *[_ungated(0.95, runs=10)] * 9],
    ),
    "1 of 10 from 95% to 10%": ([_ungated(0.95)] * 10, [_ungated(0.1), *[_ungated(0.95)] * 9]),
}

_RATES = [(0.05, 0.5), (0.3, 0.3), (0.5, 0.5), (0.68, 0.05), (0.8, 0.3), (0.9, 0.12), (0.98, 0.04), (0.99, 0.7)]
# Each row reports its worst suite.
COVERED = {
    "1 case, 3 runs": [[Case(*rates, min_delta=0.2)] for rates in _RATES],
    "1 case, 3 runs, four graders": [[Case(*rates, graders=4, min_delta=0.2)] for rates in _RATES],
    "1 case, 10 runs": [[Case(*rates, runs=10, min_delta=0.2)] for rates in _RATES],
    "10 alike cases": [[Case(*rates)] * 10 for rates in [(0.5, 0.5), (0.95, 0.3)]],
    "8 unlike cases, 1 to 8 runs": [[Case(*rates, runs=runs) for runs, rates in enumerate(_RATES, 1)]],
}


def _figures(cases: Sequence[Case], pushes: int, seed: int, base: Sequence[Case] | None = None) -> list[str]:
    plain, confirmed = (simulate(cases, pushes, seed, confirm=confirm, base=base) for confirm in (False, True))
    return [f"{plain.red:.1%}", f"{confirmed.red:.1%}", f"{confirmed.runs:.2f}×"]


def gate_table(pushes: int, seed: int) -> Iterator[list[str]]:
    yield ["Suite", "Red without confirmation", "Red with it", "With-arm runs"]
    for name, cases in GATED.items():
        # A single case is cheap, and its rates are nearer one half, where they are the least precise.
        yield [name, *_figures(cases, pushes * 5 if len(cases) == 1 else pushes, seed)]


def regression_table(pushes: int, seed: int) -> Iterator[list[str]]:
    yield ["True change", "Red without confirmation", "Red with it", "With-arm runs"]
    for name, (base, cases) in REGRESSIONS.items():
        yield [name, *_figures(cases, pushes, seed, base)]


def coverage_table(pushes: int, seed: int) -> Iterator[list[str]]:
    yield ["Suite", "Score covered", "Δ covered"]
    for name, suites in COVERED.items():
        scores, deltas = zip(*(coverage(cases, pushes, seed) for cases in suites), strict=True)
        yield [name, f"{min(scores):.1%}", f"{min(deltas):.1%}"]


TABLES: dict[str, Callable[[int, int], Iterator[list[str]]]] = {
    "gates": gate_table,
    "regression": regression_table,
    "coverage": coverage_table,
}


def print_table(rows: Iterator[list[str]]) -> None:
    for index, row in enumerate(rows):
        print(f"| {' | '.join(row)} |", flush=True)
        if not index:
            print("|---" * len(row) + "|")
    print()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.noise", description=__doc__)
    parser.add_argument("--pushes", type=int, default=2000, help="Pushes per figure; 5 times that for one gated case.")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", choices=TABLES, help="Print one table.")
    args = parser.parse_args()
    if args.pushes < 1:
        parser.error("--pushes must be at least 1")
    for name in [args.only] if args.only else TABLES:
        print_table(TABLES[name](args.pushes, args.seed))


if __name__ == "__main__":
    main()
