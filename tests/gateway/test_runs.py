"""Faults of searches and proxies in whole runs, with the real Claude Code."""

import re

from evalgate.scripted import Fault, Reply, ToolUse, WebSearch
from evalgate.scripted.script import Failed
from tests.support import case, steps


def test_a_search_that_the_provider_refuses_or_fails_is_never_graded(evalgate, api):
    outcomes = {
        "flaky": [Reply(WebSearch(error="unavailable"), "Nothing."), Reply(WebSearch(500), "It is sunny.")],
        "refused": [Fault(400, message="Your administrator has turned this off.")] * 9,
        "unlisted": [Fault(400, message="tools.0: Input tag 'web_search_20250305' does not match any expected tag")],
    }
    evalgate.write(*(case(name, prompt=name, allowed_tools=["WebSearch"]) for name in outcomes))

    def script(request):
        if "web_search" in request.tool_names:
            return next(left for name, left in outcomes.items() if name in request.prompt).pop(0)
        return steps(Reply(ToolUse("WebSearch", {"query": request.prompt})))(request)

    api.script = script
    result = evalgate.run("--allow-tools", "WebSearch")
    flaky, refused, unlisted = result.runs
    assert (result.code, flaky["score"], refused["score"], unlisted["score"]) == (2, 1, None, None), result
    assert "turned this off" in refused["error"]
    assert "does not allow web search" in unlisted["error"]
    (told,) = next(request.tool_results for request in api.requests if request.prompt == "flaky" and request.turn)
    assert "sunny" in told and "unavailable" not in told
    assert api.bill > 0.01 and abs(result.document["costUsd"] - api.bill) < 1e-6


def test_a_run_does_without_a_gateway_that_cannot_count_tokens(evalgate, api):
    def count_tokens(request):
        raise Failed(Fault(501))

    # Claude Code counts the tokens of a long file before it shows it to the model.
    evalgate.write(case(context={"add_dirs": ["data"]}), {"evals/one/data/long.txt": ("word " * 20 + "\n") * 600})

    def script(request):
        if request.is_agent and request.turn == 1:
            return Reply(ToolUse("Read", {"file_path": request.tool_results[0].strip()}))
        folder = re.search(r"/\S*/data\b", request.system_text + request.text)
        return steps(Reply(ToolUse("Glob", {"pattern": "long.txt", "path": folder and folder[0]})))(request)

    api.script, api.count_tokens = script, count_tokens
    result = evalgate.run()
    assert result.code == 0, result
    assert [request.status for request in api.requests if request.path.endswith("count_tokens")] == [501]
    assert "word word" in api.requests[-1].tool_results[-1]


def test_a_proxys_answer_in_the_middle_of_a_run_is_never_a_score(evalgate, api):
    page = "<html><h1>Blocked by Acme</h1></html>"
    faults = {
        "blocked": Fault(403, page=page),
        "large": Fault(413, page=page),
        "moved": Fault(307, page="", headers={"location": f"{api.url}/login"}),
    }
    quiet = {"name": "quiet", "type": "tool_used", "tool": "Skill", "min": 0, "max": 0}
    evalgate.write(*(case(name, quiet, prompt=name) for name in faults))
    api.script = lambda request: faults[request.prompt] if request.turn else Reply(ToolUse("Glob", {"pattern": "*"}))
    result = evalgate.run()
    assert (result.code, [run["score"] for run in result.runs]) == (2, [None] * 3), result
    for run, cause in zip(result.runs, ("proxy or firewall", "too large", "redirected"), strict=True):
        assert cause in run["error"]
