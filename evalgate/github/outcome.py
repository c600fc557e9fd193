"""From a result to the action's exit code, results.json and outputs."""

from collections.abc import Mapping

from evalgate.github.artifact import rename_refused_files
from evalgate.github.destination import note_key
from evalgate.github.plan import Plan
from evalgate.github.steps import set_outputs
from evalgate.outputs import DOCUMENT_NAME, REPORT_NAME, write_report
from evalgate.reports import overview
from evalgate.results.document import ResultDocument
from evalgate.results.outcome import suite_verdict
from evalgate.results.scores import all_runs
from evalgate.results.storage import write_document

_NO_KEY = "Runs for forks and Dependabot get no key, and the recordings do not cover this change."
_NEXT_STEP = "A maintainer can evaluate the commit after reviewing it."
_PASSED = "The check passes all the same, because `pass-unevaluated` is set."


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
        write_report(document, "html", report)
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
