"""Temporary folders. Each is locked while in use, so that what a killed process left can be told apart and swept."""

import asyncio
import fcntl
import os
import shutil
import stat
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from evalgate.errors import UserError

# Claude Code's shell sandbox makes sockets in the run's folder, whose paths may have about 100 bytes.
_LONGEST_TEMP_PATH = 24


def scratch_bases() -> tuple[Path, Path]:
    """The usual parent of scratch folders, and one with a short path. Most often they are the same."""
    usual = Path(tempfile.gettempdir()).resolve()
    short = Path("/tmp").resolve() if len(bytes(usual)) > _LONGEST_TEMP_PATH else usual
    return _private_folder_in(usual), _private_folder_in(short)


def _private_folder_in(temp: Path) -> Path:
    base = temp / f"evalgate-{os.getuid()}"
    base.mkdir(mode=0o700, exist_ok=True)
    status = base.lstat()
    if status.st_uid != os.getuid() or not stat.S_ISDIR(status.st_mode):
        raise UserError(f"{base} belongs to someone else. Remove it, or set TMPDIR to another folder.")
    return base


@asynccontextmanager
async def scratch_folder(name: str, *, short: bool = False) -> AsyncIterator[Path]:
    """An empty folder at a path that depends on the name alone. Waits while someone else has it."""
    folder = scratch_bases()[short] / name
    while True:
        folder.mkdir(exist_ok=True)
        if (lock := _lock(folder)) is None:
            await asyncio.sleep(0.05)
        elif any(folder.iterdir()):
            _release(folder, lock)
        else:
            break
    try:
        yield folder
    finally:
        _release(folder, lock)


def sweep() -> list[str]:
    """Removes the folders that nobody holds, and returns their names."""
    folders = (folder for base in set(scratch_bases()) for folder in base.iterdir())
    abandoned = [(folder, lock) for folder in folders if (lock := _lock(folder)) is not None]
    for folder, lock in abandoned:
        _release(folder, lock)
    return [folder.name for folder, _ in abandoned]


def _lock(folder: Path) -> int | None:
    try:
        lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except (FileNotFoundError, NotADirectoryError):
        return None
    with suppress(BlockingIOError, FileNotFoundError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # Its last holder may have removed it between the opening and the locking.
        if os.path.samestat(os.fstat(lock), folder.stat()):
            return lock
    os.close(lock)
    return None


def _release(folder: Path, lock: int) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        # A run made some folder read-only. Moved aside, it cannot block this name even if it stays.
        stubborn = folder.rename(tempfile.mkdtemp(dir=folder.parent))
        for parent, names, _ in os.walk(stubborn):
            for path in (Path(parent, name) for name in names):
                if not path.is_symlink():
                    with suppress(OSError):
                        path.chmod(0o700)
        shutil.rmtree(stubborn, ignore_errors=True)
    os.close(lock)
