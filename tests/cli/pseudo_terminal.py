"""Runs a command in a real pseudo-terminal, which it has as its controlling one."""

import fcntl
import os
import pty
import select
import struct
import subprocess
import sys
import termios
from contextlib import suppress

_TAKE_THE_TERMINAL = (
    "import fcntl, os, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0); os.execv(sys.argv[1], sys.argv[1:])"
)


class Terminal:
    def __init__(self, arguments, environment, cwd, columns=100, rows=30):
        self.printed = b""
        self.descriptor, theirs = pty.openpty()
        self.resize(columns, rows)
        argv = [sys.executable, "-c", _TAKE_THE_TERMINAL, sys.executable, "-m", "evalgate", *map(str, arguments)]
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        environment = environment | {"TERM": "xterm", "LANG": "C.UTF-8"}
        self.process = subprocess.Popen(argv, env=environment, cwd=cwd, start_new_session=True, **streams)
        os.close(theirs)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.descriptor)

    def resize(self, columns, rows):
        fcntl.ioctl(self.descriptor, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.descriptor, keys.encode())

    def wait_for(self, text):
        while text.encode() not in self.printed:
            assert self._read(), f"{text!r} never came in {self.printed[-1000:]!r}"

    def finish(self):
        while self._read():
            pass
        return self.process.wait(60)

    def _read(self):
        data = b""
        with suppress(OSError):
            data = os.read(self.descriptor, 1 << 16) if select.select([self.descriptor], [], [], 60)[0] else b""
        self.printed += data
        return bool(data)
