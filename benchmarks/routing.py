"""Routing queries beside the same prompts as cases in `claude plugin eval`, their growth, and the cost of tuning."""

import json
import random
import sys
import tempfile
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

from benchmarks.programs import EVALGATE, Failure, build_image, claude, clean_environment, timed
from benchmarks.suites import REFERENCE, prose, write_files
from benchmarks.table import Table
from benchmarks.word_model import SUBJECTS, WordModel, plugin_files, queries
from evalgate.scripted import Reply, Request, ScriptedApi, ToolUse

PARTS = ("routing", "routing-growth", "tuning")
_MODEL = ("--model", "claude-sonnet-5", "--trust-plugin")
_RUNS = 3
_MOST_OF_THE_PEERS = Fraction(1, 4)
_FEW, _MANY, _LINEAR = 50, 500, 12
# skill-creator's default loop: 20 queries, 3 runs of each, 5 rounds.
_WHOLE_RUNS, _MOST_OF_THE_LOOP = 300, Fraction(1, 5)


class _Agent(WordModel):
    """After its choice it works as the reference suite's agent does: one search, and an answer of 400 tokens."""

    def work(self, request: Request) -> Reply:
        if not any(call["name"] == "Glob" for call in request.tool_calls) and request.turn:
            return Reply(ToolUse("Glob", {"pattern": "*.md"}))
        return Reply(prose(400, random.Random()))


def measure(parts: Sequence[str], sandboxes: Sequence[str], folder: Path) -> Table:
    table = Table("Routing", ("Measure", "Cost", "Time", "Cost ratio", "Time ratio", "Targets"))
    if "docker" in sandboxes:
        with ScriptedApi(REFERENCE.script) as api:
            build_image(REFERENCE.write(folder / "warm-up"), api)
    if "routing" in parts:
        _compare(table, sandboxes, folder / "compare")
    if "routing-growth" in parts:
        _grow(table, sandboxes[0], folder / "growth")
    if "tuning" in parts:
        _tune(table, sandboxes, folder / "tuning")
    return table


def _compare(table: Table, sandboxes: Sequence[str], folder: Path) -> None:
    listed = queries(40)
    with ScriptedApi(_Agent(), first_token_seconds=1, tokens_per_second=70) as api:
        peer = _peer(api, _plugin(folder / "peer", cases=listed), _RUNS)
        table.add(f"40 cases × {_RUNS} runs, `claude plugin eval -j 8`", *_figures(peer, peer), "")
        for sandbox in sandboxes:
            for runs in _RUNS, 1:
                ours = _route(api, _plugin(folder / f"{sandbox}-{runs}", listed), sandbox, "--runs", str(runs))
                cells = (f"40 queries × {runs}, evalgate, {sandbox}", *_figures(ours, peer))
                met = all(own <= _MOST_OF_THE_PEERS * theirs for own, theirs in zip(ours, peer, strict=True))
                # Each process has paths of its own in its prompt, so a query's repeats share less of the cache.
                has_targets = runs == _RUNS and sandbox == "docker"
                table.add(*cells, "1/4, 1/4" if has_targets else "none", met=met if has_targets else None)


def _grow(table: Table, sandbox: str, folder: Path) -> None:
    with ScriptedApi(_Agent()) as api:
        few, many = (_route(api, _plugin(folder / str(size), queries(size)), sandbox) for size in (_FEW, _MANY))
    table.add(f"{_FEW} queries, {sandbox}, instant model", *_figures(few, few), "")
    met = all(large <= _LINEAR * small for large, small in zip(many, few, strict=True))
    table.add(f"{_MANY} queries, {sandbox}, instant model", *_figures(many, few), f"{_LINEAR}, {_LINEAR}", met=met)


def _tune(table: Table, sandboxes: Sequence[str], folder: Path) -> None:
    """Two of four skills have descriptions without their users' words. The loop is priced from 20 runs of the peer."""
    listed, vague = queries(20), tuple(SUBJECTS)[:2]
    with ScriptedApi(_Agent()) as api:
        loop = _peer(api, _plugin(folder / "peer", cases=listed), 1)[0] / len(listed) * _WHOLE_RUNS
    for sandbox in sandboxes:
        with ScriptedApi(_Agent(noise=0.05, seed=1)) as api:
            plugin = _plugin(folder / sandbox, listed, vague=vague)
            dollars, seconds = _evalgate(api, "tune", plugin, sandbox, "--write")
        if all((plugin / name).read_text() == text for name, text in plugin_files(vague).items()):
            raise Failure(f"Tuning in {sandbox} did not find the planted gain.")
        measure = f"Tuning 20 queries, {sandbox}, instant model; {_WHOLE_RUNS} whole runs cost ${loop:.2f}"
        cells = (f"${dollars:.3f}", f"{seconds:.1f} s", f"{dollars / loop:.3f}", "", str(_MOST_OF_THE_LOOP))
        table.add(measure, *cells, met=dollars <= _MOST_OF_THE_LOOP * loop)


def _plugin(
    folder: Path, listed: Sequence[dict] = (), *, cases: Sequence[dict] = (), vague: Sequence[str] = ()
) -> Path:
    files = plugin_files(vague) | ({"evals/routing.yaml": json.dumps({"queries": listed})} if listed else {})
    for number, query in enumerate(cases):
        check = f"input_match: {query['skill']}" if query["skill"] else "min: 0\nmax: 0"
        files[f"evals/query-{number}/prompt.md"] = f"---\nallowed_tools: [Read, Glob, Skill]\n---\n{query['prompt']}\n"
        files[f"evals/query-{number}/graders/routed.md"] = f"---\ntype: tool_used\ntool: Skill\n{check}\n---\n"
    write_files(folder, files)
    return folder


def _route(api: ScriptedApi, plugin: Path, sandbox: str, *flags: str) -> tuple[float, float]:
    """It fails unless every query goes to its skill, as every case of the peer's must pass."""
    return _evalgate(api, "run", plugin, sandbox, *flags)


def _evalgate(api: ScriptedApi, command: str, plugin: Path, sandbox: str, *flags: str) -> tuple[float, float]:
    print(f"Routing: evalgate {command}, {sandbox} {' '.join(flags)}", file=sys.stderr)
    with tempfile.TemporaryDirectory() as recordings:
        arguments = [*EVALGATE, command, plugin, "--sandbox", sandbox, "--cache-dir", recordings, *flags]
        return _billed(api, arguments, clean_environment())


def _peer(api: ScriptedApi, plugin: Path, runs: int) -> tuple[float, float]:
    print("Routing: claude plugin eval", file=sys.stderr)
    with tempfile.TemporaryDirectory() as home:
        environment = {
            "HOME": home,
            "PATH": clean_environment()["PATH"],
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }
        flags = ("-j", "8", "--no-publish", "--ablation", "none", "--runs", str(runs))
        return _billed(api, [claude(), "plugin", "eval", plugin, *flags], environment)


def _billed(api: ScriptedApi, command: list[str | Path], environment: dict[str, str]) -> tuple[float, float]:
    """Dollars and seconds."""
    api.reset()
    provider = {"ANTHROPIC_API_KEY": "scripted-model-key", "ANTHROPIC_BASE_URL": api.url}
    seconds = timed([*command, *_MODEL], environment | provider)
    return api.bill, seconds


def _figures(ours: tuple[float, float], other: tuple[float, float]) -> tuple[str, ...]:
    return f"${ours[0]:.3f}", f"{ours[1]:.1f} s", f"{ours[0] / other[0]:.3f}", f"{ours[1] / other[1]:.3f}"
