"""The parts of a plugin's files that a run can depend on, each with a digest that tells whether it has changed."""

import json
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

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
# Text that Claude Code passes on as it is: no variable, command, mention or comment.
_LITERAL = re.compile(r"[^\r\n$`@!<>{}\\]+")
_REPLACED = re.compile(r"<!--.*?-->|```!.*?```|!`[^`]*`|\$\S*", re.DOTALL)
# Apart, each starts with fixed text, which is found many times faster in a long trace.
_INVOKED = tuple(
    map(re.compile, (r'"skill": ?"/?([^"]+)"', r'"subagent_type": ?"/?([^"]+)"', r"<command-name>/?([^<]+)<"))
)


def words_in(text: str) -> set[str]:
    """Among them is each file name that the text spells out."""
    return set(re.findall(r"[\w.-]+", text))


def aspect_of(files: FileSet, name: str, aspect: Aspect) -> str:
    """A digest of what there is to see. Only `PluginFiles` can tell a header from the whole."""
    if aspect == "size":
        return digest(files.shape.get(name), files.size_of(name))[:16]
    if aspect in ("content", "header"):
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
        # The files of skills, commands and agents, by what calls may name them.
        self._prompts: dict[str, set[str]] = {}
        for component in plugin.components:
            if component.file.suffix != ".json" and component.file.is_relative_to(plugin.path):
                name = self.real_name(component.file.relative_to(plugin.path).as_posix())
                for spelling in plugin.spellings_of(component):
                    self._prompts.setdefault(spelling.casefold(), set()).add(name)
        prompts = {name: _parse_prompt(self.content(name)) for names in self._prompts.values() for name in names}
        self._signs = _signs(prompts)
        # An agent may preload skills, and a skill may run in an agent.
        self._brings = {name: self._files_named(prompt.brings) for name, prompt in prompts.items()}
        self.headers_with_hooks = [prompt.header for prompt in prompts.values() if "hooks" in prompt.header]
        # The files of which less is read if Claude Code alone opens them.
        self.counted = {MANIFEST, *self._signs}
        manifests = [MANIFEST, *(name for name in files.named({"package.json"}) if "node_modules/" not in name)]
        self._headers = {name: _without_version(self.content(name)) for name in manifests}
        self._headers |= {name: prompts[name].header for name in self._signs}

    @cached_property
    def names_key(self) -> str:
        return digest("names", self.files.shape_digest)

    def read(self, index: int, name: str, aspect: Aspect) -> Read:
        if (name, aspect) not in self._known:
            header = self._headers.get(name) if aspect == "header" else None
            self._known[name, aspect] = digest(header)[:16] if header else aspect_of(self.files, name, aspect)
        return Read(index, name, aspect, self._known[name, aspect])

    def prompts_in(self, text: str) -> set[str]:
        """The prompts whose bodies this JSON of a message or a trace holds, or that it asks for."""
        found = self._files_named(name for pattern in _INVOKED for name in pattern.findall(text))
        found |= {name for name, sign in self._signs.items() if sign in text}
        while more := {other for name in found for other in self._brings[name]} - found:
            found |= more
        return found

    def is_folder_of_prompts(self, folder: str) -> bool:
        """Whether Claude Code lists it to find skills, commands or agents."""
        holds_one = any(name.startswith(f"{folder}/") for name in self._brings)
        return holds_one and f"{folder}/SKILL.md" not in self.files.files

    def changed_names(self, earlier: Mapping[str, str]) -> list[str]:
        """Those that have come, gone, or become another kind of thing. Each folder comes before its contents."""
        shape = self.files.shape
        return sorted(name for name in {*shape, *earlier} if shape.get(name) != earlier.get(name))

    def is_sought_at_start(self, name: str) -> bool:
        return bool(_SOUGHT_AT_START.fullmatch(name)) or name in self._brings

    def _files_named(self, spellings: Iterable[str]) -> set[str]:
        return {name for spelling in spellings for name in self._prompts.get(spelling.strip().casefold(), ())}

    def content(self, name: str) -> bytes:
        item = self.files.files.get(name)
        with suppress(OSError):
            return item.read_bytes() if isinstance(item, Path) else item.encode() if isinstance(item, str) else b""
        return b""

    def real_name(self, name: str) -> str:
        """With links followed, as the observer reports it."""
        real = ""
        for part in name.split("/"):
            real = posixpath.join(real, part)
            for _ in range(40):
                if not isinstance(link := self.files.files.get(real, Folder()), Link):
                    break
                real = posixpath.normpath(posixpath.join(posixpath.dirname(real), link.target))
        return real


def _without_version(manifest: bytes) -> str:
    with suppress(ValueError):
        if isinstance(fields := json.loads(manifest), dict) and isinstance(fields.get("version", ""), str):
            return json.dumps(fields | {"version": None})
    return manifest.hex()


class _Prompt(NamedTuple):
    header: str = ""
    # The pieces of its body that a request would hold. Empty if its body cannot be told from its header.
    fragments: Sequence[str] = ()
    # The skills and the agent that it loads along with itself.
    brings: Sequence[str] = ()


def _parse_prompt(content: bytes) -> _Prompt:
    try:
        fields = read_frontmatter(content)
    except UnusableFile:
        fields = {}
    if not fields:
        return _Prompt()
    _, header, body = content.decode(errors="replace").split("---", 2)
    fragments = [text for found in _LITERAL.findall(_REPLACED.sub("\n", body)) if (text := found.strip())]
    brings = re.findall(r"[\w:.-]+", f"{fields.get('skills', '')} {fields.get('agent', '')}")
    # Without a description, Claude Code lists the start of the body.
    return _Prompt(header, fragments if as_text(fields.get("description")) else (), brings)


def _signs(prompts: Mapping[str, _Prompt]) -> dict[str, str]:
    """By each prompt's file, a piece of its body that shows it in the JSON of a request, and that little else does."""
    shared = Counter(fragment for prompt in prompts.values() for fragment in set(prompt.fragments))
    listing = " ".join(word for prompt in prompts.values() for word in prompt.header.split())
    signs = {}
    for name, prompt in prompts.items():
        best_first = sorted(prompt.fragments, key=lambda text: (shared[text] == 1, len(text)), reverse=True)
        if sign := next((text for text in best_first if " ".join(text.split()) not in listing), None):
            signs[name] = orjson.dumps(sign).decode()[1:-1]
    return signs
