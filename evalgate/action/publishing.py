"""Hands a result to GitHub: results.json and the outputs, then the job summary, the annotations and the comment."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from evalgate.action.commenting import post_or_warn
from evalgate.action.destination import Destination, note_key
from evalgate.action.plan import ARTIFACT_URL_VARIABLE, Inputs, Plan
from evalgate.action.steps import add_summary, set_outputs
from evalgate.github.connection import Connection
from evalgate.github.context import Context
from evalgate.outputs import DOCUMENT_NAME, REPORT_NAME, write_report
from evalgate.reports import overview
from evalgate.reports.registry import render
from evalgate.results.document import ResultDocument
from evalgate.results.exit_code import suite_verdict
from evalgate.results.scores import all_runs
from evalgate.results.storage import read_document, write_document

_REFUSED = re.compile(r'[":<>|*?\r\n]')
_NO_KEY = "Runs for forks and Dependabot get no key, and the recordings do not cover this change."
_NEXT_STEP = "A maintainer can evaluate the commit after reviewing it."
_PASSED = "The check passes all the same, because `pass-unevaluated` is set."


def rename_refused_files(document: ResultDocument, folder: Path) -> bool:
    """Traces are named after cases, and kept workspaces hold what an agent wrote. Returns whether a run changed."""
    for parent, folders, files in os.walk(folder, topdown=False):
        for name in filter(_REFUSED.search, folders + files):
            # The upload will fail and say why. That must not change the verdict.
            with suppress(OSError):
                Path(parent, name).rename(Path(parent, _accepted(name)))
    moved = [run for run in all_runs(document) if _REFUSED.search(run.trace_path)]
    for run in moved:
        run.trace_path = _accepted(run.trace_path)
    return bool(moved)


def _accepted(name: str) -> str:
    return _REFUSED.sub(lambda match: quote(match[0]), name)


def settle_keyless(document: ResultDocument, *, pass_unevaluated: bool) -> None:
    """Explains a result that lacks recordings. It may pass only if that is all that is wrong with it."""
    if document.partial_reason != "not_recorded":
        return
    document.partial_message = f"{_NO_KEY} {_NEXT_STEP}"
    only_unrecorded = all(run.unscored_reason in (None, "not_recorded") for run in all_runs(document))
    no_failure = suite_verdict(document.model_copy(update={"partial": False})).exit_code == 0
    if pass_unevaluated and only_unrecorded and no_failure:
        document.verdict.exit_code = 0
        document.partial_message += f" {_PASSED}"


def record(document: ResultDocument, plan: Plan, environ: Mapping[str, str]) -> None:
    note_key(document, plan.key)
    report = plan.results / REPORT_NAME
    # The run wrote its report before the action had its say.
    if (rename_refused_files(document, plan.results) or document.partial_reason == "not_recorded") and report.exists():
        write_report(document, report, "html")
    write_document(document, plan.document)
    (plan.results / DOCUMENT_NAME).unlink(missing_ok=True)
    means = overview.means(document)
    outputs = {
        "passed": document.verdict.status == "passed",
        "partial": document.partial,
        "partial-reason": document.partial_reason,
        "score": means.overall_score,
        "delta": means.mean_delta,
        "cost-usd": document.cost_usd,
        "results-path": plan.document,
    }
    set_outputs(environ, outputs)


def publish(inputs: Inputs, plan: Plan, context: Context, environ: Mapping[str, str]) -> int:
    document = read_document(plan.document)
    destination = Destination.of_event(context, plan.key, inputs.pull_request, environ.get(ARTIFACT_URL_VARIABLE))
    add_summary(environ, render(document, "summary", destination.links(document)))
    # The merge step speaks for its shards, and a cancelled run has usually been overtaken by a newer one.
    if not (inputs["shard"] or document.signal):
        print(render(document, "annotations"), end="", flush=True)
        post_or_warn(lambda token: destination.post(Connection(context, token), document), inputs, context)
    return 0
