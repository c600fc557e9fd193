"""Lists and downloads the artifacts of this repository's own branches."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evalgate.github.client import Api, CallFailed

PERMISSION = "actions: read"


def own_artifacts(api: Api, name: str, *, most_pages: int) -> Iterator[Any]:
    """Those of this name that have not expired, newest upload first."""
    for page in itertools.islice(api.pages("/actions/artifacts", "artifacts", name=name), most_pages):
        for artifact in page:
            run = artifact.get("workflow_run")
            # A fork can call its branch and its artifact anything.
            if run and not artifact["expired"] and run["head_repository_id"] == run["repository_id"]:
                yield artifact


def download_artifact(api: Api, artifact: Any, destination: Path) -> bool:
    """False if it expired after it was listed."""
    try:
        api.download(f"/actions/artifacts/{artifact['id']}/zip", destination)
    except CallFailed as error:
        if error.status == 410:
            return False
        raise
    return True
