"""Which of a job's recorded runs it takes, and under which name they are found."""

import pytest

from evalgate.plan.jobs import RunRequest
from evalgate.plan.reuse import STILL_NEW_SECONDS, Match, choose
from evalgate.plan.variants import Variant
from evalgate.recordings.checkpoints import Checkpoint, Read, Recording
from tests.plan.support import planner_for
from tests.support import case, skill, write_files

BODY = Read(0, "skills/tidy/SKILL.md", "content", "today's")


def match(*replies, valid=None, reads=(), **fields):
    """A run with replies that were live at these times."""
    checkpoints = [Checkpoint(list(reads), at, resumable=True, **fields) for at in (*replies, replies[-1])]
    recording = Recording(str(replies), checkpoints, [], [], {}, None, None, [], min(replies), max(replies))
    return Match(recording, len(checkpoints)) if valid is None else Match(recording, valid, "edited", BODY)


def test_an_older_run_is_not_preferred_for_never_having_come_to_the_edit():
    never_fired, fired = match(1), match(5, 6, valid=1)
    assert choose([never_fired, fired]) is fired


def test_each_version_of_the_plugin_finds_its_own_sequel_of_a_shared_start():
    on_main, on_branch = match(1, 2), match(1, 7, valid=1)
    assert choose([on_main, on_branch]) is on_main


def test_a_merged_change_is_not_paid_for_again_after_a_night():
    pull_request, night = match(1, 2, reads=[BODY]), match(5, 6, valid=1)
    assert choose([pull_request, night]) is pull_request


def test_the_newest_run_wins_where_several_hold():
    assert choose([match(1, 2), newest := match(3, 4)]) is newest


@pytest.mark.parametrize(("age", "last"), [(1, 1), (STILL_NEW_SECONDS + 1, None)])
def test_no_live_turn_follows_a_commit_that_has_aged(age, last):
    assert match(0, 0, 0, valid=2, has_commit=True).last_resumable(age) == last


def scopes(plugin):
    planner, cases = planner_for(plugin)
    found = {one.dir: planner.job(RunRequest(one, Variant("with"))).replay_scope for one in cases}
    for one in cases:
        planner._samples.keep_name(one)
    return found


def test_a_renamed_case_keeps_its_recordings_and_a_copy_gets_its_own(plugin):
    write_files(plugin, case("twin", prompt="Do one."))
    before = scopes(plugin)
    for old, new in [("one", "first"), ("first", "second")]:
        (plugin / "evals" / old).rename(plugin / "evals" / new)
        assert scopes(plugin) == {f"evals/{new}": before["evals/one"], "evals/twin": before["evals/twin"]}
    write_files(plugin, case("copy", prompt="Do one."))
    assert len(set(scopes(plugin).values())) == 3


def test_the_rows_of_a_renamed_table_keep_theirs(plugin):
    table = 'schema_version: "1.1"\nname: one\nrows: [{name: a, word: x}, {name: b, word: y}]\n'
    table += "execution: {prompt: 'Say {{row.word}}.'}\ngraders: [{name: g, type: regex, pattern: ok}]\n"
    write_files(plugin, {"evals/one/case.yaml": table})
    before = scopes(plugin)
    (plugin / "evals/one").rename(plugin / "evals/two")
    assert (len(before), list(scopes(plugin).values())) == (2, list(before.values()))


def test_a_marketplaces_root_and_a_plugins_folder_find_the_same_recordings(tmp_path):
    listed = [{"name": name, "source": f"./{name}"} for name in "ab"]
    write_files(
        tmp_path / "top", {".claude-plugin/marketplace.json": {"name": "m", "owner": {"name": "o"}, "plugins": listed}}
    )
    for name in "ab":
        write_files(tmp_path / "top" / name, {".claude-plugin/plugin.json": {"name": name}} | skill("s", "S.") | case())
    from_the_root = scopes(tmp_path / "top")
    assert from_the_root["a/evals/one"] != from_the_root["b/evals/one"] == scopes(tmp_path / "top/b")["evals/one"]
