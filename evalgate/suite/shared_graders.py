"""Reads shared-graders.yaml, whose graders go to every case below it, or to those with a tag."""

import os
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field

from evalgate.errors import UnusableFile
from evalgate.formats.yaml12 import Keys
from evalgate.graders.base import Spec
from evalgate.graders.registry import Grader
from evalgate.suite import layout
from evalgate.suite.definition import CaseDefinition
from evalgate.suite.documents import Document, parse_yaml, validate
from evalgate.suite.files import follow, read_text
from evalgate.suite.problems import Place, Problems, did_you_mean
from evalgate.text import quoted


class SharedGraders(Spec):
    """shared-graders.yaml as the loader validates it. Each grader is checked against the model of its type."""

    graders: list[Any] = Field(default=[])
    by_tag: dict[str, list[Any]] = Field(default={})


class SharedGradersSchema(Spec):
    """Graders for the cases in and below the file's folder."""

    # This docstring is the published schema's description.
    model_config = ConfigDict(title=layout.SHARED_GRADERS_FILE, json_schema_extra=None)

    graders: list[Grader] = Field(default=[], description="For every case.")
    by_tag: dict[str, list[Grader]] = Field(default={}, description="For the cases that have the tag.")


_ADVICE = dict.fromkeys(["tag", "tags", "rules"], "Write `by_tag:`, and below it each tag with its list of graders.")


class SharedGraderLoader:
    """Reads each file once, and gives cases the graders that are meant for them."""

    def __init__(self, boundary: Path) -> None:
        self._boundary = boundary
        self._files: dict[str, tuple[Document, Problems]] = {}
        self._tags_below: defaultdict[str, set[str]] = defaultdict(set)

    def share_with(self, definition: CaseDefinition) -> None:
        """A faulty file keeps each case below it from running, as its score would lack graders."""
        shared: list[tuple[Document, Keys]] = []
        for entry in definition.folder.shared_grader_files:
            if entry.path not in self._files:
                self._files[entry.path] = self._read(entry)
            document, problems = self._files[entry.path]
            definition.problems.extend(problems.found)
            self._tags_below[entry.path].update(definition.options.tags)
            tags = [tag for tag in document.data.get("by_tag", ()) if tag in definition.options.tags]
            lists: list[Keys] = [("graders",)] if "graders" in document.data else []
            lists += [("by_tag", tag) for tag in tags]
            shared += [(document, (*keys, index)) for keys in lists for index in range(len(document.get(keys)))]
        if shared:
            definition.folder = replace(definition.folder, shared_graders=tuple(shared))

    def warn_of_unused(self, problems: Problems) -> None:
        """Call it once every case of the suite has had its share."""
        for path, (document, _) in self._files.items():
            known = self._tags_below[path]
            for tag in document.data.get("by_tag", {}).keys() - known:
                message = f"No case here has the tag {quoted(tag)}, so these graders grade nothing."
                fix = "Correct the tag, or give it to a case."
                problems.warning(document.at("by_tag", tag), message + did_you_mean(tag, known), fix)

    def _read(self, entry: os.DirEntry[str]) -> tuple[Document, Problems]:
        file, problems = Path(entry), Problems()
        try:
            document = parse_yaml(file, read_text(follow(entry, self._boundary)), problems)
            validate(SharedGraders, document, problems, advice=_ADVICE)
        except UnusableFile as error:
            problems.unreadable(Place(file), error)
        if problems.errors:
            return Document(file), problems
        message = "`claude plugin eval` ignores this file, so it scores these cases without its graders."
        problems.note(Place(file), message, "For both programs to run a grader, link to it from each case's graders/.")
        return document, problems
