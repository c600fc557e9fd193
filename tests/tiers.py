"""Chooses the fast tier of tests, and keeps it from Claude Code, container engines, act and browsers.

A test is in the fast tier unless it is named here or uses one of these fixtures. `--fast` runs that tier alone.
The guard is on with or without that option.
"""

import os
import re
import sys
from pathlib import Path

import docker
import pytest

# `description` downloads GitHub's OpenAPI description.
SLOW_FIXTURES = {"evalgate", "docker_engine", "bubblewrap", "browser", "description"}
# How their names start, below tests/: a folder, a file, or tests in a file.
SLOW_TESTS = (
    "cli/test_run_errors.py::test_completion",
    "cli/test_terminal_faults.py",
    "engine/test_fault_campaign.py",
    "example",
    "parity",
    "sandbox",
    "suite/test_certain_verdicts.py::test_validate",
    "suite/test_commands.py::test_validate",
    "suite/test_components.py::test_claude_code",
    "suite/test_plugins.py::test_claude_code",
    "suite/test_project.py::test_validate",
    "suite/test_rows.py::test_validate",
    # These only take long.
    "authoring/test_assertions.py::test_a_translated_regex",
    "providers/test_logins.py",
    "suite/test_properties.py",
    "test_tiers.py",
    "verdict/test_nights.py::test_simulated",
    "verdict/test_noise.py",
)

_PROGRAMS = re.compile(r"docker|podman|act|chrom(e|ium).*|evalgate")
# These are found behind a shell or another wrapper too.
_ANYWHERE = re.compile(r"_bundled/claude|-m evalgate(?!\S)|sandbox/guest\.py")
_guarding = False
_trespasses = []


def pytest_addoption(parser):
    parser.addoption("--fast", action="store_true", help="Run only the fast tier, which tests/tiers.py chooses.")


def pytest_configure():
    sys.addaudithook(_watch_programs)
    send = docker.APIClient.send

    def guarded_send(*arguments, **options):
        _refuse("reaches a container engine")
        return send(*arguments, **options)

    docker.APIClient.send = guarded_send


def pytest_ignore_collect(collection_path, config):
    """Importing the slow files would take seconds."""
    is_slow = _is_listed(os.path.relpath(collection_path, config.rootpath))
    return True if is_slow and config.getoption("fast") else None


def pytest_collection_modifyitems(config, items):
    if config.getoption("fast"):
        config.hook.pytest_deselected(items=[item for item in items if not _is_fast(item)])
        items[:] = filter(_is_fast, items)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    global _guarding
    _guarding = _is_fast(item)
    return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    global _guarding
    report = yield
    # The code under test may have caught the refusal.
    if _trespasses and not report.failed:
        report.outcome, report.longrepr = "failed", _trespasses[0]
    _trespasses.clear()
    # Teardown may be that of a fixture which slow tests shared.
    _guarding = _guarding and call.when == "setup" and report.passed
    return report


def _is_listed(test):
    return test.removeprefix("tests/").startswith(SLOW_TESTS)


def _is_fast(item):
    return not _is_listed(item.nodeid) and SLOW_FIXTURES.isdisjoint(item.fixturenames)


def _watch_programs(event, arguments):
    """A child process is out of sight, so evalgate's own command and a sandbox's guest count as Claude Code."""
    if _guarding and event == "subprocess.Popen":
        words = [os.fsdecode(word) for word in arguments[1]]
        if found := _PROGRAMS.fullmatch(Path(words[0]).name) or _ANYWHERE.search(" ".join(words)):
            _refuse(f"starts {found[0]}")


def _refuse(what):
    if _guarding:
        _trespasses.append(f"This test is in the fast tier, and it {what}. List it in SLOW_TESTS in tests/tiers.py.")
        pytest.fail(_trespasses[-1])
