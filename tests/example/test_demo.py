import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

from evalgate.cli.demo import EXAMPLE
from evalgate.config import Settings
from evalgate.graders.registry import Grader
from evalgate.scripted import Fault, ScriptedApi
from evalgate.suite.loader import load_suite


def test_the_example_is_a_clean_suite_with_every_type_of_grader():
    suite = load_suite(Settings(target=str(EXAMPLE), model="claude-sonnet-5", judge_model="claude-haiku-4-5"))
    assert [problem for problem in suite.problems if problem.severity != "note"] == []
    assert {type(grader) for case in suite.cases for grader in case.graders} == set(get_args(get_args(Grader)[0]))


def test_the_demo_passes_and_touches_nothing_of_the_users(tmp_path):
    home, temp = tmp_path / "home", tmp_path / "temp"
    home.mkdir()
    temp.mkdir()
    with ScriptedApi(lambda request: Fault(401)) as users_provider:
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "TMPDIR": str(temp),
            "ANTHROPIC_API_KEY": "users-own-key",
            "ANTHROPIC_AUTH_TOKEN": "users-own-token",
            "ANTHROPIC_BASE_URL": users_provider.url,
            "HTTP_PROXY": users_provider.url,
            "EVALGATE_SANDBOX": "docker",
            "EVALGATE_RUNS": "nonsense",
        }
        command = [sys.executable, "-m", "evalgate", "demo"]
        done = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert users_provider.requests == []
    assert list(home.iterdir()) == []
    assert "SCRIPTED" in done.stderr

    report = Path(re.search(r"Report: (.+)", done.stderr)[1])
    assert "review-index" in report.read_text()
    assert list(temp.glob("evalgate-recordings-*")) == []
    document = json.loads((report.parent / "aggregate-result.json").read_text())
    assert document["suite"]["scripted"] is True
    scores = {case["name"]: case["aggregates"] for case in document["cases"]}
    assert {name: (both["score"], round(both.get("scoreWithout", -1), 2)) for name, both in scores.items()} == {
        "add-owner-columns": (1, 0),
        "guard-old-migration": (1, -1),
        "ignore-query-question": (1, 1),
        "interview-first": (1, 0),
        "plan-rename": (1, 0),
        "review-index": (1, 0.33),
        "write-not-null": (1, 0.25),
    }
