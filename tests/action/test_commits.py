"""Finding and fetching the commit to compare with, from a git server on loopback that wants the token."""

import base64
import os
import shutil
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from evalgate.action.host.commits import commit_variables
from evalgate.action.inputs import Deadline, Inputs
from evalgate.action.invocation import AGAINST_VARIABLE, BASE_COMMIT_VARIABLE
from evalgate.errors import UserError
from evalgate.github.context import Context
from tests.github import events
from tests.github.standin import TOKEN
from tests.support import write_files

LOGIN = base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()


def git(folder, *arguments, **variables):
    command = ["git", "-c", "user.name=Mona", "-c", "user.email=mona@example.com", *arguments]
    return subprocess.check_output(command, cwd=folder, env=os.environ | variables, text=True).strip()


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    """`first`, `second` and `third` on main, and `merge`, which is GitHub's merge of `change` into `third`."""
    folder, commits = tmp_path_factory.mktemp("origin"), {}
    git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "config", "uploadpack.allowFilter", "true")
    for name in ("first", "second", "third"):
        write_files(folder, {"plugin/version": name})
        git(folder, "add", ".")
        git(folder, "commit", "-qm.")
        commits[name] = git(folder, "rev-parse", "HEAD")
    git(folder, "tag", "--message=.", "v1", commits["first"])
    write_files(folder, {"plugin/version": "change"})
    git(folder, "add", ".")
    tree = git(folder, "write-tree")
    commits["change"] = git(folder, "commit-tree", "-m.", "-p", commits["second"], tree)
    commits["merge"] = git(folder, "commit-tree", "-m.", "-p", commits["third"], "-p", commits["change"], tree)
    git(folder, "update-ref", "refs/pull/7/merge", commits["merge"])

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            if self.headers.get_all("Authorization") != [f"Basic {LOGIN}"]:
                return self.send_error(403)
            listing = self.command == "GET"
            answer = subprocess.check_output(
                ["git", "upload-pack", "--stateless-rpc", *["--advertise-refs"] * listing, folder],
                input=self.rfile.read(int(self.headers["Content-Length"] or 0)),
                env=os.environ | {"GIT_PROTOCOL": "version=2"},
            )
            self.send_response(200)
            self.send_header(
                "Content-Type", f"application/x-git-upload-pack-{'advertisement' if listing else 'result'}"
            )
            self.end_headers()
            return self.wfile.write(answer)

        do_GET = do_POST = respond  # noqa: N815

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield SimpleNamespace(folder=folder, url=f"http://127.0.0.1:{server.server_port}", commits=commits)
        server.shutdown()


@pytest.fixture
def find(runner, origin):
    """Checks out the pull request's merge as actions/checkout does, and names the commits that the run is given."""

    def run(fetch=("--depth=1",), **inputs):
        git(runner.workspace, "init", "--quiet")
        git(runner.workspace, "remote", "add", "origin", f"file://{origin.folder}")
        git(runner.workspace, "fetch", "--quiet", "--no-tags", *fetch, "origin", "refs/pull/7/merge")
        git(runner.workspace, "checkout", "--quiet", "FETCH_HEAD")
        git(runner.workspace, "remote", "set-url", "origin", f"{origin.url}/acme/plugins")
        git(runner.workspace, "config", f"http.{origin.url}/.extraheader", "AUTHORIZATION: basic of-the-checkout")
        runner.give(path="plugin", **inputs)
        environ = {"GITHUB_SERVER_URL": origin.url, "GITHUB_SHA": origin.commits["merge"], "PATH": os.environ["PATH"]}
        environ = runner.environ | environ
        told = commit_variables(Inputs(environ), Context.read(environ), environ, Deadline(time.time(), 1))
        for commit in told.values():
            # With no token, as in the container.
            assert git(runner.workspace, "show", f"{commit}:plugin/version")
        assert git(runner.workspace, "status", "--porcelain") + git(runner.workspace, "for-each-ref") == ""
        assert git(runner.workspace, "rev-parse", "HEAD") == origin.commits["merge"]
        stored = b"".join(file.read_bytes() for file in runner.workspace.rglob("*") if file.is_file())
        assert TOKEN.encode() not in stored and LOGIN.encode() not in stored
        names = {commit: name for name, commit in origin.commits.items()}
        return {variable: names[commit] for variable, commit in told.items()}

    return run


@pytest.mark.parametrize(
    ("against", "commit"),
    [
        *(("main", "third"), ("origin/main", "third"), ("refs/heads/main", "third"), ("v1", "first")),
        *(
            ("main~2", "first"),
            ("HEAD^", "third"),
            ("HEAD^2", "change"),
            ("HEAD^2~1", "second"),
            ("{second}", "second"),
        ),
    ],
)
def test_a_ref_that_a_shallow_checkout_lacks_is_fetched(find, origin, against, commit):
    assert find(against=against.format_map(origin.commits)) == {AGAINST_VARIABLE: commit}


@pytest.mark.parametrize("against", ["HEAD", "plugin"])
def test_a_folder_or_a_ref_that_is_there_is_left_to_the_run(find, against):
    assert find(against=against, fail_on_regression="true") == {}


@pytest.mark.parametrize("against", ["mian", "main~9", "f" * 40, "--upload-pack=x", "main:refs/heads/other"])
def test_a_bad_ref_is_an_error_that_names_the_input(find, against):
    with pytest.raises(UserError, match="The input `against`: cannot get"):
        find(against=against)


def test_a_full_clone_stays_full(find, runner):
    assert find(fetch=(), against="v1") == {AGAINST_VARIABLE: "first"}
    assert git(runner.workspace, "rev-list", "--count", "HEAD") == "5"


@pytest.mark.parametrize("depth", [["--depth=1"], []])
def test_a_partial_clone_gets_the_files_too(find, depth):
    assert find(fetch=(*depth, "--filter=blob:none"), against="v1") == {AGAINST_VARIABLE: "first"}


def test_each_event_has_its_base_commit(find, runner, origin):
    commits = origin.commits
    for name, event, inputs, base in [
        ("pull_request", events.pull_request(commits["change"]), {}, "third"),
        ("merge_group", events.merge_group(7, commits["second"]), {}, "second"),
        ("push", events.push() | {"before": commits["first"]}, {}, "first"),
        ("push", events.push("change") | {"before": commits["first"]}, {}, "third"),
        ("push", events.push() | {"before": "0" * 40}, {}, None),
        ("workflow_dispatch", events.push(), {"pull_request": "7"}, "merge"),
        ("schedule", {}, {}, None),
    ]:
        runner.on(name, event)
        assert find(fail_on_regression="true", **inputs).get(BASE_COMMIT_VARIABLE) == base, name
        shutil.rmtree(runner.workspace)
        runner.workspace.mkdir()


def test_without_the_gate_nothing_is_fetched(find):
    assert find() == {}


def test_a_base_commit_that_cannot_be_fetched_is_a_warning_without_the_token(find, capsys):
    assert find(fail_on_regression="true", github_token="an-expired-token") == {}
    assert "::warning" in (log := capsys.readouterr().out) and "403" in log and "an-expired-token" not in log
