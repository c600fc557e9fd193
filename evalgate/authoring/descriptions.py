"""Puts a new description into the file of a skill, command or agent, and changes nothing else in it."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from evalgate.errors import UnusableFile
from evalgate.formats import yaml12
from evalgate.formats.skill_frontmatter import as_text, read_frontmatter
from evalgate.text import inert

# The Agent Skills format allows no longer description, and Claude Code cuts its listing of one, with `when_to_use`.
_MOST_CHARACTERS, _MOST_LISTED = 1024, 1536
# The key, and the indented lines that go on with its value.
_ENTRY = re.compile(
    r"""^["']?description["']?[ \t]*:[^\r\n]*(?:(?:\r?\n[ \t]*)*\r?\n[ \t]+[^\s][^\r\n]*)*""", re.MULTILINE
)
_PLAIN = re.compile(r"[^\W\d_](?:(?!: | #|---).)*(?<!:)")


@dataclass(frozen=True)
class DescribedFile:
    """A Markdown file with a `description` in its frontmatter, as it was read."""

    path: Path
    text: str
    description: str
    # The most characters that a new description may have.
    limit: int

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """None for a file whose description cannot be replaced."""
        try:
            content = path.read_bytes()
            header, text = read_frontmatter(content), content.decode()
        except (OSError, UnicodeDecodeError, UnusableFile):
            return None
        beside = len(f" - {header['when_to_use']}") if header.get("when_to_use") else 0
        found = cls(path, text, as_text(header.get("description")), min(_MOST_CHARACTERS, _MOST_LISTED - beside))
        return found if found.description and found.with_description("A") else None

    def with_description(self, description: str) -> str | None:
        """The file's new text. None unless the description is one line within the limit, and is read back as it is."""
        if not 0 < len(description) <= self.limit or "\n" in description or inert(description) != description:
            return None
        is_plain = _PLAIN.fullmatch(description) and isinstance(yaml12.scalar(description), str)
        # Three dashes would end the frontmatter, even inside quotes.
        value = description if is_plain else json.dumps(description, ensure_ascii=False).replace("---", r"--\x2d")
        text = _ENTRY.sub(lambda entry: f"description: {value}{_comments_after(entry[0])}", self.text, count=1)
        try:
            is_exact = read_frontmatter(text.encode()) == read_frontmatter(self.text.encode()) | {
                "description": description
            }
        except UnusableFile:
            return None
        return text if is_exact else None


def _comments_after(entry: str) -> str:
    """The longest end of the entry that starts with a comment, and without which YAML reads the same value."""
    with suppress(UnusableFile):
        value = yaml12.parse(entry, lenient=True).value
        for comment in re.finditer(r"\s+#", entry):
            with suppress(UnusableFile):
                if yaml12.parse(entry[: comment.start()], lenient=True).value == value:
                    return entry[comment.start() :]
    return ""
