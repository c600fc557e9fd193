"""What each job restores, saves and hands over, with jobs that follow one another on a cache and on artifacts."""

import io
import itertools
import os
import shutil
import tarfile
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from evalgate.action.host.packages import PACKAGE_NAME, recordings_in
from evalgate.action.host.recordings import Recordings
from evalgate.action.inputs import Inputs
from evalgate.action.invocation import Invocation
from evalgate.github import client
from evalgate.github.context import Context
from tests.action import github_actions
from tests.github import events
from tests.github.fixtures import FIRST, MAIN, SECOND, THIRD
from tests.github.standin import Fault

PACKAGE = "recordings-of-evalgate-results"
YESTERDAY = int(time.time()) - 86_400
PUSH = ("push", events.push())
PULL = ("pull_request", events.pull_request(FIRST))
QUEUE = ("merge_group", events.merge_group(7, MAIN))


def file_of(name):
    return f"ab/{name}.evalgate"


@pytest.fixture
def job(runner, github, tmp_path, monkeypatch, capsys):
    """Does what action.yml does around a run that records some names and prunes others."""
    store, run_ids, shard_packages = tmp_path / "store", itertools.count(1), []

    def run(trigger, records=(), prunes=(), commit=None, **inputs):
        runner.on(*trigger)
        runner.give(**inputs)
        commit = runner.environ["GITHUB_SHA"] = commit or (FIRST if trigger[0] == "pull_request" else MAIN)
        for name in ("GITHUB_REF", "RUNNER_TEMP"):
            monkeypatch.setenv(name, runner.environ[name])
        given = Inputs(runner.environ)
        invocation = Invocation.create(given, "results", runner.temp)
        recordings = Recordings(given, invocation, Context.read(runner.environ))
        keys = recordings.cache_outputs("results")
        for path, kind in (("recordings", "shared"), ("own-path", "own"), ("additions", "shard")):
            wanted = {"path": keys[path], "key": keys["cache-key"], "restore-keys": keys[f"{kind}-prefixes"]}
            if keys["restore"] and wanted["restore-keys"]:
                github_actions.restore(store, wanted)
        while given.merging and shard_packages:
            (folder := invocation.shard_packages / str(len(shard_packages))).mkdir(parents=True)
            (folder / PACKAGE_NAME).write_bytes(shard_packages.pop())
        recordings.gather()
        had = {Path(name).stem: at for name, at in recordings_in(invocation.recordings).items() if name[:2] == "ab"}
        for name in records:
            (file := invocation.recordings / file_of(name)).parent.mkdir(exist_ok=True)
            file.write_text(name)
            os.utime(file, (YESTERDAY, YESTERDAY))
        for name in prunes:
            (invocation.recordings / file_of(name)).unlink()
        outputs = recordings.collect()
        if outputs.get("save"):
            github_actions.save(store, {"path": keys["saved-path"], "key": keys["cache-key"]})
        if package := outputs.get("package"):
            content = package.read_bytes()
            shard_packages.extend([content] * bool(given.shard))
            origin = {"run": next(run_ids), "commit": commit, "event": trigger[0], "branch": "change"}
            github.add_artifact(outputs["artifact"], {PACKAGE_NAME: content}, **origin)
        shutil.rmtree(runner.temp / "evalgate")
        return SimpleNamespace(had=had, outputs=outputs, log=capsys.readouterr().out)

    return run


def package_of(*members):
    """Each member is a name, its content and other fields of its header."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content, fields in members:
            member = tarfile.TarInfo(name)
            for field, value in {"size": len(content), "mtime": YESTERDAY, **fields}.items():
                setattr(member, field, value)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


@pytest.fixture
def offer(github):
    """Uploads a package in the name of a pull request."""

    def add(name="offered", content=None, **origin):
        content = package_of((file_of(name), b"data", {})) if content is None else content
        origin = {"run": 900 + len(github.artifacts), "commit": FIRST, "event": "pull_request"} | origin
        github.add_artifact(PACKAGE, {PACKAGE_NAME: content}, **origin)

    return add


def test_a_pull_request_has_its_own_recordings_and_the_newest_of_main(job):
    job(PUSH, ["old"])
    job(PULL, ["own"])
    job(PUSH, ["newer"])
    assert job(PULL).had.keys() == {"old", "own", "newer"}
    assert job(PUSH).had.keys() == {"old", "newer"}
    assert job(PULL, tag="smoke").had.keys() == {"old", "own", "newer"}


def test_another_branch_has_its_own_recordings_and_the_newest_of_main(job):
    release = ("push", events.push("release"))
    job(PUSH, ["main"])
    job(release, ["release"])
    job(PUSH, ["newer"])
    assert job(release).had.keys() == {"main", "release", "newer"}


def test_main_takes_over_what_all_commits_added_with_their_age_and_only_once(job, github):
    job(PUSH, ["old"])
    job(PULL, ["first"])
    job(PULL, ["second"], commit=SECOND)
    job(PULL, commit=THIRD)
    github.close(7, THIRD, MAIN)
    merged = job(PUSH)
    assert merged.had == dict.fromkeys(["old", "first", "second"], YESTERDAY) and "Took over 2 " in merged.log
    later = job(PUSH)
    assert (later.had, later.outputs["save"], later.log) == (merged.had, False, "")


def test_one_push_takes_over_every_pull_request_that_was_merged_since_the_last_run(job, github, offer):
    for number, commit in enumerate((FIRST, SECOND, THIRD)):
        offer(f"of-{number}", commit=commit)
        github.close(number, commit, None if commit == THIRD else "e" * 40)
    assert job(PUSH).had.keys() == {"of-0", "of-1"}


@pytest.mark.parametrize(
    ("origin", "taken"),
    [
        ({}, True),
        ({"head_repository": 2}, False),
        ({"commit": SECOND}, False),
        ({"event": "workflow_run"}, False),
        ({"event": "pull_request_target"}, False),
        ({"event": "workflow_dispatch", "commit": MAIN}, False),
        ({"expired": True}, False),
    ],
)
@pytest.mark.parametrize("trigger", [PUSH, QUEUE], ids=["push", "queue"])
def test_only_the_merged_commits_own_run_in_this_repository_counts(job, github, offer, origin, taken, trigger):
    github.close(7, FIRST, MAIN)
    offer(**origin)
    assert bool(job(trigger).had) == taken


def test_a_queue_takes_from_those_ahead_and_hands_main_only_what_it_paid_for(job, github, offer):
    for number, commit in ((7, FIRST), (6, SECOND), (5, THIRD)):
        offer(f"of-{number}", commit=commit)
        github.refs[f"refs/pull/{number}/head"] = commit
    github.refs[f"refs/heads/gh-readonly-queue/main/pr-6-{MAIN}"] = "e" * 40
    assert job(QUEUE, ["combined"], commit="f" * 40).had.keys() == {"of-7", "of-6"}
    github.close(7, FIRST, "f" * 40)
    assert job(PUSH).had.keys() == {"of-7", "combined"}


@pytest.mark.parametrize(
    ("message", "taken"),
    [("Add a skill (#7)\n\nMore.", True), ("Merge pull request #7 from acme/change", True), ("Fix #7", False)],
)
def test_without_permission_to_read_pull_requests_the_commits_name_them(job, github, offer, message, taken):
    github.may_read_pulls = False
    github.close(7, FIRST, MAIN)
    offer()
    merged = job(("push", events.push() | {"commits": [{"message": message}]}))
    assert bool(merged.had) == taken and "::notice" in merged.log and "`pull-requests: read`" in merged.log


@pytest.mark.parametrize(
    ("trigger", "inputs", "saved", "uploaded"),
    [
        (PULL, {}, True, True),
        (PULL, {"traces": "none"}, True, False),
        (PULL, {"cache": "off"}, False, False),
        (PULL, {"save_cache": "false"}, False, False),
        (("pull_request", events.pull_request(FIRST, events.FORK)), {}, True, False),
        (("workflow_dispatch", events.push()), {"pull_request": "7", "shard": "1/2"}, False, False),
        (("schedule", {"schedule": "17 3 * * *"}), {}, True, False),
        (PUSH, {}, True, False),
    ],
)
def test_recordings_leave_a_job_only_where_they_may(job, trigger, inputs, saved, uploaded):
    outputs = job(trigger, ["paid"], **inputs).outputs
    assert (outputs.get("save", False), "package" in outputs) == (saved, uploaded)


@pytest.mark.parametrize(("inputs", "days"), [({"cache_days": "1.5"}, 2), ({"retention_days": "3"}, 3)])
def test_a_package_is_kept_no_longer_than_it_is_of_use(job, inputs, days):
    assert job(PULL, ["paid"], **inputs).outputs["retention-days"] == days


def test_a_package_writes_nothing_but_recordings(job, github, offer, runner):
    outside = runner.workspace / "x.evalgate"
    members = [
        *((name, b"data", {}) for name in (str(outside), "../x.evalgate", "ab/../../../x.evalgate", "ab/run.sh")),
        (file_of("link"), b"", {"type": tarfile.SYMTYPE, "linkname": str(outside)}),
        (file_of("hard"), b"", {"type": tarfile.LNKTYPE, "linkname": "ab/run.sh"}),
        ("pruned.txt", file_of("old").encode(), {}),
        (file_of("future"), b"data", {"mtime": 2**32}),
    ]
    job(PUSH, ["old"])
    offer(content=package_of(*members))
    github.close(7, FIRST, MAIN)
    had = job(PUSH).had
    assert had.keys() == {"old", "future"} and had["future"] <= time.time()
    assert not list(runner.temp.parent.rglob("x.evalgate"))


@pytest.mark.parametrize(
    "content",
    [
        b"no archive",
        package_of((file_of("cut"), b"x" * 5000, {}))[:2000],
        package_of((file_of("big"), bytes(10**6), {})),
    ],
    ids=["damaged", "cut short", "too large"],
)
def test_a_bad_package_gets_a_notice_and_hides_no_other(job, github, offer, content):
    offer("sound", commit=SECOND)
    offer(content=content)
    github.close(6, SECOND, MAIN)
    github.close(7, FIRST, MAIN)
    merged = job(PUSH, cache_mb="1")
    assert merged.had.keys() == {"sound"} and "::notice" in merged.log


@pytest.mark.parametrize(("status", "advice"), [(403, "`actions: read`"), (500, "Run the job again")])
def test_a_failure_at_github_is_a_notice_and_the_run_still_saves(job, github, monkeypatch, status, advice):
    monkeypatch.setattr(client, "sleep", lambda _: None)
    github.faults.append(Fault("GET", status, times=99))
    merged = job(PUSH, ["paid"])
    assert merged.outputs["save"] and "::notice" in merged.log and advice in merged.log


@pytest.mark.parametrize("trigger", [PUSH, PULL], ids=["push", "pull request"])
def test_every_shard_has_what_any_shard_recorded(job, trigger):
    job(trigger, ["one"], shard="1/2", model="opus")
    job(trigger, ["two"], shard="2/2", model="opus")
    job(trigger, merge="true")
    for inputs in ({"shard": "1/2"}, {"shard": "3/3"}, {}):
        assert job(trigger, model="opus", **inputs).had == {"one": YESTERDAY, "two": YESTERDAY}


def test_what_a_shard_pruned_leaves_the_joined_recordings(job):
    job(PUSH, ["expired", "kept"])
    job(PUSH, ["new"], prunes=["expired"], shard="1/2")
    job(PUSH, merge="true")
    assert job(PUSH, shard="2/2").had.keys() == {"kept", "new"}


def test_a_shard_whose_recordings_cannot_be_uploaded_keeps_its_own(job):
    job(PUSH, ["one"], shard="1/2", traces="none")
    job(PUSH, merge="true", traces="none")
    assert job(PULL, shard="1/2", traces="none").had.keys() == {"one"}


@pytest.mark.parametrize("event", ["workflow_run", "issue_comment"])
def test_events_that_often_run_a_forks_code_save_nothing_for_the_default_branch(job, event):
    job((event, events.push()), records=["forks"])
    assert "forks" not in job(PUSH).had
