import hashlib
import json
import shutil

import pytest

from evalgate.mocks.adoption import write_recordings
from tests.graders.support import case, trace
from tests.mocks.support import call, server, session


@pytest.fixture
def agent(tmp_path):
    return lambda body="Play.\nWell.", **more: server(body, [tmp_path / "evals/mocks/srv"], type="agent", **more)


@pytest.fixture
def adopted(tmp_path):
    folder = tmp_path / "evals/mocks/.replay/srv"
    folder.mkdir(parents=True)
    return folder


@pytest.fixture
def recorded(tmp_path, agent, adopted):
    """Two equal calls, recorded twice over and adopted."""
    pairs = []
    for replies in ["one", "ERROR: two"], ["one", "other"]:
        mocks, _ = session(agent(), *replies)
        for _ in replies:
            call(mocks, a=1, b=2)
        pairs.append((case(path=tmp_path / "evals/c", mocks=(agent(),)), json.loads(json.dumps(mocks.recordings))))
    write_recordings(tmp_path / "results", pairs)
    shutil.copytree(tmp_path / "results/mock-recordings/srv", adopted, dirs_exist_ok=True)
    return tmp_path / "results/mock-recordings"


def test_adopt_txt_lists_each_file_with_its_hash_and_destination(recorded):
    files = list(recorded.glob("srv/t-*.json"))
    assert len(files) == 2
    for file in files:
        entry = f"srv/{file.name}  sha256={hashlib.sha256(file.read_bytes()).hexdigest()}"
        assert f"{entry}\n    -> evals/mocks/.replay/srv/\n" in (recorded / "ADOPT.txt").read_text()


def test_nothing_is_written_without_answers(tmp_path):
    write_recordings(tmp_path, [(case(), [])])
    assert list(tmp_path.iterdir()) == []


@pytest.mark.usefixtures("recorded")
def test_adopted_answers_are_served_in_order_whatever_the_key_order_and_line_endings(agent):
    mocks, _ = session(agent("Play.\r\nWell."), "live")
    assert [call(mocks, b=2, a=1) for _ in range(3)] == ["one", "error: two", "live"]
    assert mocks.summary(trace())["calls"]["replay"] == {"hits": 2, "misses": 1}
    assert [recording["output"] for recording in mocks.recordings] == ["live"]


@pytest.mark.usefixtures("recorded")
@pytest.mark.parametrize("change", [{"body": "Play otherwise."}, {"abort_when": "ever"}])
def test_an_answer_is_not_served_after_its_mock_changed(agent, change):
    mocks, _ = session(agent(**change), "live")
    assert call(mocks, a=1, b=2) == "live"
    assert mocks.summary(trace())["warnings"] == ["srv/t: the mock changed since its answer was adopted"]


def test_the_stored_format_stays_readable(agent, adopted):
    stored = {
        "input": {"a": 1},
        "output": "kept",
        "verdict": "ok",
        "recordedAt": "2027-01-02T08:00:00.000Z",
        "mockDigest": hashlib.sha256(b'["Play.\\nWell.",""]').hexdigest(),
        "historyDigest": hashlib.sha256(b"[]").hexdigest(),
    }
    (adopted / f"t-{'0' * 64}.json").write_text("\ufeff" + json.dumps(stored))
    assert call(session(agent(), "live")[0], a=1) == "kept"


def test_recordings_of_claude_plugin_eval_are_matched_by_content(agent, adopted):
    for name, output, second in ("t-a", "second", 2), ("t-b", "first", 1), ("other-t-c", "another tool's", 0):
        stored = {"input": {"a": 1}, "output": output, "verdict": "ok", "recordedAt": f"2027-01-02T08:00:0{second}Z"}
        (adopted / f"{name}.json").write_text(json.dumps(stored | {"model": None}))
    mocks, _ = session(agent(), "live")
    assert [call(mocks, a=2), *(call(mocks, a=1) for _ in range(3))] == ["live", "first", "second", "live"]


def test_a_damaged_or_outside_recording_is_a_miss_and_a_warning(tmp_path, agent, adopted):
    (tmp_path / "outside.json").write_text('{"input": {}, "output": "SECRET"}')
    (adopted / "t-1.json").symlink_to(tmp_path / "outside.json")
    (adopted / "t-2.json").write_text("{")
    (adopted / "t-3.json").write_text("[]")
    mocks, _ = session(agent(), "live")
    assert call(mocks) == "live"
    assert len(mocks.summary(trace())["warnings"]) == 3
