"""Makes a plugin's mutants. Each is a set of texts to lay over its files, so nothing on disk changes."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

from evalgate.audit.document import MutantKind
from evalgate.authoring.descriptions import DescribedFile
from evalgate.plan.parts import PluginPart, PluginParts
from evalgate.suite.layout import MANIFEST

VAGUE_DESCRIPTION = "Helps with some tasks."
_CHARACTERS_PER_TOKEN = 4
# As in Claude Code, it ends at the next three dashes.
_FRONTMATTER = re.compile(r"---[^\S\n]*\n.*?---[^\n]*\n?", re.DOTALL)
_WHEN_TO_USE = re.compile(r"^when_to_use[ \t]*:.*\n(?:[ \t].*\n|\r?\n)*", re.MULTILINE)
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


@dataclass(frozen=True, eq=False)
class Mutant:
    """A plugin with one thing taken out of one part."""

    kind: MutantKind
    part: PluginPart
    # New texts, by their paths in the plugin.
    texts: Mapping[str, str]
    # What was taken out. Another version of the plugin has the same mutant if this is the same.
    removed: str
    section: str | None = None
    line: int | None = None
    end_line: int | None = None
    tokens: int | None = None

    @property
    def files(self) -> dict[Path, str]:
        return {self.part.plugin.path / name: text for name, text in self.texts.items()}

    @property
    def identity(self) -> tuple[str, str, tuple[str, ...]]:
        return self.kind, self.part.id, tuple(self.removed.split())


def mutants_of(parts: PluginParts) -> list[Mutant]:
    """Those that reach the fewest runs come first, so that a cap decides as many as it can."""
    prompts = list(
        {part.file: part for part in (*parts.instructions, *parts.prompts) if part.file != MANIFEST}.values()
    )
    hooks = (Mutant("hook", part, parts.without_hook(part), part.digest, part.name, part.line) for part in parts.hooks)
    return [
        *(mutant for part in prompts for mutant in _without_each_section(part, parts.text(part.file))),
        *(mutant for part in parts.references if (mutant := _emptied(part, parts.text(part.file)))),
        *(mutant for part in prompts if (mutant := _made_vague(part))),
        *hooks,
    ]


def lines_of(text: str) -> list[str]:
    """With their endings, and split as Markdown splits them."""
    return _LINE.findall(text)


def _without_each_section(part: PluginPart, text: str) -> Iterator[Mutant]:
    """A section runs from its heading to the next one of any level."""
    header = _FRONTMATTER.match(text)
    lines, top = lines_of(text), len(lines_of(header[0])) if header else 0
    tokens = MarkdownIt().disable("html_block").parse("".join(lines[top:]))
    # Each as its first line, the first line of its text, its level and its title.
    headings = [
        (top + token.map[0], top + token.map[1], int(token.tag[1]), title.content)
        for token, title in pairwise(tokens)
        if token.type == "heading_open" and token.level == 0 and token.map
    ]
    bounds = pairwise([(top, top, 0, ""), *headings, (len(lines), 0, 0, "")])
    for (start, body, level, title), (end, _, next_level, _) in bounds:
        if filled := [index for index in range(body, end) if lines[index].strip()]:
            # A heading stays if there are subsections for it to head.
            rest = "".join(lines[: body if next_level > level else start] + lines[end:])
            removed, first = "".join(lines[start:end]), start if level else filled[0]
            yield Mutant(
                "section", part, {part.file: rest}, removed, title, first + 1, filled[-1] + 1, _tokens(removed)
            )


def _emptied(part: PluginPart, text: str) -> Mutant | None:
    # A script keeps its first line, so that it still starts and only does nothing.
    kept = lines_of(text)[0] if text.startswith("#!") else ""
    is_prose = not (kept or "\0" in text or part.file.endswith((".sh", ".py", ".js", ".mjs", ".ts")))
    if kept.strip() == text.strip():
        return None
    return Mutant("reference", part, {part.file: kept}, part.digest, tokens=_tokens(text) if is_prose else None)


def _made_vague(part: PluginPart) -> Mutant | None:
    component = part.component
    file = DescribedFile.read(component.file) if component and component.automatic else None
    if not (component and file and (text := file.with_description(VAGUE_DESCRIPTION))):
        return None
    opening, header, body = text.split("---", 2)
    vague = "---".join([opening, _WHEN_TO_USE.sub("", header), body])
    line = text[: text.index(VAGUE_DESCRIPTION)].count("\n") + 1
    listed = component.description
    return Mutant("description", part, {part.file: vague}, listed, "description", line, tokens=_tokens(listed))


def _tokens(text: str) -> int:
    return math.ceil(len(text.strip()) / _CHARACTERS_PER_TOKEN)
