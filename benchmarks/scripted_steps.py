"""How long a suite of scripted cases takes: `python -m benchmarks.scripted_steps [--sandbox docker] [--cases 100]`."""

import argparse
import json
import resource
import tempfile
from pathlib import Path

from benchmarks.programs import EVALGATE, clean_environment, timed

_GUARD = "if grep -q '[.]env'; then echo 'Hands off.' >&2; exit 2; fi"


def write_plugin(folder: Path, cases: int) -> None:
    """A guard hook, and cases that each make a call that it refuses and one that it allows."""
    hooks = {"PreToolUse": [{"matcher": "Write", "hooks": [{"type": "command", "command": _GUARD}]}]}
    files: dict[str, object] = {".claude-plugin/plugin.json": {"name": "guard"}, "hooks/hooks.json": {"hooks": hooks}}
    for number in range(cases):
        paths = {"denied": f"{number}.env", "ok": f"{number}.txt"}
        steps = [{"tool": "Write", "input": {"file_path": path, "content": "x"}} for path in paths.values()]
        graders = [{"name": outcome, "type": "tool_used", "tool": "Write", "outcome": outcome} for outcome in paths]
        case = {"schema_version": "1.1", "name": f"case-{number}", "agent": {"steps": steps}, "graders": graders}
        files[f"evals/case-{number}/case.yaml"] = case
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sandbox", choices=("process", "docker"), default="process")
    parser.add_argument("--cases", type=int, default=100)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_plugin(Path(folder), args.cases)
        flags = "--sandbox", args.sandbox, "--trust-plugin", "--cache", "off", "--allow-tools", "Write"
        seconds = timed([*EVALGATE, "run", folder, *flags], clean_environment())
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    processor = f"{used.ru_utime + used.ru_stime:.1f} s of processor time outside containers"
    print(f"{args.cases} scripted cases, {args.sandbox} sandbox: {seconds:.1f} s, and {processor}.")


if __name__ == "__main__":
    main()
