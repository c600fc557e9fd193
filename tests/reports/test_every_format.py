"""What no report may leave out, and what none may claim."""

import re

import pytest

from evalgate.errors import UserError
from evalgate.reports.registry import FORMATS, render
from evalgate.results.document import Arms, CaseHistory, ProblemInfo, ResultDocument
from tests.reports.documents import REASON, case, document, fault, run, runs, unscored, varied
from tests.reports.github_html import readable


@pytest.fixture(params=["table", "comment", "summary", "html", "junit"])
def read(request):
    return lambda made: readable(made, request.param)


def test_a_failure_comes_with_its_gate_and_the_judges_reason(read):
    text = read(varied())
    assert "Failed: 1 of 5 cases" in text
    assert "Score 0.00 is below 0.8" in text
    assert REASON in text
    assert "Look at its description" in text


def test_what_a_score_would_hide_is_named(read):
    text = read(varied())
    for words in ("confirmed 8 of 9", "fired 0/3", "timed out 1/3", "2 failed tool calls", "2/3", "within noise"):
        assert words in text


def test_money_spent_stands_apart_from_the_cost_when_live(read):
    reused = runs([0, 0, 0], source="reused", cost_usd=0, judge_cost_usd=0)
    text = read(document(case("a", (1, 1, run(1, source="continued")), reused)))
    assert "2 live, 1 continued live from a recording, 3 reused" in text
    assert "Spent $0.15 (agent $0.12, judge $0.03)" in text
    assert "When live, these runs cost $0.30 (agent $0.24, judge $0.06)" in text


@pytest.mark.parametrize(
    ("suite", "words"),
    [
        ({"scripted": True}, "The model was scripted"),
        ({"free_only": True}, "--free-only"),
        ({"report_only": True}, "--report-only"),
        ({"case_filters": ["a"], "cases_found": 5}, "1 of 5 cases ran (--case a)"),
        ({"shard": {"index": 1, "total": 2}, "cases_found": 2}, "1 of 2 cases ran (shard 1/2)"),
    ],
)
def test_a_mode_is_named_only_when_it_applied(read, suite, words):
    assert words in read(document(case("a"), suite=suite))
    assert words not in read(document(case("a")))


def test_report_only_still_shows_the_failure(read):
    assert "Failed (report only): 1 of 1 case" in read(document(case("a", (0, 0, 0)), suite={"report_only": True}))


def test_load_errors_are_shown_once_beside_the_cases_that_ran(read):
    error = ProblemInfo(severity="error", file="evals/b/case.yaml", line=4, message="Unknown key.", fix="Remove it.")
    text = read(document(case("a"), problems=[error]))
    assert "Failed: 1 load error, 1 of 1 case passed" in text
    assert "evals/b/case.yaml:4" in text
    assert "Remove it." in text
    assert "The suite has an error" not in text


def test_a_partial_result_says_why_and_has_no_mean(read):
    made = document(case("a"), partial=True, partial_reason="missing_shard", partial_message="Shard 2 of 2 is missing.")
    # As another program might have left them.
    made.aggregates.overall_score, made.aggregates.mean_delta = 0.77, 0.55
    text = read(made)
    assert "Incomplete" in text
    assert "Partial result (missing shard), so the suite has no score. Shard 2 of 2 is missing." in text
    assert "0.77" not in text
    assert "0.55" not in text


def test_a_case_with_an_unscored_run_has_no_score(read):
    text = read(document(case("a", (1, 0, unscored(error="HTTP 529")), None)))
    assert "1/3 runs unscored" in text
    assert "HTTP 529" in text
    assert "0.50" not in text
    assert "0.33" not in text


def test_missing_recordings_read_as_not_evaluated(read):
    text = read(document(case("a", [unscored("not_recorded")] * 3, None)))
    assert "Not evaluated: 1 of 1 case" in text
    assert "3/3 runs not evaluated" in text


def test_a_base_that_does_not_compare_gives_its_reason_and_no_change(read):
    text = read(
        document(
            case("a"), against=document(case("a", (0, 0, 0)), suite={"sandbox": "process"}), suite={"sandbox": "docker"}
        )
    )
    assert "Not comparable with the base" in text
    assert "sandbox" in text
    assert "From base" not in text


def test_a_suite_without_cases_says_so(read):
    assert "Failed: no case ran" in read(document())


@pytest.mark.parametrize("format", FORMATS)
def test_a_report_is_a_pure_function_of_the_document(format):
    made = varied()
    saved = made.model_dump_json()
    assert render(made, format) == render(ResultDocument.model_validate_json(saved), format)
    assert made.model_dump_json() == saved


def test_an_unknown_format_lists_the_known_ones():
    with pytest.raises(UserError, match="table, comment"):
        render(document(), "pdf")


def test_one_line_says_why_runs_were_paid_for(read):
    def report(*causes, **suite):
        return read(document(case("a", [run(1, paid_because=cause) for cause in causes]), suite=suite))

    causes = ["the prompt changed", "read *a*.md at turn 2", "read *a*.md at turn 3", None]
    assert "Paid because: read *a*.md (2 runs); the prompt changed (1 run)." in report(*causes)
    assert "Paid because" not in report("it has no earlier run", None) + report(*causes, cache="refresh")


def test_counts_in_a_case_agree_or_say_which_runs_they_cover(read):
    def silent(number):
        return runs([0] * number, skills_fired=[], tool_calls=5, failed_tool_calls=2, limit_hit="max_turns")

    text = read(document(case("a", silent(3), confirmation_runs=Arms(with_=silent(6)))))
    for words in ("18 failed tool calls in 9/9 runs", "hit the turn limit 9/9", "fired 0/3 planned runs"):
        assert words in text
    assert "3/6 runs unscored (both arms)" in read(document(case("a", without=[unscored()] * 3)))


@pytest.mark.parametrize("format", ["table", "comment", "html"])
@pytest.mark.parametrize(
    ("made", "earlier"),
    [
        (lambda: document(case("a", (0, 0, 0)), against=document(case("a"))), "The base scored 1.00."),
        (
            lambda: document(case("a", (0, 0, 0), history=CaseHistory(scores=[1, 1, 1, 0]))),
            "It scored 0.75 over its last 4 runs in the history.",
        ),
    ],
)
def test_a_failure_leads_with_its_threshold_and_the_earlier_score(format, made, earlier):
    lead = readable(made(), format).partition("Mean Δ")[0]
    assert f"Score 0.00 is below 0.8, the threshold. {earlier}" in lead


@pytest.mark.parametrize("format", ["table", "comment", "html"])
def test_the_mean_delta_leads_the_figures_only_of_a_pass(format):
    for outcomes, first in (((1, 1, 1), "Mean Δ"), ((0, 0, 0), "Score")):
        text = readable(document(case("a", outcomes)), format)
        assert re.search(r"(Mean Δ|Score) ?\+?\d\.\d\d(?! is)", text)[1] == first


@pytest.mark.parametrize("format", ["comment", "html"])
def test_a_partial_result_shows_the_cap_and_puts_failures_above_what_never_ran(format):
    cut = unscored("cost_ceiling")
    outcomes = {"a-never": [cut] * 3, "b-hopeful": [1, cut, cut], "c-failing": [0, 0, cut], "d-failed": [0, 0, 0]}
    made = document(*(case(name, each, None) for name, each in outcomes.items()), suite={"max_cost_usd": 0.35})
    lead, _, rest = readable(made, format).partition("of a $0.35 cap")
    assert "2 of 2 finished runs scored below 0.8, the threshold." in lead
    assert "b-hopeful" not in lead
    assert sorted(outcomes, key=rest.index) == ["d-failed", "c-failing", "b-hopeful", "a-never"]


def test_a_scripted_case_is_not_expected_to_fire_a_skill(read):
    assert "fired 0/1" in read(document(case("a", [run(1, skills_fired=[])], None)))
    assert "fired 0/1" not in read(document(case("a", [run(1, skills_fired=[], source="scripted")], None)))


def test_a_partial_result_does_not_say_that_the_chosen_cases_ran(read):
    suite = {"case_filters": ["a"], "cases_found": 5}
    made = document(case("a", [unscored()], None), suite=suite, partial=True, partial_reason="cost_ceiling")
    assert "1 of 5 cases was to run" in read(made)


def test_a_hooks_traceback_keeps_its_indents():
    crashed = run(1, plugin_faults=[fault("hook_crashed", stderr="    x = a[0]\n        ^^^^\nIndexError\n")])
    assert "|     x = a[0]\n    |         ^^^^\n" in render(document(case("a", [crashed], None)), "table")
