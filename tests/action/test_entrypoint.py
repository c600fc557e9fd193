"""The container's two steps, around a stand-in for the run itself."""

import json
import time
from types import SimpleNamespace

import pytest

import entrypoint
from evalgate.action import evaluate_step
from evalgate.action.inputs import Inputs
from evalgate.action.invocation import AGAINST_VARIABLE, BASE_COMMIT_VARIABLE, Invocation
from evalgate.errors import UserError
from evalgate.results.document import ProblemInfo, Shard
from evalgate.results.storage import write_document
from evalgate.verdict.trend import read_history
from tests.github import events
from tests.github.fixtures import FIRST, MAIN, SECOND
from tests.github.standin import TOKEN
from tests.reports.documents import case, document, runs, unscored
from tests.support import write_files

UNRECORDED = case("edited", [unscored("not_recorded")], [unscored("not_recorded")])


@pytest.fixture
def act(runner, monkeypatch, capsys):
    """Uses the action once. `result` is what the run returns or raises."""

    def use(result, *, shards=(), publish=True, **inputs):
        seen = SimpleNamespace()

        def evaluate(settings, environ, commit, seconds_used):
            vars(seen).update(settings=settings, environ=environ, commit=commit, seconds_used=seconds_used)
            if isinstance(result, Exception):
                raise result
            return result

        monkeypatch.setattr(evaluate_step, "evaluate", evaluate)
        monkeypatch.chdir(runner.workspace)
        runner.give(**inputs)
        seen.invocation = Invocation.create(Inputs(runner.environ), "results", runner.temp)
        for path, shard in dict(shards).items():
            write_document(shard, seen.invocation.shards / path)
        environ = runner.environ | {"EVALGATE_FOLDER": str(seen.invocation.folder)}
        seen.code = entrypoint.main("evaluate", environ)
        if publish and seen.invocation.document.exists():
            assert entrypoint.main("publish", environ) == 0
        seen.log = "".join(capsys.readouterr())
        return seen

    return use


def shard(index, *cases, **fields):
    return document(*cases, suite={"shard": Shard(index=index, total=2)}, **fields)


def test_empty_inputs_keep_the_threshold_the_cap_and_the_container(act):
    settings = act(None, threshold="", max_cost_usd=" ").settings
    assert (settings.threshold, settings.max_cost_usd, settings.cache) == (0.8, 20, "use")
    assert (settings.sandbox, settings.cache_public, settings.target) == ("docker", True, ".")


def test_the_run_gets_the_commits_that_the_runner_fetched(act, runner):
    assert act(None, against="v1").settings.against == "v1"
    runner.environ |= {AGAINST_VARIABLE: FIRST, BASE_COMMIT_VARIABLE: MAIN}
    settings = act(None, against="v1").settings
    assert (settings.against, settings.against_missing) == (FIRST, MAIN)


def test_inputs_become_settings_and_credentials(act, runner):
    runner.environ |= {"ANTHROPIC_API_KEY": "from-env", "ANTHROPIC_BASE_URL": ""}
    seen = act(
        None,
        anthropic_api_key="from-input\n",
        case="first case\r\n\r\nsecond*\n",
        allow_tools="Bash(npm test *), Write",
        max_cost_usd="$2.50",
        scaffold="False",
    )
    assert (seen.settings.case, seen.settings.allow_tools) == (("first case", "second*"), ("Bash(npm test *)", "Write"))
    assert (seen.settings.max_cost_usd, seen.settings.scaffold, seen.commit) == (2.5, False, FIRST)
    assert (seen.environ["ANTHROPIC_API_KEY"], seen.environ["GITHUB_TOKEN"]) == ("from-input", TOKEN)
    assert not {"EVALGATE_INPUTS", "ANTHROPIC_BASE_URL"} & seen.environ.keys()


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"threshold": "80"}, "The input `threshold`: cannot use '80'"),
        ({"junit": "../junit.xml"}, "The input `junit`: the action cannot see"),
        ({"against": "/opt/evalgate"}, "The input `against`: the action cannot see"),
        ({"path": "/opt/evalgate"}, "The input `path`: the action cannot see"),
    ],
)
def test_a_bad_input_is_named_before_the_run(act, runner, inputs, cause):
    seen = act(AssertionError("must not run"), **inputs)
    assert (seen.code, runner.outputs["passed"]) == (1, "false") and cause in seen.log


def test_a_run_that_cannot_start_replaces_an_earlier_pass(act, runner, github):
    act(document(case("helps")))
    (runner.temp / "evalgate").rename(runner.temp / "earlier-job")
    github.pulls[7][1].append(SECOND)
    runner.on("pull_request", events.pull_request(SECOND))
    seen = act(UserError("There is no key."))
    [comment] = github.comments
    assert seen.code == 1 and "Failed" in comment["body"] and "There is no key." in comment["body"]


@pytest.mark.parametrize(("given", "used"), [("", "extend"), ("refresh", "refresh")])
def test_a_scheduled_run_extends_the_recordings_unless_told_otherwise(act, runner, given, used):
    runner.on("schedule", {"schedule": "17 3 * * *"})
    assert act(None, cache=given).settings.cache == used


@pytest.mark.parametrize(
    ("source", "actor", "key", "cache"),
    [
        (events.FORK, "mona", "", "only"),
        # A fork that has been deleted.
        (None, "mona", "", "only"),
        ("acme/plugins", "dependabot[bot]", "", "only"),
        ("acme/plugins", "dependabot[bot]", "dependabots-own-secret", "use"),
        ("Acme/Plugins", "mona", "", "use"),
    ],
)
def test_only_a_withheld_key_falls_back_to_recordings(act, runner, source, actor, key, cache):
    runner.on("pull_request", events.pull_request(FIRST, source))
    runner.environ["GITHUB_ACTOR"] = actor
    assert act(None, anthropic_api_key=key).settings.cache == cache


@pytest.mark.parametrize(
    ("source", "others", "problems", "code"),
    [
        (events.FORK, [case("helps")], [], 0),
        (events.FORK, [case("broken", (0, 0, 0))], [], 2),
        (events.FORK, [case("lost", [unscored("sandbox_error")], None)], [], 2),
        (events.FORK, [], [ProblemInfo(severity="error", message="A grader is broken.")], 2),
        ("acme/plugins", [], [], 2),
    ],
)
def test_pass_unevaluated_forgives_missing_recordings_and_nothing_else(act, runner, source, others, problems, code):
    runner.on("pull_request", events.pull_request(FIRST, source))
    seen = act(document(UNRECORDED, *others, problems=problems), pass_unevaluated="true", comment="false")
    assert (seen.code, "because `pass-unevaluated` is set" in seen.log) == (code, code == 0)
    assert (runner.outputs["passed"], runner.outputs["partial"], runner.outputs["score"]) == ("false", "true", "")
    assert "Not evaluated" in runner.summary


def test_report_only_shows_the_failure_and_exits_with_0(act, runner, github):
    seen = act(document(case("worse", (0, 0, 1), (1, 1, 1)), suite={"report_only": True}))
    assert (seen.code, runner.outputs["passed"], runner.outputs["delta"]) == (0, "false", "-0.6667")
    assert "Failed (report only)" in github.comments[0]["body"]


def test_a_token_without_permissions_changes_no_verdict(act, runner, github):
    github.may_write = github.may_read_actions = False
    seen = act(document(case("helps")))
    assert (seen.code, runner.outputs["passed"]) == (0, "true")
    assert "`actions: read`" in seen.log and "`pull-requests: write`" in seen.log
    assert "Passed" in runner.summary


@pytest.mark.parametrize("event_name", ["merge_group", "workflow_dispatch", "push"])
def test_an_event_without_a_pull_request_gates_without_a_comment(act, runner, github, event_name):
    runner.on(event_name, events.push())
    assert (act(document(case("broken", (0, 0, 0)))).code, github.comments) == (1, [])
    assert "Failed" in runner.summary


def test_a_manual_run_comments_on_the_pull_request_that_it_names(act, runner, github):
    runner.on("workflow_dispatch", events.push())
    seen = act(document(case("helps"), commit=FIRST), pull_request="7")
    assert seen.commit is None and f"commit={FIRST}" in github.comments[0]["body"]


def test_shards_and_cancelled_runs_write_a_summary_and_no_comment(act, runner, github):
    assert act(shard(1, case("helps")), shard="1/2").code == 0
    assert act(document(case("helps", [unscored("interrupted")]), signal="SIGINT")).code == 130
    assert "Passed" in runner.summary and "Incomplete" in runner.summary and github.comments == []


@pytest.mark.parametrize(
    ("shards", "message"),
    [
        ({}, "No shard left a result"),
        ({"results.json": shard(1, case("a")), "traces/results.json": shard(2, case("b"))}, "Shard 2/2 is missing"),
        ({"1/results.json": shard(1, case("a")), "2/results.json": shard(2, case("b"), commit=SECOND)}, "commit"),
    ],
)
def test_a_missing_or_foreign_shard_makes_the_merge_partial(act, runner, github, shards, message):
    seen = act(AssertionError("must not run"), shards=shards, merge="true")
    assert (seen.code, runner.outputs["partial-reason"]) == (2, "missing_shard")
    assert message in github.comments[0]["body"]


def test_merge_files_joins_what_the_workflow_fetched_itself(act, runner):
    write_document(shard(1, case("a")), runner.workspace / "parts/1/results.json")
    write_document(shard(2, case("b", (0, 0, 0))), runner.workspace / "parts/2/results.json")
    seen = act(AssertionError("must not run"), merge_files="parts/*/results.json", junit="junit.xml")
    assert (seen.code, len(json.loads(seen.invocation.document.read_text())["cases"])) == (1, 2)
    assert "<failure" in (runner.workspace / "junit.xml").read_text()


@pytest.mark.parametrize(
    ("inputs", "code"),
    [
        ({"fail_on_regression": "true"}, 1),
        ({"min_delta": "0.5"}, 1),
        ({"threshold": "1"}, 1),
        ({"threshold": "0.8"}, 0),
        ({"threshold": "0.5", "report_only": "false"}, 0),
    ],
)
def test_a_gate_on_the_merge_step_alone_is_refused(act, inputs, code):
    shards = {f"{index}/results.json": shard(index, case(f"case-{index}")) for index in (1, 2)}
    for each in shards.values():
        each.suite.threshold = 0.5
    seen = act(AssertionError("must not run"), shards=shards, merge="true", **inputs)
    assert (seen.code, "Give it to the shards" in seen.log) == (code, code == 1)


def test_names_that_an_artifact_refuses_are_encoded(act, runner):
    part = shard(1, case("why: not?"))
    part.cases[0].arms.with_[0].trace_path = "traces/why: not?/with-1.jsonl"
    write_document(part, runner.workspace / "results.json")
    kept = runner.workspace / 'traces/why: not?/with-1/<a|b>/"10:30*"\n.log'
    kept.parent.mkdir(parents=True)
    kept.touch()
    (runner.workspace / part.cases[0].arms.with_[0].trace_path).write_text("the trace")

    results = act(AssertionError("must not run"), merge_files="results.json").invocation.results
    trace = json.loads((results / "results.json").read_text())["cases"][0]["arms"]["with"][0]["tracePath"]
    assert (trace, (results / trace).read_text()) == ("traces/why%3A not%3F/with-1.jsonl", "the trace")
    assert (results / "traces/why%3A not%3F/with-1/%3Ca%7Cb%3E/%2210%3A30%2A%22%0A.log").is_file()
    assert trace in (results / "report.html").read_text()


def test_the_html_report_tells_a_fork_what_the_summary_does(act, runner):
    runner.on("pull_request", events.pull_request(FIRST, events.FORK))
    shards = {"1/results.json": shard(1, UNRECORDED), "2/results.json": shard(2, case("helps"))}
    seen = act(AssertionError("must not run"), shards=shards, merge="true", comment="false")
    for report in (runner.summary, (seen.invocation.results / "report.html").read_text()):
        assert "A maintainer can evaluate the commit" in report


def test_a_regression_gate_without_a_base_is_not_passed_in_silence(act, github):
    assert act(document(case("helps"), suite={"fail_on_regression": True})).code == 0
    assert "There is no base to compare with" in github.comments[0]["body"]


def test_the_deadline_beats_githubs_own_and_counts_the_steps_before_the_run(act, runner):
    runner.environ["EVALGATE_ACTION_STARTED"] = str(time.time() - 3600)
    seen = act(None, deadline_minutes="")
    assert seen.settings.deadline_minutes == 330 and 3600 <= seen.seconds_used < 7200


def test_a_bug_is_named_as_ours_in_the_comment_with_its_traceback_in_the_artifact(act, runner, github):
    seen = act(KeyError(f"no {TOKEN}"))
    assert (seen.code, runner.outputs["partial-reason"]) == (2, "internal_error")
    assert "a bug of its own" in github.comments[0]["body"] and "Traceback" not in seen.log
    log = (seen.invocation.results / "evalgate.log").read_text()
    assert "Traceback" in log and TOKEN not in log + seen.log + seen.invocation.document.read_text()


@pytest.mark.parametrize(("traces", "shown"), [("", False), ("all", True)])
def test_private_runs_of_merged_files_are_withheld_by_default(act, runner, github, traces, shown):
    for index, private in ((1, True), (2, False)):
        name = "private" if private else "plain"
        part = shard(index, case(name, runs([0] * 3, reason=f"{name}-words"), reaches_outside=private))
        write_document(part, runner.workspace / f"{index}/results.json")
        write_files(runner.workspace, {f"{index}/traces/evals/{name}/with-1.jsonl": f"{name}-words"})
    seen = act(AssertionError("must not run"), merge_files="*/results.json", traces=traces)
    artifact = "".join(path.read_text() for path in seen.invocation.results.rglob("*") if path.is_file())
    for published in (artifact, runner.summary, github.comments[0]["body"], seen.log):
        assert ("private-words" in published, "plain-words" in published) == (shown, True)
    assert seen.code == 1


@pytest.mark.parametrize(("commit", "points"), [(MAIN, 1), (FIRST, 0)])
def test_only_shards_of_the_branchs_own_commit_join_its_trend(act, runner, commit, points):
    runner.on("workflow_dispatch", events.push())
    shards = {f"{index}/results.json": shard(index, case(f"case-{index}"), commit=commit) for index in (1, 2)}
    seen = act(AssertionError("must not run"), shards=shards, merge="true")
    assert len(read_history(seen.invocation.history).entries) == points
