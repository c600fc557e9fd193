"""Turns text from plugins and models into HTML for report.html. None of it can add a link, an image or a request."""

import re
from functools import cache
from itertools import groupby

from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markupsafe import Markup, escape

from evalgate.reports.gfm import CODE_SPAN

LONGEST_TEXT = 8000
# A frame of a traceback of Python, or of JavaScript or Java.
_FRAME = re.compile(r'^[ \t]+(File "|at \S)', re.MULTILINE)
_DIFF_TAGS = {"+": "ins", "-": "del", "@": "i"}


def clip(text: str) -> str:
    if len(text) <= LONGEST_TEXT:
        return text
    half = LONGEST_TEXT // 2
    return f"{text[:half]}\n[… {len(text) - LONGEST_TEXT:,} characters left out …]\n{text[-half:]}"


def prose(text: str) -> Markup:
    """Sets what stands between backticks as code."""
    return Markup(CODE_SPAN.sub(r"<code>\1</code>", str(escape(clip(text)))))


def output(text: str) -> Markup:
    """A message that may quote a program. Several lines are set as they were printed."""
    shown = clip(text).rstrip()
    if "\n" not in shown:
        return escape(shown)
    return Markup('<samp class="lines{}">{}</samp>').format(" traceback" if is_traceback(shown) else "", shown)


def is_traceback(text: str) -> bool:
    """Its lines are not wrapped, so that a caret stays under what it points at."""
    return bool(_FRAME.search(text))


def markdown(text: str) -> Markup:
    return Markup(_parser().render(clip(text)))


@cache
def _parser() -> MarkdownIt:
    # HTML, links and images stay as they were written, so that their addresses can be read but do nothing.
    parser = MarkdownIt("js-default", {"breaks": True}).disable(["link", "image", "autolink", "reference"])
    parser.core.ruler.after("block", "fit_into_page", _fit_into_page)
    return parser


def _fit_into_page(state: StateCore) -> None:
    for index, token in enumerate(state.tokens):
        # A column's alignment is an inline style, which the page's security policy refuses.
        token.attrs.pop("style", None)
        if token.type in ("heading_open", "heading_close"):
            # A reply's headings must not outrank those of the page.
            token.tag = "h6"
        elif token.type == "paragraph_open" and is_traceback((body := state.tokens[index + 1]).content):
            # As a paragraph, a traceback would lose its indents, and `__init__` its underscores.
            token.hidden = state.tokens[index + 2].hidden = True
            body.type = "code_block"


def diff(hunks: str) -> Markup:
    """Marks each stretch of added lines, of removed lines, and each hunk's heading."""
    pieces = []
    for sign, lines in groupby(hunks.removesuffix("\n").split("\n"), key=lambda line: line[:1]):
        tag = _DIFF_TAGS.get(sign, "span")
        text = escape("".join(f"{line}\n" for line in lines))
        pieces.append(f"<{tag}>{text}</{tag}>")
    return Markup("".join(pieces))
