"""Stand-ins for GitHub's own actions, run as a script under act. They keep their state in the folder STANDIN_STORE."""

import json
import os
import shutil
import subprocess
import sys
import time
from fnmatch import fnmatch
from itertools import product
from pathlib import Path


def checkout(store, given):
    subprocess.run(["git", "init", "--quiet"], check=True)
    subprocess.run(["git", "config", "remote.origin.url", f"file://{store}/repository"], check=True)
    subprocess.run(["git", "fetch", "--quiet", "--depth=1", "origin", given["ref"] or "HEAD"], check=True)
    subprocess.run(["git", "checkout", "--quiet", "--force", "FETCH_HEAD"], check=True)


def restore(store, given):
    """The newest match of the run's own ref, and failing that of the default branch."""
    prefixes = (given["key"], *given["restore-keys"].splitlines())
    for ref, prefix in product((os.environ["GITHUB_REF"], "refs/heads/main"), prefixes):
        for entry, facts in reversed(entries(store / "caches")):
            if (facts["ref"], facts["path"]) == (ref, _place(given)) and facts["key"].startswith(prefix):
                shutil.copytree(entry, Path(given["path"]).expanduser(), symlinks=True, dirs_exist_ok=True)
                return {"cache-matched-key": facts["key"]}
    return {}


def save(store, given):
    assert given["key"] not in [facts["key"] for _, facts in entries(store / "caches")]
    _add(
        store / "caches",
        Path(given["path"]).expanduser(),
        key=given["key"],
        ref=os.environ["GITHUB_REF"],
        path=_place(given),
    )


def upload(store, given):
    run = os.environ["GITHUB_RUN_ID"]
    identity = _add(store / "artifacts", given["path"], name=given["name"], run=run, days=given["retention-days"])
    return {
        "artifact-url": f"https://github.com/{os.environ['GITHUB_REPOSITORY']}/actions/runs/{run}/artifacts/{identity}"
    }


def download(store, given):
    found = {
        facts["name"]: entry
        for entry, facts in entries(store / "artifacts")
        if facts["run"] == os.environ["GITHUB_RUN_ID"] and fnmatch(facts["name"], given["pattern"])
    }
    for name, entry in found.items():
        shutil.copytree(entry, Path(given["path"], name if len(found) > 1 else ""), dirs_exist_ok=True)


def entries(folder):
    """Each stored folder with its facts, oldest first."""
    return [(file.with_suffix(""), json.loads(file.read_text())) for file in sorted(folder.glob("*.json"))]


def _add(folder, source, **facts):
    identity = str(time.time_ns())
    if Path(source).is_file():
        (folder / identity).mkdir(parents=True)
        shutil.copyfile(source, folder / identity / Path(source).name)
    else:
        shutil.copytree(source, folder / identity, symlinks=True)
    (folder / f"{identity}.json").write_text(json.dumps(facts))
    return identity


def _place(given):
    # act gives each job a RUNNER_TEMP of its own, where GitHub's runners all have the same.
    return str(given["path"]).removeprefix(os.environ["RUNNER_TEMP"])


# Each action's function, and the inputs of the real action that it takes.
ACTIONS = {
    "actions/checkout": (checkout, ["ref", "persist-credentials"]),
    "actions/cache/restore": (restore, ["path", "key", "restore-keys"]),
    "actions/cache/save": (save, ["path", "key"]),
    "actions/upload-artifact": (upload, ["name", "path", "overwrite", "retention-days", "include-hidden-files"]),
    "actions/download-artifact": (download, ["pattern", "path"]),
}


def definition(action):
    """The action.yml that runs a stand-in."""
    inputs = ACTIONS[action][1]
    step = {
        "id": "main",
        "shell": "bash",
        "env": {f"GIVEN_{index}": f"${{{{ inputs.{name} }}}}" for index, name in enumerate(inputs)},
        "run": f"python3 -IS '{__file__}' {action}",
    }
    return {
        "name": action,
        "description": "A stand-in.",
        "inputs": {name: {"description": name, "default": ""} for name in inputs},
        "outputs": {
            name: {"description": name, "value": f"${{{{ steps.main.outputs.{name} }}}}"}
            for name in ("artifact-url", "cache-matched-key")
        },
        "runs": {"using": "composite", "steps": [step]},
    }


if __name__ == "__main__":
    function, names = ACTIONS[sys.argv[1]]
    given = {name: os.environ[f"GIVEN_{index}"] for index, name in enumerate(names)}
    outputs = function(Path(os.environ["STANDIN_STORE"]), given) or {}
    with Path(os.environ["GITHUB_OUTPUT"]).open("a") as file:
        file.writelines(f"{name}={value}\n" for name, value in outputs.items())
