"""Cases without a baseline, such as those that only check that a skill fired, in a suite that has baselines."""

import pytest

from evalgate.reports.registry import render
from evalgate.results.document import GraderDefinition
from tests.reports.github_html import readable
from tests.verdict.documents import case, concluded

FIRED = GraderDefinition(name="fired", type="tool_used", config={"tool": "Skill"})


@pytest.mark.parametrize("format", ["table", "comment", "html"])
def test_a_case_without_a_baseline_stays_out_of_the_mean_delta_and_says_so(format):
    result = concluded(case([1] * 3, [0.5] * 3), case([1] * 3, name="fires", graders=[FIRED]))
    assert result.aggregates.mean_delta == 0.5
    text = readable(result, format)
    assert "over 1 of 2 cases" in text
    assert "no baseline" in text


def test_a_minimum_delta_that_cannot_be_checked_is_named_beside_the_verdict():
    comment = render(concluded(case([1] * 3, min_delta=0.5)), "comment")
    assert "The minimum Δ was not checked for <code>a</code>" in comment.partition("<details>")[0]


@pytest.mark.parametrize(("threshold", "loosened"), [(0.5, []), (0, ["min_delta", "ablation"])])
def test_a_known_baseline_loosens_nothing_while_the_threshold_holds_the_minimum_delta(threshold, loosened):
    base = concluded(case([1] * 3, [0] * 3, graders=[FIRED], threshold=0, min_delta=0.5))
    result = concluded(case([1] * 3, graders=[FIRED], threshold=threshold), base=base)
    assert [each.what for each in result.cases[0].base.loosened] == loosened
