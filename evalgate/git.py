"""Asks git about a checkout, without running any program that its configuration names."""

import hashlib
import shutil
import subprocess
from pathlib import Path
from typing import Literal


def ask_git(folder: Path, *question: str) -> str:
    """Empty where git is missing or has no answer."""
    if not shutil.which("git"):
        return ""
    # In the action's container the checkout may belong to another user, and its configuration must start no program.
    argv = ["git", "-c", "safe.directory=*", "-c", "core.fsmonitor=false", *question]
    done = subprocess.run(argv, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
    return "" if done.returncode else done.stdout.strip()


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
