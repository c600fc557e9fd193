import pytest

from evalgate.config import Settings
from evalgate.suite.loader import load_suite
from tests.authoring.support import loaded, snapshot


def test_the_blank_case_loads_only_once_it_is_filled_in(init, evalgate):
    assert init("--bare", "first_1.0").code == 0
    suite = load_suite(Settings())
    assert not suite.cases
    assert sorted(problem.message for problem in suite.problems if problem.severity == "error") == [
        "The prompt is still a placeholder.",
        "The rubric is still a placeholder.",
    ]
    assert set(snapshot(evalgate.plugin / "evals")) == {"first_1.0/prompt.md", "first_1.0/graders/criteria.md"}
    for file in evalgate.plugin.glob("evals/**/*.md"):
        file.write_text(file.read_text().replace("TODO: ", ""))
    case = loaded(evalgate.plugin)["first_1.0"]
    assert (case.allowed_tools, case.graders[0].type) == (("Read", "Glob", "Grep", "Skill"), "llm")


def test_the_flag_and_then_the_manifest_name_the_folder(init, evalgate):
    evalgate.write({".claude-plugin/plugin.json": {"name": "demo", "experimental": {"evals": "qa/cases"}}})
    init("--bare", "one")
    init("--bare", "two", "--eval-dir", "other")
    found = {path.relative_to(evalgate.plugin).as_posix() for path in evalgate.plugin.rglob("prompt.md")}
    assert found == {"qa/cases/one/prompt.md", "other/two/prompt.md"}


@pytest.mark.parametrize("name", ["", ".", "..", "a/b", "../x", "a b", "é", "x\n", "x" * 101, "results", "Mocks"])
def test_a_bad_name_writes_nothing(init, evalgate, name):
    result = init(f"--bare={name}")
    assert result.code == 1
    assert "cannot name a case" in result.stderr or "Choose another name" in result.stderr
    assert not (evalgate.plugin / "evals").exists()


def test_an_existing_folder_is_left_alone(init, evalgate):
    evalgate.write({"evals/one/notes.txt": "mine"})
    result = init("--bare", "one")
    assert (result.code, snapshot(evalgate.plugin / "evals")) == (1, {"one/notes.txt": b"mine"})
    assert "already exists" in result.stderr


def test_an_eval_folder_that_leads_out_of_the_plugin_is_refused(init, evalgate):
    (evalgate.plugin / "evals").symlink_to(evalgate.tmp)
    assert "leads outside" in init("--bare", "one").stderr
    assert not list(evalgate.tmp.iterdir())
