import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from evalgate.errors import UserError
from evalgate.results.document import ProblemInfo, Shard
from evalgate.verdict import trend as trend_module
from evalgate.verdict.trend import extend_history, read_history
from tests.verdict.documents import case, concluded, run, unscored, unstarted


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new" / "history.json"


def night(day, item=None, **fields):
    item = item or case([run(1, served_models=["sonnet"])], [0])
    return concluded(item, started_at=f"2027-01-{day:02}T00:00:00Z", commit=f"c{day}", **fields)


def trend(result, path):
    extend_history(result, path)
    return [point.commit for point in result.trend]


def test_complete_results_make_a_trend_whether_or_not_they_pass(path):
    assert trend(night(1), path) == ["c1"]
    result = night(2, case([0.5], [0.25]))
    assert trend(result, path) == ["c1", "c2"]
    assert (result.trend[-1].score, result.trend[-1].delta) == (0.5, 0.25)
    assert trend(result, path) == ["c1", "c2"]


@pytest.mark.parametrize(
    "result",
    [
        night(2, case([1], [unscored()])),
        night(2, case([unstarted()], [0])),
        night(2, problems=[ProblemInfo(severity="error", message="x")]),
        night(2, shard=Shard(index=1, total=2)),
    ],
)
def test_an_incomplete_result_leaves_the_file_alone(result, path):
    trend(night(1), path)
    before = path.read_bytes()
    assert "c2" not in trend(result, path)
    assert path.read_bytes() == before


def test_a_shard_shows_no_trend_of_the_whole_suite(path):
    trend(night(1), path)
    assert trend(night(2, shard=Shard(index=1, total=2)), path) == []


@pytest.mark.parametrize(
    "other",
    [
        night(2, model_override="opus"),
        night(2, tag_filters=["smoke"]),
        night(2, case([run(1, served_models=["opus"])], [0])),
    ],
)
def test_other_conditions_start_a_series_of_their_own(other, path):
    trend(night(1), path)
    assert trend(other, path) == ["c2"]
    assert trend(night(3), path) == ["c1", "c3"]


@pytest.mark.parametrize(
    "text",
    [
        '{"historyVersion": 1, "entries": [{"ser',
        '{"historyVersion": 1, "entries": [{"series": "x"}]}',
        '{"historyVersion": 2, "entries": []}',
        '{"schemaVersion": 1, "cases": []}',
    ],
)
def test_a_damaged_history_is_refused_and_kept(text, tmp_path):
    path = tmp_path / "history.json"
    path.write_text(text)
    with pytest.raises(UserError, match=r"history\.json"):
        read_history(path)
    with pytest.raises(UserError, match=r"history\.json"):
        extend_history(night(1), path)
    assert path.read_text() == text


def test_an_empty_file_is_a_new_history(tmp_path):
    (tmp_path / "history.json").touch()
    assert trend(night(1), tmp_path / "history.json") == ["c1"]


def test_writers_at_the_same_time_lose_no_entry(path):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda result: extend_history(result, path), [night(day) for day in range(1, 7)]))
    assert len(read_history(path).entries) == 6
    assert list(path.parent.iterdir()) == [path]


def night_of(day, names):
    return concluded(*(case([1], name=name) for name in names), started_at=f"2027-01-{day:02}", commit=f"c{day}")


def as_first_released(path):
    entries = [{key: entry[key] for key in ("series", "point")} for entry in json.loads(path.read_text())["entries"]]
    path.write_text(json.dumps({"historyVersion": 1, "entries": entries}))


@pytest.mark.parametrize("is_old", [False, True])
def test_adding_and_removing_cases_is_marked_and_restarts_nothing(is_old, path):
    trend(night_of(1, "a"), path)
    if is_old:
        as_first_released(path)
    for day, names in enumerate(["ab", "ab", "bcd"], 2):
        extend_history(last := night_of(day, names), path)
    assert [point.cases_changed for point in last.trend] == [None, True, None, True]


def test_the_oldest_entries_go_but_not_those_of_the_first_releases(path, monkeypatch):
    monkeypatch.setattr(trend_module, "MOST_ENTRIES", 2)
    trend(night(1), path)
    as_first_released(path)
    assert [trend(night(day), path) for day in range(2, 6)][-1] == ["c1", "c4", "c5"]


def test_a_history_that_is_only_read_gives_its_trend_and_stays_as_it_is(path):
    trend(night(1), path)
    before = path.read_bytes()
    extend_history(result := night(2), path, read_only=True)
    assert ([point.commit for point in result.trend], path.read_bytes()) == (["c1"], before)
