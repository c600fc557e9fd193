"""Gets the action's images onto the engine: from the Actions cache where it has them, and otherwise by building.

The cache holds the action's own image as the sandbox image and a folder to mount on it, since an engine takes several
times as long to load a layer as the cache takes to unpack the same files.
"""

import hashlib
import re
import shutil
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from evalgate.action.host.claude import install_claude
from evalgate.action.host.docker import ACTION_ROOT, build, docker, is_installed, mount
from evalgate.action.inputs import Deadline, Inputs
from evalgate.action.invocation import Invocation
from evalgate.action.step_output import annotate
from evalgate.digests import digest
from evalgate.errors import UserError
from evalgate.github.context import Context
from evalgate.proxies import company_certificates
from evalgate.sandbox.recipe import default_tag, extended_tag, read_fragment
from evalgate.text import one_line

# What .dockerignore lets into the action's image.
_SOURCES = ("Dockerfile", "entrypoint.py", "requirements.txt", "evalgate/**/*")
_NO_SOURCE = re.compile(r"/(__pycache__|evals/results)/")
# What the Dockerfile's stage `action` adds below /opt, and how it starts.
_FOLDERS = ("venv", "evalgate")
_PYTHON, _ARGUMENTS = "/opt/venv/bin/python", ("-P", "/opt/evalgate/entrypoint.py")
_EXPORT_SECONDS = 600
_MISSED_VARIABLE = "EVALGATE_IMAGES_MISSED"


class Images:
    """The images that one invocation needs, and the cache entry that holds them and a pinned Claude Code."""

    def __init__(self, inputs: Inputs, invocation: Invocation, environ: Mapping[str, str]) -> None:
        self._inputs, self._invocation, self._environ = inputs, invocation, environ
        self._archive = invocation.image_archive
        # Whether this job had to make something that the cache entry should hold.
        self.is_new = False

    @cached_property
    def action(self) -> str:
        """The tag follows the content, since jobs that share an engine may have other versions of the action."""
        files = {file.relative_to(ACTION_ROOT).as_posix(): file for each in _SOURCES for file in ACTION_ROOT.glob(each)}
        sources = {
            name: hashlib.sha256(file.read_bytes()).hexdigest()
            for name, file in files.items()
            if file.is_file() and not (file.is_symlink() or _NO_SOURCE.search(name))
        }
        return f"evalgate-action:{digest(sources, company_certificates(self._environ))[:16]}"

    def start(self, step: str) -> list[str]:
        """The end of the `docker run` command for one of the container's steps."""
        if not self._files.exists():
            return [self.action, step]
        mounts = (f"{mount(self._files / name, f'/opt/{name}')},readonly" for name in _FOLDERS)
        return [*mounts, f"--entrypoint={_PYTHON}", default_tag(), *_ARGUMENTS, step]

    def cache_outputs(self, context: Context) -> dict[str, object]:
        """Nothing to restore if the engine has the images, as a self-hosted runner's does."""
        # The next step names what is wrong.
        with suppress(UserError):
            if is_installed(self._environ) and not self._inputs.mistakes and set(self._tags) - self._on_engine():
                architecture = docker(self._environ, "version", "--format", "{{.Server.Arch}}").stdout.strip()
                # Each month starts afresh, to get Debian's security updates.
                prefix = f"{self.action.replace(':', '/')}/{architecture}/{time.strftime('%Y-%m', time.gmtime())}/"
                return {
                    "images": self._invocation.images,
                    "images-prefix": prefix,
                    "images-key": prefix + digest(self._tags, self._pinned_claude)[:16],
                    # Every other ref can read the default branch's entry, and could share no entry of its own.
                    "save-images": self._inputs.save_cache and context.runs_default_branch_code,
                }
        return {}

    def provide(self, deadline: Deadline) -> None:
        # A restore that failed halfway leaves some of the files.
        if self._environ.get(_MISSED_VARIABLE) == "true":
            shutil.rmtree(self._invocation.images, ignore_errors=True)
        if self._archive.exists():
            loaded = docker(self._environ, "load", "--quiet", f"--input={self._archive}", seconds=deadline.seconds_left)
            self._archive.unlink()
            if loaded.returncode:
                annotate("notice", f"The cached images did not load, so they are built. {one_line(loaded.stderr)}")
        present = self._on_engine()
        self.is_new = not present.issuperset(self._tags)
        # The run itself adds the user's Dockerfile lines.
        if default_tag() not in present or not (self.action in present or self._files.exists()):
            shutil.rmtree(self._files, ignore_errors=True)
            build({"sandbox": default_tag(), "action": self.action}, self._environ, deadline)

    def provide_claude(self, deadline: Deadline) -> Path:
        if not (self._pinned_claude and self._kept_claude.exists()):
            installed = install_claude(
                self._inputs["claude-version"], self._invocation.scratch, self._environ, deadline
            )
            if not self._pinned_claude:
                return installed
            self._invocation.images.mkdir(exist_ok=True)
            shutil.move(installed, self._kept_claude)
            self.is_new = True
        return self._kept_claude

    def export(self) -> bool:
        """Fills the cache entry's folder. It fails if an image did not build, since an entry cannot be replaced."""
        self._invocation.images.mkdir(exist_ok=True)
        for other in set(self._invocation.images.glob("claude-*")) - {self._kept_claude}:
            other.unlink()
        try:
            self._export("save", f"--output={self._archive}", *self._tags)
            if not self._files.exists():
                self._export_files()
        except subprocess.CalledProcessError as error:
            print(f"The images were not cached. {one_line(error.stderr)}", flush=True)
            return False
        return True

    def _export_files(self) -> None:
        draft, container = self._invocation.scratch / self._files.name, self._export("create", self.action)
        draft.mkdir()
        try:
            for name in _FOLDERS:
                self._export("cp", f"{container}:/opt/{name}", str(draft / name))
        finally:
            docker(self._environ, "rm", container)
        draft.rename(self._files)

    def _export(self, *arguments: str) -> str:
        done = docker(self._environ, *arguments, seconds=_EXPORT_SECONDS)
        done.check_returncode()
        return done.stdout.strip()

    @property
    def _files(self) -> Path:
        """It stays until the job ends, for further uses of the action."""
        return self._invocation.images / self.action.replace(":", "-")

    @cached_property
    def _tags(self) -> list[str]:
        """The images that runs start from."""
        tags = [default_tag()]
        # Forks can read the cache, so it gets nothing of an image that may be private.
        if self._inputs["dockerfile"] and not self._inputs["image"]:
            with suppress(UserError):
                fragment = read_fragment(Path(self._environ["GITHUB_WORKSPACE"], self._inputs["dockerfile"]))
                if fragment and "from=" not in fragment.lower():
                    tags.append(extended_tag(default_tag(), fragment))
        return tags

    @property
    def _pinned_claude(self) -> str:
        """Empty for `latest` or `2.1`, which npm has to resolve each time."""
        version = self._inputs["claude-version"]
        return version if re.fullmatch(r"v?\d+\.\d+\.\d+", version) else ""

    @property
    def _kept_claude(self) -> Path:
        return self._invocation.images / f"claude-{self._pinned_claude}"

    def _on_engine(self) -> set[str]:
        listed = docker(self._environ, "image", "ls", "--format", "{{.Repository}}:{{.Tag}}")
        return set(listed.stdout.split())
