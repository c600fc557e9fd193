"""Runs inside the guest. It sees which of a plugin's files a run opens, and what the run changes in its own folders.

It can also put those folders back as an earlier run had them. Like guest.py, it keeps to Python 3.8's standard library.
"""

from __future__ import annotations

import binascii
import os
import stat
import struct
import sys
import zlib
from collections import Counter
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    Json = dict[str, Any]

_EVENT = struct.Struct("iIII")
_MODIFY, _ATTRIB, _CLOSE, _OPEN, _MOVED_FROM, _CREATE, _DELETE = 0x2, 0x4, 0x10, 0x20, 0x40, 0x100, 0x200
_OVERFLOW, _DO_NOT_FOLLOW, _IS_FOLDER = 0x4000, 0x2000000, 0x40000000
_WRITES = _MODIFY | _MOVED_FROM | _CREATE | _DELETE
_MOST_WATCHES = 2000
_DEPENDENCIES = ("node_modules", ".venv")
_MOST_ENTRIES, _MOST_CHANGED_BYTES, _MOST_KEPT_BYTES = 20_000, 64 << 20, 4 << 20
# They are made again when they are needed, or belong to the running Claude Code.
_CACHES = ("__pycache__", "cc-socks", "claude-cli-nodejs", "claude-host-", "fswatch-probe-", "bash-edit-diff")
_UNTOUCHED = "untouched"


class PluginWatch:
    """Reports what is opened in some plugins. Where the system cannot tell, the whole folder counts as opened."""

    def __init__(self, plugins: list[Json]) -> None:
        self.was_written = False
        self._roots = [plugin["path"] for plugin in plugins]
        self._folders: dict[int, tuple[int, str]] = {}
        self._files: dict[int, tuple[int, str]] = {}
        self._seen: Counter[tuple[int, str, str]] = Counter()
        self._tripwires: dict[str, tuple[int, str]] = {}
        self._events = -1
        if plugins and sys.platform == "linux":
            import ctypes

            self._libc = ctypes.CDLL(None)
            self._events = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        for index, plugin in enumerate(plugins):
            for name in plugin["tripwires"]:
                self._lay_tripwire(index, name)
            self._watch(index, plugin["counted"])

    def take(self) -> list[tuple[int, str, str, int]]:
        """Since the last call: a plugin's index, a name in it, how that was used, and how often."""
        with suppress(OSError):
            while data := os.read(self._events, 1 << 18):
                self._count(data)
        for path, (index, name) in list(self._tripwires.items()):
            if _was_followed(path):
                self._seen[index, name, "tripped"] += 1
                del self._tripwires[path]
        seen, self._seen = self._seen, Counter()
        return [(*what, times) for what, times in seen.items()]

    def close(self) -> None:
        with suppress(OSError):
            os.close(self._events)

    def _lay_tripwire(self, index: int, name: str) -> None:
        """A link that leads nowhere acts as a missing file, and its time of access shows that it was looked for."""
        path = f"{self._roots[index]}/{name}"
        with suppress(OSError):
            _remove(path)
            os.symlink("/evalgate/nowhere", path)
            os.utime(path, (0, 1), follow_symlinks=False)
            if not os.path.exists(path) and _was_followed(path):
                os.utime(path, (0, 1), follow_symlinks=False)
                self._tripwires[path] = index, name
                return
        self._seen[index, name, "unguarded"] += 1

    def _watch(self, index: int, counted: list[str]) -> None:
        root, folders = self._roots[index], ["."]
        for folder in folders:
            if len(folders) > _MOST_WATCHES or os.path.basename(folder) in _DEPENDENCIES:
                self._seen[index, folder, "unwatched"] += 1
                continue
            with os.scandir(f"{root}/{folder}") as entries:
                folders += [_join(folder, entry.name) for entry in entries if entry.is_dir(follow_symlinks=False)]
        # Only now, since the walk has opened each of them.
        for folder in folders:
            if (watch := self._add(f"{root}/{folder}")) < 0:
                self._seen[index, folder, "unwatched"] += 1
            self._folders[watch] = index, folder
        # The kernel merges an event with an equal one just before it. A second watch puts another in between.
        for name in counted:
            self._files[self._add(f"{root}/{name}")] = index, name

    def _add(self, path: str) -> int:
        mask = _OPEN | _CLOSE | _ATTRIB | _WRITES | _DO_NOT_FOLLOW
        return -1 if self._events < 0 else int(self._libc.inotify_add_watch(self._events, os.fsencode(path), mask))

    def _count(self, data: bytes) -> None:
        offset = 0
        while offset < len(data):
            watch, mask, _, length = _EVENT.unpack_from(data, offset)
            offset += _EVENT.size + length
            entry = os.fsdecode(data[offset - length : offset].rstrip(b"\0"))
            if mask & _OVERFLOW:
                self._seen.update((index, ".", "unwatched") for index in range(len(self._roots)))
            elif watch in self._folders:
                self._count_in_folder(*self._folders[watch], entry, mask)
            elif mask & _ATTRIB and watch in self._files:
                # As when it gets a hard link.
                self._seen[(*self._files[watch], "opened")] += 1

    def _count_in_folder(self, index: int, folder: str, entry: str, mask: int) -> None:
        name = _join(folder, entry)
        self.was_written |= bool(mask & _WRITES) and "__pycache__" not in name
        if not entry:
            self._seen.update([(index, folder, "listed")] if mask & _OPEN else [])
        elif mask & (_MOVED_FROM | _DELETE) or (mask & _OPEN and not mask & _IS_FOLDER):
            self._seen[index, name, "opened"] += 1


def _join(folder: str, entry: str) -> str:
    return entry if folder == "." else f"{folder}/{entry}"


def _was_followed(link: str) -> bool:
    with suppress(OSError):
        return os.lstat(link).st_atime > 0
    return True


def _remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        for name in os.listdir(path):
            _remove(f"{path}/{name}")
        os.rmdir(path)
    elif os.path.lexists(path):
        os.unlink(path)


class RunFiles:
    """How the folders that a run can write to differ from the start. Methods raise OSError once that is too much.

    A path is described as [kind, mode, identity], or None once it is gone. A file's identity is its size and checksum.
    """

    def __init__(self, roots: list[str], workspace: str) -> None:
        self._roots = roots
        self._workspace = workspace
        self._at_start = dict(self._stamps())
        self._described: dict[str, tuple[object, list[Any]]] = {}
        self._reported: Json = {}
        self._wanted: Json = {}
        self._contents: dict[str, str] = {}
        self._sent: set[str] = set()
        self._room = _MOST_KEPT_BYTES

    def report(self) -> Json:
        """What has changed since the last report, with the content of small files."""
        now, before, contents = self._changes(), self._reported, {}
        self._reported = now
        delta = {path: now.get(path, _UNTOUCHED) for path in _differing(now, before)}
        files = {entry[2]: path for path, entry in delta.items() if entry and entry[0] == "file"}
        for size, identity in sorted((_size(identity), identity) for identity in files.keys() - self._sent):
            if size <= self._room:
                with open(files[identity], "rb") as file:
                    content = file.read(size)
                if _identity(content) == identity:
                    contents[identity], self._room = binascii.b2a_base64(content).decode(), self._room - size
        self._sent.update(contents)
        return {"delta": delta, "contents": contents}

    def expect(self, delta: Json, contents: dict[str, str]) -> None:
        """Takes the next report of an earlier run."""
        self._wanted.update(delta)
        self._contents.update(contents)

    def restore(self) -> list[str] | None:
        """Makes the folders what that run's reports say. Returns None if it cannot.

        Otherwise it returns the paths that differed, those of folders with a slash at the end.
        """
        now = self._changes()
        differing = {
            path: (now.get(path, _UNTOUCHED), self._wanted.get(path, _UNTOUCHED))
            for path in _differing(now, self._wanted)
        }
        # Claude Code's shell sandbox makes empty files and folders in the home, at a time of its own, and needs them.
        blank = {path for path, both in differing.items() if all(map(_is_blank, both)) and self._is_new_outside(path)}
        paths = sorted(path for path, (_, wanted) in differing.items() if path not in blank or wanted != _UNTOUCHED)
        # Git's index holds inodes and times, so it always differs. Its entries do only if some file does.
        if all("/.git/" in path for path in paths):
            paths = [path for path in paths if not path.endswith("/.git/index")]
        for path in paths:
            wanted = self._wanted.get(path, _UNTOUCHED)
            if wanted == _UNTOUCHED and path in self._at_start:
                if not path.endswith("/.git/index"):
                    return None
            elif wanted in (None, _UNTOUCHED):
                _remove(path)
            elif wanted[0] == "file" and wanted[2] not in self._contents:
                return None
            else:
                self._put(path, *wanted)
        folders = {path for path in paths if any(entry and entry[0] == "folder" for entry in differing[path])}
        return [path + "/" * (path in folders) for path in paths if path not in blank]

    def _is_new_outside(self, path: str) -> bool:
        return path not in self._at_start and not path.startswith(self._workspace)

    def _put(self, path: str, kind: str, mode: int, identity: str) -> None:
        if kind == "folder":
            os.makedirs(path, exist_ok=True)
            os.chmod(path, mode)
            return
        earlier = os.lstat(path) if os.path.lexists(path) else None
        _remove(path)
        if kind == "link":
            os.symlink(identity, path)
            return
        with open(path, "xb") as file:
            file.write(binascii.a2b_base64(self._contents[identity]))
        os.chmod(path, mode)
        if earlier:
            # Claude Code would tell the agent that someone else has edited it.
            os.utime(path, ns=(earlier.st_atime_ns, earlier.st_mtime_ns))

    def _changes(self) -> Json:
        stamps, room = dict(self._stamps()), _MOST_CHANGED_BYTES
        changes: Json = dict.fromkeys(self._at_start.keys() - stamps.keys())
        for path, stamp in stamps.items():
            if stamp != self._at_start.get(path):
                if self._described.get(path, (None,))[0] != stamp:
                    if (room := room - stamp[1]) < 0:
                        raise OSError("Too much has changed.")
                    self._described[path] = stamp, _describe(path, stamp[0])
                changes[path] = self._described[path][1]
        return changes

    def _stamps(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        folders, count = list(self._roots), 0
        for folder in folders:
            with suppress(FileNotFoundError), os.scandir(folder) as entries:
                for entry in (entry for entry in entries if not entry.name.startswith(_CACHES)):
                    if (count := count + 1) > _MOST_ENTRIES:
                        raise OSError("There are too many files.")
                    with suppress(FileNotFoundError):
                        status = entry.stat(follow_symlinks=False)
                        if entry.is_dir(follow_symlinks=False):
                            folders.append(entry.path)
                            yield entry.path, (status.st_mode, 0)
                        elif entry.is_symlink() or entry.is_file():
                            yield entry.path, (status.st_mode, status.st_size, status.st_ino, status.st_ctime_ns)


def _differing(one: Json, other: Json) -> list[str]:
    return [path for path in {*one, *other} if one.get(path, _UNTOUCHED) != other.get(path, _UNTOUCHED)]


def _is_blank(entry: Any) -> bool:
    return entry in (None, _UNTOUCHED) or entry[0] == "folder" or entry[2].startswith("0-")


def _describe(path: str, mode: int) -> list[Any]:
    if stat.S_ISDIR(mode):
        return ["folder", stat.S_IMODE(mode), ""]
    if stat.S_ISLNK(mode):
        return ["link", 0, os.readlink(path)]
    with open(path, "rb") as file:
        return ["file", stat.S_IMODE(mode), _identity(file.read())]


def _identity(content: bytes) -> str:
    return f"{len(content)}-{zlib.crc32(content):x}-{zlib.adler32(content):x}"


def _size(identity: str) -> int:
    return int(identity.partition("-")[0])


class Observer:
    """Answers evalgate's requests. Each names one of these methods, and gives its arguments."""

    def __init__(self) -> None:
        self._files: RunFiles | None = None
        self._plugins = PluginWatch([])

    def watch(self, plugins: list[Json]) -> None:
        """Call it as each run starts. An earlier run in this sandbox is forgotten."""
        self._plugins.close()
        self._plugins, self._files = PluginWatch(plugins), None

    def start_relay(self, source: str, **arguments: Any) -> Any:
        """The source is that of mocks/command_relay.py, which only a run with mocked commands needs."""
        module: Json = {}
        exec(source, module)
        return module["start"](**arguments)

    def begin(self, roots: list[str], workspace: str) -> None:
        with suppress(OSError):
            self._files = RunFiles(roots, workspace)

    def restore(self, expected: Json, now: bool) -> list[str] | None:
        with suppress(OSError):
            if self._files:
                self._files.expect(**expected)
                return self._files.restore() if now else None
        return None

    def look(self) -> Json:
        """`files` is None where they could not be put back as they are now."""
        seen, files = self._plugins.take(), None
        with suppress(OSError):
            files = self._files.report() if self._files and not self._plugins.was_written else None
        self._files = self._files if files else None
        return {"seen": seen, "files": files}
