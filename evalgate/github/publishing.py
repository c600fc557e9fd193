"""The action's last words: the job summary, the annotations and the comment."""

from collections.abc import Mapping

from evalgate.github.commenting import post_or_warn
from evalgate.github.connection import Connection
from evalgate.github.context import Context
from evalgate.github.destination import Destination
from evalgate.github.plan import ARTIFACT_URL_VARIABLE, Inputs, Plan
from evalgate.github.steps import add_summary
from evalgate.reports.formats import render
from evalgate.results.storage import read_document


def publish(inputs: Inputs, plan: Plan, context: Context, environ: Mapping[str, str]) -> int:
    document = read_document(plan.document)
    destination = Destination.of_event(context, plan.key, inputs.pull_request, environ.get(ARTIFACT_URL_VARIABLE))
    add_summary(environ, render(document, "summary", destination.links(document)))
    # The merge step speaks for its shards, and a cancelled run has usually been overtaken by a newer one.
    if not (inputs["shard"] or document.signal):
        print(render(document, "annotations"), end="", flush=True)
        post_or_warn(lambda token: destination.post(Connection(context, token), document), inputs, context)
    return 0
