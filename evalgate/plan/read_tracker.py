"""Works out which parts of a plugin one run depends on, from what it opened, sent and ran.

The observer sees that a file was opened, but not by whom or what for. Where that is in doubt, the run depends on more.
"""

import posixpath
import re
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from evalgate.plan.reads import PluginFiles, words_in
from evalgate.recordings.checkpoints import Aspect, Read
from evalgate.suite.layout import MANIFEST

# How often Claude Code opens these as it starts. It opens each prompt, and lists each other folder of prompts, once.
_OPENED_AT_START = {MANIFEST: 2, "skills": 2}
_MANIFEST_FOLDER = posixpath.dirname(MANIFEST)
# Programs and functions that learn of a file without opening it, or following a link.
_INSPECTS = re.compile(r"(?<![\w.])(ls|du|find|tree)\s|\b(l?stat(Sync)?|getsize|st_size|lexists)\b")
_READS_THE_VERSION = re.compile(r"package|\b(npm|npx|pnpm|yarn|bun)\b")
_INLINE_COMMAND = re.compile(r"```!(.*?)```|!`([^`]*)`", re.DOTALL)
_JAVASCRIPT = (".js", ".cjs", ".mjs", ".ts")
_LARGEST_SCRIPT = 1 << 20
# Stands for the text of a script that is too large to search, and could do anything.
_UNKNOWN_SCRIPT = "stat package"
_MOST_WORDS = 2000

# How often the observer saw each name "opened", "listed" or "unwatched".
Uses = dict[tuple[str, str], int]


class ReadTracker:
    """One run's use of one plugin. `path` is where the run has it, and `copy` where evalgate has."""

    def __init__(self, index: int, plugin: PluginFiles, path: PurePosixPath, copy: Path, *, runs_code: bool) -> None:
        # The text of each script and setting that the run opened, and the commands in each prompt, by their names.
        self.scripts: dict[str, str] = {}
        self._index, self._plugin, self._path, self._copy, self._runs_code = index, plugin, str(path), copy, runs_code
        self._commands: list[str] = []
        # The commands and scripts that may have been at work since the last `observed`.
        self._at_work: list[str] = []
        # Hooks can run at any time.
        self._settings: list[str] = []
        self._is_starting = True

    def sent(self, text: str) -> list[Read]:
        """For the JSON of a message or a trace. A prompt's body is read once that holds it, or asks for it."""
        names = sorted(self._plugin.prompts_in(text))
        self._at_work += [self._script(name) for name in names if name not in self.scripts]
        return self._reads(names, "content")

    def called(self, text: str) -> list[Read]:
        """For a tool's input. Asking whether a file is there, or how large it is, opens nothing."""
        self._at_work.append(text)
        self._commands += [text] if self._path in text else []
        names = re.findall(re.escape(f"{self._path}/") + r"([^\s\"'`;|&()<>*?]+)", text)
        return self._reads(map(posixpath.normpath, names), "size")

    def observed(self, uses: Uses, *, is_calm: bool) -> list[Read]:
        opened = [name for name, use in uses if use == "opened" and not self._is_claude_codes(name, uses[name, use])]
        scripts = [name for name in opened if not name.endswith("package.json")]
        if self._is_starting:
            self._settings = [self._script(name) for name in scripts if name.endswith(".json")]
            self._settings += self._plugin.headers_with_hooks
        self._at_work += map(self._script, scripts)
        work = " ".join([*self._at_work, *self._settings])
        left = self._without_permission_checks(uses, work)
        aspects = ((name, self._aspect(name, use, times, opened, work)) for (name, use), times in left.items() if times)
        reads = [self._plugin.read(self._index, name, aspect) for name, aspect in aspects if aspect]
        self._is_starting, self._at_work = False, [] if is_calm else self._at_work
        return reads

    def named_files(self) -> list[Read]:
        """Those that a command or a script spells out, and whose size it may have asked for."""
        names = self._plugin.files.named(words_in(" ".join(self._texts()))) if self._runs_code else []
        named = self._reads((name for name in names if name not in self._plugin.counted), "size")
        # Another version of Claude Code may open it less often, which would hide that a hook has too.
        return named + self._reads([MANIFEST] if MANIFEST in names else [], "content")

    def inspected_words(self) -> set[str]:
        """The words of the commands and scripts that could look for a file in a way that no tripwire shows."""
        found = (words_in(text) for text in self._texts() if self._runs_code and _INSPECTS.search(text))
        return {word for words in found if len(words) <= _MOST_WORDS for word in words}

    def _texts(self) -> list[str]:
        return [*self._commands, *self.scripts.values(), *self._plugin.headers_with_hooks]

    def _aspect(self, name: str, use: str, times: int, opened: list[str], work: str) -> Aspect | None:
        if use == "listed":
            if self._is_starting and (name, times) == (".", 1):
                return None
            # Python lists the folders that it imports from.
            is_import = any(file.endswith((".py", ".pyc")) for file in opened) and not _INSPECTS.search(work)
            # Claude Code's own tools show no sizes.
            return "sizes" if self._runs_code and times > self._own_listings(name) and not is_import else "names"
        if use == "opened" and posixpath.basename(name) == "package.json":
            # Node.js opens it to learn what kind of module a script is.
            is_lookup = any(file.endswith(_JAVASCRIPT) for file in opened) and not _READS_THE_VERSION.search(work)
            return "header" if is_lookup else "content"
        return "header" if use == "opened" and self._is_claude_codes(name, times) else "content"

    def _is_claude_codes(self, name: str, times: int) -> bool:
        return self._is_starting and name in self._plugin.counted and times <= _OPENED_AT_START.get(name, 1)

    def _own_listings(self, folder: str) -> int:
        return _OPENED_AT_START.get(folder, 1) if self._is_starting and self._plugin.is_folder_of_prompts(folder) else 0

    def _without_permission_checks(self, uses: Uses, work: str) -> Mapping[tuple[str, str], int]:
        """To check a permission, Claude Code lists the plugin and its manifest's folder."""
        files, pair = self._plugin.files, [(".", "listed"), (_MANIFEST_FOLDER, "listed")]
        others = [name for name in files.entries_of(".") if files.entries_of(name) and name != _MANIFEST_FOLDER]
        listed = sum(uses.get((name, "listed"), 0) > self._own_listings(name) for name in others)
        # A walk through the whole plugin lists those two as well.
        if listed > len(others) / 2 or re.search(rf"{re.escape(_MANIFEST_FOLDER)}(?!/plugin\.json)", work):
            return uses
        pairs = min(uses.get(use, 0) for use in pair)
        return {use: times - pairs * (use in pair) for use, times in uses.items()}

    def _script(self, name: str) -> str:
        if name not in self.scripts:
            size = self._plugin.files.size_of(name)
            text = (self._copy / name).read_text(errors="replace") if 0 < size <= _LARGEST_SCRIPT else ""
            if name.endswith(".md"):
                text = " ".join(map("".join, _INLINE_COMMAND.findall(text)))
            self.scripts[name] = _UNKNOWN_SCRIPT if size > _LARGEST_SCRIPT else text
        return self.scripts[name]

    def _reads(self, names: Iterable[str], aspect: Aspect) -> list[Read]:
        return [self._plugin.read(self._index, name, aspect) for name in names]
