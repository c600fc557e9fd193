"""What --keep-temp leaves on the author's machine."""

import io
import subprocess
import tarfile

import pytest

from evalgate.sandbox.kept import keep_workspace
from evalgate.sandbox.workspace import Workspace
from evalgate.secrets import Secrets

SECRET = "a-secret-0123456789"
COMMIT = "git add -A && git -c user.name=a -c user.email=a@example.invalid commit -qm"


@pytest.fixture
def keep(tmp_path):
    def keep(script):
        (tmp_path / "made").mkdir()
        subprocess.run(
            ["bash", "-ec", f"git init -q; seq 500 >a; {COMMIT} first; {script}"], cwd=tmp_path / "made", check=True
        )
        archive = io.BytesIO(subprocess.check_output(["tar", "-c", "-f", "-", "."], cwd=tmp_path / "made"))
        secrets = Secrets([SECRET])
        keep_workspace(Workspace(archive, "/sandbox", secrets), secrets, tmp_path / "kept", tmp_path / "kept.sandbox")
        return tmp_path / "kept"

    return keep


def git(folder, *arguments):
    return subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True).stdout


@pytest.mark.parametrize(
    ("layout", "opened"),
    [
        ("", "."),
        ("mv .git/config own; ln -s ../own .git/config", "."),
        ("mv .git store; echo 'gitdir: store' >.git", "."),
        ("mv .git store; git config -f store/config core.worktree ..", "store"),
        ("mkdir inner; mv .git a inner", "inner"),
    ],
)
def test_git_runs_nothing_of_the_agents_in_the_folder(keep, tmp_path, layout, opened):
    kept = keep(f"git config core.fsmonitor 'touch {tmp_path}/ran #'; {layout}")
    git(kept / opened, "status")
    assert not (tmp_path / "ran").exists()
    git(tmp_path / "made" / opened, "status")
    assert (tmp_path / "ran").exists()


def test_the_folder_keeps_the_history_and_the_archive_keeps_everything(keep, tmp_path):
    settings = ".vscode/tasks.json .claude/settings.local.json .git/hooks/pre-commit .envrc config"
    kept = keep(
        f"echo more >>a; {COMMIT} second; git gc -q; chmod +x a; ln -s a link; mkdir .vscode .claude; touch {settings}"
    )
    assert git(kept, "log", "--format=%s") == "second\nfirst\n" and git(kept, "diff") == ""
    assert [name for name in settings.split() if not (kept / f"{name}.disabled").exists()] == ["config"]
    assert not any(path.is_symlink() or (path.is_file() and path.stat().st_mode & 0o111) for path in kept.rglob("*"))
    with tarfile.open(tmp_path / "kept.sandbox") as archive:
        assert archive.getmember("./link").issym() and archive.getmember("./a").mode & 0o100
        assert "./.git/hooks/pre-commit" in archive.getnames()


@pytest.mark.parametrize("then", ["", "git gc -q"])
def test_a_committed_secret_is_in_neither(keep, tmp_path, then):
    kept = keep(f"echo {SECRET} >>a; {COMMIT} second; {then}")
    (tmp_path / "unpacked").mkdir()
    subprocess.run(["tar", "-xf", tmp_path / "kept.sandbox", "-C", tmp_path / "unpacked"], check=True)
    for folder, holds_it in ((tmp_path / "made", True), (kept, False), (tmp_path / "unpacked", False)):
        objects = subprocess.run(["git", "cat-file", "--batch-all-objects", "--batch"], cwd=folder, capture_output=True)
        assert (SECRET.encode() in objects.stdout + (folder / "a").read_bytes()) == holds_it
