"""Measures evalgate beside `claude plugin eval`, and prints Markdown tables. docs/benchmark.md has the method."""

import argparse
import os
import platform
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import psutil

from benchmarks import audit, busy, comparison, month, overhead, routing
from benchmarks.programs import Failure, claude
from benchmarks.suites import LARGE, LONG, REFERENCE
from evalgate import __version__
from evalgate.sandbox.claude import claude_version

SUITES = {"reference": REFERENCE, "large": LARGE, "long": LONG}
PARTS = (*month.PARTS, *SUITES, *routing.PARTS, *audit.PARTS, "busy", *overhead.PARTS)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"Any of: {', '.join(PARTS)}. By default, all.")
    parser.add_argument("--sandbox", choices=comparison.SANDBOXES, help="Compare in this sandbox alone.")
    args = parser.parse_args()
    if unknown := [part for part in args.parts if part not in PARTS]:
        parser.error(f"{unknown[0]!r} is not a part. Choose from: {', '.join(PARTS)}.")
    print(_machine())
    try:
        with tempfile.TemporaryDirectory(prefix="evalgate-benchmark-") as folder:
            met = _run(args.parts or PARTS, [args.sandbox] if args.sandbox else comparison.SANDBOXES, Path(folder))
    except Failure as failure:
        sys.exit(f"error: {failure}")
    return 0 if met else 1


def _run(parts: Sequence[str], sandboxes: Sequence[str], folder: Path) -> bool:
    """Prints each table as soon as it is whole, and says whether every target was met."""
    tables = []
    if chosen := [part for part in parts if part in month.PARTS]:
        tables += month.measure(chosen, folder / "field")
        print(*tables, sep="\n", flush=True)
    for name in (part for part in parts if part in SUITES):
        tables.append(comparison.compare(SUITES[name], sandboxes, folder / name))
        print(tables[-1], flush=True)
    if chosen := [part for part in parts if part in routing.PARTS]:
        tables.append(routing.measure(chosen, sandboxes, folder / "routing"))
        print(tables[-1], flush=True)
    if chosen := [part for part in parts if part in audit.PARTS]:
        tables.append(audit.measure(chosen, folder / "audit"))
        print(tables[-1], flush=True)
    if "busy" in parts:
        tables.append(busy.measure(folder / "busy"))
        print(tables[-1], flush=True)
    if chosen := [part for part in parts if part in overhead.PARTS]:
        tables.append(overhead.measure(chosen, folder))
        print(tables[-1])
    return all(table.met for table in tables)


def _machine() -> str:
    return (
        f"evalgate {__version__}, Claude Code {claude_version(claude())}, Python {platform.python_version()}; "
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GB, load average {os.getloadavg()[0]:.1f} at the start.\n"
    )


if __name__ == "__main__":
    sys.exit(main())
