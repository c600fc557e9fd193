import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml

from evalgate.cli.main import build_parser, main
from evalgate.cli.schema import KINDS, schema_of
from evalgate.results.document import ResultDocument
from evalgate.suite.model import Rules

ROOT = Path(__file__).parents[2]


def test_validate_lists_cases_and_passes_with_notes(plugin, capsys):
    plugin.case()
    assert main(["validate", str(plugin.root)]) == 0
    output = capsys.readouterr().out
    assert "ok  a: 1 grader, 3 runs with and without the plugin" in output
    assert "1 of 1 case ready; 2 notes." in output


def test_validate_as_json(plugin, capsys):
    plugin.case()
    plugin.case("evals/b", "max_trns: 3")
    assert main(["validate", "--json", str(plugin.root)]) == 1
    report = json.loads(capsys.readouterr().out)
    assert [case["dir"] for case in report["cases"]] == ["evals/a"]
    first = report["problems"][0]
    assert (first["severity"], first["file"], first["line"], first["case"]) == ("error", "evals/b/prompt.md", 2, "b")


def test_validate_keeps_a_suites_text_inert(plugin, capsys):
    plugin.case(frontmatter='"\\e[31m\\n::error::x": 1')
    assert main(["validate", str(plugin.root)]) == 1
    output = capsys.readouterr().out
    assert "\x1b" not in output
    assert "\n::error" not in output


@pytest.mark.parametrize("kind", KINDS)
def test_the_kept_schemas_are_current(kind, capsys):
    assert main(["schema", kind]) == 0
    file = f"schemas/{kind}.schema.json"
    assert (ROOT / file).read_text() == capsys.readouterr().out, f"Run: evalgate schema {kind} > {file}"


def case_with(**grader):
    return {"schema_version": "1.1", "name": "a", "graders": [{"name": "g", "type": "regex", **grader}]}


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        ("case", case_with(pattern="x"), case_with(patern="x")),
        ("rules", {"rules": [{"case": "a*", "tag": ["b"], "min_delta": None}]}, {"allow_tools": ["Bash"]}),
        ("result", ResultDocument().model_dump(mode="json"), {"schemaVersion": 2}),
    ],
)
def test_schemas_tell_good_from_bad(kind, good, bad):
    validator = jsonschema.Draft202012Validator(schema_of(kind))
    validator.validate(good)
    assert not validator.is_valid(bad)


def test_the_pre_commit_hook_is_a_valid_command():
    [hook] = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    program, *arguments = hook["entry"].split()
    assert (program, hook["pass_filenames"]) == ("evalgate", False)
    assert build_parser(["validate"]).parse_args(arguments).target == "."


def test_the_manuals_example_is_a_sound_suite(plugin):
    page = (ROOT / "docs/cases.md").read_text()
    for name, content in re.findall(r'^```\w+ title="(.+?)"\n(.*?)^```', page, re.MULTILINE | re.DOTALL):
        plugin.write(name, content)
    suite = plugin.load(threshold=0.8, model="claude-sonnet-5")
    assert [problem.message for problem in suite.problems if "ignores `rows`" not in problem.message] == []
    rows = [Rules(0.8, 0.2)] * 2
    assert [case.rules for case in suite.cases] == [*rows, Rules(1.0, 0.2), Rules(0.8, None, False), Rules(0.8, 0.2)]
