import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalgate.authoring.cases import NewCase, load_alone
from evalgate.authoring.project import Skill, find_project
from evalgate.authoring.proposals import read_reply
from evalgate.authoring.readiness import Readiness
from evalgate.config import Settings
from evalgate.graders.registry import RegexGrader
from tests.support import SAYS_OK, skill, write_files

GOOD = {"name": "good", "should_trigger": True, "prompt": "Tidy this.", "graders": [SAYS_OK]}
READ_ONLY = Readiness(Settings(), contained=False, tools=())


def read(*cases, skill=None, readiness=READ_ONLY):
    return read_reply(f"Sure {{really}}: {json.dumps({'cases': cases})} Done.", skill or Skill(("tidy",)), readiness)


def graded_by(**grader):
    return {"graders": [{"name": "g"} | grader]}


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"prompt": "a\x1b[2Jb"}, "control character"),
        ({"prompt": "\ud800"}, "prompt"),
        ({"prompt": "/tidy now"}, "slash command"),
        ({"prompt": "TODO: describe what the agent should do"}, "placeholder"),
        ({"should_trigger": None}, "should_trigger"),
        ({"tools": ["WebFetch"]}, "not available"),
        ({"tools": ["Bash"]}, "not available"),
        ({"graders": []}, "graders"),
        (graded_by(type="command", run="true"), "command"),
        (graded_by(type="regex", pattern="(?P<a>x)"), "not a JavaScript regex"),
        (graded_by(type="regex", pattern="\bword"), "control character"),
        (graded_by(type="regex", pattern="a|"), "can never fail"),
        (graded_by(type="llm", criteria="x", focus={"source": "file", "path": "../x"}), "can never pass"),
        (graded_by(type="file_exists", path="*.md"), "no tool that writes"),
        (graded_by(type="tool_used", tool="Skill"), "no grader looks at the result"),
    ],
)
def test_an_unusable_case_is_named_and_its_neighbour_kept(change, fault):
    proposals, faults = read(GOOD | change, GOOD)
    assert len(proposals) == len(faults) == 1
    assert fault in faults[0]


@pytest.mark.parametrize("reply", ["No.", '{"cases": 3}', '{"cases": [{"name": "cut', '{"a":' * 5000], ids=range(4))
def test_a_reply_without_cases_is_a_fault(reply):
    proposals, faults = read_reply(reply, Skill(("tidy",)), READ_ONLY)
    assert (proposals, len(faults)) == ([], 1)


def test_the_model_has_no_say_over_paths_or_the_check_on_the_skill():
    graders = [SAYS_OK | {"name": name, "arm": "with-only"} for name in ("../../x", "skill-not-fired", "☃")]
    (proposal,), _ = read(GOOD | {"name": "../../.git/Hooks*", "should_trigger": False, "graders": graders})
    (case,) = load_alone(proposal.case).cases
    assert (proposal.case.name, case.must_not_trigger) == ("git-hooks", True)
    arms = {grader.name: grader.arm for grader in case.graders}
    assert arms == {"x": None, "skill-not-fired": "both", "skill-not-fired-2": None, "regex": None}


def test_a_container_lets_a_case_write_files():
    contained = Readiness(Settings(), contained=True, tools=("Write",))
    (proposal,), _ = read(GOOD | graded_by(type="file_exists", path="*.md") | {"tools": ["Write"]}, readiness=contained)
    assert "Write" in proposal.case.options["allowed_tools"]


def test_what_only_a_slash_command_starts_is_tested_through_one():
    proposals, faults = read(GOOD, GOOD | {"should_trigger": False}, skill=Skill(("ship",), manual=True))
    assert [(one.case.prompt, len(one.case.graders)) for one in proposals] == [("/ship Tidy this.", 1)]
    assert len(faults) == 1


@pytest.mark.parametrize(
    ("called", "matches"), [("demo:c++", True), ("c++", True), ("demo:c++2", False), ("demo:objc++", False)]
)
def test_the_check_on_the_skill_tells_it_from_others(called, matches):
    pattern = Skill(("c++",)).trigger_grader(should_trigger=True).input_match
    assert bool(re.search(pattern, json.dumps({"skill": called}, separators=(",", ":")))) is matches


AWKWARD = ["---", "-", "1e3", "0o7", "no", ": ", " #", "'", '"', "\n", "\t", " ", "é", "\x85", "\u2028", "\xa0", "{"]


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(st.sampled_from(AWKWARD), min_size=1, max_size=5).map("".join))
def test_any_text_comes_back_from_the_files_as_it_went_in(text):
    pattern = text.replace("{", "\\{")
    (case,) = load_alone(NewCase("x", "Go.", (RegexGrader(name="g", pattern=pattern),), {"description": text})).cases
    assert (case.description, case.graders[0].pattern) == (text, pattern)


@pytest.mark.parametrize("folder", ["skills/one", ".claude/skills/one", "one", "."])
def test_skills_are_found_without_a_manifest(tmp_path, folder):
    write_files(tmp_path, {f"{folder}/SKILL.md": "---\nname: one\ndescription: One.\n---\n"})
    project = find_project(Settings(target=str(tmp_path)))
    assert ([skill.name for skill in project.skills()], project.eval_dir) == (["one"], tmp_path / "evals")


def test_commands_and_agents_are_found_too(tmp_path):
    files = {
        ".claude-plugin/plugin.json": {"name": "demo"},
        "commands/git/ship.md": "---\ndisable-model-invocation: true\n---\nShip.",
        "agents/file.md": "---\nname: critic\n---\nReview.",
        "agents/README.md": "About the agents.",
    }
    write_files(tmp_path, files | skill("tidy", "Be tidy."))
    found = [(one.command, one.kind, one.manual) for one in find_project(Settings(target=str(tmp_path))).skills()]
    assert found == [
        ("/demo:tidy", "skill", False),
        ("/demo:git:ship", "command", True),
        ("/demo:critic", "agent", False),
    ]
