import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalgate.engine.grading import run_passed, run_score
from evalgate.graders.registry import LlmGrader, RegexGrader, ToolUsedGrader
from evalgate.results.document import GraderResult
from evalgate.suite.model import MockServer, Rules
from tests.graders.support import Judge, case, evidence, grade_all, says

REPLY = RegexGrader(name="reply", pattern="done")
SKILL = ToolUsedGrader(name="skill", tool="Skill")
JUDGE = LlmGrader(name="judge", criteria="Good.")
CALLS = RegexGrader(name="calls", pattern="x", target="mock_calls")
SHADOW, STANDALONE = MockServer("a", (), (), plugin="p"), MockServer("b", (), ())

seeded = settings(derandomize=True, deadline=None, database=None)


def result(passed, weight=1, scored=True):
    return GraderResult(name="g", passed=passed, weight=weight, scored=scored)


weights = st.floats(min_value=1e-300, max_value=1e308)
results = st.lists(st.builds(result, st.booleans(), weights, st.booleans()), max_size=8)


def scored_by_arm(graded, **options):
    return [
        {result.name: result.scored for result in grade_all(graded, evidence(says("done")), arm=arm, **options)}
        for arm in ("with", "without")
    ]


@pytest.mark.parametrize(
    ("graded", "with_arm", "without_arm"),
    [
        (case(REPLY, SKILL), {"reply": True, "skill": False}, {"reply": True}),
        (case(SKILL), {"skill": True}, {"skill": True}),
        (case(JUDGE, REPLY.model_copy(update={"arm": "with-only"})), {"judge": True, "reply": False}, {"judge": True}),
        (case(REPLY, CALLS, mocks=(SHADOW,)), {"reply": True, "calls": False}, {"reply": True}),
    ],
)
def test_graders_that_need_the_plugin_are_shown_but_not_scored(graded, with_arm, without_arm):
    assert scored_by_arm(graded) == [with_arm, without_arm]


@pytest.mark.parametrize(
    "graded",
    [
        case(REPLY, SKILL.model_copy(update={"arm": "both"})),
        case(REPLY, SKILL, rules=Rules(two_arms=False)),
        case(REPLY, CALLS, mocks=(SHADOW, STANDALONE)),
    ],
)
def test_everything_is_scored(graded):
    assert scored_by_arm(graded) == [{grader.name: True for grader in graded.graders}] * 2


def test_free_only_skips_judges_without_failing_them():
    judge = Judge()
    results = grade_all(case(JUDGE, REPLY), evidence(says("done")), ask=judge, free_only=True)
    assert [(result.skipped, result.scored) for result in results] == [(True, False), (None, True)]
    assert (run_score(results), run_passed(results), judge.samples) == (1, True, [])


def test_free_only_scores_the_skill_check_when_nothing_else_is_left():
    assert scored_by_arm(case(JUDGE, SKILL), free_only=True) == [{"judge": False, "skill": True}] * 2


def test_a_run_with_only_skipped_graders_has_no_score():
    results = grade_all(case(JUDGE), evidence(), free_only=True)
    assert (run_score(results), run_passed(results)) == (None, False)


def test_decimal_weights_add_up_exactly():
    assert run_score([result(True, 0.7), result(True, 0.1), result(False, 0.2)]) == 0.8


@seeded
@given(results, st.randoms())
def test_a_score_is_a_share_that_ignores_order_and_unscored_graders(results, random):
    scored = [result for result in results if result.scored]
    random.shuffle(scored)
    assert run_score(results) == run_score(scored)
    assert 0 <= run_score(results) <= 1 if scored else run_score(results) is None
    if run_passed(results):
        assert run_score(results) == 1


@seeded
@given(results, weights)
def test_passing_one_more_grader_never_lowers_the_score(results, weight):
    assert run_score([*results, result(True, weight)]) >= run_score([*results, result(False, weight)])


@seeded
@given(st.lists(st.booleans(), min_size=1), weights)
def test_equal_weights_give_the_plain_share(verdicts, weight):
    assert run_score([result(passed, weight) for passed in verdicts]) == sum(verdicts) / len(verdicts)
