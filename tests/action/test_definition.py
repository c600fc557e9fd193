"""Holds action.yml, its manual and the example workflows to the settings and to each other."""

import re

import pytest
import yaml

from evalgate.action.inputs import CREDENTIALS, DEFAULTS
from evalgate.config import OPTIONS, Settings, dashed, parse_text
from tests.action.act import ACTION, ROOT

DEFINITION = yaml.safe_load((ROOT / "action.yml").read_text())
SETTINGS = {dashed(name): option for name, option in OPTIONS.items() if option.in_action}
OWN_INPUTS = {"path", "claude-version", "name", "comment", "pass-unevaluated", "pull-request", "save-cache"}
PAGES = [ROOT / "docs/action.md", ROOT / "docs/workflows.md"]
EXAMPLES = sorted((ROOT / "examples/workflows").glob("*.yml"))


def manual_rows(heading):
    section = PAGES[0].read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    rows = (re.split(r" ?\| ?", line)[1:-1] for line in section.splitlines() if line.startswith("| `"))
    return {name.strip("`"): rest for name, *rest in rows}


def test_the_inputs_are_the_settings_and_the_actions_own():
    inputs = DEFINITION["inputs"]
    assert inputs.keys() == {*SETTINGS, *CREDENTIALS, *OWN_INPUTS, "merge", "merge-files", "retention-days"}
    assert [name for name in SETTINGS if not inputs[name]["description"].startswith(SETTINGS[name].help)] == []
    assert {name: inputs[name]["default"] for name in SETTINGS if "default" in inputs[name]} == DEFAULTS


def test_a_default_that_a_description_states_is_the_settings():
    stated = {name: re.search(r"By default, (\w+)\.$", DEFINITION["inputs"][name]["description"]) for name in SETTINGS}
    stated = {name.replace("-", "_"): match[1] for name, match in stated.items() if match}
    assert stated and all(parse_text(name, text, name) == getattr(Settings, name) for name, text in stated.items())


def test_the_manual_lists_every_input_and_output_as_action_yml_has_it():
    assert manual_rows("Inputs") == {
        name: [f"`{facts['default']}`" if "default" in facts else "", facts["description"]]
        for name, facts in DEFINITION["inputs"].items()
    }
    assert manual_rows("Outputs") == {name: [facts["description"]] for name, facts in DEFINITION["outputs"].items()}


@pytest.mark.parametrize("path", EXAMPLES + PAGES, ids=lambda path: path.name)
def test_examples_use_inputs_and_outputs_that_exist(path):
    text = path.read_text()
    if path.suffix == ".md":
        steps = [step for block in re.findall(r"```yaml\n(.*?)```", text, re.S) for step in yaml.safe_load(block)]
    else:
        steps = [step for job in yaml.safe_load(text)["jobs"].values() for step in job["steps"]]
    assert steps
    assert {name for step in steps if step.get("uses") == ACTION for name in step["with"]} <= DEFINITION[
        "inputs"
    ].keys()
    assert set(re.findall(r"steps\.evalgate\.outputs\.([\w-]+)", text)) <= DEFINITION["outputs"].keys()


def test_the_action_and_the_projects_workflows_pin_by_commit():
    texts = [path.read_text() for path in (ROOT / "action.yml", *(ROOT / ".github/workflows").iterdir())]
    refs = [ref for text in texts for ref in re.findall(r"uses: [\w/-]+@(\S+)", text)]
    assert refs and all(re.fullmatch("[0-9a-f]{40}", ref) for ref in refs)
