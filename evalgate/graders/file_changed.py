"""The `file_changed` grader."""

from collections.abc import Iterator
from typing import ClassVar, Literal

from pydantic import Field

from evalgate.formats.globs import glob_error, matching
from evalgate.graders.base import Grade, GraderSpec, KeyProblem, MissingEvidence
from evalgate.graders.evidence import GradingContext
from evalgate.graders.fitting import excerpt
from evalgate.text import quoted

_EVERYTHING = "**"


class FileChangedGrader(GraderSpec):
    """Compares the finished workspace with the one that the run started in, whichever tool changed it."""

    type: Literal["file_changed"] = "file_changed"
    path: str = Field(default=_EVERYTHING, description="A glob over the workspace's files.")
    change: Literal["any", "created", "edited", "deleted", "none"] = "any"
    ignore: list[str] = Field(default=[], description="Globs for files that do not count.")

    key_advice: ClassVar = dict.fromkeys(
        ["changed", "unchanged", "deleted", "exists", "expect"],
        "Set `change` to `any`, `created`, `edited`, `deleted` or `none`.",
    )

    async def grade(self, context: GradingContext) -> Grade:
        files = context.evidence.files
        changes = {change.path: change.kind for change in files.changes()}
        own = {path: changes[path] for path in self._chosen(list(changes))}
        at_start = self._chosen(files.at_start())
        # Otherwise a misspelt path would pass as left alone.
        if not (at_start or own) and self.change in ("edited", "deleted", "none") and self.path != _EVERYTHING:
            raise MissingEvidence(f"the run started with no file that matches {self.path}")
        found = [path for path, kind in own.items() if self.change in (kind, "any", "none")]
        left = [path for path in at_start if own.get(path) != "deleted"] if self.change == "deleted" else []
        if left:
            passed, explanation = False, f"the run did not delete {_first_of(left)}"
        elif found:
            passed, explanation = self.change != "none", f"the run {own[found[0]]} {_first_of(found)}"
            explanation += "" if passed else f", and must leave {self.path} alone"
        else:
            verb = "changed" if self.change in ("any", "none") else self.change
            passed, explanation = self.change == "none", f"the run {verb} no file that matches {self.path}"
        listing = "\n".join(f"{kind} {path}" for path, kind in (own or changes).items())
        return Grade(passed, explanation, None if passed else excerpt(listing) or None)

    def _chosen(self, paths: list[str]) -> list[str]:
        matched = matching(self.path, paths)
        ignored = {path for glob in self.ignore for path in matching(glob, matched)}
        return [path for path in matched if path not in ignored]

    def problems(self) -> Iterator[KeyProblem]:
        for key, glob in [("path", self.path), *(("ignore", glob) for glob in self.ignore)]:
            if reason := glob_error(glob):
                fix = "List what does not count under `ignore`" if glob.startswith("!") else reason
                yield KeyProblem("error", key, f"{quoted(glob)} matches no file.", f"{fix[0].upper()}{fix[1:]}.")
            elif key == "path" and ".git" in glob.split("/"):
                fix = "Check the repository with a `command` grader."
                yield KeyProblem("error", key, "Files inside `.git` are not compared.", fix)

    @property
    def forbids_a_new_file(self) -> bool:
        return self.change == "none"


def _first_of(paths: list[str]) -> str:
    return paths[0] + (f" (one of {len(paths):,} files)" if len(paths) > 1 else "")
