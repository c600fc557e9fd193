"""What is worth saying about a suite as a whole."""

from collections.abc import Sequence

from evalgate.settings import Settings
from evalgate.suite.definition import Definition
from evalgate.suite.grader_specs import calls_a_judge
from evalgate.suite.model import Case
from evalgate.suite.problems import Place, Problems, listed, quoted
from evalgate.text import count


def warn_of_duplicates(definitions: Sequence[Definition]) -> None:
    first: dict[tuple[object, str], Definition] = {}
    for definition in definitions:
        eval_dir = definition.folder.eval_dir
        other = first.setdefault((eval_dir, definition.name), definition)
        if other is not definition:
            where = other.folder.shown.relative_to(eval_dir.owner)
            message = f"The case in {where} is also called {quoted(definition.name)}, so --case picks both."
            definition.problems.warning(definition.at("name"), message, "Give one of them another `name`.")


def note_missing_guard(cases: Sequence[Case], problems: Problems) -> None:
    guarded = {plugin for case in cases if case.must_not_trigger for plugin in case.plugins}
    plugins = dict.fromkeys(plugin for case in cases for plugin in case.plugins)
    eager = [plugin for plugin in plugins if any(component.automatic for component in plugin.components)]
    if names := [plugin.name for plugin in eager if plugin not in guarded]:
        problems.note(
            Place(),
            f"No case checks that {listed(names)} stays out of an unrelated request.",
            "Add a must-not-trigger case, with a grader of `type: tool_used`, `tool: Skill`, `min: 0`, `max: 0` "
            "and `arm: both`.",
        )


def note_unpinned_models(cases: Sequence[Case], settings: Settings, problems: Problems) -> None:
    risk = "so a new model could look like a change in the plugin."
    if unpinned := sum(not _is_pinned(case.model) for case in cases):
        message = f"The model is not pinned for {count(unpinned, 'case')}, {risk}"
        problems.note(Place(), message, "Pass a full model ID as --model.")
    judged = any(calls_a_judge(grader) for case in cases for grader in case.graders)
    if judged and not settings.free_only and not _is_pinned(settings.judge_model):
        message = f"The judge {quoted(settings.judge_model)} is an alias, {risk}"
        problems.note(Place(), message, "Pass a full model ID as --judge-model.")


def _is_pinned(model: str | None) -> bool:
    return model is not None and any(character.isdigit() for character in model.removesuffix("[1m]"))
