"""Carries recordings between jobs as one tar file, since an artifact would lose the times that give their age."""

import io
import os
import re
import shutil
import tarfile
import time
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO

PACKAGE_NAME = "recordings.tar"
# What reading a damaged package, or the artifact around it, may raise.
DAMAGE = (OSError, EOFError, KeyError, ValueError, tarfile.TarError, zipfile.BadZipFile, zlib.error)

_RECORDING = re.compile(r"[\w-]{2}/[\w.+=@-]{1,200}\.evalgate", re.ASCII)
_PRUNED = "pruned.txt"
# The most that tar adds to a file. Counting it also bounds the number of files.
_OVERHEAD_BYTES = 2048


def recordings_in(folder: Path) -> dict[str, int]:
    """Each recording's name, and the second in which it was recorded."""
    named = ((file.relative_to(folder).as_posix(), file) for file in folder.glob("??/*"))
    return {name: int(file.lstat().st_mtime) for name, file in named if _RECORDING.fullmatch(name)}


def link_newer(source: Path, recordings: Mapping[str, int], destination: Path) -> None:
    """Lays these recordings over another folder's. They never change, so both folders can share the file."""
    present = recordings_in(destination)
    for name in (name for name, at in recordings.items() if at > present.get(name, -1)):
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        (destination / name).unlink(missing_ok=True)
        os.link(source / name, destination / name, follow_symlinks=False)


def pack(folder: Path, pruned: Iterable[str], package: Path, room: int) -> None:
    """Packs the folder's newest recordings, as far as they fit in that many bytes, and the names of pruned ones."""
    recordings = recordings_in(folder)
    with tarfile.open(package, "w") as archive:
        for name in sorted(recordings, key=recordings.__getitem__, reverse=True):
            member = tarfile.TarInfo(name)
            member.size, member.mtime = (folder / name).stat().st_size, recordings[name]
            if member.size + _OVERHEAD_BYTES <= room:
                room -= member.size + _OVERHEAD_BYTES
                with (folder / name).open("rb") as file:
                    archive.addfile(member, file)
        names = "\n".join(pruned).encode()
        member = tarfile.TarInfo(_PRUNED)
        member.size = len(names)
        archive.addfile(member, io.BytesIO(names))


class Unpacker:
    """Lays packages over a folder of recordings, up to `room` bytes in all. It writes nothing but recordings."""

    def __init__(self, folder: Path, room: int) -> None:
        self.room = room
        self._folder = folder
        self._present = recordings_in(folder)

    def unpack(self, package: IO[bytes], *, prune: bool = False) -> int:
        """Returns how many recordings were new. With `prune`, those that the package's maker pruned go here too."""
        count = 0
        with tarfile.open(fileobj=package, mode="r|") as archive:
            for member in archive:
                if member.size + _OVERHEAD_BYTES > self.room:
                    print("Some recordings were left out, since they do not fit in `cache-mb`.", flush=True)
                    break
                self.room -= member.size + _OVERHEAD_BYTES
                if not (member.isfile() and (content := archive.extractfile(member))):
                    continue
                if member.name == _PRUNED and prune:
                    self._remove(content.read().decode().splitlines())
                # A time in the future would keep a recording from ever expiring.
                at = int(min(member.mtime, time.time()))
                if _RECORDING.fullmatch(member.name) and at > self._present.get(member.name, -1):
                    self._write(member.name, content, at)
                    count += 1
        return count

    def _write(self, name: str, content: IO[bytes], at: int) -> None:
        path, draft = self._folder / name, self._folder / "unpacking"
        try:
            with draft.open("wb") as file:
                shutil.copyfileobj(content, file)
            os.utime(draft, (at, at))
            path.parent.mkdir(exist_ok=True)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        self._present[name] = at

    def _remove(self, names: Iterable[str]) -> None:
        for name in self._present.keys() & names:
            (self._folder / name).unlink()
            del self._present[name]
