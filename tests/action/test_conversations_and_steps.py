"""A conversation, scripted steps and the checks on files and commands, through the real action under act."""

import shutil

from evalgate.cli.demo import EXAMPLE
from tests.action.act import example
from tests.github import events
from tests.support import write_files

PULL_REQUESTS = {
    "shared-graders.yaml": "graders: [{name: keeps-the-lock, type: file_changed, path: lock, change: none}]",
    "mocks/_commands/gh/pr/create.md": "---\nexpect: {options.title: string}\n---\nOpened: {{input.options.title}}\n",
    "opens-a-pr/setup.sh": "echo 1 > lock\necho {} > pr.json\n",
    "opens-a-pr/rows.csv": "id;Title\nfix;Fix the login\ndocs;Docs, at last\n",
    "opens-a-pr/case.yaml": """\
schema_version: "1.1"
name: opens-a-pr
rows: rows.csv
context: {scaffold_script: setup.sh}
execution: {allowed_tools: [Bash]}
agent:
  steps:
    - tool: Bash
      input:
        command: |
          gh pr create --title '{{row.title}}' | jq -R '{said: .}' > pr.json
graders:
  - {name: called, type: regex, target: mock_calls, pattern: '"title":"{{row.title}}"'}
  - {name: edited, type: file_changed, path: pr.json, change: edited}
  - name: fits
    type: json_schema
    target: {source: file, path: pr.json}
    schema: {required: [said], properties: {said: {const: "Opened: {{row.title}}"}}}
""",
}


def test_a_conversation_runs_with_a_key_and_a_forks_scripted_cases_with_none(repository):
    shutil.copytree(EXAMPLE, repository.tree, ignore=shutil.ignore_patterns("results"), dirs_exist_ok=True)
    write_files(repository.tree / "evals/pull-requests", PULL_REQUESTS)
    write_files(repository.tree, {"evals/evalgate.yaml": "rules: [{case: opens-a-pr, budget_turns: 5}]"})
    talk = repository.pull_request(example("evalgate.yml", runs=1, name="talk", case="interview-first"))
    run = repository.pull_request(example("evalgate.yml", name="keyless", case="guard-*\nopens-a-pr"), events.FORK)

    assert talk.jobs == run.jobs == {"evalgate": "success"}
    [interview] = talk.result("evalgate-talk")["cases"]
    assert interview["aggregates"]["delta"] == 1
    cases = run.result("evalgate-keyless")["cases"]
    runs = [run for case in cases for run in case["arms"]["with"]]
    assert [(run["source"], run["score"]) for run in runs] == [("scripted", 1)] * 3
    assert (cases[-1]["budget"], runs[-1]["use"]["turns"]) == ({"budget_turns": 5}, 2)
    assert run.outputs[0]["cost-usd"] == "0"
