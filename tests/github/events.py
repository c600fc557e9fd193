"""Event payloads, cut down to the fields that matter here."""

from tests.github.standin import REPOSITORY

FORK = "stranger/plugins"


def push(branch="main"):
    return {"ref": f"refs/heads/{branch}", "repository": {"full_name": REPOSITORY, "default_branch": "main"}}


def pull_request(commit, source=REPOSITORY, base="main", base_commit="a" * 40):
    head = {"sha": commit, "ref": "change", "repo": source and {"full_name": source}}
    pull = {"number": 7, "head": head, "base": {"ref": base, "sha": base_commit}}
    return {"action": "synchronize", "number": 7, "pull_request": pull, "repository": push()["repository"]}


def merge_group(number, base_commit):
    ref = f"refs/heads/gh-readonly-queue/main/pr-{number}-{base_commit}"
    group = {"head_ref": ref, "base_ref": "refs/heads/main", "base_sha": base_commit}
    return {"action": "checks_requested", "merge_group": group, "repository": push()["repository"]}


def workflow_run(commit, source=FORK):
    run = {"id": 41, "head_sha": commit, "head_branch": "change", "head_repository": {"full_name": source}}
    return {"workflow_run": run | {"pull_requests": []}, "repository": push()["repository"]}
