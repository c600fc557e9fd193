"""Simulates the gates that use a history, --against and the test of Δ: `python -m benchmarks.answers`.

Only the scores are drawn. The product's own functions make every decision, called as the engine calls them.
"""

import argparse
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count
from math import comb
from pathlib import Path
from random import Random
from statistics import fmean

from benchmarks.noise import print_table
from evalgate.results.document import Against, Arms, CaseHistory, CaseResult, ResultDocument, Run, SuiteInfo
from evalgate.results.scores import runs_of_all_sides, runs_with_plugin, scores_of
from evalgate.results.storage import read_document
from evalgate.verdict import pairs
from evalgate.verdict.conclusion import case_aggregates, conclude, suite_aggregates
from evalgate.verdict.gates import DEFAULT_MAX_RUNS, plan_comparison, plan_confirmation
from evalgate.verdict.samples import WINDOW, CaseRecord, attach_history, joined, records_of

PLANNED = 3
_samples = count()


@dataclass(frozen=True)
class Case:
    """The scores that a case's runs can have, and how likely each is."""

    scores: Sequence[float]
    weights: Sequence[float] | None = None

    def draw(self, random: Random, number: int) -> list[float]:
        return random.choices(self.scores, self.weights, k=number)

    def runs(self, random: Random, number: int) -> list[Run]:
        return [_run(score).model_copy(update={"sample": str(next(_samples))}) for score in self.draw(random, number)]


@cache
def _run(score: float) -> Run:
    return Run(score=score, passed=score == 1)


Suite = Sequence[Case]


def graded(rate: float, graders: int = 1, together: float = 0) -> Case:
    """Each grader passes at this rate. In a share of the runs they all pass or fail together."""
    weights = [(1 - together) * comb(graders, n) * rate**n * (1 - rate) ** (graders - n) for n in range(graders + 1)]
    weights[0] += together * (1 - rate)
    weights[-1] += together * rate
    return Case([passed / graders for passed in range(graders + 1)], weights)


def _document(cases: Suite, random: Random, threshold: float, **settings: object) -> ResultDocument:
    results = [
        CaseResult(name=str(index), dir=str(index), threshold=threshold, arms=Arms(with_=case.runs(random, PLANNED)))
        for index, case in enumerate(cases)
    ]
    suite = SuiteInfo.model_validate({"max_runs": DEFAULT_MAX_RUNS, "cases_found": len(cases), **settings})
    return ResultDocument(suite=suite, cases=results)


def _extend(result: CaseResult, case: Case, random: Random, number: int) -> None:
    result.confirmation_runs = result.confirmation_runs or Arms()
    result.confirmation_runs.with_ += case.runs(random, number)


def _confirm(document: ResultDocument, base: ResultDocument | None, cases: Suite, random: Random) -> bool:
    wanted = plan_confirmation(document, base)
    for folder, (number, _) in wanted.items():
        _extend(document.cases[int(folder)], cases[int(folder)], random, number)
    return bool(wanted)


def push(before: Suite, after: Suite, random: Random, *, history: bool = True, gated: bool = True) -> ResultDocument:
    """A pull request at threshold 0.8 in which every case runs afresh. `gated` is --fail-on-regression."""
    base, document = _document(before, random, 0.8), _document(after, random, 0.8, fail_on_regression=gated)
    for case, earlier, result in zip(before, base.cases, document.cases, strict=True) if history else ():
        scores = case.draw(random, WINDOW - PLANNED) + scores_of(earlier.arms.with_)
        result.history = CaseHistory(scores=scores, samples=[run.sample or "" for run in earlier.arms.with_])
    while _confirm(document, base, after, random):
        pass
    conclude(document, base)
    return document


def push_against(before: Suite, after: Suite, random: Random, *, history: bool = False) -> ResultDocument:
    """--against, with no threshold, where the edit reaches every run, so that the two sides share nothing."""
    document = _document(after, random, 0, against=Against(name="main"), fail_on_regression=True)
    for case, result in zip(before, document.cases, strict=True):
        result.against_runs = []
        result.history = CaseHistory(scores=case.draw(random, WINDOW)) if history else None
    while True:
        for case, result in zip(before, document.cases, strict=True):
            theirs = result.against_runs or []
            result.against_runs = theirs + case.runs(random, len(runs_with_plugin(result)) - len(theirs))
        if _confirm(document, None, after, random):
            continue
        if not (wanted := plan_comparison(document)):
            break
        for folder, target in wanted.items():
            result = document.cases[int(folder)]
            _extend(result, after[int(folder)], random, target - len(pairs.pairs_of(result)))
    conclude(document, None)
    return document


def slide(rates: Sequence[float], random: Random) -> list[bool]:
    """Whether each push to the default branch is red, for one case whose history grows push by push."""
    records: list[CaseRecord] = []
    red = []
    for day, rate in enumerate(rates):
        cases = [graded(rate)]
        document = _document(cases, random, 0.8)
        document.started_at = f"{day:04}"
        attach_history(document, records)
        while _confirm(document, None, cases, random):
            pass
        conclude(document, None)
        records = joined([*records, *records_of(document)])
        red.append(document.verdict.exit_code != 0)
    return red


def clear_deltas(with_plugin: Suite, without: Suite, random: Random, *, history: bool) -> tuple[float, bool]:
    """The share of cases whose Δ is clear, and whether the suite's is."""
    document = _document(with_plugin, random, 0)
    for case, result in zip(without, document.cases, strict=True):
        result.arms.without = case.runs(random, PLANNED)
        result.history = CaseHistory(scores_without=case.draw(random, WINDOW)) if history else None
        result.aggregates = case_aggregates(result)
    clear = fmean(bool(case.aggregates.delta_clear) for case in document.cases)
    return clear, bool(suite_aggregates(document).delta_clear)


def runs_used(document: ResultDocument) -> float:
    """As a multiple of the planned runs with the plugin."""
    return fmean(len(runs_of_all_sides(case)) for case in document.cases) / PLANNED


def first_regressed(document: ResultDocument) -> bool:
    verdict = document.cases[0].verdict
    return bool(verdict.failures and verdict.change and verdict.change.status == "regressed")


def answer(document: ResultDocument) -> str | None:
    return document.base and document.base.answer


def real_suite(path: Path) -> list[Case]:
    """The cases of a result document, or of the fullest set-up in a file of Baseten's, to draw their runs again."""
    if path.suffix != ".jsonl":
        return [Case(scores) for case in read_document(path).cases if (scores := scores_of(case.arms.with_))]
    pools = defaultdict(list)
    for row in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
        pools[row["mode"], row["eval_id"]].append(row["weighted_pass_rate"])
    fullest = max(mode for mode, _ in pools)
    return [Case(scores) for (mode, _), scores in pools.items() if mode == fullest]


STEADY = {
    "10 cases at 90%": [graded(0.9)] * 10,
    "10 cases at 95%": [graded(0.95)] * 10,
    "10 unequal cases, 85% to 100%": [graded(rate) for rate in (0.85, 0.88, 0.9, 0.95, 0.98, 0.99, 1, 1, 1, 1)],
    "10 cases at 90%, four graders that often fail together": [graded(0.9, 4, together=0.7)] * 10,
}
_SOUND = [graded(0.95)] * 10
_TOGETHER = [graded(0.95, 4, together=0.7)] * 10
# Before, and after.
CHANGED = {
    "1 of 10 from 95% to 50%": (_SOUND, [graded(0.5), *_SOUND[1:]]),
    "The same, four graders that often fail together": (_TOGETHER, [graded(0.5, 4, together=0.7), *_TOGETHER[1:]]),
    "10 cases from 95% to 80%": (_SOUND, [graded(0.8)] * 10),
    "10 cases from 95% to 65%": (_SOUND, [graded(0.65)] * 10),
}
Table = Iterator[list[str]]


def _changes(steady: dict[str, Suite], real: dict[str, Suite]) -> dict[str, tuple[Suite, Suite]]:
    rows = {f"None, {name}": (suite, suite) for name, suite in (steady | real).items()} | CHANGED
    for name, suite in real.items():
        rows[f"1 case from 95% to 50%, beside {name}"] = ([graded(0.95), *suite], [graded(0.5), *suite])
    return rows


def history_table(pushes: int, random: Random, real: dict[str, Suite]) -> Table:
    yield ["True change", "Red, no history", "Red", "Runs", "First case called a regression", "Called better or worse"]
    for name, (before, after) in _changes(STEADY, real).items():
        plain = [push(before, after, random, history=False).verdict.exit_code for _ in range(pushes // 4 or 1)]
        results = (push(before, after, random) for _ in range(pushes))
        rows = [
            (each.verdict.exit_code, runs_used(each), first_regressed(each), answer(each) in ("better", "worse"))
            for each in results
        ]
        red, runs, regressed, called = map(fmean, zip(*rows, strict=True))
        yield [name, f"{fmean(plain):.0%}", f"{red:.1%}", f"{runs:.2f}×", f"{regressed:.1%}", f"{called:.1%}"]


def against_table(pushes: int, random: Random, real: dict[str, Suite]) -> Table:
    yield ["True change", "Better", "Worse", "Same", "Undecided", "Runs of both sides"]
    steady = {"1 case at 100%": [graded(1)], "1 case at 50%": [graded(0.5)], "10 cases at 50%": [graded(0.5)] * 10}
    rows = _changes(steady | STEADY, real) | {
        "1 case from 95% to 50%": ([graded(0.95)], [graded(0.5)]),
        "1 of 10 from 10% to 95%": ([graded(0.1), *_SOUND[1:]], _SOUND),
        "3 cases from 50% to 90%": ([graded(0.5)] * 3, [graded(0.9)] * 3),
    }
    with_history = "1 of 10 from 95% to 50%, with a history"
    for name, sides in (rows | {with_history: CHANGED["1 of 10 from 95% to 50%"]}).items():
        results = (push_against(*sides, random, history=name == with_history) for _ in range(pushes // 2 or 1))
        answers, runs = zip(*((answer(each), runs_used(each)) for each in results), strict=True)
        shares = (Counter(answers)[word] / len(answers) for word in ("better", "worse", "same", "undecided"))
        yield [name, *(f"{share:.1%}" for share in shares), f"{fmean(runs):.1f}×"]


def delta_table(pushes: int, random: Random, real: dict[str, Suite]) -> Table:
    yield ["True Δ", "A case is clear", "The suite is", "A case, with a history", "The suite, with a history"]
    steady = {
        "10 cases at 50%": [graded(0.5)] * 10,
        "10 cases at 50%, four graders": [graded(0.5, 4)] * 10,
        "10 cases at 50%, four graders that often fail together": [graded(0.5, 4, together=0.7)] * 10,
        "10 unequal cases, 5% to 95%": [graded(0.05 + index / 10) for index in range(10)],
    }
    rows = {f"None, {name}": (suite, suite) for name, suite in (steady | real).items()}
    rows["10 cases at 95% against 25%"] = (_SOUND, [graded(0.25)] * 10)
    rows["The same, four graders"] = ([graded(0.95, 4)] * 10, [graded(0.25, 4)] * 10)
    for name, arms in rows.items():
        results = ([clear_deltas(*arms, random, history=has) for _ in range(pushes // 2 or 1)] for has in (False, True))
        yield [name, *(f"{fmean(column):.1%}" for rows_ in results for column in zip(*rows_, strict=True))]


def slide_table(pushes: int, random: Random, _: dict[str, Suite]) -> Table:
    yield ["The case's rate", "Red, with the history of the slide", "Red, with no history"]
    rates = [round(0.95 - step / 100, 2) for step in range(46)]
    slides = [slide([0.95] * 10 + rates, random)[10:] for _ in range(pushes // 4 or 1)]
    for rate in (0.9, 0.8, 0.7, 0.6, 0.5):
        alone = fmean(slide([rate], random)[0] for _ in range(pushes))
        yield [f"{rate:.0%}", f"{fmean(each[rates.index(rate)] for each in slides):.0%}", f"{alone:.0%}"]


TABLES: dict[str, Callable[[int, Random, dict[str, Suite]], Table]] = {
    "history": history_table,
    "slide": slide_table,
    "against": against_table,
    "delta": delta_table,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.answers", description=__doc__)
    parser.add_argument("--pushes", type=int, default=1000, help="Pushes per figure, or a half or quarter of that.")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", choices=TABLES, help="Print one table.")
    parser.add_argument("--real", type=Path, action="append", default=[], help="A real result to draw runs from too.")
    args = parser.parse_args()
    if args.pushes < 1:
        parser.error("--pushes must be at least 1")
    real: dict[str, Suite] = {path.stem: real_suite(path) for path in args.real}
    for name in [args.only] if args.only else TABLES:
        print_table(TABLES[name](args.pushes, Random(args.seed), real))


if __name__ == "__main__":
    main()
