"""Splits a plugin for containers: a small copy of each run's own, and large folders that all runs share.

Only in a copy of its own can a run's reading be told from that of the others. Copying 200 MB for each would be slow.
"""

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from evalgate.sandbox.archive import archive_pieces

_LARGE_ENTRIES, _LARGE_BYTES = 400, 4 << 20
_MOST_OWN_ENTRIES, _MOST_OWN_BYTES = 5000, 32 << 20
# Slow copies are better than paying for the runs.
_MOST_WRITABLE_BYTES = 256 << 20
# Each is a volume to make and to mount.
_MOST_SHARED = 8
_READ_AT_START = (".claude-plugin", "commands", "agents")


@dataclass(frozen=True)
class PluginCopy:
    """How one plugin gets into a container."""

    source: Path
    path: PurePosixPath
    # Read-only folders, by their paths in the plugin. "." is all of it.
    shared: tuple[str, ...]
    # A tar archive of the rest.
    own: bytes

    @property
    def writable_folders(self) -> set[PurePosixPath]:
        """Those on the way to a shared folder. The engine would make them for root alone."""
        return {self.path / folder for name in self.shared for folder in PurePosixPath(name).parents}


@dataclass
class _Weight:
    entries: int = 0
    size: int = 0
    has_skill: bool = False

    @property
    def share(self) -> float:
        """Above 1, the folder is large."""
        return self.entries / _LARGE_ENTRIES + self.size / _LARGE_BYTES


def split_plugin(plugin: Path, into: PurePosixPath, writable: Collection[str] = ()) -> PluginCopy:
    """If it can, it shares no folder that holds one of the names in `writable`."""
    path, weights = into / plugin.name, dict[str, _Weight]()
    whole = _weigh(plugin, ".", weights)
    shared: list[str] = []
    # A folder is heavier than any in it, so it comes first.
    for name, weight in sorted(weights.items(), key=lambda item: item[1].share, reverse=True):
        is_inside = any(name.startswith(f"{folder}/") for folder in shared)
        needed_at_start = name == "." or weight.has_skill or name.partition("/")[0] in _READ_AT_START
        is_written = any(other.startswith(f"{name}/") for other in writable)
        if weight.share > 1 and not (is_inside or needed_at_start or is_written) and len(shared) < _MOST_SHARED:
            shared.append(name)
    entries = whole.entries - sum(weights[name].entries for name in shared)
    size = whole.size - sum(weights[name].size for name in shared)
    if entries > _MOST_OWN_ENTRIES or size > (_MOST_WRITABLE_BYTES if writable else _MOST_OWN_BYTES):
        return PluginCopy(plugin, path, (".",), b"")
    mounted = {str(folder) for name in shared for folder in (name, *PurePosixPath(name).parents)}
    return PluginCopy(
        plugin, path, tuple(shared), b"".join(archive_pieces(plugin, plugin.name, shared, already_there=mounted))
    )


def _weigh(folder: str | Path, name: str, weights: dict[str, _Weight]) -> _Weight:
    weight = weights[name] = _Weight()
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                inner = _weigh(entry.path, os.path.normpath(f"{name}/{entry.name}"), weights)
            else:
                inner = _Weight(0, entry.stat(follow_symlinks=False).st_size, entry.name == "SKILL.md")
            weight.entries, weight.size = weight.entries + inner.entries + 1, weight.size + inner.size
            weight.has_skill |= inner.has_skill
    weight.has_skill &= not name.endswith("node_modules")
    return weight
