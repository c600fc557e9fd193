"""Routing, a project's set-up and the weekly audit, under act."""

import json
import shutil
import sys

from evalgate.scripted import Reply, ToolUse
from tests.action.act import example, with_uses
from tests.support import case, write_files

SKILL = "safe-migrations:postgres-migrations"


def test_one_job_gates_a_plugins_routing_and_a_projects_instructions(repository, github, model):
    queries = [{"prompt": prompt, "skill": "postgres-migrations"} for prompt in ("Add a column.", "Drop an index.")]
    write_files(repository.tree, {"evals/routing.yaml": {"queries": queries}})
    project = {"CLAUDE.md": "Answer in one word.", "evals/evalgate.yaml": "subject: project"}
    write_files(repository.tree / "app", case() | project)

    def script(request):
        if request.prompt == "Add a column.":
            return Reply(ToolUse("Skill", {"skill": SKILL}))
        return Reply("ok" if "Answer in one word." in request.text else "Perhaps.")

    model.script = script
    uses = {"name": "routing", "case": "routing"}, {"name": "project", "path": "app"}
    run = repository.pull_request(with_uses(example("evalgate.yml", runs=1), *uses))

    assert [outputs["exit-code"] for outputs in run.outputs] == ["1", "0"]
    [skill] = run.result("evalgate-routing")["routing"]["skills"]
    assert (skill["name"], skill["recall"]["value"]) == (SKILL, 0.5)
    assert "Drop an index" in github.comments[0]["body"] and "::warning file=evals/routing.yaml" in run.log
    assert run.outputs[1]["delta"] == "1"


def test_the_weekly_audit_writes_its_summary_and_the_next_is_free(repository, model):
    for other in set((repository.tree / "evals").glob("*/")) - {repository.tree / "evals/review-index"}:
        shutil.rmtree(other)
    workflow = example("evalgate-weekly.yml")
    steps = workflow["jobs"]["audit"]["steps"]
    [install] = [step for step in steps if "pipx install" in step.get("run", "")]
    install["run"] = f"dirname '{sys.executable}' >>\"$GITHUB_PATH\""
    repository.commit()

    run = repository.push(workflow, "schedule")
    assert run.jobs == {"audit": "success"}
    mutants = json.loads(run.artifacts["evalgate-audit"]["audit.json"])["mutants"]
    caught = {mutant["section"]: mutant["caught"] for mutant in mutants}
    assert (caught["Create an index"], caught["Add a foreign key"]) == (True, False)
    assert "Add a foreign key" in run.summaries[0] and "audit.html" in run.artifacts["evalgate-audit"]

    model.reset()
    assert (repository.push(workflow, "schedule").jobs, model.requests) == ({"audit": "success"}, [])
