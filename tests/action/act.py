"""Runs workflows that use the real action.yml under act, on a repository that holds the example plugin."""

import itertools
import json
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.action import github_actions
from tests.github import events
from tests.github.standin import REPOSITORY, REPOSITORY_ID, TOKEN

ROOT = Path(__file__).parents[2]
ACTION = "OWNER/evalgate@v1"
KEY = "sk-ant-dummy-key-for-the-scripted-model"


def example(name, /, **inputs):
    """An example workflow, with more inputs for each use of the action."""
    workflow = yaml.safe_load((ROOT / "examples/workflows" / name).read_text())
    # YAML 1.1 reads the key `on` as true.
    workflow["on"] = workflow.pop(True)
    for job in workflow["jobs"].values():
        for step in job["steps"]:
            if step.get("uses") == ACTION:
                step["with"] |= {name.replace("_", "-"): value for name, value in inputs.items()}
    return workflow


def with_uses(workflow, *uses):
    """The workflow with its last step done once for each set of inputs, whether or not the one before failed."""
    [job] = workflow["jobs"].values()
    step = job["steps"].pop()
    job["steps"] += [step | {"if": "always()", "with": step["with"] | inputs} for inputs in uses]
    return workflow


@dataclass
class WorkflowRun:
    log: str
    # The result of each job, and the outputs of each use of the action.
    jobs: dict
    outputs: list
    summaries: list
    # Name -> path -> content.
    artifacts: dict

    def result(self, artifact):
        return json.loads(self.artifacts[artifact]["results.json"])


class Repository:
    def __init__(self, folder, github, model, docker_environ):
        self.folder, self.github, self.model, self.docker_environ = folder, github, model, docker_environ
        self.store = folder / "store"
        self.tree = self.store / "repository"
        self._run_ids = itertools.count(1)
        # The example's first skill and four of its cases are enough here.
        left_out = shutil.ignore_patterns("results", "hooks", "add-*", "guard-*", "interview*")
        shutil.copytree(ROOT / "evalgate/example", self.tree, ignore=left_out)
        self._git("init", "--quiet", "--initial-branch=main")
        self._git("remote", "add", "origin", f"https://github.com/{REPOSITORY}")
        self.commit()
        self.first_commit = self.head
        self._actions = _local_actions(folder / "actions")

    def commit(self):
        self._git("add", "--all")
        self._git("-c", "user.name=Mona", "-c", "user.email=mona@example.com", "commit", "-qm.", "--allow-empty")
        self.head = self._git("rev-parse", "HEAD")

    def push(self, workflow, event_name="push", **options):
        return self._run(workflow, event_name, events.push(), "main", **options)

    def merge(self, workflow):
        """Squashes the pull request, which gives main a commit of its own."""
        self.commit()
        self.github.close(7, self.github.pulls[7][1][-1], self.head)
        return self._run(workflow, "push", events.push() | {"commits": [{"message": "A change (#7)"}]}, "main")

    def enqueue(self, workflow):
        event = events.merge_group(7, self.head)
        self.github.refs["refs/pull/7/head"] = self.head
        self.commit()
        return self._run(workflow, "merge_group", event, event["merge_group"]["head_ref"].removeprefix("refs/heads/"))

    def pull_request(self, workflow, source=REPOSITORY, **options):
        self.commit()
        _, earlier = self.github.pulls[7]
        self.github.pulls[7] = (f"{source.partition('/')[0]}:change", [*earlier, self.head])
        own = self.github.may_write = source == REPOSITORY
        event = events.pull_request(self.head, source, base_commit=self.first_commit)
        return self._run(workflow, "pull_request", event, "change", own=own, **options)

    @property
    def caches(self):
        """The ref of each cache entry that holds recordings."""
        return [
            facts["ref"] for _, facts in github_actions.entries(self.store / "caches") if "images" not in facts["path"]
        ]

    def _git(self, *arguments):
        return subprocess.run(
            ["git", *arguments], cwd=self.tree, check=True, capture_output=True, text=True
        ).stdout.strip()

    def _run(self, workflow, event_name, event, branch, own=True, inputs=None):
        run_id = next(self._run_ids)
        scratch = self.folder / f"run-{run_id}"
        scratch.mkdir()
        (scratch / "outputs.jsonl").touch()
        (scratch / "workflow.yml").write_text(yaml.safe_dump(_observed(workflow, scratch / "outputs.jsonl")))
        (scratch / "event.json").write_text(json.dumps(event | ({"inputs": inputs} if inputs else {})))
        variables = {
            "ANTHROPIC_BASE_URL": self.model.url,
            "GITHUB_API_URL": self.github.url,
            "GITHUB_RUN_ID": run_id,
            "STANDIN_STORE": self.store,
            **({"GITHUB_REF": f"refs/heads/{branch}"} if event_name == "merge_group" else {}),
        }
        command = [
            *("act", event_name, "--json", "--platform=ubuntu-latest=-self-hosted", "--no-skip-checkout"),
            *("--no-cache-server", "--action-offline-mode", "--actor=mona", f"--action-cache-path={scratch}/act"),
            *(f"--workflows={scratch}/workflow.yml", f"--eventpath={scratch}/event.json"),
            *(f"--secret=GITHUB_TOKEN={TOKEN}", *[f"--secret=ANTHROPIC_API_KEY={KEY}"] * own),
            # act would hide a secret that reached the log, and the test wants to see it.
            "--insecure-secrets",
            *(f"--env={name}={value}" for name, value in variables.items()),
            *self._actions,
        ]
        environ = self.docker_environ | {"HOME": str(scratch), "ACT_DISABLE_VERSION_CHECK": "1"}
        done = subprocess.run(command, cwd=self.tree, env=environ, capture_output=True, text=True, timeout=600)
        records = [json.loads(line) for line in (done.stdout + done.stderr).splitlines() if line.startswith("{")]
        log = "\n".join(record["msg"].rstrip() for record in records)
        print(log or done.stderr)
        return WorkflowRun(
            log=log,
            jobs={
                record["job"].partition("/")[2].strip(): record["jobResult"]
                for record in records
                if "jobResult" in record
            },
            outputs=[json.loads(line) for line in (scratch / "outputs.jsonl").read_text().splitlines()],
            summaries=[record["content"] for record in records if record.get("command") == "summary"],
            artifacts=self._publish_artifacts(run_id, event_name, branch, own),
        )

    def _publish_artifacts(self, run_id, event_name, branch, own):
        artifacts = {
            facts["name"]: {
                str(file.relative_to(entry)): file.read_bytes() for file in entry.rglob("*") if file.is_file()
            }
            for entry, facts in github_actions.entries(self.store / "artifacts")
            if facts["run"] == str(run_id)
        }
        origin = {"branch": branch, "commit": self.head, "head_repository": REPOSITORY_ID + (not own)}
        for name, files in artifacts.items():
            self.github.add_artifact(name, files, run=run_id, event=event_name, **origin)
        return artifacts


def _observed(workflow, path):
    """The workflow, with a step after each use of the action that notes its outputs."""
    workflow = json.loads(json.dumps(workflow))
    for job in workflow["jobs"].values():
        steps, job["steps"] = job["steps"], []
        for index, step in enumerate(steps):
            job["steps"].append(step)
            if step.get("uses") == ACTION:
                outputs = f"${{{{ toJSON(steps.{step.setdefault('id', f'use{index}')}.outputs) }}}}"
                note = f"echo $OUTPUTS >>'{path}'"
                job["steps"].append({"if": "always()", "env": {"OUTPUTS": outputs}, "run": note})
    return workflow


def _local_actions(folder):
    """The options that point act at a copy of the action, and at the stand-ins."""
    own = folder / "evalgate"
    shutil.copytree(ROOT / "evalgate", own / "evalgate", symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in (
        "action.yml",
        "Dockerfile",
        ".dockerignore",
        "entrypoint.py",
        "requirements.txt",
        "requirements-dev.txt",
    ):
        shutil.copy(ROOT / name, own)
    for action in github_actions.ACTIONS:
        (folder / action).mkdir(parents=True)
        (folder / action / "action.yml").write_text(yaml.safe_dump(github_actions.definition(action)))
    used = "".join(file.read_text() for file in (ROOT / "action.yml", *ROOT.glob("examples/workflows/*.yml")))
    nested = set(re.findall(r"uses: (actions/[\w-]+)[\w/]*@(\w+)", used))
    return [f"--local-repository={ACTION}={own}", *(f"--local-repository={n}@{ref}={folder / n}" for n, ref in nested)]
