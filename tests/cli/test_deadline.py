"""--deadline-minutes, with the test deciding when the time is up."""

import asyncio
import threading

import pytest

from evalgate.config import Settings
from evalgate.console import evaluate
from evalgate.engine import evaluation
from evalgate.scripted import Reply
from tests.support import case


def test_the_deadline_keeps_what_was_finished_and_the_next_run_goes_on_from_there(evalgate, api, monkeypatch, tmp_path):
    def stall_the_second_case(request):
        if "second" in request.prompt:
            stalled.set()
            return Reply("ok", stall=300)
        return Reply("ok")

    async def sleep_until_stalled(seconds):
        waits.append(seconds)
        while not stalled.is_set():
            await asyncio.sleep(0.05)

    stalled, waits = threading.Event(), []
    api.script = stall_the_second_case
    monkeypatch.setattr(evaluation, "sleep", sleep_until_stalled)
    evalgate.write(case("first"), case("second"))
    settings = Settings(
        target=str(evalgate.plugin),
        model="claude-sonnet-5",
        judge_model="claude-haiku-4-5",
        ablation="none",
        concurrency=1,
        sandbox="process",
        trust_plugin=True,
        cache_dir=evalgate.cache,
        output_dir=tmp_path / "out",
        deadline_minutes=600,
    )
    document = evaluate(settings, evalgate.environment, seconds_used=6000)

    assert waits == [pytest.approx(30_000, abs=1000)]
    assert (document.verdict.exit_code, document.partial_reason) == (2, "deadline")
    assert [each.verdict.status for each in document.cases] == ["passed", "incomplete"]
    assert "deadline of 600 min" in (tmp_path / "out/report.html").read_text()

    api.script = lambda request: Reply("ok")
    again = evalgate.run("--deadline-minutes", "600")
    assert (again.code, [run["source"] for run in again.runs]) == (0, ["reused", "live"])


def test_a_deadline_that_passed_before_the_first_run_costs_nothing(evalgate, api):
    evalgate.write(case())
    result = evalgate.run("--deadline-minutes", "1e-9")
    assert (result.code, result.document["partialReason"], api.requests) == (2, "deadline", [])
    assert "Stopped at the deadline" in result.stdout
