"""The runner's steps with a real Docker engine, for what act cannot do: another user, and a cancelled job."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

from evalgate.scripted.demo import demo_script
from evalgate.scripted.script import Reply
from tests.action.act import KEY, ROOT

# The user of GitHub's hosted runners, who is neither root nor the sandbox's user.
RUNNER_USER = 1001 if os.getuid() == 0 else os.getuid()


def containers_that_mount(folder, environ):
    listed = ["docker", "ps", "--all", "--no-trunc", "--format", "{{.Mounts}}"]
    return subprocess.run(listed, env=environ, capture_output=True, text=True, check=True).stdout.count(str(folder))


def test_a_cancelled_job_keeps_its_results_and_leaves_nothing_else(runner, model, docker_environ, github):
    def start(step, **more):
        environ = runner.environ | docker_environ | {"EVALGATE_FOLDER": runner.outputs.get("folder", ""), **more}
        # Files that the step copies are for its own user, who in this test alone is not the container's.
        environ["SSL_CERT_FILE"] = ""
        return subprocess.Popen([sys.executable, "-BES", "-m", "evalgate.action.host", step], cwd=ROOT, env=environ)

    def stall_the_second_case(request):
        if request.is_agent and "never placed" not in request.prompt:
            stalled.set()
            return Reply("Thinking it over.", stall=300)
        return demo_script(request)

    stalled = threading.Event()
    model.script = stall_the_second_case
    shutil.copytree(ROOT / "evalgate/example", runner.workspace, dirs_exist_ok=True)
    inputs = {"case": "ignore-*\nreview-*", "runs": "1", "ablation": "none", "concurrency": "1", "junit": "junit.xml"}
    runner.give(anthropic_api_key=KEY, anthropic_base_url=model.url, model="claude-sonnet-5", **inputs)
    assert start("prepare").wait() == 0
    subprocess.run(["chown", "-R", str(RUNNER_USER), runner.workspace, runner.temp], check=True)

    with start("evaluate") as evaluating:
        while evaluating.poll() is None and not stalled.wait(0.1):
            pass
        assert containers_that_mount(runner.temp, docker_environ) == 1
        evaluating.send_signal(signal.SIGINT)
    made = [*runner.workspace.rglob("*"), *runner.temp.glob("evalgate/[er]*/**/*")]
    assert runner.workspace / "junit.xml" in made and {path.lstat().st_uid for path in made} == {RUNNER_USER}
    assert start("collect").wait() == 0
    outputs = runner.outputs
    assert (outputs["exit-code"], outputs["partial-reason"], outputs["save"]) == ("130", "interrupted", "true")

    assert start("publish", EVALGATE_CONTAINER_RAN=outputs["container-ran"]).wait() == 0
    assert start("finish", EVALGATE_EXIT_CODE=outputs["exit-code"]).wait() == 130
    assert json.loads(Path(outputs["results-path"]).read_text())["signal"] == "SIGINT"
    assert "Incomplete" in runner.summary and github.comments == []
    assert containers_that_mount(runner.temp, docker_environ) == 0
