"""The score gates of one case: whether each is missed so far, and which further runs could settle it."""

from dataclasses import dataclass

from evalgate.config import GateSettings
from evalgate.results.document import Arms, CaseBase, CaseResult, GateFailure, ResultDocument, SuiteInfo
from evalgate.results.exit_code import below, fatal_faults, threshold_failure
from evalgate.results.scores import case_runs, graded_scores, mean, reaches
from evalgate.verdict import noise
from evalgate.verdict.comparability import case_bases
from evalgate.verdict.noise import Scores

# A drop of fewer standard errors is not worth more runs.
_SUSPECT_Z = 1.0
DEFAULT_MAX_RUNS = 15
# Each round costs wall time, so it adds at least this many runs, or doubles them: 3, 9, 15 by default.
_SMALLEST_ROUND = 6


@dataclass(frozen=True)
class UnmetGate:
    """A gate that the case fails on its runs so far, or that more runs may show it to fail."""

    # None when the gate holds unless further runs say otherwise.
    failure: GateFailure | None
    # Chance could explain it, and runs up to the limit could change the decision.
    undecided: bool
    needs_without: bool = False


@dataclass(frozen=True)
class ArmScores:
    """The scores of one arm of a case."""

    planned: list[float]
    # With confirmation runs.
    all: list[float]

    @property
    def confirmed(self) -> bool:
        return len(self.all) > len(self.planned)

    @property
    def over(self) -> str:
        """The end of a message, such as ", over 9 runs"."""
        return f", over {len(self.all)} runs" if self.confirmed else ""


def plan_confirmation(document: ResultDocument, base: ResultDocument | None) -> dict[str, tuple[int, int]]:
    """The further with-arm and without-arm runs wanted now, by case dir. Call it after each round until it is empty."""
    bases = case_bases(document, base)
    wanted = {case.dir: further_runs(case, document.suite, bases.get(case.dir)) for case in document.cases}
    return {folder: runs for folder, runs in wanted.items() if any(runs)}


def further_runs(case: CaseResult, suite: SuiteInfo, base: CaseBase | None) -> tuple[int, int]:
    """How many confirmation runs the next round should add, with the plugin and without it."""
    if fatal_faults(case) or any(run.status != "graded" or run.score is None for run in case_runs(case)):
        return 0, 0
    unmet = unmet_gates(case, suite, base)
    # Once one gate has failed beyond what more runs could mend, the case's verdict is certain.
    if not unmet or not all(gate.undecided for gate in unmet):
        return 0, 0
    with_plugin, without = (len(scores.all) for scores in arm_scores(case))
    target = min(run_limit(case, suite), with_plugin + max(_SMALLEST_ROUND, with_plugin))
    needs_without = any(gate.needs_without for gate in unmet)
    return max(0, target - with_plugin), max(0, target - without) if needs_without else 0


def unmet_gates(case: CaseResult, suite: SuiteInfo, base: CaseBase | None) -> list[UnmetGate]:
    """The gates that the case has failed or may yet fail.

    A gate that the planned runs meet stays met. Any other is decided on all runs.
    """
    with_plugin, without = arm_scores(case)
    if not with_plugin.planned:
        return []
    limit = run_limit(case, suite)
    found = [_threshold(with_plugin, case.threshold, limit)]
    if case.min_delta is not None and without.planned:
        bar = min(case.min_delta, 0.0) if case.must_not_trigger else case.min_delta
        found.append(_min_delta(with_plugin, without, bar, limit, no_harm=case.must_not_trigger and bar == 0))
    if base and base.scores and suite.fail_on_regression:
        found.append(_regression(with_plugin, base.scores, limit))
    return [gate for gate in found if gate]


def max_runs_for(settings: GateSettings) -> int | None:
    """The value of `suite.max_runs`. A threshold of 1.0 turns confirmation off case by case, in `run_limit`."""
    if settings.max_runs is not None:
        return settings.max_runs
    return DEFAULT_MAX_RUNS if settings.runs is None else None


def run_limit(case: CaseResult, suite: SuiteInfo) -> int:
    """The most runs per arm that this case may have, planned ones included."""
    off = suite.max_runs is None or (reaches(case.threshold, 1) and not suite.max_runs_given)
    return max(len(case.arms.with_), 0 if off else suite.max_runs or 0)


def describe_confirmation(case: CaseResult) -> str | None:
    """What all of a case's runs came to, if it had confirmation runs."""
    extra = case.confirmation_runs or Arms()
    if not (extra.with_ or extra.without):
        return None
    with_plugin, without = arm_scores(case)
    if not with_plugin.all or any(run.status != "graded" for run in case_runs(case)):
        return "confirmation cut short"
    scores = with_plugin.all
    if set(scores) <= {0, 1}:
        text = f"confirmed {scores.count(1)} of {len(scores)}"
    else:
        text = f"confirmed {mean(scores):.2f} over {len(scores)} runs"
    return f"{text}, Δ {mean(scores) - mean(without.all):+z.2f}" if without.confirmed else text


def has_regressed(scores: ArmScores, base_scores: Scores) -> bool:
    return _suspect_drop(scores, base_scores) > 0 and noise.has_dropped(base_scores, scores.all)


def arm_scores(case: CaseResult) -> tuple[ArmScores, ArmScores]:
    """With the plugin, and without."""
    extra = case.confirmation_runs or Arms()
    with_plugin, without = graded_scores(case.arms.with_), graded_scores(case.arms.without)
    return (
        ArmScores(with_plugin, with_plugin + graded_scores(extra.with_)),
        ArmScores(without, without + graded_scores(extra.without)),
    )


def _threshold(scores: ArmScores, bar: float, limit: int) -> UnmetGate | None:
    if reaches(mean(scores.planned), bar) or reaches(score := mean(scores.all), bar):
        return None
    by_chance = noise.score_interval([scores.all]).high >= bar
    within_reach = reaches(_at_limit(scores.all, 1, limit), bar)
    return UnmetGate(threshold_failure(score, bar, scores.over), undecided=by_chance and within_reach)


def _min_delta(
    with_plugin: ArmScores, without: ArmScores, bar: float, limit: int, *, no_harm: bool
) -> UnmetGate | None:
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
    return UnmetGate(
        GateFailure(gate="min_delta", message=message), undecided=by_chance and within_reach, needs_without=True
    )


def _regression(scores: ArmScores, base_scores: Scores, limit: int) -> UnmetGate | None:
    z = _suspect_drop(scores, base_scores)
    undecided = len(scores.all) < limit and z < noise.CASE_Z
    if not has_regressed(scores, base_scores):
        return UnmetGate(None, undecided=True) if z and undecided else None
    message = f"Score fell from {mean(base_scores):.2f} in the base to {mean(scores.all):.2f}{scores.over}."
    return UnmetGate(GateFailure(gate="regression", message=message), undecided=undecided)


def _suspect_drop(scores: ArmScores, base_scores: Scores) -> float:
    """The drop over all runs in standard errors, or 0 unless it and that of the planned runs are both suspect."""
    planned, overall = (noise.drop_z([(base_scores, runs)]) for runs in (scores.planned, scores.all))
    return overall if reaches(min(planned, overall), _SUSPECT_Z) else 0.0


def _at_limit(scores: Scores, further: float, limit: int) -> float:
    """The mean if every further run up to the limit had this score."""
    left = max(0, limit - len(scores))
    return (sum(scores) + further * left) / (len(scores) + left)
