"""`evalgate.run` and `evalgate.arun`."""

import asyncio
import gc
import logging
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import evalgate as package
from evalgate import api as api_module
from evalgate.config import OPTIONS
from evalgate.recordings.checkpoints import Course
from evalgate.scripted import Reply
from tests.docs.pages import files_of
from tests.support import API_KEY, case, has_plugin, write_files


@pytest.fixture
def options(evalgate):
    return {"environ": evalgate.environment, "cache_dir": evalgate.cache}


def process_state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]
    return handlers, gc.get_threshold(), gc.get_freeze_count(), logging.getLogger("asyncio").handlers[:]


def test_a_run_is_silent_logs_and_leaves_the_process_as_it_was(evalgate, api, options, capfd, caplog):
    evalgate.write(case())
    api.script = lambda request: Reply("ok" if has_plugin(request) else "no")
    # An earlier test's command may have frozen objects, and their count falls as they are freed.
    gc.unfreeze()
    before = process_state()
    with caplog.at_level(logging.INFO, logger="evalgate"):
        result = package.run(evalgate.plugin, ablation="with-without", min_delta=0.5, **options)
    assert (result.verdict.exit_code, result.cases[0].aggregates.delta) == (0, 1)
    assert isinstance(result, package.ResultDocument) and result.cost_usd == pytest.approx(api.bill)
    assert (capfd.readouterr(), process_state()) == (("", ""), before)
    assert "one with-1: 1.0" in caplog.text and API_KEY not in caplog.text
    (report,) = evalgate.plugin.glob("evals/results/*/report.html")
    assert 'href="traces/' in report.read_text()


def test_a_finished_runs_trace_is_freed_without_the_garbage_collector(evalgate, api, options):
    evalgate.write(case())
    gc.collect()
    gc.disable()
    try:
        assert package.run(evalgate.plugin, **options).verdict.exit_code == 0
        assert sum(type(found) is Course for found in gc.get_objects()) == 0
    finally:
        gc.enable()


def test_several_run_at_once_in_threads_and_in_one_loop(evalgate, api, options):
    evalgate.write(*(case(name, {"name": "own", "type": "regex", "pattern": f"^Do {name}"}) for name in "abcd"))
    api.script = lambda request: Reply(request.prompt)

    async def in_one_loop():
        both = asyncio.gather(*(package.arun(evalgate.plugin, case=name, **options) for name in "ab"))
        return [*await both, package.run(evalgate.plugin, case="a", **options)]

    with ThreadPoolExecutor() as threads:
        others = threads.map(lambda name: package.run(evalgate.plugin, case=[name], **options), "cd")
        results = [*asyncio.run(in_one_loop()), *others]
    assert [(result.cases[0].name, result.verdict.exit_code) for result in results] == [(name, 0) for name in "abacd"]
    assert sum(result.cost_usd for result in results) == pytest.approx(api.bill)
    assert len(list(evalgate.plugin.glob("evals/results/*/aggregate-result.json"))) == 5


def test_cancelling_ends_the_sandboxes(evalgate, api, options):
    evalgate.write(case())
    api.script = lambda request: Reply("ok", stall=600)
    before = set(psutil.Process().children(recursive=True))

    async def cancel():
        running = asyncio.create_task(package.arun(evalgate.plugin, **options))
        while not (api.requests or running.done()):
            await asyncio.sleep(0.02)
        started = set(psutil.Process().children(recursive=True)) - before
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        return started

    started = asyncio.run(cancel())
    assert len(started) >= 2
    assert [child for child in psutil.wait_procs(started, 10)[1] if child.status() != psutil.STATUS_ZOMBIE] == []


def test_the_manuals_pytest_example_works(evalgate, api):
    evalgate.write(case("good"), case("bad", {"name": "never", "type": "regex", "pattern": "nothing"}))
    write_files(evalgate.plugin, files_of("docs/recipes/pytest.md"))
    argv = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests"]
    done = subprocess.run(argv, cwd=evalgate.plugin, env=evalgate.environment, capture_output=True, text=True)
    assert "1 failed, 1 passed" in done.stdout and "is below 0.8" in done.stdout, done.stdout


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"threshold": 2}, "threshold: cannot use '2'. Give a number from 0 to 1"),
        ({"runs": 2.5}, "whole number"),
        ({"runs": True}, "not a switch"),
        ({"model": ["a", "b"]}, "one value"),
        ({"cache": "yes"}, "one of use"),
        ({"free_only": "maybe"}, "true or false"),
        ({"allow_hosts": ["https://example.com"]}, "no scheme"),
        ({"max_cost_usd": float("nan")}, "dollars"),
        ({"treshold": 1}, "Did you mean threshold?"),
        ({"dry_run": True}, "does not take it"),
        ({"json": "-"}, "json"),
        ({"sandbox": "process", "image": "mine"}, "are for containers"),
        ({"environ": {"EVALGATE_RUNS": "many"}}, "EVALGATE_RUNS"),
    ],
)
def test_options_are_checked_as_the_flags_are(given, message):
    with pytest.raises(package.UserError, match=re.escape(message)):
        package.run("nowhere", **given)


@pytest.mark.parametrize(
    ("name", "value", "parsed"),
    [
        ("shard", (1, 4), (1, 4)),
        ("price", {"mine": (3, 15)}, (("mine", (3, 15)),)),
        ("user_config", {"tags": ["a", "b"], "on": True}, (("tags", "a,b"), ("on", "True"))),
        ("allow_tools", "Bash(npm test *) Write", ("Bash(npm test *)", "Write")),
        ("case", ["a b", "c*"], ("a b", "c*")),
        ("junit", Path("out/junit.xml"), Path("out/junit.xml")),
        ("scaffold", False, False),
    ],
)
def test_python_values_mean_what_the_flags_texts_do(name, value, parsed):
    assert api_module._parsed(name, value) == parsed


def test_every_flag_is_a_typed_option_unless_it_only_changes_what_is_printed():
    assert OPTIONS.keys() ^ api_module.Options.__annotations__.keys() == {
        "dry_run",
        "verbose",
        "no_publish",
        "publish_report",
    }


def test_importing_the_package_loads_no_engine():
    check = "import evalgate, sys; assert not {'asyncio', 'pydantic'} & sys.modules.keys(); assert evalgate.arun"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
