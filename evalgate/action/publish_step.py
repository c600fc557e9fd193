"""The container's step `publish`: the job summary, the annotations and the comment. `evalgate comment` shares it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from evalgate.action.inputs import Inputs
from evalgate.action.invocation import ARTIFACT_URL_VARIABLE, KEY_FIELD, Invocation, slug, suite_key
from evalgate.action.step_output import add_summary, post_or_warn
from evalgate.github import comment
from evalgate.github.client import Api, with_retries
from evalgate.github.connection import Connection
from evalgate.github.context import Context
from evalgate.reports.links import Links
from evalgate.reports.registry import render
from evalgate.results.document import ResultDocument
from evalgate.results.storage import read_document


def publish(inputs: Inputs, invocation: Invocation, context: Context, environ: Mapping[str, str]) -> int:
    document = read_document(invocation.document)
    destination = Destination.of_event(context, invocation.key, inputs.pull_request, environ.get(ARTIFACT_URL_VARIABLE))
    add_summary(environ, render(document, "summary", destination.links(document)))
    # The merge step reports for its shards, and a cancelled run has usually been overtaken by a newer one.
    if not (inputs["shard"] or document.signal):
        print(render(document, "annotations"), end="", flush=True)
        post_or_warn(lambda token: destination.post(Connection(context, token), document), inputs, context)
    return 0


@dataclass(frozen=True)
class Destination:
    """The pull request, commit and comment that a result belongs to.

    The pull request comes from the event or the user, and never from the document, which a fork may have written.
    """

    context: Context
    key: str
    pull_request: int | None
    pushed_commit: str | None
    artifact_url: str | None = None

    @classmethod
    def of_event(cls, context: Context, key: str, pull_request: int | None, artifact_url: str | None = None) -> Self:
        return cls(context, key, pull_request or context.pull_request, context.pushed_commit, artifact_url)

    @classmethod
    def of_followed_run(cls, context: Context, key: str, pull_request: int | None) -> Self:
        """For a `workflow_run` job, which comments for the run that it follows."""
        followed = replace(context, run_id=str(context.field("workflow_run.id")))
        return cls(followed, key, pull_request, context.field("workflow_run.head_sha"))

    def links(self, document: ResultDocument) -> Links:
        commit = self._commit(document)
        blob_url = f"{self.context.repository_url}/blob/{commit}" if commit else None
        return Links(self.artifact_url, self.context.run_url, blob_url)

    def post(self, api: Api, document: ResultDocument) -> str:
        """Creates or updates the comment, and says what it did."""
        number = self.pull_request or with_retries(lambda: self._followed_pull_request(api), comment.PERMISSION)
        if number is None:
            return "No comment was posted: no open pull request ends at the commit that the run evaluated."
        commit = self._commit(document)
        text = render(document.model_copy(update={"commit": commit or None}), "comment", self.links(document))
        return comment.post(api, comment.Comment(number, self.key, commit, text))

    def _commit(self, document: ResultDocument) -> str:
        commit = self.pushed_commit or document.commit or ""
        return commit if re.fullmatch(r"[0-9a-f]{40,64}", commit) else ""

    def _followed_pull_request(self, api: Api) -> int | None:
        """The event lists no pull request from a fork, so look for the one at the run's branch and commit."""
        source = self.context.field("workflow_run.head_repository.full_name") or self.context.repository
        head = f"{source.partition('/')[0]}:{self.context.field('workflow_run.head_branch')}"
        listed = (pull for page in api.pages("/pulls", state="open", head=head) for pull in page)
        return next((int(pull["number"]) for pull in listed if pull["head"]["sha"] == self.pushed_commit), None)


def key_of(document: ResultDocument) -> str:
    """The key of the comment that a stored result belongs in."""
    noted = getattr(document, KEY_FIELD, None)
    if not isinstance(noted, str):
        return suite_key(document.suite.path, None)
    return noted if re.fullmatch(r"\w[\w.-]{0,127}", noted, re.ASCII) else slug(noted)
