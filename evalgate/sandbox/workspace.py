"""A finished workspace. It stays an archive, and links are followed only within it, so no path can lead outside."""

import copy
import os
import posixpath
import tarfile
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import IO

from evalgate.formats.file_changes import FileChange
from evalgate.graders.evidence import UnreadableFile
from evalgate.sandbox.archive import Archive
from evalgate.sandbox.box import Box, SandboxFailed
from evalgate.secrets import Secrets

LARGEST_WORKSPACE = 2 << 30
MOST_FILES = 200_000
_LARGEST_GRADED_FILE = 10 * 1024 * 1024
_MOST_LINKS = 40
# Of the text that changes are shown with: for one file, and for all that a run edited or deleted.
_LARGEST_TEXT, _MOST_EARLIER_TEXT = 256_000, 8_000_000
_CHUNK = 1 << 20


class TooLarge(Exception):
    """The run left more than can be collected."""


class Workspace:
    """The files that a run left, as they are. Whatever goes into an output is read through `redacted`."""

    def __init__(self, archive: IO[bytes], root: str, secrets: Secrets) -> None:
        self.created: Sequence[str] = ()
        # Each file that the run edited or deleted, with the text that it had, where that is kept.
        self.earlier: Mapping[str, str | None] = {}
        self.root = root
        self.archive = Archive(archive)
        self._secrets = secrets
        self._hidden = Secrets()
        members = self.archive.members(MOST_FILES + 1)
        if len(members) > MOST_FILES:
            raise TooLarge(f"the workspace holds more than {MOST_FILES:,} files")
        self._members = {_readable(member.name): member for member in members}

    def redacted(self) -> "Workspace":
        """A view of the same archive, with no secret in names or contents."""
        view = copy.copy(self)
        view._hidden = self._secrets
        view._members = {self._secrets.redact(name): member for name, member in self._members.items()}
        view.created = [self._secrets.redact(name) for name in self.created]
        view.earlier = {self._secrets.redact(name): text for name, text in self.earlier.items()}
        return view

    def files(self) -> list[str]:
        """All but folders and the insides of git repositories."""
        return [name for name, member in self._members.items() if not (member.isdir() or _is_in_git(name))]

    def at_start(self) -> list[str]:
        """The files that the run started with."""
        return sorted({*self.files(), *self.earlier}.difference(self.created))

    def changes(self) -> Iterator[FileChange]:
        """Each file that the run created, edited or deleted, in order of path. A renamed file is two changes."""
        for path in sorted({*self.created, *self.earlier}):
            before = (text := self.earlier.get(path)) and self._hidden.redact(text)
            if path not in self._members or self._members[path].isdir():
                yield FileChange(path, "deleted", before, None)
            else:
                after = (text := self._text(path)) and self._hidden.redact(text)
                yield FileChange(path, "edited" if path in self.earlier else "created", before, after)

    def compare_with(self, start: "Workspace", names: Collection[str]) -> None:
        """Finds what was edited or deleted since `start`. `names` also has the files of it that could not be read."""
        present, room = set(self.files()), _MOST_EARLIER_TEXT
        changed = [
            name
            for name in names
            if not _is_in_git(name) and (name not in present or (name in start._members and self._differs(name, start)))
        ]
        earlier = {}
        # Small files first, so that a generated one does not crowd out the sources.
        for name in sorted(changed, key=lambda name: (start.size(name), name)):
            room -= start.size(name)
            earlier[name] = start._text(name) if room >= 0 and name in start._members else None
        self.earlier = earlier

    def size(self, path: str) -> int:
        return member.size if (member := self._members.get(path)) else 0

    def read(self, path: str) -> bytes:
        member = self._resolve(path)
        if not member.isfile():
            raise UnreadableFile(f"{path} is not a regular file")
        if member.size > _LARGEST_GRADED_FILE:
            raise UnreadableFile(f"{path} is larger than 10 MB")
        data = self.archive.content(member)
        if self._hidden.found_in(data):
            return self._hidden.redact(data.decode(errors="replace")).encode()
        return data

    def contents(self) -> Iterator[tuple[str, bytes]]:
        """Each file that graders could read."""
        for name in self.files():
            with suppress(UnreadableFile):
                yield name, self.read(name)

    def close(self) -> None:
        self.archive.close()

    def _stored(self, name: str) -> tarfile.TarInfo:
        """Of a file with several names, the archive holds the content once."""
        member = self._members[name]
        return self._members.get(self._hidden.redact(_readable(member.linkname)), member) if member.islnk() else member

    def _differs(self, name: str, other: "Workspace") -> bool:
        """As git would say: by content, by where a link leads, or by whether it is executable."""
        ours, theirs = self._stored(name), other._stored(name)
        if _outline(ours) != _outline(theirs):
            return True
        if ours.issparse() or theirs.issparse():
            return self.archive.content(ours) != other.archive.content(theirs)
        spans = ((start, min(start + _CHUNK, ours.size)) for start in range(0, ours.size, _CHUNK))
        here, there = ours.offset_data, theirs.offset_data
        return any(self.archive[here + a : here + b] != other.archive[there + a : there + b] for a, b in spans)

    def _text(self, name: str) -> str | None:
        member = self._stored(name)
        if member.isfile() and member.size <= _LARGEST_TEXT and b"\0" not in (data := self.archive.content(member)):
            with suppress(UnicodeDecodeError):
                return data.decode()
        return None

    def _resolve(self, path: str) -> tarfile.TarInfo:
        here, ahead, links = ".", path.split("/"), 0
        while ahead:
            here = posixpath.normpath(posixpath.join(here, ahead.pop(0)))
            if path.startswith("/") or here.split("/")[0] == "..":
                raise UnreadableFile(f"{path} leads outside the workspace")
            member = self._members.get(here)
            if member is None or links > _MOST_LINKS:
                raise UnreadableFile(f"{path} does not exist in the workspace")
            if member.issym() or member.islnk():
                links += 1
                target = _readable(member.linkname) if member.islnk() else member.linkname
                here = "." if member.islnk() or target.startswith("/") else posixpath.dirname(here) or "."
                ahead[:0] = (posixpath.relpath(target, self.root) if target.startswith("/") else target).split("/")
        return self._members[here]


def _outline(member: tarfile.TarInfo) -> tuple[object, ...]:
    return member.isfile(), member.size, member.linkname, member.isfile() and bool(member.mode & 0o111)


def _is_in_git(name: str) -> bool:
    return ".git" in name.split("/")


def _readable(name: str) -> str:
    return posixpath.normpath(os.fsencode(name).decode(errors="replace"))


async def list_files(box: Box) -> set[str]:
    listing = bytearray()
    await box.run(["find", ".", "!", "-type", "d", "-print0"], on_stdout=listing.extend, alone=False)
    return {_readable(os.fsdecode(name)) for name in bytes(listing).split(b"\0") if name}


async def collect(box: Box, before: Collection[str], secrets: Secrets) -> Workspace:
    archive = tempfile.SpooledTemporaryFile(1 << 20)  # noqa: SIM115 - the workspace owns it

    def keep(data: bytes) -> None:
        if archive.tell() > LARGEST_WORKSPACE:
            raise TooLarge("the workspace is larger than 2 GB")
        archive.write(data)

    # The run may have removed its workspace, or locked some of it. Nothing that it wrote is on tar's path.
    script = 'mkdir -p "$1"; chmod -R u+rX "$1"; cd "$1" && tar -c -f - .'
    argv = ["sh", "-c", script, "sh", str(box.layout.workspace)]
    finished = await box.run(argv, cwd=box.layout.root, env={"COPYFILE_DISABLE": "1"}, on_stdout=keep)
    try:
        workspace = Workspace(archive, str(box.layout.workspace), secrets)
    except tarfile.TarError as error:
        raise SandboxFailed(f"The workspace could not be collected: {finished.output}") from error
    workspace.created = [name for name in workspace.files() if name not in before]
    return workspace
