"""A suite that needs far more processor time than the machine has, by default and at each fixed concurrency."""

import json
import os
import sys
from pathlib import Path

from benchmarks.programs import run_evalgate
from benchmarks.suites import spin, write_files
from benchmarks.table import Table
from evalgate.scripted import Reply, Request, ScriptedApi, ToolUse

_MOST_RATIO = 1.3
_CASE = {
    "schema_version": "1.1",
    "runs": 3,
    "execution": {"prompt": "Run the tests.", "allowed_tools": ["Bash"], "timeout_seconds": 60},
    "graders": [{"name": "passed", "type": "regex", "pattern": "^passed$"}],
}


def _script(request: Request) -> Reply:
    if request.turn == 0:
        return Reply(ToolUse("Bash", {"command": f"{spin(8)} && echo passed"}))
    return Reply(request.tool_results[-1].strip())


def measure(folder: Path) -> Table:
    """Each program exits with 0 only if every run passed."""
    processors = os.cpu_count() or 1
    cases = {f"evals/{n}/case.yaml": json.dumps(_CASE | {"name": f"case-{n}"}) for n in range(2 * processors)}
    write_files(folder / "plugin", {".claude-plugin/plugin.json": '{"name": "busy"}', **cases})
    seconds = {}
    with ScriptedApi(_script, first_token_seconds=1, tokens_per_second=70) as api:
        for flags in [(), *(("-j", str(processors * factor)) for factor in (1, 2, 3))]:
            print(f"A busy machine: {' '.join(flags) or 'default'}", file=sys.stderr)
            outcome = run_evalgate(folder / "plugin", api, "docker", folder / "recordings", "--cache", "off", *flags)
            seconds[flags] = outcome.seconds
    default, best = seconds.pop(()), min(seconds.values())
    table = Table("A busy machine", ("Concurrency", "Time", "Ratio to the best fixed", "Target"))
    table.add(
        "Default", f"{default:.1f} s", f"{default / best:.2f}", f"{_MOST_RATIO}", met=default <= _MOST_RATIO * best
    )
    for flags, taken in seconds.items():
        table.add(f"`{' '.join(flags)}`", f"{taken:.1f} s", f"{taken / best:.2f}", "")
    return table
