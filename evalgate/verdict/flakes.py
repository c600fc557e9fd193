"""What a case's history says of its runs: a known flake, a fall, or a case that has sunk."""

import math
from collections.abc import Iterable
from statistics import fmean

from evalgate.results.document import CaseResult, Flakiness, SuiteInfo
from evalgate.results.scores import graded_scores, past_scores, reaches, runs_with_plugin
from evalgate.verdict.noise import Scores
from evalgate.verdict.permutation import chance_of_drop

# So many runs would have shown a fall that matters.
_CLOSE_LOOK = 27
# With fewer, even a case that always fails might not look suspect.
_FEWEST_TO_FORGIVE = 9
# One-sided levels of one case. The rounds before a close look spend little, so that all rounds together hold.
# The test is exact and scores are coarse, so false alarms are several times rarer than this.
_EARLY_LEVEL, _CASE_LEVEL = 0.001, 0.008
_SUITE_LEVEL = 0.01
# Each case is one more chance of a false alarm, so the level of a case shrinks in suites larger than this.
_USUAL_CASES = 20
# A drop that chance gives more often than this needs no closer look.
_UNREMARKABLE = 0.1


def has_fallen(past: Scores, scores: Scores, suite: SuiteInfo) -> bool:
    return _drops(past, scores, _level(len(scores), suite))


def has_risen(past: Scores, scores: Scores, suite: SuiteInfo) -> bool:
    return _drops(scores, past, _level(len(scores), suite))


def is_suspect(past: Scores, scores: Scores) -> bool:
    """Whether a drop is worth a closer look."""
    return _drops(past, scores, _UNREMARKABLE)


def has_sunk(scores: Scores, threshold: float) -> bool:
    """Whether the mean is below the threshold by more than its standard error."""
    centre = fmean(scores)
    return not reaches(centre + math.dist(scores, [centre] * len(scores)) / len(scores), threshold)


def is_known_flake(past: Scores, scores: Scores, threshold: float) -> bool:
    """For runs that miss the threshold, and are no fall from a history that meets it.

    All runs together must not have sunk. So a slow slide, of which no single step is a fall, still ends in red.
    """
    if len(scores) < _FEWEST_TO_FORGIVE or has_sunk([*past, *scores], threshold):
        return False
    return len(scores) >= _CLOSE_LOOK or not is_suspect(past, scores)


def have_dropped(cases: Iterable[tuple[Scores, Scores]]) -> bool:
    """Whether the cases' second sides are lower as a whole, beyond chance."""
    sides = list(cases)
    return sum(fmean(after) - fmean(before) for before, after in sides) < 0 and chance_of_drop(sides) <= _SUITE_LEVEL


def have_fallen_together(cases: Iterable[CaseResult]) -> bool:
    """Whether the runs are below the history as a whole. Then no miss is forgiven, however small it is."""
    sides = ((past_scores(case), graded_scores(runs_with_plugin(case))) for case in cases if case.history)
    return have_dropped((past, scores) for past, scores in sides if past and scores)


def flakiness(case: CaseResult) -> Flakiness | None:
    """For a case that passed. None unless its planned runs missed the threshold, as some in its history did."""
    past, scores = past_scores(case), graded_scores(runs_with_plugin(case))
    if not (past and scores) or reaches(fmean(graded_scores(case.arms.with_)), case.threshold):
        return None
    forgiven = not reaches(fmean(scores), case.threshold)
    if reaches(min(past), case.threshold) and not forgiven:
        return None
    met = [reaches(score, case.threshold) for score in (*past, *scores)]
    return Flakiness(rate=fmean(met), runs=len(met), forgiven=forgiven)


def _level(runs: int, suite: SuiteInfo) -> float:
    return (_CASE_LEVEL if runs >= _CLOSE_LOOK else _EARLY_LEVEL) * min(1, _USUAL_CASES / (suite.cases_found or 1))


def _drops(before: Scores, after: Scores, level: float) -> bool:
    return fmean(after) < fmean(before) and chance_of_drop([(before, after)]) <= level
