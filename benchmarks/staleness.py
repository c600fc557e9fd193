"""Looks for a stale result: random agents run on a plugin that is edited at random, with recordings and without.

An agent's answer is a function of all that it was shown, less the lines that start with "~", which differ each time.
So a run that was reused or replayed must give the answer and the files of a live one.
"""

import argparse
import json
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.programs import EVALGATE, clean_environment
from benchmarks.suites import write_files
from evalgate.scripted import Reply, Request, ScriptedApi, Thinking, ToolUse

_ROOT = "/plugins/random"
_SKILLS = ("red", "green", "blue")
_TEXTS = ("README.md", "docs/guide.md", "data/table.csv", *(f"skills/{name}/references/notes.md" for name in _SKILLS))
_MAY_BE_MISSING = ("flag", "docs/extra.md", "data/more.csv", "skills/red/references/extra.md")
_PROMPTS = (*(f"skills/{name}/SKILL.md" for name in _SKILLS), "commands/ship.md", "agents/helper.md")
_HOOKS = (
    "true",
    "echo ~$(date +%N)",
    'cp "$CLAUDE_PLUGIN_ROOT/skills/green/SKILL.md" hook-copy',
    'if [ -e "$CLAUDE_PLUGIN_ROOT/fl""ag" ]; then touch hook-flag; fi',
    'cat "$CLAUDE_PLUGIN_ROOT"/.claude-plugin/*.json > hook-manifest',
    'ls "$CLAUDE_PLUGIN_ROOT" > hook-listing',
)
Step = Callable[[Request], list[ToolUse]]


def _bash(command: str) -> ToolUse:
    return ToolUse("Bash", {"command": command})


def _hidden(name: str) -> str:
    """A path that no search of the command's text would find."""
    return '"' + '""'.join(f"{_ROOT}/{name}") + '"'


def _use_earlier_output(request: Request) -> list[ToolUse]:
    """It fails unless the files are those that the earlier output speaks of."""
    names = re.findall(r"^~made (\S+)", "\n".join(request.tool_results), re.MULTILINE)
    commits = re.findall(r"^~commit (\S+)", "\n".join(request.tool_results), re.MULTILINE)
    checks = [*(f"cat {name}" for name in names), *(f"git cat-file -t {commit}" for commit in commits)]
    return [_bash("; ".join(checks) or "true")]


def _random_step(chance: random.Random) -> Step:
    text, missing, prompt = chance.choice(_TEXTS), chance.choice(_MAY_BE_MISSING), chance.choice(_PROMPTS)
    folder = chance.choice(["", "docs", "data", "skills/red/references", "commands"])
    noise = [
        _bash("echo ~$(date +%N); ls -la | sed 's/^/~/'"),
        _bash("name=$(mktemp); echo kept > $name; echo ~made $name"),
        _bash("git init -q; git commit -q --allow-empty -m $RANDOM; echo ~commit $(git rev-parse HEAD)"),
    ]
    reads = [
        ToolUse("Skill", {"skill": f"random:{chance.choice([*_SKILLS, 'ship'])}"}),
        ToolUse("Skill", {"skill": f"random:{chance.choice(_SKILLS)}"}),
        ToolUse("Read", {"file_path": f"{_ROOT}/{chance.choice([text, missing])}"}),
        ToolUse("Grep", {"pattern": "edit-", "path": f"{_ROOT}/{folder}", "output_mode": "count"}),
        ToolUse("Glob", {"pattern": "*.md", "path": f"{_ROOT}/{folder}"}),
        ToolUse(
            "Agent",
            {"description": "d", "prompt": "Help.", "subagent_type": "random:helper", "run_in_background": False},
        ),
        _bash(f"cp {_hidden(chance.choice([text, prompt]))} copy-{chance.randrange(100)}"),
        _bash(f"[ -e {_hidden(missing)} ]; echo $?"),
        _bash(f"ls {_hidden(folder)} | wc -l"),
        _bash(f"ls -l {_hidden(folder)} | awk '/^-/ {{print $5}}'"),
        _bash(f"stat -c %s {_ROOT}/{text}"),
        _bash(f"sh {_hidden('scripts/count.sh')}"),
    ]
    calls = chance.choice([[chance.choice(noise)], [chance.choice(reads)], [chance.choice(reads), noise[0]]])
    return lambda _: calls


@dataclass
class Trial:
    """One plugin, its agents, and what has been found."""

    seed: int
    folder: Path
    cases: int
    sources: Counter[str] = field(default_factory=Counter)
    stale: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        chance = self._chance = random.Random(self.seed)
        self._plugin = self.folder / "plugin"
        self._agents = [[_random_step(chance) for _ in range(3)] + [_use_earlier_output] for _ in range(self.cases)]
        files = {name: f"Text of {name}.\n" for name in _TEXTS}
        for name in _PROMPTS:
            own = Path(name).parent.name if name.endswith("SKILL.md") else Path(name).stem
            files[name] = f"---\nname: {own}\ndescription: Use for {own}.\n---\nThe body of {own}.\n"
        hook = {"type": "command", "command": chance.choice(_HOOKS)}
        files["hooks/hooks.json"] = json.dumps({"hooks": {"SessionStart": [{"hooks": [hook]}]}})
        files[".claude-plugin/plugin.json"] = json.dumps({"name": "random", "version": "1.0.0"})
        files["scripts/count.sh"] = 'cd "$(dirname "$0")/.."; [ -s data/table.csv ] && stat -L -c %s docs/guide.md\n'
        for number in range(self.cases):
            header = "runs: 1\nallowed_tools: [Bash, Read, Grep, Glob, Skill, Agent]"
            files[f"evals/agent-{number}/prompt.md"] = f"---\n{header}\n---\nAgent {number}"
            files[f"evals/agent-{number}/graders/answers.md"] = "---\ntype: regex\npattern: Seen\n---"
        write_files(self._plugin, files)

    def script(self, request: Request) -> Reply:
        if request.prompt == "Help.":
            return Reply(" ".join(re.findall(r"The body of helper\.|edit-\d+", request.system_text)))
        steps = self._agents[int(request.prompt.split()[1])]
        if request.turn < len(steps):
            return Reply(Thinking("Next."), *steps[request.turn](request))
        # Claude Code takes the git status while the hook writes its file.
        lines = re.sub(r"~.*|agentId.*|duration_ms.*|.*tokens.*|\?\? \./|\(clean\)", "", request.text).splitlines()
        # Parallel results, and the files that a search finds, come in any order.
        return Reply("Seen:\n" + "\n".join(sorted(filter(None, lines))))

    def run(self, edits: int) -> None:
        with ScriptedApi(self.script) as api:
            self._outcomes(api, "use")
            for _ in range(edits):
                edit = self._edit()
                recorded, live = self._outcomes(api, "use"), self._outcomes(api, "off")
                self.sources.update(source for source, _ in recorded.values())
                for name, (source, outcome) in recorded.items():
                    if difference := outcome ^ live[name][1]:
                        self.stale.append(f"Seed {self.seed}, {edit}: {name} was {source}, and differs in {difference}")

    def _edit(self) -> str:
        chance, mark = self._chance, f"edit-{self._chance.randrange(10**6)}"
        kind = chance.choice(["append", "append", "append", "toggle", "toggle", "description", "version"])
        names = {"append": (*_TEXTS, *_PROMPTS, "scripts/count.sh"), "toggle": _MAY_BE_MISSING, "description": _PROMPTS}
        path = self._plugin / chance.choice(names.get(kind, [".claude-plugin/plugin.json"]))
        if kind == "toggle":
            path.unlink() if path.exists() else path.write_text(f"{mark}\n")
        elif kind == "append":
            path.write_text(f"{path.read_text()}echo {mark}\n")
        else:
            path.write_text(re.sub(r'(Use for |"1\.0\.0)', rf"\g<1>-{mark}", path.read_text()))
        return f"{kind} {path.relative_to(self._plugin)}"

    def _outcomes(self, api: ScriptedApi, cache: str) -> dict[str, tuple[str, set[str]]]:
        """For each case, its run's source, and the lines of its answer and of its files."""
        with tempfile.TemporaryDirectory() as results:
            flags = ["--sandbox=docker", "--ablation=none", "--model=claude-sonnet-5", "--keep-temp", "--cache", cache]
            folders = ["--cache-dir", self.folder / "recordings", "--output-dir", results]
            environment = clean_environment() | {"ANTHROPIC_API_KEY": "scripted-key", "ANTHROPIC_BASE_URL": api.url}
            argv: list[Any] = [*EVALGATE, "run", self._plugin, *flags, *folders]
            ended = subprocess.run(argv, env=environment, capture_output=True, text=True, check=False)
            if ended.returncode or api.script_errors:
                raise RuntimeError(f"Seed {self.seed}: {ended.stdout}{ended.stderr}{api.script_errors}")
            cases = json.loads(Path(results, "aggregate-result.json").read_bytes())["cases"]
            runs = {case["name"]: case["arms"]["with"][0] for case in cases}
            return {name: (run["source"], _lines(Path(results, run["tracePath"]))) for name, run in runs.items()}


def _lines(trace: Path) -> set[str]:
    answer = json.loads(trace.read_text().splitlines()[-1])["result"]
    files = {f"{path.name}: {path.read_text()}" for path in trace.with_suffix("").glob("*") if path.is_file()}
    return files | {f"{times} × {line}" for line, times in Counter(answer.splitlines()).items()}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.staleness", description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(1, 7)))
    parser.add_argument("--cases", type=int, default=8)
    parser.add_argument("--edits", type=int, default=6)
    args = parser.parse_args()
    sources, stale = Counter[str](), 0
    for seed in args.seeds:
        with tempfile.TemporaryDirectory() as folder:
            (trial := Trial(seed, Path(folder), args.cases)).run(args.edits)
        sources, stale = sources + trial.sources, stale + len(trial.stale)
        print(f"Seed {seed}: {dict(trial.sources)}", *trial.stale, sep="\n", flush=True)
    print(f"{sources.total()} runs after an edit: {dict(sources)}. Stale: {stale}.")
    return 1 if stale else 0


if __name__ == "__main__":
    sys.exit(main())
