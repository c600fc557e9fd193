"""The action's way to post its comment: a failure to post is a warning, and never changes the exit code."""

from collections.abc import Callable

from evalgate.action.plan import Inputs
from evalgate.action.steps import annotate
from evalgate.github.client import GitHubFailed
from evalgate.github.context import Context


def post_or_warn(post: Callable[[str], str], inputs: Inputs, context: Context) -> None:
    """`post` takes the token, and says what it did. The merge step speaks for its shards."""
    if inputs["shard"] or not (inputs.comment and (inputs.pull_request or context.pull_request)):
        return
    if not inputs["github-token"]:
        annotate(
            "warning", "The comment was not posted: `github-token` is empty. Leave it out, or set `comment: false`."
        )
        return
    try:
        print(post(inputs["github-token"]))
    except GitHubFailed as failure:
        if failure.forbidden and context.secrets_withheld:
            annotate("notice", "Runs for forks and Dependabot may not comment. The report is in the job summary.")
        else:
            annotate("warning", f"The comment was not posted; the report is in the job summary. {failure}")
