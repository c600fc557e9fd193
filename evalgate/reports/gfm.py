"""Keeps text from a document plain text in GitHub's Markdown: in a table cell, a list item or an HTML block."""

import re
from urllib.parse import quote

from evalgate.text import inert, one_line

# Character references work in Markdown and in HTML blocks alike, which backslashes do not.
_MARKUP = re.compile(r"[&<>\\`*\[\]|~]|(?<![^\W_])_|_(?![^\W_])|^[-+#](?=[-# ]|$)|^\d(?=\d*[.)](?: |$))")
# GitHub finds mentions, issue numbers, bare links and emoji names after parsing, so escaping does not stop them.
_LINKABLE = re.compile(r"@|#(?=\d)|\bGH-(?=\d)|:(?=/|[\w+-]+:)|www(?=\.)", re.IGNORECASE)
_ZERO_WIDTH_SPACE = "\u200b"
# A dollar sign before a digit cannot close a formula.
_FORMULA = re.compile(r"\$(?!\d)")
CODE_SPAN = re.compile(r"`([^`]+)`")


class Markdown(str):
    """Text that is escaped already."""


def _escape(line: str) -> str:
    unlinked = _LINKABLE.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", line)
    return _FORMULA.sub("<span>$</span>", _MARKUP.sub(lambda match: f"&#{ord(match[0])};", unlinked))


def text(value: str, limit: int = 400) -> Markdown:
    """One line of at most `limit` characters. What stands between backticks is set as code."""
    pieces = map(_escape, CODE_SPAN.split(one_line(value, limit)))
    return Markdown("".join(f"<code>{piece}</code>" if index % 2 else piece for index, piece in enumerate(pieces)))


def code(value: str, limit: int = 80) -> Markdown:
    return Markdown(f"<code>{_escape(one_line(value, limit))}</code>")


def output(lines: list[str]) -> Markdown:
    """A program's output as a block, written on one line so that it stays within a list item."""
    return Markdown(f"<pre>{'&#10;'.join(_escape(one_line(line, 300)) for line in lines)}</pre>")


def cell(value: str, remark: str) -> Markdown:
    """A table cell with a remark in small print beneath."""
    return Markdown(text(value, 80) + (f"<br><sub>{text(remark, 40)}</sub>" if remark else ""))


def link(label: str, url: str | None) -> Markdown:
    shown = escaped(label)
    return Markdown(f"[{shown}]({quote(url, safe=':/?#@&=+%,;')})") if url else shown


def shell_block(command: str) -> Markdown:
    longest = max(map(len, re.findall("`+", command)), default=0)
    fence = "`" * max(3, longest + 1)
    return Markdown(f"{fence}sh\n{inert(command)}\n{fence}")


def escaped(value: object) -> Markdown:
    return value if isinstance(value, Markdown) else text(str(value))
