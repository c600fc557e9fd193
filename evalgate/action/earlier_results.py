"""Finds the base branch's earlier results among the artifacts of its runs, whichever workflow made them."""

import itertools
import shutil
import zipfile
import zlib
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

from evalgate.action.inputs import Inputs
from evalgate.action.invocation import Invocation
from evalgate.action.step_output import annotate
from evalgate.config import Settings
from evalgate.errors import UserError
from evalgate.git import ask_git
from evalgate.github.artifacts import PERMISSION, download_artifact, own_artifacts
from evalgate.github.client import GitHubFailed, with_retries
from evalgate.github.connection import Connection
from evalgate.github.context import Context
from evalgate.results.document import ResultDocument
from evalgate.results.scores import all_runs, measured_nothing
from evalgate.results.storage import MAX_BYTES, read_document
from evalgate.text import one_line
from evalgate.verdict.trend import History, read_history

_MOST_PAGES = 10
# A tenth of the requests that a repository may make in an hour, so that the comment can still be posted.
_MOST_DOWNLOADS = 100
# A run reads the history at most this long before the start that its result gives.
_READ_BEFORE_START = timedelta(minutes=10)
# The start of a run's error, in a stored result, if the provider did not have the model.
_UNKNOWN_MODEL = "The provider does not know the model"


def with_earlier_results(settings: Settings, inputs: Inputs, invocation: Invocation, context: Context) -> Settings:
    """Fills in the base and the history that the inputs leave open. Without GitHub's help the run goes on."""
    # Only the default branch keeps a history, and it says nothing of the code on another base branch.
    wants_history = not settings.history and context.base_branch == context.default_branch
    if settings.dry_run or not inputs["github-token"] or (settings.base and not wants_history):
        return settings
    search = _Search(Connection(context, inputs["github-token"]), invocation, with_history=wants_history)
    try:
        search.run(context)
    except GitHubFailed as failure:
        level = "warning" if settings.fail_on_regression or not failure.forbidden else "notice"
        annotate(level, f"Earlier results could not be read, so there is no base result and no history. {failure}")
        # A history that started afresh here would hide the real one from the next run.
        return settings
    if not (search.base or settings.base or settings.against):
        absent = f"There is no complete result from {one_line(context.base_branch)} to compare with yet."
        if settings.fail_on_regression and not settings.against_missing:
            annotate("warning", f"{absent} `fail-on-regression` needs a workflow that runs on pushes to that branch.")
        else:
            print(absent, flush=True)
    settings = replace(settings, base=settings.base or search.base)
    if not wants_history:
        return settings
    extends = _extends_trend(settings, inputs, context)
    # A copy that is only read stays out of the artifact, where a later run would take it for the branch's.
    path = invocation.history if extends else invocation.scratch / "base-history.json"
    if search.history:
        path.write_text(search.history.model_dump_json(indent=2), encoding="utf-8")
    return replace(settings, history=path, history_read_only=not extends) if search.history or extends else settings


def _extends_trend(settings: Settings, inputs: Inputs, context: Context) -> bool:
    """Only the default branch's own commit belongs in its trend, and a job may have checked out another."""
    if not context.on_default_branch or settings.shard or inputs.pull_request:
        return False
    target = Path(settings.target)
    folder = next(path for path in (target, *target.parents) if path.is_dir())
    # A plugin in a submodule has commits of its own.
    folder = Path(ask_git(folder, "rev-parse", "--show-superproject-working-tree") or folder)
    if (commit := ask_git(folder, "rev-parse", "--verify", "HEAD")) in ("", context.sha):
        return True
    print(f"The commit {commit[:7]} is not that of this run, so its result stays out of the trend.", flush=True)
    return False


class _Search:
    """Goes through the base branch's artifacts, newest run first, until it has a base and the whole history."""

    def __init__(self, api: Connection, invocation: Invocation, *, with_history: bool) -> None:
        self._api, self._invocation, self._with_history = api, invocation, with_history
        self._archive = invocation.scratch / "earlier.zip"
        self.base: Path | None = None
        self.history: History | None = None
        # The history lacks what was uploaded after this, as by a nightly run that overlapped a push.
        self._history_read_at: datetime | None = None

    def run(self, context: Context) -> None:
        artifacts = with_retries(lambda: _artifacts(self._api, self._invocation.branch_artifact, context), PERMISSION)
        wanted = (artifact for artifact in artifacts if not self.base or self._may_add_history(artifact))
        for artifact in itertools.islice(wanted, _MOST_DOWNLOADS):
            if with_retries(partial(download_artifact, self._api, artifact, self._archive), PERMISSION):
                self._read(artifact)
            self._archive.unlink(missing_ok=True)
        if next(wanted, None):
            missing = "a trend history, so the trend starts again" if self.base else "a complete result"
            annotate("warning", f"None of the last {_MOST_DOWNLOADS} artifacts of the base branch holds {missing}.")

    def _may_add_history(self, artifact: Any) -> bool:
        if not (self._with_history and self.history):
            return self._with_history
        return bool(self._history_read_at and datetime.fromisoformat(artifact["created_at"]) > self._history_read_at)

    def _read(self, artifact: Any) -> None:
        run, document = artifact["workflow_run"], None
        try:
            if path := self._extract(self._invocation.document.name):
                document = read_document(path)
                # A manual run on the branch may have checked out another commit, such as a fork's.
                if not self.base and document.commit == run["head_sha"] and _can_be_base(document):
                    self.base = path.rename(path.with_name("base.json"))
        except UserError as error:
            print(f"The result of run {run['id']} was skipped. {one_line(str(error), 400)}", flush=True)
        try:
            if self._may_add_history(artifact) and (path := self._extract(self._invocation.history.name)):
                self._add_history(read_history(path), document)
        except UserError as error:
            annotate("warning", f"The trend history of run {run['id']} was skipped. {error}")

    def _add_history(self, history: History, document: ResultDocument | None) -> None:
        if self.history:
            self.history.absorb(history)
            return
        self.history = history
        if document and document.started_at:
            self._history_read_at = datetime.fromisoformat(document.started_at) - _READ_BEFORE_START

    def _extract(self, name: str) -> Path | None:
        """None if the artifact has no such file."""
        destination = self._archive.with_name(name)
        try:
            with zipfile.ZipFile(self._archive) as zipped:
                if zipped.getinfo(name).file_size > MAX_BYTES:
                    raise UserError(f"Its {name} is larger than {MAX_BYTES // 2**20} MB.")
                with zipped.open(name) as packed, destination.open("wb") as file:
                    shutil.copyfileobj(packed, file)
        except KeyError:
            return None
        except (zipfile.BadZipFile, zlib.error) as error:
            raise UserError(f"Its artifact is damaged ({error}).") from error
        return destination


def _artifacts(api: Connection, name: str, context: Context) -> list[Any]:
    """Newest run first. Running an old job again makes its artifact newer, but not its commit."""
    earlier = (each for each in own_artifacts(api, name, most_pages=_MOST_PAGES) if _is_earlier(each, context))
    found = itertools.islice(earlier, _MOST_DOWNLOADS + 1)
    return sorted(found, key=lambda artifact: (artifact["workflow_run"]["id"], artifact["id"]), reverse=True)


def _is_earlier(artifact: Any, context: Context) -> bool:
    run = artifact["workflow_run"]
    # An old job of the branch that is run again must not be held to the commits after its own.
    on_base_branch = context.ref == f"refs/heads/{context.base_branch}"
    is_earlier = run["id"] < int(context.run_id) if on_base_branch else run["id"] != int(context.run_id)
    return bool(is_earlier and run["head_branch"] == context.base_branch)


def _can_be_base(document: ResultDocument) -> bool:
    if document.partial or any((run.error or "").startswith(_UNKNOWN_MODEL) for run in all_runs(document)):
        return False
    return not measured_nothing(document)
