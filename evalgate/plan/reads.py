"""Turns what a run opened and sent into the parts of a plugin that it depends on, and tells whether those changed."""

import json
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import orjson

from evalgate.digests import digest
from evalgate.errors import UnusableFile
from evalgate.formats.skill_frontmatter import as_text, read_frontmatter
from evalgate.plan.filesets import FileSet
from evalgate.recordings.checkpoints import Aspect, Read
from evalgate.sandbox.archive import Folder, Link
from evalgate.suite.layout import MANIFEST
from evalgate.suite.model import Plugin

# Claude Code asks for these as it starts, in ways that leave no trace if they are missing.
_SOUGHT_AT_START = re.compile(
    r"(commands|agents|skills|workflows|output-styles|themes|bin|settings\.json|\.mcp\.json|\.lsp\.json)"
    r"|hooks/hooks\.json|monitors/monitors\.json|\.claude-plugin/.*|(.*/)?SKILL\.md",
    re.IGNORECASE,
)
# How often Claude Code opens these as it starts. It opens each prompt and lists each other folder once.
_OPENED_AT_START = {MANIFEST: 2, "skills": 2}
# Text that Claude Code passes on as it is: no variable, command, mention or comment.
_LITERAL = re.compile(r"[^\r\n$`@!<>{}\\]+")
_REPLACED = re.compile(r"<!--.*?-->|```!.*?```|!`[^`]*`|\$\S*", re.DOTALL)
_INVOKED = re.compile(r'"(?:skill|subagent_type)": ?"/?([^"]+)"|<command-name>/?([^<]+)<')
_LARGEST_SCRIPT = 1 << 20


def words_in(text: str) -> set[str]:
    """Among them is each file name that the text spells out."""
    return set(re.findall(r"[\w.-]+", text))


def aspect_of(files: FileSet, name: str, aspect: Aspect) -> str:
    """A digest of what there is to see. Only `PluginFiles` knows headers."""
    if aspect == "size":
        return digest(files.shape.get(name), files.size_of(name))[:16]
    if aspect == "content":
        return digest([(below.removeprefix(name), files.identity(below)) for below in files.at_and_below(name)])[:16]
    entries = ((posixpath.basename(entry), entry) for entry in files.entries_of(name))
    return digest(
        {short: (files.shape[entry], aspect == "sizes" and files.size_of(entry)) for short, entry in entries}
    )[:16]


class PluginFiles:
    """A plugin's files, as runs depend on them. Make it before the plugin is copied, since it reads the prompts."""

    def __init__(self, plugin: Plugin, files: FileSet) -> None:
        self.files = files
        # Digests are kept, so this fixes them before the plugin is copied and its author edits it again.
        self.digest = files.digest
        self._known: dict[tuple[str, Aspect], str] = {}
        self._headers = {MANIFEST: _without_version(self._content(MANIFEST))}
        # The files of skills, commands and agents, by what calls may name them.
        self._prompts: dict[str, set[str]] = {}
        fragments: dict[str, list[str]] = {}
        for component in plugin.components:
            if component.file.suffix != ".json" and component.file.is_relative_to(plugin.path):
                name = self._real_name(component.file.relative_to(plugin.path).as_posix())
                for spelling in plugin.spellings_of(component):
                    self._prompts.setdefault(spelling.casefold(), set()).add(name)
                if parts := _split_prompt(self._content(name)):
                    self._headers[name], fragments[name] = parts
        shared = Counter(fragment for found in fragments.values() for fragment in set(found))
        # By each prompt's file, a piece of its body as a request would spell it.
        self._signs = {
            name: orjson.dumps(max(found, key=lambda text: (shared[text] == 1, len(text)))).decode()[1:-1]
            for name, found in fragments.items()
        }

    @property
    def counted(self) -> list[str]:
        """The files of which less is read if Claude Code alone opens them."""
        return list(self._headers)

    @cached_property
    def names_key(self) -> str:
        return digest("names", self.files.shape_digest)

    def read(self, index: int, name: str, aspect: Aspect) -> Read:
        if (name, aspect) not in self._known:
            header = digest(self._headers.get(name))[:16]
            self._known[name, aspect] = header if aspect == "header" else aspect_of(self.files, name, aspect)
        return Read(index, name, aspect, self._known[name, aspect])

    def aspect_seen(self, name: str, use: str, times: int, *, at_start: bool, runs_code: bool) -> Aspect | None:
        """What it means that the observer saw `use` so many times."""
        by_claude_code = times <= _own_opens(name, at_start)
        if not times:
            return None
        if use != "listed":
            return "header" if use == "opened" and by_claude_code and name in self._headers else "content"
        if by_claude_code and name == ".":
            return None
        # Claude Code's own tools show no sizes.
        return "sizes" if runs_code and times > self._own_listings(name, at_start) else "names"

    def _own_listings(self, folder: str, at_start: bool) -> int:
        holds_prompts = any(file.startswith(f"{folder}/") for files in self._prompts.values() for file in files)
        is_listed = holds_prompts and f"{folder}/SKILL.md" not in self.files.files
        return _own_opens(folder, at_start) if is_listed else 0

    def discount_permission_checks(self, uses: dict[tuple[str, str], int], *, at_start: bool) -> None:
        """To check a permission, Claude Code lists the plugin and its manifest's folder. This takes those pairs out."""
        pair = [(".", "listed"), (posixpath.dirname(MANIFEST), "listed")]
        others = [name for name in self.files.entries_of(".") if self.files.entries_of(name) and name != pair[1][0]]
        listed = sum(uses.get((name, "listed"), 0) > self._own_listings(name, at_start) for name in others)
        # A walk through the whole plugin lists those two as well.
        if listed <= len(others) / 2 and (pairs := min(uses.get(use, 0) for use in pair)):
            uses |= {use: uses[use] - pairs for use in pair}

    def prompts_in(self, text: str) -> set[str]:
        """The prompts whose bodies this JSON of a message or a trace holds, or that it asks for."""
        invoked = ("".join(groups).strip().casefold() for groups in _INVOKED.findall(text))
        found = {name for spelling in invoked for name in self._prompts.get(spelling, ())}
        return found | {name for name, sign in self._signs.items() if sign in text}

    def script_texts(self, opened: Iterable[str], copy: Path) -> Iterator[str]:
        for name in opened:
            if not name.endswith(".md") and 0 < self.files.size_of(name) <= _LARGEST_SCRIPT:
                yield (copy / name).read_text(errors="replace")

    def changed_names(self, earlier: Mapping[str, str]) -> list[str]:
        """Those that have come, gone, or become another kind of thing. Each folder comes before its contents."""
        shape = self.files.shape
        return sorted(name for name in {*shape, *earlier} if shape.get(name) != earlier.get(name))

    def is_sought_at_start(self, name: str) -> bool:
        return bool(_SOUGHT_AT_START.fullmatch(name)) or any(name in found for found in self._prompts.values())

    def _content(self, name: str) -> bytes:
        item = self.files.files.get(name)
        with suppress(OSError):
            return item.read_bytes() if isinstance(item, Path) else item.encode() if isinstance(item, str) else b""
        return b""

    def _real_name(self, name: str) -> str:
        """With links followed, as the observer reports it."""
        real = ""
        for part in name.split("/"):
            real = posixpath.join(real, part)
            for _ in range(40):
                if not isinstance(link := self.files.files.get(real, Folder()), Link):
                    break
                real = posixpath.normpath(posixpath.join(posixpath.dirname(real), link.target))
        return real


def _own_opens(name: str, at_start: bool) -> int:
    """How often Claude Code itself would have opened it, if it is one of its own."""
    return _OPENED_AT_START.get(name, 1) if at_start else 0


def _without_version(manifest: bytes) -> str:
    with suppress(ValueError):
        if isinstance(fields := json.loads(manifest), dict) and isinstance(fields.get("version", ""), str):
            return json.dumps(fields | {"version": None})
    return manifest.hex()


def _split_prompt(content: bytes) -> tuple[str, list[str]] | None:
    """Its frontmatter, and the pieces of its body that requests would hold. None if the two cannot be told apart."""
    try:
        # Without a description, Claude Code lists the start of the body.
        if not as_text(read_frontmatter(content).get("description")):
            return None
    except UnusableFile:
        return None
    _, header, body = content.decode(errors="replace").split("---", 2)
    fragments = [text for found in _LITERAL.findall(_REPLACED.sub("\n", body)) if (text := found.strip())]
    return (header, fragments) if fragments else None
