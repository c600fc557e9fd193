"""The files that a run starts with, held outside its sandbox until it is known which of them it changed."""

import tarfile
import tempfile
from collections.abc import Collection
from functools import partial
from typing import Self

from evalgate.sandbox.box import Box, SandboxFailed
from evalgate.sandbox.workspace import Workspace
from evalgate.secrets import Secrets
from evalgate.tasks import in_thread


class StartingFiles:
    """A copy of a workspace as it was before the agent started. A run that starts with no files pays nothing."""

    def __init__(self) -> None:
        self._copy: tempfile.SpooledTemporaryFile[bytes] = tempfile.SpooledTemporaryFile(1 << 20)  # noqa: SIM115
        self._names: Collection[str] = ()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._copy.close()

    async def keep(self, box: Box, names: Collection[str]) -> None:
        """`names` are those that `list_files` gave."""
        self._names = names
        if names:
            argv = ["tar", "-c", "-f", "-", "--exclude=.git", "."]
            await box.run(argv, env={"COPYFILE_DISABLE": "1"}, on_stdout=self._copy.write, alone=False)

    async def compare(self, finished: Workspace) -> None:
        """Tells the finished workspace what was edited and deleted."""
        if self._names:
            try:
                start = await in_thread(partial(Workspace, self._copy, finished.root, Secrets()))
            except tarfile.TarError as error:
                raise SandboxFailed("The files that the run started with could not be read.") from error
            await in_thread(partial(finished.compare_with, start, self._names))
