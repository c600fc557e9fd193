"""Whole runs on each cloud, with the real Claude Code."""

import pytest

from evalgate.scripted import Fault, Reply, Thinking, ToolUse
from tests.providers.aws import SECRET_KEY
from tests.providers.standin import JOB_TOKEN
from tests.providers.support import CLOUDS, envelope, on, sent_directly, trace_of
from tests.support import JUDGED, SAYS_OK, case, hook, steps

CREDENTIALS = {
    "bedrock": "AWS_ACCESS_KEY_ID (bedrock)",
    "vertex": "GOOGLE_APPLICATION_CREDENTIALS (vertex)",
    "foundry": "the job's OIDC token (foundry)",
}
SKILL = Reply(Thinking("The skill fits."), ToolUse("Skill", {"skill": "demo:tidy"}))


@on(*CLOUDS)
def test_a_github_login_runs_a_suite_that_then_replays_without_it(evalgate, api):
    evalgate.write(case("one", SAYS_OK, JUDGED), hook("env >&2"))
    faults, script = [Fault(429), Fault.error_midstream(Reply("Well, so far"), status=429)], steps(SKILL)
    api.script = lambda request: faults.pop(0) if faults and request.turn else script(request)
    live = evalgate.run(**api.github_login())
    assert live.code == 0, live
    assert not faults
    suite = live.document["suite"]
    assert suite["credential"] == CREDENTIALS[suite["provider"]]
    assert suite["credential"] in live.stderr
    assert "haiku" in api.requests[-1].model
    assert "held" not in str([request.headers for request in api.requests])
    # The output of the reply that broke off is estimated.
    assert live.document["costUsd"] == pytest.approx(api.bill * api.premium, rel=0.002)
    assert "CLAUDE_CODE_SKIP_" in trace_of(live)
    assert "[redacted]" not in trace_of(live)
    for secret in (*api.issued, JOB_TOKEN, SECRET_KEY):
        assert not evalgate.leaks(secret, live)

    api.reset()
    replayed = evalgate.run("--cache", "only")
    assert (replayed.code, [run["source"] for run in replayed.runs]) == (0, ["replayed"]), replayed
    assert not api.requests


@on(*CLOUDS)
def test_the_cap_holds_by_the_clouds_own_prices(evalgate, api):
    evalgate.write(case())
    api.script = lambda request: Reply("ok", hidden_tokens=63_000)
    result = evalgate.run("--max-cost-usd", "0.5", **api.key_login())
    assert (result.code, result.document["partialReason"]) == (2, "cost_ceiling"), result
    # The cap may be passed by five cents.
    assert 0.45 < api.bill * api.premium <= 0.55


@on("bedrock", "foundry")
def test_a_key_gives_the_request_that_claude_code_sends_by_itself(evalgate, api):
    evalgate.write(case())
    result = evalgate.run(**api.key_login())
    assert result.code == 0, result
    assert not evalgate.leaks(api.key, result)
    ours = envelope(api.requests[0])
    assert ours == envelope(sent_directly(api, api.place | api.key_login()))


@on("vertex")
def test_vertex_gets_the_request_that_claude_code_sends_by_itself(evalgate, api):
    evalgate.write(case())
    token = {"ANTHROPIC_CUSTOM_HEADERS": f"Authorization: Bearer {api.issue('vertex')}"}
    variables = token | {"CLAUDE_CODE_SKIP_VERTEX_AUTH": "1", "ANTHROPIC_VERTEX_PROJECT_ID": "acme-evals"}
    assert evalgate.run(**variables).code == 0
    ours = envelope(api.requests[0])
    assert ours == envelope(sent_directly(api, api.place | variables))


@on("bedrock")
def test_a_container_reaches_the_model_and_no_other_operation(evalgate, api, docker_engine):
    body = '{"max_tokens": 1, "messages": []}'
    paths = "model/eu.anthropic.claude-sonnet-5/converse async-invoke sts/"
    probe = f"""curl -so /dev/null -w '%{{http_code}} ' -d '{body}' "$ANTHROPIC_BEDROCK_BASE_URL/$path" """
    evalgate.write(case(), hook(f"for path in {paths}; do {probe}; done"))
    result = evalgate.run("--sandbox", "docker", **api.renewing_login())
    assert result.code == 0, result
    (request,) = api.requests
    assert "404 404 404" in request.text


@on("vertex")
def test_a_model_that_is_not_enabled_is_not_swapped_for_an_older_one(evalgate, api):
    evalgate.write(case())
    api.script = lambda request: Fault(404) if request.model == api.requests[0].model else Reply("ok")
    result = evalgate.run("--model", "opus", **api.github_login())
    assert result.code == 2
    assert "CLOUD_ML_REGION" in result.document["partialMessage"]
    assert api.bill == 0


@on("bedrock")
def test_a_model_that_bedrock_does_not_know_stops_the_suite_at_its_first_run(evalgate, api):
    evalgate.write(case(runs=5))
    api.script = lambda request: Fault(400, message="The provided model identifier is invalid.")
    result = evalgate.run("-j", "1", **api.key_login())
    assert (result.code, [run["score"] for run in result.runs]) == (2, [None] * 5), result
    assert "ANTHROPIC_BEDROCK_REGION_PREFIX" in result.document["partialMessage"]
    assert len({request.session for request in api.requests}) == 1


@on("bedrock")
def test_a_validation_error_in_mid_stream_is_final(evalgate, api):
    evalgate.write(case())
    api.script = lambda request: Fault.error_midstream(Reply("Well, so far"), status=400)
    result = evalgate.run(**api.key_login())
    assert (result.code, result.runs[0]["score"], len(api.requests)) == (2, None, 1), result
    assert "validationException" in result.runs[0]["error"]


@on("foundry")
def test_a_refused_login_stops_the_suite_without_a_score(evalgate, api):
    evalgate.write(case(runs=3))
    result = evalgate.run(**api.github_login() | {"AZURE_CLIENT_ID": "00000000-0000-0000-0000-000000000000"})
    assert (result.code, result.document["partialReason"]) == (2, "auth_failed"), result
    assert "AADSTS700213" in result.document["partialMessage"]
    assert not any(evalgate.leaks(token, result) for token in api.issued)
    assert not api.requests


@on(*CLOUDS)
def test_without_a_login_nothing_starts(evalgate, api):
    evalgate.write(case())
    result = evalgate.run(ANTHROPIC_VERTEX_PROJECT_ID="acme-evals", ANTHROPIC_API_KEY="sk-ant-for-another-provider")
    assert result.code == 1, result
    assert "There is no credential for" in result.stderr
    assert not result.folder.exists()
