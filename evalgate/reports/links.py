"""Where a report sends its reader: to a suite's file, to the workflow run or to its artifact."""

import posixpath
from dataclasses import dataclass
from urllib.parse import quote

from evalgate.results.document import SuiteInfo

_LONGEST_PATH = 400


@dataclass(frozen=True)
class Links:
    """The addresses that a report can link to. Outside GitHub there are none."""

    artifact_url: str | None = None
    run_url: str | None = None
    # The repository's top at the evaluated commit, such as https://github.com/OWNER/REPO/blob/SHA.
    blob_url: str | None = None

    def to_file(self, path: str | None, line: int | None = None) -> str | None:
        """The page of a file, given as `repository_path` gives it."""
        if not (self.blob_url and path):
            return None
        # Markdown files have line anchors only in their plain view.
        anchor = f"?plain=1#L{line}" if line and line > 1 else ""
        return f"{self.blob_url.rstrip('/')}/{quote(path, errors='replace')}{anchor}"


def repository_path(suite: SuiteInfo, file: str | None) -> str | None:
    """A suite's file from the top of its repository. None if there is no file, or it lies outside."""
    if not file:
        return None
    path = posixpath.normpath(posixpath.join(suite.path, file))
    outside = path.startswith("/") or path.split("/")[0] == ".."
    return None if outside or len(path) > _LONGEST_PATH else path


def place(file: str, line: int | None) -> str:
    return f"{file}:{line}" if line else file
