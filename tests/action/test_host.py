"""The steps on the runner, against a `docker` command that notes how it is called."""

import json
import os
import shutil
import signal
import time
from pathlib import Path

import pytest

from evalgate.action.host import lifecycle, passthrough
from evalgate.reports.registry import render
from evalgate.results.storage import read_document
from tests.action.act import KEY
from tests.action.host import WRITES_A_RESULT
from tests.github import events
from tests.github.fixtures import FIRST, SECOND
from tests.github.standin import ACTIONS_BOT, TOKEN
from tests.support import write_files

LEAVES_A_TRACE = 'os.makedirs(os.environ["EVALGATE_FOLDER"] + "/results/traces/private")'
READS_ITS_FILES = """
def read(path):
    return sorted(os.listdir(path)) if os.path.isdir(path) else open(path).read()
named = {name: os.environ[name] for name in fake["reads"]}
json.dump({name: [path, read(path)] for name, path in named.items()}, open(fake["log"] + ".read", "w"))
open(os.environ["GITHUB_STEP_SUMMARY"], "a").write("From the container.")
"""


@pytest.fixture
def passed(github, runner):
    """The comment on the commit before the one that is being evaluated."""
    github.pulls[7][1].append(SECOND)
    runner.on("pull_request", events.pull_request(SECOND))
    return github.add_comment(f"<!-- evalgate suite=results commit={FIRST} -->\n### ✅ Passed", ACTIONS_BOT)


def test_the_container_gets_what_it_needs_and_no_secret_is_in_argv(host, runner):
    credentials = runner.workspace / "credentials.json"
    credentials.touch()
    wanted = {
        "AWS_SECRET_ACCESS_KEY": "secret-of-aws",
        "ENABLE_TOOL_SEARCH": "true",
        "EVAL_REGION": "north",
        "GOOGLE_APPLICATION_CREDENTIALS": str(credentials),
        "https_proxy": "http://mona:secret-of-proxy@127.0.0.1:1",
    }
    unwanted = dict.fromkeys(["ACTIONS_RUNTIME_TOKEN", "NPM_TOKEN", "GITHUB_ENV", "EVALGATE_SANDBOX"], "secret-other")
    host.evaluate(wanted | unwanted, anthropic_api_key=KEY)

    [(_, passed)] = host.calls("run")
    assert wanted.items() <= passed.items() and not unwanted.keys() & passed.keys()
    argv = str([call for verb in ("build", "run") for call, _ in host.calls(verb)])
    assert not any(secret in argv for secret in (KEY, TOKEN, "secret-of-"))
    assert "--build-arg=https_proxy" in argv


@pytest.mark.parametrize("provider", ["FOUNDRY", "BEDROCK"])
def test_only_foundry_gets_the_jobs_oidc_token(host, provider):
    host.evaluate({f"CLAUDE_CODE_USE_{provider}": "1", "ACTIONS_ID_TOKEN_REQUEST_TOKEN": "oidc"})
    [(_, passed)] = host.calls("run")
    assert ("ACTIONS_ID_TOKEN_REQUEST_TOKEN" in passed) == (provider == "FOUNDRY")


@pytest.mark.parametrize(
    ("security", "user", "namespace"),
    [("[name=seccomp]", True, False), ("[name=rootless]", False, False), ("[name=userns]", True, True)],
)
def test_the_container_runs_as_whoever_maps_to_the_runners_user(host, security, user, namespace):
    host.fake["prints"]["info"] = security
    host.evaluate()
    [(arguments, _)] = host.calls("run")
    assert (f"--user={os.getuid()}:{os.getgid()}" in arguments, "--userns=host" in arguments) == (user, namespace)
    quoted = str(host.socket).replace('"', '""')
    assert f'--mount=type=bind,"source={quoted}","target=/var/run/docker.sock"' in arguments


def test_files_from_elsewhere_reach_a_container_whose_engine_sees_only_the_shared_folders(host, runner, tmp_path):
    outside = tmp_path / "runner-only"
    write_files(outside, {"ca.pem": "The CA", "token": "A token", "docker/key.pem": "A key", "summary": ""})
    (outside / "certs").mkdir()
    (outside / "certs/1a2b.0").symlink_to("../ca.pem")
    (outside / "certs/dangling.0").symlink_to("../absent.pem")
    named = {
        "NODE_EXTRA_CA_CERTS": ("ca.pem", "The CA"),
        "SSL_CERT_FILE": ("ca.pem", "The CA"),
        "SSL_CERT_DIR": ("certs", ["1a2b.0"]),
        "AWS_WEB_IDENTITY_TOKEN_FILE": ("token", "A token"),
        "DOCKER_CERT_PATH": ("docker", ["key.pem"]),
    }
    host.fake |= {"container": WRITES_A_RESULT + READS_ITS_FILES, "reads": list(named)}
    host.fake["prints"]["context"] = "tcp://127.0.0.1:2376"
    variables = {name: str(outside / file) for name, (file, _) in named.items()}
    host.evaluate(variables | {"DOCKER_TLS_VERIFY": "1", "GITHUB_STEP_SUMMARY": str(outside / "summary")})

    [(arguments, passed)] = host.calls("run")
    assert (passed["DOCKER_HOST"], passed["DOCKER_TLS_VERIFY"]) == ("tcp://127.0.0.1:2376", "1")
    mounts = [f'--mount=type=bind,"source={path}","target={path}"' for path in (runner.workspace, runner.temp)]
    assert [argument for argument in arguments if argument.startswith("--mount")] == mounts
    read = json.loads(Path(f"{host.log}.read").read_text())
    assert {name: content for name, (_, content) in read.items()} == {name: named[name][1] for name in named}
    assert all(Path(path).is_relative_to(runner.temp) and not Path(path).exists() for path, _ in read.values())
    assert (outside / "summary").read_text() == "From the container."


def test_a_token_that_is_replaced_during_the_run_is_copied_again(runner, tmp_path):
    token = tmp_path / "token"
    token.write_text("first")
    with passthrough.sharing_files(runner.temp, [runner.temp]) as files:
        copy = files.to_read(token)
        token.write_text("second")
        files.refresh()
        assert (copy.read_text(), copy.parent.stat().st_mode & 0o777) == ("second", 0o700)


@pytest.mark.parametrize("status", [0, 1, 2, 143])
def test_only_the_last_step_fails(host, runner, status):
    host.fake["exits"] = {"run": status}
    assert (host.evaluate().returncode, runner.outputs["exit-code"]) == (0, str(status))
    assert host.step("finish", EVALGATE_EXIT_CODE=str(status)).returncode == status
    folder = Path(runner.outputs["folder"])
    assert list(folder.parent.iterdir()) == [folder]


LATE = {"EVALGATE_ACTION_STARTED": str(time.time() - 3600)}


@pytest.mark.parametrize(
    ("fake", "variables", "inputs", "code", "cause"),
    [
        ({"exits": {"build": 1}}, {}, {}, 2, "The image did not build"),
        ({"exits": {"version": 1}}, {}, {}, 2, "Docker does not answer"),
        ({"exits": {"run": 125}, "container": ""}, {}, {}, 2, "could not start the action"),
        ({"exits": {"run": 137}, "container": LEAVES_A_TRACE}, {}, {}, 2, "If memory ran out"),
        ({"exits": {"run": 1}, "container": ""}, {}, {}, 2, "status 1 and no result"),
        ({"container": ""}, {}, {}, 2, "status 0 and no result"),
        ({"hangs": "build"}, LATE, {"deadline_minutes": "30"}, 2, "had not ended by the deadline"),
        ({}, {"PATH": "/nowhere"}, {}, 1, "Use a Linux runner with Docker"),
        ({}, {"GITHUB_EVENT_NAME": "pull_request_target"}, {}, 1, "on: pull_request"),
        ({}, {}, {"claude_version": "npm:other"}, 1, "Give a version"),
        ({}, {}, {"claude_version": "latest"}, 1, "actions/setup-node"),
        ({}, {}, {"save_cache": "maybe <b>"}, 1, "cannot use 'maybe &#60;b&#62;'"),
    ],
)
def test_an_ending_without_a_result_replaces_an_earlier_pass(
    host, runner, passed, fake, variables, inputs, code, cause
):
    host.fake |= fake
    assert host.use(variables, **inputs) == code
    for report in (passed["body"], runner.summary):
        assert cause in report and "Passed" not in report and ["Failed", "Incomplete"][code - 1] in report
    # The workflow that comments for forks renders this file.
    path = Path(runner.outputs["results-path"])
    document = read_document(path)
    assert (document.verdict.exit_code, document.commit, list(path.parent.iterdir())) == (code, SECOND, [path])
    assert cause in render(document, "comment") and f"commit={SECOND}" in passed["body"]


@pytest.mark.parametrize(("answer", "code"), [("ECONNRESET", 2), ("ETARGET", 1)])
def test_a_failed_install_of_claude_code_is_the_users_only_for_an_unknown_version(host, passed, answer, code):
    npm = host.docker.with_name("npm")
    npm.write_text(f"#!/bin/sh\necho npm error code {answer} >&2; exit 1\n")
    npm.chmod(0o755)
    assert host.use(claude_version="9.9.9") == code and answer in passed["body"]


def test_a_failed_build_is_tried_again_and_gets_a_comment_of_its_own(host, runner, github):
    host.fake["exits"] = {"build": 1}
    assert (host.use(), len(host.calls("build")), host.calls("run")) == (2, 3, [])
    assert (runner.outputs["partial"], runner.outputs["partial-reason"]) == ("true", "sandbox_error")
    assert ["did not build" in comment["body"] for comment in github.comments] == [True]


def test_a_container_that_outlasts_the_deadline_is_removed_and_the_recordings_are_saved(host, runner, monkeypatch):
    host.fake["hangs"] = "run"
    recordings = Path(host.prepare(deadline_minutes="30")["recordings"])
    monkeypatch.setattr(lifecycle.Images, "provide", lambda *_: None)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    lifecycle.evaluate(host.environment(**LATE))
    assert len(host.calls("rm")) == 2
    write_files(recordings, {"ab/paid.evalgate": "data"})
    host.step("collect")
    assert [runner.outputs[name] for name in ("exit-code", "partial-reason", "save")] == ["2", "deadline", "true"]


def test_a_verdict_whose_report_cannot_be_rendered_is_still_posted(host, passed):
    host.fake["exits"] = {"run": 1}
    assert host.use() == 1
    assert "❌ Failed" in passed["body"] and "could not be rendered" in passed["body"]


@pytest.mark.parametrize(
    ("evaluated", "inputs", "retired"),
    [
        (SECOND, {}, True),
        (SECOND, {"shard": "1/2"}, True),
        (FIRST, {}, False),
        (SECOND, {"comment": "false"}, False),
        (SECOND, {"dry_run": "true"}, False),
        (SECOND, {"name": "other"}, False),
    ],
)
def test_the_first_step_retires_an_earlier_pass_in_case_no_other_runs(
    host, runner, github, passed, evaluated, inputs, retired
):
    runner.on("pull_request", events.pull_request(evaluated))
    host.prepare(**inputs)
    assert github.comments == [passed]
    assert ("No result yet" in passed["body"], "Passed" in passed["body"]) == (retired, not retired)


def test_an_old_job_that_fails_leaves_a_newer_commits_comment(host, runner, passed):
    passed["body"] = passed["body"].replace(FIRST, SECOND)
    runner.on("pull_request", events.pull_request(FIRST))
    host.fake["exits"] = {"build": 1}
    assert host.use() == 2 and "Passed" in passed["body"]


def test_a_token_that_may_not_comment_changes_no_exit_code(host, runner, github, passed):
    github.may_write = False
    host.fake["exits"] = {"build": 1}
    assert host.use() == 2 and "did not build" in runner.summary


def test_a_dry_run_needs_no_result(host, runner):
    host.fake["container"] = ""
    host.evaluate(dry_run="true")
    assert (runner.outputs["exit-code"], runner.outputs.get("results-path")) == ("0", None)


def test_a_nightly_workflow_of_its_own_shares_recordings_and_results_with_the_gate(host, runner):
    gate = host.prepare(model="opus")
    shutil.rmtree(gate["folder"])
    runner.on("schedule", {"schedule": "17 3 * * *"})
    runner.environ |= {"GITHUB_WORKFLOW": "nightly", "GITHUB_JOB": "nightly", "GITHUB_RUN_ID": "51"}
    nightly = host.prepare(model="opus", cache="refresh")
    assert nightly["artifact"] == gate["artifact"]
    assert nightly["cache-key"].startswith(gate["shared-prefixes"].splitlines()[0])


def test_uses_that_measure_different_things_get_different_names(host, runner):
    uses = [
        {"path": "./"},
        {"path": str(runner.workspace)},
        {"path": "plugins/a"},
        {"path": "plugins/a", "eval_dir": "quality"},
        {"model": "opus"},
        {"model": "opus", "tag": "smoke"},
        {"model": "opus", "shard": "1/2"},
        {"shard": "1/2"},
        {"models": "sonnet,\n opus"},
        {"pull_request": "7"},
        {"name": 'a/b: "c"'},
    ]
    outputs = [host.prepare(**inputs) for inputs in uses]
    assert [each["artifact"] for each in outputs] == [
        "evalgate-results",
        "evalgate-results.2",
        "evalgate-plugins-a-a3fb89",
        "evalgate-plugins-a-quality-30c768",
        "evalgate-results.opus",
        "evalgate-results.opus-smoke",
        "evalgate-results.shard-1-of-2.opus",
        "evalgate-results.shard-1-of-2",
        "evalgate-results.sonnet-opus",
        "evalgate-results.pull-request-7",
        "evalgate-a-b-c-63eee6",
    ]
    assert len({each["cache-key"] for each in outputs}) == len(uses)


@pytest.mark.parametrize(("server", "uploads"), [("https://git.example", False), ("https://acme.ghe.com", True)])
def test_enterprise_server_skips_the_upload_with_a_notice(host, runner, server, uploads):
    done = host.step("prepare", GITHUB_SERVER_URL=server)
    assert (runner.outputs["upload"] == "true", "::notice" in done.stdout) == (uploads, not uploads)


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"comment": "maybe"}, "The input `comment`"),
        ({"retention_days": "0"}, "The input `retention-days`"),
        ({"deadline_minutes": "1h"}, "The input `deadline-minutes`"),
        ({"shard": "3/2"}, "The input `shard`"),
        ({"shard": "1/2", "merge": "true"}, "do not go together"),
        ({"pull_request": "#7\n::add-mask::x"}, "The input `pull-request`"),
    ],
)
def test_a_bad_input_is_one_error_before_the_build(host, runner, inputs, cause):
    done = host.evaluate(**inputs)
    [line] = done.stdout.splitlines()
    assert (runner.outputs["exit-code"], runner.outputs["restore"], done.stderr) == ("1", "false", "")
    assert line.startswith("::error") and cause in line and not host.log.exists()
