"""`evalgate comment`: posts or updates a suite's comment. It runs no plugin code and trusts nothing in the file."""

import argparse
import os
from functools import partial
from pathlib import Path

from evalgate import values
from evalgate.action.inputs import PULL_REQUEST_NUMBER
from evalgate.action.invocation import slug
from evalgate.errors import UserError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", type=Path, help="A result document.")
    parser.add_argument(
        "--pull-request",
        metavar="N",
        type=partial(values.parse, PULL_REQUEST_NUMBER, source="--pull-request"),
        help="The pull request. By default, the one of the event.",
    )
    parser.add_argument("--name", help="Keeps this comment apart from others about the same suite.")
    parser.epilog = (
        "Reads GITHUB_TOKEN, GITHUB_REPOSITORY, GITHUB_EVENT_PATH and GITHUB_API_URL. "
        "If GitHub refuses, it warns, writes the job summary and exits with 0."
    )


def execute(args: argparse.Namespace) -> int:
    from evalgate.action.publish_step import Destination, key_of
    from evalgate.action.step_output import add_summary, annotate
    from evalgate.github.client import GitHubFailed
    from evalgate.github.connection import Connection
    from evalgate.github.context import Context
    from evalgate.reports.registry import render
    from evalgate.results.storage import read_document

    document = read_document(args.file)
    if document.suite.shard:
        raise UserError(f"{args.file} holds one shard of a suite. Join the shards with `evalgate merge` first.")
    context = Context.read(os.environ)
    following = context.event_name == "workflow_run"
    locate = Destination.of_followed_run if following else Destination.of_event
    destination = locate(context, slug(args.name) if args.name else key_of(document), args.pull_request)
    if not (following or destination.pull_request):
        if not context.event_name:
            raise UserError("There is no event to take the pull request from. Name it with --pull-request.")
        print("No comment was posted: this event has no pull request.")
        return 0
    token = (os.environ.get("GITHUB_TOKEN") or os.environ.get("GH_TOKEN", "")).strip()
    if not token:
        raise UserError("GITHUB_TOKEN is not set. In a workflow, add `GITHUB_TOKEN: ${{ github.token }}` to `env`.")
    try:
        print(destination.post(Connection(context, token), document))
    except GitHubFailed as failure:
        annotate("warning", f"The comment was not posted. {failure}")
        add_summary(os.environ, render(document, "summary", destination.links(document)))
    return 0
