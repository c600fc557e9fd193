"""Holds the manual to the product."""

import re
import shlex
from pathlib import Path

import pytest

from evalgate.cli.main import COMMANDS, build_parser
from evalgate.config import OPTIONS, Settings, dashed
from evalgate.suite.loader import load_suite
from tests.docs.pages import PAGES, RECIPES, ROOT, files_of
from tests.support import write_files


@pytest.mark.parametrize("page", sorted(page for page in PAGES.keys() - RECIPES if files_of(page)))
def test_a_pages_examples_load_as_one_suite(page, tmp_path):
    write_files(tmp_path, {".claude-plugin/plugin.json": {"name": "example"}} | files_of(page))
    suite = load_suite(Settings(target=str(tmp_path)))
    assert [problem for problem in suite.problems if problem.severity == "error"] == []
    assert suite.cases


def test_every_command_in_a_shell_example_parses():
    blocks = [block for text in PAGES.values() for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL)]
    lines = [line for block in blocks for line in re.findall(r"^evalgate ([^>\n]*)", block.replace("\\\n", ""), re.M)]
    assert lines
    for line in lines:
        build_parser().parse_args(shlex.split(line, comments=True))


def test_the_reference_has_every_command_and_option():
    page = PAGES["docs/cli.md"]
    assert set(re.findall(r"^\| `evalgate (\w+)", page, re.MULTILINE)) == set(COMMANDS)
    of_run = page.partition("## `evalgate show`")[0]
    rows = dict(re.findall(r"^\| (?:`-j`, )?`--([\w-]+).* \| (.*) \|$", of_run, re.MULTILINE))
    assert rows == {dashed(name): option.help for name, option in OPTIONS.items()}


def test_the_readme_shows_the_example_workflow():
    assert (ROOT / "examples/workflows/evalgate.yml").read_text() in PAGES["README.md"]


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", PAGES[page], flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = (ROOT / page).parent / (path or Path(page).name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\]\((docs/[^)#]+)", PAGES["README.md"]))
    assert {page for page in PAGES if page.startswith("docs/")} - linked == set()
