"""The score gates of one case: whether each is missed so far, and which further runs could settle it."""

from dataclasses import dataclass

from evalgate.config import GateSettings
from evalgate.results.document import Arms, CaseBase, CaseResult, GateFailure, ResultDocument, SuiteInfo
from evalgate.results.exit_code import below, fatal_faults, threshold_failure
from evalgate.results.scores import (
    case_runs,
    graded_scores,
    is_scripted,
    is_unchanged,
    mean,
    past_scores,
    reaches,
    was_scored,
)
from evalgate.verdict import flakes, noise, pairs
from evalgate.verdict.comparability import against_base, case_bases
from evalgate.verdict.noise import Scores

# A drop of fewer standard errors is not worth more runs.
_SUSPECT_Z = 1.0
DEFAULT_MAX_RUNS = 15
# Each round costs wall time, so it adds at least this many runs, or doubles them: 3, 9, 15 by default.
_SMALLEST_ROUND = 6
# The default limit grows to this for a case that may have fallen from its history or from the other version.
_MOST_RUNS_FOR_A_FALL = 30


@dataclass(frozen=True)
class UnmetGate:
    """A gate that the case fails on its runs so far, or that more runs may show it to fail."""

    # None when the gate holds unless further runs say otherwise.
    failure: GateFailure | None
    # Chance could explain it, and runs up to the limit could change the decision.
    undecided: bool
    needs_without: bool = False
    # It may have more runs than `run_limit`.
    may_have_fallen: bool = False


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
    forgiving = not flakes.have_fallen_together(document.cases)
    wanted = {
        case.dir: further_runs(case, document.suite, bases.get(case.dir), forgiving=forgiving)
        for case in document.cases
    }
    return {folder: runs for folder, runs in wanted.items() if any(runs)}


def plan_comparison(document: ResultDocument) -> dict[str, int]:
    """How many pairs of runs each case should have after the next round of --against, by case dir.

    These runs only sharpen the answer, so no gate waits for them. Call it after each round until it is empty.
    """
    suite = document.suite
    if not (suite.against and suite.max_runs) or suite.against.only_missing:
        return {}
    sampled = (case for case in document.cases if not is_scripted(case))
    reached = {case.dir: (case, found) for case in sampled if (found := pairs.differences(case))}
    if not all(is_paired(case, suite) for case, _ in reached.values()):
        return {}
    differences = [found for _, found in reached.values()]
    answer = pairs.answer(differences, suite.margin)
    if answer == "worse" or any(has_regressed(case, suite, against_base(case)) for case, _ in reached.values()):
        return {}
    decided = answer == "better" or any(pairs.case_shift(found, suite) for found in differences)
    target = 0 if decided else pairs.pairs_to_decide(differences, suite.margin, suite.max_runs)
    wanted = {folder: target for folder, (_, found) in reached.items() if len(found) < target}
    for folder, (case, found) in reached.items():
        # One case's change can hide in the mean of many, and its fall would overturn even an answer of "better".
        is_open = _is_suspect(case, against_base(case)) or (not decided and pairs.may_have_moved(found, suite.margin))
        limit = _limit_for_a_fall(suite, suite.max_runs)
        if is_open and len(found) < limit:
            wanted[folder] = max(target, _next_round(len(found), suite.max_runs, limit))
    return wanted


def further_runs(
    case: CaseResult, suite: SuiteInfo, base: CaseBase | None, *, forgiving: bool = True
) -> tuple[int, int]:
    """How many confirmation runs the next round should add, with the plugin and without it."""
    if fatal_faults(case) or not all(map(was_scored, case_runs(case))):
        return 0, 0
    unmet = unmet_gates(case, suite, base, forgiving=forgiving)
    # Once one gate has failed beyond what more runs could mend, the case's verdict is certain.
    if not unmet or not all(gate.undecided for gate in unmet):
        return 0, 0
    with_plugin, without = (len(scores.all) for scores in arm_scores(case))
    limit = run_limit(case, suite)
    most = _limit_for_a_fall(suite, limit) if any(gate.may_have_fallen for gate in unmet) else limit
    target = _next_round(with_plugin, limit, limit if limit == len(case.arms.with_) else most)
    needs_without = any(gate.needs_without for gate in unmet)
    return max(0, target - with_plugin), max(0, target - without) if needs_without else 0


def unmet_gates(
    case: CaseResult, suite: SuiteInfo, base: CaseBase | None, *, forgiving: bool = True
) -> list[UnmetGate]:
    """The gates that the case has failed or may yet fail.

    A gate that the planned runs meet stays met, unless the history says that the case has sunk. Any other is decided on
    all runs. Without `forgiving`, a known flake misses its threshold like any other case.
    """
    with_plugin, without = arm_scores(case)
    if not with_plugin.planned:
        return []
    limit = run_limit(case, suite)
    found = [_threshold(case, suite, with_plugin, forgiving=forgiving)]
    if case.min_delta is not None and without.planned:
        bar = min(case.min_delta, 0.0) if case.must_not_trigger else case.min_delta
        found.append(_min_delta(with_plugin, without, bar, limit, no_harm=case.must_not_trigger and bar == 0))
    if suite.fail_on_regression:
        found.append(_regression(case, suite, base))
    return [gate for gate in found if gate]


def max_runs_for(settings: GateSettings) -> int | None:
    """The value of `suite.max_runs`. A threshold of 1.0 turns confirmation off case by case, in `run_limit`."""
    if settings.max_runs is not None:
        return settings.max_runs
    return DEFAULT_MAX_RUNS if settings.runs is None else None


def run_limit(case: CaseResult, suite: SuiteInfo) -> int:
    """The most runs per arm that this case may have, planned ones included."""
    off = suite.max_runs is None or is_scripted(case) or (reaches(case.threshold, 1) and not suite.max_runs_given)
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


def has_regressed(case: CaseResult, suite: SuiteInfo, base: CaseBase | None) -> bool:
    """By the best evidence that there is: runs of the other version, the history, or the base's own few runs."""
    scores, _ = arm_scores(case)
    if not scores.planned or is_unchanged(case, base):
        return False
    if is_scripted(case):
        return bool(base and base.scores and not reaches(mean(scores.planned), mean(base.scores)))
    if is_paired(case, suite):
        found, past = pairs.differences(case), past_scores(case)
        fell = past and pairs.corroborates_a_fall(found) and flakes.has_fallen(past, scores.all, suite)
        return bool(fell) or pairs.case_shift(found, suite) < 0
    if past := history_as_base(case, base):
        if mean(scores.planned) < mean(past) and flakes.has_fallen(past, scores.all, suite):
            return True
        if run_limit(case, suite) > len(scores.planned):
            return False
    before = base.scores if base else []
    return bool(before) and _suspect_drop(scores, before) > 0 and noise.has_dropped(before, scores.all)


def is_paired(case: CaseResult, suite: SuiteInfo) -> bool:
    """Whether the case is compared pair by pair. That test is for a case that can have enough further pairs."""
    if is_scripted(case) or not (suite.max_runs and suite.max_runs > len(case.arms.with_) and pairs.pairs_of(case)):
        return False
    if suite.against and suite.against.only_missing:
        # No run is bought for a case that is red in any event.
        missed = _threshold(case, suite, arm_scores(case)[0], forgiving=True)
        if missed and not missed.undecided:
            return False
    return pairs.case_shift([-1] * _limit_for_a_fall(suite, suite.max_runs), suite) < 0


def history_as_base(case: CaseResult, base: CaseBase | None) -> list[float]:
    """The history's scores, unless the base is something else than a result of the history's branch."""
    if case.against_runs or not (case.history and (past := past_scores(case))):
        return []
    known = {*case.history.samples, *(run.sample for run in case.arms.with_)}
    return past if not (base and base.scores) or not known.isdisjoint(base.samples) else []


def arm_scores(case: CaseResult) -> tuple[ArmScores, ArmScores]:
    """With the plugin, and without."""
    extra = case.confirmation_runs or Arms()
    with_plugin, without = graded_scores(case.arms.with_), graded_scores(case.arms.without)
    return (
        ArmScores(with_plugin, with_plugin + graded_scores(extra.with_)),
        ArmScores(without, without + graded_scores(extra.without)),
    )


def _next_round(runs: int, limit: int, most: int) -> int:
    """The runs after one more round. Rounds stop at the usual limit before they go on to `most`."""
    return min(limit if runs < limit else most, runs + max(_SMALLEST_ROUND, runs))


def _limit_for_a_fall(suite: SuiteInfo, limit: int) -> int:
    return limit if suite.max_runs_given else max(limit, _MOST_RUNS_FOR_A_FALL)


def _may_look_closer(case: CaseResult, suite: SuiteInfo, runs: int) -> bool:
    limit = run_limit(case, suite)
    return limit > len(case.arms.with_) and runs < _limit_for_a_fall(suite, limit)


def _threshold(case: CaseResult, suite: SuiteInfo, scores: ArmScores, *, forgiving: bool) -> UnmetGate | None:
    bar, limit = case.threshold, run_limit(case, suite)
    # A threshold of 1.0 allows no miss, whatever the history says.
    past = [] if reaches(bar, 1) else past_scores(case)
    # A case whose history is well below the threshold has to show that it is mended, which a lucky start does not.
    sunk = bool(past) and flakes.has_sunk(past, bar)
    if reaches(mean(scores.planned), bar) and not sunk:
        return None
    if reaches(score := mean(scores.all), bar):
        return UnmetGate(None, undecided=True) if sunk and len(scores.all) < limit else None
    if past and reaches(mean(past), bar):
        failure = threshold_failure(score, bar, scores.over)
        if flakes.has_fallen(past, scores.all, suite):
            failure.message += f" It has regressed from {mean(past):.2f} over the history's {len(past)} runs."
            return UnmetGate(failure, undecided=False)
        if forgiving and len(scores.all) >= limit and flakes.is_known_flake(past, scores.all, bar):
            return None
        if not forgiving:
            failure.message += " The suite as a whole is below its history, so this does not pass as a flake."
        return UnmetGate(failure, undecided=_may_look_closer(case, suite, len(scores.all)), may_have_fallen=True)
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


def _regression(case: CaseResult, suite: SuiteInfo, base: CaseBase | None) -> UnmetGate | None:
    scores, _ = arm_scores(case)
    past, paired = history_as_base(case, base), is_paired(case, suite)
    before = graded_scores(case.against_runs) or past or (base.scores if base else [])
    if not before or is_unchanged(case, base):
        return None
    failure = None
    if has_regressed(case, suite, base):
        where = "the history" if past else "the base"
        message = f"Score fell from {mean(before):.2f} in {where} to {mean(scores.all):.2f}{scores.over}."
        failure = GateFailure(gate="regression", message=message)
    if past or paired:
        undecided = not failure and _is_suspect(case, base) and _may_look_closer(case, suite, len(scores.all))
    else:
        undecided = len(scores.all) < run_limit(case, suite) and 0 < _suspect_drop(scores, before) < noise.CASE_Z
    return UnmetGate(failure, undecided, may_have_fallen=bool(past or paired)) if failure or undecided else None


def _is_suspect(case: CaseResult, base: CaseBase | None) -> bool:
    """Whether a drop from the history, or from the other version's runs, is worth further runs."""
    scores, _ = arm_scores(case)
    past = history_as_base(case, base)
    if past and scores.confirmed:
        return mean(scores.planned) < mean(past) and flakes.is_suspect(past, scores.all)
    before = past or graded_scores(case.against_runs)
    return bool(before) and reaches(noise.drop_z([(before, scores.all)]), _SUSPECT_Z)


def _suspect_drop(scores: ArmScores, base_scores: Scores) -> float:
    """The drop over all runs in standard errors, or 0 unless it and that of the planned runs are both suspect."""
    planned, overall = (noise.drop_z([(base_scores, runs)]) for runs in (scores.planned, scores.all))
    return overall if reaches(min(planned, overall), _SUSPECT_Z) else 0.0


def _at_limit(scores: Scores, further: float, limit: int) -> float:
    """The mean if every further run up to the limit had this score."""
    left = max(0, limit - len(scores))
    return (sum(scores) + further * left) / (len(scores) + left)
