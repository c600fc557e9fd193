"""How mutants are made, and how their trials decide."""

import json

import pytest

from benchmarks.mutant_errors import simulate
from evalgate.audit.mutants import VAGUE_DESCRIPTION, mutants_of
from evalgate.audit.trial import Scores, Trial
from evalgate.config import Settings
from evalgate.formats.skill_frontmatter import read_frontmatter
from evalgate.plan.staging import SuiteFiles
from evalgate.secrets import Secrets
from evalgate.suite.loader import load_suite
from tests.support import case, write_files

SKILL = """\
---
name: tidy
description: >
  Tidy things.
when_to_use: When things
  are untidy.
model: haiku
---
Above.

# Title
Intro.
## Code
```sh
# no heading
```
## Empty

Underlined
----------
Last."""
MANIFEST = {".claude-plugin/plugin.json": {"name": "demo"}}


def made(folder, files, kind):
    write_files(folder, case() | files)
    suite = load_suite(Settings(target=str(folder)))
    mutants = mutants_of(SuiteFiles(suite, folder, Secrets()).parts(suite.plugins[0]))
    return [mutant for mutant in mutants if mutant.kind == kind]


@pytest.mark.parametrize("saved", [SKILL, SKILL.replace("\n", "\r\n"), f"\ufeff{SKILL}\n"])
def test_each_section_with_text_is_removed_alone(tmp_path, saved):
    mutants = made(tmp_path, MANIFEST | {"skills/tidy/SKILL.md": saved}, "section")
    found = [(mutant.section, mutant.line, mutant.end_line) for mutant in mutants]
    assert found == [("", 9, 9), ("Title", 11, 12), ("Code", 13, 16), ("Underlined", 19, 21)]
    gone = [set(SKILL.split("\n")) - set(mutant.texts["skills/tidy/SKILL.md"].splitlines()) for mutant in mutants]
    code = {"## Code", "```sh", "# no heading", "```"}
    assert gone == [{"Above."}, {"Intro."}, code, {"Underlined", "----------", "Last."}]


def test_a_vague_description_leaves_nothing_else_to_choose_by(tmp_path):
    [mutant] = made(tmp_path, MANIFEST | {"skills/tidy/SKILL.md": SKILL}, "description")
    header = read_frontmatter(mutant.texts["skills/tidy/SKILL.md"].encode())
    assert header == {"name": "tidy", "description": VAGUE_DESCRIPTION, "model": "haiku"}


def test_references_are_the_files_beside_a_skill_and_those_that_it_names(tmp_path):
    files = {
        "skills/tidy/SKILL.md": f"{SKILL}\nRead ${{CLAUDE_PLUGIN_ROOT}}/shared/rules.md.",
        "skills/tidy/run.sh": "#!/bin/sh\necho hello\n",
        **dict.fromkeys(["skills/tidy/LICENSE.txt", "shared/rules.md", "shared/other.md"], "Text."),
    }
    texts = [dict(mutant.texts) for mutant in made(tmp_path, MANIFEST | files, "reference")]
    assert texts == [{"shared/rules.md": ""}, {"skills/tidy/run.sh": "#!/bin/sh\n"}]


def test_a_hook_is_turned_off_wherever_it_is_declared(tmp_path):
    bash, edit = ({"matcher": tool, "hooks": [{"type": "command", "command": "true"}]} for tool in ("Bash", "Edit"))
    files = {
        ".claude-plugin/plugin.json": {"name": "demo", "hooks": {"PreToolUse": [bash]}},
        "hooks/hooks.json": {"hooks": {"PreToolUse": [bash, edit]}},
    }
    first, second = made(tmp_path, files, "hook")
    assert (first.section, second.section) == ("PreToolUse:Bash", "PreToolUse:Edit")
    hooks = {name: json.loads(text)["hooks"] for name, text in first.texts.items()}
    assert hooks == {"hooks/hooks.json": {"PreToolUse": [edit]}, ".claude-plugin/plugin.json": {}}


def test_a_trial_runs_only_what_reaches_the_mutant_and_stops_at_the_first_catch():
    trial, ran = Trial({"first": Scores([1, None, 1, 1]), "second": Scores([1, 1, 1])}), []
    while wanted := trial.next_runs():
        for test, repeat, of_mutant in wanted:
            ran.append((test, repeat, of_mutant))
            trial.scores[test].mutant.update({repeat: 0.5}) if of_mutant else trial.scores[test].original.append(1)
    assert trial.caught_by == "first"
    assert {test for test, _, _ in ran} == {"first"}
    assert ("first", 1, True) not in ran


@pytest.mark.parametrize("cases", [1, 3, 10])
def test_a_harmless_mutant_is_seldom_called_caught(cases):
    assert simulate([(0.9, 0.9)] * cases, 300)["caught"] <= 0.05


def test_a_harmful_mutant_is_caught_among_cases_that_miss_it():
    assert simulate([(0.9, 0.9)] * 4 + [(0.9, 0)], 100)["caught"] >= 0.95


@pytest.mark.parametrize(("score", "caught_by"), [(0.5, "script"), (1, None)])
def test_one_run_of_a_scripted_case_decides(score, caught_by):
    trial = Trial({"script": Scores([1], is_exact=True)})
    assert trial.next_runs() == [("script", 0, True)]
    trial.scores["script"].mutant[0] = score
    assert (trial.next_runs(), trial.caught_by) == ([], caught_by)
