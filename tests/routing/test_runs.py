"""Routing queries and the early stop, with the real Claude Code."""

import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from evalgate.config import Settings
from evalgate.drivers.until_chosen import UntilChosen
from evalgate.engine.routing import RoutingRuns
from evalgate.plan.variants import Variant
from evalgate.results.document import ResultDocument, Run
from evalgate.scripted import Reply, ToolUse
from evalgate.scripted.script import offered_skills
from evalgate.suite.loader import load_suite
from evalgate.verdict.conclusion import conclude
from tests.support import case, hook, skill, steps, write_files

LOOK = Reply(ToolUse("Glob", {"pattern": "*"}))


def use(name):
    return Reply(ToolUse("Skill", {"skill": name}))


def delegate(name):
    return Reply(ToolUse("Agent", {"subagent_type": name, "description": "Work", "prompt": "Subtask."}))


def routing(expected, **keys):
    return {"evals/routing.yaml": {"queries": [{"prompt": p, "skill": s} for p, s in expected.items()], **keys}}


def by_prompt(replies):
    return lambda request: steps(*replies.get(request.prompt, ()))(request)


def queries(document):
    return {query["prompt"]: query for query in document["routing"]["queries"]}


def test_each_query_stops_at_its_choice_and_only_a_miss_is_repeated(evalgate, api):
    replies = {
        "at once": [use("tidy")],
        "after looking": [LOOK, use("nothing"), use("demo:tidy")],
        "an agent": [delegate("demo:critic")],
        "a fork": [use("demo:fork")],
        "robbed": [use("demo:sing")],
        "a built-in": [use("simplify")],
        "only looks": [LOOK] * 5,
    }
    expected = dict.fromkeys(replies, "tidy") | {"an agent": "critic", "a fork": "fork", "a built-in": None}
    evalgate.write(routing(expected), skill("sing", "Sing."))
    evalgate.write({"agents/critic.md": "---\nname: critic\ndescription: Reviews.\n---\nReview."})
    evalgate.write({"skills/fork/SKILL.md": f"---\ndescription: {'Long. ' * 300}\ncontext: fork\n---\nFork."})
    api.script = by_prompt(replies)
    result = evalgate.run()
    assert result.code == 1, result
    found = {
        prompt: (one["status"], one["takenBy"], len(one["runs"])) for prompt, one in queries(result.document).items()
    }
    assert found == {
        "at once": ("passed", ["demo:tidy"], 1),
        "after looking": ("passed", ["demo:tidy"], 1),
        "an agent": ("passed", ["demo:critic"], 1),
        "a fork": ("passed", ["demo:fork"], 1),
        "robbed": ("missed", ["demo:sing"], 2),
        "a built-in": ("passed", ["simplify"], 1),
        "only looks": ("missed", [], 2),
    }
    assert len(api.requests) == 1 + 3 + 1 + 1 + 2 + 1 + 6
    assert result.document["costUsd"] == pytest.approx(api.bill)
    assert "2 of 7 routing queries missed" in result.stdout
    assert '"robbed": expected `tidy`, taken by `sing` in 2 of 2 runs' in result.stdout
    assert "`demo:fork` is cut short: the model gets 1,535 of its 1,799 characters" in result.stdout

    api.reset()
    again = evalgate.run("--traces", "none")
    assert (again.code, api.requests, again.document["problems"]) == (1, [], result.document["problems"])
    assert not list(again.folder.rglob("*.jsonl"))
    assert "No files found" not in json.dumps(again.document)


@pytest.mark.parametrize(("timeouts", "status"), [(2, "passed"), (3, "incomplete")])
def test_a_timeout_is_no_miss_and_another_run_takes_its_place(tmp_path, timeouts, status):
    write_files(tmp_path, skill("tidy", "Be tidy.") | routing({"Tidy up.": "tidy"}))
    suite = load_suite(Settings(target=str(tmp_path)))
    (query,) = suite.queries
    runs, repeats = RoutingRuns({query: Variant("with")}, tmp_path), []
    while requests := runs.requests():
        (request,) = requests
        late = Run(score=0, limit_hit="timeout", error="timed out after 120s")
        run = late if len(repeats) < timeouts else Run(score=1, passed=True, skills_chosen=list(query.accepted))
        runs.add([SimpleNamespace(**request._asdict(), run=run, observed=None)])
        repeats.append(request.repeat)
    conclude(document := ResultDocument(routing=runs.describe(suite)), None)
    assert (repeats, document.routing.queries[0].status, document.verdict.failures) == ([0, 1, 2], status, [])
    assert document.partial_reason == ("query_timed_out" if status == "incomplete" else None)


def test_a_first_turn_that_times_out_is_tried_again(evalgate, api):
    evalgate.write(routing({"Tidy up.": "tidy"}, timeout_seconds=6))
    api.script = lambda request: use("tidy") if api.requests[1:] else Reply("Late.", stall=6, hidden_tokens=700)
    result = evalgate.run()
    assert (result.code, len(api.requests)) == (0, 2), result


def test_other_plugins_a_scaffold_shards_and_merge(evalgate, api, tmp_path, tmp_path_factory):
    # No repository may hold the home folder.
    evalgate.environment["HOME"] = str(tmp_path_factory.mktemp("home"))
    write_files(tmp_path, {".git/HEAD": "", "rival/.claude-plugin/plugin.json": {"name": "rival"}})
    write_files(tmp_path / "rival", skill("s1", "Theirs."))
    for number in range(40):
        evalgate.write({f"skills/z{number}/SKILL.md": f"---\ndescription: {'Word ' * 280}\n---\n"})
    evalgate.write(routing({"ours": "tidy", "theirs": "tidy"}, plugins=["../../rival"], scaffold_script="setup.sh"))
    evalgate.write(hook("echo broken >&2; exit 1", "UserPromptSubmit"))
    evalgate.write({"evals/setup.sh": "touch made.txt", "evals/evalgate.yaml": {"routing": {"min_recall": 0.5}}})
    api.script = by_prompt({"ours": [LOOK, use("tidy")], "theirs": [use("rival:s1")]})
    shards = [evalgate.run("--scaffold", "--shard", f"{index}/2") for index in (1, 2)]
    assert [shard.code for shard in shards] == [0, 0], shards
    assert "made.txt" in api.requests[1].tool_results[0]
    assert "the model gets only the name of `demo:z" in shards[0].stdout
    assert "`UserPromptSubmit` crashed in 1 routing run" in shards[0].stdout
    files = [shard.folder / "aggregate-result.json" for shard in shards]
    merged = subprocess.run([sys.executable, "-m", "evalgate", "merge", *files, "--json"], capture_output=True)
    document = json.loads(merged.stdout)
    assert [one["takenBy"] for one in queries(document).values()] == [["demo:tidy"], ["rival:s1"]]
    assert (merged.returncode, document["routing"]["skills"][0]["recall"]["value"]) == (0, 0.5)


def test_another_version_and_another_model(evalgate, api, tmp_path):
    evalgate.write(routing({"Use for tidy.": "tidy"}))
    write_files(tmp_path / "old", {".claude-plugin/plugin.json": {"name": "demo"}} | skill("tidy", "Be tidy."))
    evalgate.write({"skills/tidy/SKILL.md": "---\nname: tidy\ndescription: Vague.\n---\n"})

    def script(request):
        fits = request.prompt in offered_skills(request).values() or "opus" in request.model
        return use("tidy") if fits else Reply("No.")

    api.script = script
    flags = ("--against", tmp_path / "old", "--models", "claude-opus-5", "claude-sonnet-5")
    assert "4 runs" in evalgate.run(*flags, "--dry-run", EVALGATE_MODEL="").stdout
    assert not api.requests
    result = evalgate.run(*flags, EVALGATE_MODEL="")
    parts = [document["routing"] for document in (result.document, *result.document["otherModels"])]
    assert [(part["queries"][0]["status"], part["change"]["lost"]) for part in parts] == [("passed", 0), ("missed", 1)]
    assert result.code == 1, result
    assert "it passed in the base" in result.stdout


FIRED = {"name": "fired", "type": "tool_used", "tool": "Skill", "input_match": "tidy"}


def test_a_case_ends_once_its_verdicts_are_final_and_names_a_skill_that_took_it(evalgate, api):
    evalgate.write(case("one", FIRED), case("two", FIRED), skill("sing", "Sing."))
    api.script = by_prompt({"Do one.": [use("tidy"), LOOK], "Do two.": [use("sing")]})
    result = evalgate.run()
    assert ([run["score"] for run in result.runs], len(api.requests)) == ([1, 0], 1 + 2)
    assert "two: `demo:sing` took the prompt in 1/1 runs" in result.stdout

    evalgate.write(case("one", FIRED, {"name": "says-ok", "type": "regex", "pattern": "ok"}))
    (run,) = evalgate.run("--case", "one").runs
    assert (run["score"], run["source"], len(api.requests)) == (1, "continued", 3 + 2)


def test_a_closing_hook_is_still_reached(evalgate, api):
    evalgate.write(case("one", FIRED), hook("/no/such/program", "Stop"))
    api.script = steps(use("tidy"))
    assert "could not start" in evalgate.run().stdout


def test_a_new_skills_own_queries_do_not_hide_what_it_takes_from_a_neighbour(evalgate, api, tmp_path):
    api.script = lambda request: use("demo:thief" if "demo:thief" in offered_skills(request) else "demo:tidy")
    old = {f"old {number}": "tidy" for number in range(5)}
    shutil.copytree(evalgate.plugin, tmp_path / "before")
    evalgate.write(skill("thief", "Steal."), routing(old | {"new": "thief"}))
    result = evalgate.run("--threshold", "0", "--fail-on-regression", "--against", tmp_path / "before")
    assert (result.code, result.document["routing"]["change"]["gained"]) == (1, 0), result
    assert "Worse than" in result.stdout


def test_a_skill_that_the_model_is_not_told_of_gets_a_warning(tmp_path):
    manual = {"skills/manual/SKILL.md": "---\ndescription: By hand.\ndisable-model-invocation: true\n---\n"}
    write_files(tmp_path / "demo", skill("tidy", "Tidy.") | skill("sing", "Sing.") | manual | routing({"Go.": "tidy"}))
    suite = load_suite(Settings(target=str(tmp_path / "demo")))
    runs = RoutingRuns({query: Variant.as_it_is(query.case) for query in suite.queries}, suite.root)
    listing = "The following skills are available for use:\n\n- demo:tidy: Use for tidy.\n"
    observed = UntilChosen().observe([{"role": "user", "content": listing}])
    runs.add([SimpleNamespace(**request._asdict(), run=Run(), observed=observed) for request in runs.requests()])
    (problem,) = runs.listing_problems(suite.routed_skills)
    assert problem.message == "Claude Code's listing for the model leaves out `demo:sing`."
    assert problem.file == suite.root / "skills/sing/SKILL.md"
