"""The real action.yml and the example workflows, under act, with a real Docker engine and the scripted model."""

import re
import shutil
import subprocess

import pytest

from evalgate.scripted import Reply, ToolUse
from evalgate.scripted.demo import demo_script
from tests.action import github_actions
from tests.action.act import KEY, example, with_uses
from tests.github import events
from tests.github.fixtures import FIRST
from tests.github.standin import ACTIONS_BOT, TOKEN
from tests.support import case, hook, steps, write_files

ARTIFACT = "evalgate-results.claude-sonnet-5"
SKILL = "skills/postgres-migrations/SKILL.md"


def rewrite_skill(repository, old, new):
    skill = repository.tree / SKILL
    assert old in skill.read_text()
    skill.write_text(skill.read_text().replace(old, new))


def samples(result):
    return [run["sample"] for case in result["cases"] for run in case["arms"]["with"]]


def picked(outputs, *names):
    return tuple(outputs[name] for name in names)


def test_a_pull_request_goes_red_then_green_from_the_recordings_of_main(repository, github, model):
    workflow = example("evalgate.yml", runs=1, junit="out/junit.xml")

    main = repository.push(workflow)
    [outputs] = main.outputs
    assert main.jobs == {"evalgate": "success"}
    assert picked(outputs, "exit-code", "passed", "partial", "score") == ("0", "true", "false", "1")
    assert float(outputs["delta"]) == pytest.approx(main.result(ARTIFACT)["aggregates"]["meanDelta"], abs=1e-4)
    assert float(outputs["cost-usd"]) == pytest.approx(model.bill, abs=1e-4) and model.bill > 0
    assert {"results.json", "report.html", "history.json"} < main.artifacts[outputs["artifact-name"]].keys()
    assert picked(main.result(ARTIFACT)["suite"], "sandbox", "threshold", "maxCostUsd") == ("docker", 0.8, 20)
    assert (github.comments, repository.caches) == ([], ["refs/heads/main"])
    base, live_requests = repository.head, len(model.requests)

    rewrite_skill(repository, "INVALID index", "thing")
    red = repository.pull_request(workflow)
    [outputs], [comment] = red.outputs, github.comments
    assert red.jobs == {"evalgate": "failure"}
    assert picked(outputs, "exit-code", "passed", "partial") == ("1", "false", "false")
    assert picked(red.result(ARTIFACT), "commit") == (repository.head,)
    assert red.result(ARTIFACT)["base"]["commit"] == base
    assert all(text in comment["body"] for text in ("Failed", "review-index", "Δ", outputs["artifact-url"]))
    assert "Failed" in red.summaries[0]
    assert "::error file=evals/review-index/graders/names-both-traps.md" in red.log
    assert 0 < len(model.requests) - live_requests < live_requests / 2
    assert repository.caches == ["refs/heads/main", "refs/pull/7/merge"]
    written = red.log.encode() + comment["body"].encode() + b"".join(red.artifacts[ARTIFACT].values())
    assert KEY.encode() not in written and TOKEN.encode() not in written

    model.reset()
    rewrite_skill(repository, "an thing", "an INVALID index")
    green = repository.pull_request(workflow)
    assert green.jobs == {"evalgate": "success"}
    assert (green.outputs[0]["cost-usd"], model.requests) == ("0", [])
    assert github.comments == [comment] and "Passed" in comment["body"] and repository.head[:7] in comment["body"]


def test_a_change_is_paid_for_once_through_the_merge_queue_and_on_main(repository, model):
    workflow = example("evalgate.yml", runs=1, tag="smoke", ablation="none")
    assert float(repository.pull_request(workflow).outputs[0]["cost-usd"]) > 0

    model.reset()
    for run in (repository.enqueue(workflow), repository.merge(workflow)):
        assert (run.jobs, model.requests) == ({"evalgate": "success"}, []) and "Took over" in run.log


def test_without_a_base_result_each_model_is_compared_with_the_base_commit_in_one_comment(repository, github):
    inputs = {"model": "", "models": "claude-sonnet-5 claude-opus-5", "case": "review-index", "ablation": "none"}
    rewrite_skill(repository, "INVALID index", "thing")
    run = repository.pull_request(example("evalgate.yml", runs=1, max_runs=1, fail_on_regression=True, **inputs))

    [outputs], [comment] = run.outputs, github.comments
    assert run.artifacts.keys() == {outputs["artifact-name"], f"recordings-of-{outputs['artifact-name']}"}
    result = run.result(outputs["artifact-name"])
    for each in (result, *result["otherModels"]):
        assert each["base"]["commit"] == repository.first_commit
        assert (each["cases"][0]["base"]["scores"], each["cases"][0]["aggregates"]["score"]) == ([1], 0.5)
    assert all(model in comment["body"] for model in inputs["models"].split()) and outputs["answer"]
    assert TOKEN not in run.log


def test_a_fresh_runner_takes_its_images_from_the_cache_of_main(repository, docker_environ):
    def forget_the_images(log):
        tags = set(re.findall(r"evalgate-(?:action|sandbox):\w{16}", log))
        subprocess.run(["docker", "rmi", *tags], env=docker_environ, check=False)

    # Images whose tags the engine does not have, though it has their layers.
    with (repository.folder / "actions/evalgate/Dockerfile").open("a") as recipe:
        recipe.write(f"# {repository.folder}\n")
    workflow = example("evalgate.yml", dry_run=True)
    cold = repository.push(workflow)
    forget_the_images(cold.log)
    warm = repository.pull_request(workflow, events.FORK)
    forget_the_images(cold.log)

    assert ["Build the images" in run.log for run in (cold, warm)] == [True, False]
    assert warm.jobs == {"evalgate": "success"} and cold.artifacts == warm.artifacts == {}
    assert [facts["ref"] for _, facts in github_actions.entries(repository.store / "caches")] == ["refs/heads/main"]
    shutil.rmtree(repository.folder)


def test_a_plugin_with_an_npm_dependency_and_a_guard_goes_red_when_the_guard_cannot_start(repository, github, model):
    shutil.rmtree(repository.tree / "evals")
    guard = "import json, sys\nif 'rm -rf' in json.load(sys.stdin)['tool_input']['command']:\n    sys.exit(2)\n"
    formatted = {"name": "formatted", "type": "command", "run": "grep -qx FORMATTED out.txt"}
    write_files(
        repository.tree,
        case("shell", formatted, allowed_tools=["Bash"])
        | hook('python "$CLAUDE_PLUGIN_ROOT/hooks/guard.py"', "PreToolUse")
        | {
            "hooks/guard.py": guard,
            "package.json": {"name": "plugin", "dependencies": {"fmt": "file:vendor/fmt"}},
            "vendor/fmt/package.json": {"name": "fmt", "version": "1.0.0", "bin": {"fmt": "bin/cli.js"}},
            "vendor/fmt/bin/cli.js": "#!/usr/bin/env node\nconsole.log(require('../lib/main.js'))",
            "vendor/fmt/lib/main.js": "module.exports = 'FORMATTED'",
        },
    )
    subprocess.run(["npm", "install", "--offline", "--install-links", "--no-audit"], cwd=repository.tree, check=True)
    commands = ["npx --prefix /plugins/safe-migrations fmt >out.txt", "rm -rf out.txt"]
    model.script = steps(*(Reply(ToolUse("Bash", {"command": command})) for command in commands))
    workflow = example("evalgate.yml", runs=1, ablation="none")

    assert repository.pull_request(workflow).jobs == {"evalgate": "success"}
    assert "Passed" in github.comments[0]["body"]

    (repository.tree / "hooks/guard.py").write_text("import no_such_library\n" + guard)
    assert repository.pull_request(workflow).jobs == {"evalgate": "failure"}
    [comment] = github.comments
    print(comment["body"])
    assert all(text in comment["body"] for text in ("Failed", "PreToolUse:Bash", "no_such_library", "dockerfile"))


def test_each_use_in_a_job_has_its_own_result(repository, github):
    capped = {"name": "capped", "max-cost-usd": 0.001}
    keyless = {"name": "keyless", "anthropic-api-key": ""}
    run = repository.pull_request(with_uses(example("evalgate.yml", runs=1), capped, keyless))

    assert run.jobs == {"evalgate": "failure"}
    assert [picked(each, "exit-code", "partial", "partial-reason", "score") for each in run.outputs] == [
        ("2", "true", "cost_ceiling", ""),
        ("1", "false", "", ""),
    ]
    assert run.result("evalgate-capped")["partialReason"] == "cost_ceiling"
    capped_comment, keyless_comment = (comment["body"] for comment in github.comments)
    assert "Incomplete" in capped_comment
    assert "Failed" in keyless_comment and "API_KEY" in keyless_comment.replace("\\", "")


def test_a_fork_is_judged_from_recordings_or_not_evaluated(repository, github, model):
    listed = {"name": "listed", "type": "tool_used", "tool": "Bash"}
    write_files(repository.tree, case("varies", listed, prompt="List it.", allowed_tools=["Bash"]))
    repository.commit()
    varying = steps(Reply(ToolUse("Bash", {"command": "date +%N; ls -la"})))
    model.script = lambda request: (varying if "List it." in request.prompt else demo_script)(request)
    workflow = example("evalgate.yml", runs=1, case="varies\nreview-index", ablation="none")
    repository.push(workflow)
    model.reset()

    (repository.tree / "README.md").write_text("A typo is mended.\n")
    unchanged = repository.pull_request(workflow, events.FORK)
    assert (unchanged.jobs, unchanged.outputs[0]["passed"]) == ({"evalgate": "success"}, "true")
    assert "::warning" not in unchanged.log and "may not comment" in unchanged.log

    rewrite_skill(repository, "A plain build", "An ordinary build")
    changed = repository.pull_request(workflow, events.FORK)
    assert changed.jobs == {"evalgate": "failure"}
    assert picked(changed.outputs[0], "exit-code", "partial-reason") == ("2", "not_recorded")
    assert "Not evaluated" in changed.summaries[0]
    assert (model.requests, github.comments) == ([], [])


def test_a_nightly_workflow_adds_fresh_runs_and_shares_history_base_and_recordings_with_the_gate(repository, model):
    inputs = {"runs": 1, "tag": "smoke", "ablation": "none"}
    first = repository.push(example("evalgate.yml", **inputs))
    model.reset()

    nightly = repository.push(example("evalgate-nightly.yml", **inputs), "schedule")
    result = nightly.result(nightly.outputs[0]["artifact-name"])
    assert list(nightly.jobs.values()) == ["success"]
    assert result["suite"]["cache"] == "extend" and model.requests
    assert set(samples(first.result(first.outputs[0]["artifact-name"]))) != set(samples(result))
    assert repository.caches == ["refs/heads/main"] * 2
    assert len(result["trend"]) == 2 and "Trend" in nightly.summaries[0]

    model.reset()
    gate = repository.pull_request(example("evalgate.yml", **inputs))
    compared = gate.result(gate.outputs[0]["artifact-name"])
    assert (model.requests, compared["base"]["startedAt"]) == ([], result["startedAt"])
    assert samples(compared) == samples(result)


def test_two_shards_give_one_result_and_a_case_moves_between_shards_for_free(repository, github, model):
    run = repository.pull_request(example("shards.yml", runs=1))

    assert run.jobs == {"shard-1": "success", "shard-2": "success", "evalgate": "success"}
    shards = [run.result(f"evalgate-results.shard-{index}-of-2.claude-sonnet-5") for index in (1, 2)]
    merged = run.result("evalgate-results")
    assert [len(result["cases"]) for result in (*shards, merged)] == [2, 2, 4]
    assert (merged["costUsd"], merged["suite"]["maxCostUsd"]) == (pytest.approx(model.bill), 20)
    traces = {run["tracePath"] for case in merged["cases"] for run in case["arms"]["with"]}
    assert traces | {"report.html"} <= run.artifacts["evalgate-results"].keys()
    [comment] = github.comments
    assert "Passed" in comment["body"] and "4 of 4 cases" in comment["body"]

    model.reset()
    # The permissions of a shard's job in a workflow that grants no more than it must.
    github.may_read_pulls = False
    one_shard = example("shards.yml", runs=1)
    one_shard["jobs"]["shard"]["strategy"]["matrix"]["shard"] = ["1/1"]
    assert (set(repository.merge(one_shard).jobs.values()), model.requests) == ({"success"}, [])
    assert repository.caches[-1] == "refs/heads/main"


def test_a_failed_build_replaces_an_earlier_pass(repository, github):
    comment = github.add_comment(f"<!-- evalgate suite=results.claude-sonnet-5 commit={FIRST} -->\nPassed", ACTIONS_BOT)
    (repository.folder / "actions/evalgate/Dockerfile").write_text("NOT AN INSTRUCTION\n")
    run = repository.pull_request(example("evalgate.yml", retention_days=3))

    assert run.jobs == {"evalgate": "failure"}
    assert picked(run.outputs[0], "exit-code", "passed", "partial-reason") == ("2", "false", "sandbox_error")
    assert "Passed" not in comment["body"] and "The image did not build" in comment["body"]
    assert run.outputs[0]["artifact-url"] in comment["body"] and run.result(ARTIFACT)["partial"]
    assert [facts["days"] for _, facts in github_actions.entries(repository.store / "artifacts")] == ["3"]
