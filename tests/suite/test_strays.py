"""No file that looks like part of a suite is ignored in silence."""

import pytest

from tests.suite.support import CASE_YAML, REGEX, assert_one, dirs, found

GATES = "min_delta: 0.5\n"
INLINE = "graders: [{name: g, type: regex, pattern: hello}]\n"


@pytest.fixture
def grouped(tree):
    tree.plugin("p", "demo")
    tree.case("p/evals/group/a", grader=None, yaml=INLINE)
    return tree


@pytest.mark.parametrize("target", [".", "p", "p/evals/group/a"])
@pytest.mark.parametrize(
    "file",
    [
        "evalgate.yaml",
        "p/evalgate.yaml",
        "p/evals/.evalgate.yaml",
        "p/evals/Evalgate.yml",
        "p/evals/group/evalgate.yaml",
        "p/evals/group/a/evalgate.yml",
    ],
)
def test_gates_in_another_place_are_refused_unless_passed_as_rules(grouped, file, target):
    rules = grouped.write(file, GATES)
    suite = grouped.load(target)
    assert suite.cases == ()
    assert_one(suite, "error", rules.name, "evals/evalgate.yaml", "--rules")
    assert grouped.only_case(target, rules=rules).rules.min_delta == 0.5


def test_gates_under_both_spellings_are_refused(grouped):
    grouped.write("p/evals/evalgate.yml", GATES)
    grouped.write(".github/workflows/evalgate.yml", "on: push")
    assert grouped.only_case().rules.min_delta == 0.5
    grouped.write("p/evals/evalgate.yaml", "threshold: 0.5")
    assert_one(grouped.load(), "error", "evalgate.yml")


@pytest.mark.parametrize(
    ("file", "content", "severity"),
    [
        ("a/grader/h.md", REGEX, "error"),
        ("a/Graders/h.md", REGEX, "error"),
        ("a/h.md", REGEX, "error"),
        ("a/graders.yaml", INLINE, "error"),
        ("a/graders", REGEX, "error"),
        ("a/case.yml", CASE_YAML, "error"),
        ("a/inner/case.yaml", CASE_YAML + INLINE, "error"),
        ("a/more/inner/case.yaml", CASE_YAML + INLINE, "error"),
        ("a/checks/h.md", REGEX, "warning"),
        ("a/scaffold.sh", "touch a", "warning"),
        ("a/mock/srv/t.md", "Answer", "warning"),
        ("Mocks/srv/t.md", "Answer", "warning"),
        ("b.yaml", CASE_YAML + INLINE, "warning"),
    ],
)
def test_a_file_that_would_not_be_read_is_named(grouped, file, content, severity):
    grouped.write(f"p/evals/group/{file}", content)
    suite = grouped.load()
    [problem] = found(suite, severity)
    assert f"p/evals/group/{file}".startswith(problem.partition(":")[0])
    assert bool(suite.cases) == (severity == "warning")


def test_fixtures_and_linked_graders_are_no_strays(plugin):
    plugin.case(yaml="context: {add_dirs: [inputs]}")
    for folder in ["inputs/a", "fixtures/a", "repo/evals/a"]:
        plugin.case(f"evals/a/{folder}")
    plugin.write("evals/a/notes/prompt.md", "---\ntype: note\n---\nA fixture.")
    plugin.link("evals/a/graders/shared.md", plugin.write("evals/a/shared.md", REGEX))
    suite = plugin.load()
    assert (dirs(suite), found(suite, "error"), found(suite, "warning")) == (["evals/a"], [], [])
