"""Finds the commit to compare with, and fetches it if the checkout lacks it. The working tree stays as it is."""

import base64
import re
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from evalgate.action.inputs import Deadline, Inputs, input_label
from evalgate.action.invocation import AGAINST_VARIABLE, BASE_COMMIT_VARIABLE
from evalgate.action.step_output import annotate
from evalgate.errors import UserError
from evalgate.git import ask_git, repository_of
from evalgate.github.context import Context
from evalgate.text import one_line

# A name, and steps from it to an ancestor, as in `main~2` or `HEAD^`.
_REVISION = re.compile(r"(?P<name>[^\s~^:?*\[\\-][^\s~^:?*\[\\]*)(?P<steps>([~^]\d{0,2})*)")
_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_FETCH_SECONDS = 600


def commit_variables(
    inputs: Inputs, context: Context, environ: Mapping[str, str], deadline: Deadline
) -> dict[str, str]:
    """Tells the container which commit `against` names, or else which one `fail-on-regression` may fall back on."""
    workspace, against = Path(environ["GITHUB_WORKSPACE"]), inputs["against"]
    if inputs.merging or not (against or inputs.fail_on_regression) or (against and (workspace / against).is_dir()):
        return {}
    # Without a repository, the run says that there is nothing to compare with.
    if not (folder := repository_of((workspace / inputs["path"]).resolve())):
        return {}
    checkout = _Checkout(folder, _authorized(environ, context, inputs["github-token"]), deadline)
    try:
        if against:
            is_known = checkout.known(against)
            commit = checkout.fetch(against)
            # The reports name a ref more helpfully than a commit.
            return {} if is_known else {AGAINST_VARIABLE: commit}
        base = _base_revision(inputs, context, checkout)
        return {BASE_COMMIT_VARIABLE: checkout.fetch(base)} if base else {}
    except _NotFetched as error:
        if against:
            raise UserError(
                f"{input_label('against')}: cannot get {against!r} ({error}). Give a folder, or a branch, tag or full "
                "commit SHA that the token can read with `contents: read`."
            ) from error
        annotate(
            "warning", f"The base commit was not fetched, so cases without a base result are not compared: {error}"
        )
        return {}


def _base_revision(inputs: Inputs, context: Context, checkout: "_Checkout") -> str | None:
    """The code as it was without this change. A scheduled or manual run of the default branch has no change."""
    if context.pull_request:
        # The event's base may be older than the commit that GitHub merged the pull request with.
        is_merge = context.sha != context.pushed_commit and checkout.known(context.sha)
        return f"{context.sha}^" if is_merge else context.field("pull_request.base.sha")
    if context.event_name == "merge_group":
        return str(context.field("merge_group.base_sha"))
    if inputs.pull_request:
        return context.sha
    if not context.on_default_branch:
        return f"origin/{context.default_branch}"
    # It is all zeros for a branch's first push.
    before = str(context.field("before") or "")
    return before if before.strip("0") else None


def _authorized(environ: Mapping[str, str], context: Context, token: str) -> dict[str, str]:
    """Variables that give git the token for GitHub's server alone. It is in no argument and no file."""
    count = int(environ.get("GIT_CONFIG_COUNT") or 0)
    login = base64.b64encode(f"x-access-token:{token}".encode()).decode()
    # The empty value drops a header that actions/checkout left, since GitHub refuses two.
    headers = ["", f"Authorization: Basic {login}"] if token else []
    variables = {**environ, "GIT_TERMINAL_PROMPT": "0", "GIT_CONFIG_COUNT": str(count + len(headers))}
    for index, header in enumerate(headers, count):
        variables[f"GIT_CONFIG_KEY_{index}"] = f"http.{context.server_url}/.extraHeader"
        variables[f"GIT_CONFIG_VALUE_{index}"] = header
    return variables


class _NotFetched(Exception):
    """Git could not supply a commit. The message is the cause."""


class _Checkout:
    """A repository that may be shallow or sparse. Fetching adds objects to it, and moves none of its refs."""

    def __init__(self, folder: Path, environ: Mapping[str, str], deadline: Deadline) -> None:
        self._folder, self._environ, self._deadline = folder, environ, deadline

    def known(self, revision: str) -> str:
        """The commit, if the checkout has it already."""
        with suppress(_NotFetched):
            return self._git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").strip()
        return ""

    def fetch(self, revision: str) -> str:
        """Returns the commit, once the checkout has it with all of its files."""
        commit = self.known(revision) or self._follow(revision)
        # A sparse checkout is a partial clone. A comparison makes git fetch the files that differ, all at once.
        if ask_git(self._folder, "config", "remote.origin.promisor") == "true":
            self._git("diff", "--shortstat", "--no-ext-diff", "--no-textconv", "HEAD", commit, "--")
        return commit

    def _follow(self, revision: str) -> str:
        if not (parts := _REVISION.fullmatch(revision)):
            raise _NotFetched("it is not the name of a commit")
        commit = self._get(self.known(parts["name"]) or self._on_remote(parts["name"]))
        for mark, digits in re.findall(r"([~^])(\d*)", parts["steps"]):
            number = int(digits or 1)
            for which in [1] * number if mark == "~" or not number else [number]:
                commit = self._get(self._parent(commit, which))
        return commit

    def _on_remote(self, name: str) -> str:
        if _COMMIT.fullmatch(name):
            return name
        branch = name.removeprefix("origin/")
        wanted = (name, f"refs/{name}", f"refs/tags/{name}", f"refs/heads/{branch}")
        listed = self._git("ls-remote", "origin", *wanted, f"refs/tags/{name}^{{}}").splitlines()
        # An annotated tag is followed by a line for its commit, which replaces it here.
        refs = {ref.removesuffix("^{}"): commit for commit, ref in map(str.split, listed)}
        if not (commit := next((refs[ref] for ref in wanted if ref in refs), None)):
            raise _NotFetched("the repository has no such branch or tag")
        return commit

    def _parent(self, commit: str, which: int) -> str:
        """Read from the commit itself, since a shallow checkout hides the parents of its oldest commits."""
        header = self._git("cat-file", "commit", commit).partition("\n\n")[0]
        parents: list[str] = re.findall(r"^parent (\w+)$", header, re.MULTILINE)
        if len(parents) < which:
            raise _NotFetched(f"the commit {commit[:7]} has no such parent")
        return parents[which - 1]

    def _get(self, commit: str) -> str:
        if not self.known(commit):
            # A depth would make a full clone shallow.
            depth = ["--depth=1"] if ask_git(self._folder, "rev-parse", "--is-shallow-repository") == "true" else []
            self._git(
                "fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--no-auto-gc", *depth, "origin", commit
            )
        return commit

    def _git(self, *arguments: str) -> str:
        try:
            done = subprocess.run(
                ["git", "-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false", *arguments],
                cwd=self._folder,
                env=self._environ,
                capture_output=True,
                text=True,
                errors="replace",
                check=False,
                timeout=min(self._deadline.seconds_left, _FETCH_SECONDS),
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise _NotFetched(f"`git {arguments[0]}` did not start, or did not end in time") from error
        if done.returncode:
            raise _NotFetched(one_line(done.stderr))
        return done.stdout
