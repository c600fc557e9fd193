import json
import os
import shutil
import tracemalloc
from pathlib import Path

import pytest

from evalgate.errors import UserError
from evalgate.results.document import Step
from evalgate.results.storage import MAX_BYTES, read_base, read_document, write_atomically, write_document
from evalgate.verdict.comparability import case_bases
from evalgate.verdict.trend import extend_history, read_history
from tests.verdict.documents import case, concluded, run

# Files as released versions wrote them. Add new ones beside these, and never write them again.
FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "results.json"


def holds(whole, part):
    """Whether every value of `part` is at the same place in `whole`."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def test_a_stored_result_opens_whole(path):
    stored = read_document(FIXTURES / "result-v1.json")
    assert [item.verdict.status for item in stored.cases] == ["passed", "failed"]
    assert (stored.verdict.exit_code, stored.cases[0].verdict.confirmation) == (1, "confirmed 8 of 9")
    write_document(stored, path)
    assert holds(json.loads(path.read_bytes()), json.loads((FIXTURES / "result-v1.json").read_bytes()))


def test_a_base_compares_the_same_without_its_transcripts():
    light, whole = read_base(FIXTURES / "result-v1.json"), read_document(FIXTURES / "result-v1.json")
    assert [bool(base.cases[0].arms.with_[0].transcript) for base in (light, whole)] == [False, True]
    assert case_bases(whole, light) == case_bases(whole, whole)


def test_a_stored_history_opens_whole_and_its_series_goes_on(tmp_path):
    path = Path(shutil.copy(FIXTURES / "history-v1.json", tmp_path))
    stored = json.loads(path.read_bytes())["entries"]
    result = read_document(FIXTURES / "result-v1.json")
    result.started_at = "2027-02-01T03:00:00.000Z"
    extend_history(result, path)
    assert len(result.trend) == len(read_history(path).entries) == 3
    assert holds(json.loads(path.read_bytes())["entries"][:2], stored)


@pytest.mark.parametrize("cases", [[], [case([1, None], [0], name="Δ 日本語\n"), case([0.5], name="b")]])
def test_a_document_comes_back_as_it_was_written(cases, tmp_path):
    document = concluded(*cases, laterField={"kept": [1]})
    write_document(document, tmp_path / "new" / "results.json")
    assert read_document(tmp_path / "new" / "results.json").model_dump() == document.model_dump()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(encoding, path):
    path.write_text((FIXTURES / "result-v1.json").read_text(), encoding=encoding, newline="\r\n")
    assert read_document(path) == read_document(FIXTURES / "result-v1.json")


def test_half_a_surrogate_pair_does_not_lose_the_result(path):
    write_document(concluded(case([run(1, error="cut \ud83d")])), path)
    assert read_document(path).cases[0].arms.with_[0].error == "cut ?"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "not whole, valid JSON"),
        (b'{"schemaVersion": 1, "cases": [', "not whole, valid JSON"),
        (b"PK\x03\x04\xff\xfe", "not whole, valid JSON"),
        (b"[" * 100_000, "not whole, valid JSON"),
        (b'{"schemaVersion": 1, "cases": [], "costUsd": NaN}', "NaN"),
        (b'{"schemaVersion": 1, "cases": [], "costUsd": 1e999}', "1e999"),
        (b"[]", "not a result document"),
        (b'{"cases": [], "problems": []}', "not a result document"),
        (b'{"schemaVersion": 2, "suites": []}', "Upgrade evalgate"),
        (b'{"schemaVersion": 1, "cases": [{"name": "a"}]}', "damaged at `cases.0.dir`"),
        (b'{"schemaVersion": 1, "cases": [{"name": "a", "dir": "a", "arms": {"with": [{"score": 7}]}}]}', "0.score"),
        (b'{"schemaVersion": 1, "cases": [], "suite": {"shard": {"index": 1, "total": 1e9}}}', "shard.total"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_another_file_gets_a_clear_error(content, words, path):
    path.write_bytes(content)
    with pytest.raises(UserError) as error:
        read_document(path)
    assert words in str(error.value)
    assert str(path) in str(error.value)


def test_a_folder_or_a_missing_file_gets_a_clear_error(path):
    for wrong in (path, path.parent):
        with pytest.raises(UserError, match="Cannot read"):
            read_document(wrong)


def test_a_file_past_the_limit_is_refused_unread(path):
    path.touch()
    os.truncate(path, MAX_BYTES + 1)
    with pytest.raises(UserError, match="larger than 512 MB"):
        read_document(path)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(path):
    def chunks():
        yield b"new"
        raise OSError(28, "No space left on device")

    path.write_text("old")
    with pytest.raises(UserError, match="No space left"):
        write_atomically(path, chunks())
    assert (path.read_text(), list(path.parent.iterdir())) == ("old", [path])


def test_a_link_or_a_pipe_is_written_through_and_not_replaced(path, tmp_path):
    link, pipe = tmp_path / "link.json", tmp_path / "pipe.json"
    link.symlink_to(path)
    write_atomically(link, [b"x"])
    assert (link.is_symlink(), path.read_bytes()) == (True, b"x")
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_atomically(pipe, [b"x"])
        assert (pipe.is_fifo(), reader.read()) == (True, b"x")


def test_writing_holds_one_case_in_memory_at_a_time(path):
    long_run = run(1, transcript=[Step(kind="text", text="x" * 20_000)])
    document = concluded(*(case([long_run] * 5, name=str(index)) for index in range(100)))
    write_document(concluded(case([1])), path)
    tracemalloc.start()
    try:
        write_document(document, path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < path.stat().st_size / 5
