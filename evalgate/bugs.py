"""Tells evalgate's own bugs from the user's errors, and keeps their tracebacks in a log file, off the terminal."""

import errno
import logging
import os
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from evalgate import __version__
from evalgate.errors import Unscored, UserError
from evalgate.secrets import Secrets, credentials_in
from evalgate.text import inert, one_line

LOG_NAME = "evalgate.log"
# The two libraries log the errors of our callbacks and request handlers.
_LOGGERS = ("evalgate", "asyncio", "aiohttp")
_MACHINE_LIMITS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN)


def known_failure(error: BaseException) -> UserError | Unscored | None:
    """What to tell the user of an error. None means that it is a bug of evalgate."""
    if isinstance(error, UserError | Unscored):
        return error
    if isinstance(error, OSError) and error.errno in _MACHINE_LIMITS:
        return Unscored("sandbox_error", f"The machine reached a limit ({error}). Make room, and run again.")
    return UserError(str(error)) if isinstance(error, OSError) and error.filename else None


def exit_code(failure: UserError | Unscored) -> int:
    return 1 if isinstance(failure, UserError) else 2


class BugLog(logging.Handler):
    """Appends log records to a file, which is created at the first one. Credentials are redacted."""

    def __init__(self, environ: Mapping[str, str], path: Path | None = None) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter(f"%(asctime)s evalgate {__version__} %(levelname)s %(name)s: %(message)s"))
        # Until the results folder is known, or if it cannot be written, the log is a temporary file.
        self.path = path
        # An error's message may quote a run. While this is true, only its type and its stack are logged.
        self.runs_are_private: Callable[[], bool] = lambda: False
        self.has_bug = False
        self._values = credentials_in(environ)

    @property
    def notice(self) -> str:
        return f"evalgate hit a bug of its own. Please report it, with the traceback in {self.path}."

    @property
    def text(self) -> str:
        return self.path.read_text(encoding="utf-8") if self.path and self.path.exists() else ""

    def hide(self, values: Iterable[str]) -> None:
        self._values += values

    def explain(self, error: BaseException) -> UserError | Unscored:
        """For an error that stopped a command. A bug is logged, and named as ours."""
        if known := known_failure(error):
            return known
        with self.capturing():
            logging.getLogger("evalgate").error("The command stopped.", exc_info=error)
        cause = one_line(Secrets(self._values).redact(f"{type(error).__name__}: {error}"))
        return Unscored("internal_error", f"{self.notice} The error was {cause}")

    @contextmanager
    def capturing(self) -> Iterator[None]:
        loggers = [logging.getLogger(name) for name in _LOGGERS]
        before = [(logger.handlers, logger.propagate) for logger in loggers]
        for logger in loggers:
            logger.handlers, logger.propagate = [self], False
        try:
            yield
        finally:
            for logger, state in zip(loggers, before, strict=True):
                logger.handlers, logger.propagate = state

    def emit(self, record: logging.LogRecord) -> None:
        self.has_bug = self.has_bug or record.levelno >= logging.ERROR
        text = Secrets(self._values).redact(self.format(_bare(record) if self.runs_are_private() else record)) + "\n"
        if not (self.path and _append(self.path, text)):
            self.path = Path(tempfile.gettempdir(), f"evalgate-{os.urandom(8).hex()}.log")
            _append(self.path, text)


@contextmanager
def logging_bugs(environ: Mapping[str, str], path: Path | None = None) -> Iterator[BugLog]:
    """Sends log records to a file, and at the end says where it is if one of them was a bug."""
    log = BugLog(environ, path)
    with log.capturing():
        yield log
    if log.has_bug:
        print(f"warning: {inert(log.notice)}", file=sys.stderr)


def _bare(record: logging.LogRecord) -> logging.LogRecord:
    kind, _, stack = record.exc_info or (None, None, None)
    lines = ["Its message is withheld, since it may quote a private run.\n", *traceback.format_tb(stack)]
    message = "".join(lines) + (kind.__name__ if kind else "")
    return logging.LogRecord(record.name, record.levelno, record.pathname, record.lineno, message, None, None)


def _append(path: Path, text: str) -> bool:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(text)
    except OSError:
        return False
    return True
