"""Opens sandboxes, and starts the servers that stand between a test and its engine or its network."""

import asyncio
import os
import secrets
import socket
import subprocess
import time
from contextlib import asynccontextmanager, contextmanager

from evalgate.agent.command import write_home
from evalgate.sandbox.claude import LinuxClaude, find_claude
from evalgate.sandbox.container import ContainerSandbox
from evalgate.sandbox.engine import connect
from evalgate.sandbox.image import Image
from evalgate.sandbox.process import ProcessSandbox
from evalgate.sandbox.scratch import scratch_folder


@asynccontextmanager
async def new_sandbox(kind="docker", claude=None):
    async with scratch_folder(f"test-{secrets.token_hex(4)}") as scratch:
        if kind == "process":
            sandbox = ProcessSandbox(find_claude(None), os.environ)
        else:
            engine = connect(os.environ)
            image = Image(engine, None, None, os.environ, print)
            sandbox = ContainerSandbox(scratch, LinuxClaude(claude, os.environ, print), engine, image)
        try:
            yield sandbox
        finally:
            await sandbox.close(hurry=False)


def inside(kind, scenario, plugins=()):
    async def main():
        async with new_sandbox(kind) as sandbox, sandbox.open(secrets.token_hex(8), plugins) as box:
            await write_home(box)
            return await scenario(box)

    return asyncio.run(main())


def shell(box, script, **options):
    return box.run(["bash", "-c", script], **options)


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    raise TimeoutError


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def server(argv, address, **options):
    """Runs a program for as long as the block lasts. The address is a loopback port or a socket's path."""

    def listens():
        assert process.poll() is None, f"{argv[0]} has ended"
        port = isinstance(address, int)
        with socket.socket(socket.AF_INET if port else socket.AF_UNIX) as client:
            return client.connect_ex(("127.0.0.1", address) if port else str(address)) == 0

    with subprocess.Popen(list(map(str, argv)), stderr=subprocess.DEVNULL, **options) as process:
        try:
            wait_until(listens)
            yield
        finally:
            process.terminate()
