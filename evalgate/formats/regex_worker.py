"""The process in which regexes run. The engine cannot be interrupted, so one that runs away ends the process."""

import marshal
import resource
import signal
import sys
from contextlib import suppress

from evalgate.formats.javascript import JsRegex

_MEMORY_BYTES = 1 << 30


def serve() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # macOS refuses this limit, and so does a process that already has a lower one.
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        counting, pattern, flags, texts, seconds = marshal.load(sys.stdin.buffer)
        # Processor time, so that a busy machine changes no verdict. It also ends a worker whose parent was killed.
        signal.setitimer(signal.ITIMER_PROF, seconds)
        regex = JsRegex(pattern, flags)
        answers = [(regex.count if counting else regex.find)(text.decode()) for text in texts]
        signal.setitimer(signal.ITIMER_PROF, 0)
        marshal.dump(answers, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    serve()
