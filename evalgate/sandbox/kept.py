"""Keeps a finished workspace on the author's machine: as a folder to look into, and as an archive for a shell.

An agent wrote all of it. A shell's prompt or an editor runs git in any folder that it opens, and git runs what a
repository's configuration names, so the folder has no such file under its own name, no link and no program.
"""

import copy
import io
import posixpath
import re
import shutil
import tarfile
import unicodedata
import zlib
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from evalgate.graders.evidence import UnreadableFile
from evalgate.sandbox.workspace import MOST_FILES, Workspace
from evalgate.secrets import Secrets

_DISABLED = ".disabled"
_IN_A_REPOSITORY = re.compile(
    r"config|config\.worktree|commondir|gitdir|hooks/.*|objects/info/(http-)?alternates", re.S
)
# A `.git` that is a file points to another repository. Editors and Claude Code trust the folders below a trusted one.
_OBEYED = re.compile(
    r"(.*/)?(\.git|\.envrc|\.mcp\.json|\.claude/settings[^/]*\.json|\.(vscode|idea|zed|cursor|devcontainer)/.*)", re.S
)
_SIGNS = ("objects", "commondir")
# No copy is executable, which git must not take for a change.
_CORE = b"[core]\nrepositoryformatversion = %d\nfilemode = false"
_FORMAT_SETTING = re.compile(rb"^\s*(objectformat = sha256|refstorage = reftable)\s*$", re.I | re.M)
_OBJECT = re.compile(r"(.*/)?objects/([0-9a-f]{2}/[0-9a-f]{38,}|pack/[^/]+\.pack)")
_LARGEST_OBJECT = 256 << 20
_CHUNK = 1 << 14
_LEFT_OUT = "evalgate left out {}, since it holds a secret or could not be searched for one.\n"


def keep_workspace(workspace: Workspace, secrets: Secrets, folder: Path, archive: Path) -> None:
    """Both are redacted. `workspace` is not."""
    shown = workspace.redacted()
    members = workspace.archive.members(MOST_FILES)
    repositories = _repositories({_folded(secrets.redact(member.name)) for member in members})
    # What an earlier run left in the same --output-dir could complete a repository that this one began.
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    with tarfile.open(archive, "w") as packed:
        for member in members:
            entry, data = _redacted(member, workspace, secrets)
            packed.addfile(entry, io.BytesIO(data))
            name = posixpath.normpath(entry.name)
            if name.startswith("/") or ".." in name.split("/"):
                continue
            # Names that differ only in case clash on a Mac, and one such file must not cost the run its result.
            with suppress(UnreadableFile, OSError):
                if entry.isdir():
                    (folder / name).mkdir(parents=True, exist_ok=True)
                else:
                    _write(folder, name, data if entry.isfile() else shown.read(name), repositories)


def _write(folder: Path, name: str, data: bytes, repositories: Collection[str]) -> None:
    folded, path = _folded(name), folder / name
    inside = [rest for parent, rest in _splits(folded) if parent in repositories]
    path.parent.mkdir(parents=True, exist_ok=True)
    is_obeyed = _OBEYED.fullmatch(folded) or any(map(_IN_A_REPOSITORY.fullmatch, inside))
    path.with_name(path.name + _DISABLED * bool(is_obeyed)).write_bytes(data)
    if "config" in inside and (formats := _FORMAT_SETTING.findall(data)):
        path.write_bytes(b"\n".join([_CORE % 1, b"[extensions]", *formats, b""]))
    elif "config" in inside:
        path.write_bytes(_CORE % 0 + b"\n")


def _repositories(names: Collection[str]) -> set[str]:
    """Git takes any folder with these entries for a repository, whatever it is called."""
    found = {parent for name in names for parent, rest in _splits(name) if rest.partition("/")[0] in _SIGNS}
    return {parent for parent in found if f"{parent}head" in names}


def _splits(name: str) -> Iterator[tuple[str, str]]:
    """Each folder above a path, with its slash, and the rest of the path."""
    yield "", name
    yield from ((name[: slash.end()], name[slash.end() :]) for slash in re.finditer("/", name))


def _folded(name: str) -> str:
    """The name as the least exacting file system sees it."""
    if not name.isascii():
        name = "".join(each for each in unicodedata.normalize("NFKC", name) if unicodedata.category(each) != "Cf")
    return "/".join(part.rstrip(". ") for part in posixpath.normpath(name).casefold().split("/"))


def _redacted(member: tarfile.TarInfo, workspace: Workspace, secrets: Secrets) -> tuple[tarfile.TarInfo, bytes]:
    entry, data = copy.copy(member), workspace.archive.content(member) if member.isfile() else b""
    entry.name, entry.linkname, entry.pax_headers = secrets.redact(member.name), secrets.redact(member.linkname), {}
    if data and _OBJECT.fullmatch(member.name) and _may_hold_a_secret(data, secrets):
        entry.name, data = f"{entry.name}.left-out", _LEFT_OUT.format(posixpath.basename(entry.name)).encode()
    elif secrets.found_in(data):
        data = secrets.redact(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    entry.type, entry.size = tarfile.REGTYPE if member.isfile() else member.type, len(data)
    return entry, data


def _may_hold_a_secret(data: bytes, secrets: Secrets) -> bool:
    """Git compresses what is committed, so redacting the bytes would miss it."""
    try:
        return any(map(secrets.found_in, _packed_objects(data) if data[:4] == b"PACK" else [_inflate(data, 0)[0]]))
    except (zlib.error, IndexError):
        return True


def _packed_objects(pack: bytes) -> Iterator[bytes]:
    at = 12
    for _ in range(int.from_bytes(pack[8:12])):
        kind = pack[at] >> 4 & 7
        # Its size, and then for a delta the distance to its base (6) or that one's hash (7).
        for _ in range(1 + (kind == 6)):
            while pack[at] & 0x80:
                at += 1
            at += 1
        content, at = _inflate(pack, at + 20 * (kind == 7))
        yield content


def _inflate(data: bytes, at: int) -> tuple[bytes, int]:
    """What is compressed at this place, and where it ends."""
    inflater, content = zlib.decompressobj(), bytearray()
    while not inflater.eof:
        if not (piece := data[at : at + _CHUNK]) or len(content) > _LARGEST_OBJECT:
            raise zlib.error
        content += inflater.decompress(piece)
        at += len(piece)
    return bytes(content), at - len(inflater.unused_data)
