"""Connections share the one channel without holding each other up."""

import asyncio
import hashlib
import sys

from evalgate.sandbox import guest
from tests.sandbox.test_conformance import inside

CLIENT = """
import hashlib, socket, sys, threading
def connect(url): return socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])))
stuck = connect(sys.argv[2])
def echo(number):
    with connect(sys.argv[1]) as connection:
        def send(): connection.sendall(bytes([number]) * 5_000_000); connection.shutdown(socket.SHUT_WR)
        threading.Thread(target=send).start()
        sys.stdout.write(hashlib.md5(connection.makefile("rb").read()).hexdigest() + " ")
for number in range(4): threading.Thread(target=echo, args=[number]).start()
"""


def serve(handler):
    return lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader(), handler)


def test_large_transfers_arrive_whole_beside_a_client_that_reads_nothing(sandbox):
    flooded = []

    async def echo(reader, writer):
        while data := await reader.read(100_000):
            writer.write(data)
            await writer.drain()
        writer.close()

    async def flood(reader, writer):
        while not writer.is_closing() and len(flooded) < 500:
            flooded.append(writer.write(bytes(1_000_000)))
            await asyncio.gather(writer.drain(), return_exceptions=True)

    async def scenario(box):
        with box.gateway.serving(serve(echo)), box.proxy.serving(serve(flood)):
            return await box.run(["python3", "-c", CLIENT, box.gateway.url, box.proxy.url])

    digests = {hashlib.md5(bytes([number]) * 5_000_000).hexdigest() for number in range(4)}
    assert set(inside(sandbox, scenario).output.split()) == digests
    assert 0 < len(flooded) < 50


def test_usage_counts_threads_that_want_a_processor_and_the_time_of_ended_processes(sandbox):
    spin = "import time\nwhile time.process_time() < 0.3: pass"

    async def scenario(box):
        await box.run(["bash", "-c", f"python3 -c '{spin}'; true"])
        idle, started = await box.usage(), asyncio.Event()
        busy = asyncio.ensure_future(
            box.run(["bash", "-c", "yes >/dev/null & yes >/dev/null & echo; wait"], on_stdout=lambda _: started.set())
        )
        await started.wait()
        most = max([(await box.usage()).runnable for _ in range(20)])
        box.interrupt()
        await busy
        return idle, most

    idle, most = inside(sandbox, scenario)
    assert (idle.runnable, idle.oom_kills) == (0, 0)
    assert idle.cpu_seconds >= 0.25
    assert most >= 2


def test_without_proc_the_guest_finds_its_processes_with_ps(monkeypatch):
    async def scenario():
        child = await asyncio.create_subprocess_exec("sleep", "60")
        monkeypatch.setattr(sys, "platform", "darwin")
        found = guest.descendants()
        monkeypatch.undo()
        child.kill()
        await child.wait()
        return child.pid, {process.pid: process.cpu_seconds for process in found}

    pid, found = asyncio.run(scenario())
    assert found[pid] < 1
