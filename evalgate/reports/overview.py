"""What every report says of the suite as a whole, in plain text that each format escapes."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from evalgate.reports import comparison, figures, models
from evalgate.reports.cases import CHANGES, PARTIAL_REASONS, what_failed, worst_first
from evalgate.reports.routing import routing_reports
from evalgate.results.document import (
    FURTHER_RUN,
    NOT_RUN_BEFORE,
    CaseResult,
    GateFailure,
    Loosening,
    ProblemInfo,
    ResultDocument,
    Run,
    SuiteAggregates,
)
from evalgate.results.exit_code import is_shard, load_errors
from evalgate.results.scores import all_runs, failed_to_start, has_unchecked_min_delta, past_scores, unused_changes
from evalgate.text import count, listed, named_parts, one_line

_MOST_IN_HEADLINE = 5
_MOST_NOTICES = 20
_MOST_CAUSES = 3
_SOURCES = {
    "live": "live",
    "continued": "continued live from a recording",
    "replayed": "replayed",
    "reused": "reused",
    "scripted": "scripted",
}


@dataclass(frozen=True)
class Figure:
    """A labelled number at the top of a report, such as the mean Δ."""

    label: str
    value: str
    remark: str = ""


def title(document: ResultDocument) -> str:
    names = list(dict.fromkeys(plugin.name for plugin in document.suite.plugins))
    return count(len(names), "plugin") if len(names) > 3 else ", ".join(names)


def has_baseline(document: ResultDocument) -> bool:
    return any(case.arms.without for case in document.cases)


def has_comparison(document: ResultDocument) -> bool:
    """Where no case compares with the base, one caveat says so for all."""
    return any(case.verdict.change and case.verdict.change.status != "not_comparable" for case in document.cases)


def problems(document: ResultDocument, severity: str) -> list[ProblemInfo]:
    return [problem for problem in document.problems if problem.severity == severity]


def suite_gates(document: ResultDocument) -> list[GateFailure]:
    """The suite's own failed gates, but for the one that only repeats the load errors."""
    return [failure for failure in document.verdict.failures if failure.gate != "load_error"]


def failed_cases(document: ResultDocument) -> list[tuple[CaseResult, str]]:
    """What a report leads with: each case that failed, or is failing so far, and how. The worst comes first."""
    return [(case, what) for case in worst_first(document.cases) if (what := what_failed(case))]


def verdict_word(document: ResultDocument) -> str:
    if document.verdict.status == "incomplete" and document.partial_reason == "not_recorded":
        return "Not evaluated"
    return document.verdict.status.capitalize()


def headline(document: ResultDocument) -> str:
    report_only = document.verdict.status == "failed" and document.verdict.exit_code == 0
    counted = _tally(document)
    if len(counted) == 1:
        counted = [counted[0].removesuffix(f" {document.verdict.status}")]
    verdict = verdict_word(document) + (" (report only)" if report_only else "")
    if loosened := loosened_gates_phrase(document):
        verdict += f", but green {loosened}" if report_only else f" {loosened}"
    return f"{verdict}: {', '.join(counted)}"


def _tally(document: ResultDocument) -> list[str]:
    """Such as "2 of 7 cases failed" and "1 incomplete"."""
    statuses: Counter[str] = Counter(case.verdict.status for case in document.cases)
    present = [status for status in ("failed", "incomplete", "passed", "skipped") if statuses[status]]
    has_passed = document.verdict.status == "passed"
    routed = [report.tally_of("passed") if has_passed else report.tally for report in routing_reports(document)]
    parts = [] if routed else ["no case ran"]
    if present:
        first, *others = present
        across = f" across {len(results)} models" if (results := models.by_model(document)) else ""
        parts = [f"{statuses[first]:,} of {count(len(document.cases), 'case')}{across} {first}"]
        parts += [f"{statuses[status]:,} {status}" for status in others if (first, status) != ("failed", "passed")]
    parts += routed
    if errors := load_errors(document):
        parts.insert(0, count(len(errors), "load error"))
    if any(failure.gate == "regression" for failure in document.verdict.failures):
        parts.insert(0, "the suite regressed")
    return parts


def icon_status(document: ResultDocument) -> str:
    """The status whose icon stands before the headline. A pass under loosened gates gets a warning's."""
    status = document.verdict.status
    return "incomplete" if status == "passed" and loosened_gates_phrase(document) else status


def means(document: ResultDocument) -> SuiteAggregates:
    """Nothing for a partial result: a mean of the cases that happened to finish would pass for the suite's."""
    if document.partial:
        return SuiteAggregates()
    # A stored document may hold a mean that counts failed starts as 0.
    if _unstarted_cases(document):
        return document.aggregates.model_copy(update={"overall_score": None, "overall_pass_rate": None})
    return document.aggregates


def _unstarted_cases(document: ResultDocument) -> int:
    return sum(failed_to_start(case.arms.with_) for case in document.cases)


def key_figures(document: ResultDocument) -> list[Figure]:
    """Only the money is sure to be there. The mean Δ leads only a pass: a good one would belie a failure."""
    overall = means(document)
    gain, found = [], []
    if overall.mean_delta is not None:
        paired = sum(case.aggregates.delta is not None for case in document.cases)
        share = f"over {paired:,} of {len(document.cases):,} cases" if paired < len(document.cases) else ""
        remarks = (figures.clarity(overall.delta_clear), _interval(overall), share)
        gain.append(Figure("Mean Δ", figures.signed(overall.mean_delta), "; ".join(filter(None, remarks))))
    if overall.overall_score is not None:
        found.append(Figure("Score", figures.score(overall.overall_score)))
    base = document.base
    compares = base and base.status != "not_comparable" and not (document.partial or models.by_model(document))
    if base and compares and base.change is not None:
        found.append(Figure("From base", figures.signed(base.change), CHANGES[base.status]))
    return [*(gain + found if document.verdict.status == "passed" else found + gain), _spent(document)]


def _spent(document: ResultDocument) -> Figure:
    live_cost, cap = document.aggregates.live_cost_usd, document.suite.max_cost_usd
    saved = live_cost > document.cost_usd and figures.money(live_cost) != figures.money(document.cost_usd)
    remarks = [f"of a {figures.money(cap)} cap"] if document.partial and cap is not None else []
    remarks += [f"{figures.money(live_cost)} when live"] if saved else []
    return Figure("Spent", figures.money(document.cost_usd), "; ".join(remarks))


def _interval(overall: SuiteAggregates) -> str:
    """It is left out where it would seem to contradict the test that calls a Δ clear."""
    interval = overall.delta_interval
    if not interval or bool(overall.delta_clear) == (interval.low <= 0 <= interval.high):
        return ""
    return f"95% interval {figures.delta_range(interval)}"


def caveats(document: ResultDocument) -> list[str]:
    """What changes the meaning of the verdict, so it stands right beside it."""
    suite = document.suite
    found = [partial_notice(document)] if document.partial else []
    if not document.partial and (unstarted := _unstarted_cases(document)):
        found.append(f"Runs failed to start in {count(unstarted, 'case')}, so the suite has no score.")
    if suite.scripted:
        found.append("The model was scripted, so these scores and costs say nothing about a real model.")
    if suite.report_only:
        found.append("Report only (`--report-only`): failed score gates do not fail the check.")
    if suite.free_only:
        found.append("Free graders only (`--free-only`): graders that call a judge were skipped.")
    if unchecked := [case.name for case in document.cases if has_unchecked_min_delta(case)]:
        found.append(f"The minimum Δ was not checked for {listed(unchecked)}, which ran without a baseline.")
    found += comparison.flake_notices(document)
    return [*found, *_coverage(document), *loosening_notices(document), *_selection(document), *_comparison(document)]


def _coverage(document: ResultDocument) -> Iterator[str]:
    """With the gate on, its failure says the same."""
    coverage = document.coverage
    if coverage and not coverage.gate:
        for change, words in (("added", "is new"), ("edited", "changed"), ("lost_its_cases", "a removed case used")):
            if parts := [(part.kind, part.name) for part in unused_changes(coverage) if part.change == change]:
                yield f"No case uses what {words}: {named_parts(parts)}."
    elif coverage and not (document.partial or is_shard(document)):
        if not coverage.complete:
            yield "The `coverage` gate was not checked, since not every case ran."
        elif coverage.gate == "changed" and coverage.base_digests is None:
            yield "There is no base to compare with, so `coverage: changed` checked nothing."


def partial_notice(document: ResultDocument) -> str:
    reason = PARTIAL_REASONS[document.partial_reason] if document.partial_reason else "missing runs"
    lead = "Not evaluated" if document.partial_reason == "not_recorded" else "Partial result"
    return f"{lead} ({reason}), so the suite has no score. {document.partial_message or ''}".strip()


def _selection(document: ResultDocument) -> Iterator[str]:
    suite = document.suite
    choices = [f"`--case {glob}`" for glob in suite.case_filters] + [f"`--tag {tag}`" for tag in suite.tag_filters]
    if suite.shard:
        choices.append(f"shard {suite.shard.index}/{suite.shard.total}")
    chosen = ", ".join(choices)
    ran = len({case.dir for case in document.cases}) if models.by_model(document) else len(document.cases)
    if suite.cases_found is not None and suite.cases_found > ran:
        verb = "ran" if not document.partial else "was to run" if ran == 1 else "were to run"
        yield f"{ran:,} of {count(suite.cases_found, 'case')} {verb}{f' ({chosen})' if chosen else ''}."
    elif chosen and suite.cases_found is None:
        yield f"Cases were chosen by {chosen}."


def _comparison(document: ResultDocument) -> Iterator[str]:
    base = document.base
    if base is None and document.suite.fail_on_regression:
        checked = "went by the history alone" if any(map(past_scores, document.cases)) else "checked nothing"
        yield f"There is no base to compare with, so `--fail-on-regression` {checked}."
    # Routing has its own line on the base.
    if base and base.status == "not_comparable" and (document.cases or not document.routing):
        yield f"Not comparable with the base. {base.reason or ''}".strip()
    elif base and document.suite.fail_on_regression:
        changes = ((case.name, case.verdict.change) for case in document.cases)
        if names := [name for name, change in changes if change and change.status == "not_comparable"]:
            yield f"`--fail-on-regression` did not check {listed(names)}: not comparable with the base."


def totals(document: ResultDocument) -> list[str]:
    """Where the runs came from, what they cost, and what they ran on."""
    runs = all_runs(document)
    lines = _sources(document, runs), _causes(document, runs), _costs(document, runs), _setup(document)
    return [line for line in lines if line]


def _causes(document: ResultDocument, runs: list[Run]) -> str:
    """Why runs were paid for, unless all have the same plain reason: no recordings, or none in use."""
    causes = Counter(re.sub(r" at turn \d+$", "", run.paid_because) for run in runs if run.paid_because)
    if set(causes) <= {NOT_RUN_BEFORE, FURTHER_RUN} or document.suite.cache in ("off", "refresh"):
        return ""
    parts = [f"{one_line(cause, 100)} ({count(times, 'run')})" for cause, times in causes.most_common(_MOST_CAUSES)]
    others = [count(len(causes) - _MOST_CAUSES, "other cause")] if len(causes) > _MOST_CAUSES else []
    return f"Paid because: {'; '.join(parts + others)}."


def _sources(document: ResultDocument, runs: list[Run]) -> str:
    sources: Counter[str] = Counter(run.source for run in runs if run.status != "unscored")
    always = () if set(sources) == {"scripted"} else ("live", "reused")
    parts = [f"{sources[key]:,} {words}" for key, words in _SOURCES.items() if sources[key] or key in always]
    if unscored := len(runs) - sources.total():
        parts.append(f"{unscored:,} unscored")
    return f"{count(len(runs), 'run')} in {figures.duration(document.duration_seconds)}: {', '.join(parts)}."


def _costs(document: ResultDocument, runs: list[Run]) -> str:
    def split(total: float, judge: float) -> str:
        agent = max(total - judge, 0)
        shares = f" (agent {figures.money(agent)}, judge {figures.money(judge)})" if total else ""
        return figures.money(total) + shares

    spent = split(document.cost_usd, sum(run.judge_cost_usd for run in runs))
    live = split(document.aggregates.live_cost_usd, sum(run.live_judge_cost_usd for run in runs))
    cap = document.suite.max_cost_usd
    line = f"Spent {spent}" + ("." if cap is None else f" of a {figures.money(cap)} cap.")
    if live != spent and document.aggregates.live_cost_usd:
        line += f" When live, these runs cost {live}."
    return line


def _setup(document: ResultDocument) -> str:
    suite = document.suite
    facts = {
        "model": ", ".join(document.aggregates.served_models) or suite.model_override,
        "judge": suite.judge_model,
        "Claude Code": document.claude_version,
        "sandbox": suite.sandbox,
        "commit": figures.short_commit(document.commit),
        "base": figures.short_commit(document.base.commit) if document.base else None,
    }
    if suite.against and suite.against.commit and facts["commit"] == facts["base"]:
        # The two sides differ only in what is not committed.
        facts["working tree against commit"] = facts.pop("base")
        del facts["commit"]
    line = " · ".join(f"{name} {value}" for name, value in facts.items() if value)
    return line[:1].upper() + line[1:]


def loosened_gates_phrase(document: ResultDocument) -> str:
    """What follows the verdict in the headline of a green check that may owe its colour to loosened gates."""
    if document.verdict.exit_code or document.partial:
        return ""
    suspects = [each for each, _ in _loosenings(document) if each.needed is not False]
    phrases = list(dict.fromkeys(map(_phrase, sorted(suspects, key=lambda each: not each.needed))))
    if removed := document.base and document.base.removed_cases:
        phrases.append(f"{'case' if len(removed) == 1 else 'cases'} {listed(removed)} removed")
    if not phrases:
        return ""
    if len(phrases) > _MOST_IN_HEADLINE:
        phrases[_MOST_IN_HEADLINE - 1 :] = [f"{len(phrases) - _MOST_IN_HEADLINE + 1:,} more"]
    only = "only " if any(each.needed for each in suspects) else ""
    return f"{only}under loosened gates ({'; '.join(phrases)})"


def loosening_notices(document: ResultDocument) -> Iterator[str]:
    """A sentence for each loosening, with its cases, whether or not the result needed it."""
    cases: dict[str, list[str]] = {}
    for loosening, name in sorted(_loosenings(document), key=lambda pair: pair[0].needed is False):
        cases.setdefault(_phrase(loosening), []).extend([name] if name else [])
    for phrase, names in list(cases.items())[:_MOST_NOTICES]:
        yield f"Loosened since the base: {phrase}{f' in {listed(names, 5)}' if names else ''}."
    if len(cases) > _MOST_NOTICES:
        yield f"The result document lists {count(len(cases) - _MOST_NOTICES, 'more loosened gate')}."
    if removed := document.base and document.base.removed_cases:
        yield f"{count(len(removed), 'case')} removed since the base: {listed(removed, 20)}."
    edited = [f"{case.name}/{name}" for case in document.cases if case.base for name in case.base.edited_graders]
    if edited:
        yield f"{count(len(edited), 'grader')} edited since the base: {listed(edited, 5)}."


def _loosenings(document: ResultDocument) -> list[tuple[Loosening, str | None]]:
    """Each with the name of its case, unless it is the suite's."""
    found: list[tuple[Loosening, str | None]] = (
        [(each, None) for each in document.base.loosened] if document.base else []
    )
    return found + [(each, case.name) for case in document.cases if case.base for each in case.base.loosened]


def _phrase(loosening: Loosening) -> str:
    values = "" if loosening.old is None else f" {loosening.old} → {loosening.new}"
    return one_line(loosening.what + values)
