"""Mocks of command-line tools, from their files to the programs that a shell runs."""

import asyncio
import json
import os
import shlex
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from evalgate.mocks import command_relay
from evalgate.mocks.adoption import write_recordings
from evalgate.mocks.session import MockSession
from evalgate.suite.model import mocked_tools
from tests.graders.support import Judge
from tests.suite.conftest import plugin, tree
from tests.suite.support import assert_one, grader

__all__ = ["plugin", "tree"]


def write(plugin, files, folder="evals"):
    plugin.case()
    for name, content in files.items():
        plugin.write(f"{folder}/mocks/_commands/{name}", content)


def session(plugin, files, *replies):
    write(plugin, files)
    return MockSession(plugin.only_case().mocks, Judge(*replies))


def run(mocks, line):
    answer = asyncio.run(mocks.handle("_commands", {"argv": shlex.split(line), "stdin": ""}))
    return answer["stdout"], answer["stderr"], answer["exit_code"]


@pytest.mark.parametrize(
    ("line", "answer"),
    [
        ("gh pr view 1", "view"),
        ("gh -R o/r pr --web view", "view"),
        ("gh pr view 9", "closed"),
        ("gh pr comment view", "any"),
        ("gh issue create --title pr view", "any"),
        ("gh", "any"),
    ],
)
def test_the_most_specific_mock_answers(plugin, line, answer):
    files = {"gh.md": "any", "gh/pr/view.md": "view", "gh/pr/view@9.md": grader("when: {args.2: 9}", "closed")}
    assert run(session(plugin, files), line) == (f"{answer}\n", "", 0)


def test_a_case_replaces_the_suites_mocks_file_by_file(plugin):
    write(plugin, {"gh/pr.md": "{{file:fixtures/pr.md}}", "gh/fixtures/pr.md": "own"}, "evals/a")
    mocks = session(plugin, {"gh/pr.md": "suite", "gh/issue.md": "suite"})
    assert [run(mocks, line)[0] for line in ("gh pr", "gh issue")] == ["own\n", "suite\n"]
    assert mocked_tools(plugin.only_case().mocks) == set()


def test_errors_exit_codes_and_the_graded_line(plugin):
    mocks = session(plugin, {"a.md": grader("error: true", "no"), "b.md": grader("exit_code: 8", "pending")})
    assert [run(mocks, "a"), run(mocks, "b --body '- x' -n -1 --k=v --draft")] == [
        ("", "no\n", 1),
        ("pending\n", "", 8),
    ]
    assert mocks.calls[1]["input"]["options"] == {"body": "- x", "n": "-1", "k": "v", "draft": True}
    assert [(call["tool"], call["exitCode"], call["verdict"]) for call in mocks.calls] == [
        ("a", 1, "tool_error"),
        ("b", 8, "ok"),
    ]


def test_a_models_answer_can_be_adopted(plugin, tmp_path):
    mocks = session(plugin, {"gh/pr.md": grader("type: agent", "Two pull requests are open.")}, "#1 #2")
    assert run(mocks, "gh pr list") == ("#1 #2\n", "", 0)
    write_recordings(tmp_path, [(plugin.only_case(), mocks.recordings)])
    assert "-> evals/mocks/.replay/_commands/" in (tmp_path / "mock-recordings/ADOPT.txt").read_text()
    [file] = tmp_path.glob("mock-recordings/_commands/*")
    plugin.write(f"evals/mocks/.replay/_commands/{file.name}", file.read_bytes())
    assert run(session(plugin, {}, "another"), "gh pr list")[0] == "#1 #2\n"


@pytest.mark.parametrize(
    ("name", "content", "part"),
    [
        ("git/push.md", "", "`git` cannot be mocked"),
        ("gh.md", grader("expect: {title: x}"), "write `options.title`"),
        ("gh.md", "{{input.arg.0}}", "Did you mean `args`"),
        ("gh.md", grader("exit_cod: 1"), "Did you mean `exit_code`"),
        ("gh.md", grader("when: {line: '/(/'}"), "when.line reads as a regex"),
        ("gh@x.md", "", "needs `when`"),
    ],
)
def test_a_faulty_mock_stops_its_cases(plugin, name, content, part):
    write(plugin, {name: content})
    suite = plugin.load()
    assert_one(suite, "error", part)
    assert suite.cases == ()


@pytest.fixture
def shell(tmp_path):
    """Runs a script whose `gh` prints its own call as JSON."""

    class Echo(BaseHTTPRequestHandler):
        def do_POST(self):
            call = self.rfile.read(int(self.headers["content-length"])).decode()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"stdout": call + "\n", "stderr": "", "exit_code": 0}).encode())

    with HTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        path = command_relay.start({"gh": False}, str(tmp_path / "bin"), str(tmp_path / "the calls"), url)["path"]

        def run_script(script):
            done = subprocess.run(["bash", "-c", script], env={"PATH": path}, capture_output=True, timeout=60)
            return [json.loads(line) for line in done.stdout.splitlines()]

        yield run_script
        server.shutdown()


def test_arguments_arrive_as_given_and_a_loop_keeps_its_input(shell):
    assert shell("echo body | gh '' 'a\nb' '$x' é -") == [
        {"argv": ["gh", "", "a\nb", "$x", "é", "-"], "stdin": "body\n"}
    ]
    assert [call["argv"][1] for call in shell("seq 2 | while read n; do gh $n; done")] == ["1", "2"]


def test_parallel_calls_get_their_own_answers(shell, tmp_path):
    calls = shell('for n in 1 2 3 4 5 6; do echo "[$n, $(gh $n)]" & done; wait')
    assert sorted((number, call["argv"][1]) for number, call in calls) == [(n, str(n)) for n in range(1, 7)]
    assert os.listdir(tmp_path / "the calls") == ["queue"]  # noqa: PTH208


def test_the_relay_follows_no_link_in_a_calls_folder(shell, tmp_path):
    (outside := tmp_path / "outside").write_text("gh\0kept\0")
    for name, linked in (("read", "argv"), ("write", "stdout")):
        (call := tmp_path / "the calls" / name).mkdir()
        (call / linked).symlink_to(outside)
        for part in {"argv", "stdin"} - {linked}:
            (call / part).touch()
    (tmp_path / "the calls/queue").write_text("read\nwrite\n")
    assert shell("gh next")[0]["argv"] == ["gh", "next"]
    assert (outside.read_text(), (tmp_path / "the calls/read/stdout").read_text()) == ("gh\0kept\0", "")
