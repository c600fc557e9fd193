"""macOS as far as Linux can show it: its name, its long TMPDIR, BSD tar, and no /proc or affinity for our own code."""

import shutil
import subprocess
import sys

import pytest

from evalgate.sandbox.base import GUEST
from tests.authoring.model import journey
from tests.support import SAYS_OK, case, hook

AS_MACOS = """
import asyncio, os, runpy, sys, urllib.request, uuid

def no_proc(event, arguments):
    if event in ("open", "os.listdir", "os.scandir") and str(arguments[0]).startswith("/proc"):
        raise FileNotFoundError(2, "No such file or directory")

here = os.path.dirname(__file__)
is_guest = __file__.endswith("guest.py")
if not is_guest:
    import psutil, sysconfig
    sysconfig.get_config_vars()
    # On macOS, psutil asks the kernel.
    psutil.PROCFS_PATH = here + "/kernel"
sys.addaudithook(no_proc)
sys.platform = "darwin"
del os.sched_getaffinity
if is_guest:
    runpy.run_path(here + "/real.py", run_name="__main__")
else:
    from evalgate.sandbox import process
    process.GUEST = here + "/guest.py"
    runpy.run_module("evalgate", run_name="__main__")
"""


@pytest.fixture
def on_macos(evalgate, tmp_path_factory):
    if sys.platform != "linux" or not shutil.which("bsdtar"):
        pytest.skip("needs Linux and bsdtar")
    folder = tmp_path_factory.mktemp("mac")
    for name in ("main.py", "guest.py"):
        (folder / name).write_text(AS_MACOS)
    for name, target in {"real.py": GUEST, "kernel": "/proc", "tar": shutil.which("bsdtar")}.items():
        (folder / name).symlink_to(target)
    temp = folder / "T".ljust(55 - len(str(folder)), "x")
    temp.mkdir()
    environment = evalgate.environment | {"TMPDIR": str(temp), "PATH": f"{folder}:{evalgate.environment['PATH']}"}

    def run(*arguments):
        argv = [sys.executable, folder / "main.py", *arguments]
        pipes = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        done = subprocess.run(argv, cwd=evalgate.plugin, env=environment, timeout=300, **pipes)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


@pytest.mark.parametrize("kind", ["process", "docker"])
def test_a_suite_runs(on_macos, evalgate, kind, request):
    if kind == "docker":
        request.getfixturevalue("docker_engine")
    graders = [
        {"name": "scaffolded", "type": "command", "run": "grep fixture é.txt"},
        {"name": "hooked", "type": "file_exists", "path": "hooked"},
    ]
    evalgate.write(
        case("one", SAYS_OK, *graders, context={"scaffold_script": "setup.sh"}),
        {"evals/one/setup.sh": 'cp "$(dirname "$0")/é.txt" .; sleep 99 &', "evals/one/é.txt": "fixture"},
        hook("touch hooked"),
    )
    assert f"Sandbox: {kind}" in on_macos("run", "--scaffold", "--sandbox", kind)


def test_the_demo_runs(on_macos):
    assert "review-index" in on_macos("demo")


def test_init_proposes_and_tries_cases(on_macos, evalgate, api):
    api.script = journey
    on_macos("init", "--yes")
    assert len(list(evalgate.plugin.glob("evals/tidy-*"))) == 3
