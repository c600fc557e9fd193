"""Asks git about a checkout, without running any program that its configuration names."""

import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

# In the action's container the checkout may belong to another user, and its configuration must start no program.
_GIT = ("git", "-c", "safe.directory=*", "-c", "core.fsmonitor=false")
_LINK, _SUBMODULE = "120000", "160000"


def ask_git(folder: Path, *question: str) -> str:
    """Empty where git is missing or has no answer."""
    if not shutil.which("git"):
        return ""
    argv = [*_GIT, *question]
    done = subprocess.run(argv, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
    return "" if done.returncode else done.stdout.strip()


def commit_of(repository: Path, ref: str) -> str | None:
    return ask_git(repository, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}") or None


def check_out(repository: Path, commit: str, paths: Sequence[str], folder: Path) -> None:
    """Writes these paths of a commit into a new repository, which borrows the objects but not the configuration.

    Raises CalledProcessError if git cannot.
    """
    if not (entries := _tree(repository, commit, paths)):
        return
    if any(mode == _LINK for mode, *_ in entries):
        # A link may lead anywhere in the repository.
        paths, entries = ["."], _tree(repository, commit, ["."])
    else:
        paths = [path for path in paths if any(Path(name).is_relative_to(path) for *_, name in entries)]
    common = (repository / ask_git(repository, "rev-parse", "--git-common-dir")).resolve()
    # In a git hook, such variables as GIT_INDEX_FILE would point these commands at the user's own checkout.
    local = ask_git(repository, "rev-parse", "--local-env-vars").split()
    environment = {name: value for name, value in os.environ.items() if name not in local}

    def git(*arguments: str) -> None:
        settings = ["-c", f"core.hooksPath={os.devnull}", "-c", f"lfs.storage={common / 'lfs'}"]
        argv = [*_GIT, *settings, "--literal-pathspecs", *arguments]
        subprocess.run(argv, cwd=folder, env=environment, capture_output=True, text=True, errors="replace", check=True)

    folder.mkdir(parents=True, exist_ok=True)
    git("init", "--quiet", "--template=", f"--object-format={'sha1' if len(commit) == 40 else 'sha256'}")
    (folder / ".git/objects/info/alternates").write_bytes(os.fsencode(common / "objects") + b"\n")
    # With the whole tree in the index, line endings follow the .gitattributes above the paths too.
    git("read-tree", commit)
    git("checkout", "--quiet", "--", *paths)
    for mode, _, pinned, name in entries:
        if mode == _SUBMODULE and (repository / name / ".git").exists():
            if not commit_of(repository / name, pinned):
                cause = f"the submodule {name} lacks the commit {pinned[:7]}"
                raise subprocess.CalledProcessError(1, "git", stderr=cause)
            check_out(repository / name, pinned, ["."], folder / name)


def _tree(repository: Path, commit: str, paths: Sequence[str]) -> list[list[str]]:
    """The mode, kind, id and name of each file."""
    listing = ask_git(repository, "--literal-pathspecs", "ls-tree", "-r", "-z", "--full-tree", commit, "--", *paths)
    return [re.split("[ \t]", line, maxsplit=3) for line in listing.split("\0") if line]


def repository_of(folder: Path) -> Path | None:
    return next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), None)


class TrackedFiles:
    """What git's index says of files. Each is looked up in its nearest repository, so submodules count."""

    def __init__(self) -> None:
        self._indexes: dict[Path, dict[str, str]] = {}

    def has(self, path: Path) -> bool:
        """Whether it is a tracked file, or a folder with one."""
        return self._blob(path) is not None

    def state(self, file: Path) -> Literal["untracked", "changed", "unchanged"]:
        if not (blob := self._blob(file)):
            return "untracked"
        # `git diff` would run the repository's filters. A checkout may have changed the line endings.
        data, algorithm = file.read_bytes(), "sha1" if len(blob) == 40 else "sha256"
        forms = (b"blob %d\0%b" % (len(form), form) for form in (data, data.replace(b"\r\n", b"\n")))
        return "unchanged" if any(hashlib.new(algorithm, form).hexdigest() == blob for form in forms) else "changed"

    def _blob(self, path: Path) -> str | None:
        """Empty for a folder."""
        if (repository := repository_of(path.parent)) is None:
            return None
        if repository not in self._indexes:
            index = self._indexes[repository] = {}
            for line in filter(None, ask_git(repository, "ls-files", "--stage", "-z").split("\0")):
                fields, _, name = line.partition("\t")
                index[name] = fields.split()[1]
                while (name := name.rpartition("/")[0]) and name not in index:
                    index[name] = ""
        return self._indexes[repository].get(path.relative_to(repository).as_posix())
