"""The `file_exists` grader."""

from collections.abc import Iterator
from typing import Literal

from evalgate.formats.globs import glob_error, matching
from evalgate.graders.base import Grade, GraderSpec, KeyProblem, never_fails, never_passes
from evalgate.graders.evidence import GradingContext, created_files
from evalgate.graders.fitting import excerpt
from evalgate.text import count, quoted


class FileExistsGrader(GraderSpec):
    """Checks that the run created a file that matches a glob or, with `exists: false`, that it created none."""

    type: Literal["file_exists"] = "file_exists"
    path: str
    exists: bool = True

    async def grade(self, context: GradingContext) -> Grade:
        created = created_files(context.evidence)
        found = matching(self.path, created)
        if found:
            more = f" and {len(found) - 1:,} more" if len(found) > 1 else ""
            unwanted = "" if self.exists else f", and no created file may match {self.path}"
            return Grade(self.exists, f"the run created {found[0]}{more}{unwanted}")
        explanation = f"no created file matches {self.path}; the run created {count(len(created), 'file')}"
        return Grade(not self.exists, explanation, excerpt("\n".join(created)) if self.exists else None)

    def problems(self) -> Iterator[KeyProblem]:
        if reason := glob_error(self.path):
            why, fix = f"{quoted(self.path)} matches no file", f"{reason[0].upper()}{reason[1:]}."
            yield (never_passes if self.exists else never_fails)("path", why, fix)

    @property
    def forbids_a_new_file(self) -> bool:
        return not self.exists
