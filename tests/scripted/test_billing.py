import genai_prices
import pytest

from evalgate.scripted import Reply, Usage
from evalgate.scripted.billing import PRICED_MODELS
from evalgate.scripted.prompt import PromptCache, prefixes


def text(letter, tokens, ttl=None):
    marker = {"cache_control": {"type": "ephemeral", "ttl": ttl}} if ttl else {}
    return {"type": "text", "text": letter * 4 * tokens, **marker}


@pytest.fixture
def send():
    """Gives the tokens that were read, written for an hour, written for 5 minutes, and not cached."""
    cache = PromptCache()

    def send(*blocks, at=0, **fields):
        row = prefixes({"model": "claude-sonnet-5", "messages": [{"role": "user", "content": list(blocks)}]} | fields)
        usage = cache.read(row, 1024, at)
        cache.write(row, 1024, at)
        return usage.cache_read_tokens, usage.cache_write_1h_tokens, usage.cache_write_5m_tokens, usage.input_tokens

    return send


@pytest.mark.parametrize("model", PRICED_MODELS)
@pytest.mark.parametrize("read", [20_000, 150_000, 300_000])
def test_prices_agree_with_the_maintained_table(model, read):
    ours = Usage(100, read, 3000, 5000, 700, {"web_search_requests": 2})
    theirs = genai_prices.Usage(
        input_tokens=ours.prompt_tokens,
        cache_read_tokens=read,
        cache_write_tokens=8000,
        cache_write_1h_tokens=5000,
        output_tokens=700,
        web_searches=2,
    )
    listed = genai_prices.calc_price(theirs, model, provider_id="anthropic").total_price
    assert ours.cost(model) == pytest.approx(float(listed))


def test_a_prefix_is_written_once_and_then_read(send):
    assert send(text("a", 2000, "5m"), text("b", 10)) == (0, 0, 2000, 10)
    assert send(text("a", 2000), text("c", 50, "5m"), text("d", 10)) == (2000, 0, 50, 10)


def test_entries_exist_only_at_breakpoints(send):
    send(text("a", 2000), text("b", 10, "5m"))
    assert send(text("a", 2000), text("c", 10, "5m")) == (0, 0, 2010, 0)


@pytest.mark.parametrize(("further_blocks", "read"), [(19, 2000), (20, 0)])
def test_a_breakpoint_looks_back_twenty_blocks(send, further_blocks, read):
    send(text("a", 2000, "5m"))
    assert send(text("a", 2000), *[text("b", 1)] * (further_blocks - 1), text("c", 1, "5m"))[0] == read


def test_each_read_renews_an_entry_and_an_hour_outlasts_five_minutes(send):
    blocks = text("a", 2000, "1h"), text("b", 500, "5m")
    assert send(*blocks) == (0, 2000, 500, 0)
    assert send(*blocks, at=290) == send(*blocks, at=580) == (2500, 0, 0, 0)
    assert send(*blocks, at=900) == (2000, 0, 500, 0)
    assert send(*blocks, at=4600) == (0, 2000, 500, 0)


@pytest.mark.parametrize("change", [{"model": "claude-opus-5"}, {"tools": [{"name": "Read"}]}, {"system": "New"}])
def test_a_change_before_the_messages_is_a_miss(send, change):
    send(text("a", 2000, "5m"))
    assert send(text("a", 2000, "5m"), **change)[0] == 0


def test_a_marker_on_the_request_caches_all_of_it(send):
    assert send(text("a", 2000), text("b", 10), cache_control={"type": "ephemeral"}) == (0, 0, 2010, 0)


def test_the_attribution_block_is_stripped_only_where_it_comes_first(send):
    one, two = ({"type": "text", "text": f"x-anthropic-billing-header: cc_version={n};"} for n in (1, 2))
    assert send(text("a", 2000, "5m"), system=[one]) == (0, 0, 2000, 0)
    assert send(text("a", 2000, "5m"), system=[two]) == (2000, 0, 0, 0)
    send(text("a", 2000, "5m"), system=[text("s", 1), one])
    assert send(text("a", 2000, "5m"), system=[text("s", 1), two])[0] == 0


@pytest.mark.parametrize(("model", "written"), [("claude-sonnet-5", 2000), ("claude-haiku-4-5-20251001", 0)])
def test_the_shortest_cached_prefix_depends_on_the_model(ask, model, written):
    assert ask(model=model, system=[text("a", 2000, "5m")]).usage.cache_creation_input_tokens == written


def test_web_searches_are_reported_and_billed(api, ask):
    api.script = lambda request: Reply(server_tool_use={"web_search_requests": 3})
    assert ask(streamed=True).usage.server_tool_use.web_search_requests == 3
    assert api.bill == pytest.approx(0.03 + 2 / 1e6)
