"""What the runner reports by itself, while there is no result or when the container cannot report one."""

import json
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from evalgate.action.host.connection import UrllibConnection
from evalgate.action.inputs import Inputs
from evalgate.action.invocation import ARTIFACT_URL_VARIABLE, KEY_FIELD, Invocation
from evalgate.action.step_output import add_summary, annotate, failed_result, post_or_warn, set_outputs
from evalgate.bugs import LOG_NAME, exit_code
from evalgate.errors import Unscored, UserError
from evalgate.git import ask_git
from evalgate.github import comment
from evalgate.github.client import GitHubFailed
from evalgate.github.context import Context
from evalgate.reports import gfm

_ICONS = {"passed": "✅", "failed": "❌", "incomplete": "⚠️"}


def mark_comment_pending(inputs: Inputs, invocation: Invocation, context: Context, environ: Mapping[str, str]) -> None:
    """Replaces an earlier commit's comment at the start, since a step that times out never gets to update it."""
    if not (inputs.comment and inputs["github-token"] and (inputs.pull_request or context.pull_request)):
        return
    text = (
        f"### ⏳ No result yet\n\n{gfm.link('This run', context.run_url)} evaluates the newest commit. "
        "If it has ended, it was cancelled or timed out, so run it again.\n"
    )
    # A token that may not comment is named later, when there is a result to post.
    with suppress(GitHubFailed):
        api = UrllibConnection(context, inputs["github-token"])
        comment.replace_outdated(api, _comment(text, inputs, invocation, context, environ))


def record_failure(
    error: UserError | Unscored, inputs: Inputs, invocation: Invocation, environ: Mapping[str, str]
) -> int:
    """Writes a result that gives the cause, in place of whatever a run left behind. Returns the exit code."""
    annotate("error", str(error))
    # A run that was killed did not get to withhold its private traces.
    for left in invocation.results.iterdir():
        if left.name != LOG_NAME:
            shutil.rmtree(left) if left.is_dir() else left.unlink()
    if isinstance(error, Unscored):
        set_outputs(environ, {"partial": True, "partial-reason": error.reason})
    # The merge step will name a shard without a result as missing.
    if not inputs["shard"]:
        origin = {"commit": _commit(Context.read(environ), environ) or None, KEY_FIELD: invocation.key}
        invocation.document.write_text(json.dumps(failed_result(error) | origin, indent=2), encoding="utf-8")
        set_outputs(environ, {"results-path": invocation.document})
    return exit_code(error)


def publish_without_container(
    inputs: Inputs, invocation: Invocation, context: Context, environ: Mapping[str, str]
) -> None:
    """The verdict and its cause, without the table, as the job summary and as the comment."""
    document = json.loads(invocation.document.read_bytes())
    verdict = document["verdict"]
    causes = [document.get("partialMessage"), *(failure["message"] for failure in verdict["failures"])]
    lines = [f"### {_ICONS[verdict['status']]} {verdict['status'].capitalize()}"]
    if document["cases"]:
        causes.append("The report could not be rendered. The run's log says why, and its artifact has the result.")
    else:
        lines[0] += ": no case ran"
    links = {"Results": environ.get(ARTIFACT_URL_VARIABLE), "Workflow run": context.run_url}
    lines += [gfm.text(cause, 1000) for cause in causes if cause]
    lines.append(" · ".join(gfm.link(label, url) for label, url in links.items() if url))
    text = "\n\n".join(lines) + "\n"
    add_summary(environ, text)

    def post(token: str) -> str:
        return comment.post(UrllibConnection(context, token), _comment(text, inputs, invocation, context, environ))

    if not document.get("signal"):
        post_or_warn(post, inputs, context)


def _comment(
    text: str, inputs: Inputs, invocation: Invocation, context: Context, environ: Mapping[str, str]
) -> comment.Comment:
    number = inputs.pull_request or context.pull_request
    assert number
    return comment.Comment(number, invocation.key, _commit(context, environ), text)


def _commit(context: Context, environ: Mapping[str, str]) -> str:
    return context.pushed_commit or ask_git(Path(environ["GITHUB_WORKSPACE"]), "rev-parse", "--verify", "HEAD")
