"""Connects the user's terminal to a shell in a fresh container that holds a run's finished workspace."""

import asyncio
import fcntl
import signal
import sys
import termios
import tty
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import partial
from os import read
from pathlib import Path
from secrets import token_hex
from typing import IO

from evalgate.agent import command
from evalgate.config import Settings
from evalgate.errors import UserError
from evalgate.formats.trace import Trace
from evalgate.plan.staging import SuiteFiles
from evalgate.reports.subjects import Subject
from evalgate.results.saved import SANDBOX_ENDING, SavedResult, beside_trace
from evalgate.sandbox import terminal_guest
from evalgate.sandbox.archive import Item
from evalgate.sandbox.base import SandboxUnavailable
from evalgate.sandbox.box import Box
from evalgate.sandbox.claude import LinuxClaude
from evalgate.sandbox.container import ContainerSandbox
from evalgate.sandbox.egress import Egress
from evalgate.sandbox.engine import connect
from evalgate.sandbox.image import Image
from evalgate.sandbox.scratch import scratch_folder
from evalgate.secrets import Secrets, real_credentials_in
from evalgate.suite.loader import load_suite
from evalgate.suite.model import Case
from evalgate.suite.project import project_among
from evalgate.tasks import in_thread
from evalgate.text import inert, quoted

_CHUNK = 1 << 15


async def open_shell(
    saved: SavedResult,
    subject: Subject,
    wanted_run: str | None,
    script: str | None,
    settings: Settings,
    environ: Mapping[str, str],
) -> int:
    """Returns the shell's exit code. It never runs outside a container, since the files are an agent's."""
    label = subject.label_of(wanted_run)
    trace_path = subject.runs[label].trace_path
    if not saved.has(kept := beside_trace(trace_path, SANDBOX_ENDING)):
        again = subject.reproduce_command() or "evalgate run"
        raise UserError(
            f"The workspace of {quoted(subject.name)} {label} was not kept, or `traces` withheld it. Run "
            f"`{again} --keep-temp`, which is free while the runs are recorded, and then this again."
        )
    async with AsyncExitStack() as stack:
        scratch = await stack.enter_async_context(scratch_folder(f"shell-{token_hex(4)}"))
        sandbox = _sandbox(scratch, settings, environ)
        stack.push_async_callback(sandbox.close, hurry=False)
        case, plugins, case_files = _from_the_suite(subject, label, scratch, settings, environ)
        box = await stack.enter_async_context(sandbox.open("shell", plugins))
        await stack.enter_async_context(Egress(settings.allow_hosts, environ).serving(box.proxy))
        trace = Trace(saved.read(trace_path) or "")
        places = await command.write_grading_home(box, trace, case_files)
        with saved.open(kept) as archive:
            await box.unpack(_chunks(archive), box.layout.workspace)
        env = command.shell_environment(box.layout) | command.proxy_environment(box, sandbox)
        env |= {**(case.env if case else {}), **places}
        env |= {"CLAUDE_PLUGIN_ROOT": str(box.layout.plugins[0])} if plugins else {}
        env |= {"CLAUDE_PROJECT_DIR": str(box.layout.workspace), "TERM": "xterm-256color"}
        argv = ["bash", "--norc", *(["-c", script] if script is not None else [])]
        if not (sys.stdin.isatty() and sys.stdout.isatty()):
            return await _run_without_a_terminal(box, argv, env)
        if script is None:
            plugin = " Today's plugin is at $CLAUDE_PLUGIN_ROOT." if plugins else ""
            _say(f"The workspace that {quoted(subject.name)} {label} left.{plugin} `exit` throws your changes away.")
        return await _run_in_the_terminal(box, argv, env | {"PS1": r"sandbox:\W\$ "})


def _sandbox(scratch: Path, settings: Settings, environ: Mapping[str, str]) -> ContainerSandbox:
    try:
        engine = connect(environ)
    except SandboxUnavailable as error:
        raise UserError(
            f"{str(error).partition('. ')[0].rstrip('.')}. A shell opens only in a container, so start Docker. "
            "The run's files are also in a folder beside its trace."
        ) from error
    image = Image(engine, settings.image, settings.dockerfile, environ, _say)
    return ContainerSandbox(scratch, LinuxClaude(None, environ, _say), engine, image)


def _from_the_suite(
    subject: Subject, label: str, scratch: Path, settings: Settings, environ: Mapping[str, str]
) -> tuple[Case | None, Sequence[Path], Mapping[str, str | Item]]:
    """The case as it is today, its plugins and its own files, if its suite is at hand."""
    suite = load_suite(replace(settings, case=("routing" if subject.is_query else subject.name,)))
    if case := next((case for case in suite.with_queries_as_cases().cases if case.dir == subject.test.dir), None):
        files = SuiteFiles(suite, scratch, Secrets(real_credentials_in(environ)))
        files.require_no_credential(own := files.folder(case.path))
        # A project's set-up is in the workspace.
        plugins = case.plugins if label.startswith("with-") and not project_among(case.plugins) else ()
        return case, list(map(files.staged, plugins)), own.under("case")
    _say(f"warning: the suite here has no {quoted(subject.name)}, so the plugin and the case's files are left out.")
    return None, (), {}


async def _run_without_a_terminal(box: Box, argv: list[str], env: Mapping[str, str]) -> int:
    given = b"" if sys.stdin.isatty() else _chunks(sys.stdin.buffer.raw)  # type: ignore[union-attr]
    return (await box.run(["sh", "-c", 'exec "$@" 2>&1', "sh", *argv], env=env, stdin=given, on_stdout=_show)).code


async def _run_in_the_terminal(box: Box, argv: list[str], env: Mapping[str, str]) -> int:
    loop, frames, keyboard = asyncio.get_running_loop(), asyncio.Queue[bytes](), sys.stdin.fileno()

    def send_size() -> None:
        frames.put_nowait(
            terminal_guest.frame(terminal_guest.SIZE, fcntl.ioctl(keyboard, termios.TIOCGWINSZ, bytes(8)))
        )

    def send_keys() -> None:
        keys = b""
        with suppress(OSError):
            keys = read(keyboard, _CHUNK)
        if not keys:
            loop.remove_reader(keyboard)
            box.interrupt()
        frames.put_nowait(terminal_guest.frame(terminal_guest.KEYS, keys))

    async def typed() -> AsyncIterator[bytes]:
        while True:
            yield await frames.get()

    send_size()
    loop.add_signal_handler(signal.SIGWINCH, send_size)
    # The terminal has to be put back as it was.
    loop.add_signal_handler(signal.SIGTERM, box.interrupt)
    loop.add_reader(keyboard, send_keys)
    modes = termios.tcgetattr(keyboard)
    try:
        tty.setraw(keyboard, termios.TCSANOW)
        guest = ["python3", "-I", "-S", "-c", Path(terminal_guest.__file__).read_text(), *argv]
        code = (await box.run(guest, env=env, stdin=typed(), on_stdout=_show)).code
    finally:
        loop.remove_reader(keyboard)
        with suppress(termios.error):
            termios.tcsetattr(keyboard, termios.TCSADRAIN, modes)
    return code


async def _chunks(file: IO[bytes]) -> AsyncIterator[bytes]:
    while chunk := await in_thread(partial(file.read, 1 << 20)):
        yield chunk


def _show(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def _say(text: str) -> None:
    print(inert(text), file=sys.stderr, flush=True)
