"""What a run changed in its workspace, and the grader that checks it."""

import io
import os
import tarfile

import pytest

from evalgate.formats.trace import Trace
from evalgate.graders.evidence import Evidence
from evalgate.graders.registry import FileChangedGrader
from evalgate.recordings.runs import FinishedRun, RunFacts, load_run, save_run
from evalgate.recordings.store import Store
from evalgate.sandbox.workspace import Workspace
from evalgate.secrets import Secrets
from tests.graders.support import grade
from tests.support import write_files

SECRET = "hunter2-hunter2"


def packed(folder):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        archive.add(folder, ".")
    return Workspace(file, "/w", Secrets([SECRET]))


@pytest.fixture
def workspace(tmp_path):
    names = ["keep", "same", "src/edit", "src/gone", "src/stays", "script", "folder", "binary", ".git/index"]
    write_files(root := tmp_path / "w", dict.fromkeys(names, "old") | {SECRET: SECRET, "big": "a" * 2_000_000})
    (root / "link").symlink_to("keep")
    start = packed(root)
    for name in ("src/gone", "folder", "link", SECRET):
        (root / name).unlink()
    write_files(root, {"same": "old", "src/edit": "new", "folder/new": SECRET, "binary": "\0", ".git/index": "new"})
    write_files(root, {"big": "a" * 1_999_999 + "b"})
    (root / "link").symlink_to("same")
    (root / "script").chmod(0o755)
    os.link(root / "keep", root / "hard")
    finished = packed(root)
    finished.created = ["folder/new", "hard"]
    finished.compare_with(start, [*start.files(), ".git/index"])
    return finished


def test_changes_are_those_of_content_and_are_redacted_also_after_reuse(workspace, tmp_path):
    store = Store(tmp_path / "cache", reads=True, writes=True, days=1, secrets=Secrets(), masked=Secrets([SECRET]))
    save_run(store, "k" * 64, FinishedRun(RunFacts("", 0, None, {}, 0, 0, []), Trace(""), workspace, "live", 0))
    reused = load_run(store, "k" * 64, Secrets([SECRET])).workspace
    for each in (workspace, reused):
        assert list(each.redacted().changes()) == [
            ("[redacted]", "deleted", "[redacted]", None),
            ("big", "edited", None, None),
            ("binary", "edited", "old", None),
            ("folder", "deleted", "old", None),
            ("folder/new", "created", None, "[redacted]"),
            ("hard", "created", None, "old"),
            ("link", "edited", None, None),
            ("script", "edited", "old", "old"),
            ("src/edit", "edited", "old", "new"),
            ("src/gone", "deleted", "old", None),
        ]
    reused.close()


@pytest.mark.parametrize(
    ("keys", "passed", "explanation"),
    [
        ({"path": "src/edit"}, True, "the run edited src/edit"),
        ({"path": "same"}, False, "the run changed no file that matches same"),
        ({"path": "hard", "change": "edited"}, False, "the run edited no file that matches hard"),
        ({"path": "folder/*", "change": "created"}, True, "the run created folder/new"),
        ({"path": "./src/gone", "change": "deleted"}, True, "the run deleted src/gone"),
        ({"path": "src/*", "change": "deleted"}, False, "the run did not delete src/edit (one of 2 files)"),
        ({"path": "keep", "change": "none"}, True, "the run changed no file that matches keep"),
        ({"path": "src/gone", "change": "none"}, False, "the run deleted src/gone, and must leave src/gone alone"),
        ({"path": "src/*", "change": "none", "ignore": ["*/edit", "*/gone"]}, True, "the run changed no file"),
        ({"path": "kepe", "change": "none"}, False, "the run started with no file that matches kepe"),
    ],
)
def test_the_grader(workspace, keys, passed, explanation):
    result = grade(FileChangedGrader(name="g", **keys), Evidence(Trace(""), workspace))
    assert (result.passed, result.explanation[: len(explanation)]) == (passed, explanation)
