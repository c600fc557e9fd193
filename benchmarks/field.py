"""A plugin and an agent like those in real use, with references, scripts, a hook, commits, tests and a subagent."""

import json
import random
import re
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.suites import ADVICE_GRADER, HOUSE_RULE, SKILLS, judge, prose, write_files
from evalgate.scripted import Reply, Request, Thinking, ToolUse
from evalgate.scripted.script import loaded_skill, offered_skills

FLAGS = ("--scaffold", "--allow-tools", "Bash", "Edit")
_SKILL_TOKENS, _REFERENCE_TOKENS, _THINKING_TOKENS, _ANSWER_TOKENS = 1000, 1500, 90, 400
_SURVEY = "Survey the modules of this repository."
_HEADER = "---\nmax_turns: 20\nallowed_tools: [Read, Grep, Skill, Agent, Bash, Edit]\n---\n"
_CASE = 'schema_version: "1.1"\ncontext:\n  scaffold_script: scaffold.sh\n'
_GUARD = """#!/bin/sh
if grep -q 'push --force'; then echo 'No force pushes.' >&2; exit 2; fi
"""
_SCAFFOLD = """mkdir src
for module in 0 1 2; do
  for line in $(seq 110); do echo "LIMIT_$line = $line  # release {number}, module $module: checked"; done \\
    > "src/module_$module.py"
done
echo 'RELEASE = "draft"' >> src/module_0.py
cat > test.sh <<'END'
started=$(date +%N)
for name in src/*.py; do echo "ok $name"; done
echo "3 passed in 0.$(( (1$(date +%N) - 1$started + 1000000000) % 1000000000 ))s"
END
git init -q && git add . && git commit -qm 'Start release {number}'
"""


def _bash(command: str) -> ToolUse:
    return ToolUse("Bash", {"command": command})


@dataclass
class FieldAgent:
    """The scripted model's script. With the plugin it takes 8 turns, makes 10 tool calls and starts a subagent."""

    # How often it follows a skill that it has read.
    reliability: float = 1
    chance: random.Random = field(default_factory=lambda: random.Random(0))

    def __call__(self, request: Request) -> Reply:
        if not request.is_agent:
            return judge(request)
        # Unseeded, since no two replies of a real model are the same.
        thinking = Thinking(prose(_THINKING_TOKENS, random.Random()))
        if request.prompt.startswith(_SURVEY):
            search = ToolUse("Grep", {"pattern": "LIMIT_1", "path": "src", "output_mode": "content"})
            return Reply(prose(150, random.Random())) if request.turn else Reply(thinking, search)
        turns = self._turns(request)
        if request.turn < len(turns):
            return Reply(thinking, *turns[request.turn])
        follows = HOUSE_RULE in (loaded_skill(request) or "") and self.chance.random() < self.reliability
        return Reply(f"Summary: {HOUSE_RULE * follows} {prose(_ANSWER_TOKENS, random.Random())}")

    def _turns(self, request: Request) -> list[list[ToolUse]]:
        skill = "field:" + re.findall(r"topic-\d+", request.prompt)[0]
        has_skill = skill in offered_skills(request)
        base = re.search(r"Base directory for this skill: (\S+)", request.text)
        reference = [ToolUse("Read", {"file_path": f"{base[1]}/references/guide.md"})] if base else []
        check = f"sh {base[1]}/scripts/check.sh; " if base else ""
        survey = f"{_SURVEY} {prose(40, random.Random())}"
        edit = {"file_path": "src/module_0.py", "old_string": '"draft"', "new_string": '"ready"'}
        return [
            *([[ToolUse("Skill", {"skill": skill})]] if has_skill else []),
            [_bash("ls -la"), _bash("git log --stat")],
            [ToolUse("Read", {"file_path": "src/module_0.py"}), *reference],
            [ToolUse("Agent", {"description": "Survey", "prompt": survey, "run_in_background": False})],
            [ToolUse("Edit", edit)],
            [_bash(f"{check}bash test.sh")],
            [_bash("git commit -am 'Mark the release as ready'")],
        ]


def write_plugin(plugin: Path) -> Path:
    hook = {"type": "command", "command": 'sh "${CLAUDE_PLUGIN_ROOT}/hooks/guard.sh"'}
    files = {
        ".claude-plugin/plugin.json": json.dumps({"name": "field", "version": "1.0.0"}),
        "README.md": "# field\n\nSkills for releases.\n",
        "hooks/hooks.json": json.dumps({"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [hook]}]}}),
        "hooks/guard.sh": _GUARD,
    }
    for number in range(SKILLS):
        name, chance = f"topic-{number}", random.Random(number)
        header = f"---\nname: {name}\ndescription: Use this to plan a release of {name}.\n---\n"
        files |= {
            f"skills/{name}/SKILL.md": f"{header}\n{HOUSE_RULE}\n\n{prose(_SKILL_TOKENS, chance)}\n",
            f"skills/{name}/references/guide.md": prose(_REFERENCE_TOKENS, chance).replace(" test ", " test\n"),
            f"skills/{name}/scripts/check.sh": 'echo "Checked at $(date +%T.%N)."\n',
            f"evals/{name}/prompt.md": _HEADER
            + f"Prepare release {number} of {name}, commit it, and end with a summary.\n",
            f"evals/{name}/case.yaml": f"name: {name}\n{_CASE}",
            f"evals/{name}/scaffold.sh": _SCAFFOLD.format(number=number),
            f"evals/{name}/graders/fired.md": f"---\ntype: tool_used\ntool: Skill\ninput_match: {name}\n---\n",
            f"evals/{name}/graders/summary.md": "---\ntype: regex\npattern: Summary\n---\n",
            f"evals/{name}/graders/advice.md": ADVICE_GRADER,
        }
    write_files(plugin, files)
    return plugin


@dataclass(frozen=True)
class Edit:
    """Replaces a text in each of some files, or adds one to their ends."""

    files: tuple[str, ...]
    new: str
    old: str = ""

    def __call__(self, plugin: Path) -> None:
        for path in (plugin / name for name in self.files):
            text = path.read_text() if path.exists() else ""
            path.write_text(text.replace(self.old, self.new) if self.old else f"{text}\n{self.new}\n")


README = Edit(("README.md",), "Install it from the marketplace.")
VERSION = Edit((".claude-plugin/plugin.json",), '"1.1', '"1.0')
GRADER = Edit(("evals/topic-0/graders/summary.md",), "^Summary", "Summary")
NEW_FILE = Edit(("CHANGELOG.md",), "Nothing has changed yet.")


def body(*numbers: int) -> Edit:
    return Edit(tuple(f"skills/topic-{number}/SKILL.md" for number in numbers), "Tell the team before you start.")


def reference(number: int) -> Edit:
    return Edit((f"skills/topic-{number}/references/guide.md",), "Keep the last release at hand.")


def description(number: int) -> Edit:
    return Edit((f"skills/topic-{number}/SKILL.md",), "to plan and ship", "to plan")
