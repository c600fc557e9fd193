"""Which cases get more runs, and how many."""

from evalgate.results.document import Arms, CaseBase, CaseResult, ResultDocument, SuiteInfo
from evalgate.results.outcome import fatal_faults
from evalgate.results.scores import case_runs, mean, reaches
from evalgate.settings import Settings
from evalgate.verdict import gates
from evalgate.verdict.comparability import case_bases

DEFAULT_MAX_RUNS = 15
# Each round costs wall time, so it adds at least this many runs, or doubles them: 3, 9, 15 by default.
_SMALLEST_ROUND = 6


def max_runs_for(settings: Settings) -> int | None:
    """The value of `suite.max_runs`. A threshold of 1.0 turns confirmation off case by case, in `run_limit`."""
    if settings.max_runs is not None:
        return settings.max_runs
    return DEFAULT_MAX_RUNS if settings.runs is None else None


def run_limit(case: CaseResult, suite: SuiteInfo) -> int:
    """The most runs per arm that this case may have, planned ones included."""
    off = suite.max_runs is None or (reaches(case.threshold, 1) and not suite.max_runs_given)
    return max(len(case.arms.with_), 0 if off else suite.max_runs or 0)


def plan_confirmation(document: ResultDocument, base: ResultDocument | None) -> dict[str, tuple[int, int]]:
    """The further with-arm and without-arm runs wanted now, by case dir. Call it after each round until it is empty."""
    bases = case_bases(document, base)
    wanted = {case.dir: further_runs(case, document.suite, bases.get(case.dir)) for case in document.cases}
    return {folder: runs for folder, runs in wanted.items() if any(runs)}


def case_doubts(case: CaseResult, suite: SuiteInfo, base: CaseBase | None) -> list[gates.Doubt]:
    return gates.doubts(case, base.scores if base and suite.fail_on_regression else [], run_limit(case, suite))


def further_runs(case: CaseResult, suite: SuiteInfo, base: CaseBase | None) -> tuple[int, int]:
    if fatal_faults(case) or any(run.status != "graded" or run.score is None for run in case_runs(case)):
        return 0, 0
    doubts = case_doubts(case, suite, base)
    # Once one gate is lost for good, more runs cannot change the case's verdict.
    if not doubts or not all(doubt.open for doubt in doubts):
        return 0, 0
    with_plugin, without = (len(scores.all) for scores in gates.arm_scores(case))
    target = min(run_limit(case, suite), with_plugin + max(_SMALLEST_ROUND, with_plugin))
    needs_without = any(doubt.needs_without for doubt in doubts)
    return max(0, target - with_plugin), max(0, target - without) if needs_without else 0


def describe(case: CaseResult) -> str | None:
    """What all of a case's runs came to, if it had confirmation runs."""
    extra = case.confirmation_runs or Arms()
    if not (extra.with_ or extra.without):
        return None
    with_plugin, without = gates.arm_scores(case)
    if not with_plugin.all or any(run.status != "graded" for run in case_runs(case)):
        return "confirmation cut short"
    scores = with_plugin.all
    if set(scores) <= {0, 1}:
        text = f"confirmed {scores.count(1)} of {len(scores)}"
    else:
        text = f"confirmed {mean(scores):.2f} over {len(scores)} runs"
    return f"{text}, Δ {mean(scores) - mean(without.all):+z.2f}" if without.confirmed else text
