"""The action's container starts here: `evaluate` runs or merges the suite, and `publish` reports on it."""

import os
import sys
from collections.abc import Mapping

from evalgate.action.evaluate_step import run_and_record
from evalgate.action.inputs import Inputs, run_environment
from evalgate.action.invocation import Invocation
from evalgate.action.publish_step import publish
from evalgate.action.step_output import exit_code_of
from evalgate.github.context import Context


def main(step: str, environ: Mapping[str, str]) -> int:
    inputs, perform = Inputs(environ), {"evaluate": run_and_record, "publish": publish}[step]
    environ = run_environment(inputs, environ)
    return exit_code_of(lambda: perform(inputs, Invocation.of(environ), Context.read(environ), environ), environ)


if __name__ == "__main__":
    # Both streams end in the job's log. As one they stay in order there, and the table repeats no warning.
    os.dup2(sys.stdout.fileno(), sys.stderr.fileno())
    sys.exit(main(sys.argv[1], os.environ))
