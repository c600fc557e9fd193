"""The search for better descriptions, and the test of its winner. Runs and proposals come from a `Lab`."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from evalgate.digests import digest
from evalgate.results.document import QueryResult
from evalgate.suite.model import Query
from evalgate.text import count

# New descriptions by the names of their skills. An empty one is the plugin as it is.
Candidate = Mapping[str, str]
Results = Mapping[Query, QueryResult]

# Half are held out, and fewer than four of those could never show a gain.
LEAST_QUERIES = 8
CANDIDATES_PER_ROUND = 3
_ROUNDS = 3
_HELD_OUT_RUNS = 3
_FIRST_HEAT, _SECOND_HEAT = 12, 8
# In standard errors. Dropping a candidate by mistake costs little, so this is far from strict.
_CLEARLY_BEHIND = 1.5
# A mid-p test can exceed its level by a little, and false gains must stay below 5%.
_CHANCE_OF_A_FALSE_GAIN = 0.035
# A smaller share of runs is not worth more queries.
_GAIN_THAT_MATTERS = 0.05


class Lab(Protocol):
    """What the search spends money on."""

    async def measure(
        self, candidates: Sequence[Candidate], queries: Sequence[Query], runs: int, confirms: Callable[[Query], bool]
    ) -> list[Results]:
        """Each candidate's results, with all skills listed. A miss is confirmed for the queries that `confirms`."""

    async def propose(self, current: Candidate, results: Results, failed: Sequence[Candidate]) -> list[Candidate]:
        """Candidates that build on the current one, given its results and those that did not beat it."""

    def can_afford(self, runs: int) -> bool: ...


@dataclass(frozen=True)
class Tuning:
    """What a search found. `before` and `after` are of the held-out queries, and empty if there is no winner."""

    verdict: Literal["gain", "no_gain", "too_few", "no_winner", "no_misses"]
    winner: Candidate
    before: Results
    after: Results


def split(queries: Sequence[Query]) -> tuple[list[Query], list[Query]]:
    """The queries to learn from, and those to hold out. Each skill's are halved, by nothing but their prompts."""
    ordered = sorted(queries, key=lambda query: (query.accepted, query.not_skills, digest(query.case.prompt)))
    return ordered[::2], ordered[1::2]


def passed(result: QueryResult) -> bool:
    return 2 * right_runs(result) > len(result.runs)


def right_runs(result: QueryResult) -> int:
    return sum(run.passed for run in result.runs)


async def tune(queries: Sequence[Query], lab: Lab, say: Callable[[str], None]) -> Tuning:
    training, held_out = split(queries)
    say(f"Learning from {count(len(training), 'query')}, and holding out {len(held_out):,}.")
    best: Candidate = {}
    failed: list[Candidate] = []
    for number in range(1, _ROUNDS + 1):
        still_to_run = CANDIDATES_PER_ROUND * len(training) + 2 * _HELD_OUT_RUNS * len(held_out)
        if number > 1 and not lab.can_afford(still_to_run):
            say("The cap leaves no room for another round.")
            break
        (results,) = await lab.measure([best], training, 1, lambda _: True)
        if not (misses := sum(not passed(result) for result in results.values())):
            if not best:
                return Tuning("no_misses", {}, {}, {})
            break
        candidates = [one for one in await lab.propose(best, results, failed) if one not in (best, *failed)]
        say(f"Round {number}: {misses:,} missed; trying {count(len(candidates), 'candidate')}.")
        winner = await _race(candidates, {query: passed(result) for query, result in results.items()}, lab)
        failed += [candidate for candidate in candidates if candidate is not winner]
        best = best if winner is None else winner
    if not best:
        return Tuning("no_winner", {}, {}, {})
    say("Measuring the winner on the held-out queries.")
    before, after = await lab.measure([{}, best], held_out, _HELD_OUT_RUNS, lambda _: False)
    return Tuning(_verdict(before, after), best, before, after)


async def _race(candidates: Sequence[Candidate], current: Mapping[Query, bool], lab: Lab) -> Candidate | None:
    """The candidate that gets the most queries right, if that is more than the current descriptions do."""
    alive: dict[int, dict[Query, bool]] = {index: {} for index in range(len(candidates))}
    for number, heat in enumerate(_heats(current)):
        # A slip on a query that is right today would put a good candidate out, so that kind of miss is confirmed.
        measured = await lab.measure([candidates[index] for index in alive], heat, 1, current.__getitem__)
        for outcomes, results in zip(alive.values(), measured, strict=True):
            outcomes |= {query: passed(result) for query, result in results.items()}
        alive = {index: outcomes for index, outcomes in alive.items() if _can_win(outcomes, current)}
        if not alive:
            return None
        # The first heat holds only misses, where a description that grabs every prompt would lead.
        if number:
            leader = max(alive.values(), key=lambda outcomes: sum(outcomes.values()))
            alive = {index: outcomes for index, outcomes in alive.items() if not _is_behind(outcomes, leader)}
    ranks = {index: (-sum(outcomes.values()), _length(candidates[index])) for index, outcomes in alive.items()}
    return candidates[min(ranks, key=ranks.__getitem__)]


def _heats(current: Mapping[Query, bool]) -> Iterator[list[Query]]:
    """Some misses first, since a candidate that mends none is out at once. Then all others, mixed, in growing heats."""
    shuffled = sorted(current, key=lambda query: digest("heat", query.case.prompt))
    first = [query for query in shuffled if not current[query]][:_FIRST_HEAT]
    yield first
    rest, size = [query for query in shuffled if query not in first], _SECOND_HEAT
    while rest:
        yield rest[:size]
        rest, size = rest[size:], 2 * size


def _can_win(outcomes: Mapping[Query, bool], current: Mapping[Query, bool]) -> bool:
    """Whether it would beat the current descriptions if it got all further queries right. It must have mended one."""
    mended_one = any(right and not current[query] for query, right in outcomes.items())
    return mended_one and sum(outcomes.get(query, True) for query in current) > sum(current.values())


def _is_behind(outcomes: Mapping[Query, bool], leader: Mapping[Query, bool]) -> bool:
    gaps = [leader[query] - right for query, right in outcomes.items()]
    return sum(gaps) > _CLEARLY_BEHIND * math.sqrt(sum(map(abs, gaps)))


def _length(candidate: Candidate) -> int:
    return sum(map(len, candidate.values()))


def _verdict(before: Results, after: Results) -> Literal["gain", "no_gain", "too_few"]:
    gains = [right_runs(after[query]) - right_runs(before[query]) for query in before]
    # One run more or less is mostly noise, and would only blur the queries that really moved.
    if _chance_of([gain for gain in gains if abs(gain) > 1]) <= _CHANCE_OF_A_FALSE_GAIN:
        return "gain"
    nothing_to_mend = all(map(passed, (*before.values(), *after.values())))
    return "too_few" if nothing_to_mend or sum(gains) >= _GAIN_THAT_MATTERS * _HELD_OUT_RUNS * len(gains) else "no_gain"


def _chance_of(gains: Sequence[int]) -> float:
    """That the queries gain this much in all, if each was as likely to lose what it gained: a mid-p sign-flip test.

    Its unit is the query and not the run, so descriptions that only trade some prompts for others do not pass it.
    """
    ways = Counter({0: 1})
    for gain in filter(None, gains):
        ways = Counter({total + gain: n for total, n in ways.items()}) + Counter(
            {total - gain: n for total, n in ways.items()}
        )
    more = sum(number for total, number in ways.items() if total > sum(gains))
    return (2 * more + ways[sum(gains)]) / (2 * ways.total())
