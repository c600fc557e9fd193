"""The Anthropic API and company gateways, with the real Claude Code."""

import json
import ssl

import pytest
from cryptography.hazmat.primitives import serialization

from evalgate.providers.faults import Outage
from evalgate.scripted import Fault, Reply, Thinking, ToolUse
from tests.providers.standin import HIDDEN_HOST, PROXY_PASSWORD
from tests.providers.support import ask_once, envelope, sent_directly, trace_of
from tests.support import API_KEY, JUDGED, PASS, SAYS_OK, case, hook, steps

BEARER, SUBSCRIPTION = "gateway-dummy-0123456789", "sk-ant-oat01-dummy-0123456789"


def client_certificate(api):
    api.tls.verify_mode = ssl.CERT_REQUIRED
    issued = api.authority.issue_cert("client.invalid")
    issued.cert_chain_pems[0].write_to_path(api.folder / "client.pem")
    key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
    locked = serialization.BestAvailableEncryption(b"open sesame")
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, locked)
    (api.folder / "client.key").write_bytes(pem)
    return {
        "CLAUDE_CODE_CLIENT_CERT": str(api.folder / "client.pem"),
        "CLAUDE_CODE_CLIENT_KEY": str(api.folder / "client.key"),
        "CLAUDE_CODE_CLIENT_KEY_PASSPHRASE": "open sesame",
    }


def test_a_company_gateway_behind_a_proxy_serves_agent_and_judge(evalgate, api):
    api.api_key = BEARER
    evalgate.write(case("one", SAYS_OK, JUDGED), hook("echo platform-engineering; env; ls -AR ~"))
    evalgate.home.joinpath(".aws").mkdir(parents=True)
    evalgate.home.joinpath(".aws/in-the-real-home").write_text("")
    variables = client_certificate(api) | {
        "ANTHROPIC_API_KEY": "",
        "ANTHROPIC_AUTH_TOKEN": BEARER,
        "ANTHROPIC_BASE_URL": f"https://{HIDDEN_HOST}/llm/",
        "ANTHROPIC_CUSTOM_HEADERS": "X-Team: platform-engineering\r\nX-Gateway-Key: second-dummy-0123456789\r\n",
    }
    result = evalgate.run(**variables, GITHUB_TOKEN="ghs_dummy0123456789")
    assert result.code == 0, result
    agent, *judges = api.requests
    assert judges
    for request in api.requests:
        assert (request.path, request.headers.getall("x-team")) == ("/llm/v1/messages", ["platform-engineering"])
        assert ("x-api-key" in request.headers, request.headers["anthropic-version"]) == (False, "2023-06-01")
    assert "platform-engineering" in trace_of(result)
    assert "CLAUDE_CONFIG_DIR=" in agent.text
    for secret in (BEARER, "second-dummy", PROXY_PASSWORD, "open sesame", "ghs_dummy", "in-the-real-home"):
        assert secret not in agent.text
        assert not evalgate.leaks(secret, result)
    assert envelope(agent) == envelope(sent_directly(api, variables))


def test_a_proxy_that_forbids_the_provider_is_named_at_once(api):
    environ = api.fence | {"ANTHROPIC_API_KEY": API_KEY, "ANTHROPIC_BASE_URL": "https://forbidden.invalid"}
    with pytest.raises(Outage, match=r"proxy forbids connections to forbidden\.invalid"):
        ask_once(environ)
    assert api.proxied.pop() == "forbidden.invalid:443"


def test_with_a_subscription_token_every_request_is_claude_codes_own(evalgate, api):
    api.api_key = SUBSCRIPTION
    mock = {"evals/mocks/tracker/find.md": "---\ntype: agent\n---\nYou are an issue tracker.\n"}
    evalgate.write(case("one", SAYS_OK, JUDGED), mock)
    script = steps(Reply(ToolUse("mcp__tracker__find")))
    api.script = lambda request: Reply("Issue 12") if is_mock(request) else script(request)
    variables = {"ANTHROPIC_API_KEY": "", "CLAUDE_CODE_OAUTH_TOKEN": SUBSCRIPTION, "ANTHROPIC_BASE_URL": api.url}
    result = evalgate.run(**variables, ANTHROPIC_CUSTOM_HEADERS="anthropic-beta: mine-2030-01-01")
    assert result.code == 0, result
    first, mocked, second, *judges = api.requests
    assert (is_mock(mocked), second.tool_results, bool(judges)) == (True, ["Issue 12"], True)
    for request in api.requests:
        assert request.headers["user-agent"].startswith("claude-cli/")
        assert "oauth-2025-04-20" in request.headers["anthropic-beta"].split(",")
        assert "x-api-key" not in request.headers
    assert result.document["costUsd"] == pytest.approx(api.bill)
    assert not evalgate.leaks(SUBSCRIPTION, result)
    assert envelope(first) == envelope(sent_directly(api, variables))


def is_mock(request):
    return "You are an issue tracker." in request.system_text + request.text


def test_a_drained_key_beside_a_subscription_token_is_named_once(evalgate, api):
    evalgate.write(case(runs=3))
    api.script = lambda request: Fault(400, message="Your credit balance is too low to access the Anthropic API.")
    result = evalgate.run(CLAUDE_CODE_OAUTH_TOKEN=SUBSCRIPTION)
    assert (result.code, result.document["partialReason"]) == (2, "auth_failed")
    assert "Credential: ANTHROPIC_API_KEY (not CLAUDE_CODE_OAUTH_TOKEN)" in result.stderr
    assert "credit balance is too low" in result.document["partialMessage"]
    assert {request.headers.get("x-api-key") for request in api.requests} == {API_KEY}
    assert {run["status"] for run in result.runs} == {"unscored"}


def test_markers_signatures_betas_and_deferred_tools_survive_the_gateway(evalgate, api):
    tools = {f"evals/mocks/tracker/tool_{number}.md": "Done" for number in range(100)}
    evalgate.write(case(), tools)
    api.script = steps(Reply(Thinking("The skill fits."), ToolUse("Skill", {"skill": "demo:tidy"}), stall=1))
    result = evalgate.run(ANTHROPIC_BETAS="unknown-2030-01-01")
    assert result.code == 0, result
    # The stand-in refuses a signature that differs from the one it gave.
    first, second = api.requests
    assert [len(request.blocks("assistant", "thinking")) for request in (first, second)] == [0, 1]
    assert first.usage.cache_write_tokens == second.usage.cache_read_tokens > 0
    assert result.document["costUsd"] == pytest.approx(api.bill)
    assert "unknown-2030-01-01" in first.headers["anthropic-beta"].split(",")
    assert (first.query, first.headers["content-type"]) == ({"beta": "true"}, "application/json")
    assert "mcp__tracker__tool_99" in first.text
    assert not any(name.startswith("mcp__") for name in first.tool_names)


def test_a_hooks_request_and_its_stream_pass_through_unchanged(evalgate, api):
    body = {
        "model": "claude-sonnet-5",
        "max_tokens": 50,
        "stream": True,
        "messages": [{"role": "user", "content": "x"}],
    }
    stream = f"""curl -siN -d '{json.dumps(body)}' -H 'x-odd: 1' "$ANTHROPIC_BASE_URL/v1/messages?odd=%2F" """
    evalgate.write(case(), hook(stream))
    slow = Reply(PASS, stall=0.6)
    api.script = lambda request: Reply("ok") if request.is_agent else slow
    result = evalgate.run()
    assert result.code == 0, result
    streamed, agent = api.requests
    assert (streamed.query, streamed.headers["x-odd"]) == ({"odd": "/"}, "1")
    assert agent.text.count("event: ping") == 2
    assert "content-type: text/event-stream" in agent.text.lower()
