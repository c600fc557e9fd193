"""What makes a recording stale, or keeps it from being made."""

import os
from datetime import date

import pytest

from evalgate.plan.jobs import RunRequest
from evalgate.plan.staging import SuiteFiles
from evalgate.plan.variants import Variant
from evalgate.recordings.runs import mentions_day
from evalgate.secrets import Secrets, real_credentials_in
from tests.plan.support import planner_for
from tests.suite.support import Tree

MONDAY, TUESDAY = date(2027, 3, 15), date(2027, 3, 16)


@pytest.mark.parametrize(
    "text",
    [
        *("2027-03-15", "log_20270315.md", "2027-03-15T09:00:00Z", "15.03.2027", "3/15/27", "2027/3/15"),
        *("March 15, 2027", "15th of March", "Mar 15", "15-Mar-2027", "It is Monday.", "at 1805101200"),
        "due 2027-04-14",
    ],
)
def test_a_date_is_found_however_it_is_written(text):
    assert mentions_day(text, MONDAY, TUESDAY)


@pytest.mark.parametrize("text", ["ok", "2020-03-15", "March 15, 2020", "v3.15.27", "© 2027", "Friday", "2027-04-01"])
def test_other_dates_and_those_of_the_prompt_are_not(text):
    assert not mentions_day(text, MONDAY, TUESDAY, prompt="The launch is on April 1.")


@pytest.mark.parametrize("text", ["© 2026", "December 2026", "2026-12"])
def test_a_month_or_a_year_counts_once_it_has_passed(text):
    assert not mentions_day(text, date(2026, 12, 30), date(2026, 12, 31))
    assert mentions_day(text, date(2026, 12, 31), date(2027, 1, 1))


@pytest.fixture
def tree(tmp_path):
    tree = Tree(tmp_path / "plugin")
    tree.plugin(".", "demo")
    tree.case(yaml="context: {scaffold_script: s.sh, history_file: h.jsonl, add_dirs: [notes]}")
    tree.write("evals/a/h.jsonl", '{"type": "user", "message": {"role": "user", "content": "Hi"}}\n')
    for name in ("a/s.sh", "a/notes/n", "mocks/s/t.md", "mocks/s/fixtures/f"):
        tree.write(f"evals/{name}", "text")
    return tree


def plan_of(tree):
    planner, (case,) = planner_for(tree.root)
    return planner.job(RunRequest(case, Variant("without"))).plan


@pytest.mark.parametrize(
    "name", ["a/s.sh", "a/h.jsonl", "a/notes/n", "mocks/s/fixtures/f", "mocks/s/fixtures/new", "mocks/.replay"]
)
def test_a_change_that_was_undone_is_seen_in_all_that_is_read_late(tree, name):
    path = tree.root / "evals" / name
    for each in tree.root.rglob("*"):
        os.utime(each, (1, 1))
    plan = plan_of(tree)
    assert all(files.is_unchanged() for files in plan.read_late)
    if path.exists():
        content = path.read_bytes()
        path.unlink()
        path.write_bytes(content)
    else:
        path.touch()
        path.unlink()
    assert not all(files.is_unchanged() for files in plan.read_late)


def test_only_an_edit_before_the_plugin_is_copied_keeps_its_runs_from_being_recorded(tree):
    suite = tree.load()
    early, late = (SuiteFiles(suite, tree.root.parent, Secrets()) for _ in range(2))
    (plugin,) = suite.plugins
    early.staged(plugin)
    late.plugin(plugin)
    (tree.root / "skills/greet/SKILL.md").unlink()
    late.staged(plugin)
    assert (early.staged_as_listed(plugin), late.staged_as_listed(plugin)) == (True, False)


def test_a_telling_name_alone_makes_no_credential():
    real = {"ANTHROPIC_API_KEY": "our-gateway-key", "NPM_TOKEN": "npm_9fK2mQ7xLp4Rt8Vw1Zb3"}
    ordinary = {"POSTGRES_PASSWORD": "mysecretpassword", "JWT_SECRET": "change-me-in-production-123"}
    assert real_credentials_in(real | ordinary) == list(real.values())


def test_a_secret_that_was_cut_in_two_is_still_hidden():
    excerpts = ["a hunter2-hu…", "er2-hunter2 b", "hunter2 [… 9 characters left out …] ter2", "a hunter came"]
    assert Secrets(["hunter2-hunter2"]).redact_excerpts(excerpts) == [
        "a [redacted]…",
        "[redacted] b",
        "[redacted] [… 9 characters left out …] [redacted]",
        "a hunter came",
    ]
