"""Finding the base result and the trend history among artifacts."""

import json
import subprocess

import pytest

from evalgate.action import earlier_results
from evalgate.action.earlier_results import with_earlier_results
from evalgate.action.inputs import Inputs
from evalgate.action.invocation import Invocation
from evalgate.config import Settings
from evalgate.github.context import Context
from evalgate.results.document import ProblemInfo, Run
from evalgate.results.storage import document_chunks, read_document
from evalgate.verdict.trend import read_history
from tests.github import events
from tests.github.fixtures import FIRST, MAIN, SECOND
from tests.github.standin import Fault
from tests.reports.documents import case, document, unscored


def history(*points):
    entries = [{"series": "one", "point": {"startedAt": point, "score": 1}} for point in points]
    return {"history.json": json.dumps({"historyVersion": 1, "entries": entries})}


def points_of(settings):
    return [entry.point.started_at for entry in read_history(settings.history).entries]


@pytest.fixture
def upload(github):
    def add(run, result=None, *, name="evalgate-results", commit=MAIN, files=(), **origin):
        result = result or document(case(f"run-{run}"), commit=commit)
        content = {"results.json": b"".join(document_chunks(result)), **dict(files)}
        github.add_artifact(name, content, run=run, commit=commit, **origin)

    return add


@pytest.fixture
def look(runner, monkeypatch):
    monkeypatch.chdir(runner.workspace)

    def fill(**settings):
        inputs = Inputs(runner.environ)
        invocation = Invocation.create(inputs, "results", runner.temp)
        return with_earlier_results(Settings(**settings), inputs, invocation, Context.read(runner.environ))

    return fill


def base_of(settings):
    return read_document(settings.base).cases[0].name


def test_the_base_is_the_newest_complete_result_of_the_base_branch(upload, look):
    upload(20)
    # An old run that was run again.
    upload(10)
    upload(21, branch="change")
    upload(22, head_repository=2)
    upload(23, expired=True)
    upload(24, name="evalgate-other")
    upload(25, document(case("capped", [unscored("cost_ceiling")]), commit=MAIN))
    upload(26, document(case("reviewed-fork"), commit=FIRST))
    upload(27, files={"results.json": "{"})
    upload(50)
    settings = look()
    assert (base_of(settings), settings.history) == ("run-20", None)


def test_the_base_is_found_behind_pages_of_pull_requests(upload, github, look):
    upload(1)
    for run in range(100, 350):
        github.add_artifact("evalgate-results", {}, run=run, branch="change", commit=SECOND)
    assert base_of(look()) == "run-1"
    assert sum(path.endswith("/zip") for path in github.calls("GET")) == 1


@pytest.mark.parametrize(
    ("name", "event", "expected"),
    [
        ("pull_request", events.pull_request(FIRST, base="release"), "run-2"),
        (
            "merge_group",
            events.push("gh-readonly-queue/x") | {"merge_group": {"base_ref": "refs/heads/release"}},
            "run-2",
        ),
        ("push", events.push("change"), "run-1"),
        ("schedule", {"schedule": "17 3 * * *"}, "run-1"),
    ],
)
def test_each_event_has_its_base_branch(upload, look, runner, name, event, expected):
    upload(1)
    upload(2, branch="release")
    runner.on(name, event)
    settings = look()
    assert base_of(settings) == expected
    assert bool(settings.history) == (name == "schedule")


def test_the_history_comes_from_the_newest_run_that_has_a_sound_one(upload, look, runner):
    upload(1, files=history("older"))
    upload(2, files=history("newer"))
    upload(3, files={"history.json": "{"})
    upload(4)
    runner.on("push", events.push())
    settings = look()
    assert (base_of(settings), points_of(settings)) == ("run-4", ["newer"])


@pytest.mark.parametrize(
    ("trigger", "inputs", "settings"),
    [
        (("push", events.push()), {"shard": "1/2"}, {"shard": (1, 2)}),
        (("workflow_dispatch", events.push()), {"pull_request": "7"}, {}),
        (("pull_request", events.pull_request(FIRST)), {}, {}),
        (("merge_group", events.merge_group(7, MAIN)), {}, {}),
        (("push", events.push("change")), {}, {}),
    ],
)
def test_others_read_the_history_of_main_and_upload_none(upload, look, runner, trigger, inputs, settings):
    upload(1, files=history("first"))
    upload(2, files=history("forged"), head_repository=2)
    runner.on(*trigger)
    runner.give(**inputs)
    found = look(**settings)
    assert (base_of(found), points_of(found), found.history_read_only) == ("run-1", ["first"], True)
    assert not list(runner.temp.glob("evalgate/*/results/*"))


def test_a_given_base_and_history_are_kept(look, github, tmp_path):
    given = {"base": tmp_path / "base", "history": tmp_path / "history"}
    assert (look(**given), github.requests) == (Settings(**given), [])


def test_a_refusal_names_the_permission_and_stops_nothing(look, github, capsys):
    github.may_read_actions = False
    assert look() == Settings()
    assert "Add `actions: read`" in capsys.readouterr().out


def test_an_outage_starts_no_new_history(upload, look, github, runner):
    upload(1, files=history("first"))
    runner.on("push", events.push())
    github.faults.append(Fault("GET", 500, times=99))
    assert look().history is None


@pytest.mark.parametrize(
    ("name", "event", "expected"),
    [("push", events.push(), "run-49"), ("pull_request", events.pull_request(FIRST), "run-51")],
)
def test_only_a_pull_request_is_compared_with_a_later_run(upload, look, runner, name, event, expected):
    upload(49)
    upload(51)
    runner.on(name, event)
    assert base_of(look()) == expected


@pytest.mark.parametrize(("gated", "commit", "warned"), [(True, None, True), (True, MAIN, False), (False, None, False)])
def test_a_regression_gate_with_nothing_to_compare_with_gets_a_warning(look, capsys, gated, commit, warned):
    assert look(fail_on_regression=gated, against_missing=commit).base is None
    assert ("::warning" in capsys.readouterr().out) == warned


def failed_start(error):
    return [Run(status="failed_to_start", score=0, error=error)] * 3


UNKNOWN_JUDGE = failed_start("The provider does not know the model (404: no such model). Check its name.")


@pytest.mark.parametrize(
    "empty",
    [
        document(case("a", UNKNOWN_JUDGE, UNKNOWN_JUDGE), commit=MAIN),
        document(case("judged", UNKNOWN_JUDGE, UNKNOWN_JUDGE), case("free"), commit=MAIN),
        document(case("a", failed_start("The scaffold failed."), None), commit=MAIN),
        document(case("a", [Run()], None), suite={"free_only": True}, commit=MAIN),
        document(problems=[ProblemInfo(severity="error", message="No case loads.")], commit=MAIN),
        document(case("a", [unscored()]), commit=MAIN),
    ],
)
def test_results_that_measured_nothing_are_no_base_and_hide_none(upload, look, runner, empty):
    upload(1, files=history("first"))
    for run in range(2, 14):
        upload(run, empty)
    runner.on("push", events.push())
    settings = look()
    assert (base_of(settings), points_of(settings)) == ("run-1", ["first"])


def test_a_result_in_which_one_case_failed_to_start_is_a_base_for_the_others(upload, look):
    upload(1)
    upload(2, document(case("sound"), case("broken", failed_start("The scaffold failed."), None), commit=MAIN))
    assert base_of(look()) == "sound"


def test_a_search_that_gives_up_says_so(upload, look, runner, monkeypatch, capsys):
    monkeypatch.setattr(earlier_results, "_MOST_DOWNLOADS", 2)
    upload(1, files=history("first"))
    upload(2)
    upload(3)
    runner.on("push", events.push())
    assert base_of(look()) == "run-3"
    assert "::warning" in (log := capsys.readouterr().out) and "the trend starts again" in log


def test_a_large_artifact_still_gives_the_base_and_the_trend(upload, look, runner):
    upload(1, files=history("first"), size_in_bytes=2 * 2**30)
    runner.on("push", events.push())
    settings = look()
    assert (base_of(settings), points_of(settings)) == ("run-1", ["first"])


def test_a_nightly_run_that_overlapped_a_push_keeps_its_point(upload, look, runner, github):
    upload(1, files=history("first"), created_at="2027-01-01T12:00:00Z")
    # The push started after the nightly run, and ended before it.
    push = document(case("push"), commit=MAIN, started_at="2027-01-02T03:20:00.000Z")
    upload(3, push, files=history("first", "push"), created_at="2027-01-02T03:25:00Z")
    upload(2, files=history("first", "nightly"), created_at="2027-01-02T04:00:00Z")
    runner.on("push", events.push())
    settings = look()
    assert (base_of(settings), points_of(settings)) == ("push", ["first", "push", "nightly"])
    assert sum(path.endswith("/zip") for path in github.calls("GET")) == 2


@pytest.mark.parametrize("own_commit", [True, False])
def test_a_job_that_checked_out_another_commit_adds_nothing_to_the_trend(upload, look, runner, own_commit):
    def git(*arguments):
        return subprocess.check_output(["git", "-c", "user.name=M", "-c", "user.email=m@example.com", *arguments])

    git("init", "--quiet")
    git("commit", "--quiet", "--allow-empty", "--message=.")
    upload(1, files=history("first"))
    runner.on("workflow_dispatch", events.push())
    runner.environ["GITHUB_SHA"] = git("rev-parse", "HEAD").decode().strip() if own_commit else MAIN
    settings = look(target="evals/one/case.yaml")
    assert (base_of(settings), settings.history_read_only) == ("run-1", not own_commit)
