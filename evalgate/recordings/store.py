"""A folder of disposable entries that processes may share. Anything doubtful is a miss."""

import hashlib
import os
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import orjson
import zstandard

from evalgate.digests import digest
from evalgate.secrets import Secrets

# Raise it when an entry's meaning changes: older entries become misses and are pruned in time.
_FORMAT = 5
_SUFFIX = ".evalgate"
# Marks the entries that other entries can make again for free.
_DERIVED_SUFFIX = ".derived" + _SUFFIX
_DAY = 86_400
# The keys of a group's entries share so many characters.
_GROUP_CHARACTERS = 40


@dataclass(frozen=True)
class Entry:
    """One recording: JSON values, and bytes that go with them."""

    value: dict[str, Any]
    attachments: Sequence[bytes] = ()
    # When its oldest part was live. Copying a reply into a new entry must not renew it.
    recorded_at: float = 0
    # It can be made again from recorded turns, as a run's workspace can, so it is the first to be pruned.
    derived: bool = False


class Store:
    """The recordings. An entry that holds one of `secrets` is not stored, and `masked` values are stored masked.

    Without `reads`, it serves only what it has written itself.
    """

    def __init__(
        self, folder: Path, *, reads: bool, writes: bool, days: float, secrets: Secrets, masked: Secrets | None = None
    ) -> None:
        self.folder = folder
        self.write_error: OSError | None = None
        self._reads = reads
        self.writes = writes
        self._oldest = time.time() - days * _DAY
        self._secrets = secrets
        self._masked = masked or Secrets()
        self._written: set[str] = set()
        # Folders that are only read.
        self._beneath: list[Path] = []

    def branch(self, name: str) -> None:
        """From now on it writes to a subfolder, which only a store that branches alike will read or prune."""
        self._beneath.append(self.folder)
        self.folder /= name

    def get(self, key: str) -> Entry | None:
        if not (self._reads or key in self._written):
            return None
        try:
            path = self._find(key)
            head, _, tail = self._masked.unmask(zstandard.decompress(path.read_bytes())).partition(b"\n")
            header = orjson.loads(head)
            if (header["format"], header["key"]) != (_FORMAT, key) or header["at"] <= self._oldest:
                return None
            bounds = pairwise(accumulate(header["sizes"], initial=0))
            attachments = [tail[start:end] for start, end in bounds]
            return Entry(header["value"], attachments, header["at"], path.name.endswith(_DERIVED_SUFFIX))
        except (OSError, MemoryError, zstandard.ZstdError, ValueError, KeyError, TypeError):
            return None

    def group(self, key: str) -> list[Entry]:
        """All that were added under the key."""
        names: set[str] = set()
        for folder in (self.folder, *self._beneath) if self._reads or self._written else ():
            with suppress(OSError):
                names.update(os.listdir(folder / key[:2]))  # noqa: PTH208
        members = (key[:2] + name.removesuffix(_SUFFIX) for name in names if name.startswith(key[2:_GROUP_CHARACTERS]))
        return list(filter(None, map(self.get, sorted(members))))

    def add(self, key: str, entry: Entry) -> None:
        """Each gets a file of its own, so that none is lost when two branches' folders are laid over each other."""
        content = digest(entry.value, [hashlib.sha256(attachment).hexdigest() for attachment in entry.attachments])
        self.put(key[:_GROUP_CHARACTERS] + content[_GROUP_CHARACTERS:], entry)

    def has_written(self, key: str) -> bool:
        return key in self._written

    def has(self, key: str) -> bool:
        """Quicker than `get`, but blind to damage."""
        with suppress(OSError):
            return (self._reads or key in self._written) and self._find(key).stat().st_mtime > self._oldest
        return False

    def holds_a_secret(self, data: bytes) -> bool:
        return self._secrets.found_in(data) or self._masked.found_in(data)

    def put(self, key: str, entry: Entry) -> None:
        if not self.writes:
            return
        at = entry.recorded_at or time.time()
        sizes = [len(attachment) for attachment in entry.attachments]
        header = {"format": _FORMAT, "key": key, "at": at, "sizes": sizes, "value": entry.value}
        data = b"".join([orjson.dumps(header), b"\n", *entry.attachments])
        if self._secrets.found_in(data):
            return
        compressed = zstandard.ZstdCompressor(write_checksum=True).compress(self._masked.mask(data))
        try:
            self._write(self._path(key, _DERIVED_SUFFIX if entry.derived else _SUFFIX), compressed, at)
            self._written.add(key)
        except OSError as error:
            self.write_error = error

    def prune(self, megabytes: int, *, was_restored: bool = False) -> None:
        """Removes what has expired or does not fit. What was paid for has the first claim on room, then the newest.

        Other people's files are left alone. The folder has grown only if this store wrote, or if it `was_restored`.
        """
        if not (self._written or (was_restored and self.writes)):
            return
        found = []
        for path in self.folder.glob(f"??/*{_SUFFIX}"):
            with suppress(OSError):
                status = path.stat()
                found.append((not path.name.endswith(_DERIVED_SUFFIX), status.st_mtime, status.st_size, path))
        room = megabytes * 1_000_000
        for _, at, size, path in sorted(found, reverse=True):
            if size > room or at <= self._oldest:
                path.unlink(missing_ok=True)
            else:
                room -= size

    def _find(self, key: str) -> Path:
        folders, suffixes = (self.folder, *self._beneath), (_SUFFIX, _DERIVED_SUFFIX)
        *paths, last = (folder / key[:2] / (key[2:] + suffix) for folder in folders for suffix in suffixes)
        return next(filter(Path.exists, paths), last)

    def _path(self, key: str, suffix: str) -> Path:
        return self.folder / key[:2] / (key[2:] + suffix)

    def _write(self, path: Path, data: bytes, at: float) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, suffix=_SUFFIX, delete=False) as file:
            file.write(data)
        os.utime(file.name, (at, at))
        Path(file.name).replace(path)
