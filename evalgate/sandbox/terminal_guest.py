"""Runs inside a sandbox, with the standard library alone: gives a command a terminal, over plain input and output.

Its input is frames: a kind, a length of two bytes, and the data. The first frame is a size.
"""

import fcntl
import os
import pty
import select
import signal
import sys
import termios
import threading

KEYS, SIZE = b"k", b"s"


def frame(kind: bytes, data: bytes) -> bytes:
    return kind + len(data).to_bytes(2, "big") + data


def obey_frame(terminal: int) -> bool:
    head = sys.stdin.buffer.read(3)
    data = sys.stdin.buffer.read(int.from_bytes(head[1:], "big"))
    if head[:1] == SIZE:
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, data)
    else:
        while data:
            data = data[os.write(terminal, data) :]
    return bool(head)


def obey_frames(terminal: int) -> None:
    while obey_frame(terminal):
        pass
    # The user's terminal has gone.
    os._exit(129)


def main() -> None:
    terminal, other_end = pty.openpty()
    obey_frame(terminal)
    if not (child := os.fork()):
        os.setsid()
        fcntl.ioctl(other_end, termios.TIOCSCTTY, 0)
        for descriptor in range(3):
            os.dup2(other_end, descriptor)
        # Python ignores this signal, and the shell would pass that on to every pipeline.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        os.execvp(sys.argv[1], sys.argv[1:])
    threading.Thread(target=obey_frames, args=[terminal], daemon=True).start()
    # What the shell left in the background may keep the terminal open, so it is the shell's end that counts.
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        forward(terminal, 0.1)
    for _ in range(64):
        forward(terminal, 0)
    code = os.waitstatus_to_exitcode(ended[1])
    os._exit(code if code >= 0 else 128 - code)


def forward(terminal: int, seconds: float) -> None:
    if select.select([terminal], [], [], seconds)[0]:
        sys.stdout.buffer.write(os.read(terminal, 1 << 16))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
