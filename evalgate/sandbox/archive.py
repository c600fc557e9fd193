"""The tar archives that carry files into and out of a sandbox."""

import io
import os
import stat
import tarfile
import threading
import time
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO

_CHUNK = 1 << 20


@dataclass(frozen=True)
class Link:
    """A symbolic link in a copy. Its target is relative, and never leaves the copy."""

    target: str


@dataclass(frozen=True)
class Folder:
    """A folder in a copy."""


# A path is the file to copy.
Item = Path | Link | Folder


def pack(contents: Mapping[str, str | Item], folders: Iterable[str] = ()) -> bytes:
    """A string is a file's text."""
    packed = io.BytesIO()
    pack_into(packed, {**dict.fromkeys(folders, Folder()), **contents})
    return packed.getvalue()


def pack_into(file: IO[bytes], contents: Mapping[str, str | Item]) -> None:
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name, source in contents.items():
            # People delete files while a suite runs.
            with suppress(FileNotFoundError):
                _add(archive, name, source)


def _add(archive: tarfile.TarFile, name: str, source: str | Item) -> None:
    member, data = tarfile.TarInfo(name), b""
    member.mtime, member.mode = int(time.time()) - 1, 0o755
    match source:
        case Folder():
            member.type = tarfile.DIRTYPE
        case Link():
            member.type, member.linkname = tarfile.SYMTYPE, source.target
        case Path():
            member.mode, data = shared_mode(source.stat().st_mode), source.read_bytes()
        case str():
            member.mode, data = 0o644, source.encode(errors="surrogateescape")
    member.size = len(data)
    archive.addfile(member, io.BytesIO(data))


async def stream_folder(folder: Path) -> AsyncIterator[bytes]:
    """An archive of a folder that nothing changes, made as it is sent, since a plugin can be large."""
    # Each piece that is sent costs a round trip, so small files share one.
    gathered = bytearray()
    for piece in archive_pieces(folder, "."):
        gathered += piece
        if len(gathered) >= _CHUNK:
            yield bytes(gathered)
            gathered.clear()
    yield bytes(gathered)


def archive_pieces(
    folder: Path, prefix: str, without: Collection[str] = (), already_there: Collection[str] = ()
) -> Iterator[bytes]:
    """Its contents below `prefix`. Folders in `without` lose their contents, those `already_there` their entry."""
    for parent, folders, files in os.walk(folder):
        below = os.path.relpath(parent, folder)
        names = {name: os.path.normpath(f"{below}/{name}") for name in (*folders, *files)}
        folders[:] = [name for name in folders if names[name] not in without]
        for name in (name for name in names if names[name] not in already_there):
            member, status = tarfile.TarInfo(f"{prefix}/{names[name]}"), os.lstat(path := f"{parent}/{name}")
            member.mtime, member.mode = int(status.st_mtime), shared_mode(status.st_mode)
            if stat.S_ISDIR(status.st_mode):
                member.type = tarfile.DIRTYPE
            elif stat.S_ISLNK(status.st_mode):
                member.type, member.linkname = tarfile.SYMTYPE, os.readlink(path)  # noqa: PTH115
            else:
                member.size = status.st_size
            yield member.tobuf(tarfile.GNU_FORMAT)
            if member.size:
                with open(path, "rb") as file:  # noqa: PTH123
                    while chunk := file.read(_CHUNK):
                        yield chunk + bytes(-len(chunk) % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def shared_mode(mode: int) -> int:
    """The mode for a copy that another user must be able to read."""
    return 0o755 if mode & 0o100 else 0o644


class Archive:
    """A tar file that is read like bytes. It keeps no position, since graders read it from several threads at once."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._size = file.seek(0, io.SEEK_END)
        self._lock = threading.Lock()
        file.seek(0)
        self._tar = tarfile.TarFile(fileobj=file)

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, span: slice) -> bytes:
        start, stop, _ = span.indices(self._size)
        with self._lock:
            self._file.seek(start)
            return self._file.read(stop - start)

    def members(self, most: int) -> list[tarfile.TarInfo]:
        with self._lock:
            return list(islice(self._tar, most))

    def content(self, member: tarfile.TarInfo) -> bytes:
        with self._lock:
            return file.read() if (file := self._tar.extractfile(member)) else b""

    def close(self) -> None:
        self._file.close()
