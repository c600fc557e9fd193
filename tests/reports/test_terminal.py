import re
from pathlib import Path

import pytest
from rich.cells import cell_len

from evalgate.reports import figures
from evalgate.reports.problems import render_problems, without_warnings
from evalgate.reports.registry import render
from evalgate.results.document import GraderResult, ProblemInfo
from tests.reports.documents import HOSTILE, case, document, run, with_every_string


def table(*cases):
    return render(document(*cases), "table").splitlines()


def test_two_arms_have_with_without_and_delta():
    heading, row, *_ = table(case("first-case", (1, 1, 1), (1, 0, 0)))
    assert heading.split() == ["CASE", "WITH", "W/OUT", "Δ", "RUNS", "COST", "NOTES"]
    assert row.split()[:6] == ["first-case", "1.00", "0.33", "+0.67", "6", "$0.30"]


def test_one_arm_has_score_and_pass_rate():
    heading, row, *_ = table(case("a", (1, 1, 0), None))
    assert heading.split() == ["CASE", "SCORE", "PASS%", "RUNS", "COST", "NOTES"]
    assert row.split()[:4] == ["a", "0.67", "67%", "3"]


def test_wide_and_combining_characters_keep_the_columns():
    names = ["plain", "日本語のケース", "cafe\u0301", "party-🎉"]
    rows = table(*map(case, names))[1:5]
    assert {cell_len(row.partition("1.00")[0]) for row in rows} == {16}


def test_notes_give_the_heaviest_failing_grader():
    graders = [
        GraderResult(name="unscored", passed=False, weight=9, scored=False),
        GraderResult(name="light", passed=False, weight=1),
        GraderResult(name="heavy", passed=False, weight=3, explanation="not found"),
        GraderResult(name="skipped", passed=False, weight=9, skipped=True),
    ]
    assert table(case("a", [run(0, graders=graders)], None))[1].endswith("heavy: not found")


def test_a_cut_baseline_run_is_named_as_it_raises_delta():
    assert "timed out 1/3 without the plugin" in table(case("a", without=(0, 0, run(0, limit_hit="timeout"))))[1]


def test_a_skill_that_fires_where_it_must_not_is_named():
    assert "fired 3/3 but must not" in table(case("a", (0, 0, 0), must_not_trigger=True))[1]


@pytest.mark.parametrize(
    ("usd", "written"), [(0, "$0.00"), (0.0002, "<$0.001"), (0.004, "$0.004"), (0.41, "$0.41"), (1200, "$1,200.00")]
)
def test_a_small_cost_never_looks_free(usd, written):
    assert figures.money(usd) == written


def test_a_delta_that_rounds_to_zero_has_no_sign():
    assert figures.signed(-0.001) == "0.00"


def assert_inert(output):
    assert not re.search("[\x00-\x09\x0b-\x1f\u202e\ud800]", output)
    assert not any(line.lstrip().startswith("::") or "##[" in line for line in output.splitlines())


@pytest.mark.parametrize("text", HOSTILE)
def test_no_text_commands_the_terminal_or_the_runner(text):
    made = with_every_string(text)
    assert_inert(render_problems(made.problems, text))
    for format in ("table", "comment", "junit", "html"):
        assert_inert(render(made, format))


def test_problems_read_like_a_compilers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    problems = [
        ProblemInfo(severity="error", file="evals/a/case.yaml", line=3, message="Bad key.", fix="Write:\nruns: 3"),
        ProblemInfo(severity="warning", file="evals/a", message="No\ngrader."),
        ProblemInfo(severity="note", message="No model is pinned."),
    ]
    assert render_problems(problems, tmp_path / "plugin").splitlines() == [
        "plugin/evals/a/case.yaml:3: error: Bad key.",
        "  fix: Write:",
        "       runs: 3",
        "plugin/evals/a: warning: No grader.",
        "note: No model is pinned.",
    ]
    assert render_problems(problems[1:2], tmp_path) == "evals/a: warning: No grader."
    assert render_problems(problems[1:2], Path("/elsewhere")) == "/elsewhere/evals/a: warning: No grader."


def test_a_table_can_leave_out_the_warnings_that_were_shown_before_it():
    made = document(case("a"))
    kinds = [("warning", "Shown early."), ("error", "Broken."), ("warning", "Found late.")]
    made.problems = [ProblemInfo(severity=severity, message=message) for severity, message in kinds]
    shorter = render(without_warnings(made, made.problems[:2]), "table")
    assert [message in shorter for _, message in kinds] == [False, True, True]
    assert "Shown early." in render(made, "table")
