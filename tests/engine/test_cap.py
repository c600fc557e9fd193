"""The cap holds by the provider's bill, and buys whole cases."""

import re

import pytest

from evalgate.scripted import Reply, ToolUse
from tests.support import JUDGED, PASS, SAYS_OK, case, steps

GLOB = ToolUse("Glob", {"pattern": "*"})
DELEGATE = ToolUse("Agent", {"description": "d", "prompt": "Look.", "run_in_background": False})


def endless_dime_turns(request):
    return Reply(GLOB, hidden_tokens=5000)


def longest_replies(request):
    return Reply("ok", hidden_tokens=127_000)


def runaway_subagents(request):
    return endless_dime_turns(request) if request.prompt == "Look." else Reply(*[DELEGATE] * 6)


@pytest.mark.parametrize("script", [endless_dime_turns, longest_replies, runaway_subagents])
def test_runaway_runs_stop_at_the_cap(evalgate, api, script):
    evalgate.write(case("a", runs=2, max_turns=200), case("b", runs=2, max_turns=200))
    api.script = script
    result = evalgate.run("--max-cost-usd", "1", "--model", "claude-opus-5-6")
    assert (result.code, result.document["partialReason"]) == (2, "cost_ceiling")
    assert 0.85 <= api.bill <= 1.05
    assert result.document["costUsd"] == pytest.approx(api.bill, abs=0.02)
    assert [run["score"] for run in result.runs] == [None] * 4


def test_a_reply_cut_for_the_cap_is_asked_for_again_while_there_is_money(evalgate, api):
    evalgate.write(case("a", runs=4))
    long_session = []

    def script(request):
        long_session[:] = long_session or [request.session]
        return Reply("ok", hidden_tokens=60_000 if request.session in long_session else 0)

    api.script = script
    result = evalgate.run("--max-cost-usd", "1.5")
    assert result.code == 0
    limits = [request.body["max_tokens"] for request in api.requests if request.session in long_session]
    assert limits[0] < 60_000 < limits[-1]


def test_half_the_money_buys_the_first_half_of_the_cases(evalgate, api):
    evalgate.write(*(case(f"case-{index}", JUDGED, runs=2) for index in range(6)))
    api.script = lambda request: Reply("ok", hidden_tokens=3000) if request.is_agent else Reply(PASS)
    # Each case costs about $0.07, and the first about $0.04 more for the prompt cache.
    result = evalgate.run("--max-cost-usd", "0.26")
    whole = [case["aggregates"]["score"] is not None for case in result.cases.values()]
    assert whole in ([True] * 2 + [False] * 4, [True] * 3 + [False] * 3)
    begun = [case for case in result.cases.values() if any(run["costUsd"] for run in case["arms"]["with"])]
    assert len(begun) <= sum(whole) + 1
    assert api.bill <= 0.31


def test_a_run_that_cannot_be_judged_has_no_score(evalgate, api):
    evalgate.write(case())
    api.script = steps()
    assert evalgate.run().code == 0
    evalgate.write(case("one", JUDGED))
    result = evalgate.run("--max-cost-usd", "0")
    (run,) = result.runs
    assert (result.code, run["score"], run["skippedPaidGraders"], len(api.requests)) == (2, None, True, 1)


def test_an_unknown_model_is_never_free(evalgate, api):
    evalgate.write(case())
    assumed = evalgate.run("--model", "house-model", "--cache", "off")
    assert "house-model has no known price" in assumed.stderr
    supplied = evalgate.run("--model", "house-model", "--price", "house-model=1,5")
    assert "no known price" not in supplied.stderr
    assert assumed.document["costUsd"] > 10 * supplied.document["costUsd"] > 0


def test_a_dry_run_is_free_and_knows_what_is_recorded(evalgate, api):
    evalgate.write(case("a"))
    first = evalgate.run()
    evalgate.write(case("b"))
    planned = evalgate.run("--dry-run", "--max-cost-usd", "0.01", ANTHROPIC_API_KEY="")
    assert (planned.code, len(api.requests), planned.folder.exists()) == (0, 1, False)
    assert "2 runs: 1 reused, 1 to execute." in planned.stdout
    assert "looks too low" in planned.stdout
    assert "only a guess for 1 run with no earlier cost" in planned.stdout
    base = first.folder / "aggregate-result.json"
    from_base = evalgate.run("--dry-run", "--cache", "off", "--case", "a", "--base", base)
    assert f"About ${api.bill:.2f}," in from_base.stdout
    assert "only a guess" not in from_base.stdout
    elsewhere = evalgate.run("--dry-run", "--case", "a", "--model", "haiku", "--allow-tools", "Write")
    assert "1 run: the model changed." in elsewhere.stdout


def test_a_dry_run_has_one_line_for_a_table(evalgate):
    [(name, text)] = case("a", prompt="Do {{row.task}}.").items()
    evalgate.write({name: text + "rows: [{task: x}, {task: y}, {task: z}]\n"}, case("b"))
    lines = evalgate.run("--dry-run").stdout.partition("\n\n")[0].split("\n")[1:]
    assert [(line.split()[0], line.rpartition("  ")[2]) for line in lines] == [("3", "a (3 rows)"), ("1", "b")]


def test_a_dry_run_is_priced_for_the_models_that_it_asks_for(evalgate, api):
    evalgate.write(case("a", JUDGED))
    api.script = lambda request: Reply("ok" if request.is_agent else PASS, hidden_tokens=8000 * request.is_agent + 400)
    base = evalgate.run("--model", "haiku", "--judge-model", "claude-haiku-5-5").folder / "aggregate-result.json"
    agent, *judges = (request.usage for request in api.requests)

    def quoted(*flags):
        printed = evalgate.run("--dry-run", *flags).stdout
        assert "may replay" not in printed
        return float(re.search(r"About \$([\d.]+),", printed)[1])

    judging = sum(usage.cost("claude-fable-5-1") for usage in judges)
    both = pytest.approx(agent.cost("claude-opus-5-6") + judging, abs=0.01)
    assert judging > 0.04
    assert quoted("--model", "haiku", "--judge-model", "claude-fable-5-1") == pytest.approx(judging, abs=0.01)
    assert quoted("--model", "opus", "--judge-model", "claude-fable-5-1") == both
    assert quoted("--model", "opus", "--judge-model", "claude-fable-5-1", "--cache", "off", "--base", base) == both


def test_free_only_pays_for_no_case_that_it_cannot_grade(evalgate, api):
    evalgate.write(case("judged", JUDGED), case("mixed", SAYS_OK, JUDGED))
    result = evalgate.run("--free-only", "--ablation", "with-without")
    assert (result.code, [request.prompt for request in api.requests]) == (0, ["Do mixed."] * 2)
    assert [case["verdict"]["status"] for case in result.cases.values()] == ["skipped", "passed"]
    assert result.document["aggregates"]["runsBySource"] == {"live": 2}
    nothing = evalgate.run("--free-only", "--case", "judged")
    assert (nothing.code, len(api.requests)) == (1, 2)
    assert "nothing was measured" in nothing.stdout
