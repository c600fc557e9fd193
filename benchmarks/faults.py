"""A seeded fault campaign: `python -m benchmarks.faults`. docs/benchmark.md has the method."""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.suites import spin, write_files
from evalgate.scripted import Fault, Reply, Request, ScriptedApi, Thinking, ToolUse

_TIMEOUT_SECONDS = 8
_GRADERS = [
    {"name": "right", "type": "regex", "pattern": "^right"},
    {"name": "judged", "type": "llm", "criteria": "It is right.", "weight": 2},
    # An empty reply would pass this one, and so show up as a wrong score.
    {"name": "not-wrong", "type": "regex", "pattern": "wrong", "match": "not_contains", "weight": 4},
    {"name": "two-looks", "type": "tool_used", "tool": "Glob", "min": 2, "max": 2, "weight": 8},
    {"name": "hook-finished", "type": "file_exists", "path": "checked", "weight": 16},
]
_COMMAND_GRADER = {"name": "tests", "type": "command", "run": spin(0.5), "timeout_seconds": 2, "weight": 32}
_HOOK = {"type": "command", "command": f"test -e checked || {{ {spin(0.4)}; touch checked; }}", "timeout": 3}
_BUSY_PROCESSES_PER_PROCESSOR, _STARVED_SECONDS = 5, 60

# Something that happens to the machine while this process runs the suite.
Disturbance = Callable[[subprocess.Popen[str]], AbstractContextManager[object]]


@dataclass
class Tally:
    runs: int = 0
    requests: int = 0
    faults: Counter[str] = field(default_factory=Counter)
    whole_suites: int = 0
    partial_suites: int = 0
    unscored_runs: Counter[str] = field(default_factory=Counter)
    # How the second pass, with the faults gone, came by its runs.
    sources_afterwards: Counter[str] = field(default_factory=Counter)
    false_results: list[str] = field(default_factory=list)


def answer(request: Request, **timing: Any) -> Reply:
    """Depends on the request alone, so that every fault-free run of a case and arm is the same."""
    if not request.is_agent:
        verdict = "PASS" if "right, at length" in request.text else "FAIL"
        return Reply(f"It is what it says.\nVERDICT: {verdict}", **timing)
    look = ToolUse("Glob", {"pattern": "*.md"})
    if request.prompt == "Look around.":
        return Reply(look if request.turn == 0 else "Nothing is there.", **timing)
    traits = zlib.crc32(f"{request.prompt} {'faults:help' in request.text}".encode())
    delegation = ToolUse("Agent", {"description": "Look", "prompt": "Look around.", "run_in_background": False})
    if request.turn < 2:
        return Reply(Thinking("Look first."), delegation if request.turn and traits % 3 == 0 else look, **timing)
    return Reply(("right" if traits & 8 else "wrong") + ", at length" * 10, **timing)


def faulty(request: Request, chance: random.Random, tally: Tally, *, slow: bool) -> Reply | Fault:
    tally.requests += 1
    reply = answer(request)
    if chance.random() >= 1 / 3:
        return reply
    # Each with its weight. The rare ones cost a run its score, or take long.
    seconds = chance.choice([1.2 * _TIMEOUT_SECONDS, 600]) if request.is_agent else 1.2 * _TIMEOUT_SECONDS
    kinds: dict[str, tuple[float, Reply | Fault]] = {
        "429": (1, Fault(429, headers={"retry-after": "0.2"})),
        "529": (1, Fault(529)),
        "5xx": (1, Fault(chance.choice([500, 502, 503, 504]))),
        "dropped": (1, Fault.drop()),
        "dropped in mid-stream": (1, Fault.drop_midstream(reply, chance.randint(1, 12))),
        "error in mid-stream": (1, Fault.error_midstream(reply, chance.randint(1, 12))),
        "silence": (0.4 * slow, answer(request, delay=seconds)),
        "stall": (0.4 * slow, answer(request, stall=seconds, stall_after_tokens=chance.randint(0, 3))),
        "proxy error": (0.04, Fault(chance.choice([413, 405, 431]), "proxy_error", "The proxy refuses this.")),
        "refused request": (0.02, Fault(400, message="This field is not allowed here.")),
        "judge's refusal": (0.1 * (not request.is_agent), Reply(stop_reason="refusal")),
    }
    (kind,) = chance.choices(list(kinds), [weight for weight, _ in kinds.values()])
    tally.faults[kind] += 1
    return kinds[kind][1]


@contextmanager
def starvation(_: subprocess.Popen[str]) -> Iterator[None]:
    count = _BUSY_PROCESSES_PER_PROCESSOR * (os.cpu_count() or 1)
    # Each ends by itself if the campaign is killed. Sessions of their own keep the kernel from treating them as one.
    wanted = f"os.getppid() == {os.getpid()} and time.time() < {time.time() + _STARVED_SECONDS}"
    loop = f"import os, time\nwhile {wanted}: sum(range(100000))"
    burners = [subprocess.Popen([sys.executable, "-c", loop], start_new_session=True) for _ in range(count)]
    try:
        yield
    finally:
        for burner in burners:
            burner.kill()
            burner.wait()


@contextmanager
def suspension(process: subprocess.Popen[str]) -> Iterator[None]:
    """Ctrl-Z for longer than the timeout, twice."""
    over = threading.Event()

    def stop_and_resume() -> None:
        for _ in range(2):
            over.wait(5)
            process.send_signal(signal.SIGSTOP)
            over.wait(1.5 * _TIMEOUT_SECONDS)
            process.send_signal(signal.SIGCONT)

    threading.Thread(target=stop_and_resume, daemon=True).start()
    try:
        yield
    finally:
        over.set()


def write_suite(plugin: Path, cases: int) -> None:
    files = {
        ".claude-plugin/plugin.json": '{"name": "faults"}',
        "skills/help/SKILL.md": "---\nname: help\ndescription: Helps.\n---\nHelp.",
        "hooks/hooks.json": json.dumps({"hooks": {"PreToolUse": [{"hooks": [_HOOK]}]}}),
    }
    for index in range(cases):
        graders = [*_GRADERS, _COMMAND_GRADER] if index == 2 else _GRADERS
        execution = {"prompt": f"Do task {index}.", "timeout_seconds": _TIMEOUT_SECONDS}
        case = {"schema_version": "1.1", "name": f"case-{index}", "graders": graders, "execution": execution}
        files[f"evals/{index}/case.yaml"] = json.dumps(case)
    write_files(plugin, files)


def run_suite(
    plugin: Path, api: ScriptedApi, *flags: str, disturbance: Disturbance = nullcontext
) -> tuple[int, dict[str, Any]]:
    environment = {name: os.environ[name] for name in ("PATH", "DOCKER_HOST") if name in os.environ}
    environment |= {"HOME": str(plugin.parent), "ANTHROPIC_API_KEY": "scripted", "ANTHROPIC_BASE_URL": api.url}
    options = "--trust-plugin --scaffold --model claude-sonnet-5 --judge-model claude-haiku-4-5 --json"
    argv = [sys.executable, "-m", "evalgate", "run", str(plugin), *flags, *options.split()]
    pipe = subprocess.PIPE
    with subprocess.Popen(argv, env=environment, stdout=pipe, stderr=pipe, text=True) as process, disturbance(process):
        stdout, stderr = process.communicate()
    if not stdout:
        raise RuntimeError(stderr)
    return process.returncode, json.loads(stdout)


def runs_of(document: dict[str, Any]) -> dict[tuple[str, str, int], dict[str, Any]]:
    arms = ((case["name"], arm, runs) for case in document["cases"] for arm, runs in case["arms"].items())
    return {(name, arm, repeat): run for name, arm, runs in arms for repeat, run in enumerate(runs)}


def falsehoods(code: int, document: dict[str, Any], sound_code: int, sound: dict[str, Any]) -> Iterator[str]:
    runs = runs_of(document)
    unscored = {key for key, run in runs.items() if run["score"] is None}
    for key, expected in runs_of(sound).items():
        seen = [(run["score"], run["error"], run["pluginFaults"]) for run in (runs[key], expected)]
        if key not in unscored and seen[0] != seen[1]:
            yield f"{key} gave {seen[0]} and not {seen[1]}"
    for case in document["cases"]:
        if "delta" in case["aggregates"] and any(key[0] == case["name"] for key in unscored):
            yield f"{case['name']} has a Δ and unscored runs"
    if (code, document["partial"]) != ((2, True) if unscored else (sound_code, False)):
        yield f"exit {code} with {len(unscored)} unscored runs"


def campaign(
    disturbances: Sequence[Disturbance | None], cases: int, runs: int, sandbox: str, seed: int, *, slow: bool
) -> Tally:
    """Runs the suite once for each disturbance. Only with `slow` does the provider also fall silent and stall."""
    tally, chance = Tally(), random.Random(seed)
    with tempfile.TemporaryDirectory() as folder, ScriptedApi(answer) as api:
        plugin = Path(folder, "plugin")
        write_suite(plugin, cases)
        flags = ("--sandbox", sandbox, "--runs", str(runs))
        sound = run_suite(plugin, api, *flags, "--cache", "off")
        for number, disturbance in enumerate(disturbances):
            own = (*flags, "--cache-dir", str(Path(folder, f"recordings-{number}")))
            # Every fourth suite gives up almost at once, so that outages are tried too.
            patience = ("--outage-seconds", "0.3" if number % 4 == 3 else "600")
            api.script = lambda request: faulty(request, chance, tally, slow=slow)
            code, document = run_suite(plugin, api, *own, *patience, disturbance=disturbance or nullcontext)
            tally.false_results += [f"suite {number}: {text}" for text in falsehoods(code, document, *sound)]
            outcome = document.get("partialReason", "whole")
            print(f"Suite {number}: {outcome}, {document['durationSeconds']} s", file=sys.stderr)
            tally.runs += len(runs_of(document))
            tally.unscored_runs.update(filter(None, (run.get("unscoredReason") for run in runs_of(document).values())))
            tally.partial_suites += document["partial"]
            tally.whole_suites += not document["partial"]
            api.script = answer
            code, document = run_suite(plugin, api, *own)
            wrong = [*falsehoods(code, document, *sound), *(["it is partial"] if document["partial"] else [])]
            tally.false_results += [f"suite {number}, with the faults gone: {text}" for text in wrong]
            tally.sources_afterwards.update(run["source"] for run in runs_of(document).values())
    return tally


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suites", type=int, default=12)
    parser.add_argument("--sandbox", default="docker")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    disturbances = [(starvation, suspension, None)[number % 3] for number in range(args.suites)]
    tally = campaign(disturbances, cases=7, runs=3, sandbox=args.sandbox, seed=args.seed, slow=True)
    print(f"{tally.runs} runs; {tally.faults.total()} of {tally.requests} requests met a fault: {dict(tally.faults)}")
    print(f"{tally.whole_suites} suites whole, {tally.partial_suites} partial; unscored: {dict(tally.unscored_runs)}")
    print(f"With the faults gone: {dict(tally.sources_afterwards)}")
    print(f"{len(tally.false_results)} false results", *tally.false_results, sep="\n")
    return bool(tally.false_results)


if __name__ == "__main__":
    sys.exit(main())
