"""The guard of the fast tier can fail."""

import re
import subprocess
import sys
from pathlib import Path

TESTS = """
import contextlib, subprocess, sys, docker, pytest
from evalgate.sandbox.claude import bundled_claude

@pytest.fixture
def browser(): pass

@pytest.fixture
def version(): subprocess.run([bundled_claude(), "--version"])

def test_claude(): subprocess.run([bundled_claude(), "--version"])
def test_fixture(version): pass
def test_command(): subprocess.run([sys.executable, "-m", "evalgate", "--version"])
def test_engine(tmp_path): docker.APIClient(f"unix://{tmp_path}/none.sock", "1.41").ping()
def test_caught():
    with contextlib.suppress(BaseException): subprocess.run([bundled_claude(), "--version"])
def test_harmless(): subprocess.run(["true"])
def test_slow(browser): assert False
"""


def test_a_fast_test_that_starts_claude_code_or_reaches_an_engine_fails(tmp_path):
    (tmp_path / "test_sample.py").write_text(TESTS)
    argv = [sys.executable, "-m", "pytest", "-p", "tests.tiers", "--fast", "-rfE", "--tb=no", "-vv", tmp_path]
    output = subprocess.run(argv, cwd=Path(__file__).parents[1], capture_output=True, text=True).stdout
    refused = re.findall(r"^(?:FAILED|ERROR) \S*::test_(\w+) - .*in the fast tier", output, re.MULTILINE)
    assert sorted(refused) == ["caught", "claude", "command", "engine", "fixture"], output
    assert "1 passed, 1 deselected" in output
