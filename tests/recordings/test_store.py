import random
import shutil
import time

import pytest
import zstandard

from evalgate.digests import digest
from evalgate.recordings.store import Entry, Store
from evalgate.secrets import Secrets

DAY = 86_400


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path, reads=True, writes=True, days=7, secrets=Secrets(['a "secret"']))


def test_an_entry_comes_back_whole(store):
    store.put(digest(1), Entry({"a": "é"}, [b"x\ny", b"", b"\0"]))
    entry = store.get(digest(1))
    assert (entry.value, entry.attachments) == ({"a": "é"}, [b"x\ny", b"", b"\0"])


def test_any_damage_is_a_miss_and_never_another_value(store, tmp_path):
    store.put(digest(1), Entry({"score": 1}, [b"reply " * 50]))
    (path,) = tmp_path.glob("*/*")
    whole, sound = path.read_bytes(), store.get(digest(1))
    for index in range(len(whole)):
        for damaged in (whole[:index], whole[:index] + bytes([whole[index] ^ 0x84]) + whole[index + 1 :]):
            path.write_bytes(damaged)
            assert store.get(digest(1)) in (None, sound)


def test_entries_expire_by_when_they_were_live(store):
    store.put(digest(1), Entry({}, recorded_at=time.time() - 8 * DAY))
    store.put(digest(2), Entry({}, recorded_at=time.time() - 6 * DAY))
    assert [(store.has(key), bool(store.get(key))) for key in (digest(1), digest(2))] == [(False, False), (True, True)]


def test_pruning_removes_the_oldest_and_nothing_that_is_not_ours(store, tmp_path):
    for age in range(5):
        store.put(digest(age), Entry({}, [random.Random(age).randbytes(400_000)], time.time() - age * DAY))
    foreign = tmp_path / digest(0)[:2] / "notes.txt"
    foreign.write_bytes(b"x" * 2_000_000)
    store.prune(1)
    assert [store.has(digest(age)) for age in range(5)] == [True, True, False, False, False]
    assert foreign.exists()


def test_an_entry_that_holds_a_secret_is_not_stored(store, tmp_path):
    store.put(digest(1), Entry({"text": 'it is a "secret"'}))
    store.put(digest(2), Entry({}, [b'a "secret"']))
    assert list(tmp_path.iterdir()) == []


def test_workspaces_are_pruned_before_older_turns_and_answers(store):
    for number in range(5):
        store.put(digest("turn", number), Entry({}, [random.Random(number).randbytes(9000)], time.time() - DAY))
        store.put(digest("run", number), Entry({}, [random.Random(number).randbytes(400_000)], derived=True))
    store.prune(1)
    assert [sum(store.has(digest(kind, number)) for number in range(5)) for kind in ("turn", "run")] == [5, 2]


def test_a_masked_value_is_not_on_disk_and_comes_back_only_to_who_has_it(tmp_path):
    def store(*values):
        return Store(tmp_path, reads=True, writes=True, days=7, secrets=Secrets(), masked=Secrets(values))

    store("hunter2-hunter2").put(digest(1), Entry({"text": "a hunter2-hunter2"}, [b"hunter2-hunter2", b"b"]))
    (path,) = tmp_path.glob("*/*")
    assert b"hunter2" not in zstandard.decompress(path.read_bytes())
    entry = store("hunter2-hunter2").get(digest(1))
    assert (entry.value, entry.attachments) == ({"text": "a hunter2-hunter2"}, [b"hunter2-hunter2", b"b"])
    assert store("another-value").get(digest(1)) is None


def test_a_groups_entries_survive_when_two_folders_are_laid_over_each_other(store, tmp_path):
    other = Store(tmp_path / "other", reads=False, writes=True, days=7, secrets=Secrets())
    store.add(digest(1), Entry({"branch": "main"}))
    store.add(digest(2), Entry({"branch": "another group"}))
    other.add(digest(1), Entry({"branch": "feature"}))
    shutil.copytree(other.folder, tmp_path, dirs_exist_ok=True)
    assert {entry.value["branch"] for entry in store.group(digest(1))} == {"main", "feature"}


def test_a_store_that_does_not_read_serves_only_its_own_entries(store, tmp_path):
    store.add(digest(1), Entry({"age": "old"}))
    refreshing = Store(tmp_path, reads=False, writes=True, days=7, secrets=Secrets())
    refreshing.add(digest(1), Entry({"age": "new"}))
    assert [entry.value for entry in refreshing.group(digest(1))] == [{"age": "new"}]
