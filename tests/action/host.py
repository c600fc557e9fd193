"""Runs the steps on the runner against a `docker` command that notes how it is called."""

import json
import subprocess
import sys

from tests.action.act import ROOT

DOCKER = """#!{python} -IS
import json, os, sys, time
arguments, fake = sys.argv[1:], json.loads(os.environ["FAKE"])
passed = [name[6:] for name in arguments if name.startswith("--env=") and "=" not in name[6:]]
with open(fake["log"], "a") as log:
    print(json.dumps([arguments, {{name: os.environ.get(name) for name in passed}}]), file=log)
if arguments[0] == "run":
    exec(fake["container"])
if arguments[0] == fake.get("hangs"):
    time.sleep(600)
print(fake.get("prints", {{}}).get(arguments[0], ""))
sys.exit(fake.get("exits", {{}}).get(arguments[0], 0))
"""
WRITES_A_RESULT = """
result = {"cases": [{}], "verdict": {"status": "failed", "failures": []}}
json.dump(result, open(os.environ["EVALGATE_FOLDER"] + "/results/results.json", "w"))
"""


class Host:
    def __init__(self, runner, folder):
        self.runner, self.log, self.socket = runner, folder / "calls", folder / 'docker, "mine".sock'
        self.docker = folder / "bin/docker"
        self.docker.parent.mkdir()
        self.docker.write_text(DOCKER.format(python=sys.executable))
        self.docker.chmod(0o755)
        self.socket.touch()
        self.fake = {"log": str(self.log), "prints": {"context": f"unix://{self.socket}"}, "container": WRITES_A_RESULT}

    def environment(self, **variables):
        environ = self.runner.environ | {"PATH": str(self.docker.parent), "FAKE": json.dumps(self.fake)}
        return environ | {"EVALGATE_FOLDER": self.runner.outputs.get("folder", ""), **variables}

    def step(self, name, **variables):
        command = [sys.executable, "-BES", "-m", "evalgate.action.host", name]
        return subprocess.run(command, cwd=ROOT, env=self.environment(**variables), capture_output=True, text=True)

    def prepare(self, **inputs):
        self.runner.give(**inputs)
        done = self.step("prepare")
        assert done.returncode == 0, done
        return self.runner.outputs

    def evaluate(self, variables=(), **inputs):
        self.prepare(**inputs)
        return self.step("evaluate", **dict(variables))

    def use(self, variables=(), **inputs):
        """All steps, as action.yml runs them. Returns the exit code."""
        assert self.evaluate(variables, **inputs).returncode == 0
        outputs = self.runner.outputs
        assert self.step("publish", EVALGATE_CONTAINER_RAN=outputs.get("container-ran", "")).returncode == 0
        return self.step("finish", EVALGATE_EXIT_CODE=outputs["exit-code"]).returncode

    def calls(self, verb):
        return [call for call in map(json.loads, self.log.read_text().splitlines()) if call[0][0] == verb]
