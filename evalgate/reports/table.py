"""The terminal's report: a row for each case, then the verdict and its reasons."""

from rich.cells import cell_len

from evalgate.reports import cases, comparison, figures, models, overview
from evalgate.reports.cases import main_reason
from evalgate.reports.links import Links
from evalgate.reports.plugin_faults import summarize_faults
from evalgate.reports.problems import problem_lines
from evalgate.reports.routing import RoutingReport, routing_reports
from evalgate.results.document import CaseResult, ResultDocument
from evalgate.results.scores import runs_of_all_sides
from evalgate.text import inert, one_line

_LONGEST_NAME = 60
_LONGEST_REASON = 80
_LONGEST_LINE = 600


def render_table(document: ResultDocument, links: Links) -> str:
    sections = [
        _rows(document),
        _by_model(document),
        *map(_routing_rows, routing := routing_reports(document)),
        _verdict(document),
        _listed(
            "The judge on equal scores (A is this version, B the base)",
            [_about(case, line) for case in document.cases for line in comparison.preferences(case)],
        ),
        _listed("Load errors", _problems(document, "error")),
        _listed("Hooks and servers that did not work", [fault.text for fault in summarize_faults(document)]),
        _listed("Warnings", _problems(document, "warning")),
        _listed("Routing queries", [one.line(query) for one in routing for query in one.listed_queries]),
        _listed("Diagnosis", [_about(case, each.message) for case in document.cases for each in case.verdict.findings]),
        [one_line(line, _LONGEST_LINE) for line in overview.totals(document)],
    ]
    # Cells that are harmless alone could meet to form a workflow command.
    return inert("\n\n".join("\n".join(lines) for lines in sections if lines)) + "\n"


def _rows(document: ResultDocument) -> list[str]:
    if not document.cases:
        return []
    two_arms, has_base = overview.has_baseline(document), overview.has_comparison(document)
    rows = [["CASE", *(["WITH", "W/OUT", "Δ"] if two_arms else ["SCORE", "PASS%"]), "RUNS", "COST", "NOTES"]]
    rows += [_row(case, two_arms, has_base) for case in document.cases]
    return _aligned(rows)


def _by_model(document: ResultDocument) -> list[str]:
    if not (models.by_model(document) and document.cases):
        return []
    rows = [*models.rows(document), ("All cases", models.suite_row(document))]
    table = [[name, *(f"{cell.scores}, {cell.cost}" if cell else "" for cell in cells)] for name, cells in rows]
    header = ["BY MODEL", *models.names(document)]
    return _aligned([[one_line(text, _LONGEST_NAME) for text in row] for row in (header, *table)])


def _routing_rows(report: RoutingReport) -> list[str]:
    rows = [[f"ROUTING{report.on_model}", "PRECISION", "RECALL", "ITS MISSED QUERIES"]]
    for skill in report.rows:
        rates = (f"{value} ({remark})" if remark else value for value, remark in (skill.precision, skill.recall))
        rows.append([one_line(skill.name, _LONGEST_NAME), *rates, skill.losses])
    return [*(_aligned(rows) if report.rows else ()), *filter(None, [one_line(report.change, _LONGEST_LINE)])]


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)).rstrip()
        for row in rows
    ]


def _row(case: CaseResult, two_arms: bool, has_base: bool) -> list[str]:
    means, runs = case.aggregates, runs_of_all_sides(case)
    baseline = [figures.score(means.score_without), figures.signed(means.delta)]
    return [
        one_line(case.name, _LONGEST_NAME),
        figures.score(means.score),
        *(baseline if two_arms else [figures.percent(means.pass_rate)]),
        str(len(runs)),
        figures.money(sum(run.cost_usd for run in runs)),
        _notes(case, two_arms, has_base),
    ]


def _notes(case: CaseResult, two_arms: bool, has_base: bool) -> str:
    change = case.verdict.change
    notes = [
        one_line(case.verdict.confirmation or ""),
        "no baseline" if two_arms and case.arms.without is None else "",
        "Δ within noise" if case.aggregates.delta and case.aggregates.delta_clear is False else "",
        f"base: {' '.join(cases.change_from_base(case))}".strip()
        if has_base and change and change.status != "unchanged"
        else "",
        *cases.flags(case),
        one_line(main_reason(case), _LONGEST_REASON),
    ]
    return "; ".join(filter(None, notes))


def _verdict(document: ResultDocument) -> list[str]:
    key_figures = " · ".join(
        f"{figure.label} {figure.value}" + (f" ({figure.remark})" if figure.remark else "")
        for figure in overview.key_figures(document)
    )
    caveats = [one_line(caveat, _LONGEST_LINE) for caveat in overview.caveats(document)]
    answers = [one_line(line, _LONGEST_LINE) for line in comparison.answer_lines(document)]
    return [overview.headline(document), *_failures(document), *answers, key_figures, *caveats]


def _problems(document: ResultDocument, severity: str) -> list[str]:
    return [problem_lines(problem, document.suite.path) for problem in overview.problems(document, severity)]


def _failures(document: ResultDocument) -> list[str]:
    of_suite = [one_line(failure.message, _LONGEST_LINE) for failure in overview.suite_gates(document)]
    return [f"  {line}" for line in of_suite + [_about(case, what) for case, what in overview.failed_cases(document)]]


def _about(case: CaseResult, message: str) -> str:
    return f"{one_line(case.name, _LONGEST_NAME)}: {one_line(message, _LONGEST_LINE)}"


def _listed(heading: str, entries: list[str]) -> list[str]:
    return [f"{heading}:", *("  " + entry.replace("\n", "\n  ") for entry in entries)] if entries else []
