"""The manual's pages, and the code blocks in them."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = {str(path.relative_to(ROOT)): path.read_text() for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]}
RECIPES = {page for page in PAGES if page.startswith("docs/recipes/")} - {"docs/recipes/README.md"}

_BLOCK = re.compile(r'^(`{3,})(\w*)(?: title="([^"]+)")?\n(.*?)^\1$', re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    """A fenced block. One with a title is a file that the reader saves."""

    language: str
    title: str
    text: str


def blocks_of(page):
    return [Block(*groups) for _, *groups in _BLOCK.findall(PAGES[page])]


def files_of(page):
    return {block.title: block.text for block in blocks_of(page) if block.title}
