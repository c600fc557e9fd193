"""JUnit XML: a test for each case, and one for each fault of the suite as a whole."""

from collections.abc import Iterator
from xml.etree import ElementTree

from junitparser import Error, Failure, JUnitXml, Skipped, TestCase, TestSuite

from evalgate.reports import cases, comparison, figures, overview
from evalgate.reports.cases import explanation
from evalgate.reports.links import Links, repository_path
from evalgate.reports.plugin_faults import FaultSummary, summarize_faults
from evalgate.reports.problems import problem_lines
from evalgate.reports.reproduce import reproduce_command
from evalgate.reports.routing import RoutingReport, routing_reports
from evalgate.results.document import CaseResult, ResultDocument
from evalgate.results.scores import case_runs
from evalgate.text import inert, one_line

# XML forbids these two as well as the control characters that `inert` spells out.
_NOT_XML = {0xFFFE: "\\ufffe", 0xFFFF: "\\uffff"}


def render_junit(document: ResultDocument, links: Links) -> str:
    name = one_line(overview.title(document) or "evalgate")
    suite = TestSuite(name)
    if document.started_at:
        suite.timestamp = one_line(document.started_at)
    suite.add_property("verdict", overview.headline(document))
    for line in comparison.answer_lines(document):
        suite.add_property("answer", one_line(line, 600))
    for figure in overview.key_figures(document):
        suite.add_property(figure.label, figure.value)
    for note in overview.caveats(document) + overview.totals(document):
        suite.add_property("note", one_line(note, 600))
    faults = summarize_faults(document)
    tests = [*_suite_faults(document, faults), *(_test(document, case) for case in document.cases)]
    tests += map(_routing_test, routing_reports(document))
    for test in tests:
        test.classname = name
    suite.add_testcases(tests)
    warnings = list(overview.loosening_notices(document))
    warnings += [fault.text for fault in faults if not fault.fails_a_case]
    warnings += [problem_lines(problem, document.suite.path) for problem in overview.problems(document, "warning")]
    if warnings:
        ElementTree.SubElement(suite._elem, "system-err").text = inert("\n".join(warnings))
    report = JUnitXml("evalgate")
    report.add_testsuite(suite)
    report.update_statistics()  # type: ignore[no-untyped-call]
    ElementTree.indent(report._elem)
    xml = ElementTree.tostring(report._elem, encoding="unicode").translate(_NOT_XML)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{xml}\n'


def _suite_faults(document: ResultDocument, faults: list[FaultSummary]) -> Iterator[TestCase]:
    """Without these, a reader of the XML would see only green where the check is red."""
    if document.partial:
        yield _fault("complete result", Error, overview.partial_notice(document), document.partial_reason)
    for number, error in enumerate(overview.problems(document, "error"), 1):
        yield _fault(f"load error {number}", Error, problem_lines(error, document.suite.path), "load_error")
    for number, fault in enumerate((fault for fault in faults if fault.fails_a_case), 1):
        yield _fault(f"hook fault {number}", Failure, fault.text, fault.kind, brief=fault.title)
    for failure in overview.suite_gates(document):
        yield _fault(f"suite gate: {failure.gate}", Failure, failure.message, failure.gate)


def _routing_test(report: RoutingReport) -> TestCase:
    """Its gates have tests of their own, since they may allow some misses."""
    test = TestCase(f"routing queries{report.on_model}", time=0)
    test.system_out = inert("\n".join([report.tally, *map(report.line, report.listed_queries)]))
    return test


def _fault(name: str, outcome: type[Error | Failure], message: str, kind: str | None, brief: str = "") -> TestCase:
    test = TestCase(name, time=0)
    result = outcome(one_line(brief or message, 400), kind)
    result.text = inert(message)
    test.result = [result]
    return test


def _test(document: ResultDocument, case: CaseResult) -> TestCase:
    test = TestCase(one_line(case.name, 400), time=sum(run.duration_seconds for run in case_runs(case)))
    if path := repository_path(document.suite, case.file):
        test._elem.set("file", inert(path))
    if case.verdict.status == "skipped":
        test.result = [Skipped("skipped")]
    elif cases.needs_attention(case):
        gate = next(iter(case.verdict.failures), None)
        result = Failure(one_line(gate.summary, 400), gate.gate) if gate else Error(_measures(case), "incomplete")
        result.text = inert("\n".join(filter(None, [*explanation(case), reproduce_command(document, case)])))
        test.result = [result]
    test.system_out = "\n".join([_measures(case), *(one_line(line, 600) for line in comparison.preferences(case))])
    return test


def _measures(case: CaseResult) -> str:
    means = case.aggregates
    parts = ["no score" if means.score is None else f"score {cases.confirmed_score(case)}"]
    if means.delta is not None:
        delta = f"Δ {figures.signed(means.delta)} {figures.clarity(means.delta_clear)}"
        parts += [f"without the {case.under_test} {figures.score(means.score_without)}", delta.strip()]
    return one_line("; ".join(parts + cases.flags(case)), 600)
