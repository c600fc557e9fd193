"""Hooks and servers that did not work, and warnings, reach the reader of every report."""

from typing import get_args

import pytest

from evalgate.errors import PartialReason
from evalgate.reports.registry import FORMATS, render
from evalgate.results.document import ProblemInfo
from evalgate.verdict.gates import plan_confirmation
from tests.reports.documents import case, document, fault, run, runs, unscored
from tests.reports.github_html import readable

every_format = pytest.mark.parametrize("format", FORMATS)


def faulty(name, *faults, scores=(1, 1, 1), **fields):
    return case(name, runs(scores, plugin_faults=list(faults)), **fields)


@pytest.mark.parametrize("suite", [{}, {"report_only": True}])
def test_a_hook_that_cannot_start_fails_a_case_that_scored_well(suite):
    made = document(faulty("a", fault()), suite=suite)
    [failure] = made.cases[0].verdict.failures
    assert (made.verdict.exit_code, failure.gate) == (1, "hook_not_started")
    assert failure.message.splitlines() == [
        "The hook `PreToolUse:Bash` could not start.",
        "/bin/sh: 1: ruby: not found",
        "Install ruby in the image.",
    ]


def test_other_faults_and_allowed_ones_fail_nothing():
    others = [fault(kind) for kind in ("hook_crashed", "hook_timed_out", "server_not_started")]
    assert document(faulty("a", fault(), allow_hook_failures=True), faulty("b", *others)).verdict.exit_code == 0


def test_no_confirmation_is_bought_for_a_case_that_a_hook_has_failed():
    made = document(*(faulty(str(allow), fault(), scores=(1, 1, 0), allow_hook_failures=allow) for allow in (0, 1)))
    assert list(plan_confirmation(made, None)) == ["evals/1"]


@every_format
@pytest.mark.parametrize(
    ("kind", "allowed", "words"),
    [
        ("hook_not_started", False, "hook guard could not start (exit 127)"),
        ("hook_not_started", True, "hook guard could not start"),
        ("hook_crashed", False, "hook guard crashed"),
        ("hook_timed_out", False, "hook guard timed out"),
        ("server_not_started", False, "MCP server guard did not start"),
    ],
)
def test_a_fault_of_many_runs_and_cases_is_given_once(format, kind, allowed, words):
    cases = [
        faulty(f"case-{number}", fault(kind, "guard", stderr=f"[{number}71] no ruby"), allow_hook_failures=allowed)
        for number in range(20)
    ]
    text = readable(document(*cases), format)
    assert words in text
    assert "in 60 runs of 20 cases" in text
    assert (text.count("no ruby"), text.count("Install ruby in the image.")) == (1, 1)


@every_format
def test_different_errors_are_all_given_and_one_error_under_two_names_once(format):
    bash, write = (fault("hook_crashed", f"PreToolUse:{tool}", stderr="KeyError") for tool in ("Bash", "Write"))
    stops = [fault("hook_crashed", "Stop", stderr=stderr) for stderr in ("no config", "no disk")]
    text = readable(document(faulty("a", bash, write, stops[0]), faulty("b", stops[1])), format)
    assert "PreToolUse:Bash and PreToolUse:Write crashed" in text
    assert [text.count(words) for words in ("KeyError", "no config", "no disk")] == [1, 1, 1]


def test_a_long_error_output_keeps_both_ends():
    stderr = "Error: Cannot find module\n" + "    at load\n" * 500 + "the last line"
    text = render(document(faulty("a", fault("hook_crashed", stderr=stderr))), "comment")
    assert "Cannot find module" in text and "the last line" in text and len(text) < 2000


@every_format
def test_warnings_are_shown_when_everything_passes(format):
    warning = ProblemInfo(severity="warning", file=".env", message="Runs do not get this file.", fix="Track it.")
    text = readable(document(case("a"), problems=[warning]), format)
    assert "Runs do not get this file." in text
    assert "Track it." in text


def test_a_warning_is_not_folded_away_or_crowded_out():
    warning = ProblemInfo(severity="warning", message="Runs do not get this file.")
    assert "<details>" not in render(document(case("a"), problems=[warning]), "comment")
    many = [case(f"case-{number}", [run(0, "x" * 300)] * 3) for number in range(300)]
    made = document(*many, problems=[warning], suite={"report_only": True})
    assert all(warning.message in render(made, format) for format in ("comment", "annotations"))


@every_format
@pytest.mark.parametrize("reason", get_args(PartialReason))
def test_every_cause_of_a_partial_result_has_its_words(format, reason):
    made = document(case("a", [unscored(reason)] * 3, None))
    assert made.partial_message.replace("`", "") in readable(made, format)


@every_format
def test_runs_that_failed_to_start_give_no_score(format):
    unstarted = runs([0] * 3, status="failed_to_start", error="unknown model")
    made = document(case("a", unstarted, unstarted))
    assert (made.aggregates.overall_score, made.cases[0].aggregates.score, made.verdict.exit_code) == (None, None, 1)
    # As the first release wrote it.
    made.aggregates.overall_score = 0
    text = readable(made, format)
    assert "unknown model" in text
    assert "0.00" not in text


def test_a_result_that_measured_nothing_is_no_base():
    base = document(case("a", runs([0] * 3, status="failed_to_start")))
    made = document(case("a"), case("b"), against=base)
    assert (made.base.status, made.base.reason) == ("not_comparable", "The base has no scores.")
