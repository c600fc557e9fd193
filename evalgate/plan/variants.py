"""What is under test, and which two things a case compares."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from evalgate.suite.model import Case, Plugin


@dataclass(frozen=True, eq=False)
class Variant:
    """Plugins or a project, and a model. Any case can be run on any variant."""

    # It names the variant's traces. Runs of one case, name and repeat share their recorded turns.
    name: str
    plugins: tuple[Plugin, ...] = ()
    # None leaves the choice to Claude Code.
    model: str | None = None
    # The name of the variant that this one was made from. It replays that one's turns up to the first difference.
    made_from: str | None = None

    @classmethod
    def as_it_is(cls, case: Case) -> Self:
        """The case's own plugins and model. Under this name, their runs are shared with `evalgate run`."""
        return cls("with", case.plugins, case.model)

    def with_files(self, name: str, files: Mapping[Path, str | None]) -> Self:
        """This variant with other texts laid over the files of its plugins or its project.

        None removes a file. Nothing on disk changes.
        """
        if outside := [path for path in files if not any(map(path.is_relative_to, (p.path for p in self.plugins)))]:
            raise ValueError(f"{outside[0]} is in none of the plugins of {self.name}.")
        plugins = tuple(_with_files(plugin, files) for plugin in self.plugins)
        return replace(self, name=name, plugins=plugins, made_from=self.made_from or self.name)


def _with_files(plugin: Plugin, files: Mapping[Path, str | None]) -> Plugin:
    own = {path: text for path, text in files.items() if path.is_relative_to(plugin.path)}
    if not own:
        return plugin
    return replace(
        plugin,
        overlay={**plugin.overlay, **{path.relative_to(plugin.path).as_posix(): text for path, text in own.items()}},
        components=tuple(part for part in plugin.components if own.get(part.file, "") is not None),
        # Hooks can be declared in JSON and in frontmatter. Taking a plugin for one that runs code is never unsafe.
        runs_code=plugin.runs_code
        or any(text and (path.suffix != ".md" or "hooks" in text) for path, text in own.items()),
    )


@dataclass(frozen=True)
class Comparison:
    """A variant, and the one that it is measured against. The result document calls them `with` and `without`."""

    candidate: Variant
    baseline: Variant | None

    @classmethod
    def usual(cls, case: Case) -> Self:
        """The plugins that the case was written for, against none."""
        baseline = Variant("without", (), case.model) if case.rules.two_arms else None
        return cls(Variant.as_it_is(case), baseline)

    @property
    def variants(self) -> list[Variant]:
        return [self.candidate, self.baseline] if self.baseline else [self.candidate]
