"""What a case's history says of a miss: a known flake, or a fall."""

from collections.abc import Iterable
from statistics import fmean

from evalgate.results.document import CaseResult, Flakiness, SuiteInfo
from evalgate.results.scores import graded_scores, past_scores, reaches, runs_with_plugin
from evalgate.verdict.noise import Scores
from evalgate.verdict.permutation import chance_of_drop

# One-sided levels. The test is exact and scores are coarse, so false alarms are several times rarer than these.
_CASE_LEVEL, _SUITE_LEVEL = 0.01, 0.015
# Each case is one more chance of a false alarm, so the level of a case shrinks in suites larger than this.
_USUAL_CASES = 10
# A drop that chance gives more often than this needs no closer look.
_UNREMARKABLE = 0.2
# So many runs would have shown a fall that matters.
_CLOSE_LOOK = 27


def has_fallen(past: Scores, scores: Scores, suite: SuiteInfo) -> bool:
    level = _CASE_LEVEL * min(1, _USUAL_CASES / (suite.cases_found or 1))
    return fmean(scores) < fmean(past) and chance_of_drop([(past, scores)]) <= level


def has_risen(past: Scores, scores: Scores, suite: SuiteInfo) -> bool:
    return has_fallen(scores, past, suite)


def is_suspect(past: Scores, scores: Scores) -> bool:
    """Whether a drop is worth further runs."""
    return fmean(scores) < fmean(past) and chance_of_drop([(past, scores)]) <= _UNREMARKABLE


def is_known_flake(past: Scores, scores: Scores, threshold: float) -> bool:
    """For runs that miss the threshold, and are no fall from a history that meets it.

    All runs together must meet it too. So a slow slide, of which no single step is a fall, still ends in red.
    """
    return reaches(fmean([*past, *scores]), threshold) and (len(scores) >= _CLOSE_LOOK or not is_suspect(past, scores))


def shift(cases: Iterable[tuple[Scores, Scores]]) -> int:
    """-1 if the cases' second sides are lower as a whole beyond chance, 1 if they are higher, and else 0."""
    sides = list(cases)
    if sum(fmean(after) - fmean(before) for before, after in sides) < 0:
        return -(chance_of_drop(sides) <= _SUITE_LEVEL)
    return int(chance_of_drop([(after, before) for before, after in sides]) <= _SUITE_LEVEL)


def have_fallen_together(cases: Iterable[CaseResult]) -> bool:
    """Whether the planned runs are below the history as a whole. Then no miss is forgiven, however small it is."""
    sides = ((past_scores(case), graded_scores(case.arms.with_)) for case in cases if case.history)
    return shift((past, scores) for past, scores in sides if past and scores) < 0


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
