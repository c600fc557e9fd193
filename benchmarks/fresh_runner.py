"""How long the action takes to reach its first run on a fresh runner, with a cold Actions cache and with a warm one.

    python -m benchmarks.fresh_runner [REPEATS]

Each job gets an empty Docker engine of its own, so this needs root, dockerd and zstd. The steps of action.yml run in
their order, and the cache is a local file that is packed and unpacked as actions/cache does it. Neither side counts a
download: the cold engine is given Debian's image beforehand, and the warm one has the cache's file at hand.
"""

import ctypes
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from benchmarks.programs import Failure, clean_environment, timed
from benchmarks.table import Table
from evalgate.scripted import ScriptedApi
from evalgate.scripted.demo import demo_script
from evalgate.scripted.script import Reply, Request

_ROOT = Path(__file__).parents[1]
_BASE_IMAGE = "debian:trixie-slim"
_INPUTS = {"anthropic-api-key": "scripted-model-key", "model": "claude-sonnet-5", "tag": "smoke", "runs": "1"}
_SET_CHILD_SUBREAPER = 36


class Seconds(NamedTuple):
    wall: float
    processor: float


def main(repeats: int) -> int:
    # Containers detach from the engine. This makes them children of this process, so that their time is counted.
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with tempfile.TemporaryDirectory() as name:
        base, cache = Path(name, "base.tar"), Path(name, "cache.tzst")
        if subprocess.run(["docker", "image", "inspect", _BASE_IMAGE], capture_output=True, check=False).returncode:
            timed(["docker", "pull", _BASE_IMAGE], os.environ)
        timed(["docker", "save", f"--output={base}", _BASE_IMAGE], os.environ)
        pairs = [(_job(cache, base), _job(cache, None)) for _ in range(repeats)]
        megabytes = cache.stat().st_size / 1e6
    title = f"From the action's first step to its first model request, with a cache entry of {megabytes:.0f} MB"
    table = Table(title, ("Time", "Cold cache", "Warm cache", "Ratio", "Target"))
    for index, kind in enumerate(Seconds._fields):
        cold, warm = (median(pair[side][index] for pair in pairs) for side in (0, 1))
        table.add(kind.title(), f"{cold:.1f} s", f"{warm:.1f} s", f"{warm / cold:.2f}", "0.5", met=warm <= cold / 2)
    print(table)
    return int(not table.met)


def _job(cache: Path, base: Path | None) -> Seconds:
    """With a base image, it builds and fills the cache if that is empty. Without one, it restores the cache."""
    reached: list[Seconds] = []

    def script(request: Request) -> Reply:
        reached.append(_now())
        return demo_script(request)

    with tempfile.TemporaryDirectory() as name, _engine(Path(name)) as address, ScriptedApi(script) as api:
        environ = _runner(Path(name), api) | {"DOCKER_HOST": address}
        if base:
            timed(["docker", "load", f"--input={base}"], environ)
        os.sync()
        start = _now()
        outputs = _step("prepare", environ)
        environ |= {"EVALGATE_FOLDER": outputs["folder"], "EVALGATE_ACTION_STARTED": outputs["started"]}
        if not base:
            _tar("-xf", cache, "zstd -d --long=30", environ)
        outputs = _step("evaluate", environ)
        if outputs["exit-code"] != "0" or (outputs["images-are-new"] == "true") != bool(base):
            raise Failure(f"The job failed, or did not use the cache as it should: {outputs}")
        if not cache.exists():
            _step("export", environ)
            _tar(
                "-cf", cache, "zstd -T0 --long=30", environ, os.path.relpath(outputs["images"], environ["RUNNER_TEMP"])
            )
    seconds = Seconds(reached[0].wall - start.wall, reached[0].processor - start.processor)
    print(f"{'Cold' if base else 'Warm'}: {seconds}, load average {os.getloadavg()[0]:.1f}", file=sys.stderr)
    return seconds


def _now() -> Seconds:
    """The processor time is that of every process that this one started, the engine and its containers included."""
    own, used = psutil.Process(), 0.0
    for child in own.children(recursive=True):
        with suppress(psutil.Error):
            used += sum(child.cpu_times()[:4])
    return Seconds(time.perf_counter(), used + sum(own.cpu_times()[2:4]))


@contextmanager
def _engine(folder: Path) -> Iterator[str]:
    address = f"unix://{folder}/docker.sock"
    places = [f"--data-root={folder}/data", f"--exec-root={folder}/x", f"--pidfile={folder}/pid", f"--host={address}"]
    # With no bridge, it leaves the network of the machine's own engine alone.
    network = ["--bridge=none", "--iptables=false", "--ip-forward=false", "--ip-masq=false"]
    with subprocess.Popen(["dockerd", *places, *network], stderr=subprocess.DEVNULL) as engine:
        try:
            while subprocess.run(["docker", f"--host={address}", "info"], capture_output=True, check=False).returncode:
                if engine.poll() is not None:
                    raise Failure("dockerd did not start. Run this as root.")
                time.sleep(0.2)
            yield address
        finally:
            engine.terminate()
    # The engine leaves the namespace of the host's network mounted.
    subprocess.run(["umount", folder / "x/netns/default"], capture_output=True, check=False)


def _runner(folder: Path, api: ScriptedApi) -> dict[str, str]:
    shutil.copytree(_ROOT / "evalgate/example", folder / "workspace")
    (folder / "temp").mkdir()
    return clean_environment() | {
        "EVALGATE_INPUTS": json.dumps(_INPUTS | {"anthropic-base-url": api.url}),
        "GITHUB_EVENT_NAME": "push",
        "GITHUB_OUTPUT": str(folder / "temp/outputs"),
        "GITHUB_REF": "refs/heads/main",
        "GITHUB_REPOSITORY": "example/plugin",
        "GITHUB_WORKSPACE": str(folder / "workspace"),
        "PYTHONPATH": str(_ROOT),
        "RUNNER_TEMP": str(folder / "temp"),
    }


def _step(name: str, environ: dict[str, str]) -> dict[str, str]:
    """Returns the outputs of all steps so far."""
    timed([sys.executable, "-BS", "-m", "evalgate.action.host", name], environ)
    found = re.findall(r"^(.+?)<<(\w+)\n(.*?)\n\2$", Path(environ["GITHUB_OUTPUT"]).read_text(), re.M | re.S)
    return {output: value for output, _, value in found}


def _tar(verb: str, cache: Path, program: str, environ: dict[str, str], *paths: str) -> None:
    timed(["tar", verb, cache, f"--use-compress-program={program}", "-C", environ["RUNNER_TEMP"], *paths], environ)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 3))
