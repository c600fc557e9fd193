"""The score gates of one case: whether each is missed on the runs so far, and whether more runs could settle it."""

from dataclasses import dataclass

from evalgate.results.document import Arms, CaseResult, GateFailure
from evalgate.results.outcome import below, threshold_failure
from evalgate.results.scores import graded_scores, mean, reaches
from evalgate.verdict import noise
from evalgate.verdict.noise import Scores

# A drop of fewer standard errors is not worth more runs.
_SUSPECT_Z = 1.0


@dataclass(frozen=True)
class Doubt:
    """A gate that the case has not plainly met."""

    # None when the gate holds unless further runs say otherwise.
    failure: GateFailure | None
    # Chance could explain it, and runs up to the limit could change the decision.
    open: bool
    needs_without: bool = False


@dataclass(frozen=True)
class ArmScores:
    planned: list[float]
    # With confirmation runs.
    all: list[float]

    @property
    def confirmed(self) -> bool:
        return len(self.all) > len(self.planned)

    @property
    def over(self) -> str:
        return f", over {len(self.all)} runs" if self.confirmed else ""


def arm_scores(case: CaseResult) -> tuple[ArmScores, ArmScores]:
    """With the plugin, and without."""
    extra = case.confirmation_runs or Arms()
    with_plugin, without = graded_scores(case.arms.with_), graded_scores(case.arms.without)
    return (
        ArmScores(with_plugin, with_plugin + graded_scores(extra.with_)),
        ArmScores(without, without + graded_scores(extra.without)),
    )


def doubts(case: CaseResult, base_scores: Scores, limit: int) -> list[Doubt]:
    """`base_scores` is empty without a regression gate, and `limit` is the most runs per arm.

    A gate that the planned runs meet stays met. Any other is decided on all runs.
    """
    with_plugin, without = arm_scores(case)
    if not with_plugin.planned:
        return []
    found = [_threshold(with_plugin, case.threshold, limit)]
    if case.min_delta is not None and without.planned:
        bar = min(case.min_delta, 0.0) if case.must_not_trigger else case.min_delta
        found.append(_min_delta(with_plugin, without, bar, limit, no_harm=case.must_not_trigger and bar == 0))
    if base_scores:
        found.append(_regression(with_plugin, base_scores, limit))
    return [doubt for doubt in found if doubt]


def has_regressed(scores: ArmScores, base_scores: Scores) -> bool:
    return _suspect_drop(scores, base_scores) > 0 and noise.has_dropped(base_scores, scores.all)


def _threshold(scores: ArmScores, bar: float, limit: int) -> Doubt | None:
    if reaches(mean(scores.planned), bar) or reaches(score := mean(scores.all), bar):
        return None
    by_chance = noise.score_interval([scores.all]).high >= bar
    within_reach = reaches(_at_limit(scores.all, 1, limit), bar)
    return Doubt(threshold_failure(score, bar, scores.over), open=by_chance and within_reach)


def _min_delta(with_plugin: ArmScores, without: ArmScores, bar: float, limit: int, *, no_harm: bool) -> Doubt | None:
    delta = mean(with_plugin.all) - mean(without.all)
    if reaches(mean(with_plugin.planned) - mean(without.planned), bar) or reaches(delta, bar):
        return None
    # A harmless plugin sits exactly on this bar, so without some slack no number of runs would clear it reliably.
    if no_harm and without.confirmed and reaches(_SUSPECT_Z, noise.drop_z([(without.all, with_plugin.all)])):
        return None
    by_chance = noise.delta_interval([with_plugin.all], [without.all]).high >= bar
    within_reach = reaches(_at_limit(with_plugin.all, 1, limit) - _at_limit(without.all, 0, limit), bar)
    rule = "the minimum for a case that must do no harm" if no_harm else "the minimum"
    message = f"Δ {below(delta, bar, '+')}, {rule}{with_plugin.over}."
    return Doubt(GateFailure(gate="min_delta", message=message), open=by_chance and within_reach, needs_without=True)


def _regression(scores: ArmScores, base_scores: Scores, limit: int) -> Doubt | None:
    z = _suspect_drop(scores, base_scores)
    is_open = len(scores.all) < limit and z < noise.CASE_Z
    if not has_regressed(scores, base_scores):
        return Doubt(None, open=True) if z and is_open else None
    message = f"Score fell from {mean(base_scores):.2f} in the base to {mean(scores.all):.2f}{scores.over}."
    return Doubt(GateFailure(gate="regression", message=message), open=is_open)


def _suspect_drop(scores: ArmScores, base_scores: Scores) -> float:
    """The drop over all runs in standard errors, or 0 unless it and that of the planned runs are both suspect."""
    planned, overall = (noise.drop_z([(base_scores, runs)]) for runs in (scores.planned, scores.all))
    return overall if reaches(min(planned, overall), _SUSPECT_Z) else 0.0


def _at_limit(scores: Scores, further: float, limit: int) -> float:
    """The mean if every further run up to the limit had this score."""
    left = max(0, limit - len(scores))
    return (sum(scores) + further * left) / (len(scores) + left)
