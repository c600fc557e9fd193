import asyncio
import os
import signal
from contextlib import suppress

import psutil
import pytest

from evalgate.errors import Unscored
from evalgate.formats import regex_pool
from evalgate.graders.registry import RegexGrader, ToolUsedGrader
from tests.graders.support import calls, evidence, grade, says

RUNAWAY, BAIT = "(a+)+$", "a" * 60 + "!"


def workers():
    return [child for child in psutil.Process().children() if "evalgate.formats.regex_worker" in child.cmdline()]


@pytest.mark.parametrize(
    "grader",
    [
        RegexGrader(name="g", pattern=RUNAWAY, match="not_contains"),
        RegexGrader(name="g", pattern=RUNAWAY, match="count:0"),
        ToolUsedGrader(name="g", tool="Bash", input_match=RUNAWAY, min=0, max=0),
    ],
)
def test_a_runaway_regex_is_never_a_pass(grader, monkeypatch):
    monkeypatch.setattr(regex_pool, "LIMIT_SECONDS", 0.1)
    seen = evidence(calls("Bash", {"command": BAIT}), says(BAIT))
    result = grade(grader, seen)
    assert not result.passed
    assert "backtracking" in result.explanation
    assert grade(RegexGrader(name="g", pattern="!$"), seen).passed


def test_other_regexes_pass_a_runaway_one_and_close_ends_it(monkeypatch):
    monkeypatch.setattr(regex_pool, "LIMIT_SECONDS", 60)

    async def scenario():
        runaway = asyncio.ensure_future(regex_pool.find(RUNAWAY, "", [BAIT]))
        await asyncio.sleep(0)
        assert await regex_pool.find("b", "", ["ab", "a"]) == [1, None]
        assert workers() and not runaway.done()
        regex_pool.close()
        with pytest.raises(Unscored):
            await runaway

    asyncio.run(scenario())
    assert workers() == []


def test_time_in_which_the_worker_has_no_processor_is_not_counted(monkeypatch):
    regex_pool.close()
    monkeypatch.setattr(regex_pool, "LIMIT_SECONDS", 0.3)

    async def scenario():
        await regex_pool.find("a", "", ["a"])
        [worker] = workers()
        before = sum(worker.cpu_times()[:2]) + sum(os.times()[2:4])
        runaway = asyncio.ensure_future(regex_pool.find(RUNAWAY, "", [BAIT]))
        await asyncio.sleep(0.02)
        with suppress(psutil.NoSuchProcess):
            worker.suspend()
            await asyncio.sleep(0.3)
            worker.resume()
        with pytest.raises(regex_pool.RegexFailure):
            await runaway
        return sum(os.times()[2:4]) - before

    # However long it was held up, it got its processor time before it was stopped.
    assert asyncio.run(scenario()) > 0.2


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGABRT, signal.SIGTERM])
def test_a_worker_that_is_killed_from_outside_changes_no_verdict(number):
    grader, seen = RegexGrader(name="g", pattern="b"), evidence(says("ab"))
    assert grade(grader, seen).passed
    for worker in workers():
        worker.send_signal(number)
    assert grade(grader, seen).passed


def test_workers_that_keep_being_killed_leave_the_run_unscored(monkeypatch):
    answer = regex_pool._Worker.answer

    def killed(worker, request):
        worker.process.kill()
        return answer(worker, request)

    monkeypatch.setattr(regex_pool._Worker, "answer", killed)
    with pytest.raises(Unscored) as raised:
        grade(RegexGrader(name="g", pattern="b"), evidence(says("ab")))
    assert raised.value.reason == "machine_overloaded"


def test_a_regex_that_eats_memory_fails_its_grader():
    result = grade(RegexGrader(name="g", pattern="(a?){99999999999}b", match="not_contains"), evidence(says("cb")))
    assert not result.passed
    assert "backtracking" in result.explanation


@pytest.mark.parametrize("pattern", [r"[\s\S]*\bz\b", r"(?=[\s\S]*\b(?:y|z))(?=[\s\S]*a)", "(?=.*a)(?=.*z)"])
def test_common_wildcard_idioms_stay_inside_the_limit_on_long_text(pattern):
    assert asyncio.run(regex_pool.find(pattern, "", ["a" * 1_000_000])) == [None]


def test_the_worker_imports_nothing_from_the_plugin_and_holds_no_key(tmp_path, monkeypatch):
    regex_pool.close()
    (tmp_path / "regress.py").write_text("raise SystemExit(7)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    assert asyncio.run(regex_pool.count("a", "", "aa")) == 2
    assert ["ANTHROPIC_API_KEY" in worker.environ() for worker in workers()] == [False]
