"""The result of a use of the action that could not run its suite. The runner's own steps write it too."""

import time
from typing import Any

from evalgate import __version__
from evalgate.bugs import exit_code
from evalgate.errors import Unscored, UserError


def failed_result(failure: UserError | Unscored) -> dict[str, Any]:
    """A result document without cases that gives the cause, so that the comment and the artifact can."""
    document = {
        "schemaVersion": 1,
        "evalgateVersion": __version__,
        "startedAt": time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime()),
        "cases": [],
    }
    if isinstance(failure, Unscored):
        document |= {"partial": True, "partialReason": failure.reason, "partialMessage": str(failure)}
        status, gates = "incomplete", []
    else:
        status, gates = "failed", [{"gate": "failed_to_start", "message": str(failure)}]
    return document | {"verdict": {"status": status, "exitCode": exit_code(failure), "failures": gates}}
