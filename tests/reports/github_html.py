"""Parses Markdown with cmark-gfm, the parser that GitHub uses."""

from html.parser import HTMLParser

import cmarkgfm
from cmarkgfm.cmark import Options

from evalgate.reports.registry import render


def to_html(markdown):
    # Raw HTML is let through, so that nothing of ours relies on GitHub's sanitiser.
    options = Options.CMARK_OPT_UNSAFE | Options.CMARK_OPT_FOOTNOTES
    return cmarkgfm.markdown_to_html_with_extensions(markdown, options, ["table", "autolink", "strikethrough"])


class Page(HTMLParser):
    """The tags, links, table rows and text of some HTML."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.links, self.rows = [], set(), [], []
        self.text = ""
        # The text outside code blocks, a line for each node.
        self.prose = ""
        self._open = []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attrs}
        self.links += [value for name, value in attrs if name in ("href", "src")]
        self._open.append(tag)
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")
        elif tag == "br":
            self.handle_data(" ")

    def handle_endtag(self, tag):
        while self._open and self._open.pop() != tag:
            pass

    def handle_comment(self, data):
        self.tags.append("!--")

    def handle_data(self, data):
        self.text += data
        if "pre" not in self._open:
            self.prose += data + "\n"
        if {"td", "th"} & set(self._open):
            self.rows[-1][-1] += data


def parse(markdown):
    return Page(to_html(markdown))


def readable(document, format):
    """The text that a reader of the report sees, without the marks around code."""
    report = render(document, format)
    if format == "html":
        return Page(report.partition("<body>")[2]).text
    return parse(report).text if format in ("comment", "summary") else report.replace("`", "")
