"""Fixtures that the tests of the action share."""

import json
import re
import time

import pytest
from ghapi.core import pspec

from tests.github import description as openapi
from tests.github import events
from tests.github.standin import REPOSITORY, TOKEN, GitHub

MAIN, FIRST, SECOND, THIRD = (letter * 40 for letter in "abcd")


@pytest.fixture(scope="session")
def description(pytestconfig):
    return openapi.load(pytestconfig.cache.mkdir("openapi"))


@pytest.fixture
def github(description, monkeypatch):
    # ghapi builds a function for each of a thousand operations, which would be most of each test's time.
    monkeypatch.setattr(pspec, "ops", [])
    with GitHub(description) as server:
        server.pulls[7] = ("acme:change", [FIRST])
        yield server


@pytest.fixture
def runner(tmp_path, github):
    return Runner(tmp_path, github)


class Runner:
    """The variables and files that GitHub's runner gives a step."""

    def __init__(self, folder, github):
        self.workspace, self.temp = folder / "workspace", folder / "temp"
        for made in (self.workspace, self.temp):
            made.mkdir()
        files = {name: self.temp / name for name in ("GITHUB_EVENT_PATH", "GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")}
        for file in files.values():
            file.touch()
        self.files = files
        self.environ = {name: str(file) for name, file in files.items()} | {
            "EVALGATE_ACTION_STARTED": str(time.time()),
            "GITHUB_ACTOR": "mona",
            "GITHUB_API_URL": github.url,
            "GITHUB_REPOSITORY": REPOSITORY,
            "GITHUB_RUN_ID": "50",
            "GITHUB_SERVER_URL": "https://github.com",
            "GITHUB_SHA": MAIN,
            "GITHUB_WORKSPACE": str(self.workspace),
            "RUNNER_TEMP": str(self.temp),
        }
        self.on("pull_request", events.pull_request(FIRST))
        self.give()

    def on(self, name, event):
        self.files["GITHUB_EVENT_PATH"].write_text(json.dumps(event))
        ref = "refs/pull/7/merge" if "pull_request" in event else event.get("ref", "refs/heads/main")
        ref = event.get("merge_group", {}).get("head_ref", ref)
        self.environ |= {"GITHUB_EVENT_NAME": name, "GITHUB_REF": ref}

    def give(self, **inputs):
        named = {name.replace("_", "-"): value for name, value in inputs.items()}
        self.environ["EVALGATE_INPUTS"] = json.dumps({"github-token": TOKEN} | named)

    @property
    def outputs(self):
        found = re.findall(r"^(.+?)<<(\w+)\n(.*?)\n\2$", self.files["GITHUB_OUTPUT"].read_text(), re.M | re.S)
        return {name: value for name, _, value in found}

    @property
    def summary(self):
        return self.files["GITHUB_STEP_SUMMARY"].read_text()
