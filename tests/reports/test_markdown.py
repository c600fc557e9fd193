import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalgate.reports import gfm
from evalgate.reports.links import Links
from evalgate.reports.registry import render
from evalgate.results.document import ProblemInfo
from tests.reports.documents import HOSTILE, REASON, case, document, run, runs, unscored, varied, with_every_string
from tests.reports.github_html import parse

BLOB = "https://github.test/o/r/blob/abc"
LINKS = Links("https://github.test/o/r/actions/runs/1/artifacts/2", "https://github.test/o/r/actions/runs/1", BLOB)
# What GitHub turns into a mention, a reference or an image after it has parsed the Markdown.
LINKED_LATER = re.compile(r"@\w|#\d|GH-\d|:[a-z]+:")


def rows_by_case(markdown):
    heading, *rows = parse(markdown).rows
    return {row[1]: dict(zip(heading, row, strict=True)) for row in rows if row != heading}


def test_the_comment_leads_with_what_decides_a_merge():
    heading, failure, answer, figures, *_ = filter(None, parse(render(varied(), "comment")).text.splitlines())
    assert heading == "❌ Failed: 1 of 5 cases · notes"
    assert failure == "❌ broken: Score 0.00 is below 0.8, the threshold. The base scored 1.00."
    assert answer == "Worse than the base. broken regressed. Per run: cost ±0%, turns ±0%."
    assert re.fullmatch(r"Score 0\.73 · From base -0\.33 \(.*\) · Mean Δ \+0\.40 \(.*\) · Spent \$1\.80", figures)


def test_rows_come_worst_first_with_each_arm_and_the_base():
    rows = rows_by_case(render(varied(), "comment"))
    assert list(rows) == ["broken", "slow", "borderline", "stays-quiet", "helps"]
    assert rows["borderline"] == {
        "": "✅",
        "Case": "borderline",
        "With": "0.67, confirmed 8 of 9 $0.04, 3 turns",
        "Without": "0.33 $0.04, 1 turn",
        "Δ": "+0.33 within noise",
        "From base": "-0.33 within noise",
        "Notes": "unstable: 2/3 planned runs passed",
    }
    assert rows["helps"]["Δ"] == "+1.00 clear"
    assert rows["stays-quiet"]["From base"] == "new"
    assert rows["stays-quiet"]["Notes"] == ""


def test_a_pass_on_a_timeout_is_not_clean_and_is_never_folded_away():
    slow = case("slow", (1, 1, run(1, limit_hit="timeout")))
    unfolded = render(document(*(case(f"fine-{n}") for n in range(20)), slow), "comment").partition("<details>")[0]
    assert [(row[""], row["Case"], row["Notes"]) for row in rows_by_case(unfolded).values()] == [
        ("✅⚠️", "slow", "timed out 1/3")
    ]


def test_one_arm_has_no_delta():
    comment = render(document(case("a", (1, 1, 0), None)), "comment")
    assert rows_by_case(comment)["a"]["Pass rate"] == "67%"
    assert "Δ" not in comment


def test_a_failure_folds_its_reasons_its_graders_file_and_its_command():
    comment = render(varied(), "comment", LINKS)
    fold = parse(re.search("<details>.*?</details>", comment, re.DOTALL)[0])
    assert "quality failed 3 of 3 runs" in fold.text
    assert fold.text.count(REASON) == 1
    assert "evalgate run ./plugins/notes --case broken --threshold 0.8 --max-cost-usd 20\n" in fold.text
    assert fold.links == [f"{BLOB}/plugins/notes/evals/broken/case.yaml?plain=1#L9"]
    assert parse(comment).links[-2:] == [LINKS.artifact_url, LINKS.run_url]


def test_only_the_votes_against_are_given_as_reasons():
    split = run(0)
    split.graders[0].judge_votes, split.graders[0].judge_reasons = [True, False, False], ["Fine.", "Thin.", "Wrong."]
    comment = render(document(case("a", [split])), "comment")
    assert re.findall("Judge: (.*)", comment) == ["Thin.", "Wrong."]


def test_cases_in_which_nothing_ran_get_no_fold():
    comment = render(document(case("a", [unscored("cost_ceiling")] * 3, None)), "comment")
    assert "<details>" not in comment
    assert "Too long" not in comment


def test_only_the_summary_has_the_trend():
    assert ["2026-12-25", "abc0025", "0.73", "+0.43"] in [row[:4] for row in parse(render(varied(), "summary")).rows]
    assert "Trend" not in render(varied(), "comment")


@pytest.fixture(scope="module")
def crowded():
    """1,000 cases, the last 300 failing at length."""
    made = document(case("fine"), case("bad", runs([0, 0, 0], reason="🎉👩‍👩‍👧 " * 500)))
    fine, bad = made.cases
    made.cases = [(fine if n < 700 else bad).model_copy(update={"name": f"🎉-{n}"}) for n in range(1000)]
    return made


def test_a_crowded_comment_fits_with_failures_first(crowded):
    comment = render(crowded, "comment", LINKS)
    assert 55_000 < len(comment.encode("utf-16-le")) / 2 <= 64_536
    page = parse(comment)
    failing = [row for row in page.rows if row[0] == "❌"]
    assert page.rows[1 : len(failing) + 1] == failing
    assert len(failing) > 150
    assert "Judge: 🎉" in page.text
    assert f"{1000 - len(failing)} more cases" in page.text
    assert comment.count("<details>") == comment.count("</details>")
    assert LINKS.artifact_url in page.links


def test_the_summary_has_room_for_every_case(crowded):
    summary = render(crowded, "summary", LINKS)
    assert len(summary.encode()) <= 1024 * 1024 - 1000
    assert summary.count("| <code>🎉-") == 1000
    assert "Too long" not in summary


@pytest.mark.parametrize("unit", ["$", "🎉", "\u202e", "`a`"])
def test_reports_fit_when_every_string_is_long_and_grows_by_escaping(unit):
    made = with_every_string(unit * 700)
    made.cases *= 40
    made.problems *= 100
    made.verdict.failures *= 100
    assert len(render(made, "comment", LINKS).encode("utf-16-le")) / 2 <= 64_536
    assert len(render(made, "summary", LINKS).encode()) <= 1024 * 1024 - 1000


def test_a_flood_of_load_errors_leaves_room_for_the_failing_case():
    errors = [ProblemInfo(severity="error", message="Bad key. " * 20, file=f"evals/{n}/case.yaml") for n in range(900)]
    page = parse(render(document(case("a", (0, 0, 0)), problems=errors), "comment"))
    assert re.search(r"… and \d+ more", page.text)
    assert REASON in page.text


def structure(page):
    return [tag for tag in page.tags if tag not in ("code", "span", "a", "pre")]


@pytest.mark.parametrize("text", HOSTILE)
def test_no_text_changes_the_structure_links_out_or_mentions(text):
    summary = render(with_every_string(text), "summary", LINKS)
    page = parse(summary)
    assert structure(page) == structure(parse(render(with_every_string("x"), "summary", LINKS)))
    assert page.attributes <= {"href", "align", "class"}
    assert all(link.startswith(f"{BLOB}/") and "/../" not in link for link in page.links[:-2])
    assert not LINKED_LATER.search(page.prose)
    assert "<!--" not in summary


PIECES = [*"\\|`*_[]()<>&#@:$~!-+=.;/ \n\t1aé", "www.", "http://", "a.com", "&amp;", "<b>", "---", "```"]


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join).filter(str.strip))
def test_escaped_text_reads_as_it_was_written_wherever_it_stands(text):
    written = " ".join(text.split())
    for place, tags in [
        ("- {}", ["ul", "li"]),
        ("> {}", ["blockquote", "p"]),
        ("| {} |\n|-|", ["table", "thead", "tr", "th"]),
        ("<details><summary>{}</summary></details>", ["details", "summary"]),
    ]:
        for escaped in (gfm.text(text), gfm.code(text)):
            page = parse(place.format(escaped))
            assert [tag for tag in page.tags if tag not in ("code", "span")] == tags
            assert visible(page.text) == visible(written)


def visible(text):
    # Backticks around code become its tags, and a leading "::" is parted by a space.
    return re.sub(r"[\u200b`\s]", "", text)


def test_an_undecided_answer_says_that_the_scores_are_equal_and_leaves_out_an_unchanged_cost():
    answer = parse(render(document(case("a"), against=document(case("a"))), "comment")).text.splitlines()[1]
    assert answer.endswith("Every score equals the base's, but it takes more runs to rule out a change of 0.2.")
