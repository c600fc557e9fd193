"""The steps around the action's container, in their order: prepare, evaluate, collect, publish, export and finish."""

import os
import shutil
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from evalgate.action.host import docker, fallback
from evalgate.action.host.commits import commit_variables
from evalgate.action.host.docker import remove_container, run_container
from evalgate.action.host.images import Images
from evalgate.action.host.recordings import Recordings
from evalgate.action.inputs import Deadline, Inputs, run_environment
from evalgate.action.invocation import CLAUDE_VARIABLE, Invocation, suite_key
from evalgate.action.step_output import annotate, set_outputs
from evalgate.bugs import LOG_NAME, BugLog
from evalgate.errors import Unscored, UserError
from evalgate.github.context import Context

_CONTAINER_RAN_VARIABLE = "EVALGATE_CONTAINER_RAN"
_SIGNAL_CODES = (130, 143)
_MEANINGS = {"1": "The check failed", "2": "The result is incomplete"}
# How long the container may take past the deadline, to stop its runs and write the result.
_GRACE_SECONDS = 180
_PUBLISH_SECONDS = 600


def prepare(environ: Mapping[str, str]) -> int:
    """Leaves mistakes in the inputs for the next step to name, since that one's failures reach the comment."""
    inputs, context, started = Inputs(environ), Context.read(environ), time.time()
    workspace = environ["GITHUB_WORKSPACE"]
    suite = suite_key(os.path.relpath(Path(workspace, inputs["path"]), workspace), inputs["eval-dir"])
    invocation = Invocation.create(inputs, suite, Path(environ["RUNNER_TEMP"]))
    if not inputs.dry_run:
        fallback.mark_comment_pending(inputs, invocation, context, environ)
    if context.is_enterprise_server:
        annotate(
            "notice", "GitHub Enterprise Server cannot take this upload. Upload the `results-dir` output yourself."
        )
    outputs = {
        "folder": invocation.folder,
        "started": int(started),
        "retention-days": inputs.retention_days,
        "results-dir": invocation.results,
        "artifact": invocation.artifact,
        "upload": not context.is_enterprise_server,
        "download": inputs.merging and not inputs["merge-files"] and not context.is_enterprise_server,
        "shard-pattern": invocation.shard_pattern,
        "shards": invocation.shards,
        "shard-package-pattern": invocation.shard_package_pattern,
        "shard-packages": invocation.shard_packages,
        **Recordings(inputs, invocation, context).cache_outputs(suite),
        **Images(inputs, invocation, environ).cache_outputs(context),
    }
    set_outputs(environ, outputs)
    return 0


def evaluate(environ: Mapping[str, str]) -> int:
    """Succeeds whatever the verdict, so that the job fails only once everything is published."""
    inputs, invocation = Inputs(environ), Invocation.of(environ)
    try:
        code = _evaluate(inputs, invocation, environ)
    except Exception as error:
        code = fallback.record_failure(_explained(error, inputs, invocation, environ), inputs, invocation, environ)
    set_outputs(environ, {"exit-code": code})
    return 0


def collect(environ: Mapping[str, str]) -> int:
    """A step of its own, so that what was paid for is kept even if the runner killed the step before."""
    invocation = Invocation.of(environ)
    remove_container(invocation, environ)
    set_outputs(environ, Recordings(Inputs(environ), invocation, Context.read(environ)).collect())
    return 0


def publish(environ: Mapping[str, str]) -> int:
    """Uses the container if that made the result."""
    inputs, invocation = Inputs(environ), Invocation.of(environ)
    if environ.get(_CONTAINER_RAN_VARIABLE):
        with suppress(OSError, subprocess.TimeoutExpired):
            what = Images(inputs, invocation, environ).start("publish")
            if run_container(what, invocation, environ, _PUBLISH_SECONDS) == 0:
                return 0
    fallback.publish_without_container(inputs, invocation, Context.read(environ), environ)
    return 0


def export(environ: Mapping[str, str]) -> int:
    """Comes after the comment, since it takes a while."""
    set_outputs(environ, {"exported": Images(Inputs(environ), Invocation.of(environ), environ).export()})
    return 0


def finish(environ: Mapping[str, str]) -> int:
    """Leaves only the results and what a further use in the job needs, and ends with the exit code."""
    invocation = Invocation.of(environ)
    remove_container(invocation, environ)
    for folder in (invocation.scratch, invocation.recordings, invocation.additions):
        shutil.rmtree(folder, ignore_errors=True)
    invocation.image_archive.unlink(missing_ok=True)
    code = environ["EVALGATE_EXIT_CODE"]
    if code in _MEANINGS:
        print(f"{_MEANINGS[code]} (exit code {code}). The job summary and the errors above say why.")
    # Without a code, the step that evaluates was cut off.
    return int(code or 2)


STEPS = {step.__name__: step for step in (prepare, evaluate, collect, publish, export, finish)}


def _evaluate(inputs: Inputs, invocation: Invocation, environ: Mapping[str, str]) -> int:
    context = Context.read(environ)
    if context.event_name == "pull_request_target":
        raise UserError(
            "On `pull_request_target` the action would either judge the base branch in the pull request's name, or "
            "spend your key on unreviewed code. Use `on: pull_request`."
        )
    if inputs.mistakes:
        raise inputs.mistakes[0]
    docker.require_engine(environ)
    deadline = Deadline.of(inputs, environ)
    environ = {**environ, **commit_variables(inputs, context, environ, deadline)}
    Recordings(inputs, invocation, context).gather()
    images = Images(inputs, invocation, environ)
    images.provide(deadline)
    if inputs["image"]:
        docker.pull_if_missing(inputs["image"], environ, deadline)
    if inputs["claude-version"] and not inputs.merging:
        environ = {**environ, CLAUDE_VARIABLE: str(images.provide_claude(deadline))}
    set_outputs(environ, {"images-are-new": images.is_new})
    status = run_container(images.start("evaluate"), invocation, environ, deadline.seconds_left + _GRACE_SECONDS)
    # A dry run has no result, and neither has a shard that could not start.
    has_verdict = invocation.document.exists() or (inputs.dry_run if status == 0 else bool(inputs["shard"]))
    if status not in _SIGNAL_CODES and not (status in (0, 1, 2) and has_verdict):
        raise Unscored("sandbox_error", docker.explain_exit_status(status))
    set_outputs(environ, {"container-ran": True})
    return status


def _explained(
    error: Exception, inputs: Inputs, invocation: Invocation, environ: Mapping[str, str]
) -> UserError | Unscored:
    if isinstance(error, subprocess.TimeoutExpired):
        late = f"`{' '.join(error.cmd[:2])}` had not ended by the deadline."
        return Unscored("deadline", f"{late} Run the job again, or raise `deadline-minutes`.")
    return BugLog(run_environment(inputs, environ), invocation.results / LOG_NAME).explain(error)
