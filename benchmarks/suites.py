"""The benchmark's plugins, and the scripted model that works through them."""

import json
import random
import re
from dataclasses import dataclass
from pathlib import Path

from evalgate.scripted import Reply, Request, ToolUse
from evalgate.scripted.billing import CHARACTERS_PER_TOKEN
from evalgate.scripted.script import loaded_skill, offered_skills, verdict

SKILLS = 7
_SKILL_TOKENS = 1000
_ANSWER_TOKENS = 400
_LINES_PER_NOTE = 250
_DEPENDENCY_FILES = 5000
_WORDS = ("build", "check", "client", "deploy", "error", "field", "limit", "order", "queue", "record", "review", "test")
# Only an agent that has read the skill says this, and the judge looks for it.
HOUSE_RULE = "Roll back first."
ADVICE_GRADER = "---\ntype: llm\n---\nThe reply says what to do first when a release goes wrong."
_REASON = "The reply {} on what to do first when a release goes wrong, which is what the rubric asks for."


@dataclass(frozen=True)
class Workload:
    title: str
    # Files of about 5,000 tokens that a run reads, one a turn. With none, it makes one small search.
    notes: int = 0
    has_targets: bool = False
    # Whether the plugin ships 200 MB of dependencies.
    is_large: bool = False

    @property
    def flags(self) -> tuple[str, ...]:
        return ("--scaffold",) if self.notes else ()

    def script(self, request: Request) -> Reply:
        if not request.is_agent:
            return judge(request)
        wanted = "bench:" + re.findall(r"topic-\d+", request.prompt)[0]
        if request.turn == 0 and wanted in offered_skills(request):
            return Reply(ToolUse("Skill", {"skill": wanted}))
        done = sum(call["name"] != "Skill" for call in request.tool_calls)
        if done < len(self._steps()):
            return Reply(self._steps()[done])
        rule = HOUSE_RULE if HOUSE_RULE in (loaded_skill(request) or "") else ""
        # Unseeded: no two answers of a real model are the same, so no judge's vote may serve for two runs.
        return Reply(f"Summary: {rule} {prose(_ANSWER_TOKENS, random.Random())}")

    def _steps(self) -> list[ToolUse]:
        reads = [ToolUse("Read", {"file_path": f"note-{number}.txt"}) for number in range(self.notes)]
        return reads or [ToolUse("Glob", {"pattern": "*.md"})]

    def write(self, plugin: Path, cases: int = SKILLS) -> Path:
        _write(plugin / ".claude-plugin/plugin.json", json.dumps({"name": "bench", "version": "1.0.0"}))
        for number in range(SKILLS):
            _write(
                plugin / f"skills/topic-{number}/SKILL.md",
                f"---\nname: topic-{number}\ndescription: Use this to plan a release of topic-{number}.\n---\n\n"
                f"{HOUSE_RULE} {prose(_SKILL_TOKENS, random.Random(number))}\n",
            )
        for number in range(cases):
            self._write_case(plugin / f"evals/topic-{number}", number)
        if self.is_large:
            _write_dependencies(plugin / "node_modules")
        return plugin

    def _write_case(self, case: Path, number: int) -> None:
        skill = f"topic-{number % SKILLS}"
        files = {
            "prompt.md": (
                f"---\nmax_turns: {self.notes + 10}\nallowed_tools: [Read, Glob, Skill]\n---\n"
                f"Plan release {number} of {skill}, and end with a summary."
            ),
            "graders/fired.md": f"---\ntype: tool_used\ntool: Skill\ninput_match: {skill}\n---",
            "graders/summary.md": "---\ntype: regex\npattern: Summary\n---",
            "graders/advice.md": ADVICE_GRADER,
        }
        if self.notes:
            files["case.yaml"] = f'schema_version: "1.1"\nname: {case.name}\ncontext:\n  scaffold_script: scaffold.sh'
            files["scaffold.sh"] = (
                f"for note in {{0..{self.notes - 1}}}; do\n  for line in {{1..{_LINES_PER_NOTE}}}; do\n"
                f'    echo "Release {number}, note $note, item $line: checked by the team on call; nothing found."\n'
                '  done > "note-$note.txt"\ndone'
            )
        for name, text in files.items():
            _write(case / name, text + "\n")


REFERENCE = Workload("Reference suite", has_targets=True)
LARGE = Workload("A 200 MB plugin", has_targets=True, is_large=True)
LONG = Workload("Long runs", notes=13)


def judge(request: Request) -> Reply:
    passed = HOUSE_RULE in request.text
    return verdict(request, passed, _REASON.format("is clear" if passed else "is silent"))


def _write_dependencies(folder: Path) -> None:
    chance = random.Random(0)
    for number in range(_DEPENDENCY_FILES):
        _write(folder / f"package-{number // 20}/file-{number}.js", chance.randbytes(10_000).hex())
    (folder / "native.node").write_bytes(chance.randbytes(100_000_000))


def prose(tokens: int, chance: random.Random) -> str:
    return " ".join(chance.choices(_WORDS, k=tokens))[: tokens * CHARACTERS_PER_TOKEN]


def edit_skill(plugin: Path) -> None:
    with (plugin / "skills/topic-0/SKILL.md").open("a") as skill:
        skill.write("\nTell the team on call before you start.\n")


def edit_regex(plugin: Path) -> None:
    grader = plugin / "evals/topic-0/graders/summary.md"
    grader.write_text(grader.read_text().replace("Summary", "^Summary"))


def spin(seconds: float) -> str:
    """A shell command that needs so much processor time, however long it has to wait for it."""
    return f"python3 -Sc 'import time\nwhile time.process_time() < {seconds}: sum(range(10000))'"


def write_files(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        _write(folder / name, text)


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
