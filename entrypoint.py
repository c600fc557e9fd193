"""The action's container starts here: `evaluate` runs or merges the suite, and `publish` reports on it."""

import os
import sys
from collections.abc import Mapping
from dataclasses import replace

from evalgate.action import publishing
from evalgate.action.earlier import with_earlier_results
from evalgate.action.inputs import is_keyless, read_settings, run_environment
from evalgate.action.merging import merge_shards
from evalgate.action.plan import Deadline, Inputs, Plan
from evalgate.action.publishing import publish
from evalgate.action.steps import exit_code_of, failed_result
from evalgate.bugs import LOG_NAME, BugLog, logging_bugs
from evalgate.console import Progress, evaluate, present
from evalgate.github.context import Context
from evalgate.results.document import ResultDocument
from evalgate.text import inert


def run(inputs: Inputs, plan: Plan, context: Context, environ: Mapping[str, str]) -> int:
    try:
        document = _result(inputs, plan, context, environ)
    except Exception as error:
        # The merge step will name this shard as missing.
        if inputs["shard"]:
            raise
        failure = BugLog(environ, plan.results / LOG_NAME).explain(error)
        print(f"error: {inert(str(failure))}", file=sys.stderr)
        document = ResultDocument.model_validate(failed_result(failure))
    if document is None:
        return 0
    document.commit = document.commit or context.pushed_commit or context.sha
    publishing.record(document, plan, environ)
    return document.verdict.exit_code


def _result(inputs: Inputs, plan: Plan, context: Context, environ: Mapping[str, str]) -> ResultDocument | None:
    """None after a dry run."""
    settings = with_earlier_results(read_settings(inputs, plan, context, environ), inputs, plan, context)
    if inputs.merging:
        document = merge_shards(inputs, plan, settings, environ)
        # The shards may have checked out another commit than the branch's.
        settings = settings if inputs["history"] or document.commit == context.sha else replace(settings, history=None)
        with logging_bugs(environ, plan.results / LOG_NAME):
            present(document, plan.results, settings, Progress())
    else:
        used = Deadline.of(inputs, environ).seconds_used
        if not (evaluated := evaluate(settings, environ, commit=context.pushed_commit, seconds_used=used)):
            return None
        document = evaluated
    if is_keyless(context, environ):
        publishing.settle_keyless(document, pass_unevaluated=inputs.pass_unevaluated)
    return document


def main(step: str, environ: Mapping[str, str]) -> int:
    inputs, perform = Inputs(environ), {"evaluate": run, "publish": publish}[step]
    environ = run_environment(inputs, environ)
    return exit_code_of(lambda: perform(inputs, Plan.of(environ), Context.read(environ), environ), environ)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], os.environ))
