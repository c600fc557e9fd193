"""A change that loosens the gates cannot pass without the headline saying so."""

import pytest

from evalgate.engine.grading import run_score
from evalgate.reports.overview import caveats, headline
from evalgate.reports.registry import FORMATS, render
from evalgate.results.document import GraderDefinition, GraderResult, PluginFault, Shard
from evalgate.results.storage import read_base, read_document, write_document
from evalgate.verdict.conclusion import conclude
from evalgate.verdict.merge import merge
from tests.reports.github_html import readable
from tests.verdict.documents import case, concluded, run

GOOD, BAD = [1] * 3, [0] * 3
UNGUARDED = [run(1, plugin_faults=[PluginFault(kind="hook_not_started", name="Stop")])] * 3


def grader(name, weight=1, type="regex", **config):
    return GraderDefinition(name=name, type=type, weight=weight, config={"pattern": name} | config)


EASY, HARD = grader("easy"), grader("hard")


def graded(*graders, failing=(), **fields):
    results = [
        GraderResult(
            name=each.name,
            weight=each.weight,
            passed=each.name not in failing,
            with_only="arm" in each.config,
            scored="arm" not in each.config,
        )
        for each in graders
    ]
    runs = [run(run_score(results), graders=results)] * 3
    return case(runs, graders=list(graders), fingerprint=repr(graders), **fields)


def against(before, after, **suite):
    return concluded(after, base=concluded(before), **suite)


@pytest.mark.parametrize(
    ("before", "after", "named"),
    [
        (case(GOOD), case(BAD, threshold=0), "threshold 0.8 → 0"),
        (case(GOOD, fingerprint="1"), case(BAD, threshold=0, fingerprint="2"), "threshold 0.8 → 0"),
        (case(GOOD, BAD, min_delta=0.5), case(GOOD, GOOD, min_delta=0), "min_delta 0.5 → 0"),
        (case(GOOD, BAD, min_delta=0.5), case(GOOD, GOOD), "min_delta 0.5 → off"),
        (
            case(GOOD, BAD, min_delta=0.5),
            case(GOOD, GOOD, min_delta=0.5, must_not_trigger=True),
            "must_not_trigger false → true",
        ),
        (case(GOOD), case(UNGUARDED, allow_hook_failures=True), "allow_hook_failures false → true"),
        (graded(EASY, HARD), graded(EASY, grader("hard", 0.1), failing=["hard"]), "grader `hard` weight 1 → 0.1"),
        (graded(EASY, HARD), graded(grader("easy", 9), HARD, failing=["hard"]), "grader `easy` weight 1 → 9"),
        (
            graded(EASY, HARD),
            graded(EASY, grader("hard", arm="with-only"), failing=["hard"]),
            "grader `hard` no longer scored",
        ),
        (
            graded(HARD),
            graded(HARD, grader("free", 9), failing=["hard"]),
            "grader `free` added, which lifts the score",
        ),
    ],
)
def test_a_pass_that_the_bases_gates_would_fail_says_so(before, after, named):
    result = against(before, after)
    assert (result.verdict.status, result.verdict.exit_code) == ("passed", 0)
    assert headline(result) == f"Passed only under loosened gates ({named}): 1 of 1 case"
    assert f"Loosened since the base: {named} in `a`." in caveats(result)
    assert "| ✅⚠️ | <code>a</code> |" in render(result, "comment")


@pytest.mark.parametrize(
    ("before", "after", "suite", "named"),
    [
        (graded(EASY, HARD), graded(EASY), {}, "grader `hard` removed"),
        (case(GOOD, BAD, min_delta=0.5), case(GOOD, min_delta=0.5), {}, "ablation with-without → none"),
        (case(GOOD, name="old"), case(GOOD), {}, "case `old` removed"),
        (case(GOOD), case(GOOD), {"free_only": True}, "free-only off → on"),
        (case(GOOD), case(GOOD), {"tag_filters": ["smoke"]}, "tag filter none → `smoke`"),
        # Confirmation runs might have met the old threshold.
        (case(GOOD), case([1, 1, 0], threshold=0.6), {"max_runs": 15}, "threshold 0.8 → 0.6"),
        (
            graded(grader("g", type="tool_used")),
            graded(grader("g", type="tool_used", min=0)),
            {},
            "grader `g` min 1 → 0",
        ),
        (
            graded(grader("g", type="tool_used", max=0)),
            graded(grader("g", type="tool_used", min=0, max=5)),
            {},
            "grader `g` max 0 → 5",
        ),
    ],
)
def test_what_can_no_longer_be_checked_is_in_the_headline_without_the_claim_that_it_would_fail(
    before, after, suite, named
):
    assert headline(against(before, after, **suite)) == f"Passed under loosened gates ({named}): 1 of 1 case"


def test_report_only_is_named_once_it_forgives_something():
    forgiven, sound = (against(case(GOOD), case(scores), report_only=True) for scores in (BAD, GOOD))
    assert headline(forgiven) == (
        "Failed (report only), but green only under loosened gates (report-only off → on): 1 of 1 case"
    )
    assert headline(sound) == "Passed: 1 of 1 case"


def test_a_regression_gate_that_was_turned_off_is_named():
    base = concluded(case(GOOD, threshold=0), fail_on_regression=True)
    assert "only under loosened gates (fail-on-regression on → off)" in headline(
        concluded(case(BAD, threshold=0), base=base)
    )
    assert headline(concluded(case(GOOD, threshold=0), base=base)) == "Passed: 1 of 1 case"


@pytest.mark.parametrize(
    ("before", "after", "verdict", "notice"),
    [
        (case(GOOD), case(GOOD, threshold=0.5), "Passed", "threshold 0.8 → 0.5"),
        (case(GOOD), case(BAD, threshold=0.5), "Failed", "threshold 0.8 → 0.5"),
        (case(GOOD, BAD), case(GOOD), "Passed", "ablation with-without → none"),
        (case(GOOD), case([1]), "Passed", "runs 3 → 1"),
        (graded(EASY, HARD), graded(EASY, grader("hard", 0.5)), "Passed", "weight 1 → 0.5"),
        (graded(HARD), graded(grader("hard", pattern=".")), "Passed", "1 grader edited since the base: `a/hard`"),
    ],
)
def test_a_change_that_decided_nothing_is_only_a_notice(before, after, verdict, notice):
    result = against(before, after)
    assert headline(result) == f"{verdict}: 1 of 1 case"
    assert notice in " ".join(caveats(result))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (case(GOOD), case(GOOD)),
        (case(GOOD), case(GOOD, BAD, threshold=1, min_delta=0.5)),
        (graded(EASY), graded(EASY, HARD)),
        (graded(EASY, HARD), graded(EASY, grader("renamed", pattern="hard"))),
        (graded(grader("easy", 2), grader("hard", 2)), graded(EASY, HARD)),
        (case(GOOD), case(GOOD).model_copy(update={"dir": "evals/group/a"})),
    ],
    ids=["same", "stricter", "grader added", "grader renamed", "weights scaled", "case moved"],
)
def test_nothing_is_said_where_nothing_was_loosened(before, after):
    assert "ened" not in (report := render(against(before, after), "comment"))
    assert "since the base" not in report


def test_gates_are_compared_where_scores_are_not():
    moved = case(BAD, threshold=0).model_copy(update={"dir": "evals/group/a"})
    result = concluded(moved, base=concluded(case(GOOD), case(GOOD, name="b")), model_override="opus")
    assert result.base.status == "not_comparable"
    assert "(threshold 0.8 → 0; case `b` removed)" in headline(result)


def test_an_edited_case_does_not_leave_the_regression_gate_in_silence():
    base = concluded(case(GOOD, threshold=0), case(GOOD, name="b"))
    edited = case(BAD, threshold=0, fingerprint="edited")
    result = concluded(edited, case(GOOD, name="b"), base=base, fail_on_regression=True)
    assert caveats(result) == ["`--fail-on-regression` did not check `a`: not comparable with the base."]


def test_another_suite_is_no_base_for_gates():
    assert headline(against(case(GOOD, name="b"), case(GOOD), path="other")) == "Passed: 1 of 1 case"


def test_a_case_that_lost_the_tag_that_selects_it_is_removed():
    base = concluded(case(GOOD), case(GOOD, name="b"), tag_filters=["ci"])
    assert concluded(case(GOOD), base=base, tag_filters=["ci"]).base.removed_cases == ["b"]


def test_a_grader_that_was_never_scored_is_not_loosened_in_a_stored_base(tmp_path):
    shown_only = grader("hard", arm="with-only")
    write_document(concluded(graded(EASY, shown_only)), tmp_path / "base.json")
    result = concluded(graded(EASY, shown_only, failing=["hard"]), base=read_base(tmp_path / "base.json"))
    assert result.cases[0].base.loosened == []


@pytest.mark.parametrize("format", FORMATS)
def test_it_survives_saving_and_merging_without_the_base(format, tmp_path):
    base = concluded(*(case(GOOD, name=name) for name in ("a", "b", "gone")), fail_on_regression=True)
    shards = []
    for index, name in enumerate("ab", 1):
        shard = concluded(case(BAD, name=name, threshold=0), base=base, shard=Shard(index=index, total=2))
        assert shard.base.removed_cases == []
        write_document(shard, tmp_path / name)
        shards.append(read_document(tmp_path / name))
    merged = merge(shards, None)
    assert merged == merge(shards, base)
    conclude(merged, None)
    write_document(merged, tmp_path / "merged")
    text = readable(read_document(tmp_path / "merged"), format)
    named = "fail-on-regression on → off; threshold 0.8 → 0; case gone removed"
    assert f"Passed only under loosened gates ({named})" in text
    assert "threshold 0.8 → 0 in a and b" in text


def test_many_loosenings_leave_the_headline_short_and_the_comment_whole():
    before = [graded(EASY, grader(f"grader-{number}"), name=f"case-{number}") for number in range(500)]
    result = concluded(*(graded(EASY, name=each.name) for each in before), base=concluded(*before))
    assert "; 496 more)" in headline(result)
    assert "480 more loosened gates" in (comment := render(result, "comment"))
    assert comment.startswith("### ⚠️ Passed under") and len(comment) < 65_536
