"""Cases without a baseline, such as those that only check that a skill fired, in a suite that has baselines."""

import pytest

from evalgate.reports.formats import render
from evalgate.results.document import GraderDefinition
from tests.reports.github_html import readable
from tests.verdict.documents import case, concluded, gates

FIRED = GraderDefinition(name="fired", type="tool_used", config={"tool": "Skill"})
QUIET = GraderDefinition(name="quiet", type="tool_used", config={"tool": "Skill", "input_match": "other", "max": 0})


@pytest.mark.parametrize("format", ["table", "comment", "html"])
def test_a_case_without_a_baseline_stays_out_of_the_mean_delta_and_says_so(format):
    result = concluded(case([1] * 3, [0.5] * 3), case([1] * 3, name="fires", graders=[FIRED], min_delta=0.3))
    assert result.aggregates.mean_delta == 0.5
    text = readable(result, format)
    assert "over 1 of 2 cases" in text
    assert "no baseline" in text
    assert "not checked" not in text


@pytest.mark.parametrize(
    ("graders", "score", "failed"),
    [([FIRED], 0, True), ([FIRED], 1, False), ([FIRED, QUIET], 0.5, True), ([FIRED, QUIET], 1, False)],
)
def test_the_minimum_delta_still_binds_a_case_that_only_checks_firing(graders, score, failed):
    result = concluded(case([score] * 3, graders=graders, threshold=0, min_delta=0.5))
    assert gates(result.cases[0]) == ["min_delta"] * failed
    assert result.cases[0].verdict.findings == []


def test_a_minimum_delta_that_cannot_be_checked_is_named_beside_the_verdict():
    comment = render(concluded(case([1] * 3, min_delta=0.5)), "comment")
    assert "The minimum Δ was not checked for <code>a</code>" in comment.partition("<details>")[0]


def test_losing_a_baseline_that_is_known_loosens_nothing():
    base = concluded(case([1] * 3, [0] * 3, graders=[FIRED], min_delta=0.5))
    assert concluded(case([1] * 3, graders=[FIRED], min_delta=0.5), base=base).cases[0].base.loosened == []
