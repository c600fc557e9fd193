"""report.html, in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from evalgate.reports import page_cases
from evalgate.reports.links import Links, links_to_results
from evalgate.reports.registry import render
from evalgate.results.document import (
    Arms,
    FileChange,
    GraderDefinition,
    GraderResult,
    QueryResult,
    Routing,
    SkillRouting,
    Step,
)
from evalgate.verdict.conclusion import conclude
from tests.reports.documents import HOSTILE, REASON, case, document, run, runs, varied, with_every_string
from tests.reports.github_html import Page

PHONE = {"width": 320, "height": 640}
TRACEBACK = 'Traceback (most recent call last):\n  File "/pkg/__init__.py", line 3\n    import yaml\nImportError: yaml'


@pytest.fixture(scope="module")
def browser():
    chromium = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not chromium:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a document's report. The test fails if it asks for anything else or logs an error, as a CSP breach does."""
    file = tmp_path / "report.html"
    requests, errors, pages = [], [], []

    def open_report(made, address="", **options):
        file.write_text(render(made, "html", Links(results_folder=".")), encoding="utf-8")
        page = browser.new_page(**options)
        pages.append(page)
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", errors.append)
        page.goto(file.as_uri() + address)
        return page

    yield open_report
    for page in pages:
        page.close()
    assert set(requests) == {file.as_uri()}
    assert errors == []


def names(page):
    return page.locator(".case:visible .name b")


def open_everything(page):
    page.evaluate("document.querySelectorAll('details').forEach((each) => { each.open = true })")
    page.wait_for_selector(".pickers")
    page.evaluate("document.querySelectorAll('.run').forEach((each) => { each.hidden = false })")


def shown_runs(page):
    return page.locator(".run:visible").evaluate_all("(all) => all.map((each) => each.dataset.run)")


def with_reply(text, **fields):
    return document(case("a", [run(0, transcript=[Step(kind="text", text=text)], **fields)], None))


def test_one_click_explains_a_failure_with_both_arms_side_by_side(show):
    page = show(varied())
    expect(page.locator("h1")).to_have_text("Failed: 1 of 5 cases")
    page.locator(".case > summary").first.click()
    first = page.locator(".case").first
    for words in (REASON, "Write the release notes for 2.0.0.", "Lists every change.", "command: git log", "NOTES.md"):
        expect(first.get_by_text(words).first).to_be_visible()
    left, right = (each.bounding_box() for each in first.locator(".transcript:visible").all())
    assert left["y"] == right["y"]
    assert left["x"] + left["width"] < right["x"]
    first.get_by_text("Evidence").first.click()
    expect(first.locator(".verdicts pre").first).to_contain_text("Added exports", use_inner_text=True)


def test_the_plot_puts_each_delta_and_its_interval_on_the_axis(show):
    made = varied()
    plot = show(made).locator(".case .whisker").first
    means = next(each for each in made.cases if each.name == "broken").aggregates
    frame, dot = plot.bounding_box(), plot.locator("circle").bounding_box()
    ends = plot.locator(".range").evaluate("(line) => [line.x1.baseVal.value, line.x2.baseVal.value]")
    drawn = [2 * x / frame["width"] - 1 for x in (dot["x"] + dot["width"] / 2 - frame["x"], *ends)]
    assert drawn == pytest.approx([means.delta, means.delta_interval.low, means.delta_interval.high], abs=0.01)


def test_filters_combine_work_by_keyboard_and_are_in_the_address(show):
    page = show(varied())
    for key in ("Tab", "Tab", "ArrowRight"):
        page.keyboard.press(key)
    expect(names(page)).to_have_text(["broken"])
    assert page.url.endswith("#status=failed")
    page.keyboard.press("ArrowLeft")
    page.get_by_label("Tag").select_option("two words")
    expect(names(page)).to_have_text(["helps"])
    page.keyboard.press("/")
    page.keyboard.type("TIMED out\n")
    expect(page.get_by_text("No case matches")).to_be_visible()
    assert page.url.endswith("#tag=two+words&q=TIMED+out")
    page.get_by_label("Tag").select_option("")
    page.reload()
    expect(names(page)).to_have_text(["slow"])
    for key in ("/", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".case:visible .command")).to_be_visible()
    assert page.url.endswith("#case=slow&q=TIMED+out")


def test_search_finds_graders_prompts_tags_and_files(show):
    edit = run(1, changes=[FileChange(path="src/Invoice.py", kind="deleted")])
    grader = GraderDefinition(name="polite", type="llm", config={"criteria": "No sarcasm."})
    page = show(
        document(
            case("a", graders=[grader]),
            case("b", prompt_markdown="Tidy the\nkitchen."),
            case("c", tags=["nightly"]),
            case("d", [edit]),
        )
    )
    found = {"polite": "a", "sarcasm": "a", "kitchen tidy": "b", "nightly": "c", "invoice.PY": "d", "b/prompt.md": "b"}
    for words, name in found.items():
        page.get_by_role("searchbox").fill(words)
        expect(names(page)).to_have_text([name])


def test_the_lead_and_a_graders_tally_lead_to_the_failed_run_by_keyboard(show):
    page = show(varied())
    for key in ("Tab", "Enter", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    assert page.url.endswith("#case=broken&run=with-2")
    expect(page.locator(".run.marked")).to_be_focused()
    assert shown_runs(page) == ["with-2", "without-1"]
    page.go_back()
    expect(page.locator(".marked .name b")).to_have_text("broken")
    expect(page.locator(".run.marked")).to_have_count(0)


def test_a_link_opens_and_marks_a_run_far_down_whatever_its_case_is_called(show):
    name = "50% off & 日本+#1"
    made = document(*(case(f"c{number}", [1], None) for number in range(60)), case(name), case("c0", dir="other"))
    address = "#case=50%25%20off%20%26%20%E6%97%A5%E6%9C%AC%2B%231&run=without-3"
    page = show(made, f"{address}&status=passed&q=c1")
    expect(page.locator(".run.marked h4")).to_contain_text("Run 3 without the plugin")
    expect(page.locator(".run.marked h4")).to_be_in_viewport()
    expect(page.locator(".case.marked .name b")).to_have_text(name)
    assert page.locator(".run.marked h4 a").get_attribute("href") == address
    # The other cases beyond the first fifty are not built until they are opened.
    assert page.locator(".body").count() == 51
    ids = page.locator("[id]").evaluate_all("(all) => all.map((each) => each.id)")
    assert len(ids) == len(set(ids))
    page.evaluate("location.hash = 'case=gone'")
    expect(page.get_by_role("status")).to_have_text("This report has no case named gone.")


def test_an_unstable_case_opens_on_its_worst_and_best_runs_and_any_two_can_be_chosen(show):
    planned = [run(0, score=0.5), run(0, score=0.6), run(0, score=0.25)]
    page = show(document(case("a", planned, confirmation_runs=Arms(with_=runs([1])))), "#case=a")
    assert shown_runs(page) == ["with-3", "with-4"]
    page.get_by_label("Beside").select_option("without-2")
    page.get_by_label("Show", exact=True).select_option("without-3")
    page.reload()
    assert shown_runs(page) == ["without-3", "without-2"]
    page.get_by_label("Beside").select_option("without-3")
    assert shown_runs(page) == ["without-2", "without-3"]
    page.get_by_label("Beside").select_option("nothing")
    assert shown_runs(page) == ["without-2"]
    assert page.url.endswith("#case=a&run=without-2&vs=none")


def test_a_case_opens_beside_the_version_that_it_ran_against_unless_they_share_the_run():
    ours = runs([0, 0, 0])
    changed, same = page_cases.page_cases(
        document(case("a", ours, against_runs=runs([1, 1, 1])), case("b", ours, against_runs=ours)).cases
    )
    assert changed.first_shown == ["with-1", "base-1"]
    assert same.first_shown == ["with-1", "without-1"]


def test_a_reply_is_markdown_whose_links_images_and_html_stay_text(show):
    inactive = "![x](https://example.invalid/a.png) [y](javascript:alert(1)) <img src=x> <https://example.invalid>"
    page = show(with_reply(f"# Plan\n\n- **one**\n\n| a |\n|--:|\n| 1 |\n\n{inactive}"), "#case=a")
    reply = page.locator(".markdown")
    expect(reply.locator("h6, li strong, td")).to_have_text(["Plan", "one", "1"])
    expect(reply.locator("p")).to_have_text(inactive)


def test_a_traceback_keeps_its_lines_wherever_it_stands(show):
    graders = [GraderResult(name="tests", passed=False, explanation=TRACEBACK)]
    made = with_reply(TRACEBACK, error=TRACEBACK, graders=graders)
    made.cases[0].arms.with_[0].transcript.append(Step(kind="hook", tool="Stop", text=TRACEBACK, exit_code=1))
    page = show(made, "#case=a", viewport=PHONE)
    for place in (".reasons", ".run .notice", ".verdicts", ".markdown", ".hook"):
        assert TRACEBACK in page.locator(place).inner_text()
    assert page.locator(".hook pre").evaluate("(block) => block.scrollWidth > block.clientWidth")
    expect(page.locator(".hook b")).to_have_text("Hook · Stop · exit 1")


def test_a_diff_marks_what_was_added_and_removed(show):
    changes = [
        FileChange(path="a.md", kind="edited", diff="@@ -1,2 +1,2 @@\n kept\n-<old>\n+new\n", added=1, removed=1),
        FileChange(path="logo.png", kind="deleted"),
    ]
    page = show(with_reply("", changes=changes, changes_omitted=7), "#case=a")
    expect(page.locator(".diff del:visible, .diff ins:visible")).to_have_text(["-<old>", "+new"])
    for words in ("a.md edited +1 −1", "logo.png deleted, binary", "7 more files"):
        expect(page.locator(".run")).to_contain_text(words)


def test_a_conversation_shows_the_users_turns_the_questions_and_what_went_unanswered(show):
    asked = '{"questions":[{"question":"Which database?","options":[{"label":"SQLite"}]}]}'
    steps = [Step(kind="tool_call", tool="AskUserQuestion", text=asked), Step(kind="user", text="Shorter, please.")]
    page = show(
        document(case("a", [run(1, transcript=steps, unanswered=["Which colour?"])], None), case("b")), "#q=shorter"
    )
    names(page).click()
    call = "questions:\n- question: Which database?\n  options:\n  - label: SQLite"
    assert page.locator(".transcript pre:visible").all_inner_texts() == [call, "Shorter, please."]
    expect(page.get_by_text("Not answered: Which colour?")).to_be_visible()


def test_a_judges_reason_is_shown_once_and_a_cut_is_still_named():
    judged = run(0)
    judged.graders[0].explanation += " The middle of the trace was left out."
    text = Page(render(document(case("a", [judged], None)), "html")).text
    assert text.count(REASON) == 1
    assert "The middle of the trace was left out." in text


@pytest.mark.parametrize(
    ("report", "trace", "link"),
    [
        ("results/report.html", "traces/a b#/with-1.jsonl", "traces/a%20b%23/with-1.jsonl"),
        ("site/evals.html", "traces/a/with-1.jsonl", "../results/traces/a/with-1.jsonl"),
        ("results/report.html", "traces/../../outside", None),
        ("results/report.html", "javascript:alert(1)", None),
    ],
)
def test_a_trace_is_a_link_from_wherever_the_report_is(tmp_path, report, trace, link):
    def links():
        html = render(
            with_reply("", trace_path=trace), "html", links_to_results(tmp_path / report, tmp_path / "results")
        )
        return [each for each in Page(html).links if not each.startswith("#")]

    assert links() == []
    (tmp_path / "results/traces").mkdir(parents=True)
    assert links() == ([link] if link else [])


def test_the_colours_follow_the_readers_scheme(show):
    page = show(varied())
    brightness = "(property) => Number(getComputedStyle(document.body)[property].match(/\\d+/)[0])"
    assert page.evaluate(brightness, "backgroundColor") > 200 > 50 > page.evaluate(brightness, "color")
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(brightness, "backgroundColor") < 50 < 200 < page.evaluate(brightness, "color")


def test_a_phone_never_scrolls_sideways_or_loses_text(show):
    page = show(with_every_string("unbroken" * 12), viewport=PHONE)
    open_everything(page)
    beyond = "(all) => all.filter((each) => each.getBoundingClientRect().right > 320).map((each) => each.outerHTML)"
    # A wide table scrolls within its own frame, and the list of a select is not laid out on the page.
    assert page.locator("body *:not(.wide *, option)").evaluate_all(beyond) == []


def test_models_and_routing_fit_a_phone_and_link_to_their_cases_and_traces(show):
    names = ["claude-sonnet-5", "claude-haiku-4-5", "claude-opus-5"]
    made, *others = (
        document(case("a", [int("haiku" not in name)] * 3, model=name), suite={"model_override": name, "models": names})
        for name in names
    )
    made.other_models = others
    missed = QueryResult(prompt="Tidy up.", dir="q", skill="p:tidy", runs=runs([0, 0]))
    made.routing = Routing(queries=[missed], skills=[SkillRouting(name="p:tidy", queries_found=1)], queries_found=1)
    conclude(made, None)
    page = show(made, viewport=PHONE, color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    page.get_by_role("link", name="Routing").click()
    expect(page.locator("#routing h2")).to_be_in_viewport()
    expect(page.get_by_role("link", name="trace 2")).to_have_attribute("href", "traces/run.jsonl")
    page.locator(".by-model a").nth(1).click()
    expect(page.locator(".marked .name b")).to_have_text("a (claude-haiku-4-5)")


def test_it_can_be_read_without_its_script(show):
    made = document(*(case(f"c{number}", [0], None) for number in range(50)), case("last one", (1, 1, 1)))
    page = show(made, "#case=last%20one&run=without-2", java_script_enabled=False)
    expect(page.locator("#filters")).to_be_hidden()
    expect(page.locator(".run:target").get_by_text(REASON)).to_be_visible()
    expect(page.locator(".run:visible")).to_have_count(6)


def test_markup_in_a_document_is_shown_as_written(show):
    text = " ".join(HOSTILE[2:8]) + "\n::error::x ##[error]"
    page = show(with_every_string(text))
    open_everything(page)
    assert page.locator(".prompt").first.text_content() == text
    assert page.locator("script, img, a:not([href^='#case='])").count() == 1


def test_no_text_adds_an_element_or_an_attribute():
    plain = Page(render(with_every_string("x\n+y\n-z"), "html"))
    page = Page(render(with_every_string(" ".join(HOSTILE)), "html", Links(results_folder=".")))
    assert set(page.tags) <= {*plain.tags, "h6", "strong", "em", "s"}
    assert page.attributes <= plain.attributes
    assert [link for link in page.links if not link.startswith("#case=")] == []


def test_the_trend_has_a_mark_and_a_row_for_each_result():
    page = Page(render(varied(), "html").partition('id="trend"')[2])
    assert page.tags.count("circle") == 12
    assert "2026-12-25 abc0025: score 0.73, Δ +0.43" in page.text
    assert len(page.rows) == 7
    assert page.rows[1][:3] == ["2026-12-25", "0.73", "+0.43"]


def test_when_transcripts_outgrow_the_page_the_failures_keep_theirs(monkeypatch):
    monkeypatch.setattr(page_cases, "DETAIL_CHARACTERS", 100)
    fine, bad = (runs([passed] * 3, transcript=[Step(kind="text", text=f"reply-{passed}")]) for passed in (1, 0))
    html = render(document(case("fine", fine), case("bad", bad)), "html")
    assert "reply-0" in html
    assert "reply-1" not in html
    assert "The transcript and diffs are left out" in html


def test_long_text_keeps_both_ends_and_states_the_cut():
    step = Step(kind="tool_result", text="start" + "x" * 50_000 + "end")
    text = Page(render(document(case("a", [run(1, transcript=[step])], None)), "html")).text
    assert "startx" in text
    assert "42,008 characters left out" in text
    assert "xend" in text
