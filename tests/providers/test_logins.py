"""Each kind of credential, one request at a time."""

import asyncio
import time

import httpx2
import pytest

from evalgate.errors import UserError
from evalgate.providers.faults import Outage, Transient
from evalgate.providers.registry import choose_provider
from tests.providers import aws, azure
from tests.providers.standin import HIDDEN_HOST
from tests.providers.support import CLOUDS, VERTEX_MODELS, ask_once, asking, on

# The tokens that a model endpoint takes.
ACCESS = ("aws", "vertex", "foundry")


@on(*CLOUDS)
def test_requests_share_one_token(api, use):
    async def ten(environ):
        async with asking(environ) as ask:
            return await asyncio.gather(*(ask() for _ in range(10)))

    assert {status for status, _ in asyncio.run(ten(use(api.renewing_login())))} == {200}
    assert sum(purpose in ACCESS for purpose in api.valid.values()) == 1


@on(*CLOUDS)
def test_an_expired_token_is_renewed(api, use):
    async def twice(environ):
        async with asking(environ) as ask:
            await ask()
            await asyncio.sleep(api.expiry - time.time())
            api.valid = {token: purpose for token, purpose in api.valid.items() if purpose not in ACCESS}
            api.token_seconds = 3600
            return await ask()

    api.token_seconds = 1
    assert asyncio.run(twice(use(api.renewing_login())))[0] == 200


@on(*CLOUDS)
def test_a_refused_assertion_is_not_repeated_in_the_error(api, use, monkeypatch):
    issue = api.issue
    monkeypatch.setattr(api, "issue", lambda purpose: issue("oidc:another-audience"))
    with pytest.raises(Outage, match=r"gave no token .*\[redacted\]") as refusal:
        ask_once(use(api.renewing_login()))
    assert not any(token in str(refusal.value) for token in api.issued)


@on("vertex", "foundry")
def test_a_token_service_that_hangs_up_is_tried_again(api, use, monkeypatch):
    async def hang_up(http, *_):
        http.transport.close()
        raise asyncio.CancelledError

    monkeypatch.setattr(api._runner.app.router, "resolve", hang_up)
    with pytest.raises(Transient, match="no token could be had"):
        ask_once(use(api.renewing_login()))


@on("vertex", "foundry")
def test_an_error_that_quotes_the_token_is_cleaned(api, use):
    async def revoked(environ):
        async with asking(environ) as ask:
            await ask()
            api.valid.clear()
            return await ask()

    status, text = asyncio.run(revoked(use(api.renewing_login())))
    assert (status, "Bearer [redacted]" in text) == (401, True)


@on("bedrock")
def test_a_wrong_signature_is_refused_and_the_quoted_session_token_is_cleaned(api, use):
    status, text = ask_once(use(api.github_login(), {"AWS_SECRET_ACCESS_KEY": "mistyped"}))
    assert (status, "x-amz-security-token:[redacted]" in text) == (403, True)


@on("bedrock")
def test_a_profile_gives_keys_and_region_and_an_arn_is_signed_as_sent(api, use):
    keys = "\n".join(f"{name.lower()} = {value}" for name, value in api.github_login().items())
    (api.folder / "config").write_text(f"[profile evals]\nregion = {aws.REGION}\n{keys}\n")
    environ = use({"AWS_CONFIG_FILE": str(api.folder / "config"), "AWS_PROFILE": "evals", "AWS_REGION": ""})
    target = "/model/arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile%2Fabc123/invoke"
    assert choose_provider(environ).endpoint(target, {}).model.endswith("profile/abc123")
    assert ask_once(environ, target=target)[0] == 200


@on("foundry")
def test_a_client_secret_or_a_ready_token_serves_foundry(api, use):
    environ = use(api.github_login(), {"AZURE_CLIENT_SECRET": azure.CLIENT_SECRET})
    assert (choose_provider(environ).credential, ask_once(environ)[0]) == ("AZURE_CLIENT_SECRET (foundry)", 200)
    environ = use({"ANTHROPIC_FOUNDRY_AUTH_TOKEN": api.issue("foundry"), "ANTHROPIC_FOUNDRY_API_KEY": "unused"})
    assert ask_once(environ)[0] == 200


@on("bedrock")
def test_a_company_gateway_in_a_clouds_format_gets_the_bearer_token(api, use):
    environ = use({"CLAUDE_CODE_SKIP_BEDROCK_AUTH": "true", "ANTHROPIC_AUTH_TOKEN": aws.API_KEY}, api.github_login())
    assert ask_once(environ)[0] == 200
    assert "x-amz-date" not in api.requests[0].headers


@on("bedrock", "vertex")
def test_only_the_operator_sets_the_clouds_own_headers(api, use):
    environ = use(api.github_login(), {"ANTHROPIC_CUSTOM_HEADERS": "X-Amzn-Bedrock-GuardrailIdentifier: ours"})
    theirs = {
        "x-amzn-bedrock-service-tier": "priority",
        "x-goog-user-project": "other",
        "x-http-method-override": "GET",
    }
    assert ask_once(environ, headers=theirs)[0] == 200
    assert api.requests[0].headers["x-amzn-bedrock-guardrailidentifier"] == "ours"
    assert not any(name in api.requests[0].headers for name in theirs)


@on("vertex")
def test_a_model_goes_to_its_own_region_without_the_sandboxs_query(api, use):
    environ = use(api.github_login(), {"VERTEX_REGION_CLAUDE_HAIKU_4_5": "us-east5"})
    assert ask_once(environ, target=f"{VERTEX_MODELS}/claude-haiku-4-5@20251001:rawPredict?alt=media")[0] == 200
    assert ("/locations/us-east5/" in api.requests[0].path, api.requests[0].query) == (True, {})


def test_a_bearer_token_and_a_key_are_both_sent(api, use):
    ask_once(use({"ANTHROPIC_BASE_URL": api.url, "ANTHROPIC_AUTH_TOKEN": " token\n", "ANTHROPIC_API_KEY": "key"}))
    assert [api.requests[0].headers[name] for name in ("authorization", "x-api-key")] == ["Bearer token", "key"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda api: {"NODE_EXTRA_CA_CERTS": ""}, "is not trusted.*NODE_EXTRA_CA_CERTS"),
        (lambda api: {"NODE_EXTRA_CA_CERTS": str(api.folder / "absent")}, "NODE_EXTRA_CA_CERTS cannot be loaded"),
        (lambda api: {"CLAUDE_CODE_CLIENT_CERT": str(api.folder / "ca.pem")}, "key in CLAUDE_CODE_CLIENT_KEY"),
        (lambda api: {"HTTPS_PROXY": api.proxy_url.replace("me:", "you:")}, "proxy wants a login"),
    ],
)
def test_a_faulty_network_setting_is_named(api, use, spoil, message):
    with pytest.raises(UserError, match=message):
        ask_once(use({"ANTHROPIC_BASE_URL": f"https://{HIDDEN_HOST}", "ANTHROPIC_API_KEY": "key"}, spoil(api)))


@on("anthropic", *CLOUDS)
def test_the_sdk_takes_nothing_from_the_processs_variables(api, use):
    provider, seen = choose_provider(use()), []

    def keep(request):
        seen.append((request.url, dict(request.headers), request.content))
        return httpx2.Response(200, json={})

    async def ask():
        async with httpx2.AsyncClient(transport=httpx2.MockTransport(keep), trust_env=False) as http:
            client = provider.sdk_client(api.url, http)
            await client.messages.create(model="claude-sonnet-5", max_tokens=1, messages=[])

    asyncio.run(ask())
    names = "API_KEY AUTH_TOKEN FOUNDRY_API_KEY PROFILE VERTEX_PROJECT_ID WORKSPACE_ID"
    others = {f"ANTHROPIC_{name}": "other" for name in names.split()} | {"AWS_BEARER_TOKEN_BEDROCK": "other"}
    use(others, {"AWS_PROFILE": "other", "ANTHROPIC_CUSTOM_HEADERS": "X-Other: other\nanthropic-beta: other"})
    asyncio.run(ask())
    assert seen[0] == seen[1]
