"""Runs users' regexes in worker processes, off the event loop and under a limit on processor time."""

import asyncio
import marshal
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import regress

import evalgate
from evalgate.errors import Unscored
from evalgate.formats.javascript import regex_error

LIMIT_SECONDS = 3.0
# More than one, so that a runaway regex does not hold up the others.
_WORKERS = 3
_users: set[object] = set()
_users_lock = threading.Lock()


class RegexFailure(Exception):
    """A regex is invalid or ran out of time or memory, so it is not known whether it matches."""


async def find(pattern: str, flags: str, texts: Sequence[str]) -> list[int | None]:
    """For each text, the index of a match."""
    return await _evaluate(False, pattern, flags, texts)


async def count(pattern: str, flags: str, text: str) -> int:
    return int((await _evaluate(True, pattern, flags, [text]))[0])


@contextmanager
def in_use() -> Iterator[None]:
    """Evaluations in one process share the workers. The last one to finish ends them."""
    with _users_lock:
        _users.add(user := object())
    try:
        yield
    finally:
        with _users_lock:
            _users.remove(user)
            if not _users:
                close()


def close() -> None:
    """Ends the workers, busy ones too. A later regex starts new ones."""
    global _pool
    closing, _pool = _pool, _Pool()
    closing.close()


async def _evaluate(counting: bool, pattern: str, flags: str, texts: Sequence[str]) -> list[Any]:
    if error := regex_error(pattern, flags):
        raise RegexFailure(f"the regex is invalid: {error}")
    if not texts:
        return []
    return await asyncio.wrap_future(_pool.threads.submit(_pool.evaluate, counting, pattern, flags, texts))


class _Worker:
    def __init__(self) -> None:
        import_paths = [str(Path(str(package.__file__)).parents[1]) for package in (evalgate, regress)]
        environment = {name: value for name, value in os.environ.items() if name.startswith(("LD_", "PYTHON"))}
        # -P keeps the current folder, which is the plugin's, off the import path. Ctrl-C is for the parent alone.
        self.process = subprocess.Popen(
            [sys.executable, "-S", "-P", "-m", "evalgate.formats.regex_worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment | {"PYTHONPATH": os.pathsep.join(import_paths)},
            start_new_session=True,
        )

    def answer(self, request: tuple[Any, ...]) -> list[Any] | None:
        """None if the process ended instead."""
        assert self.process.stdin and self.process.stdout
        try:
            marshal.dump(request, self.process.stdin)
            self.process.stdin.flush()
            return list(marshal.load(self.process.stdout))
        except (EOFError, OSError):
            self.process.wait()
            return None

    def release(self) -> None:
        with suppress(BrokenPipeError), self.process:
            self.process.kill()


class _Pool:
    def __init__(self) -> None:
        self.threads = ThreadPoolExecutor(_WORKERS, thread_name_prefix="regex")
        self._lock = threading.Lock()
        self._idle: list[_Worker] = []
        self._busy: set[_Worker] = set()
        self._closed = False

    def evaluate(self, counting: bool, pattern: str, flags: str, texts: Sequence[str]) -> list[Any]:
        request = (counting, pattern, flags, [text.encode(errors="replace") for text in texts], LIMIT_SECONDS)
        # A worker may be killed from outside, busy or idle. Only what happens again in a new one is the regex's doing.
        for is_retry in (False, True):
            worker = self._take(fresh=is_retry)
            try:
                if (answers := worker.answer(request)) is not None:
                    return answers
            finally:
                self._give_back(worker)
            # Only the worker's own timer sends this signal.
            if (status := worker.process.returncode) == -signal.SIGPROF:
                break
        raise _error_for_exit(status)

    def _take(self, *, fresh: bool) -> _Worker:
        with self._lock:
            if self._closed:
                raise Unscored("interrupted", "Grading was stopped.")
            try:
                worker = self._idle.pop() if self._idle and not fresh else _Worker()
            except OSError as error:
                raise Unscored("sandbox_error", f"The process that runs regexes did not start: {error}") from error
            self._busy.add(worker)
            return worker

    def _give_back(self, worker: _Worker) -> None:
        with self._lock:
            self._busy.remove(worker)
            if worker.process.poll() is None:
                self._idle.append(worker)
            else:
                worker.release()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for worker in self._busy:
                worker.process.kill()
        self.threads.shutdown(cancel_futures=True)
        for worker in self._idle:
            worker.release()


def _error_for_exit(status: int) -> Exception:
    # The engine aborts when it is refused memory.
    if spent := {-signal.SIGPROF: f"{LIMIT_SECONDS:g} s", -signal.SIGABRT: "1 GB"}.get(status):
        return RegexFailure(
            f"the regex was stopped after {spent} of backtracking; "
            "remove nested repeats such as (a+)+, or bound .* as .{0,200}"
        )
    message = f"The process that runs regexes ended twice, with status {status}."
    return Unscored("machine_overloaded" if status == -signal.SIGKILL else "sandbox_error", message)


_pool = _Pool()
