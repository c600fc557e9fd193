"""Chooses among saved results, their cases and their runs, for `show`, `shell` and `run --failed`."""

import json
import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from evalgate.config import Settings
from evalgate.errors import UserError
from evalgate.reports.subjects import Subject, subjects_of
from evalgate.results.saved import SavedResult, document_in, documents_below
from evalgate.suite import layout
from evalgate.suite.problems import did_you_mean
from evalgate.suite.selection import matches
from evalgate.suite.targets import resolve_target
from evalgate.text import listed, quoted

# How far back a case is looked for, when the latest results are of only some cases.
_MOST_EARLIER = 20


@dataclass(frozen=True)
class Choice:
    """The cases and queries of one result that were asked for, worst first."""

    saved: SavedResult
    subjects: Sequence[Subject]
    # What was given as CASE, and the option that leads to the same result.
    wanted: str | None
    source: Sequence[str]
    # Their target is where the result's suite would be.
    settings: Settings

    @property
    def worst(self) -> Subject:
        if not self.subjects:
            raise UserError(f"{self.saved.path} has no runs. `evalgate show` says why.")
        return self.subjects[0]

    def command(self, name: str, subject: Subject, *more: str) -> str:
        model = ["--model", subject.model] if subject.model else []
        unique = sum(other.name == subject.name and other.model == subject.model for other in self.subjects) == 1
        case = subject.name if unique and subject.name.isprintable() and subject.name[:1] != "-" else subject.test.dir
        return shlex.join(["evalgate", name, case, *model, *more, *self.source])


def choose(wanted: str | None, source: str | None, model: str | None, settings: Settings) -> Choice:
    """Raises UserError. A result or a plugin's folder may stand in the place of the case."""
    if wanted and not source and _is_a_source(Path(wanted)):
        wanted, source = None, wanted
    names: dict[str, None] = {}
    for saved in latest_results(source, settings, wanted or ""):
        subjects = _on_model(subjects_of(saved.document), model)
        names |= dict.fromkeys(subject.name for subject in subjects)
        if not wanted or (subjects := _matching(subjects, wanted)):
            own = replace(settings, target=_suite_folder(saved))
            return Choice(saved, subjects, wanted, ["--from", source] if source else [], own)
    choices = f"Choose from {listed(list(names), 10)}." if names else "It ran none."
    raise UserError(f"The result has no case {quoted(wanted)}.{did_you_mean(wanted or '', names)} {choices}")


def latest_results(source: str | None, settings: Settings, mentioning: str = "") -> Iterator[SavedResult]:
    """Newest first. Opening a large one takes a second, so earlier ones are first searched as text."""
    latest, *earlier = _documents(source, settings)[:_MOST_EARLIER]
    yield SavedResult(latest)
    yield from (SavedResult(path) for path in earlier if os.fsencode(mentioning.rstrip("/")) in path.read_bytes())


def failed_cases(source: str | None, settings: Settings) -> tuple[str, ...] | None:
    """The names of the cases that did not pass when they last ran. None if it was the suite as a whole that did not."""
    # `show` needs no loader.
    from evalgate.suite import routing
    from evalgate.suite.loader import load_suite

    suite = load_suite(replace(settings, case=(), tag=(), shard=None))
    broken = {problem.case for problem in suite.problems if problem.severity == "error" and problem.case}
    # By where they are, since two plugins of a marketplace may each have a case of one name.
    names = {suite.root / case.dir: case.name for case in suite.cases}
    names |= {suite.root / query.case.dir: routing.NAME for query in suite.queries}
    passed: dict[Path, bool] = {}
    latest = next(results := latest_results(source, settings))
    for saved in chain([latest], results):
        root, found = Path(saved.document.suite.root), dict[Path, bool]()
        # A downloaded result names a folder on another machine.
        root = root if root.is_relative_to(suite.root) or suite.root.is_relative_to(root) else suite.root
        for subject in subjects_of(saved.document):
            place = root / subject.test.dir
            found[place] = found.get(place, True) and not subject.needs_attention
        passed = found | passed
        if passed.keys() >= names.keys():
            break
    # A result that was named may be of one shard. Otherwise, a case that has never run has not passed either.
    unpassed = (name for place, name in names.items() if not passed.get(place, source is not None))
    failed = list(dict.fromkeys([*unpassed, *sorted(broken)]))
    is_own = Path(latest.document.suite.root) not in suite.root.parents
    if not failed and is_own and latest.document.verdict.status != "passed":
        return None
    return tuple(name for name in failed if not settings.case or any(matches(glob, name) for glob in settings.case))


def _documents(source: str | None, settings: Settings) -> list[Path]:
    given = Path(source) if source else settings.output_dir
    if given and given.is_file():
        return [given]
    if given and (own := [file] if (file := document_in(given)) else documents_below([given])):
        return own
    if source and not Path(source).exists():
        raise UserError(f"There is no {quoted(source)}. Give a results folder, a results.json or an artifact's zip.")
    target = resolve_target(replace(settings, target=source or settings.target))
    folders = [target.results_dir, *(folder.path / "results" for folder in target.eval_dirs)]
    # A run at a marketplace's root has this plugin's cases too.
    above = [
        top / layout.DEFAULT_EVAL_DIR / "results" for top in target.root.parents if (top / layout.MARKETPLACE).is_file()
    ]
    mark = json.dumps(str(target.root), ensure_ascii=False).encode(errors="replace")
    newest = documents_below([*folders, *above])[: 2 * _MOST_EARLIER]
    if found := [path for path in newest if path.parents[1] in folders or mark in path.read_bytes()]:
        return found
    raise UserError(
        f"There is no result in {target.results_dir}. Make one with `evalgate run`, or name a results folder, a "
        "results.json or an artifact's zip."
    )


def _suite_folder(saved: SavedResult) -> str:
    """A downloaded result names a path on another machine, and one in its repository."""
    suite = saved.document.suite
    if saved.path.resolve().is_relative_to(suite.root):
        return suite.root
    return suite.path if Path(suite.path).resolve().is_relative_to(Path.cwd()) and Path(suite.path).is_dir() else "."


def _is_a_source(path: Path) -> bool:
    holds_results = document_in(path) or documents_below([path, path / layout.DEFAULT_EVAL_DIR / "results"])
    return bool(holds_results) or layout.is_plugin(path) or path.suffix.lower() in (".zip", ".json")


def _on_model(subjects: list[Subject], model: str | None) -> list[Subject]:
    models = list(dict.fromkeys(subject.model for subject in subjects if subject.model))
    if not (model and models):
        return subjects
    if not (chosen := [model] if model in models else [name for name in models if model in name]):
        raise UserError(f"--model: the result has no runs on {quoted(model)}. Choose from {listed(models, 10)}.")
    return [subject for subject in subjects if subject.model in chosen]


def _matching(subjects: list[Subject], wanted: str) -> list[Subject]:
    """By name, by folder, as a glob, as a group of rows or queries, or else by a part of the name or of a query."""
    folder, part = Path(wanted).as_posix(), wanted.casefold()
    return (
        [one for one in subjects if one.name == wanted]
        or [one for one in subjects if folder in (one.test.dir, one.test.file)]
        or [one for one in subjects if matches(wanted, one.name) or matches(f"{folder}/*", one.name)]
        or [one for one in subjects if part in one.title.casefold()]
    )
