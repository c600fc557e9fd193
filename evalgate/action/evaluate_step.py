"""The container's step `evaluate`: runs the suite or merges its shards, and writes results.json and the outputs."""

import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from evalgate.action.earlier_results import with_earlier_results
from evalgate.action.inputs import DEFAULTS, Deadline, Inputs, input_label, require_mounted
from evalgate.action.invocation import AGAINST_VARIABLE, BASE_COMMIT_VARIABLE, CLAUDE_VARIABLE, KEY_FIELD, Invocation
from evalgate.action.merging import merge_shards
from evalgate.action.step_output import failed_result, set_outputs
from evalgate.bugs import LOG_NAME, BugLog, logging_bugs
from evalgate.config import OPTIONS, Settings, dashed, parse_text
from evalgate.console import Progress, evaluate, present
from evalgate.github.context import Context
from evalgate.outputs import DOCUMENT_NAME, REPORT_NAME, write_report
from evalgate.providers.registry import registrations
from evalgate.reports import overview
from evalgate.results.document import ResultDocument
from evalgate.results.exit_code import suite_verdict
from evalgate.results.scores import all_runs
from evalgate.results.storage import write_document
from evalgate.text import inert

# actions/upload-artifact refuses a file whose name holds one of these.
_REFUSED_IN_UPLOAD = re.compile(r'[":<>|*?\r\n]')
_NO_KEY = "Runs for forks and Dependabot get no key, and the recordings do not cover this change."
_NEXT_STEP = "A maintainer can evaluate the commit after reviewing it."
_PASSED = "The check passes all the same, because `pass-unevaluated` is set."


def run_and_record(inputs: Inputs, invocation: Invocation, context: Context, environ: Mapping[str, str]) -> int:
    try:
        document = _result(inputs, invocation, context, environ)
    except Exception as error:
        # The merge step will name this shard as missing.
        if inputs["shard"]:
            raise
        failure = BugLog(environ, invocation.results / LOG_NAME).explain(error)
        print(f"error: {inert(str(failure))}", file=sys.stderr)
        document = ResultDocument.model_validate(failed_result(failure))
    if document is None:
        return 0
    document.commit = document.commit or context.pushed_commit or context.sha
    _record(document, invocation, environ)
    return document.verdict.exit_code


def _result(
    inputs: Inputs, invocation: Invocation, context: Context, environ: Mapping[str, str]
) -> ResultDocument | None:
    """None after a dry run."""
    settings = with_earlier_results(_read_settings(inputs, invocation, context, environ), inputs, invocation, context)
    if inputs.merging:
        document = merge_shards(inputs, invocation, settings, settings.traces, environ)
        # The shards may have checked out another commit than the branch's.
        if not (inputs["history"] or document.commit == context.sha):
            settings = replace(settings, history_read_only=True)
        with logging_bugs(environ, invocation.results / LOG_NAME):
            present(document, invocation.results, settings, Progress())
    else:
        used = Deadline.of(inputs, environ).seconds_used
        if not (evaluated := evaluate(settings, environ, commit=context.pushed_commit, seconds_used=used)):
            return None
        document = evaluated
    if _is_keyless(context, environ):
        _explain_missing_recordings(document, pass_unevaluated=inputs.pass_unevaluated)
    return document


def _read_settings(inputs: Inputs, invocation: Invocation, context: Context, environ: Mapping[str, str]) -> Settings:
    chosen: dict[str, Any] = {"cache": "extend"} if context.event_name == "schedule" else {}
    for name in (name for name, option in OPTIONS.items() if option.in_action):
        if text := inputs[dashed(name)] or DEFAULTS.get(dashed(name)):
            chosen[name] = parse_text(name, text, input_label(dashed(name)))
            if isinstance(chosen[name], Path):
                require_mounted(chosen[name], dashed(name), environ)
    if _is_keyless(context, environ):
        chosen["cache"] = "only"
    if AGAINST_VARIABLE in environ:
        chosen["against"] = environ[AGAINST_VARIABLE]
    elif inputs["against"]:
        require_mounted(Path(inputs["against"]), "against", environ)
    target = inputs["path"] or "."
    require_mounted(Path(target), "path", environ)
    return Settings(
        target=target,
        sandbox="docker",
        cache_dir=invocation.recordings,
        cache_public=True,
        output_dir=invocation.results,
        claude=Path(environ[CLAUDE_VARIABLE]) if CLAUDE_VARIABLE in environ else None,
        against_missing=environ.get(BASE_COMMIT_VARIABLE),
        **chosen,
    )


def _is_keyless(context: Context, environ: Mapping[str, str]) -> bool:
    """GitHub withheld the key. A key that is missing anywhere else is a mistake, and fails the run."""
    credentials = (name for provider in registrations() for name in provider.credentials)
    return context.secrets_withheld and not any(map(environ.get, credentials))


def _explain_missing_recordings(document: ResultDocument, *, pass_unevaluated: bool) -> None:
    """Explains a result that lacks recordings. It may pass only if that is all that is wrong with it."""
    if document.partial_reason != "not_recorded":
        return
    document.partial_message = f"{_NO_KEY} {_NEXT_STEP}"
    only_unrecorded = all(run.unscored_reason in (None, "not_recorded") for run in all_runs(document))
    no_failure = suite_verdict(document.model_copy(update={"partial": False})).exit_code == 0
    if pass_unevaluated and only_unrecorded and no_failure:
        document.verdict.exit_code = 0
        document.partial_message += f" {_PASSED}"


def _record(document: ResultDocument, invocation: Invocation, environ: Mapping[str, str]) -> None:
    setattr(document, KEY_FIELD, invocation.key)
    report = invocation.results / REPORT_NAME
    renamed = _rename_for_upload(document, invocation.results)
    # The run wrote its report before the action renamed files or explained the missing recordings.
    if (renamed or document.partial_reason == "not_recorded") and report.exists():
        write_report(document, report, "html", invocation.results)
    write_document(document, invocation.document)
    (invocation.results / DOCUMENT_NAME).unlink(missing_ok=True)
    means = overview.means(document)
    outputs = {
        "passed": document.verdict.status == "passed",
        "partial": document.partial,
        "partial-reason": document.partial_reason,
        "score": means.overall_score,
        "delta": means.mean_delta,
        "answer": document.base.answer if document.base else None,
        "cost-usd": document.cost_usd,
        "results-path": invocation.document,
    }
    set_outputs(environ, outputs)


def _rename_for_upload(document: ResultDocument, folder: Path) -> bool:
    """Traces are named after cases, and kept workspaces hold what an agent wrote. Returns whether a run changed."""
    for parent, folders, files in os.walk(folder, topdown=False):
        for name in filter(_REFUSED_IN_UPLOAD.search, folders + files):
            # The upload will fail and say why. That must not change the verdict.
            with suppress(OSError):
                Path(parent, name).rename(Path(parent, _uploadable_name(name)))
    moved = [run for run in all_runs(document) if _REFUSED_IN_UPLOAD.search(run.trace_path)]
    for run in moved:
        run.trace_path = _uploadable_name(run.trace_path)
        run.diff_path = run.diff_path and _uploadable_name(run.diff_path)
    return bool(moved)


def _uploadable_name(name: str) -> str:
    return _REFUSED_IN_UPLOAD.sub(lambda match: quote(match[0]), name)
