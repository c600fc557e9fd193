"""Decides what no sandbox gets: a suite's definitions, earlier results, credentials and clutter."""

import fnmatch
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from evalgate.git import TrackedFiles
from evalgate.secrets import Secrets
from evalgate.suite import layout
from evalgate.suite.files import Entries, readable_entries, real


def _any_of(patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns.split())), re.IGNORECASE)


_LOGIN_NAME = _any_of("""
    gha-creds-*.json gha-kubeconfig-* kubeconfig application_default_credentials.json .credentials.json
    .git-credentials .netrc _netrc .npmrc .yarnrc.yml .pypirc .dockercfg .vault-token .terraformrc .boto .s3cfg .pgpass
    id_rsa id_dsa id_ecdsa id_ed25519 .aws .azure .gcloud .docker .kube .ssh .gnupg .oci
""")
_LOGIN_PATHS = ("/.config/gcloud", "/.config/gh")
_DOTENV = re.compile(r"(?!.*\.(example|sample|template|dist)$)\.env(rc|\..*)?", re.IGNORECASE)
_LOGIN_TEXT = re.compile(rb"auth|token|passw|secret|key|://\S+@|[\w+/-]{24}|(:[^:\s]+){4}", re.IGNORECASE)
_CLUTTER = _any_of("""
    __pycache__ *.pyc .pytest_cache .mypy_cache .ruff_cache .hypothesis .tox .nox .DS_Store *.evalgate
""")
_CLUTTER_PATHS = ("/.claude/settings.local.json", "/.claude/worktrees")
_REPOSITORIES = (".git", ".hg", ".svn")

_RESULT_KEYS = {"schemaVersion", "claudeVersion", "cases"}
_RESULT_START = re.compile(r'\s*\{.*"(claudeVersion|aggregates|cases)"', re.DOTALL)
_REPORT_START = re.compile(
    r"<!doctype html>.*· evalgate</title>|<\?xml[^>]*>\s*<testsuites[^>]* name=\"evalgate\"|<!-- evalgate suite="
    r"|CASE +(WITH|SCORE) [^\n]* RUNS +COST +NOTES|[\d,]+ cases?, [\d,]+ runs?, up to \d+ at once",
    re.DOTALL,
)
_COMMENT_END = "· evalgate</sub>"
_BESIDE_A_RESULT = ("report.html", "traces", "mock-recordings")

_Zone = Literal["outside", "group", "case", "fixture"]


@dataclass(frozen=True)
class Reason:
    """Why something is left out of a sandbox, and what its author can do about it."""

    cause: str
    fix: str


# No author would miss these, so reports do not name them.
CLUTTER = Reason("it is a cache or belongs to version control", "Move what the plugin needs elsewhere.")
SUITE = Reason("it belongs to a suite's definitions or results", "Move what the plugin needs out of the suite.")
UNREMARKABLE = (CLUTTER, SUITE)

RESULT = Reason("it is an earlier result or report, which gives the graders away", "Move it out of the plugin.")
CREDENTIAL = Reason("it holds one of your credentials", "Take the credential out of it.")
_UNTRACKED = Reason(
    "files of that name often hold credentials, and git does not track it",
    "If runs need it, add it to git. Otherwise nothing needs to change.",
)
_CHANGED = Reason(
    "it may hold a login that is not part of the plugin as it was committed or published",
    "If runs need it as it is now, add it to git. In CI, log in after evalgate has run.",
)
_VIRTUALENV = Reason(
    "it is a virtual environment, which works only where it was made",
    "If the plugin needs its packages, install them with --dockerfile.",
)
_REPOSITORY = Reason("it is a repository's own data", "Have a scaffold script create the repository.")


class Exclusions:
    """The rules for one copy. They learn of suites on the way down, so ask about a folder before its contents."""

    def __init__(
        self,
        boundary: Path,
        *,
        suites: Iterable[Path] = (),
        outputs: Iterable[Path] = (),
        with_fixtures: bool,
        credentials: Secrets,
        installed: bool = False,
    ) -> None:
        """Without `with_fixtures`, suites are left out whole. An `installed` plugin has no git to vouch for files."""
        self.boundary = boundary
        self.credentials = credentials
        self._with_fixtures = with_fixtures
        self._installed = installed
        self._git = TrackedFiles()
        self._outputs = set(map(str, outputs))
        self._suites: set[str] = set()
        self._suite_names = {layout.DEFAULT_EVAL_DIR}
        # A link in a suite can make any file a case's definition.
        self.linked_definitions: set[str] = set()
        self._zones: dict[str, _Zone] = {}
        self._definitions: dict[str, set[str]] = {}
        self._login_folders: set[str] = set()
        self._result_folders: set[str] = set()
        for suite in suites:
            self._suite_names.add(suite.name)
            self._add_suite(suite)

    def enter(self, folder: str, entries: Entries) -> None:
        if folder in self._zones:
            return
        zone = self._zones[folder] = self._zone(folder, entries) if self._with_fixtures else "outside"
        if zone in ("group", "case"):
            files = layout.case_files(entries)
            shared = (
                ("results", layout.RULES_FILE, "evalgate.yml", *layout.ROUTING_SPELLINGS) if zone == "group" else ()
            )
            own = {"graders", "mocks", *layout.SHARED_GRADERS_SPELLINGS}
            self._definitions[folder] = {*own, *(entry.name for entry in files.values()), *shared}
        if zone != "fixture":
            self._find_suites(Path(folder), entries)
        if "aggregate-result.json" in entries and _is_result(f"{folder}/aggregate-result.json"):
            self._result_folders.add(folder)

    def reason(self, path: str, kind: Literal["file", "folder", "link"]) -> Reason | None:
        """Why an entry of a folder that was entered is left out."""
        folder, _, name = path.rpartition("/")
        in_case = self._zones[folder] in ("case", "fixture")
        if self.is_suites_own(path) or name in self._definitions.get(folder, ()):
            return SUITE
        if name in _REPOSITORIES:
            return _REPOSITORY if in_case else CLUTTER
        if (_CLUTTER.match(name) or path.endswith(_CLUTTER_PATHS)) and not self._git.has(Path(path)):
            return CLUTTER
        is_dotenv = name[0] == "." and kind != "folder" and not in_case and _DOTENV.fullmatch(name)
        if is_dotenv or _LOGIN_NAME.match(name) or path.endswith(_LOGIN_PATHS) or folder in self._login_folders:
            self._login_folders.add(path)
            if reason := self._login_reason(Path(path), kind):
                return CLUTTER if "/node_modules/" in path else reason
        if kind == "folder" and _is_virtualenv(path) and not self._git.has(Path(path)):
            return _VIRTUALENV
        if in_case or "/node_modules/" in path:
            return None
        beside_a_result = folder in self._result_folders and name in _BESIDE_A_RESULT
        return RESULT if beside_a_result or (kind == "file" and _is_result(path)) else None

    def reason_on_the_way(self, target: Path, top: Path) -> Reason | None:
        """The same for any real path within the boundary, and for the folders above it that are not above `top`."""
        for step in (*reversed(target.parents), target):
            if step != self.boundary and step.is_relative_to(self.boundary):
                if str(step.parent) not in self._zones:
                    self.enter(str(step.parent), readable_entries(step.parent))
                kind: Literal["file", "folder"] = "file" if step.is_file() else "folder"
                if not top.is_relative_to(step) and (reason := self.reason(str(step), kind)):
                    return reason
        return None

    def is_suites_own(self, path: str) -> bool:
        whole_suite = path in self._suites and not self._with_fixtures
        return whole_suite or path in self._outputs or path in self.linked_definitions

    def holds_outputs(self, folder: str) -> bool:
        return any(path.startswith(f"{folder}/") for path in (*self._outputs, *self._suites))

    def _zone(self, folder: str, entries: Entries) -> _Zone:
        above = "group" if folder in self._suites else self._zones.get(folder.rpartition("/")[0], "outside")
        if above in ("case", "fixture"):
            # Below a case, a `mocks` folder or a prompt.md is just a fixture.
            return "fixture"
        # A prompt.md above the suite must not turn the suite into fixtures.
        return "case" if (above == "group" or "graders" in entries) and layout.is_case(entries) else above

    def _login_reason(self, path: Path, kind: str) -> Reason | None:
        if not (self._installed or self._git.has(path)):
            return _UNTRACKED
        if kind != "file":
            return None
        data = path.read_bytes()
        if self.credentials.found_in(data):
            return CREDENTIAL
        return _CHANGED if _LOGIN_TEXT.search(data) and self._git.state(path) != "unchanged" else None

    def _find_suites(self, folder: Path, entries: Entries) -> None:
        if layout.may_be_plugin(entries) and layout.is_plugin(folder):
            self._add_suite(folder / layout.eval_dir_name(folder, self.boundary))
        for name in self._suite_names & entries.keys():
            # Elsewhere, a folder of that name may be ordinary source code.
            path = folder / name
            if str(path) not in self._suites and real(path).is_relative_to(self.boundary) and layout.holds_cases(path):
                self._add_suite(path)

    def _add_suite(self, suite: Path) -> None:
        if str(suite) in self._suites:
            return
        self._suites.add(str(suite))
        if not (folder := real(suite)).is_relative_to(self.boundary) or suite.parent.is_relative_to(folder):
            return
        self._suites.add(str(folder))
        for link in _links_below(folder):
            target = real(link)
            if not target.is_relative_to(self.boundary) or folder.is_relative_to(target):
                continue
            if _defines(link, folder):
                self.linked_definitions.add(str(target))
                if target.is_dir():
                    self._add_suite(target)
            elif not target.is_relative_to(folder) and link.is_dir() and layout.holds_cases(link):
                self._add_suite(target)


def _defines(link: Path, suite: Path) -> bool:
    """A link to a fixture does not, and what it leads to stays part of the plugin."""
    parts = set(link.relative_to(suite.parent).parts)
    is_case_file = link.name in (layout.PROMPT_FILE, layout.CASE_FILE, *layout.SHARED_GRADERS_SPELLINGS)
    return is_case_file or bool({"graders", "mocks"} & parts and "fixtures" not in parts)


def _links_below(folder: Path) -> Iterator[Path]:
    pending = [str(folder)]
    while pending:
        for name, entry in readable_entries(pending.pop()).items():
            if entry.is_symlink():
                yield Path(entry)
            elif entry.is_dir() and name not in layout.NEVER_CASES:
                pending.append(entry.path)


def _is_virtualenv(folder: str) -> bool:
    return layout.is_virtualenv(readable_entries(folder))


def _is_result(path: str) -> bool:
    """Whether it is a result document or a report, by its content."""
    try:
        with Path(path).open("rb") as file:
            head = file.read(4096)
            # PowerShell saves output as UTF-16.
            encoding = "utf-16" if head.startswith(b"\xff\xfe") else "utf-8-sig"
            start = head.decode(encoding, errors="replace")
            if _RESULT_START.match(start):
                return _RESULT_KEYS.issubset(json.loads(head + file.read()))
            if start.startswith("### "):
                return (head + file.read()).decode(encoding).rstrip().endswith(_COMMENT_END)
            return bool(_REPORT_START.match(start))
    except (OSError, ValueError, RecursionError):
        return False
