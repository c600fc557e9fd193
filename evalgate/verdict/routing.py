"""Concludes routing: who took each query, each skill's precision and recall, their gates, and the change from the base.

A query counts once, by the majority of its runs, so the figures are shares of queries.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from evalgate.results.document import (
    GateFailure,
    Loosening,
    QueryResult,
    Rate,
    ResultDocument,
    Routing,
    RoutingChange,
    Run,
    SkillRouting,
)
from evalgate.results.exit_code import below, is_shard
from evalgate.results.scores import reaches
from evalgate.text import count, listed, one_line
from evalgate.verdict.comparability import conditions, first_difference, is_narrowed, same_models
from evalgate.verdict.noise import score_interval

_MISSES_TO_CONFIRM = 2
# The most that chance may explain of a change from the base. Each skill is one more chance of a false alarm.
_CHANCE_FOR_ALL, _CHANCE_FOR_A_SKILL = 0.05, 0.01
# Of the conditions that make two results comparable, those that mean nothing to a query.
_OF_CASES_ONLY = ("judge model", "ablation", "--free-only")


def further_runs(verdicts: Sequence[bool]) -> int:
    """How many more runs a query needs, after runs that were right or not. A single miss or a tie decides nothing."""
    right, missed = sum(verdicts), len(verdicts) - sum(verdicts)
    return int(right <= missed and (missed < _MISSES_TO_CONFIRM or right == missed))


def _wrong_takers(query: QueryResult) -> list[str]:
    """Those that took the query although they should not have."""
    others = [name for name in query.taken_by if name not in query.accepted]
    return [name for name in others if name in (query.not_skills or others)] if query.status == "missed" else []


def conclude_routing(document: ResultDocument) -> list[GateFailure]:
    """Fills `document.routing` in place, and returns its failed gates. A second call changes nothing."""
    if not (routing := document.routing):
        return []
    _measure(routing)
    failures = [*_start_failures(routing.queries), *_hook_failures(routing.queries)]
    failures += [failure for skill in routing.skills for failure in _unmet_gates(skill, routing)]
    _attach_against(routing)
    if routing.change:
        _compare(routing, routing.change, partial=document.partial)
    is_gated = document.suite.fail_on_regression and not is_shard(document)
    if is_gated and routing.change and routing.change.status == "regressed":
        lost, gained = count(routing.change.lost, "routing query"), routing.change.gained
        message = f"{lost} passed in the base and are missed now, against {gained:,} that were gained."
        failures.append(GateFailure(gate="regression", message=message))
    return failures


def _measure(routing: Routing) -> None:
    """Decides each query, and gives each skill its rates."""
    own, recalled, rightly, wrongly = Counter[str](), Counter[str](), Counter[str](), Counter[str]()
    for query in routing.queries:
        _decide(query)
        takers = [name for name in query.accepted if name in query.taken_by]
        rightly.update(takers)
        wrongly.update(_wrong_takers(query))
        if query.skill and query.status != "incomplete":
            own[query.skill] += 1
            recalled[query.skill] += bool(takers)
    for skill in routing.skills:
        skill.precision = _rate(rightly[skill.name], rightly[skill.name] + wrongly[skill.name])
        skill.recall = _rate(recalled[skill.name], own[skill.name])


def _rate(right: int, total: int) -> Rate:
    if not total:
        return Rate()
    interval = score_interval([[1.0] * right + [0.0] * (total - right)])
    return Rate(right=right, total=total, value=right / total, interval=interval)


def _majority(runs: Sequence[Run]) -> bool | None:
    """None if the runs do not decide their query."""
    verdicts = [run.passed for run in runs]
    is_decided = all(run.status == "graded" for run in runs) and not further_runs(verdicts)
    return 2 * sum(verdicts) > len(verdicts) if is_decided else None


def _decide(query: QueryResult) -> None:
    query.status, query.taken_by = "incomplete", []
    if (passed := _majority(query.runs)) is not None:
        choices = Counter(tuple(run.skills_chosen or ()) for run in query.runs if run.passed == passed)
        # Where runs disagree, no skill is blamed for a prompt that it took only as often as nobody did.
        commonest = min(choices, key=lambda names: (-choices[names], len(names)))
        query.status, query.taken_by = "passed" if passed else "missed", list(commonest)


def _runs(queries: Sequence[QueryResult]) -> Iterator[Run]:
    return (run for query in queries for run in query.runs)


def _start_failures(queries: Sequence[QueryResult]) -> Iterator[GateFailure]:
    if runs := [run for run in _runs(queries) if run.status == "failed_to_start"]:
        cause = one_line(runs[0].error or "no cause was given", 400)
        yield GateFailure(gate="failed_to_start", message=f"{count(len(runs), 'routing run')} failed to start: {cause}")


def _hook_failures(queries: Sequence[QueryResult]) -> Iterator[GateFailure]:
    """A hook can steer the choice, so without it the figures do not speak for the plugin."""
    runs = _runs([query for query in queries if not query.allow_hook_failures])
    if faults := {fault.name: fault for run in runs for fault in run.plugin_faults if fault.kind == "hook_not_started"}:
        first = next(iter(faults.values()))
        lines = [f"The hook {listed(list(faults))} could not start in routing runs.", first.stderr, first.fix or ""]
        yield GateFailure(gate="hook_not_started", message="\n".join(one_line(line, 1000) for line in lines if line))


def _unmet_gates(skill: SkillRouting, routing: Routing) -> Iterator[GateFailure]:
    """A shard or a partial result fails a gate only if no outcome of the other queries could meet it."""
    precision, recall = skill.precision, skill.recall
    unknown = routing.queries_found - sum(query.status != "incomplete" for query in routing.queries)
    if not _may_reach(recall, skill.queries_found - recall.total, skill.min_recall):
        how = f"it took {recall.right:,} of its {count(recall.total, 'query')}"
        message = f"Recall of {listed([skill.name])}: {below(recall.value or 0, skill.min_recall)}, as {how}."
        yield GateFailure(gate="recall", message=message)
    if not _may_reach(precision, unknown, skill.min_precision):
        how = f"it took {count(precision.total - precision.right, 'query')} that it should have left"
        message = f"Precision of {listed([skill.name])}: {below(precision.value or 0, skill.min_precision)}, as {how}."
        yield GateFailure(gate="precision", message=message)


def _may_reach(measured: Rate, unknown: int, bar: float) -> bool:
    return not measured.total or reaches((measured.right + max(0, unknown)) / (measured.total + max(0, unknown)), bar)


def attach_base(document: ResultDocument, base: ResultDocument) -> None:
    """Copies into the document all that comparing with an earlier result needs. Call it after the cases' own."""
    if document.base and base.routing and base.suite.path == document.suite.path:
        document.base.loosened += _loosenings(document, base.routing)
    if not (routing := document.routing):
        return
    ours, theirs = ({k: v for k, v in conditions(one).items() if k not in _OF_CASES_ONLY} for one in (document, base))
    if difference := first_difference(ours, theirs):
        routing.change = RoutingChange(reason=f"The base differs in {difference}.")
    else:
        _attach_earlier(routing, base.routing or Routing())


def _attach_earlier(routing: Routing, earlier: Routing) -> None:
    """Only a query that is the same in both compares."""
    by_dir = {query.dir: query for query in earlier.queries if query.status != "incomplete"}
    routing.change = RoutingChange()
    for query in routing.queries:
        old = by_dir.get(query.dir)
        if old and (old.fingerprint, old.not_skills) == (query.fingerprint, query.not_skills):
            served = ([model for run in one.runs for model in run.served_models] for one in (old, query))
            query.passed_in_base = old.status == "passed" if same_models(*served) else None


def _attach_against(routing: Routing) -> None:
    """The other version's runs take the place of any earlier result's."""
    for query in routing.queries:
        if query.against_runs:
            routing.change, query.passed_in_base = RoutingChange(), _majority(query.against_runs)


def _loosenings(document: ResultDocument, earlier: Routing) -> Iterator[Loosening]:
    routing, before = document.routing or Routing(), {skill.name: skill for skill in earlier.skills}
    for skill, gate in ((skill, gate) for skill in routing.skills for gate in ("min_precision", "min_recall")):
        if skill.name in before and (new := getattr(skill, gate)) < (old := getattr(before[skill.name], gate)):
            yield Loosening(what=f"{gate} of {listed([skill.name])}", old=f"{old:g}", new=f"{new:g}")
    # A filter that leaves the queries out is reported as that.
    if routing.queries_found < earlier.queries_found and (document.routing or not is_narrowed(document)):
        yield Loosening(what="routing queries", old=str(earlier.queries_found), new=str(routing.queries_found))


def _compare(routing: Routing, change: RoutingChange, *, partial: bool) -> None:
    compared = [query for query in routing.queries if query.passed_in_base is not None and query.status != "incomplete"]
    if partial or not compared:
        change.status, change.lost, change.gained = "not_comparable", 0, 0
        change.reason = change.reason or ("This result is partial." if partial else "No query is in both results.")
        return
    lost = Counter(query.skill for query in compared if query.passed_in_base and query.status == "missed")
    gained = Counter(query.skill for query in compared if not query.passed_in_base and query.status == "passed")
    change.reason, change.lost, change.gained = None, lost.total(), gained.total()
    one_fell = any(_chance_of(lost[skill], gained[skill]) <= _CHANCE_FOR_A_SKILL for skill in lost)
    if one_fell or _chance_of(change.lost, change.gained) <= _CHANCE_FOR_ALL:
        change.status = "regressed"
    elif _chance_of(change.gained, change.lost) <= _CHANCE_FOR_ALL:
        change.status = "improved"
    else:
        change.status = "within_noise" if lost or gained else "unchanged"


def _chance_of(heads: int, tails: int) -> float:
    """That a fair coin shows at least so many heads: the sign test."""
    throws = heads + tails
    return sum(math.comb(throws, each) for each in range(heads, throws + 1)) / (1 << throws)


def merge_routing(shards: Sequence[ResultDocument]) -> Routing | None:
    """Copied, since concluding writes to it."""
    parts = [shard.routing for shard in shards if shard.routing]
    if not parts:
        return None
    queries = [query.model_copy() for part in parts for query in part.queries]
    changes = [part.change for part in parts if part.change and part.queries]
    return Routing(
        queries=sorted(queries, key=lambda query: (query.file or "", query.line or 0)),
        skills=[skill.model_copy() for skill in parts[0].skills],
        queries_found=parts[0].queries_found,
        change=changes[0].model_copy() if changes else None,
    )
