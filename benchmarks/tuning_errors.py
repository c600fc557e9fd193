"""How often `evalgate tune` finds a gain that is there, and claims one that is not. It needs no Claude Code.

The search and its test are the real ones. Only the runs are drawn here, from the word model.
"""

import argparse
import asyncio
import random
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from benchmarks.table import Table
from benchmarks.word_model import SUBJECTS, choose, description, queries, rewrite
from evalgate.authoring.tuning import Candidate, Results, passed, tune
from evalgate.results.document import QueryResult, Run
from evalgate.suite.model import Case, Query
from evalgate.verdict.routing import further_runs

_RUNS = {right: Run(passed=right) for right in (True, False)}


class Planted:
    """A lab in which half of the skills have vague descriptions, and the proposer can learn better ones."""

    vague = tuple(SUBJECTS)[:2]

    def __init__(self, noise: float, seed: int) -> None:
        self.noise, self.seed, self.chance = noise, seed, random.Random(seed)
        self.descriptions = {name: description(() if name in self.vague else words) for name, words in SUBJECTS.items()}
        self.runs = 0
        self.shown: set[Query] = set()

    def is_right(self, query: Query, candidate: Candidate) -> bool:
        chosen = choose(query.case.prompt, {**self.descriptions, **candidate}, self.noise, self.chance)
        return chosen == next(iter(query.accepted), None)

    async def measure(
        self, candidates: Sequence[Candidate], listed: Sequence[Query], runs: int, confirms: Callable[[Query], bool]
    ) -> list[Results]:
        return [{query: self._run(query, one, runs, confirms(query)) for query in listed} for one in candidates]

    def _run(self, query: Query, candidate: Candidate, runs: int, confirms: bool) -> QueryResult:
        verdicts = [self.is_right(query, candidate) for _ in range(runs)]
        while confirms and further_runs(verdicts):
            verdicts.append(self.is_right(query, candidate))
        self.runs += len(verdicts)
        return QueryResult.model_construct(runs=[_RUNS[right] for right in verdicts])

    async def propose(self, current: Candidate, results: Results, failed: Sequence[Candidate]) -> list[Candidate]:
        self.shown |= set(results)
        skills = [{"name": name, "description": text} for name, text in {**self.descriptions, **current}.items()]
        missed = [
            {"prompt": one.case.prompt, "should_take": one.accepted} for one in results if not passed(results[one])
        ]
        return [
            {**current, **changes} for changes in rewrite({"skills": skills, "missed": missed, "failed_before": failed})
        ]

    def can_afford(self, runs: int) -> bool:
        return True


class OnlyNoise(Planted):
    """The descriptions have all their words already, so every miss is noise."""

    vague = ()


class Trading(Planted):
    """Every description gets its own 70% of all prompts right, and a candidate also all that its proposer saw."""

    def is_right(self, query: Query, candidate: Candidate) -> bool:
        own = random.Random(f"{self.seed} {query.case.prompt} {sorted(candidate.items())}").random() < 0.7
        return (own or (bool(candidate) and query in self.shown)) != (self.chance.random() < self.noise)


def as_queries(listed: Sequence[Mapping]) -> list[Query]:
    here = Path()
    return [
        Query(Case("", "", here, here, here, "prose", one["prompt"], ()), (), tuple(filter(None, [one["skill"]])))
        for one in listed
    ]


def simulate(kind: type[Planted], size: int, noise: float, trials: int) -> tuple[Counter[str], float]:
    """How often each verdict came, and the mean number of runs."""

    async def run_all() -> tuple[Counter[str], float]:
        labs = [kind(noise, seed) for seed in range(trials)]
        found = [await tune(as_queries(queries(size, lab.seed)), lab, lambda _: None) for lab in labs]
        return Counter(one.verdict for one in found), sum(lab.runs for lab in labs) / trials

    return asyncio.run(run_all())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tuning_errors", description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    table = Table("Tuning's verdicts", ("Truth", "Queries", "Noise", "Gain", "Too few", "No gain", "Runs", "Target"))
    for kind, noises in ((Planted, (0.05, 0.2)), (OnlyNoise, (0.2, 0.5)), (Trading, (0, 0.1))):
        for size, noise in ((size, noise) for size in (20, 40) for noise in noises):
            verdicts, runs = simulate(kind, size, noise, trials)
            gain, too_few = verdicts["gain"] / trials, verdicts["too_few"] / trials
            cells = (
                kind.__name__,
                str(size),
                f"{noise:.0%}",
                *(f"{one:.1%}" for one in (gain, too_few, abs(1 - gain - too_few))),
            )
            if kind is Planted:
                table.add(*cells, f"{runs:.0f}", "none")
            else:
                table.add(*cells, f"{runs:.0f}", "5%", met=gain <= 0.05)
    print(table)


if __name__ == "__main__":
    main()
