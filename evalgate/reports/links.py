"""Where a report sends its reader: to a suite's file, to a trace, to the workflow run or to its artifact."""

import os
import posixpath
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from evalgate.results.document import SuiteInfo

_LONGEST_PATH = 400


@dataclass(frozen=True)
class Links:
    """The addresses that a report can link to. Outside GitHub there is only the results folder."""

    artifact_url: str | None = None
    run_url: str | None = None
    # The repository's top at the evaluated commit, such as https://github.com/OWNER/REPO/blob/SHA.
    blob_url: str | None = None
    # The way from the report's own folder to the one that holds traces/.
    results_folder: str | None = None

    def to_result(self, path: str) -> str | None:
        """The relative address of a trace or a diff, given as a run names it."""
        path = posixpath.normpath(path)
        if self.results_folder is None or not path.startswith("traces/"):
            return None
        return quote(posixpath.normpath(posixpath.join(self.results_folder, path)), errors="replace")

    def to_file(self, path: str | None, line: int | None = None) -> str | None:
        """The page of a file, given as `repository_path` gives it."""
        if not (self.blob_url and path):
            return None
        # Markdown files have line anchors only in their plain view.
        anchor = f"?plain=1#L{line}" if line and line > 1 else ""
        return f"{self.blob_url.rstrip('/')}/{quote(path, errors='replace')}{anchor}"


def links_to_results(report: Path, folder: Path | None) -> Links:
    """For a report that is written to this file, of a result whose traces may be in that folder."""
    if folder is None or not (folder / "traces").is_dir():
        return Links()
    return Links(results_folder=Path(os.path.relpath(folder.resolve(), report.resolve().parent)).as_posix())


def repository_path(suite: SuiteInfo, file: str | None) -> str | None:
    """A suite's file from the top of its repository. None if there is no file, or it lies outside."""
    if not file:
        return None
    path = posixpath.normpath(posixpath.join(suite.path, file))
    outside = path.startswith("/") or path.split("/")[0] == ".."
    return None if outside or len(path) > _LONGEST_PATH else path


def place(file: str, line: int | None) -> str:
    return f"{file}:{line}" if line else file


def from_current_folder(path: Path) -> Path:
    """Relative where it lies inside, so that editors and terminals can open it."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
