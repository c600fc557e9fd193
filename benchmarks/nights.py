"""Simulates --cache extend on cases whose reliability changes: `python -m benchmarks.nights`.

Only the scores are drawn. `Night`, `plan_confirmation` and `conclude` make every decision, in the engine's order.
"""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from random import Random

from evalgate.results.document import Arms, CaseResult, ResultDocument, Run, SuiteInfo
from evalgate.results.scores import runs_with_plugin
from evalgate.verdict.conclusion import conclude
from evalgate.verdict.gates import DEFAULT_MAX_RUNS, plan_confirmation
from evalgate.verdict.nights import Night
from evalgate.verdict.samples import CaseRecord, attach_history, joined, records_of

_CASES, _PLANNED, _USUAL = 10, 3, 0.95


@dataclass
class Project:
    """A suite's recordings and history, from night to night."""

    random: Random
    rates: Sequence[float] = (_USUAL,) * _CASES
    # By case and repeat.
    recorded: dict[tuple[int, int], Run] = field(default_factory=dict)
    history: list[CaseRecord] = field(default_factory=list)
    # The samples that a drift has outdated.
    retired: frozenset[str] = frozenset()
    live_runs: int = 0
    clock: "count[int]" = field(default_factory=count)

    def night(self) -> ResultDocument:
        cases = [CaseResult(name=str(number), dir=str(number), threshold=0.8) for number in range(_CASES)]
        document = ResultDocument(suite=SuiteInfo(max_runs=DEFAULT_MAX_RUNS), cases=cases, started_at=self._now())
        self._run(document, [(number, repeat, False) for number in range(_CASES) for repeat in range(_PLANNED)])
        night = Night(document, self.retired)
        self._run(document, [(int(case), repeat, True) for case, _, repeat in night.first_runs()])
        while True:
            while fresh := night.next_runs():
                self._run(document, [(int(case), repeat, True) for case, _, repeat in fresh])
            if not (wanted := plan_confirmation(document, None)):
                break
            for case, (more, _) in wanted.items():
                done = len(runs_with_plugin(cases[int(case)]))
                self._run(document, [(int(case), done + index, case in night.surprised) for index in range(more)])
        retired = (slot for slot, run in self.recorded.items() if run.started_at < document.started_at)
        for slot in [slot for slot in retired if str(slot[0]) in night.drifted]:
            del self.recorded[slot]
        drifted = (record for record in self.history if record.dir in night.drifted)
        self.retired |= {sample for record in drifted for batch in record.with_plugin for sample in batch.scores}
        self.history = joined([*self.history, *records_of(document)])
        conclude(document, None)
        return document

    def _run(self, document: ResultDocument, wanted: Sequence[tuple[int, int, bool]]) -> None:
        for number, repeat, fresh in wanted:
            run = self.recorded.get((number, repeat))
            if fresh or run is None:
                score, now = float(self.random.random() < self.rates[number]), self._now()
                run = Run(score=score, passed=bool(score), sample=now, started_at=now)
                self.recorded[number, repeat] = run.model_copy(update={"source": "reused"})
                self.live_runs += 1
            case = document.cases[number]
            if repeat < _PLANNED:
                case.arms.with_[repeat : repeat + 1] = [run]
            else:
                case.confirmation_runs = case.confirmation_runs or Arms()
                case.confirmation_runs.with_.append(run)
        attach_history(document, self.history)

    def _now(self) -> str:
        return f"{next(self.clock):09}"

    def with_rates(self, rates: Sequence[float]) -> "Project":
        return Project(self.random, rates, dict(self.recorded), list(self.history), self.retired, 0, self.clock)


@dataclass(frozen=True)
class Figures:
    """Shares of the trials, and the live runs with the plugin per case and night while nothing changes."""

    red_without_cause: float
    runs: float
    all_fall: float
    one_falls: float
    green_again: float


def simulate(earlier_nights: int, trials: int, seed: int) -> Figures:
    """Ten trials share each past."""
    random, counts = Random(seed), [0.0] * 5
    for trial in range(trials):
        if trial % 10 == 0:
            past = Project(random)
            for _ in range(earlier_nights):
                past.night()
        steady, everyone = past.with_rates(past.rates), past.with_rates([0.65] * _CASES)
        one = past.with_rates([0.5, *past.rates[1:]])
        is_caught = any(one.night().cases[0].verdict.status == "failed" for _ in range(3))
        mended = one.with_rates(past.rates)
        found = [
            steady.night().verdict.exit_code != 0,
            steady.live_runs / _CASES,
            everyone.night().verdict.exit_code != 0,
            is_caught,
            any(mended.night().cases[0].verdict.status == "passed" for _ in range(3)),
        ]
        counts = [so_far + each for so_far, each in zip(counts, found, strict=True)]
    return Figures(*(total / trials for total in counts))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.nights", description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    print(
        "| Earlier nights | No change: red | Fresh runs a case | Ten fall to 65%: first night red "
        "| One falls to 50%: caught in three nights | It recovers: green in three nights |\n|---|---|---|---|---|---|"
    )
    for nights in (1, 7, 30):
        found = simulate(nights, trials, seed=nights)
        shares = (f"{share:.1%}" for share in (found.all_fall, found.one_falls, found.green_again))
        print(f"| {nights} | {found.red_without_cause:.1%} | {found.runs:.2f} | {' | '.join(shares)} |", flush=True)


if __name__ == "__main__":
    main()
