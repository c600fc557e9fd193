from datetime import UTC, datetime, timedelta

from evalgate.recordings.turns import Conversation, in_order_of_calls

TODAY, YESTERDAY = (f"{datetime.now(UTC) - timedelta(days=days):%Y-%m-%d}" for days in (0, 1))


def conversation(*contents):
    return Conversation({"model": "m", "messages": [{"role": "user", "content": content} for content in contents]})


def test_cache_markers_and_spelling_are_no_difference():
    marked = conversation([{"type": "text", "text": "a", "cache_control": {"type": "ephemeral"}}])
    assert marked.prefixes == conversation("a").prefixes != conversation("b").prefixes
    assert marked.cached_prefixes == marked.prefixes[-1:]


def test_a_date_that_the_plugin_wrote_is_a_difference():
    assert conversation("Today's date is 2020-01-01").prefixes != conversation("Today's date is 2020-01-02").prefixes


def test_only_the_recorded_pieces_are_restored():
    recorded = conversation(f"Today's date is {YESTERDAY}.")
    present = conversation(f"Today's date is {TODAY}.", f"Today's date is {TODAY}, again.")
    assert present.prefixes[:-1] == recorded.prefixes
    body, _ = present.restore(recorded.restore([])[1])
    assert body == conversation(f"Today's date is {YESTERDAY}.", f"Today's date is {TODAY}, again.").body


def test_results_get_the_order_of_their_calls_and_the_marker_stays_last():
    calls = {"role": "assistant", "content": [{"type": "tool_use", "id": name} for name in "abc"]}
    results = {name: {"type": "tool_result", "tool_use_id": name} for name in "abc"}
    marker = {"cache_control": {"type": "ephemeral"}}
    finished = {"role": "user", "content": [results["c"], results["a"], results["b"] | marker]}
    assert in_order_of_calls([calls, finished])[1]["content"] == [results["a"], results["b"], results["c"] | marker]
