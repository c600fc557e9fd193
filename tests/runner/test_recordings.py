"""Pay only for what changed, and hide no change."""

import shutil

import pytest

from evalgate.scripted import Reply, Thinking, ToolUse
from tests.support import JUDGED, PASS, SAYS_OK, case, hook, skill, steps


def use_skill(request):
    if not request.is_agent:
        return Reply(PASS)
    if request.turn == 0:
        return Reply(Thinking("A skill fits."), ToolUse("Skill", {"skill": "demo:" + request.prompt[3:-1]}))
    return Reply("ok, " + ("edited" if "Edited." in request.text else "as before"))


def sources(result):
    return [run["source"] for run in result.runs]


def test_only_what_sees_an_edit_is_paid_for(evalgate, api, sandbox):
    flags = ("--sandbox", sandbox, "--ablation", "with-without")
    evalgate.write(skill("other", "Other."), case("other", SAYS_OK, JUDGED), case("tidy", SAYS_OK, JUDGED))
    api.script = use_skill
    first = evalgate.run(*flags)
    assert sources(first) == ["live"] * 4

    api.reset()
    evalgate.write(case("tidy", SAYS_OK | {"pattern": "edited"}, JUDGED))
    regraded = evalgate.run(*flags, "--cache", "only", ANTHROPIC_API_KEY="")
    assert (sources(regraded), regraded.document["costUsd"], api.requests) == (["reused"] * 4, 0, [])
    assert [run["score"] for run in regraded.runs] == [1, 1, 0.5, 0.5]
    assert regraded.document["aggregates"]["liveCostUsd"] == pytest.approx(first.document["costUsd"])

    evalgate.write(skill("tidy", "Edited."))
    edited = evalgate.run(*flags)
    assert sources(edited) == ["replayed", "reused", "continued", "reused"]
    assert [run["score"] for run in edited.runs] == [1, 1, 1, 0.5]
    assert [(request.turn, request.status) for request in api.requests if request.is_agent] == [(1, 200)]
    assert edited.document["costUsd"] == pytest.approx(api.bill)


def test_a_run_from_another_day_and_kernel_replays_and_continues(evalgate, api):
    if not shutil.which("setarch"):
        pytest.skip("needs setarch")
    evalgate.write(case("tidy"))
    delegate = Reply(
        Thinking("First this."), ToolUse("Agent", {"description": "d", "prompt": "Look.", "run_in_background": False})
    )
    main = steps(delegate, Reply(Thinking("Then that."), ToolUse("Skill", {"skill": "demo:tidy"})))
    api.script = lambda request: Reply("seen") if request.prompt == "Look." else main(request)
    # These zones are 26 hours apart, so their dates always differ.
    evalgate.run(prefix=("setarch", "--uname-2.6"), TZ="Etc/GMT+12")
    recorded = api.requests[-1]
    assert "Linux 2.6" in recorded.text
    api.reset()
    evalgate.write(skill("tidy", "Edited."))
    result = evalgate.run(TZ="Etc/GMT-14")
    (continued,) = api.requests
    assert (result.code, sources(result), continued.status) == (0, ["continued"], 200)
    assert continued.text == recorded.text.replace("Be tidy.", "Edited.")
    # Without the recording, the same run does see another day and kernel.
    evalgate.run("--cache", "off", TZ="Etc/GMT-14")
    today = [line for line in recorded.text.splitlines() if line.startswith("Today's date")]
    assert "Linux 2.6" not in api.requests[-1].text
    assert today[0] not in api.requests[-1].text


def test_a_replayed_turn_counts_its_recorded_time(evalgate, api):
    evalgate.write(case(timeout_seconds=60))
    api.script = steps(Reply(ToolUse("Glob", {"pattern": "*"})), Reply("ok", stall=3, hidden_tokens=300))
    assert evalgate.run().code == 0
    evalgate.write(case(timeout_seconds=3))
    (run,) = evalgate.run().runs
    assert (run["score"], run["limitHit"], len(api.requests)) == (0, "timeout", 2)


def test_without_a_key_what_is_not_recorded_is_not_evaluated(evalgate, api):
    evalgate.write(case("tidy"))
    api.script = use_skill
    evalgate.run()
    evalgate.write(skill("tidy", "Edited."), case("new"))
    result = evalgate.run("--cache", "only", ANTHROPIC_API_KEY="")
    assert (result.code, len(api.requests)) == (2, 2)
    assert [run["unscoredReason"] for run in result.runs] == ["not_recorded"] * 2


def test_refresh_renews_and_damage_is_a_miss(evalgate, api):
    evalgate.write(case())
    evalgate.run()
    api.script = steps(last="drifted")
    assert evalgate.run("--cache", "refresh").code == 1
    for path in evalgate.cache.glob("*/*"):
        path.write_bytes(path.read_bytes()[:-9])
    assert sources(evalgate.run()) == ["live"]
    assert len(api.requests) == 3


def test_outside_a_container_a_run_with_hooks_is_executed_again(evalgate, api, tmp_path):
    (tmp_path / "outside").write_text("first")
    evalgate.write(case(), hook(f"cat {tmp_path}/outside"))
    evalgate.run()
    (tmp_path / "outside").write_text("second")
    assert sources(evalgate.run()) == ["live"]
    assert "second" in api.requests[-1].text


def test_runs_with_network_grants_stay_out_of_a_public_cache(evalgate, api):
    evalgate.write(case("one", JUDGED))
    api.script = steps()
    assert evalgate.run("--cache-public", "--allow-hosts", "127.0.0.1:9").code == 0
    assert list(evalgate.cache.glob("*/*")) == []


@pytest.mark.parametrize(("command", "source"), [("git log --oneline", "replayed"), ("git log --since=1.hour", "live")])
def test_scaffolded_commits_replay_unless_their_age_matters(evalgate, api, docker_engine, command, source):
    evalgate.write(
        case(context={"scaffold_script": "setup.sh"}, allowed_tools=["Bash"]),
        {"evals/one/setup.sh": "git init -q; git commit -q --allow-empty -m start"},
    )
    api.script = steps(Reply(ToolUse("Bash", {"command": command})))
    evalgate.run("--sandbox", "docker")
    evalgate.write({"README.md": "New."})
    assert sources(evalgate.run("--sandbox", "docker")) == [source]


def test_one_request_warms_the_prompt_cache_for_the_rest(evalgate, api):
    evalgate.write(case(runs=4))
    api.script = lambda request: Reply("ok", delay=0 if len(api.requests) > 1 else 4)
    evalgate.run()
    assert sorted(request.usage.cache_read_tokens > 0 for request in api.requests) == [False, True, True, True]


def test_no_input_changes_without_the_run_being_executed_again(evalgate, api):
    option = {"type": "string", "title": "t", "description": "d"}
    settings = {"context": {"add_dirs": ["notes"]}}
    evalgate.write(
        case(**settings),
        {".claude-plugin/plugin.json": {"name": "demo", "userConfig": {"region": option}}},
        {"evals/one/notes/n": "a", "evals/mocks/s/t.md": "a", "evals/mocks/s/fixtures/results/f": "a"},
    )
    evalgate.run()

    def is_reused(*flags, **variables):
        return "1 reused" in evalgate.run("--dry-run", *flags, **variables).stdout

    assert is_reused("--threshold", "0.5", "--judge-model", "sonnet", ANTHROPIC_API_KEY="another-key-of-the-account")
    for flags in (["--model", "opus"], ["--allow-tools", "Write"], ["--user-config", "region=eu"]):
        assert not is_reused(*flags), flags
    for name, value in [
        ("EVAL_A", "1"),
        ("ANTHROPIC_BASE_URL", "http://127.0.0.1:9"),
        ("ANTHROPIC_CUSTOM_HEADERS", "x-route: other"),
    ]:
        assert not is_reused(**{name: value}), name
    edits = [case(max_turns=9, **settings), case(prompt="Other.", **settings), skill("tidy", "Edited.")]
    edits += [{name: "b"} for name in ("evals/one/notes/n", "evals/mocks/s/t.md", "evals/mocks/s/fixtures/results/f")]
    for edit in edits:
        before = {name: (evalgate.plugin / name).read_text() for name in edit}
        evalgate.write(edit)
        assert not is_reused(), edit
        evalgate.write(before)
    assert is_reused()
