"""Takes each recipe's files from its page. tests/api/test_api.py runs the one for pytest."""

import json
import shlex
import subprocess

import pytest
import yaml

from evalgate.cli.main import build_parser, main
from tests.docs.pages import PAGES, RECIPES, files_of
from tests.support import write_files

SUITES = sorted(page for page in RECIPES if any(name.startswith("evals/") for name in files_of(page)))


def test_the_index_lists_every_recipe():
    assert [page for page in RECIPES if f"]({page.rpartition('/')[2]})" not in PAGES["docs/recipes/README.md"]] == []


@pytest.mark.parametrize("page", SUITES)
def test_validate_has_no_error_or_warning(page, evalgate, capsys):
    files = files_of(page)
    folder = evalgate.tmp if "CLAUDE.md" in files else evalgate.plugin
    write_files(folder, files)
    subprocess.run("git init -q && git add .", shell=True, cwd=folder, check=True)
    main(["validate", str(folder), "--json", "--sandbox", "docker"])
    found = json.loads(capsys.readouterr().out)
    assert [problem for problem in found["problems"] if problem["severity"] != "note"] == []
    assert found["cases"] or found["queries"]


def test_the_hook_passes_its_case_with_no_model(evalgate, api):
    evalgate.write(files_of("docs/recipes/hook.md"))
    result = evalgate.run("--allow-tools", "Write", ANTHROPIC_API_KEY="")
    assert (result.code, api.requests) == (0, []), result


def test_the_gitlab_job_keeps_what_its_command_writes():
    [job] = yaml.safe_load(files_of("docs/recipes/gitlab.md")[".gitlab-ci.yml"]).values()
    args = build_parser().parse_args(shlex.split(job["script"][-1])[1:])
    assert job["cache"]["paths"] == [str(args.cache_dir)]
    assert job["artifacts"]["paths"] == [str(args.output_dir)]
    assert job["artifacts"]["reports"]["junit"] == str(args.junit)
