"""The first process of every sandbox. Its standard input and output are its one channel to evalgate.

It runs evalgate's commands, and forwards connections to its two local ports. It ends everything when the channel
closes, so even `kill -9` leaves nothing running. It may be run by the python3 of a user's image, so it keeps to the
standard library of Python 3.8.
"""

from __future__ import annotations

import itertools
import json
import os
import queue
import select
import signal
import socket
import struct
import subprocess
import sys
import threading
from collections import namedtuple
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import IO, Any

# A frame is its kind, its stream's number and its length, followed by that many bytes.
FRAME = struct.Struct("!cII")
# From evalgate. The guest answers USAGE, SERVERS and BUSY with a frame of the same kind.
RUN, KILL, TERMINATE, USAGE, SERVERS, BUSY = b"R", b"K", b"T", b"U", b"S", b"B"
# A request to observer.py. Its answer comes in frames of the same kind, of which the last is empty.
OBSERVE = b"O"
# From the guest. OPEN names the port that a client has connected to.
READY, STDOUT, STDERR, EXIT, OPEN = b"r", b"o", b"e", b"x", b"n"
# Both ways, for a stream: a connection, or a command's input. Empty DATA ends one direction, and CLOSE ends both.
DATA, ACK, CLOSE = b"d", b"a", b"c"
CHUNK = 65536
# The most DATA frames of a stream that may await their ACK. So a slow reader holds up no other stream.
WINDOW = 32
PORTS = ("gateway", "proxy")
_PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER = 4, 36
# The state of a listening socket in /proc/net/tcp.
_LISTEN = b"0A"

Process = namedtuple("Process", "pid parent state cpu_seconds")


def spawn(work: Callable[..., object], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()


def read_file(path: str) -> bytes:
    """Empty if it is not there, as when its process has gone."""
    with suppress(OSError), open(path, "rb", buffering=0) as file:  # noqa: PTH123
        return file.readall()
    return b""


def list_proc(path: str) -> list[str]:
    with suppress(OSError):
        return [name for name in os.listdir(f"/proc/{path}") if name.isdigit()]  # noqa: PTH208
    return []


def stat_fields(path: str) -> list[bytes]:
    return read_file(f"/proc/{path}/stat").rpartition(b")")[2].split()


def all_processes() -> Iterator[Process]:
    if sys.platform == "linux":
        for pid in list_proc(""):
            if fields := stat_fields(pid):
                # Its own time, and that of the children that it has waited for.
                ticks = sum(map(int, fields[11:15]))
                yield Process(int(pid), int(fields[1]), fields[0], ticks / os.sysconf("SC_CLK_TCK"))
    else:
        with subprocess.Popen(["/bin/ps", "-A", "-o", "pid=,ppid=,state=,time="], stdout=subprocess.PIPE) as ps:
            rows = [line.split() for line in ps.communicate()[0].splitlines()]
        for number, parent, state, time in (row for row in rows if len(row) == 4 and int(row[0]) != ps.pid):
            parts = reversed(time.rpartition(b"-")[2].split(b":"))
            yield Process(int(number), int(parent), state[:1], sum(float(n) * 60**i for i, n in enumerate(parts)))


def descendants() -> list[Process]:
    children: dict[int, list[Process]] = {}
    for process in all_processes():
        children.setdefault(process.parent, []).append(process)
    found = children.pop(os.getpid(), [])
    for process in found:
        found += children.pop(process.pid, [])
    return found


def usage() -> dict[str, object]:
    """The fields of `box.Usage`."""
    processes, own = descendants(), os.times()
    states = [process.state for process in processes]
    if sys.platform == "linux":
        threads = (f"{p.pid}/task/{thread}" for p in processes for thread in list_proc(f"{p.pid}/task"))
        states = [state for thread in threads for state in stat_fields(thread)[:1]]
    return {
        "cpu_seconds": own.children_user + own.children_system + sum(process.cpu_seconds for process in processes),
        "runnable": states.count(b"R"),
        "oom_kills": oom_kills(),
        "limits_hit": limits_hit(),
    }


def oom_kills() -> int:
    return counter("/proc/vmstat", b"oom_kill")


def limits_hit() -> list[str]:
    """The limits of a container that have killed or refused a process, by the counters of either version of cgroups."""
    counters = {
        "memory": (b"oom_kill", "memory.events", "memory/memory.oom_control"),
        "processes": (b"max", "pids.events", "pids/pids.events"),
    }
    return [
        limit
        for limit, (name, *files) in counters.items()
        if os.getpid() == 1 and any(counter(f"/sys/fs/cgroup/{file}", name) for file in files)
    ]


def counter(path: str, name: bytes) -> int:
    return int((b"\n" + read_file(path)).partition(b"\n%s " % name)[2].partition(b"\n")[0] or 0)


def count_servers(command: int | None) -> int:
    """Programs that the running command has started and that listen on a port. Their workers are not counted."""
    servers = {p.pid: p.parent for p in descendants() if p.pid != command and listens(p.pid)}
    return sum(parent not in servers for parent in servers.values())


def count_others(command: int | None) -> int:
    """Living processes besides the running command."""
    return sum(p.pid != command and p.state != b"Z" and not is_shell_proxy(p.pid) for p in descendants())


def is_shell_proxy(pid: int) -> bool:
    """Claude Code's shell sandbox starts socat for its own proxy."""
    return read_file(f"/proc/{pid}/comm") == b"socat\n"


def listens(pid: int) -> bool:
    rows = [row.split() for name in ("tcp", "tcp6") for row in read_file(f"/proc/{pid}/net/{name}").splitlines()]
    listening = {b"socket:[%s]" % row[9] for row in rows if row[3] == _LISTEN}
    if not is_shell_proxy(pid):
        for number in list_proc(f"{pid}/fd"):
            with suppress(OSError):
                if os.readlink(f"/proc/{pid}/fd/{number}".encode()) in listening:  # noqa: PTH115
                    return True
    return False


class Stream:
    """What evalgate has sent on one stream, and how many more frames may be sent to it."""

    def __init__(self) -> None:
        # None stands for CLOSE.
        self.incoming: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self.window = threading.Semaphore(WINDOW)


class Guest:
    """Has one thread for frames, one for commands, one for the observer, and two for each connection."""

    def __init__(self) -> None:
        self.commands: queue.SimpleQueue[tuple[int, dict[str, Any]]] = queue.SimpleQueue()
        self.observations: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.streams: dict[int, Stream] = {}
        self.running: int | None = None
        self.sending = threading.Lock()
        # evalgate gives even numbers to the streams that it opens.
        self.numbers = itertools.count(1, 2)

    def send(self, kind: bytes, data: bytes = b"", number: int = 0) -> None:
        with self.sending:
            sys.stdout.buffer.write(FRAME.pack(kind, number, len(data)) + data)
            sys.stdout.buffer.flush()

    def listen(self) -> None:
        try:
            while True:
                kind, number, length = FRAME.unpack(sys.stdin.buffer.read(FRAME.size))
                self.obey(kind, number, sys.stdin.buffer.read(length))
        finally:
            self.kill_all()
            os._exit(0)

    def obey(self, kind: bytes, number: int, data: bytes) -> None:
        if kind == RUN:
            self.streams[number] = Stream()
            self.commands.put((number, json.loads(data)))
        elif kind == KILL:
            self.kill_all()
        elif kind == TERMINATE and self.running:
            with suppress(OSError):
                os.kill(self.running, signal.SIGTERM)
        elif kind == USAGE:
            self.send(USAGE, json.dumps(usage()).encode())
        elif kind == SERVERS:
            self.send(SERVERS, b"%d" % count_servers(self.running))
        elif kind == BUSY:
            self.send(BUSY, b"%d" % count_others(self.running))
        elif kind == OBSERVE:
            self.observations.put(data)
        elif stream := self.streams.get(number):
            if kind == ACK:
                stream.window.release()
            else:
                stream.incoming.put(data if kind == DATA else None)

    def observe(self) -> None:
        """The first request is the observer's source, so that a sandbox which needs none does not load it."""
        try:
            module: dict[str, Any] = {}
            exec(self.observations.get(), module)
            observer = module["Observer"]()
            while True:
                method, arguments = json.loads(self.observations.get())
                answer = json.dumps(getattr(observer, method)(**arguments)).encode()
                for start in range(0, len(answer) + CHUNK, CHUNK):
                    self.send(OBSERVE, answer[start : start + CHUNK])
        finally:
            self.kill_all()
            os._exit(1)

    def open_port(self, name: str) -> int:
        listener = socket.create_server(("127.0.0.1", 0))

        def accept() -> None:
            while True:
                with suppress(OSError, RuntimeError):
                    spawn(self.forward_connection, listener.accept()[0], name)

        spawn(accept)
        return int(listener.getsockname()[1])

    def forward_connection(self, client: socket.socket, port: str) -> None:
        number = next(self.numbers)
        stream = self.streams[number] = Stream()
        with client, suppress(OSError, RuntimeError):
            self.send(OPEN, port.encode(), number)
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            spawn(self.upload, client.dup(), stream, number)
            try:
                for data in iter(stream.incoming.get, None):
                    client.sendall(data) if data else client.shutdown(socket.SHUT_WR)
                    self.send(ACK, b"", number)
            finally:
                client.shutdown(socket.SHUT_RDWR)
        del self.streams[number]
        stream.window.release()
        self.send(CLOSE, b"", number)

    def upload(self, client: socket.socket, stream: Stream, number: int) -> None:
        with client, suppress(OSError):
            while number in self.streams and stream.window.acquire() and (data := client.recv(CHUNK)):
                self.send(DATA, data, number)
        self.send(DATA, b"", number)

    def kill_all(self) -> None:
        if os.getpid() == 1:
            # As a container's first process, this reaches the container's others and nothing else.
            with suppress(OSError):
                os.kill(-1, signal.SIGKILL)
        # Orphans come to this process on Linux, so each round finds whatever was started during the last.
        while living := [process.pid for process in descendants() if process.state != b"Z"]:
            for pid in living:
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
        if self.running:
            with suppress(OSError):
                os.killpg(self.running, signal.SIGKILL)

    def run(self, number: int, command: dict[str, Any]) -> int:
        pipe = subprocess.PIPE
        try:
            child = subprocess.Popen(
                command["argv"],
                cwd=command["cwd"],
                env={**os.environ, **command["env"]},
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                start_new_session=True,
            )
        except OSError as error:
            self.send(STDERR, str(error).encode(errors="replace"))
            return 127
        assert child.stdin and child.stdout and child.stderr
        self.running = child.pid
        ended, announce = os.pipe()
        spawn(self.feed, child.stdin, number)
        spawn(reap, child, announce)
        # Duplicates stay open, so that a server which a scaffold left running can go on printing.
        self.forward_output({os.dup(child.stdout.fileno()): STDOUT, os.dup(child.stderr.fileno()): STDERR}, ended)
        if command["alone"]:
            self.kill_all()
        self.running = None
        return child.returncode

    def feed(self, pipe: IO[bytes], number: int) -> None:
        with suppress(OSError), pipe:
            while data := self.streams[number].incoming.get():
                pipe.write(data)
                pipe.flush()
                self.send(ACK, b"", number)
        del self.streams[number]

    def forward_output(self, outputs: dict[int, bytes], ended: int) -> None:
        """Until the command itself has ended, since what it left in the background may never close its output."""
        last_rounds = 32
        while last_rounds:
            ready = select.select([*outputs, ended], [], [])[0]
            if ready == [ended]:
                return
            last_rounds -= ended in ready
            for output in set(ready) - {ended}:
                if data := os.read(output, CHUNK):
                    self.send(outputs[output], data)
                else:
                    del outputs[output]


def reap(child: subprocess.Popen[bytes], announce: int) -> None:
    while (waited := os.wait())[0] != child.pid:
        pass
    status = waited[1]
    child.returncode = os.WEXITSTATUS(status) if os.WIFEXITED(status) else 128 + os.WTERMSIG(status)
    os.close(announce)


def main() -> None:
    # Python's own handler would let the sandbox's other processes end this one.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sys.platform == "linux":
        import ctypes

        # Plugin code runs as the same user, and must not get at this process's memory or its channel.
        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    guest = Guest()
    spawn(guest.listen)
    spawn(guest.observe)
    try:
        ports = {name: guest.open_port(name) for name in PORTS}
        guest.send(READY, json.dumps({"ports": ports, "oom_kills": oom_kills()}).encode())
        while True:
            guest.send(EXIT, str(guest.run(*guest.commands.get())).encode())
    finally:
        guest.kill_all()
        os._exit(1)


if __name__ == "__main__":
    main()
