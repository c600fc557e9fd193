"""Puts a project's set-up and its repository's files into a run's workspace."""

import hashlib
from contextlib import suppress
from functools import cache, lru_cache, partial
from itertools import count
from pathlib import Path

from evalgate.agent.command import shell_environment
from evalgate.engine.services import Services
from evalgate.plan.filesets import FileSet
from evalgate.plan.jobs import Job
from evalgate.sandbox.archive import pack, stream_folder
from evalgate.sandbox.box import Box, SandboxFailed
from evalgate.sandbox.process import names_a_path_outside
from evalgate.suite.project_settings import SETTINGS
from evalgate.tasks import in_thread
from evalgate.text import one_line

# Claude Code shows the model the commit's short hash. Were that to change with each edit, no turn could be replayed
# after one. So git is told to shorten hashes to this length, and the commit is made to start with these digits.
_SHORT_HASH = "e7a1"
_AUTHOR = "Plugin Eval <eval@example.invalid> 1767225600 +0000"
_ADD_ALL = (
    f"git init -q --template= && git symbolic-ref HEAD refs/heads/main && git config core.abbrev {len(_SHORT_HASH)} "
    # These put all contents into one pack, which is quicker to write and to collect than a file for each.
    "&& git -c core.bigFileThreshold=1 -c pack.compression=1 add -Af . 2>/dev/null && git write-tree"
)
_COMMIT = 'git -c core.logAllRefUpdates=false update-ref HEAD "$(git hash-object -w -t commit --stdin)"'


async def fill_workspace(job: Job, box: Box, services: Services) -> None:
    """A repository gets one new commit, so that its history holds nothing that the arm lacks."""
    for files in job.workspace_files:
        await box.unpack(stream_folder(services.files.copy_of(files)), box.layout.workspace)
    if job.case.from_repository:
        tree = (await _git(box, _ADD_ALL)).split()[-1]
        await _git(box, _COMMIT, await in_thread(partial(_commit_of, tree)))


async def restore_settings(job: Job, box: Box, services: Services) -> None:
    """Claude Code would load any that a scaffold has written, grants and all."""
    if job.project:
        kept = services.files.plugin(job.project).files.get(SETTINGS)
        await box.run(["rm", "-rf", SETTINGS], alone=False)
        await box.unpack(pack({SETTINGS: kept} if kept else {}), box.layout.workspace)


@lru_cache(maxsize=16)
def may_read_outside(files: FileSet) -> bool:
    """Whether one of them spells out a path of this machine. Nothing shows which of them a shell has run."""
    for name, item in files.files.items():
        if isinstance(item, Path | str) and not name.endswith(".md"):
            with suppress(OSError):
                if names_a_path_outside(item if isinstance(item, str) else item.read_text(errors="replace")):
                    return True
    return False


async def _git(box: Box, script: str, stdin: bytes = b"") -> str:
    finished = await box.run(["sh", "-c", script], env=shell_environment(box.layout), stdin=stdin, alone=False)
    if finished.code:
        raise SandboxFailed(f"git could not commit the repository's files in the sandbox: {one_line(finished.output)}")
    return finished.output


@cache
def _commit_of(tree: str) -> bytes:
    head = f"tree {tree}\nauthor {_AUTHOR}\ncommitter {_AUTHOR}\n".encode()
    commits = (head + b"nonce %d\n\nInitial commit\n" % nonce for nonce in count())
    return next(commit for commit in commits if _hash_of(commit).startswith(_SHORT_HASH))


def _hash_of(commit: bytes) -> str:
    return hashlib.sha1(b"commit %d\0%b" % (len(commit), commit), usedforsecurity=False).hexdigest()
