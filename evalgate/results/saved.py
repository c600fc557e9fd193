"""Finds saved results, and opens them with the files beside them: in a folder, or in a downloaded artifact."""

import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

from evalgate.errors import UserError
from evalgate.results.document import ResultDocument
from evalgate.results.storage import MAX_BYTES, read_document

# As the command line and the action name it.
DOCUMENT_NAMES = ("aggregate-result.json", "results.json")
# Beside a run's trace, in place of its ending.
HOOKS_ENDING, DIFF_ENDING, SANDBOX_ENDING = ".hooks.json", ".diff", ".sandbox"
# An encrypted member raises the last of these.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)


class SavedResult:
    """A result document, and the traces that came with it. Any of it may be somebody else's."""

    def __init__(self, path: Path) -> None:
        """`path` is a document or a zip archive. Raises UserError."""
        self.path = path
        # Where in the archive the document is. None if this is no archive.
        self._zipped: PurePosixPath | None = None
        is_zip = path.suffix.lower() == ".zip" or zipfile.is_zipfile(path)
        self.document = self._read_zipped() if is_zip else read_document(path)

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        """A file by its path in the document. Raises FileNotFoundError, also if the path leads outside the result."""
        if self._zipped is not None:
            with self._archive() as archive:
                if (member := str(self._zipped / name)) not in archive.namelist():
                    raise FileNotFoundError(name)
                with archive.open(member) as file:
                    yield file
            return
        folder = self.path.parent.resolve()
        if "\0" in name or not ((path := (folder / name).resolve()).is_relative_to(folder) and path.is_file()):
            raise FileNotFoundError(name)
        with path.open("rb") as file:
            yield file

    def has(self, name: str) -> bool:
        try:
            with self.open(name):
                return True
        except FileNotFoundError:
            return False

    def read(self, name: str | None) -> str | None:
        """None if the file did not come with the result."""
        try:
            with self.open(name or "") as file:
                return file.read(MAX_BYTES).decode(errors="replace")
        except FileNotFoundError:
            return None

    @contextmanager
    def _archive(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self.path) as archive:
                yield archive
        except _ZIP_ERRORS as error:
            raise UserError(f"{self.path} is not a whole zip archive ({error}). Download it again.") from error

    def _read_zipped(self) -> ResultDocument:
        with self._archive() as archive, tempfile.NamedTemporaryFile() as copy:
            found = [member for member in archive.infolist() if PurePosixPath(member.filename).name in DOCUMENT_NAMES]
            if not found:
                raise UserError(f"{self.path} holds no results.json. Give the artifact that the comment links to.")
            # A kept workspace may have a file of the same name.
            member = min(found, key=lambda member: member.filename.count("/"))
            if member.file_size > MAX_BYTES:
                raise UserError(f"The result in {self.path} is larger than {MAX_BYTES >> 20} MB, which is the limit.")
            self._zipped = PurePosixPath(member.filename).parent
            with archive.open(member) as file:
                shutil.copyfileobj(file, copy)
            copy.flush()
            try:
                return read_document(Path(copy.name))
            except UserError as error:
                raise UserError(str(error).replace(copy.name, f"{member.filename} in {self.path}")) from error


def beside_trace(trace_path: str, ending: str) -> str:
    return trace_path.removesuffix(".jsonl") + ending


def document_in(folder: Path) -> Path | None:
    return next((file for name in DOCUMENT_NAMES if (file := folder / name).is_file()), None)


def documents_below(folders: Iterable[Path]) -> list[Path]:
    """Those of the results folders in these folders, newest first."""
    found = (document_in(child) for folder in dict.fromkeys(folders) for child in folder.glob("*/"))
    return sorted(filter(None, found), key=lambda file: (file.stat().st_mtime_ns, file), reverse=True)
