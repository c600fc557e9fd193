"""Routing's figures, gates and reports, from runs that are made up."""

import re
from itertools import product

import pytest

from evalgate.reports.registry import FORMATS, render
from evalgate.results.document import QueryResult, ResultDocument, Routing, Run, Shard, SkillRouting, SuiteInfo
from evalgate.verdict.conclusion import conclude
from evalgate.verdict.merge import merge
from evalgate.verdict.routing import further_runs
from evalgate.verdict.trend import extend_history
from tests.verdict import documents


def query(prompt, skill, *takers):
    """Each taker is one run's choice."""
    runs = [Run(score=int(one == skill), passed=one == skill, skills_chosen=[one] if one else []) for one in takers]
    return QueryResult(prompt=prompt, dir=prompt, skill=skill, runs=runs, file="evals/routing.yaml", line=2)


def several(number, skill, taker, start=0):
    return [
        query(f"{skill} {index}", skill, *[taker] * (1 + (taker != skill))) for index in range(start, start + number)
    ]


def concluded(queries, base=None, bar=1.0, whole=None, **suite):
    whole = whole or queries
    skills = [
        SkillRouting(
            name=name, queries_found=sum(one.skill == name for one in whole), min_precision=bar, min_recall=bar
        )
        for name in ("p:a", "p:b")
    ]
    routing = Routing(queries=queries, skills=skills, queries_found=len(whole))
    document = ResultDocument(suite=SuiteInfo(**suite), routing=routing)
    conclude(document, base)
    return document


def gates(document):
    return [failure.gate for failure in document.verdict.failures]


def test_a_miss_is_confirmed_and_a_tie_is_broken():
    runs = [verdicts for size in range(4) for verdicts in product((True, False), repeat=size)]
    assert {verdicts for verdicts in runs if further_runs(verdicts)} == {(), (False,), (True, False), (False, True)}


def test_precision_and_recall_count_each_query_once_by_its_majority():
    queries = [*several(2, "p:a", "p:a"), query("slip", "p:a", None, "p:a", "p:a"), query("lost", "p:a", "p:b", "p:b")]
    document = concluded([*queries, *several(1, "p:b", "p:b"), query("near miss", None, "p:b", None, "p:b")])
    a, b = document.routing.skills
    assert [(one.right, one.total) for one in (a.precision, a.recall, b.precision, b.recall)] == [
        (3, 3),
        (3, 4),
        (1, 3),
        (1, 1),
    ]
    assert (a.recall.interval.low, a.recall.interval.high) == pytest.approx((0.219, 0.987), abs=0.001)
    assert (gates(document), document.verdict.exit_code) == (["recall", "precision"], 1)


def test_one_stray_choice_does_not_count_against_a_skill():
    assert gates(concluded([query("lost", "p:a", "p:b", None)])) == ["recall"]


@pytest.mark.parametrize(("options", "code"), [({"bar": 0.75}, 0), ({"bar": 0.76}, 1), ({"report_only": True}, 0)])
def test_the_gates_decide_the_exit_code(options, code):
    assert concluded([*several(3, "p:a", "p:a"), query("lost", "p:a", None, None)], **options).verdict.exit_code == code


@pytest.mark.parametrize(
    ("bar", "headline"), [(0.75, "Passed: 3 of 4 routing queries\n"), (1, "Failed: 1 of 4 routing queries missed\n")]
)
def test_the_headline_counts_what_agrees_with_the_verdict(bar, headline):
    assert headline in render(
        concluded([*several(3, "p:a", "p:a"), query("lost", "p:a", None, None)], bar=bar), "table"
    )


def test_an_unscored_run_is_no_miss():
    broken = QueryResult(
        prompt="x", dir="x", skill="p:a", runs=[Run(status="unscored", unscored_reason="provider_error")]
    )
    document = concluded([broken, *several(1, "p:a", "p:a")])
    assert (document.verdict.exit_code, gates(document), document.routing.skills[0].recall.value) == (2, [], 1)


@pytest.mark.parametrize(("bar", "codes", "merged"), [(0.7, [0, 0], 0), (0.8, [0, 0], 1), (0.9, [1, 1], 1)])
def test_a_shard_fails_only_what_the_whole_must_fail(bar, codes, merged):
    whole = [*several(2, "p:a", None), *several(6, "p:a", "p:a", start=2)]
    shards = [concluded(whole[i::2], bar=bar, whole=whole, shard=Shard(index=i + 1, total=2)) for i in (0, 1)]
    assert [shard.verdict.exit_code for shard in shards] == codes
    assert merge(shards, None).verdict.exit_code == merged


@pytest.mark.parametrize(("lost", "status"), [(0, "unchanged"), (4, "within_noise"), (5, "regressed")])
def test_lost_queries_are_a_regression_once_chance_cannot_explain_them(lost, status):
    base = concluded(several(10, "p:a", "p:a"), bar=0)
    now = [*several(lost, "p:a", None), *several(10 - lost, "p:a", "p:a", start=lost)]
    document = concluded(now, base, bar=0, fail_on_regression=True)
    assert "ot comparable" not in render(document, "table")
    assert (document.routing.change.status, document.verdict.exit_code) == (status, int(status == "regressed"))


def test_one_skill_cannot_hide_its_fall_behind_anothers_gain():
    base = concluded([*several(7, "p:a", "p:a"), *several(7, "p:b", None)], bar=0)
    now = concluded([*several(7, "p:a", "p:b"), *several(7, "p:b", "p:b")], base, bar=0)
    assert now.routing.change.status == "regressed"


def test_lower_gates_fewer_queries_and_another_model_are_named():
    base = concluded(several(3, "p:a", "p:a"))
    text = render(concluded(several(2, "p:a", "p:a"), base, bar=0.5, model_override="opus"), "table")
    for words in ("min_recall of `p:a` 1 → 0.5", "routing queries 3 → 2", "The base differs in model"):
        assert words in text


@pytest.mark.parametrize("format", FORMATS)
def test_every_report_names_the_missed_query_as_text(format):
    text = render(concluded([query("Lost <script>\n::error::@all", "p:a", "p:b", "p:b")]), format)
    assert "Lost" in text
    assert "taken by" in text
    assert "\n::error::@" not in text
    assert "Lost <script>" not in text or format in ("table", "annotations")


def test_the_page_shows_who_took_whose_prompts():
    page = render(concluded([*several(3, "p:a", "p:a"), *several(2, "p:a", "p:b", start=3)]), "html")
    assert '<th scope="row">a</th><td class="passed">3</td><td class="failed">✕ 2</td>' in page


def test_a_comment_on_many_misses_fits():
    many = [query(f"{index} {'x' * 500}", "p:a", None, None) for index in range(2000)]
    comment = render(concluded(many), "comment")
    assert len(comment) < 65_536
    assert "more, in the full report" in comment


@pytest.mark.parametrize(("lost", "answer"), [(0, "same"), (1, "undecided"), (8, "worse")])
def test_a_suite_of_queries_alone_gets_an_answer(lost, answer):
    base = concluded(several(8, "a", "a"))
    document = concluded([*several(lost, "a", "b"), *several(8 - lost, "a", "a", lost)], base, bar=0)
    assert document.base.answer == answer
    assert all(render(document, name) for name in FORMATS)


@pytest.mark.parametrize(
    ("taker", "answer"),
    [
        ("p:a", "The same as the base. No routing query was lost or gained."),
        (None, "Undecided against the base. Routing lost 1 query and gained 0, which decides nothing."),
    ],
)
def test_the_answer_for_queries_alone_speaks_of_queries_and_not_of_a_margin(taker, answer):
    base = concluded(several(1, "p:a", "p:a"))
    assert answer in render(concluded(several(1, "p:a", taker), base), "table").splitlines()


@pytest.mark.parametrize("format", ["table", "comment", "html"])
def test_queries_on_several_models_get_no_table_of_cases_and_each_failure_names_its_model(format):
    first, other = (concluded(several(1, "p:a", None), model_override=model) for model in ("opus", "haiku"))
    first.other_models = [other]
    conclude(first, None)
    report = render(first, format)
    assert "All cases" not in report
    assert re.findall(r"On (?:`|<code>)(\w+)\S*: Recall", report) == ["opus", "haiku"]


def test_an_error_of_the_provider_is_quoted_once():
    refused = Run(status="unscored", unscored_reason="provider_error", error="400: the prompt is too long")
    queries = [QueryResult(prompt=name, dir=name, skill="p:a", runs=[refused]) for name in "ab"]
    assert render(concluded(queries), "comment").count("the prompt is too long") == 1


def test_queries_alone_have_a_trend_of_their_own(tmp_path):
    def add(day, result):
        result.started_at = f"2027-01-0{day}T00:00:00Z"
        extend_history(result, tmp_path / "history.json")
        return [(point.score, point.cases_changed) for point in result.trend]

    assert add(1, documents.concluded(documents.case([1]))) == [(1, None)]
    assert add(2, concluded(several(1, "p:a", None))) == [(0, None)]
    result = concluded([*several(1, "p:a", None), *several(3, "p:b", "p:b")])
    assert add(3, result) == [(0, None), (0.75, True)]
    assert all("Share of routing queries that passed" in render(result, format) for format in ("summary", "html"))
