"""Follows the tutorial: saves its files, makes its edits, runs its commands and compares what they print."""

import re
import shlex
import subprocess
import sys

from evalgate.scripted import Reply, ToolUse
from evalgate.scripted.script import loaded_skill, offered_skills
from tests.docs.pages import PAGES, blocks_of
from tests.support import write_files

PAGE = "docs/tutorial.md"


def follows_the_skill(request):
    if "What should the commit say" not in request.prompt:
        return Reply("git log --follow -- FILE")
    if request.turn == 0 and offered_skills(request):
        return Reply(ToolUse("Skill", {"skill": "house-style:commit-message"}))
    rules = loaded_skill(request) or ""
    kind = "[fix] " if "[fix]" in rules else ""
    ticket = "\n\nTicket: PAY-142" if "Ticket: " in rules else " (PAY-142)"
    return Reply(f"{kind}Stop the parser from crashing on empty files{ticket}")


def steady_lines(text):
    """Costs and times depend on which run reaches the prompt cache first, and on the machine."""
    return [" ".join(re.sub(r"\$[\d.]+|[\d.]+ s\b", "", line).split()) for line in text.splitlines() if line.strip()]


def test_the_tutorial_goes_green_red_and_green_as_it_shows(evalgate, api, tmp_path):
    api.script = follows_the_skill
    folder = tmp_path / "house-style"
    environment = evalgate.environment | {"EVALGATE_ABLATION": "with-without"}
    finished = []
    for language, title, text in blocks_of(PAGE):
        if title:
            write_files(folder, {title: text})
        elif language == "diff":
            old, new = (line[1:] for line in text.splitlines())
            [skill] = folder.glob("skills/*/SKILL.md")
            skill.write_text(skill.read_text().replace(old, new))
        elif language == "text":
            printed = steady_lines(finished[-1].stdout)
            assert [line for line in steady_lines(text) if line not in printed] == [], finished[-1].stdout
        else:
            for line in re.findall(r"^evalgate .*", text, re.MULTILINE):
                argv = [sys.executable, "-m", *shlex.split(line)]
                finished.append(subprocess.run(argv, cwd=folder, env=environment, capture_output=True, text=True))

    runs = [done for done in finished if "run" in done.args]
    assert [done.returncode for done in runs] == [0, 1, 0]
    [failure] = re.findall(r"Score [^\n]* over \d+ runs\.(?= The base)", PAGES[PAGE])
    assert failure in runs[1].stdout
