import pytest

from evalgate.errors import UserError
from evalgate.suite.model import Rules
from tests.suite.support import assert_one, found


@pytest.fixture
def cases(plugin):
    plugin.case("evals/ab", "tags: [smoke]")
    plugin.case("evals/ac", "tags: [slow, smoke]")
    plugin.case("evals/z", "name: x/[y]")
    return plugin


def names(suite):
    return [case.name for case in suite.cases]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"case": ("a?",)}, ["ab", "ac"]),
        ({"case": ("x*", "ab")}, ["ab", "x/[y]"]),
        ({"case": ("x/[y]",)}, ["x/[y]"]),
        ({"tag": ("slow", "smoke")}, ["ab", "ac"]),
        ({"case": ("a*",), "tag": ("slow",)}, ["ac"]),
    ],
)
def test_filters(cases, settings, expected):
    suite = cases.load(**settings)
    assert (names(suite), suite.cases_found, found(suite, "error")) == (expected, 3, [])


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"case": ("ab", "AC")}, "Did you mean `ac`?"),
        ({"case": ("z",)}, "matches no case"),
        ({"tag": ("slow,smoke",)}, "Commas"),
        ({"case": ("ab",), "tag": ("slow",)}, "both"),
    ],
)
def test_an_unmatched_filter_selects_nothing(cases, settings, said):
    suite = cases.load(**settings)
    assert suite.cases == ()
    assert_one(suite, "error", said)


@pytest.mark.parametrize("fault", ["bogus: 1", "a: b: c"])
def test_a_broken_case_counts_only_inside_the_filter(cases, fault):
    cases.case("evals/broken", f"name: other\ntags: [slow]\n{fault}")
    assert found(cases.load(case=("ab",)), "error") == found(cases.load(tag=("smoke",)), "error") == []
    assert_one(cases.load(tag=("slow",)), "error", "evals/broken")
    assert_one(cases.load(case=("other",)), "error", "evals/broken")


def test_accents_match_however_they_are_stored(plugin):
    plugin.case("evals/cafe\u0301")
    assert plugin.only_case(case=("caf\u00e9",)).dir == "evals/cafe\u0301"


def test_every_shard_reports_load_errors_and_an_empty_one_is_fine(cases):
    assert found(cases.load(shard=(4, 4)), "error") == []
    cases.case("evals/ad", "bogus: 1")
    shards = [cases.load(shard=(index, 4)) for index in range(1, 5)]
    assert [names(shard) for shard in shards] == [["ab"], ["ac"], ["x/[y]"], []]
    assert all(len(found(shard, "error")) == 1 for shard in shards)


RULES = """\
min_delta: 0.2
rules:
  - tag: smoke
    threshold: 0.5
    ablation: none
  - case: [ac]
    tag: slow
    ablation: with-without
    min_delta: null
    must_not_trigger: yes
"""


def test_rules_lie_on_the_settings_and_later_ones_win(cases):
    cases.write("evals/evalgate.yaml", RULES)
    suite = cases.load(threshold=0.8, min_delta=0.1)
    assert [case.rules for case in suite.cases] == [Rules(0.5, 0.2, False), Rules(0.5, None), Rules(0.8, 0.2)]
    assert [case.must_not_trigger for case in suite.cases] == [False, True, False]
    assert found(suite, "note") == found(cases.load(case=("x*",)), "warning") == []


def test_a_rule_cannot_undo_ablation_none(cases):
    cases.write("evals/evalgate.yaml", RULES)
    assert not any(case.rules.two_arms for case in cases.load(ablation="none").cases)


def test_the_operators_rules_replace_the_suites(cases):
    cases.write("evals/evalgate.yaml", RULES)
    suite = cases.load(rules=cases.write("../base.yaml", "threshold: 0.9"))
    assert {case.rules for case in suite.cases} == {Rules(0.9)}
    with pytest.raises(UserError, match="--rules"):
        cases.load(rules=cases.root / "absent.yaml")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("allow_tools: [Bash]", "A suite cannot set this"),
        ("rules: [{case: ab, allow-hosts: [a.com]}]", "A suite cannot set this"),
        ("treshold: 0.5", "Did you mean `threshold`?"),
        ("threshold: 80", "at most 1"),
        ("threshold: .nan", "`threshold` cannot be"),
        ("rules: [{threshold: 0}]", "names no cases"),
        ("rules: {case: ab}", "a list"),
    ],
)
def test_faulty_rules_stop_every_case(cases, text, said):
    cases.write("evals/evalgate.yaml", text)
    suite = cases.load()
    assert suite.cases == ()
    assert_one(suite, "error", "evalgate.yaml:1", said)


def test_a_rule_that_matches_nothing_is_named(cases):
    cases.write("evals/evalgate.yaml", "rules:\n  - {tag: smoek, threshold: 0.5}")
    assert_one(cases.load(), "warning", "evalgate.yaml:2", "Did you mean `smoke`?")


def test_hook_failures_are_allowed_for_a_suite_or_by_rule(plugin):
    plugin.case("evals/a")
    plugin.case("evals/b")
    assert [case.rules.allow_hook_failures for case in plugin.load().cases] == [False, False]
    plugin.write("evals/evalgate.yaml", "allow_hook_failures: true\nrules: [{case: b, allow_hook_failures: false}]")
    assert [case.rules.allow_hook_failures for case in plugin.load().cases] == [True, False]
