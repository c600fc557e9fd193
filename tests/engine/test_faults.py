"""A broken run is never a score."""

import itertools
import signal
import time

import psutil
import pytest

from evalgate.sandbox.claude import find_claude
from evalgate.scripted import Fault, Reply, ToolUse
from tests.support import JUDGED, PASS, SAYS_OK, case, has_plugin, hook, steps, write_files

GLOB = Reply(ToolUse("Glob", {"pattern": "*"}))
NEVER_FIRES = {"name": "quiet", "type": "tool_used", "tool": "Skill", "min": 0, "max": 0}


def failing_first(faults, script):
    remaining = iter(faults)
    return lambda request: next(remaining, None) or script(request)


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def assert_partial(result, reason):
    assert (result.code, result.document["partialReason"]) == (2, reason)
    assert result.document["aggregates"]["overallScore"] is None


def test_every_passing_fault_is_ridden_out_and_waiting_is_not_the_runs_time(evalgate, api):
    evalgate.write(case(timeout_seconds=8))
    long = Reply("a long answer that is cut " * 5)
    faults = [Fault(429, headers={"retry-after": "9"}), Fault(529), Fault(500), Fault.drop()]
    api.script = failing_first(
        [*faults, GLOB, Fault.drop_midstream(long, 5), Fault.error_midstream(long, 5)], steps(GLOB)
    )
    result = evalgate.run("--cache", "off")
    (run,) = result.runs
    assert (result.code, run["error"], run["source"]) == (0, None, "live")
    # The turn before the break is not paid for again when the run starts over.
    assert [request.turn for request in api.requests] == [0, 0, 0, 0, 0, 1, 1, 1]
    assert result.document["costUsd"] == pytest.approx(api.bill, rel=0.01)


def test_an_outage_in_the_baseline_gives_no_delta(evalgate, api):
    evalgate.write(case())
    api.script = lambda request: Reply("ok") if has_plugin(request) else Fault(429)
    result = evalgate.run("--ablation", "with-without", "--outage-seconds", "1", "-j", "1")
    assert_partial(result, "provider_error")
    assert "delta" not in result.cases["one"]["aggregates"]
    assert [run["score"] for run in result.runs] == [1, None]
    api.script = steps()
    assert [run["source"] for run in evalgate.run("--ablation", "with-without").runs] == ["reused", "live"]


@pytest.mark.parametrize(
    "fault", [Fault(401, message="invalid x-api-key"), Fault(400, message="credit balance is too low")]
)
def test_a_refused_credential_stops_everything_at_once(evalgate, api, fault):
    evalgate.write(case("one", NEVER_FIRES, runs=20))
    api.script = lambda request: fault
    result = evalgate.run("-j", "1")
    assert_partial(result, "auth_failed")
    assert len(api.requests) == 1
    assert [run["score"] for run in result.runs] == [None] * 20
    assert fault.message in result.stdout
    assert "0.00  " not in result.stdout.replace("$0.00", "")


def test_a_request_that_the_provider_refuses_is_shown_in_its_words(evalgate, api):
    evalgate.write(case("one", NEVER_FIRES))
    delegate = Reply(ToolUse("Agent", {"description": "d", "prompt": "Look.", "run_in_background": False}))
    api.script = lambda request: (
        Fault(400, message="odd field") if request.prompt == "Look." else steps(delegate)(request)
    )
    result = evalgate.run()
    assert_partial(result, "provider_error")
    assert "odd field" in result.runs[0]["error"]


@pytest.mark.parametrize("unknown", ["claude-sonnet-5", "claude-haiku-4-5"])
def test_an_unknown_model_stops_the_suite_without_a_score_or_another_model(evalgate, api, unknown):
    evalgate.write(case("one", JUDGED, runs=5))
    api.script = lambda request: Fault(404, message="no such model") if request.model == unknown else Reply("ok")
    result = evalgate.run("--report-only", "-j", "1")
    assert_partial(result, "provider_error")
    assert [run["score"] for run in result.runs] == [None] * 5
    assert unknown in result.document["partialMessage"]
    assert len({request.session for request in api.requests if request.is_agent}) == 1


def test_a_judges_error_or_non_answer_is_never_a_vote(evalgate, api):
    evalgate.write(case("one", JUDGED))
    judge = failing_first([Fault(400), Reply("Hard to say."), Fault(500)], lambda request: Reply(PASS))
    api.script = lambda request: Reply("ok") if request.is_agent else judge(request)
    assert evalgate.run().runs[0]["graders"][0]["judgeVotes"] == [True, True]
    api.script = lambda request: Reply("ok" if request.is_agent else "Hard to say.")
    assert_partial(evalgate.run("--cache", "off"), "provider_error")


def test_limits_and_refusals_are_the_agents_own_doing(evalgate, api):
    fired = {"name": "fired", "type": "tool_used", "tool": "Skill", "max": 1}
    evalgate.write(case("stalls", fired, timeout_seconds=3), case("loops", max_turns=2), case("refuses"))
    scripts = {
        "Do stalls.": steps(Reply(ToolUse("Skill", {"skill": "demo:tidy"})), Reply("late", stall=3, hidden_tokens=300)),
        "Do loops.": lambda request: GLOB,
        "Do refuses.": lambda request: Reply("no", stop_reason="refusal"),
    }
    api.script = lambda request: scripts[request.prompt](request)
    result = evalgate.run()
    assert (result.code, result.document["partial"]) == (1, False)
    assert [(run["score"], run.get("limitHit")) for run in result.runs] == [(0, "max_turns"), (0, None), (1, "timeout")]
    assert "timed out" in next(line for line in result.stdout.splitlines() if line.startswith("stalls"))


def test_a_refusal_moves_no_run_to_another_model(evalgate, api):
    evalgate.write(case())
    api.script = lambda request: Reply("no", stop_reason="refusal") if request.model == first() else Reply("ok")

    def first():
        return api.requests[0].model

    assert evalgate.run("--model", "claude-opus-5-6").runs[0]["score"] == 0
    assert {request.model for request in api.requests} == {"claude-opus-5-6"}
    api.reset()
    api.script = lambda request: Fault(404, message=f"model: {first()}") if request.model == first() else Reply("ok")
    assert_partial(evalgate.run("--cache", "off", EVALGATE_MODEL=""), "provider_error")
    assert {request.model for request in api.requests} == {first()}


@pytest.mark.parametrize("asker", ["judge", "mock"])
def test_a_judge_or_an_agent_mock_that_refuses_is_named_and_not_asked_again(evalgate, api, asker):
    evalgate.write(case("one", JUDGED))
    calls = []
    if asker == "mock":
        evalgate.write({"evals/mocks/desk/ask.md": "---\ntype: agent\n---\nAnswer."})
        calls = [Reply(ToolUse("mcp__desk__ask"))]
    api.script = lambda request: steps(*calls)(request) if request.is_agent else Reply(stop_reason="refusal")
    result = evalgate.run()
    assert_partial(result, "judge_refused")
    assert sum(not request.is_agent for request in api.requests) <= 2
    assert not (result.folder / "mock-recordings").exists()


def test_a_proxy_that_finds_the_first_request_too_large_passes_no_case_and_leaves_no_recording(evalgate, api):
    evalgate.write(case("one", NEVER_FIRES))
    api.script = lambda request: Fault(413)
    assert_partial(evalgate.run(), "provider_error")
    api.script = steps()
    assert evalgate.run().runs[0]["source"] == "live"


def test_a_run_that_was_suspended_in_a_tool_call_is_tried_again(evalgate, api, tmp_path):
    began, resumed = tmp_path / "began", tmp_path / "resumed"
    evalgate.write(case(timeout_seconds=4), hook(f"test -e {resumed} || {{ touch {began}; sleep 60; }}", "PreToolUse"))
    api.script = steps(GLOB)
    process = evalgate.start()
    wait_for(began.exists)
    process.send_signal(signal.SIGSTOP)
    time.sleep(5.5)
    resumed.touch()
    process.send_signal(signal.SIGCONT)
    result = evalgate.finish(process)
    assert (result.code, result.runs[0]["error"], len(api.requests)) == (0, None, 2)
    assert "suspended" in result.stderr


def test_a_server_left_in_the_background_ends_the_run_but_work_is_waited_for(evalgate, api, docker_engine):
    commands = {"Do serves.": "python3 -m http.server", "Do builds.": "sleep 14; echo built"}
    notified = {"name": "notified", "type": "regex", "pattern": "^ok 2$"}
    evalgate.write(case("serves", allowed_tools=["Bash"]), case("builds", notified, allowed_tools=["Bash"]))

    def script(request):
        start = Reply(ToolUse("Bash", {"command": commands[request.prompt], "run_in_background": True}))
        return Reply(f"ok {request.turn}") if request.turn else start

    api.script = script
    result = evalgate.run("--sandbox", "docker")
    assert [(run["score"], run["error"]) for run in result.runs] == [(1, None)] * 2
    assert all(run["durationSeconds"] < case["timeoutSeconds"] for case in result.cases.values() for run in result.runs)


def test_a_crash_does_not_pass_a_must_not_trigger_case(evalgate, tmp_path):
    script = f'#!/bin/sh\n[ "$1" = -p ] || exec {find_claude(None)} "$@"\necho broken >&2; exit 1\n'
    write_files(tmp_path, {"claude": script})
    (tmp_path / "claude").chmod(0o755)
    evalgate.write(case("one", NEVER_FIRES))
    result = evalgate.run("--claude", tmp_path / "claude")
    assert_partial(result, "sandbox_error")
    assert "broken" in result.runs[0]["error"]


def start_with_one_run_done_and_one_stalled(evalgate, api, sandbox):
    evalgate.write(case("a"), case("b", SAYS_OK, runs=2), hook("setsid sleep 4321 >/dev/null 2>&1 &"))
    api.script = lambda request: Reply("ok", stall=600 if request.prompt == "Do b." else 0)
    process = evalgate.start("--sandbox", sandbox, "-j", "1")
    wait_for(lambda: len(api.requests) == 2)
    return process


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_writes_partial_results(evalgate, api, number, code):
    process = start_with_one_run_done_and_one_stalled(evalgate, api, "process")
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(number)
    result = evalgate.finish(process)
    assert (result.code, result.document["partialReason"]) == (code, "interrupted")
    assert [run["score"] for run in result.runs] == [1, None, None]
    assert len(children) >= 3
    assert [child for child in psutil.wait_procs(children, 10)[1] if child.status() != psutil.STATUS_ZOMBIE] == []


def test_after_kill_9_nothing_is_left_or_paid_for_again(evalgate, api, docker_engine):
    process = start_with_one_run_done_and_one_stalled(evalgate, api, "docker")
    (scratch,) = evalgate.tmp.glob("*/suite-*")

    def containers():
        return docker_engine.api.containers(all=True, filters={"label": f"evalgate.owner={scratch.name}"})

    assert containers()
    process.kill()
    process.communicate()
    wait_for(lambda: not containers())
    api.script = steps()
    result = evalgate.run("--sandbox", "docker")
    assert [run["source"] for run in result.runs] == ["reused", "live", "live"]
    assert list(evalgate.tmp.glob("*/*")) == []


def test_a_borderline_case_alone_is_confirmed_and_a_rerun_rolls_nothing_again(evalgate, api):
    evalgate.write(case("flaky", runs=3), case("sound"))
    answers = itertools.chain(["no"], itertools.repeat("ok"))
    api.script = lambda request: Reply(next(answers) if request.prompt == "Do flaky." else "ok")
    for _ in range(2):
        result = evalgate.run("--threshold", "0.8")
        assert (result.code, len(api.requests)) == (0, 10)
        assert "0.67" in result.stdout
        assert result.cases["flaky"]["verdict"]["confirmation"] == "confirmed 8 of 9"
        assert "confirmationRuns" not in result.cases["sound"]


def test_a_provider_that_is_silent_in_the_baseline_gives_no_delta(evalgate, api):
    evalgate.write(case(timeout_seconds=4))
    late = failing_first([GLOB, Reply("ok", delay=5)], steps())
    api.script = lambda request: Reply("ok") if has_plugin(request) else late(request)
    for _ in range(2):
        result = evalgate.run("--ablation", "with-without", "--min-delta", "0.5")
        assert (result.code, result.cases["one"]["aggregates"]["delta"]) == (1, 0)


def test_a_hook_that_tires_of_our_waiting_does_not_change_the_score(evalgate, api):
    hooks = {"PreToolUse": [{"hooks": [{"type": "prompt", "prompt": "Allow it?", "timeout": 3}]}]}
    evalgate.write(case(), {"hooks/hooks.json": {"hooks": hooks}})
    answer = failing_first(
        [Fault(429, headers={"retry-after": "4"})], lambda _: Reply('{"ok": false, "reason": "VETO"}')
    )
    api.script = lambda request: (
        answer(request) if "Allow it?" in request.text and request.prompt != "Do one." else steps(GLOB)(request)
    )
    result = evalgate.run()
    assert "VETO" in (result.folder / result.runs[0]["tracePath"]).read_text()


def test_what_another_try_cannot_mend_is_not_paid_for_again(evalgate, api):
    evalgate.write(case("filtered"), case("schema"))
    faults = {
        "Do filtered.": Fault.error_midstream(Reply("a long answer " * 9), 5, status=400),
        "Do schema.": Fault(400, message="tools.7.custom.input_schema: bad"),
    }
    api.script = lambda request: faults[request.prompt]
    assert [run["status"] for run in evalgate.run().runs] == ["unscored", "failed_to_start"]
    assert sum(request.prompt == "Do filtered." for request in api.requests) == 1


def test_a_reader_that_has_gone_costs_neither_the_result_nor_the_exit_code(evalgate):
    evalgate.write(case())
    process = evalgate.start()
    process.stdout.close()
    process.stderr.close()
    assert process.wait() == 0
    assert (evalgate.results / "aggregate-result.json").exists()


def test_concurrency_keeps_within_the_limit_on_open_files(evalgate):
    evalgate.write(case(runs=2))
    result = evalgate.run("-j", "64", prefix=("sh", "-c", 'ulimit -n 256; exec "$@"', "sh"))
    assert (result.code, result.document["suite"]["concurrency"]) == (0, 6)
