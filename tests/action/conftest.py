import os
import shutil
import time

import pytest

from evalgate.action.host.images import Images
from evalgate.action.inputs import Deadline, Inputs
from evalgate.action.invocation import Invocation
from evalgate.scripted.demo import demo_script
from evalgate.scripted.server import ScriptedApi
from tests.action.act import KEY, ROOT, Repository
from tests.action.host import Host
from tests.github.fixtures import description, github, runner  # noqa: F401


@pytest.fixture
def docker_environ(docker_engine):
    """What a runner needs of this machine, and none of its credentials or GITHUB_* variables."""
    kept = {name: value for name, value in os.environ.items() if name.startswith("DOCKER_")}
    return kept | {"PATH": f"{ROOT / '.tools/bin'}{os.pathsep}{os.environ['PATH']}"}


@pytest.fixture
def model():
    with ScriptedApi(demo_script, api_key=KEY) as api:
        yield api


@pytest.fixture
def repository(tmp_path, github, model, docker_environ):  # noqa: F811
    if not shutil.which("act", path=docker_environ["PATH"]):
        pytest.skip("act is not installed")
    # With the images on the engine, no job spends its time on caching them.
    Images(Inputs({"EVALGATE_INPUTS": "{}"}), Invocation(tmp_path), docker_environ).provide(Deadline(time.time(), 10))
    return Repository(tmp_path, github, model, docker_environ)


@pytest.fixture
def host(runner, tmp_path):  # noqa: F811
    return Host(runner, tmp_path)
