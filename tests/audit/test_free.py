"""The free audit, and known answers. None of it needs Claude Code."""

import json
import os

import pytest

from evalgate.audit.command import Depths, audit
from evalgate.audit.keeping import keep_answer
from evalgate.audit.validation import with_audit_problems
from evalgate.config import Settings
from evalgate.errors import UserError
from evalgate.plan.listing import fixture_files, fixture_rules
from evalgate.results.document import Arms, CaseResult, GraderDefinition, GraderResult, ResultDocument, Run
from evalgate.results.storage import write_document
from evalgate.secrets import Secrets
from evalgate.suite.loader import load_suite
from tests.support import SAYS_OK, case, hook, skill, write_files

FIRES = {"name": "fires", "type": "tool_used", "tool": "Skill", "input_match": "tidy"}
ANSWERS = "evals/one/graders/says-ok.answers"


@pytest.fixture
def plugin(tmp_path):
    files = {".claude-plugin/plugin.json": {"name": "demo"}, "skills/idle/guide.md": "Guide."}
    write_files(tmp_path, files | skill("tidy", "Tidy.") | skill("idle", "Idle.") | hook("true"))
    write_files(tmp_path, case("one", SAYS_OK, FIRES))
    return tmp_path


@pytest.fixture
def audited(plugin, capfd):
    def run():
        assert audit(Settings(target=str(plugin), json="-", cache_dir=plugin / "none"), {}, Depths(), None) == 0
        return json.loads(capfd.readouterr().out)

    return run


def save_result(plugin, age, name, *used, pattern="ok"):
    run = Run(score=1, used=list(used), graders=[GraderResult(name="says-ok", passed=True)])
    graders = [GraderDefinition(name="says-ok", type="regex", config={"pattern": pattern})]
    arms = Arms(with_=[run], without=[run.model_copy(update={"used": None})])
    result = CaseResult(name=name, dir=f"evals/{name}", prompt_markdown=f"Do {name}.", arms=arms, graders=graders)
    write_document(ResultDocument(cases=[result]), path := plugin / f"evals/results/{age}/aggregate-result.json")
    os.utime(path, (1000 - age, 1000 - age))


def statuses(found):
    return {part["name"].removeprefix("demo:"): part["status"] for part in found["parts"]}


def problems(plugin):
    found = with_audit_problems(load_suite(Settings(target=str(plugin), model="m1")), is_whole=True).problems
    return [problem for problem in found if "stays out" not in problem.message]


def test_without_a_result_it_goes_by_what_the_cases_ask_for(audited, plugin):
    expected = {"tidy": "named", "idle": "unnamed", "skills/idle/guide.md": "unnamed", "SessionStart": "unknown"}
    assert statuses(audited()) == expected
    assert [problem.message for problem in problems(plugin)] == ["No case asks for the skill `demo:idle`."]
    write_files(plugin, {"evals/routing.yaml": "queries: [{prompt: Rest., skill: idle}]"})
    assert statuses(audited())["idle"] == "named"


def test_each_case_goes_by_its_newest_result_and_a_deleted_one_covers_nothing(audited, plugin):
    write_files(plugin, case("two"))
    save_result(plugin, 1, "gone", "skill demo:idle")
    save_result(plugin, 2, "one", "skill demo:tidy")
    save_result(plugin, 3, "one", "skill demo:idle")
    save_result(plugin, 4, "two", "hook demo:SessionStart")
    write_files(plugin, {"evals/results/damaged/aggregate-result.json": "{"})
    assert [part["name"] for part in audited()["uncovered"]] == ["demo:idle", "demo:skills/idle/guide.md"]


@pytest.mark.parametrize(("pattern", "reasons"), [("ok", [["always_passes"]]), ("edited since", [])])
def test_a_grader_that_passes_in_both_arms_is_named(audited, plugin, pattern, reasons):
    save_result(plugin, 1, "one", pattern=pattern)
    assert [grader["reasons"] for grader in audited()["graders"]] == reasons


@pytest.mark.parametrize(
    ("options", "reasons"),
    [
        ({"pattern": "sorry", "match": "not_contains"}, [["passes_on_empty"]]),
        ({"pattern": "^.*$", "target": {"source": "file", "path": "a.txt"}}, [["passes_on_empty"]]),
        ({"pattern": "ONE", "flags": "i"}, [["matches_prompt"]]),
        ({"pattern": "ONE"}, []),
        ({"pattern": "Do", "target": "replies"}, [["matches_prompt"]]),
    ],
)
def test_a_grader_that_needs_no_real_answer_is_named(audited, plugin, options, reasons):
    write_files(plugin, case("one", SAYS_OK | options))
    assert [grader["reasons"] for grader in audited()["graders"]] == reasons


@pytest.mark.parametrize("saved", [b"ok", b"ok\n", b"ok \r\n\r\n", b"\xef\xbb\xbfok\r\n"])
def test_a_known_reply_is_the_same_however_it_was_saved(plugin, saved):
    write_files(plugin, case("one", SAYS_OK | {"pattern": "^ok$"}) | {f"{ANSWERS}/pass/.DS_Store": "no"})
    (plugin / ANSWERS / "pass/a.txt").write_bytes(saved)
    assert not problems(plugin)


def test_each_kind_of_free_grader_is_held_to_its_known_answers(plugin):
    in_file = {"name": "in-file", "type": "regex", "pattern": "ok", "target": {"source": "file", "path": "a.sql"}}
    write_files(plugin, case("one", SAYS_OK, FIRES, in_file, {"name": "made", "type": "file_exists", "path": "*.sql"}))
    call = {"type": "assistant", "message": {"content": [{"type": "tool_use", "name": "Skill", "input": "tidy"}]}}
    passing = {
        "says-ok": ("a.md", "ok"),
        "fires": ("a.jsonl", call),
        "in-file": ("a.sql", "ok"),
        "made": ("a", "a.sql"),
    }
    for verdict in ("pass", "fail"):
        write_files(
            plugin / "evals/one/graders",
            {f"{grader}.answers/{verdict}/{name}": text for grader, (name, text) in passing.items()},
        )
    errors = [problem.file.parts[-3:-1] for problem in problems(plugin) if problem.severity == "error"]
    assert errors == [(f"{grader}.answers", "fail") for grader in sorted(passing)]


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("evals/one/graders/say-ok.answers/pass/a.txt", "belong to no grader. Did you mean `says-ok.answers`?"),
        (f"{ANSWERS}/passes/a.txt", "This is not read. Did you mean `pass`?"),
        (f"{ANSWERS}/pass/a.jsonl", "This line is not a JSON object."),
    ],
)
def test_a_known_answer_is_never_passed_over_in_silence(plugin, name, said):
    write_files(plugin, {name: "ok"})
    assert any(said in problem.message for problem in problems(plugin))


def test_no_sandbox_gets_a_known_answer(plugin):
    write_files(plugin, {f"{ANSWERS}/pass/a.txt": "ok", "evals/one/fixture.txt": "Given."})
    suite = load_suite(Settings(target=str(plugin)))
    assert list(fixture_files(plugin / "evals/one", fixture_rules(suite, Secrets())).items) == ["fixture.txt"]


def test_a_known_answer_stands_for_the_turn_that_its_grader_reads(plugin):
    [(name, text)] = case("one", SAYS_OK | {"target": {"source": "reply", "turn": 2}}, FIRES).items()
    write_files(
        plugin, {name: f"{text}user: {{replies: [More.]}}", f"{ANSWERS}/pass/a": "ok", f"{ANSWERS}/fail/a": "ok"}
    )
    assert [problem.file.parent.name for problem in problems(plugin) if problem.severity == "error"] == ["fail"]


def test_a_reply_that_is_a_slash_command_asks_for_its_skill(plugin, audited):
    with (plugin / "evals/one/case.yaml").open("a") as file:
        file.write("user: {replies: [/demo:idle now]}\n")
    assert statuses(audited())["idle"] == "named"


def test_an_answer_is_not_kept_for_whichever_case_has_a_shared_name(plugin):
    write_files(plugin, {"evals/two/case.yaml": (plugin / "evals/one/case.yaml").read_text()})
    with pytest.raises(UserError, match="Give the folder of one: `evals/one`, `evals/two`"):
        keep_answer(load_suite(Settings(target=str(plugin))), ("one", "says-ok"), "pass", "with-1", None)
