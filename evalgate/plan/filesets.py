"""A set of files that goes into runs, with the digests that tell whether it has changed."""

import posixpath
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from evalgate.digests import digest, file_digest
from evalgate.sandbox.archive import Folder, Item, Link, shared_mode

# A file's size and mode come first.
_Stamp = tuple[int, ...] | None


class FileSet:
    """Files, links and folders by their names in a sandbox, and what they were like when they were listed."""

    def __init__(self, files: Mapping[str, str | Item], watched: Iterable[Path] = ()) -> None:
        """A change to one of `watched` counts too: to a folder, if a file is added to it or removed."""
        self.files = dict(files)
        self.paths = [item for item in self.files.values() if isinstance(item, Path)]
        self._stamps = {path: _stamp(path) for path in (*self.paths, *watched)}
        self._identities: dict[str, object] = {}

    def identity(self, name: str) -> object:
        if name not in self._identities:
            self._identities[name] = _identity(self.files[name])
        return self._identities[name]

    @cached_property
    def digest(self) -> str:
        return digest({name: self.identity(name) for name in self.files})

    @cached_property
    def shape(self) -> dict[str, str]:
        """For each name, what a test such as `[ -x NAME ]` can tell without opening it."""
        return {name: self._shape_of(name, item) for name, item in self.files.items()}

    @cached_property
    def shape_digest(self) -> str:
        return digest(self.shape)

    def _shape_of(self, name: str, item: str | Item) -> str:
        if isinstance(item, Link | Folder):
            return repr(item)
        stamp = self._stamps[item] if isinstance(item, Path) else None
        is_program = stamp[1] & 0o100 if stamp else str(item).startswith("#!")
        return f"{'' if self.size_of(name) else 'empty '}{'program' if is_program else 'file'}"

    def size_of(self, name: str) -> int:
        item = self.files.get(name)
        if isinstance(item, Path) and (stamp := self._stamps[item]):
            return stamp[0]
        return len(item.encode()) if isinstance(item, str) else 0

    def entries_of(self, folder: str) -> Sequence[str]:
        """The top is "."."""
        return self._entries.get(folder, ())

    def at_and_below(self, name: str) -> list[str]:
        names = self._sorted_names
        below = names if name == "." else names[bisect_left(names, f"{name}/") : bisect_left(names, f"{name}0")]
        return [name, *below] if name in self.files else below

    def named(self, words: Set[str]) -> list[str]:
        """The files whose own names are among the words."""
        return [name for name in self.files if name.rpartition("/")[2] in words and self.size_of(name)]

    @cached_property
    def _sorted_names(self) -> list[str]:
        return sorted(self.files)

    @cached_property
    def _entries(self) -> dict[str, list[str]]:
        entries = defaultdict(list)
        for name in self.files:
            entries[posixpath.dirname(name) or "."].append(name)
        return entries

    @cached_property
    def content_digest(self) -> str:
        """Of the files alone, with links followed. Fingerprints are made of it, so its form must not change."""
        identities = {name: self.identity(source) for name, source in self._files_at("", "", ())}
        return digest([(name, *found) for name, found in sorted(identities.items()) if isinstance(found, tuple)])

    def _files_at(self, source: str, shown_as: str, trail: tuple[str, ...]) -> Iterator[tuple[str, str]]:
        """Each file at or below `source`: its name with `shown_as` in the place of `source`, and its own name."""
        is_folder = isinstance(self.files.get(source, Folder()), Folder)
        prefix = f"{source}/" if source else ""
        for name in [name for name in self.files if name.startswith(prefix)] if is_folder else [source]:
            item, shown = self.files[name], shown_as + name.removeprefix(source)
            if not isinstance(item, Link):
                yield shown, name
            elif name not in trail:
                target = posixpath.normpath(posixpath.join(posixpath.dirname(name), item.target))
                # A link to a folder that holds it would lead on for ever.
                if not name.startswith(f"{target}/"):
                    yield from self._files_at(target, shown, (*trail, name))

    @cached_property
    def size(self) -> int:
        return sum(stamp[0] for stamp in self._stamps.values() if stamp)

    def is_unchanged(self, names: Iterable[str] | None = None) -> bool:
        """Whether a run really got what the digest describes, or these files of it. People edit while a suite runs."""
        items = self._stamps if names is None else map(self.files.get, names)
        return all(self._stamps[item] == _stamp(item) for item in items if isinstance(item, Path))

    def under(self, prefix: str) -> dict[str, str | Item]:
        return {f"{prefix}/{name}": item for name, item in self.files.items()}


def folders_above(name: str) -> Iterator[str]:
    """The nearest first: "a/b" and "a" for "a/b/c"."""
    while name := name.rpartition("/")[0]:
        yield name


def _stamp(path: Path) -> _Stamp:
    # An editor may put back the time of modification along with the text, but nothing can put back st_ctime.
    with suppress(OSError):
        status = path.stat()
        return status.st_size, status.st_mode, status.st_ino, status.st_mtime_ns, status.st_ctime_ns
    return None


def _identity(item: str | Item) -> object:
    if isinstance(item, Path):
        with suppress(FileNotFoundError):
            return shared_mode(item.stat().st_mode), file_digest(item)
    return repr(item) if isinstance(item, Link | Folder | str) else None
