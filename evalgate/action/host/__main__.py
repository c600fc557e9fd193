"""Runs one step of action.yml."""

import os
import sys


def main(step: str) -> int:
    if sys.version_info < (3, 10):  # noqa: UP036 - this is the runner's own python3
        print("::error::evalgate needs python3 3.10 or later on the runner. Add actions/setup-python before it.")
        return 1

    from evalgate.action.host import lifecycle
    from evalgate.action.step_output import exit_code_of

    return exit_code_of(lambda: lifecycle.STEPS[step](os.environ), os.environ)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
