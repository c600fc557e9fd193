"""What the relay makes of each fault, and what it lets the provider bill."""

import asyncio
import json

import pytest

from evalgate.errors import Unscored
from evalgate.formats.messages import Usage
from evalgate.gateway.attempt import Refused
from evalgate.providers.faults import Outage
from evalgate.scripted import Fault, Reply, WebSearch
from evalgate.tasks import now
from tests.gateway.in_process import SEARCH, Rig, message
from tests.virtual_time import run_in_virtual_time

PAGE = "<html><style>p {}</style><title>Acme &amp; Co</title><p>Blocked by policy</p></html>"
WORDS = "word" * 200


def in_turn(*outcomes):
    """The last outcome repeats."""
    remaining = list(outcomes)
    return lambda request: remaining.pop(0) if len(remaining) > 1 else remaining[0]


def outcome(rig, *bodies, timeout=300, **options):
    """The last request's turn or error, and the session."""

    async def ask():
        session = rig.session(timeout)
        for body in bodies or [None]:
            (result,) = await asyncio.gather(rig.ask(body, session, **options), return_exceptions=True)
        rig.seconds = now()
        return result, session

    return run_in_virtual_time(ask())


@pytest.mark.parametrize(
    ("fault", "tries"),
    [
        (Fault(501), 1),
        (Fault(404), 1),
        (Fault(403), 1),
        (Fault(500), 3),
        (Fault(429, headers={"retry-after": "3600"}), 3),
        (Fault(200, page=PAGE), 3),
        (Reply(delay=9999), 3),
    ],
)
def test_a_failure_to_count_tokens_is_passed_on_and_spoils_nothing(fault, tries):
    rig = Rig(in_turn(fault))
    error, session = outcome(rig, free=True)
    assert isinstance(error, Refused) and error.headers["x-should-retry"] == "false"
    assert (len(rig.requests), session.rejections, rig.budget.spent) == (tries, {}, 0)
    assert rig.seconds < 35


def coded(status, code):
    return Fault(status, page=json.dumps({"error": {"message": "Ask your admin.", "details": {"error_code": code}}}))


@pytest.mark.parametrize(
    "fault",
    [
        coded(400, "organization_on_hold"),
        coded(400, "claude_code_key_creator_not_member"),
        coded(400, "cmek_key_disabled"),
        coded(429, "enforced_spend_limit_reached"),
        coded(429, "contract_spend_limit_reached"),
        Fault(400, message="This organization has been disabled. Ask your admin."),
        Fault(403, message="Ask your admin."),
        Fault(403, page='{"Message": "Ask your admin."}', headers={"x-amzn-errortype": "AccessDeniedException"}),
        Fault(403, page='[{"error": {"code": 403, "message": "Ask your admin."}}]'),
    ],
)
def test_a_blocked_account_stops_the_suite_at_once(fault):
    rig = Rig(in_turn(fault))
    error, _ = outcome(rig)
    assert (type(error), error.reason, len(rig.requests)) == (Outage, "auth_failed", 1)
    assert "Ask your admin.)" in str(error)


@pytest.mark.parametrize(
    ("status", "said", "unknown"),
    [
        (400, "The provided model identifier is invalid.", True),
        (400, "Invocation of model ID x with on-demand throughput isn\u2019t supported.", True),
        (400, "Publisher Model `x` is not servable in region us-east5.", True),
        (400, "Unknown model: x", True),
        (400, "Invalid model name passed in model=x.", True),
        (503, "model_not_found", True),
        (400, "This model does not support the effort parameter.", False),
    ],
)
def test_an_unknown_model_is_known_by_each_providers_words(status, said, unknown):
    _, session = outcome(Rig(in_turn(Fault(status, message=said))))
    assert [rejection.unknown_model for rejection in session.rejections.values()] == [unknown]


@pytest.mark.parametrize(
    "fault",
    [
        Fault(400, headers={"x-amzn-errortype": "ServiceQuotaExceededException:http://internal.amazon.com/"}),
        Fault(200, page=PAGE),
        Fault(502, page=PAGE),
        Fault.error_midstream(Reply(WORDS), status=500),
    ],
)
def test_a_passing_fault_is_ridden_out(fault):
    turn, _ = outcome(Rig(in_turn(fault, fault, Reply("ok"))))
    assert turn.stop_reason == "end_turn"


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (Fault(200, page=PAGE), "web page and not a reply: HTTP 200: Acme & Co Blocked by policy"),
        (Fault(302, page="", headers={"location": "https://sso.invalid/in?t=1"}), "to https://sso.invalid/in (HTTP"),
        (Fault(403, page=PAGE), "proxy or firewall blocked the request (HTTP 403: Acme & Co Blocked by policy)"),
        (Fault(403, page='{"message": "Forbidden"}'), "proxy or firewall blocked"),
        (Fault(407, page=PAGE), "proxy wants a login"),
        (Fault(413, page=PAGE), "bytes as too large"),
        (Fault(501), "cannot serve this request"),
    ],
)
def test_what_a_proxy_answers_is_named_and_never_reaches_the_client(fault, cause, is_first):
    rig = Rig(in_turn(fault) if is_first else in_turn(Reply("ok", delay=1), Fault(500), fault))
    error, _ = outcome(rig, *[message()] * (1 if is_first else 2))
    assert isinstance(error, Unscored) and error.reason == "provider_error"
    assert cause in str(error)
    if is_first:
        assert rig.seconds < 2
    if fault.status not in (200, 413):
        assert isinstance(error, Outage) == is_first


@pytest.mark.parametrize("code", ["unavailable", "too_many_requests"])
def test_a_search_that_fails_at_the_provider_is_tried_again_and_never_recorded(code):
    failed, body = Reply(WebSearch(error=code), "I found nothing."), message(tools=[SEARCH])
    rig = Rig(in_turn(failed, Reply(WebSearch(500), "Found.")))
    turn, _ = outcome(rig, body)
    assert code.encode() not in turn.reply
    assert turn.cost == pytest.approx(rig.requests[-1].cost)
    assert rig.budget.spent == pytest.approx(rig.model.bill)

    rig = Rig(in_turn(failed))
    error, _ = outcome(rig, body)
    assert (type(error), len(rig.requests)) == (Unscored, 8)
    assert code in str(error)


def test_a_search_that_the_model_got_wrong_is_passed_on():
    turn, _ = outcome(Rig(in_turn(Reply(WebSearch(error="query_too_long"), "Oh."))), message(tools=[SEARCH]))
    assert b"query_too_long" in turn.reply


HELD_UP = {"silence": {"delay": 15}, "pings": {"stall": 15, "stall_after_tokens": 100}}


@pytest.mark.parametrize("held_up", HELD_UP)
def test_time_without_progress_is_not_the_runs(held_up):
    rig = Rig(in_turn(Reply(WORDS, **HELD_UP[held_up])), tokens_per_second=50)
    turn, _ = outcome(rig, timeout=20)
    assert (len(rig.requests), rig.seconds) == (1, pytest.approx(19))
    assert turn.seconds == pytest.approx(4, abs=0.2)


def test_a_trickle_counts_as_a_slow_model_would():
    rig = Rig(in_turn(Reply(WORDS)), tokens_per_second=3)
    turn, _ = outcome(rig, timeout=20)
    assert rig.seconds > 60 and turn.seconds == pytest.approx(13)


def test_hidden_thinking_is_the_runs_time():
    turn, _ = outcome(Rig(in_turn(Reply("ok", hidden_tokens=1500)), tokens_per_second=100), message(max_tokens=9000))
    assert turn.seconds == pytest.approx(15, abs=0.1)


@pytest.mark.parametrize("stuck", [Reply(WORDS, delay=9999), Reply(WORDS, stall=9999, stall_after_tokens=100)])
def test_a_reply_that_is_stuck_is_tried_again_and_ends_unscored_if_it_stays_so(stuck):
    rig = Rig(in_turn(stuck, Reply(WORDS)), tokens_per_second=50)
    turn, session = outcome(rig, timeout=20)
    assert (len(rig.requests), turn.seconds, session.clock.elapsed) == (2, pytest.approx(4), 0)

    rig = Rig(in_turn(stuck), tokens_per_second=50, outage_seconds=60)
    error, session = outcome(rig, timeout=20)
    assert isinstance(error, Unscored) and "no progress for 80 s" in str(error)
    assert not session.clock.is_up


def spend_all(rig, body, runs):
    async def run_away():
        session = rig.session()
        session.account.active = True
        with pytest.raises(Unscored, match="cap"):
            while True:
                await rig.ask(body, session)

    async def suite():
        await asyncio.gather(*(run_away() for _ in range(runs)))

    run_in_virtual_time(suite())


@pytest.mark.parametrize(
    ("body", "reply", "runs"),
    [
        (message(max_tokens=128_000, model="claude-opus-5"), Reply("ok", hidden_tokens=127_000, delay=1), 1),
        (message(max_tokens=4000), Reply("ok", hidden_tokens=3900, delay=1), 8),
        (message([{"type": "text", "text": "x" * 100_000}], max_tokens=1, cache_control={"ttl": "1h"}), None, 30),
        (message("x" * 600_000, model="claude-sonnet-4-5", max_tokens=1), None, 2),
        (message(tools=[SEARCH]), Reply(*[WebSearch(18_000)] * 8, "Found.", delay=1), 6),
        (message(tools=[{"type": SEARCH["type"]}]), Reply(*[WebSearch(18_000)] * 40, "Found.", delay=1), 1),
    ],
)
def test_the_cap_holds_with_regional_prices_dense_prompts_and_searches(body, reply, runs):
    rig = Rig(in_turn(reply or Reply("ok", delay=1)), cap=3)
    rig.model.inference_geo, rig.model.characters_per_token = "us", 2.5
    spend_all(rig, body, runs)
    assert 1.5 < rig.model.bill <= 3.15
    assert rig.budget.spent == pytest.approx(rig.model.bill)


def test_a_small_cap_still_buys_a_search():
    rig = Rig(in_turn(Reply(WebSearch(9000), "Found.")), cap=0.25)
    turn, _ = outcome(rig, message(tools=[SEARCH]))
    assert (turn.usage.web_searches, rig.requests[0].body["tools"][0]["max_uses"]) == (1, 1)


def test_fast_mode_that_a_gateway_turned_on_is_priced():
    rig = Rig(in_turn(Reply(WORDS)))
    rig.model.speed = "fast"
    assert outcome(rig)[0].cost == pytest.approx(6 * (2 * 2 + 200 * 10) / 1e6)


def test_compaction_is_billed_beside_the_totals():
    steps = [{"type": "compaction", "input_tokens": 900, "output_tokens": 90}, {"type": "message", "input_tokens": 7}]
    assert Usage.reported({"input_tokens": 7, "iterations": steps}) == Usage(input=907, output=90)


@pytest.mark.parametrize("crowded", [False, True])
def test_a_silent_request_holds_up_no_other_for_long(crowded):
    """Others could be waiting for the prefix that it warms, or for the one place that a crowded provider has left."""
    rig = Rig(in_turn(*[Fault(529)] * crowded, Reply("late", delay=280), Reply("ok")))
    system = [] if crowded else [{"type": "text", "text": WORDS * 9, "cache_control": {"type": "ephemeral"}}]

    async def scenario():
        silent = asyncio.ensure_future(rig.ask(message() | {"system": system}, rig.session(300)))
        await asyncio.sleep(1)
        await rig.ask(message() | {"system": system}, rig.session(300))
        answered_at = now()
        await silent
        return answered_at

    assert 5 <= run_in_virtual_time(scenario()) < 20
