import subprocess

from evalgate.config import Settings
from evalgate.suite.loader import load_suite


def loaded(folder):
    """The suite's cases by name. It must have nothing to complain of."""
    suite = load_suite(Settings(target=str(folder)))
    assert [problem for problem in suite.problems if problem.severity != "note" or "refuse" in problem.message] == []
    return {case.name: case for case in suite.cases}


def routed(folder):
    """What each routing query of the suite accepts and rules out, by its prompt."""
    loaded(folder)
    return {one.case.prompt: (one.accepted, one.not_skills) for one in load_suite(Settings(target=str(folder))).queries}


def snapshot(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def git_init(folder, branch="main"):
    subprocess.run(["git", "init", "-q", "-b", branch, folder], check=True)
