"""Takes over the recordings of merged and queued pull requests, whose cache entries no other ref may read.

They come from an artifact. It counts only if GitHub says that a `pull_request` or `merge_group` run of this
repository's own branch made it, at the very commit that was merged or queued.
"""

import re
import zipfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from evalgate.action.host.connection import UrllibConnection
from evalgate.action.host.packages import DAMAGE, PACKAGE_NAME, Unpacker
from evalgate.action.inputs import Inputs
from evalgate.action.invocation import Invocation
from evalgate.action.step_output import annotate
from evalgate.github.artifacts import PERMISSION, download_artifact, own_artifacts
from evalgate.github.client import PAGE_SIZE, Api, GitHubFailed, with_retries
from evalgate.github.context import Context
from evalgate.text import one_line

# Other events, such as `workflow_run`, can run a fork's code in the name of one of this repository's commits.
_TRUSTED_EVENTS = ("pull_request", "merge_group")
_MOST_PAGES = 3
_MOST_PULL_REQUESTS = 20
# How GitHub names a pull request in the subject of a merge commit, and of a squashed one.
_MERGE_SUBJECT = re.compile(r"^Merge pull request #(\d+) |\(#(\d+)\)$")


def take_over(inputs: Inputs, invocation: Invocation, context: Context) -> None:
    """Adds them to the invocation's recordings. After a failure the run goes on, and pays for what it lacks."""
    if context.event_name not in ("push", "merge_group") or context.is_enterprise_server or not inputs["github-token"]:
        return
    api = UrllibConnection(context, inputs["github-token"])
    try:
        artifacts = _merged_artifacts(api, invocation, context)
        unpacker = Unpacker(invocation.recordings, inputs.cache_bytes)
        for artifact in artifacts:
            _take(api, artifact, unpacker, invocation)
    except GitHubFailed as failure:
        annotate("notice", f"The recordings of merged pull requests were not taken over, so this run pays. {failure}")


def _merged_artifacts(api: Api, invocation: Invocation, context: Context) -> list[Any]:
    """The newest artifact of each merged or queued commit, unless an earlier run of the branch took it."""
    name = invocation.whole_package_artifact
    listed = with_retries(lambda: list(own_artifacts(api, name, most_pages=_MOST_PAGES)), PERMISSION)
    newest = {each["workflow_run"]["head_sha"]: each for each in sorted(listed, key=lambda each: each["id"])}
    untaken = [each for each in reversed(newest.values()) if not _receipt(each, invocation).exists()]
    if not untaken:
        return []
    commits = _queued_commits(api, context) if context.event_name == "merge_group" else set()
    commits |= {context.sha, *_merged_commits(api, context)}
    return [each for each in untaken if each["workflow_run"]["head_sha"] in commits][:_MOST_PULL_REQUESTS]


def _merged_commits(api: Api, context: Context) -> set[str]:
    """The last commit of each pull request that was merged lately, and the commit that a merge queue tested for it.

    It goes beyond this push, since GitHub skips a push's run when a newer one waits in the same concurrency group.
    """
    branch = context.base_branch if context.event_name == "merge_group" else context.ref.removeprefix("refs/heads/")

    def merged() -> set[str]:
        pulls = api.get("/pulls", state="closed", base=branch, sort="updated", direction="desc", per_page=PAGE_SIZE)
        return {sha for pull in pulls if pull["merged_at"] for sha in (pull["head"]["sha"], pull["merge_commit_sha"])}

    try:
        return with_retries(merged, "pull-requests: read")
    except GitHubFailed as failure:
        if not failure.forbidden:
            raise
        annotate("notice", f"Recordings are taken over only from pull requests that the commits name. {failure}")
    subjects = (commit["message"].partition("\n")[0] for commit in reversed(context.field("commits") or []))
    return _last_commits(api, (found[1] or found[2] for found in map(_MERGE_SUBJECT.search, subjects) if found))


def _queued_commits(api: Api, context: Context) -> set[str]:
    """A group also holds the pull requests ahead of its own. Each has a branch `gh-readonly-queue/BASE/pr-N-SHA`."""
    queue = _refs(api, f"heads/gh-readonly-queue/{context.base_branch}/pr-")
    named = (re.search(r"/pr-(\d+)-\w+$", ref) for ref in (context.ref, *queue))
    return {*queue.values(), *_last_commits(api, (found[1] for found in named if found))}


def _last_commits(api: Api, numbers: Iterable[str]) -> set[str]:
    """Unlike the pull requests themselves, their refs can be read with `contents: read`."""
    distinct = list(dict.fromkeys(numbers))[:_MOST_PULL_REQUESTS]
    return {commit for number in distinct for commit in _refs(api, f"pull/{number}/head").values()}


def _refs(api: Api, prefix: str) -> dict[str, str]:
    path = f"/git/matching-refs/{quote(prefix, safe='')}"
    return with_retries(lambda: {each["ref"]: each["object"]["sha"] for each in api.get(path)}, "contents: read")


def _take(api: Api, artifact: Any, unpacker: Unpacker, invocation: Invocation) -> None:
    run, archive = artifact["workflow_run"], invocation.scratch / "handover.zip"
    if with_retries(lambda: api.get(f"/actions/runs/{run['id']}")["event"], PERMISSION) not in _TRUSTED_EVENTS:
        return
    what = f"recordings of {one_line(run['head_branch'])} (run {run['id']})"
    if artifact["size_in_bytes"] > unpacker.room:
        annotate("notice", f"The {what} were not taken over, since they do not fit in `cache-mb`.")
        return
    try:
        if not with_retries(partial(download_artifact, api, artifact, archive), PERMISSION):
            return
        with zipfile.ZipFile(archive) as zipped:
            if zipped.getinfo(PACKAGE_NAME).file_size > unpacker.room:
                raise ValueError("it unpacks to more than `cache-mb`")
            with zipped.open(PACKAGE_NAME) as package:
                print(f"Took over {unpacker.unpack(package)} {what}.", flush=True)
        _receipt(artifact, invocation).parent.mkdir(exist_ok=True)
        _receipt(artifact, invocation).touch()
    except DAMAGE as error:
        annotate("notice", f"The {what} were not taken over: the artifact cannot be read ({one_line(str(error))}).")
    finally:
        archive.unlink(missing_ok=True)


def _receipt(artifact: Any, invocation: Invocation) -> Path:
    """An empty file that is named like a recording, so that it is saved and pruned with them."""
    return invocation.recordings / "pr" / f"{artifact['id']}.evalgate"
