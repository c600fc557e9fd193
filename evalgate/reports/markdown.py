"""The pull request comment and the job summary: one report, fitted to two sizes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

from jinja2 import Template

from evalgate.reports import gfm, models, overview
from evalgate.reports.cases import flags, is_as_in_base, needs_attention, never_ran, passed_with_warnings, worst_first
from evalgate.reports.links import Links
from evalgate.reports.plugin_faults import summarize_faults
from evalgate.reports.routing import RoutingReport, routing_reports
from evalgate.reports.templating import environment
from evalgate.results.document import CaseResult, ResultDocument

# For the marker and the notices that whoever posts a report puts around it.
SPARE = 1000
COMMENT_CHARACTERS = 65_536
SUMMARY_BYTES = 1024 * 1024
# The headings, folds and "and N more" lines between the parts that are measured.
_CONNECTING_TEXT = 2000
# With more cases than this, those that passed are folded away. Those that are as in the base always are.
_MOST_OPEN_ROWS = 15
# Further warnings are folded away with the notes.
_MOST_OPEN_WARNINGS = 5
_MOST_QUERIES = 20


@dataclass
class SizeBudget:
    """What is left of a size limit."""

    left: int
    measure: Callable[[str], int]

    def fill(self, parts: Iterable[str], share: float = 1) -> list[str]:
        """The leading parts that fit into a share of the budget. The rest are never rendered."""
        reserved = self.left * (1 - share)
        taken = []
        for part in parts:
            size = self.measure(part)
            if self.left - size < reserved:
                break
            self.left -= size
            taken.append(part)
        return taken


def render_comment(document: ResultDocument, links: Links) -> str:
    # Counted in UTF-16 units, the stricter way to read GitHub's "characters".
    budget = SizeBudget(COMMENT_CHARACTERS, lambda part: len(part.encode("utf-16-le")) // 2)
    return _render(document, links, budget, with_trend=False)


def render_summary(document: ResultDocument, links: Links) -> str:
    return _render(document, links, SizeBudget(SUMMARY_BYTES, lambda part: len(part.encode())), with_trend=True)


@cache
def _template(name: str) -> Template:
    # Every value is escaped on its way out, unless it is marked as Markdown.
    markdown = environment(autoescape=False, finalize=gfm.escaped)
    markdown.filters["markdown"] = gfm.Markdown
    return markdown.get_template(name)


def _render(document: ResultDocument, links: Links, budget: SizeBudget, *, with_trend: bool) -> str:
    shown = {
        "two_arms": overview.has_baseline(document),
        "has_base": overview.has_comparison(document),
        "has_flags": any(map(flags, document.cases)),
    }
    macros: Any = _template("comment.md.j2").make_module({"document": document, "links": links, "gfm": gfm, **shown})
    ranked = worst_first(document.cases)
    urgent = [case for case in ranked if needs_attention(case) or passed_with_warnings(case)]
    passing = sorted(ranked[len(urgent) :], key=is_as_in_base)
    by_model, judged = models.rows(document), [case for case in ranked if case.preferences]
    advised = [case for case in ranked if case.verdict.findings and not needs_attention(case)]
    errors = overview.problems(document, "error")
    faults, warnings = summarize_faults(document), overview.problems(document, "warning")

    title, head, foot = macros.title(), macros.head(), macros.foot()
    budget.left -= SPARE + _CONNECTING_TEXT + budget.measure(title + head + foot)
    # In order of need. A share keeps one long list from crowding out the next.
    gates = budget.fill(map(macros.suite_gate, overview.suite_gates(document)), 0.1)
    failed_lines = budget.fill([macros.failed_cases()])
    error_lines = budget.fill(map(macros.problem, errors), 0.25 if urgent else 0.8)
    fault_lines = budget.fill(map(macros.fault, faults), 0.4)
    warning_lines = budget.fill(map(macros.problem, warnings[:_MOST_OPEN_WARNINGS]), 0.2)
    routing = [_routing(document, links, report, budget) for report in routing_reports(document)]
    model_rows = budget.fill((macros.model_row(*row) for row in by_model), 0.4)
    urgent_rows = budget.fill(map(macros.row, urgent), 0.6)
    folds = budget.fill(map(macros.fold, _worth_explaining(urgent[: len(urgent_rows)])), 0.95)
    urgent_rows += budget.fill(map(macros.row, urgent[len(urgent_rows) :]))
    trend = budget.fill([macros.trend()] if with_trend and len(document.trend) > 1 else [])
    passing_rows = budget.fill(map(macros.row, passing if len(urgent_rows) == len(urgent) else []), 0.8)
    reasons = budget.fill(map(macros.preferences, judged), 0.7)
    advice = budget.fill(map(macros.advice, advised), 0.7)
    further = warnings[len(warning_lines) :]
    notes = further + overview.problems(document, "note")
    note_lines = budget.fill(map(macros.problem, notes))

    changed = sum(not is_as_in_base(case) for case in passing)
    # The table by model has every case already.
    opened = 0 if by_model or len(urgent) + changed > _MOST_OPEN_ROWS else changed
    sections = [
        title,
        "".join(gates + failed_lines),
        head,
        macros.listing("Load errors", error_lines, len(errors)),
        macros.listing("Hooks and servers that did not work", fault_lines, len(faults)),
        macros.model_table(model_rows, len(by_model)),
        macros.table(urgent_rows + passing_rows[:opened]),
        *folds,
        macros.passing_table(passing_rows[opened:], passing[opened:], unchanged=opened == changed),
        *routing,
        macros.folded_listing("The judge on equal scores: A is this version, B the base", reasons, len(judged)),
        macros.left_out(len(ranked) - len(urgent_rows + passing_rows), len(_worth_explaining(urgent)) - len(folds)),
        macros.listing("Warnings", warning_lines, len(warning_lines)),
        macros.folded_listing("More warnings and notes" if further else "Notes", note_lines, len(notes)),
        macros.folded_listing("Advice on cases that passed", advice, len(advised)),
        *trend,
        foot,
    ]
    return "\n\n".join(section.strip() for section in sections if section.strip()) + "\n"


def _routing(document: ResultDocument, links: Links, report: RoutingReport, budget: SizeBudget) -> str:
    macros: Any = _template("routing.md.j2").make_module(
        {"document": document, "links": links, "gfm": gfm, "report": report}
    )
    budget.left -= budget.measure(macros.section([], [], 1))
    rows, queries = budget.fill(map(macros.row, report.rows), 0.15), report.listed_queries
    return str(macros.section(rows, budget.fill(map(macros.query, queries[:_MOST_QUERIES]), 0.2), len(queries)))


def _worth_explaining(urgent: list[CaseResult]) -> list[CaseResult]:
    """The cases that did not pass, but for those in which nothing ran: the notice at the top explains them all."""
    return [case for case in urgent if needs_attention(case) and (case.verdict.failures or not never_ran(case))]
