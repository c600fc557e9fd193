"""report.html, in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from evalgate.reports import page as page_module
from evalgate.reports.registry import render
from evalgate.results.document import Step
from tests.reports.documents import HOSTILE, REASON, case, document, run, runs, varied, with_every_string
from tests.reports.github_html import Page

PHONE = {"width": 360, "height": 740}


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

    def open_report(made, **options):
        file.write_text(render(made, "html"), encoding="utf-8")
        page = browser.new_page(**options)
        pages.append(page)
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", errors.append)
        page.goto(file.as_uri())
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


def test_filters_combine_and_work_by_keyboard(show):
    page = show(varied())
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")
    expect(names(page)).to_have_text(["broken"])
    page.keyboard.press("ArrowLeft")
    page.get_by_label("Tag").select_option("two words")
    expect(names(page)).to_have_text(["helps"])
    page.keyboard.press("/")
    page.keyboard.type("TIMED out\n")
    expect(page.get_by_text("No case matches")).to_be_visible()
    page.get_by_label("Tag").select_option("")
    expect(names(page)).to_have_text(["slow"])
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator(".case:visible .command")).to_be_visible()


def test_the_colours_follow_the_readers_scheme(show):
    page = show(varied())
    brightness = "(property) => Number(getComputedStyle(document.body)[property].match(/\\d+/)[0])"
    assert page.evaluate(brightness, "backgroundColor") > 200 > 50 > page.evaluate(brightness, "color")
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(brightness, "backgroundColor") < 50 < 200 < page.evaluate(brightness, "color")


def test_a_phone_never_scrolls_sideways_or_loses_text(show):
    page = show(with_every_string("unbroken" * 12), viewport=PHONE)
    open_everything(page)
    beyond = "(all) => all.filter((each) => each.getBoundingClientRect().right > 360).map((each) => each.outerHTML)"
    assert page.locator("body *").evaluate_all(beyond) == []


def test_it_can_be_read_without_its_script(show):
    page = show(varied(), java_script_enabled=False)
    expect(page.locator("#filters")).to_be_hidden()
    page.locator(".case > summary").first.click()
    expect(page.get_by_text(REASON).first).to_be_visible()


def test_markup_in_a_document_is_shown_as_written(show):
    text = " ".join(HOSTILE[2:8]) + "\n::error::x ##[error]"
    page = show(with_every_string(text))
    open_everything(page)
    assert page.locator(".prompt").first.text_content() == text
    assert page.locator("script, img, a").count() == 1


def test_no_text_adds_an_element_or_an_attribute():
    plain = Page(render(with_every_string("x"), "html"))
    page = Page(render(with_every_string(" ".join(HOSTILE)), "html"))
    assert set(page.tags) <= set(plain.tags)
    assert page.attributes <= plain.attributes
    assert page.links == []


def test_the_trend_has_a_mark_for_each_result():
    page = Page(render(varied(), "html").partition('id="trend"')[2])
    assert page.tags.count("circle") == 12
    assert "2026-12-25 abc0025: score 0.73, Δ +0.43" in page.text


def test_when_transcripts_outgrow_the_page_the_failures_keep_theirs(monkeypatch):
    monkeypatch.setattr(page_module, "DETAIL_CHARACTERS", 100)
    fine, bad = (runs([passed] * 3, transcript=[Step(kind="text", text=f"reply-{passed}")]) for passed in (1, 0))
    html = render(document(case("fine", fine), case("bad", bad)), "html")
    assert "reply-0" in html
    assert "reply-1" not in html
    assert "The transcript is left out" in html


def test_long_text_keeps_both_ends_and_states_the_cut():
    step = Step(kind="tool_result", text="start" + "x" * 50_000 + "end")
    text = Page(render(document(case("a", [run(1, transcript=[step])], None)), "html")).text
    assert "startx" in text
    assert "42,008 characters left out" in text
    assert "xend" in text
