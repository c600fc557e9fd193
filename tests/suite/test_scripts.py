"""The `user` and `agent` sections of case.yaml."""

import pytest

from tests.suite.support import Tree, assert_one, grader


@pytest.fixture
def plugin(tmp_path):
    tree = Tree(tmp_path)
    tree.plugin(".", "demo")
    return tree


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("user: {answer: {a: b}}", "Did you mean `answers`?"),
        ("user: Be brief.", "must be a mapping"),
        ("user: {answers: {'(': b}}", "not a JavaScript regex"),
        ("user: {answers: {a: ''}}", "answer is empty"),
        ("user: {plan: aprove}", "Did you mean `approve`?"),
        ("user: {replies: ['']}", "reply is empty"),
        (f"user: {{replies: {['a'] * 51}}}", "over 50 replies"),
        ("user: {max_replies: 2}", "limits a persona"),
        ("agent: {steps: []}", "Write 1 to 100"),
        ("agent: {steps: [{tool: Read, inputs: {}}]}", "Did you mean `input`?"),
        ("agent: {steps: [{tool: Read, say: Hello}]}", "either a `tool`"),
        ("agent: {steps: [{say: Hello}]}\nuser: {persona: Anyone}", "cannot react to a persona"),
    ],
)
def test_a_mistake_is_named(plugin, text, said):
    plugin.case(yaml=text)
    assert_one(plugin.load(), "error", "case.yaml", said)


def test_a_turn_that_cannot_come_is_an_error(plugin):
    plugin.case(
        yaml="user: {replies: More please.}", grader=grader("type: regex\ntarget: {source: reply, turn: 3}", "a")
    )
    assert_one(plugin.load(), "error", "turn 3, of at most 2")


def test_an_answer_that_yaml_reads_as_another_type_stays_as_typed(plugin):
    plugin.case(yaml="user:\n  answers:\n    404: 1.10\n    sure: true\n    really: No\n")
    assert plugin.only_case().user.answers == {"404": "1.10", "sure": "true", "really": "No"}


def test_a_scripted_case_has_one_run_and_one_arm_and_is_noted_for_the_peer(plugin):
    plugin.case(yaml="agent: {steps: [{say: hello}]}", prompt="")
    suite = plugin.load(runs=5, ablation="with-without", min_delta=0.2)
    [case] = suite.cases
    assert (case.runs, case.rules.two_arms, case.rules.min_delta) == (1, False, None)
    assert any("ignores `agent`" in problem.message for problem in suite.problems)


def test_a_plain_number_is_an_answer_and_no_matter_for_the_peer(plugin):
    plugin.case(yaml="user: {answers: {version: 3.10}}\n")
    suite = plugin.load()
    assert suite.cases[0].user.answers == {"version": "3.10"}
    assert not [problem for problem in suite.problems if "would refuse" in problem.message]
