"""--cache extend: which runs a night takes afresh, when one of them is a surprise, and when that is a drift."""

from collections.abc import Collection
from itertools import zip_longest
from statistics import fmean
from typing import NamedTuple

from evalgate.results.document import Arm, CaseHistory, CaseResult, Drift, ResultDocument, Run
from evalgate.results.scores import case_runs, is_scripted, reaches, runs_with_plugin, scores_of, was_scored
from evalgate.verdict.noise import Scores
from evalgate.verdict.permutation import is_clear

# A surprise is this far from the mean of the recent runs, and at most this share of them were as far.
_FAR, _RARE = 0.2, 0.2
# With the planned three, these make the nine runs of a first round of confirmation.
_RUNS_AFTER_A_SURPRISE = 6
# One baseline in so many gets a fresh run.
BASELINE_SHARE = 3


class FreshRun(NamedTuple):
    """A run that is to be live. It takes the place of a planned run of that number."""

    case: str
    arm: Arm
    repeat: int


class Night:
    """Make it once the document holds the planned runs. Then call `next_runs` before each round of confirmation."""

    def __init__(self, document: ResultDocument, retired: Collection[str] = ()) -> None:
        """`retired` are the samples in the cases' histories that a drift has outdated."""
        # By their dirs.
        self.surprised: set[str] = set()
        self.drifted: set[str] = set()
        self._document = document
        self._recent = {
            case.dir: [*_past(case, retired), *scores_of(_older(case.arms.with_))] for case in document.cases
        }

    def first_runs(self) -> list[FreshRun]:
        """Each replaces the oldest run of its arm, whatever that one scored."""
        cases = list(filter(_is_measured, self._document.cases))
        baselines = [(case, runs) for case in cases if (runs := case.arms.without)]
        baselines.sort(key=lambda found: _latest(found[1]))
        due: list[tuple[CaseResult, Arm, list[Run]]] = [(case, "with", case.arms.with_) for case in cases]
        # In a suite too small for a share, a baseline is due once all of its case's runs with the plugin are newer.
        overdue = [
            (case, runs) for case, runs in baselines if _latest(runs) < min(run.started_at for run in case.arms.with_)
        ]
        due += [(case, "without", runs) for case, runs in baselines[: len(baselines) // BASELINE_SHARE] or overdue[:1]]
        return [FreshRun(case.dir, arm, _oldest(runs)) for case, arm, runs in due if _older(runs) == runs]

    def next_runs(self) -> list[FreshRun]:
        wanted: list[FreshRun] = []
        for case in filter(_is_measured, self._document.cases):
            runs, recent = runs_with_plugin(case), self._recent[case.dir]
            fresh = scores_of(run for run in runs if run.source == "live")
            if not (recent and fresh) or case.dir in self.drifted:
                continue
            if case.dir not in self.surprised and _is_surprise(recent, fmean(fresh)):
                self.surprised.add(case.dir)
                wanted += [FreshRun(case.dir, "with", repeat) for repeat in range(len(runs), self._most_runs(runs))]
            elif case.dir in self.surprised and is_clear([(fresh, recent)], fmean(fresh) - fmean(recent)):
                self.drifted.add(case.dir)
                case.drift = Drift(before=fmean(recent), after=fmean(fresh))
                arms: dict[Arm, list[Run]] = {"with": case.arms.with_, "without": case.arms.without or []}
                wanted += [
                    FreshRun(case.dir, arm, repeat)
                    for arm, planned in arms.items()
                    for repeat, run in enumerate(planned)
                    if run.source != "live"
                ]
        return wanted

    def _most_runs(self, so_far: list[Run]) -> int:
        suite, wanted = self._document.suite, len(so_far) + _RUNS_AFTER_A_SURPRISE
        return min(wanted, suite.max_runs or 0) if suite.max_runs_given else wanted


def _is_measured(case: CaseResult) -> bool:
    return all(map(was_scored, case_runs(case))) and not is_scripted(case)


def _past(case: CaseResult, retired: Collection[str]) -> list[float]:
    history = case.history or CaseHistory()
    return [score for score, sample in zip_longest(history.scores, history.samples) if sample not in retired]


def _older(runs: list[Run]) -> list[Run]:
    return [run for run in runs if run.source != "live"]


def _oldest(runs: list[Run]) -> int:
    return min(range(len(runs)), key=lambda repeat: runs[repeat].started_at)


def _latest(runs: list[Run]) -> str:
    return max(run.started_at for run in runs)


def _is_surprise(recent: Scores, score: float) -> bool:
    direction = 1 if score > fmean(recent) else -1
    as_far = sum(reaches(direction * each, direction * score) for each in recent)
    return reaches(abs(score - fmean(recent)), _FAR) and as_far <= _RARE * len(recent)
