"""What every kind of sandbox offers."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import Any, Literal

from evalgate.errors import UserError
from evalgate.sandbox.box import Box, Layout
from evalgate.sandbox.capacity import Capacity
from evalgate.sandbox.channel import Pipe

GUEST = Path(__file__).with_name("guest.py")


class SandboxUnavailable(UserError):
    """This kind of sandbox cannot work here."""


class Sandbox(ABC):
    """A kind of place for runs. Each `open` gives a fresh one."""

    name: Literal["docker", "process"]
    # Plugin code reaches nothing but the gateway and granted hosts.
    contained: bool
    # Changes whenever what runs find in the sandbox does. Building the same recipe again is no change.
    identity: str

    @abstractmethod
    async def prepare(self, *, shell: bool) -> None:
        """Gets ready for runs, and checks for free that they can work. Raises SandboxUnavailable."""

    @abstractmethod
    def capacity(self) -> Capacity:
        """The size of the machine that runs execute on."""

    @abstractmethod
    def open(
        self, name: str, plugins: Sequence[Path] = (), writable: tuple[str, ...] = ()
    ) -> AbstractAsyncContextManager[Box]:
        """A fresh sandbox with copies of the plugins. Equal names get equal paths. Raises SandboxFailed.

        The names in `writable` can be replaced in the copies. On leaving, the guest's pipe is closed, and the guest
        then ends everything by itself.
        """

    def open_for_claude_alone(self, name: str, plugins: Sequence[Path]) -> AbstractAsyncContextManager[Box]:
        """Like `open`, for a run that executes no code of a plugin, a case or the agent. It may be an emptied one."""
        return self.open(name, plugins)

    @abstractmethod
    async def close(self, *, hurry: bool) -> None:
        """Leaves nothing behind."""

    def confined(self, argv: list[str], layout: Layout, *, online: bool) -> list[str]:
        """A command that runs the agent's code, kept as tightly as the agent's own shell."""
        return argv

    def shell_settings(self, layout: Layout, hosts: Sequence[str]) -> dict[str, Any]:
        """What Claude Code's settings need for a run that has a shell."""
        return {}

    @property
    def programs(self) -> str:
        """A digest of the programs that a run could start, as far as `identity` does not cover them."""
        return ""


@asynccontextmanager
async def boxed(layout: Layout, pipe: Pipe) -> AsyncIterator[Box]:
    """The guest at the other end of the pipe, once it is ready for commands."""
    box = Box(layout, pipe)
    try:
        await box.await_ready()
        yield box
    finally:
        await box.close()
