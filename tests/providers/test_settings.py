"""What the variables choose, and what is refused. Nothing here sends a request."""

import asyncio

import pytest

from evalgate.action.host.passthrough import azure_login_variables
from evalgate.errors import UserError
from evalgate.formats.messages import Meter, Usage
from evalgate.gateway.prices import Prices
from evalgate.providers.registry import choose_provider
from evalgate.proxies import proxy_for
from evalgate.scripted.billing import PRICED_MODELS, tariff
from tests.providers import aws
from tests.providers.support import VERTEX_MODELS

BEDROCK = {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1", "AWS_BEARER_TOKEN_BEDROCK": "key"}
VERTEX = {"CLAUDE_CODE_USE_VERTEX": "1", "ANTHROPIC_VERTEX_PROJECT_ID": "acme", "CLAUDE_CODE_SKIP_VERTEX_AUTH": "1"}
FOUNDRY = {"CLAUDE_CODE_USE_FOUNDRY": "True", "ANTHROPIC_FOUNDRY_RESOURCE": "acme", "ANTHROPIC_FOUNDRY_API_KEY": "key"}
SONNET = f"{VERTEX_MODELS}/claude-sonnet-4@20250514:rawPredict"


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"CLAUDE_CODE_USE_BEDROCK": "0"}, "Set ANTHROPIC_API_KEY"),
        ({"ANTHROPIC_API_KEY": "sk-hidden\nkey"}, "ANTHROPIC_API_KEY holds a line break"),
        ({"ANTHROPIC_BASE_URL": "gateway.invalid"}, "ANTHROPIC_BASE_URL is not a usable address"),
        ({"ANTHROPIC_BASE_URL": "https://:hidden@gateway.invalid"}, "no login"),
        ({"ANTHROPIC_BASE_URL": "https://gateway.invalid?key=hidden"}, "no login or query"),
        ({"ANTHROPIC_CUSTOM_HEADERS": "X-Key hidden"}, "one `Name: value` on each line"),
        (BEDROCK | VERTEX, "CLAUDE_CODE_USE_BEDROCK and CLAUDE_CODE_USE_VERTEX are set at once"),
        ({"CLAUDE_CODE_USE_MANTLE": "1", "ANTHROPIC_API_KEY": "hidden"}, "cannot use that provider"),
        (BEDROCK | {"AWS_REGION": ""}, "Set AWS_REGION"),
        (BEDROCK | {"AWS_REGION": "", "AWS_PROFILE": "absent"}, "absent.*Check AWS_PROFILE"),
        (BEDROCK | {"AWS_REGION": "Europe (Ireland)"}, "AWS_REGION must be a name alone"),
        (BEDROCK | {"AWS_REGION": "ap-northeast-1"}, "Set ANTHROPIC_BEDROCK_REGION_PREFIX to global, jp or au"),
        (BEDROCK | {"AWS_ACCESS_KEY_ID": "hidden"}, "without AWS_SECRET_ACCESS_KEY"),
        (VERTEX | {"ANTHROPIC_VERTEX_PROJECT_ID": " "}, "Set ANTHROPIC_VERTEX_PROJECT_ID"),
        (VERTEX | {"GOOGLE_APPLICATION_CREDENTIALS": '{"private_key": "hidden"}'}, "must be the path"),
        (FOUNDRY | {"ANTHROPIC_FOUNDRY_RESOURCE": ""}, "Set ANTHROPIC_FOUNDRY_RESOURCE"),
        (FOUNDRY | {"ANTHROPIC_FOUNDRY_RESOURCE": "https://acme.invalid"}, "must be a name alone"),
    ],
)
def test_a_faulty_set_up_is_named_without_its_values(use, variables, message):
    with pytest.raises(UserError, match=message) as refusal:
        asyncio.run(choose_provider(use(variables)).check("haiku"))
    assert "hidden" not in str(refusal.value)


def test_a_judge_that_bedrock_cannot_know_is_refused_before_any_run():
    with pytest.raises(UserError, match="no Claude model named 'claude-haiku-4-5'"):
        asyncio.run(choose_provider(BEDROCK).check("claude-haiku-4-5"))


@pytest.mark.parametrize(
    ("variables", "judge"),
    [
        ({}, None),
        ({}, "global.anthropic.claude-haiku-4-5-20251001-v1:0"),
        ({"ANTHROPIC_BEDROCK_REGION_PREFIX": "jp"}, "haiku"),
        ({"ANTHROPIC_DEFAULT_HAIKU_MODEL": "jp.anthropic.claude-haiku-4-5-20251001-v1:0"}, "haiku"),
    ],
)
def test_in_asia_a_judge_that_is_named_in_full_or_not_needed_is_accepted(variables, judge):
    asyncio.run(choose_provider(BEDROCK | {"AWS_REGION": "ap-northeast-1"} | variables).check(judge))


@pytest.mark.parametrize(
    ("variables", "target", "start"),
    [
        ({}, "/v1/messages", "https://api.anthropic.com/v1/messages"),
        (BEDROCK, "/model/m/invoke", "https://bedrock-runtime.eu-west-1.amazonaws.com/model/m/invoke"),
        (FOUNDRY, "/v1/messages", "https://acme.services.ai.azure.com/anthropic/v1/messages"),
        (VERTEX, SONNET, "https://us-east5-aiplatform.googleapis.com/v1/projects/acme/locations/us-east5/"),
        (VERTEX, f"{VERTEX_MODELS}/claude-sonnet-4-6:rawPredict", "https://us-east5-aiplatform.googleapis.com/"),
        (VERTEX, f"{VERTEX_MODELS}/claude-sonnet-5:rawPredict", "https://aiplatform.us.rep.googleapis.com/"),
        (VERTEX | {"CLOUD_ML_REGION": "global"}, SONNET, "https://aiplatform.googleapis.com/v1/"),
        (VERTEX | {"VERTEX_REGION_CLAUDE_4_0_SONNET": "eu"}, SONNET, "https://aiplatform.eu.rep.googleapis.com/v1/"),
        (VERTEX | {"VERTEX_REGION_CLAUDE_4_5_SONNET": "eu"}, SONNET, "https://us-east5-aiplatform.googleapis.com/"),
    ],
)
def test_addresses(variables, target, start):
    assert choose_provider(variables).url(target).startswith(start)


@pytest.mark.parametrize(
    ("variables", "path"),
    [
        (BEDROCK, "/v1/messages"),
        (BEDROCK, "/model/eu.anthropic.claude-sonnet-5/converse"),
        (BEDROCK, "/model/../async-invoke/invoke"),
        (VERTEX, SONNET.replace("evalgate", "acme")),
        (VERTEX, SONNET.replace("anthropic", "google")),
        (VERTEX, SONNET.replace("rawPredict", "deploy")),
        (VERTEX, f"{VERTEX_MODELS}/a%2F..%2Fb:rawPredict"),
        (FOUNDRY, "/v1/files"),
        (FOUNDRY, "/v1/messages/../../../openai/v1/responses"),
    ],
)
def test_other_paths_are_no_endpoints(variables, path):
    assert choose_provider(variables).endpoint(path, {"model": "claude-sonnet-5"}) is None


@pytest.mark.parametrize(
    "model", ["openai.gpt-oss-120b-1:0", "anthropic.claude-x%2F..%2F..", "arn:aws:bedrock:x:1:prompt%2FP"]
)
def test_bedrock_serves_only_claude(model):
    with pytest.raises(UserError, match="no Claude model"):
        choose_provider(BEDROCK).endpoint(f"/model/{model}/invoke", {})


def test_counting_tokens_on_vertex_is_free():
    endpoint = choose_provider(VERTEX).endpoint(f"{VERTEX_MODELS}/count-tokens:rawPredict", {"model": "claude-opus-5"})
    assert (endpoint.billed, endpoint.model) == (False, "claude-opus-5")


@pytest.mark.parametrize(
    ("variables", "name", "premium"),
    [
        (BEDROCK, "global.anthropic.{}-v1:0", 1),
        (BEDROCK, "eu.anthropic.{}-v1:0", 1.1),
        (VERTEX | {"CLOUD_ML_REGION": "global"}, "{}@20251001", 1),
        (VERTEX, "{}", 1.1),
        (FOUNDRY, "{}", 1),
    ],
)
def test_prices_follow_the_region(variables, name, premium):
    provider = choose_provider(variables)
    prices = Prices(provider.price_list, {}, provider.premium)
    dates = {"haiku-4-5": "-20251001", "sonnet-4-5": "-20250929", "opus-4-5": "-20251101"}
    for model in PRICED_MODELS:
        date = dates.get(model.removeprefix("claude-"), "") if provider.name == "bedrock" else ""
        asked, listed = name.format(model + date), tariff(model)
        cost = prices.cost(Usage(input=1000, output=1000, cache_read=1000), asked, model)
        assert cost == pytest.approx((listed.input + listed.output + listed.cache_read) / 1000 * premium), asked
    assert choose_provider(VERTEX).premium("claude-opus-4-1@20250805") == 1


def test_an_aws_stream_is_metered_however_it_is_cut():
    start = {"type": "message_start", "message": {"usage": {"input_tokens": 7}}}
    end = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 3}}
    stream = aws.chunk(start) + aws.chunk(end) + aws.exception(429, "Slow down")
    decoder, meter = choose_provider(BEDROCK).decoder("application/vnd.amazon.eventstream"), Meter()
    for byte in stream:
        for event in decoder.feed(bytes([byte])):
            meter.read(event)
    assert meter.usage == Usage(input=7, output=3)
    assert meter.error["error"] == {"type": "rate_limit_error", "message": "throttlingException: Slow down"}
    with pytest.raises(ValueError, match="Checksum"):
        decoder.feed(aws.chunk(start)[:-4] + b"oops")


def test_a_persons_azure_login_or_none_names_no_application(tmp_path):
    assert azure_login_variables({"HOME": str(tmp_path)}) == {}
    account = '{"isDefault": true, "tenantId": "t", "user": {"name": "me@example.com", "type": "user"}}'
    (tmp_path / "azureProfile.json").write_text(f'{{"subscriptions": [{account}]}}')
    assert azure_login_variables({"AZURE_CONFIG_DIR": str(tmp_path)}) == {}


@pytest.mark.parametrize(
    ("host", "exempt", "proxied"),
    [
        ("llm.corp.invalid", "", True),
        ("llm.corp.invalid", "other.invalid, .corp.invalid", False),
        ("llm.corp.invalid", "other.invalid *.corp.invalid", False),
        ("llm.corp.invalid", "other.invalid,*", False),
        ("llm.notcorp.invalid", "corp.invalid", True),
        ("llm.invalid:8443", "llm.invalid:8443", False),
        ("[::1]:8443", "", False),
    ],
)
def test_no_proxy(host, exempt, proxied):
    environ = {"HTTPS_PROXY": " proxy.invalid:3128\n", "no_proxy": exempt}
    assert proxy_for(f"https://{host}/v1", environ) == ("http://proxy.invalid:3128" if proxied else None)


@pytest.mark.parametrize("proxy", ["socks5://proxy.invalid", "http://me:pass/word@proxy.invalid"])
def test_a_proxy_that_cannot_be_used_is_refused(proxy):
    with pytest.raises(UserError, match="HTTPS_PROXY is not the address of an HTTP proxy"):
        proxy_for("https://llm.invalid", {"https_proxy": proxy})
