"""A bug of evalgate is named as one, with its traceback in a log file and not on the terminal."""

import asyncio
import errno
import logging
import re
import tempfile
from pathlib import Path

import pytest

from evalgate import outputs
from evalgate.cli import schema
from evalgate.cli.main import main
from evalgate.engine.evaluation import Evaluation
from evalgate.results.storage import read_document
from tests.reports import documents
from tests.support import API_KEY, case


@pytest.fixture
def run(evalgate, monkeypatch, capsys, tmp_path):
    """Runs the command around a stand-in for the suite's runs, which finishes one passing case and then does `then`."""

    def command(then, *flags, **fields):
        async def run_jobs(self, evaluator, rounds, jobs):
            self.document.cases = [documents.case("one", **fields)]
            then()

        async def plan(self, evaluator, rounds):
            return ["a job"], []

        monkeypatch.setattr(Evaluation, "_plan", plan)
        monkeypatch.setattr(Evaluation, "_run_jobs", run_jobs)
        monkeypatch.setenv("ANTHROPIC_API_KEY", API_KEY)
        evalgate.write(case())
        code = main(["run", str(evalgate.plugin), "--output-dir", str(tmp_path / "out"), *flags])
        terminal = "".join(capsys.readouterr())
        assert "Traceback" not in terminal and API_KEY not in terminal
        return code, terminal

    return command


def fail(error=None):
    raise error or KeyError(f"private words and {API_KEY}")


def log_a_failure():
    try:
        fail()
    except KeyError:
        logging.getLogger("evalgate.engine.ending").exception("A job failed.")


def test_no_log_is_made_without_a_record(run, tmp_path):
    assert run(lambda: None)[0] == 0 and not (tmp_path / "out/evalgate.log").exists()


def test_a_logged_traceback_goes_to_the_results_folder_without_credentials(run, tmp_path):
    _, terminal = run(log_a_failure)
    log = tmp_path / "out/evalgate.log"
    assert f"a bug of its own. Please report it, with the traceback in {log}" in terminal
    assert "in fail" in log.read_text() and "KeyError: 'private words and [redacted]'" in log.read_text()


def test_the_log_does_not_quote_a_run_that_is_withheld(run, tmp_path):
    run(log_a_failure, "--traces", "offline", reaches_outside=True)
    text = (tmp_path / "out/evalgate.log").read_text()
    assert "in log_a_failure" in text and "KeyError" in text and "words and [redacted]" not in text


@pytest.mark.parametrize(
    ("error", "reason"),
    [(None, "internal_error"), (BrokenPipeError(), "internal_error"), (OSError(errno.ENOSPC, "Full"), "sandbox_error")],
)
def test_a_failure_between_jobs_keeps_the_finished_runs_in_a_partial_result(run, tmp_path, error, reason):
    code, _ = run(lambda: fail(error))
    document = read_document(tmp_path / "out/aggregate-result.json")
    assert (code, document.partial_reason, len(document.cases[0].arms.with_)) == (2, reason, 3)
    assert (tmp_path / "out/evalgate.log").exists() == (reason == "internal_error")


def test_a_bug_in_a_report_changes_no_verdict(run, tmp_path, monkeypatch):
    monkeypatch.setattr(outputs, "render", lambda *_: fail())
    code, terminal = run(lambda: None)
    assert code == 0 and "a bug of its own" in terminal and (tmp_path / "out/aggregate-result.json").exists()


@pytest.mark.parametrize(
    "error", [KeyError("x"), BrokenPipeError(errno.EPIPE, "Broken pipe"), asyncio.CancelledError()]
)
def test_a_bug_in_any_command_is_named_with_a_log_file(monkeypatch, capsys, tmp_path, error):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(schema, "schema_of", lambda _: fail(error))
    assert main(["schema", "case"]) == 2
    [line] = capsys.readouterr().err.splitlines()
    log = Path(re.search(r"a bug of its own.* in (\S+\.log)", line)[1])
    assert "Traceback" in log.read_text() and type(error).__name__ in line
