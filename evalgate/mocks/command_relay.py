"""Runs inside the guest. It writes the programs that stand in for commands, and takes their calls to the gateway.

A confined shell has no network, so a call travels through a folder. The shell can write there and this code is not
confined, so it follows no link in it. Like guest.py, it keeps to Python 3.8's standard library.
"""

from __future__ import annotations

import http.client
import json
import os
import shlex
import shutil
import stat
import threading
from contextlib import closing, suppress
from urllib.parse import urlsplit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO, Any

_MOST_BYTES = 1_000_000
# Standard input is read only where the call needs it: it may never end, or belong to a loop around the call.
_PROGRAM = """\
#!{bash}
PATH={path}
call=$(mktemp -d {calls}/XXXXXXXX) && mkfifo "$call/status" && exec 3<>"$call/status" || exit 126
trap 'rm -rf "$call"' EXIT
printf '%s\\0' {name} "$@" >"$call/argv"
reads={reads}
for word; do case $word in -|*=-|@-|*=@-|/dev/stdin) reads=1;; esac; done
if [ "$reads" = 1 ]; then cat; fi >"$call/stdin"
[ -p {calls}/queue ] && echo "${{call##*/}}" >{calls}/queue || exit 126
read -r status <&3
cat "$call/stdout"
cat "$call/stderr" >&2
exit "$status"
"""


def start(reads_stdin: dict[str, bool], programs: str, calls: str, url: str) -> dict[str, str]:
    """Returns the `path` that has the programs first, or an `error`."""
    path = os.environ.get("PATH", os.defpath)
    try:
        os.makedirs(programs, exist_ok=True)
        for name, reads in reads_stdin.items():
            values = {"path": shlex.quote(path), "calls": shlex.quote(calls), "name": shlex.quote(name)}
            with open(os.open(f"{programs}/{name}", os.O_WRONLY | os.O_CREAT, 0o755), "w") as file:
                file.write(_PROGRAM.format(bash=shutil.which("bash"), reads=int(reads), **values))
        os.mkdir(calls)
        os.mkfifo(f"{calls}/queue")
        # With a writer of its own, the queue never reaches its end.
        queue = open(os.open(f"{calls}/queue", os.O_RDWR), "rb")  # noqa: SIM115 - it lasts as long as the sandbox
        threading.Thread(target=_serve, args=(queue, os.open(calls, os.O_RDONLY), url), daemon=True).start()
    except OSError as error:
        return {"error": str(error)}
    return {"path": f"{programs}{os.pathsep}{path}"}


def _serve(queue: IO[bytes], calls: int, url: str) -> None:
    """One call at a time, in the order in which they were made."""
    while name := queue.readline(100):
        if name.strip().isalnum():
            with suppress(OSError):
                folder = os.open(name.strip(), os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=calls)
                try:
                    _answer(folder, url)
                finally:
                    os.close(folder)


def _answer(folder: int, url: str) -> None:
    try:
        answer = _ask(url, {"argv": _read(folder, "argv").split("\0")[:-1], "stdin": _read(folder, "stdin")})
    except (OSError, ValueError, http.client.HTTPException) as error:
        answer = {"stdout": "", "stderr": f"The command could not be run: {error}\n", "exit_code": 126}
    for name in ("stdout", "stderr"):
        with open(_open(folder, name, os.O_WRONLY | os.O_CREAT | os.O_EXCL), "wb") as file:
            file.write(answer[name].encode(errors="replace"))
    with open(_open(folder, "status", os.O_WRONLY), "wb") as file:
        if stat.S_ISFIFO(os.fstat(file.fileno()).st_mode):
            file.write(b"%d\n" % answer["exit_code"])


def _open(folder: int, name: str, flags: int) -> int:
    return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=folder)


def _read(folder: int, name: str) -> str:
    with open(_open(folder, name, os.O_RDONLY), "rb") as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1:
            raise ValueError(f"its {name} is not a file of its own")
        return file.read(_MOST_BYTES).decode(errors="replace")


def _ask(url: str, call: dict[str, Any]) -> Any:
    address = urlsplit(url)
    with closing(http.client.HTTPConnection(address.netloc)) as connection:
        connection.request("POST", address.path, json.dumps(call), {"content-type": "application/json"})
        response = connection.getresponse()
        if response.status != 200:
            raise ValueError(f"its mock answered with status {response.status}")
        return json.load(response)
