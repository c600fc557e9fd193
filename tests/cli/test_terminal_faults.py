"""No encoding, full disk or hangup of the terminal changes a verdict."""

import os
import signal
import subprocess
import sys
import threading

import pytest

from evalgate.results.storage import write_document
from evalgate.scripted import Reply
from tests.reports import documents
from tests.support import case

needs_dev_full = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")


def shell(redirection):
    return ["sh", "-c", f'exec "$@" {redirection}', "sh"]


@pytest.fixture
def command(tmp_path):
    """Runs a command in a folder with passed.json, a passing result."""
    write_document(documents.document(documents.case("日本")), tmp_path / "passed.json")

    def run(*arguments, redirection="", **variables):
        argv = [*shell(redirection), sys.executable, "-m", "evalgate", *arguments]
        return subprocess.run(argv, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True)

    return run


@pytest.mark.parametrize("name", ["merge", "report"])
def test_a_stdout_that_is_not_utf8_gets_the_table_in_ascii(command, name):
    done = command(name, "passed.json", PYTHONIOENCODING="ascii")
    assert (done.returncode, done.stderr) == (0, "")
    assert "Passed" in done.stdout and r"\u65e5\u672c" in done.stdout and r"\u0394" not in done.stdout


@needs_dev_full
@pytest.mark.parametrize(
    ("arguments", "redirection", "code", "said"),
    [
        (["merge", "passed.json"], ">/dev/full", 0, "warning: Cannot write to stdout (No space left on device)"),
        (["merge", "passed.json", "--json"], ">/dev/full 2>/dev/full", 0, ""),
        (["merge", "passed.json"], ">&- 2>&-", 0, ""),
        (["report", "passed.json"], ">/dev/full", 1, "error: Cannot write to stdout"),
        (["report", "absent.json"], "2>/dev/full", 1, ""),
    ],
)
def test_a_full_or_closed_stream_fails_only_a_command_that_does_nothing_but_print(
    command, arguments, redirection, code, said
):
    done = command(*arguments, redirection=redirection)
    assert done.returncode == code and done.stderr.startswith(said) and "Traceback" not in done.stderr


def test_a_non_blocking_pipe_gets_everything():
    program = "import evalgate.terminal as t; t.protect_from_terminal(); print('x' * 2**21)"
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with subprocess.Popen([sys.executable, "-c", program], stdout=writing) as process, os.fdopen(reading) as pipe:
        os.close(writing)
        assert len(pipe.read()) == 2**21 + 1
    assert process.returncode == 0


@needs_dev_full
def test_a_passing_suite_passes_with_nowhere_to_print(evalgate):
    evalgate.write(case())
    result = evalgate.run(prefix=shell(">/dev/full 2>/dev/full"), PYTHONIOENCODING="latin-1")
    assert (result.code, result.document["verdict"]["status"]) == (0, "passed")


@pytest.mark.parametrize(("prefix", "code", "reason"), [((), 143, "interrupted"), (("nohup",), 0, None)])
def test_a_hangup_gives_a_partial_result_unless_it_is_to_be_ignored(evalgate, api, prefix, code, reason):
    def wait_for_the_hangup(request):
        asked.set()
        sent.wait(60)
        return Reply("ok", stall=300 if reason else 0)

    asked, sent = threading.Event(), threading.Event()
    api.script = wait_for_the_hangup
    evalgate.write(case())
    process = evalgate.start(prefix=prefix)
    assert asked.wait(120)
    process.send_signal(signal.SIGHUP)
    sent.set()
    result = evalgate.finish(process)
    assert (result.code, result.document.get("partialReason")) == (code, reason)
