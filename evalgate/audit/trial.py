"""Decides from scores alone which runs a mutant needs next, and whether some case has caught it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Generic, Literal, NamedTuple, TypeVar

from evalgate.results.scores import reaches
from evalgate.verdict.permutation import chance_of_drop

Test = TypeVar("Test", bound=Hashable)
Standing = Literal["open", "caught", "missed", "too_flaky"]

# Shared among the cases that a mutant reaches. A permutation test of so few runs errs far less often than this.
_LEVEL = 0.1
# Each further look is another chance to err, so after the first two runs it takes more.
_LATER_LEVEL = 0.025
_MOST_MUTANT_RUNS = 12
# A case that seldom comes to the mutated part is not run for ever.
_MOST_REPEATS = 24
# A mutant that reaches no more cases than this must get through each of them twice.
_FEW_CASES = 3


def runs_to_clear(cases: int) -> int:
    """In each of so many cases, if no run goes wrong."""
    return 2 if cases <= _FEW_CASES else 1


class Wanted(NamedTuple, Generic[Test]):
    """A run of the mutant, or a further one of the plugin as it is."""

    test: Test
    repeat: int
    of_mutant: bool


@dataclass
class Scores:
    """One case's scores, by repeat."""

    # Of the plugin as it is. None for a run that did not come to the mutated part, which the mutant would share.
    original: list[float | None]
    mutant: dict[int, float] = field(default_factory=dict)
    # The case is scripted, so one run decides.
    is_exact: bool = False

    @property
    def reached(self) -> dict[int, float]:
        return {repeat: score for repeat, score in enumerate(self.original) if score is not None}

    @property
    def lead(self) -> int:
        """How many more of the mutant's runs were as good as the plugin's usual one than were worse."""
        usual = fmean(self.reached.values())
        return sum(1 if reaches(score, usual) else -1 for score in self.mutant.values())

    @property
    def has_dropped(self) -> bool:
        return bool(self.mutant) and not reaches(fmean(self.mutant.values()), fmean(self.reached.values()))


class Trial(Generic[Test]):
    """One mutant against the cases that reach it, which are given with the likeliest to catch it first."""

    def __init__(self, scores: dict[Test, Scores]) -> None:
        self.scores = scores
        self.caught_by: Test | None = None
        self._cases_by_chance = sum(not each.is_exact for each in scores.values())
        self._settled: dict[Test, Standing] = {}

    @property
    def too_flaky(self) -> list[Test]:
        return [test for test, standing in self._settled.items() if standing == "too_flaky"]

    def next_runs(self) -> list[Wanted[Test]]:
        """Empty once it is over. One more case is tried at a time for each that has missed the mutant."""
        for test, scores in self.scores.items():
            if test not in self._settled and (standing := self._standing(scores)) != "open":
                self._settled[test] = standing
                self.caught_by = test if standing == "caught" else self.caught_by
        if self.caught_by is not None:
            return []
        undecided = [test for test in self.scores if test not in self._settled]
        suspects = [test for test in undecided if self.scores[test].has_dropped]
        chosen: Sequence[Test] = suspects or undecided[: len(self._settled) + 1]
        return [self._next_run(test) for test in chosen]

    def _standing(self, scores: Scores) -> Standing:
        if scores.is_exact:
            return "open" if not scores.mutant else "caught" if scores.has_dropped else "missed"
        before, after, cases = list(scores.reached.values()), list(scores.mutant.values()), self._cases_by_chance
        level = min(_LEVEL / cases, _LEVEL if len(after) <= 2 else _LATER_LEVEL)
        if scores.has_dropped and reaches(level, chance_of_drop([(before, after)])):
            return "caught"
        if scores.lead >= runs_to_clear(cases):
            return "missed"
        is_used_up = len(after) == len(before) and len(scores.original) >= _MOST_REPEATS
        if is_used_up or len(after) >= _MOST_MUTANT_RUNS:
            return "too_flaky" if scores.has_dropped else "missed"
        return "open"

    def _next_run(self, test: Test) -> Wanted[Test]:
        scores = self.scores[test]
        repeat = next((repeat for repeat in scores.reached if repeat not in scores.mutant), None)
        # A run of the plugin as it is serves all its mutants, so it is the better buy where it tells as much.
        wants_original = scores.has_dropped and len(scores.reached) <= max(2, len(scores.mutant))
        if repeat is None or (wants_original and len(scores.original) < _MOST_REPEATS):
            return Wanted(test, len(scores.original), of_mutant=False)
        return Wanted(test, repeat, of_mutant=True)
