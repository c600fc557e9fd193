"""Workflow commands that put each failure on the file that caused it."""

from dataclasses import dataclass
from itertools import chain

from evalgate.reports import comparison, overview
from evalgate.reports.cases import explanation, failed_graders, worst_first
from evalgate.reports.links import Links, repository_path
from evalgate.reports.plugin_faults import summarize_faults
from evalgate.reports.routing import routing_reports
from evalgate.reports.workflow_commands import command
from evalgate.results.document import CaseResult, ProblemInfo, ResultDocument, SuiteInfo
from evalgate.text import count, one_line

# GitHub shows ten of each level for a step. One is left for the step's own messages.
MOST_PER_LEVEL = 9


@dataclass(frozen=True)
class Annotation:
    """A message that GitHub shows on the check, and on a file's line if it has one."""

    title: str
    message: str
    file: str | None = None
    line: int | None = None


def render_annotations(document: ResultDocument, links: Links) -> str:
    failed = [case for case in worst_first(document.cases) if _needs_own_annotation(case)]
    faults = summarize_faults(document)
    gates = [Annotation("Hook could not start", fault.text) for fault in faults if fault.fails_a_case]
    gates += [Annotation("Failed gate", failure.message) for failure in overview.suite_gates(document)]
    gates += map(_of_case, failed)
    errors = [_of_problem(problem) for problem in overview.problems(document, "error")]
    warnings = [Annotation("Hook or server did not work", fault.text) for fault in faults if not fault.fails_a_case]
    warnings += map(_of_problem, overview.problems(document, "warning"))
    warnings += [Annotation("Flaky case", notice) for notice in comparison.flake_notices(document)]
    for report in routing_reports(document):
        warnings += [Annotation("Missed query", report.line(one), one.file, one.line) for one in report.missed]
    # Failed gates under --report-only must not look like the cause of a red check. They follow the first warnings,
    # so that neither kind crowds the other out.
    if document.verdict.exit_code == 0:
        warnings[MOST_PER_LEVEL // 2 : MOST_PER_LEVEL // 2] = gates
    else:
        errors += gates
    if notices := list(overview.loosening_notices(document)):
        lines = [overview.headline(document), *notices]
        warnings.insert(0, Annotation("Checks changed since the base", "\n".join(lines)))
    if document.partial:
        # A team may let a fork pass without recordings.
        listed = warnings if document.partial_reason == "not_recorded" else errors
        listed.insert(0, Annotation(overview.verdict_word(document), overview.partial_notice(document)))
    commands = chain(_commands("error", errors, document.suite), _commands("warning", warnings, document.suite))
    return "".join(f"{line}\n" for line in commands)


def _needs_own_annotation(case: CaseResult) -> bool:
    """A hook that could not start has one annotation for all of its cases."""
    return case.verdict.status == "failed" and any(each.gate != "hook_not_started" for each in case.verdict.failures)


def _of_case(case: CaseResult) -> Annotation:
    title, message = f"{case.name} failed", "\n".join(one_line(line, 400) for line in explanation(case))
    if misses := failed_graders(case):
        return Annotation(title, message, misses[0].file, misses[0].line)
    return Annotation(title, message, case.file)


def _of_problem(problem: ProblemInfo) -> Annotation:
    message = problem.message + (f"\nFix: {problem.fix}" if problem.fix else "")
    return Annotation("Load error" if problem.severity == "error" else "Warning", message, problem.file, problem.line)


def _commands(level: str, annotations: list[Annotation], suite: SuiteInfo) -> list[str]:
    if len(annotations) > MOST_PER_LEVEL:
        kept = annotations[: MOST_PER_LEVEL - 1]
        more = count(len(annotations) - len(kept), f"more {level}")
        annotations = [*kept, Annotation(more, f"See the job summary for {more}.")]
    return [_command(level, annotation, suite) for annotation in annotations]


def _command(level: str, annotation: Annotation, suite: SuiteInfo) -> str:
    path = repository_path(suite, annotation.file)
    line = max(annotation.line or 1, 1) if path else None
    return command(level, annotation.message, file=path, line=line, title=one_line(f"evalgate: {annotation.title}"))
