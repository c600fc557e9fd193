"""Draws the pictures of the reports from a result document.

It needs the dev dependencies, `chromium` on PATH, and the fonts Inter and Noto Color Emoji.
"""

import shutil
import sys
from pathlib import Path

import cmarkgfm
from cmarkgfm.cmark import Options
from playwright.sync_api import Browser, sync_playwright

from evalgate.reports.links import Links
from evalgate.reports.registry import render
from evalgate.results.document import ResultDocument
from evalgate.results.storage import read_document

HERE = Path(__file__).parent

# An imitation of GitHub's frame around a comment.
COMMENT_STYLE = """
body { margin: 0; padding: 8px; color: #1f2328; font: 14px/1.5 Inter, sans-serif }
header, main { border: 1px solid #d1d9e0; padding: 8px 16px }
header { border-bottom: 0; border-radius: 6px 6px 0 0; background: #f6f8fa; color: #59636e }
main { border-radius: 0 0 6px 6px; padding-top: 16px }
main > *, details[open] > * { margin: 0 0 14px }
b, strong, th, h3 { font-weight: 600; color: #1f2328 }
a { color: #0969da }
table { border-collapse: collapse }
th, td { border: 1px solid #d1d9e0; padding: 6px 13px }
tbody tr:nth-child(even), pre { background: #f6f8fa }
code { padding: .2em .4em; border-radius: 6px; background: #818b981f; font: 85% monospace }
pre { padding: 16px; border-radius: 6px }
pre code { padding: 0; background: none }
sub { font-size: 75%; vertical-align: baseline }
blockquote { padding: 4px 14px; border-left: 4px solid #0969da }
blockquote p { margin: 4px 0 }
blockquote b { display: block; color: #0969da }
"""


def draw_comment(browser: Browser, document: ResultDocument) -> None:
    markdown = render(document, "comment", Links(artifact_url="#", run_url="#"))
    html = cmarkgfm.markdown_to_html_with_extensions(markdown, Options.CMARK_OPT_UNSAFE, ["table"])
    html = html.replace("[!NOTE]", "<b>Note</b>")
    page = browser.new_page(viewport={"width": 680, "height": 200}, device_scale_factor=1.5)
    frame = f"<!doctype html><style>{COMMENT_STYLE}</style><header><b>github-actions</b> commented</header>"
    page.set_content(f"{frame}<main>{html}</main>")
    page.screenshot(path=HERE / "comment.png", full_page=True)


def draw_report(browser: Browser, document: ResultDocument) -> None:
    page = browser.new_page(viewport={"width": 1100, "height": 200})
    page.set_content(render(document, "html"))
    page.screenshot(path=HERE / "report.png", full_page=True)


def draw_runs(browser: Browser, document: ResultDocument) -> None:
    """The top of the runs of the first case with several runs that changed a file."""
    page = browser.new_page(viewport={"width": 1100, "height": 960})
    page.set_content(render(document, "html"))
    case = page.locator(".case:has(.diff):has(.run-list)").first
    case.locator("> summary").click()
    case.evaluate("(element) => element.scrollIntoView()")
    page.screenshot(path=HERE / "runs.png")


if __name__ == "__main__":
    result = read_document(Path(sys.argv[1]))
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        draw_comment(chromium, result)
        draw_report(chromium, result)
        draw_runs(chromium, result)
