"""A project under test, through the action's entry point, with real runs in containers."""

import json
import subprocess

import entrypoint
from evalgate.action.inputs import Inputs
from evalgate.action.invocation import Invocation
from evalgate.scripted import Reply
from tests.action.act import KEY
from tests.support import case, write_files


def test_a_repository_with_a_claude_md_needs_no_input(runner, model, docker_environ, monkeypatch):
    write_files(runner.workspace, case() | {"CLAUDE.md": "Sign off.", "evals/evalgate.yaml": "workspace: repository"})
    subprocess.run("git init -q && git add -A", shell=True, cwd=runner.workspace, check=True)
    model.script = lambda request: Reply("ok" if "Sign off." in request.text else "no")
    monkeypatch.chdir(runner.workspace)
    runner.give(model="claude-sonnet-5")
    invocation = Invocation.create(Inputs(runner.environ), "results", runner.temp)
    provider = {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": model.url}
    environ = runner.environ | docker_environ | provider | {"EVALGATE_FOLDER": str(invocation.folder)}
    assert entrypoint.main("evaluate", environ) == 0
    assert entrypoint.main("publish", environ) == 0
    assert json.loads(invocation.document.read_text())["cases"][0]["aggregates"]["delta"] == 1
    assert "+1.00" in runner.files["GITHUB_STEP_SUMMARY"].read_text()
