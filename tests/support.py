"""Runs the real command, with the real Claude Code, against the scripted model."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import yaml
import zstandard

from evalgate.scripted import Reply

API_KEY = "sk-ant-dummy-0123456789abcdef"
SAYS_OK = {"name": "says-ok", "type": "regex", "pattern": "ok"}
JUDGED = {"name": "judged", "type": "llm", "criteria": "It is fine."}
PASS = "It is fine.\nVERDICT: PASS"


def write_files(folder, files):
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))


def skill(name, body):
    return {f"skills/{name}/SKILL.md": f"---\nname: {name}\ndescription: Use for {name}.\n---\n{body}\n"}


def hook(command, event="SessionStart"):
    return {"hooks/hooks.json": {"hooks": {event: [{"hooks": [{"type": "command", "command": command}]}]}}}


def case(name="one", *graders, prompt=None, runs=1, context=None, **execution):
    content = {
        "schema_version": "1.1",
        "name": name,
        "runs": runs,
        "execution": {"prompt": prompt or f"Do {name}.", **execution},
        "graders": list(graders or [SAYS_OK]),
    } | ({"context": context} if context else {})
    return {f"evals/{name}/case.yaml": yaml.safe_dump(content)}


def steps(*replies, last="ok"):
    """A script that gives these replies in turn. Its judge passes everything."""

    def script(request):
        if not request.is_agent:
            return Reply(PASS)
        return replies[request.turn] if request.turn < len(replies) else Reply(last)

    return script


def has_plugin(request):
    return "demo:tidy" in request.text + request.system_text


@dataclass
class Result:
    code: int
    stdout: str
    stderr: str
    folder: Path

    def __repr__(self):
        return f"exit {self.code}\n{self.stdout}\n{self.stderr}"

    @property
    def document(self):
        return json.loads((self.folder / "aggregate-result.json").read_text())

    @property
    def cases(self):
        return {case["name"]: case for case in self.document["cases"]}

    @property
    def runs(self):
        return [run for case in self.document["cases"] for arm in case["arms"].values() for run in arm]


class Evalgate:
    """A plugin named demo with a skill named tidy, and a home, cache and temporary folder of its own."""

    def __init__(self, api, folder):
        self.plugin = folder / "plugin"
        self.home = folder / "home"
        self.cache = self.home / ".cache/evalgate"
        self.tmp = folder / "tmp"
        self.tmp.mkdir()
        self._folder = folder
        self._started = 0
        self.write({".claude-plugin/plugin.json": {"name": "demo", "version": "1.0.0"}}, skill("tidy", "Be tidy."))
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.home),
            "TMPDIR": str(self.tmp),
            "DOCKER_HOST": os.environ.get("DOCKER_HOST", ""),
            "ANTHROPIC_API_KEY": API_KEY,
            "ANTHROPIC_BASE_URL": api.url,
            "EVALGATE_MODEL": "claude-sonnet-5",
            "EVALGATE_JUDGE_MODEL": "claude-haiku-4-5",
            "EVALGATE_SANDBOX": "process",
            "EVALGATE_TRUST_PLUGIN": "1",
            "EVALGATE_ABLATION": "none",
        }

    def write(self, *file_sets):
        for files in file_sets:
            write_files(self.plugin, files)

    def start(self, *flags, prefix=(), **variables):
        self._started += 1
        self.results = self._folder / f"results-{self._started}"
        argv = [*prefix, sys.executable, "-m", "evalgate", "run", self.plugin, "--output-dir", self.results, *flags]
        environment = {name: value for name, value in (self.environment | variables).items() if value}
        pipe = subprocess.PIPE
        return subprocess.Popen(
            list(map(str, argv)), env=environment, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, text=True
        )

    def finish(self, process):
        try:
            stdout, stderr = process.communicate(timeout=300)
        finally:
            process.kill()
        assert "Traceback" not in stderr, stderr
        log = self.results / "evalgate.log"
        assert not log.exists(), log.read_text()
        return Result(process.returncode, stdout, stderr, self.results)

    def run(self, *flags, **options):
        return self.finish(self.start(*flags, **options))

    def leaks(self, secret, result):
        """The places among the log, the results and the recordings that hold the secret."""
        places = {"log": (result.stdout + result.stderr).encode()}
        places |= {path: path.read_bytes() for path in result.folder.rglob("*") if path.is_file()}
        places |= {path: zstandard.decompress(path.read_bytes()) for path in self.cache.glob("*/*")}
        return [place for place, content in places.items() if secret.encode() in content]


def lines(*events):
    """The events as Claude Code prints them."""
    return "".join(json.dumps(event, separators=(",", ":")) + "\n" for event in events)
