"""Runs evalgate and `claude plugin eval` as a user would, from the command line, and times them."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from evalgate.sandbox.claude import find_claude
from evalgate.scripted import ScriptedApi

EVALGATE = (sys.executable, "-m", "evalgate")
MODELS = ("--model", "claude-sonnet-5", "--judge-model", "claude-haiku-4-5")
# The rest of the environment stays, since Docker may need it.
_OWN_SETTINGS = ("ANTHROPIC_", "CLAUDE_", "EVAL_", "EVALGATE_")
# Sets evalgate's own clock back, so that its recordings and its scaffolds' commits have aged by a later run.
_IN_THE_PAST = """import runpy, time
now = time.time
time.time = lambda: now() - {}
runpy.run_module("evalgate", run_name="__main__")"""

Watcher = Callable[[subprocess.Popen[bytes]], object]


class Failure(Exception):
    """A program failed or gave a wrong result, so its figures would mean nothing."""


@dataclass(frozen=True)
class Outcome:
    seconds: float
    dollars: float
    # case -> its scores with and without the plugin
    scores: dict[str, tuple[float, float]]


def claude() -> Path:
    return find_claude(None)


def clean_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith(_OWN_SETTINGS)}


def timed(
    command: Sequence[str | Path], environment: Mapping[str, str], watch: Watcher = subprocess.Popen.wait
) -> float:
    """Seconds from start to exit. `watch` returns once the process has ended."""
    with tempfile.TemporaryFile() as log:
        started = time.perf_counter()
        with subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process:
            watch(process)
        seconds = time.perf_counter() - started
        if process.returncode:
            log.seek(0)
            output = log.read().decode(errors="replace")[-3000:]
            raise Failure(f"{' '.join(map(str, command))} exited with {process.returncode}:\n{output}")
    return seconds


def run_peer(plugin: Path, api: ScriptedApi, *flags: str) -> Outcome:
    with tempfile.TemporaryDirectory() as home:
        environment = {"HOME": home, "PATH": os.environ["PATH"], "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
        return _run_suite([claude(), "plugin", "eval", plugin, "-j", "8", "--no-publish", *flags], environment, api)


def run_evalgate(
    plugin: Path,
    api: ScriptedApi,
    sandbox: str,
    recordings: Path,
    *flags: str,
    watch: Watcher = subprocess.Popen.wait,
    seconds_ago: int = 0,
) -> Outcome:
    return _run_suite(_command(plugin, sandbox, recordings, flags, seconds_ago), clean_environment(), api, watch)


def estimate(plugin: Path, api: ScriptedApi, recordings: Path, *flags: str, seconds_ago: int = 0) -> float:
    """The dollars that --dry-run predicts, in containers."""
    command = _command(plugin, "docker", recordings, [*flags, *MODELS, "--dry-run"], seconds_ago)
    printed = subprocess.check_output(
        command, env=clean_environment() | provider(api), stderr=subprocess.STDOUT, text=True
    )
    return float(re.findall(r"About \$(\d+\.\d+)", printed)[0])


def _command(plugin: Path, sandbox: str, recordings: Path, flags: Sequence[str], seconds_ago: int) -> list[str | Path]:
    program = (sys.executable, "-c", _IN_THE_PAST.format(seconds_ago)) if seconds_ago else EVALGATE
    return [*program, "run", plugin, "--sandbox", sandbox, "--cache-dir", recordings, *flags]


def provider(api: ScriptedApi) -> dict[str, str]:
    return {"ANTHROPIC_API_KEY": "scripted-model-key", "ANTHROPIC_BASE_URL": api.url}


def build_image(plugin: Path, api: ScriptedApi) -> None:
    """Runs one case and records nothing, so that the first timed run finds the image built."""
    with tempfile.TemporaryDirectory() as recordings:
        run_evalgate(plugin, api, "docker", Path(recordings), "--cache", "off", "--case", "topic-0", "--runs", "1")


def _run_suite(
    command: list[str | Path], environment: dict[str, str], api: ScriptedApi, watch: Watcher = subprocess.Popen.wait
) -> Outcome:
    api.reset()
    environment = environment | provider(api)
    with tempfile.TemporaryDirectory() as results:
        seconds = timed([*command, *MODELS, "--trust-plugin", "--output-dir", results], environment, watch)
        cases = json.loads(Path(results, "aggregate-result.json").read_bytes())["cases"]
    scores = {case["name"]: (case["aggregates"]["score"], case["aggregates"]["scoreWithout"]) for case in cases}
    return Outcome(seconds, api.bill, scores)
