"""Takes what runs read and wrote out of a result that others can see. Scores, counts and costs stay."""

import re
import shutil
from pathlib import Path

from evalgate.results.document import CaseResult, GraderResult, QueryResult, ResultDocument, Run, Step
from evalgate.results.scores import model_results, queries_of, runs_of_all_sides

WITHHELD = "[withheld]"
_NOTICE = "Withheld, since it may hold private data. Set `traces` to `all` to see it."
# Their explanations hold only the grader's own pattern and counts.
_PUBLIC_GRADERS = ("regex", "tool_used", "tool_order")
# Their messages come from evalgate or the provider, and never from the sandbox or a judge.
_PUBLIC_CAUSES = ("interrupted", "deadline", "cost_ceiling", "not_recorded", "auth_failed", "machine_overloaded")
# A run's trace, its diffs, its hooks' output, or its kept workspace.
_RUN_FILE = re.compile(r"(with|without|base)(@[\w.-]+)?-\d+(\.jsonl|\.diff|\.hooks\.json|\.sandbox)?")


def is_withheld(traces: str, *, reaches_outside: bool) -> bool:
    """`traces` is the setting of that name."""
    return traces == "none" or (traces == "offline" and reaches_outside)


def withhold(document: ResultDocument, folder: Path, traces: str) -> None:
    """Changes the document and its results folder. Conclude afterwards, since findings may quote the runs."""
    for case in (case for result in model_results(document) for case in result.cases):
        if is_withheld(traces, reaches_outside=case.reaches_outside):
            _remove_files(case, folder)
            public = {grader.name for grader in case.graders if grader.type in _PUBLIC_GRADERS}
            for run in runs_of_all_sides(case):
                withhold_run(run, public)
            for preference in case.preferences or ():
                preference.reason = _NOTICE
    for query in (query for result in model_results(document) for query in queries_of(result)):
        if is_withheld(traces, reaches_outside=query.reaches_outside):
            _remove_files(query, folder)
            for run in runs_of_all_sides(query):
                withhold_run(run)


def withhold_run(run: Run, public_graders: set[str] | None = None) -> None:
    run.trace_path, run.files = "", []
    run.changes = run.changes_omitted = run.diff_path = run.unanswered = None
    if run.transcript:
        run.transcript = [Step(kind="omitted", text=_NOTICE)]
    if run.error and not (run.limit_hit and run.status == "graded") and run.unscored_reason not in _PUBLIC_CAUSES:
        run.error = _NOTICE
    if run.aborted:
        run.aborted.reason = _NOTICE
    if run.refused_hosts:
        run.refused_hosts = [WITHHELD]
    for fault in run.plugin_faults:
        fault.stderr = fault.stderr and _NOTICE
    for grader in run.graders:
        _withhold_verdict(grader, public=grader.name in (public_graders or ()))


def _withhold_verdict(grader: GraderResult, *, public: bool) -> None:
    grader.evidence = grader.judge_reasons = None
    if not (public or grader.skipped):
        grader.explanation = _NOTICE


def _remove_files(case: CaseResult | QueryResult, folder: Path) -> None:
    # Files are found by name, since a run that was cut short may have left one that the document does not list.
    traces = (folder / "traces").resolve()
    own = (traces / case.dir).resolve()
    for path in own.glob("*") if own.is_relative_to(traces) else ():
        if _RUN_FILE.fullmatch(path.name):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    # A mock's recorded answer holds the agent's call, and cases share these files.
    if any(run.mocks and run.mocks.get("calls", {}).get("total") for run in runs_of_all_sides(case)):
        shutil.rmtree(folder / "mock-recordings", ignore_errors=True)
