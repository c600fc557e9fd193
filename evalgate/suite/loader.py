"""Loads a suite, and finds everything wrong with it that can be known for free."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from evalgate.config import ModelSettings, Settings
from evalgate.suite.cases import CaseBuilder
from evalgate.suite.definition import CaseDefinition, read_definition
from evalgate.suite.discovery import find_cases
from evalgate.suite.files import entries_of
from evalgate.suite.model import Case, Problem, Query, Suite
from evalgate.suite.plugins import PluginLoader
from evalgate.suite.problems import Place, Problems, did_you_mean, in_order
from evalgate.suite.routing import find_routing_files, load_routing
from evalgate.suite.rows import has_table, with_rows
from evalgate.suite.rules import RuleLoader
from evalgate.suite.selection import select, shard_of
from evalgate.suite.shared_graders import SharedGraderLoader
from evalgate.suite.targets import Target, resolve_target
from evalgate.text import count, quoted


def load_suite(settings: Settings) -> Suite:
    """Raises UserError only for a bad target or setting. Every fault of the suite is one of its problems."""
    target, problems = resolve_target(settings), Problems()
    written = (read_definition(folder, target.root) for folder in find_cases(target, problems))
    definitions = [row for definition in written for row in with_rows(definition, target.root)]
    # A table holds the expected answers.
    tables = {row.place.file for one in definitions if (row := one.folder.row)}
    plugins = PluginLoader(
        target, settings, problems, also_withheld=(settings.cache_dir, settings.base, settings.rules, *tables)
    )
    rules = RuleLoader(target, settings, problems)
    builder = CaseBuilder(
        target, plugins, rules, problems, models=settings, runs=settings.runs, mocks_off=settings.mocks == "off"
    )
    shared_graders = SharedGraderLoader(target.root)
    for definition in definitions:
        shared_graders.share_with(definition)
    routing_files = find_routing_files(target, problems)
    if not (everything := [*definitions, *routing_files]):
        problems.error(Place(), *_why_no_cases(target))
    selected = select(everything, settings, problems) if everything else []
    _warn_of_duplicate_names(definitions)
    cases = list(_build([one for one in selected if not one.is_routing], builder, problems))
    queries, routed_skills = load_routing([one for one in selected if one.is_routing], builder, problems)
    if target.only is None:
        rules.warn_of_unused(everything)
        shared_graders.warn_of_unused(problems)
        if len(cases) == len(definitions) and not routing_files:
            _note_missing_must_not_trigger_case(cases, problems)
    _note_unpinned_models(cases, queries, settings, problems)
    under_test = [*(case.plugins for case in cases), *(query.under_test for query in queries)]
    return Suite(
        root=target.root,
        results_dir=target.results_dir,
        plugins=tuple(dict.fromkeys(plugin for each in under_test for plugin in each)),
        cases=shard_of(cases, settings.shard),
        problems=in_order(problems.found),
        cases_found=len(definitions),
        installed=target.installed,
        queries=shard_of(queries, settings.shard),
        queries_found=len(queries),
        routed_skills=tuple(routed_skills),
        coverage_gate=rules.coverage_gate(),
    )


def _build(definitions: Sequence[CaseDefinition], builder: CaseBuilder, problems: Problems) -> Iterator[Case]:
    reported: set[Problem] = set()
    for definition in definitions:
        folder = definition.folder
        try:
            # A table that is still whole has an error, and its placeholders would only cause more.
            if case := not has_table(definition) and builder.build(definition):
                row = folder.row
                yield replace(case, dir=f"{case.dir}/{row.name}", table=row.place.file) if row else case
        except OSError as error:
            message = f"{quoted(error.filename)} cannot be read: {error.strerror}."
            definition.problems.error(Place(definition.file), message, "Check its path and its permissions.")
        found = definition.problems.found
        if folder.row or folder.shared_grader_files:
            # One mistake in a file that many cases are made from is reported for the first of them.
            found = [problem for problem in found if problem not in reported]
            reported.update(found)
        problems.extend(replace(problem, case=definition.name) for problem in found)


def _why_no_cases(target: Target) -> tuple[str, str]:
    expected = target.only or target.results_dir.parent
    if target.installed:
        return "The installed plugin has no cases.", "Give the folder of its source as the target."
    for eval_dir in target.eval_dirs:
        if (file := eval_dir.path / "evals.json").is_file():
            shown = file.relative_to(target.root)
            return f"No cases were found: {shown} is in skill-creator's format.", f"Run `evalgate init --from {file}`."
    if plugins := [each.owner.relative_to(target.root) for each in target.eval_dirs if each.owner != target.root]:
        return "No cases were found in any of the plugins.", f"Start a suite with `evalgate init {plugins[0]}`."
    if expected.is_dir():
        message = f"No cases were found: no folder in {expected} holds a prompt.md or a case.yaml."
        return message, "Start a suite with `evalgate init`."
    hint = did_you_mean(expected.name, entries_of(expected.parent))
    message = f"No cases were found: there is no folder {quoted(expected.name)} in {expected.parent}.{hint}"
    return message, "Give the plugin's folder as the target, name the suite with --eval-dir, or run `evalgate init`."


def _warn_of_duplicate_names(definitions: Sequence[CaseDefinition]) -> None:
    first: dict[tuple[object, str], CaseDefinition] = {}
    for definition in definitions:
        eval_dir = definition.folder.eval_dir
        other = first.setdefault((eval_dir, definition.name), definition)
        if other is not definition:
            where = other.folder.shown.relative_to(eval_dir.owner)
            message = f"The case in {where} is also called {quoted(definition.name)}, so --case picks both."
            definition.problems.warning(definition.at("name"), message, "Give one of them another `name`.")
        elif (other := first.setdefault((None, definition.name), definition)) is not definition:
            message = f"{other.folder.eval_dir.owner.name} also has a case called {quoted(definition.name)}."
            definition.problems.note(definition.at("name"), message, "To tell them apart in reports, rename one.")


def _note_missing_must_not_trigger_case(cases: Sequence[Case], problems: Problems) -> None:
    covered = {plugin for case in cases if case.must_not_trigger for plugin in case.plugins}
    plugins = dict.fromkeys(plugin for case in cases for plugin in case.plugins)
    automatic = [plugin for plugin in plugins if any(component.automatic for component in plugin.components)]
    if names := [plugin.name for plugin in automatic if plugin not in covered]:
        problems.note(
            Place(),
            f"No case checks that {' or '.join(map(quoted, names))} stays out of an unrelated request.",
            "Add a must-not-trigger case, with a grader of `type: tool_used`, `tool: Skill`, `min: 0`, `max: 0` "
            "and `arm: both`.",
        )


def _note_unpinned_models(
    cases: Sequence[Case], queries: Sequence[Query], settings: ModelSettings, problems: Problems
) -> None:
    risk = "so a new model could look like a change of yours."
    unpinned = [count(number, "case")] if (number := sum(not _is_pinned(case.model) for case in cases)) else []
    unpinned += ["the routing queries"] if any(not _is_pinned(query.case.model) for query in queries) else []
    if unpinned:
        message = f"The model is not pinned for {' and '.join(unpinned)}, {risk}"
        problems.note(Place(), message, "Pass a full model ID as --model.")
    judged = any(case.has_judge for case in cases)
    if judged and not settings.free_only and not _is_pinned(settings.judge_model):
        message = f"The judge {quoted(settings.judge_model)} is an alias, {risk}"
        problems.note(Place(), message, "Pass a full model ID as --judge-model.")


def _is_pinned(model: str | None) -> bool:
    return model is not None and any(character.isdigit() for character in model.removesuffix("[1m]"))
