"""Keeps the terminal out of the verdict: its encoding, a full disk or pipe behind it, and its hanging up."""

import codecs
import io
import os
import select
import signal
import sys
from typing import Any

_ERROR_HANDLER = "evalgate-ascii"
_ASCII = {"✓": "+", "✗": "x", "Δ": "D", "×": "x", "−": "-", "–": "-", "·": "-", "…": "..."}


class _Output(io.FileIO):
    """A descriptor that keeps the first error in writing to it, and drops all that is written afterwards."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        while self.error is None:
            try:
                if (written := super().write(data)) is not None:
                    return written
                # The parent process made its pipe non-blocking, and has not read it yet.
                select.select([], [self], [])
            except OSError as error:
                self.error = error
        return len(data)


def protect_from_terminal() -> None:
    """For the start of a process. A stream or signal that a caller has taken over is left to that caller."""
    # A hangup ends a command as SIGTERM does, which has a code in the contract. Under nohup it stays ignored.
    if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
    codecs.register_error(_ERROR_HANDLER, _spell_in_ascii)
    if sys.stdout is sys.__stdout__:
        sys.stdout = _protected(sys.__stdout__)
    if sys.stderr is sys.__stderr__:
        sys.stderr = _protected(sys.__stderr__)


def stdout_error() -> OSError | None:
    """Flushes stdout, and returns why some of it was lost. A reader that has left, as `head` does, wanted no more."""
    sys.stdout.flush()
    raw = getattr(sys.stdout.buffer, "raw", None)
    return raw.error if isinstance(raw, _Output) and not isinstance(raw.error, BrokenPipeError) else None


def _protected(stream: io.TextIOWrapper | None) -> io.TextIOWrapper:
    """Python has no stream for a descriptor that was closed when it started."""
    raw = _Output(stream.fileno() if stream else os.open(os.devnull, os.O_WRONLY), "w", closefd=False)
    encoding = stream.encoding if stream else "utf-8"
    return io.TextIOWrapper(io.BufferedWriter(raw), encoding, _ERROR_HANDLER, line_buffering=True)


def _spell_in_ascii(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    spelled = error.object[error.start : error.end].translate(str.maketrans(_ASCII))
    return spelled.encode("ascii", "backslashreplace").decode(), error.end
