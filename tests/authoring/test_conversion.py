import json
import re

import pytest

from tests.authoring.support import loaded, routed, snapshot
from tests.support import skill, write_files

FILE = "skills/tidy/evals/evals.json"
TASK = {"id": 1, "prompt": "Tidy this.", "expected_output": "It is tidy.", "expectations": ["Sorts it", "Trims it"]}


@pytest.fixture
def convert(init, evalgate, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")

    def run(*evals, flags=()):
        evalgate.write({FILE: {"skill_name": "tidy", "evals": evals}})
        return init("--from", FILE, *flags)

    return run


def rubrics(case):
    return [grader.criteria for grader in case.graders if grader.type == "llm"]


def test_each_statement_becomes_a_grader(convert, evalgate):
    result = convert(
        TASK,
        {"id": 2, "name": "Old Style!", "prompt": "---\nb", "assertions": ["One", {"name": "n", "text": "Two"}]},
        {"id": 3.0, "prompt": "c", "expected_output": "a --- b: 1e3", "files": None},
    )
    cases = loaded(evalgate.plugin)
    assert (result.code, list(cases)) == (0, ["tidy-1", "tidy-3", "tidy-old-style"])
    assert rubrics(cases["tidy-1"]) == ["Sorts it", "Trims it"]
    assert cases["tidy-1"].graders[-1].name == "skill-fired"
    assert (cases["tidy-old-style"].prompt, rubrics(cases["tidy-old-style"])) == ("---\nb", ["One", "Two"])
    assert rubrics(cases["tidy-3"])[0].endswith("\n\na --- b: 1e3")


def test_input_files_are_found_from_the_skill_or_from_the_file(convert, evalgate):
    evalgate.write({f"skills/tidy/evals/{name}": name for name in ("files/a.csv", "b c.txt", "tree/deep/d.txt")})
    convert(TASK | {"prompt": "Tidy b c.txt", "files": ["evals\\files\\a.csv", "b c.txt", "tree"]})
    case = loaded(evalgate.plugin)["tidy-1"]
    assert set(snapshot(case.path / "files")) == {"evals/files/a.csv", "b c.txt", "tree/deep/d.txt"}
    assert case.prompt == "Tidy b c.txt\n\nInput files: evals/files/a.csv, tree/deep/d.txt"


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"files": ["gone.txt"]}, "There is no file `gone.txt`"),
        ({"files": ["../../../outside.txt"]}, "leads outside"),
        ({"files": ["linked"]}, "leads outside"),
        ({"files": ["../.."]}, "holds the suite itself"),
        ({"files": ["a\0b"]}, "not a usable path"),
        ({"files": [{"path": "../a", "content": ""}]}, "no path inside the workspace"),
        ({"files": {"a": "", "a/b": ""}}, "both a file and a folder"),
        ({"expectations": ["Fine", {"type": "word_count", "max": 9}]}, "Assertion 2"),
        ({"expected_skill": "tidi"}, "Did you mean `tidy`"),
        ({"expected_skill": None, "should_trigger": True}, "expects none"),
        ({"should_trigger": True, "should_not_trigger": True}, "says both"),
        ({"prompt": [{"role": "user"}]}, "where text is expected"),
        ({"prompt": " "}, "The prompt is empty"),
        ({"expectations": [], "expected_output": ""}, "nothing to grade by"),
    ],
)
def test_a_faulty_entry_is_named_and_the_others_are_converted(convert, evalgate, change, said):
    (outside := evalgate.plugin.parent / "outside.txt").write_text("private")
    (evalgate.plugin / "skills/tidy/linked").mkdir()
    (evalgate.plugin / "skills/tidy/linked/a.txt").symlink_to(outside)
    result = convert(TASK | change, TASK | {"id": 2})
    assert (result.code, list(loaded(evalgate.plugin))) == (1, ["tidy-2"])
    assert "entry 1" in result.stderr
    assert said in result.stderr


def test_converting_again_overwrites_and_repeats_nothing(convert, evalgate):
    convert(TASK, TASK | {"prompt": "The same id."})
    evalgate.write({"evals/tidy-1/graders/1-sorts-it.md": "---\ntype: llm\n---\nEdited."})
    before = snapshot(evalgate.plugin / "evals")
    assert (
        "entry 1: The case was converted before and now has other graders"
        in convert(TASK, TASK | {"prompt": "The same id."}).stderr
    )
    assert snapshot(evalgate.plugin / "evals") == before
    convert(TASK | {"prompt": "Another."})
    assert before.items() <= snapshot(evalgate.plugin / "evals").items()
    assert [case.prompt for case in loaded(evalgate.plugin).values()] == ["Tidy this.", "The same id.", "Another."]


def test_a_list_of_queries_becomes_routing_queries(init, evalgate):
    queries = [{"query": "Tidy up.", "should_trigger": True}, {"query": "Sing.", "should_trigger": False}]
    evalgate.write({"queries.json": queries}, skill("sing", "Sing."))
    assert "Name it with --skill" in init("--from", "queries.json").stderr
    assert init("--from", "queries.json", "--skill", "tidy").code == 0
    assert routed(evalgate.plugin) == {"Tidy up.": (("demo:tidy",), ()), "Sing.": ((), ("demo:tidy",))}
    evalgate.write({"queries.json": [{"query": "Sing.", "should_trigger": True}]})
    assert "Wrote 1 routing query" in init("--from", "queries.json", "--skill", "sing").stdout
    assert "as converted before: 1" in init("--from", "queries.json", "--skill", "sing").stdout
    assert (routed(evalgate.plugin)["Sing."], loaded(evalgate.plugin)) == ((("demo:sing",), ()), {})


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("# Mine\nqueries:\n- prompt: |\n    Old\n\n  skill: null  # kept\n", "\n# Of runs\nruns: 2\n"),
        ("\ufeffruns: 2\r\nqueries:\r\n    - {prompt: Old, skill: null}", ""),
        ("# Nothing yet\n", ""),
    ],
)
def test_queries_are_added_to_a_file_that_stays_as_it_is(init, evalgate, before, after):
    prompt = "Two lines:\n  # no --- comment \u2028 é"
    evalgate.write({"evals/routing.yaml": before + after, "queries.json": [{"query": prompt, "should_trigger": True}]})
    assert init("--from", "queries.json").code == 0
    text = (evalgate.plugin / "evals/routing.yaml").read_bytes().decode()
    assert (text.startswith(before), text.endswith(after)) == (True, True)
    assert routed(evalgate.plugin)[prompt] == (("demo:tidy",), ())


def test_a_trigger_with_files_of_its_own_stays_a_case(convert, evalgate):
    convert({"query": "Tidy a.", "should_trigger": True, "files": {"a": "text"}})
    assert (list(loaded(evalgate.plugin)), routed(evalgate.plugin)) == (["tidy-trigger-1"], {})


def test_cases_go_to_the_plugin_that_the_file_belongs_to(init, evalgate, monkeypatch):
    evalgate.write({"evals/evals.json": {"evals": [TASK]}})
    monkeypatch.chdir(evalgate.plugin.parent)
    assert "Next: evalgate run plugin" in init("--from", "plugin/evals/evals.json").stdout
    assert list(loaded(evalgate.plugin)) == ["tidy-1"]


def test_a_file_saved_on_windows_gives_the_same_cases(init, evalgate):
    text = json.dumps({"evals": [TASK | {"prompt": "Räume\nauf."}]}, indent=2, ensure_ascii=False)
    (evalgate.plugin / "evals.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    init("--from", "evals.json")
    assert loaded(evalgate.plugin)["tidy-1"].prompt == "Räume\nauf."


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ('{"evals": [\n{"prompt": "a"},\n]}', "This is not valid JSON"),
        ("[]", "holds no evals"),
        ('{"results": [1]}', "holds no evals. It has `results`"),
        ('[{"prompt": "a", "expectations": ["b"], "expectations": ["c"]}]', "the key `expectations` twice"),
        ('[{"id": 1}]', "entry 1 was not converted. It has no `prompt`, only `id`"),
        ('[{"query": "a", "should_trigger": "maybe"}]', "`should_trigger` holds `maybe`"),
        ('{"skill_name": "tidi", "evals": [{"prompt": "a"}]}', "Did you mean `tidy`"),
        pytest.param(json.dumps([{}] * 5001), "over the limit", id="too-many"),
    ],
)
def test_a_faulty_file_writes_nothing(init, evalgate, content, said):
    evalgate.write({"evals.json": content})
    result = init("--from", "evals.json")
    assert (result.code, (evalgate.plugin / "evals").exists()) == (1, False)
    assert said in result.stderr


def fires(case):
    """For each of the case's graders on Skill calls: whether it wants one, and the skills that it counts."""
    graders = [grader for grader in case.graders if grader.type == "tool_used" and grader.tool == "Skill"]
    names = ("tidy", "sing")
    return [
        (one.max != 0, [name for name in names if re.search(one.input_match, f'"skill":"p:{name}"')]) for one in graders
    ]


def test_checks_for_text_stay_free(convert, evalgate):
    assertions = [
        {"type": "content_contains", "value": "80 degrees", "description": "Temperature"},
        {"check": "regex", "pattern": "^TEA:", "weight": 2},
        {"type": "not_contains", "value": " --- #1\n"},
    ]
    result = convert(TASK | {"expectations": assertions})
    *graders, _ = loaded(evalgate.plugin)["tidy-1"].graders
    assert (result.code, result.stderr) == (0, "")
    assert [(one.type, one.pattern, one.match, one.weight) for one in graders] == [
        ("regex", "80 degrees", "contains", 1),
        ("regex", "^TEA:", "contains", 2),
        ("regex", " --- #1\n", "not_contains", 1),
    ]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"expected_skill": None}, [(False, ["tidy"])]),
        ({"expected_skill": "none"}, [(False, ["tidy"])]),
        ({"shouldTrigger": "no"}, [(False, ["tidy"])]),
        ({"expected": "no_trigger"}, [(False, ["tidy"])]),
        ({"expected_skill": "sing"}, [(True, ["sing"])]),
        ({"expected_skill": "tidy", "acceptable_skills": ["sing"]}, [(True, ["tidy", "sing"])]),
        ({"expected_skills": ["tidy", "sing"]}, [(True, ["tidy"]), (True, ["sing"])]),
        ({"expected_skill": "sing", "should_trigger": False}, [(True, ["sing"]), (False, ["tidy"])]),
        ({"prompt": "/srv/a.txt is a mess", "should_trigger": True}, [(True, ["tidy"])]),
    ],
)
def test_an_entry_says_which_skills_fire(convert, evalgate, keys, expected):
    evalgate.write(skill("sing", "Sing."))
    assert convert(TASK | keys).code == 0
    [case] = loaded(evalgate.plugin).values()
    assert (fires(case), case.must_not_trigger) == (expected, expected == [(False, ["tidy"])])


def test_a_slash_command_gets_no_grader_that_it_could_never_pass(convert, evalgate):
    result = convert(TASK | {"prompt": "/tidy this", "should_trigger": True})
    assert set(snapshot(evalgate.plugin / "evals/tidy-trigger-1/graders")) == {"1-sorts-it.md", "2-trims-it.md"}
    assert "No grader checks that the skill fired" in result.stderr


def test_with_no_skill_under_test_a_null_skill_forbids_them_all(init, evalgate):
    routes = [{"query": "a", "expected_skill": "sing"}, {"query": "b", "expected_skill": None}]
    evalgate.write({"routes.json": routes}, skill("sing", "Sing."))
    init("--from", "routes.json")
    assert routed(evalgate.plugin) == {"a": (("demo:sing",), ()), "b": ((), ())}


def test_a_question_is_judged_by_its_ground_truth_and_its_behaviour(convert, evalgate):
    entry = {"question": "Why?", "ground_truth": "Because.", "expected_behavior": ["Cites it"], "must_not": ["Guess"]}
    convert(entry | {"expected_script": "scripts/a.py", "tags": ["smoke"], "files": [{"path": "a/b", "content": "c"}]})
    case = loaded(evalgate.plugin)["tidy-1"]
    assert [text.split()[-1] for text in rubrics(case)] == ["it", "Guess", "Because."]
    assert [one.input_match for one in case.graders if getattr(one, "tool", "") == "Bash"] == [r"a\.py"]
    assert (list(case.tags), snapshot(case.path / "files")) == (["tidy", "smoke"], {"a/b": b"c"})


YES, NO = {"query": "Yes.", "should_trigger": True}, {"query": "No.", "should_trigger": False}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", {"cases": [YES, NO]}),
        ("a.json", {"evals": [YES], "triggerEvals": [NO]}),
        ("a.json", {"should_trigger": ["Yes."], "should_not_trigger": [{"text": "No."}]}),
        ("a.json", {"triggers": {"positive": ["Yes."], "negative": ["No."]}}),
        ("a.jsonl", f"{json.dumps(YES)}\r\n\r\n{json.dumps(NO)}\r\n"),
    ],
)
def test_entries_are_found_in_every_list(init, evalgate, name, content):
    evalgate.write({name: content})
    result = init("--from", name)
    assert (result.code, result.stderr) == (0, "")
    assert routed(evalgate.plugin) == {"Yes.": (("demo:tidy",), ()), "No.": ((), ())}


def test_every_key_that_is_not_used_is_named(init, evalgate):
    extra = {f"key{number}": number for number in range(30)}
    entry = TASK | extra | {"query": "Other.", "expected": {"rows": 3}, "assertions": [{"text": "A b", "severity": 1}]}
    evalgate.write({"a.json": {"evals": [TASK, entry], "near_neighbor": ["c"], "triggers": {"edge": ["d"]}}})
    result = init("--from", "a.json")
    named = set(re.findall("`(.*?)`", result.stderr))
    assert (result.code, named) == (0, {*extra, "query", "expected", "severity", "near_neighbor", "triggers.edge"})


@pytest.mark.parametrize("file", ["tools/sing/evals.json", "tools/sing/evals/evals.json"])
@pytest.mark.parametrize("declared", ["sing", None])
def test_a_skill_outside_skills_is_tested_by_itself(init, evalgate, file, declared):
    [text] = skill("sing", "Sing.").values()
    evalgate.write({"tools/sing/SKILL.md": text, file: {"skill_name": declared, "evals": [TASK]}})
    assert init("--from", file).code == 0
    for target in (evalgate.plugin, folder := evalgate.plugin / "tools/sing"):
        case = loaded(target)["sing-1"]
        assert ([plugin.path for plugin in case.plugins], fires(case)) == ([folder], [(True, ["sing"])])


@pytest.mark.parametrize("file", [f"plugin/{FILE}", "plugin/evals/evals.json", "qa/evals.json"])
@pytest.mark.parametrize("from_inside", [True, False])
def test_from_a_marketplace_cases_go_to_the_skills_plugin(init, evalgate, monkeypatch, file, from_inside):
    top = evalgate.plugin.parent
    other = {f"other/{name}": text for name, text in skill("sing", "Sing.").items()}
    listing = {".claude-plugin/marketplace.json": {"name": "m", "plugins": [{"name": "p", "source": "./plugin"}]}}
    write_files(top, other | listing | {file: {"skill_name": "tidy", "evals": [TASK]}})
    monkeypatch.chdir(top if from_inside else top.parent)
    assert init(*([] if from_inside else [top]), "--from", top / file).code == 0
    case = loaded(top)["tidy-1"]
    assert (case.path.parent, [plugin.path for plugin in case.plugins]) == (
        evalgate.plugin / "evals",
        [evalgate.plugin],
    )


def test_a_target_inside_a_plugin_keeps_its_cases(init, evalgate):
    evalgate.write({FILE: {"evals": [TASK]}})
    init("skills/tidy", "--from", FILE)
    case = loaded(evalgate.plugin)["tidy-1"]
    assert (case.path.parent, case.plugins[0].path) == ((evalgate.plugin / FILE).parent, evalgate.plugin)
