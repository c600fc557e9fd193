"""Finds graders that can never pass or never fail, and transcripts that cannot be used.

What a grader's own keys show is found by its `problems` method. The checks here also need the case's files or plugins.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evalgate.errors import UnusableFile
from evalgate.formats import limits
from evalgate.formats.javascript import quick_matcher
from evalgate.graders.base import KeyProblem, never_fails
from evalgate.graders.registry import (
    BaselineGrader,
    FileExistsGrader,
    Grader,
    RegexGrader,
    ToolOrderGrader,
    ToolUsedGrader,
)
from evalgate.suite import layout
from evalgate.suite.files import locate, parse_json, read_text
from evalgate.suite.grader_files import DeclaredGrader
from evalgate.suite.known_baseline import components_named
from evalgate.suite.model import Component, Plugin
from evalgate.suite.problems import Place, Problems, did_you_mean, quoted_list
from evalgate.suite.project import under_test
from evalgate.text import quoted

_ONE_A_LINE = "A transcript holds one JSON value on each line."
_FILE_NAME = re.compile(r"[\w./-]{1,60}")
_SCRIPT_CHARACTERS = 20_000


def check_grader(declared: DeclaredGrader, case_folder: Path, boundary: Path, problems: Problems) -> None:
    grader = declared.grader
    for problem in grader.problems():
        hint = did_you_mean(getattr(grader, problem.key), problem.choices) if problem.choices else ""
        problems.add(declared.at(problem.key), problem._replace(message=problem.message + hint))
    if isinstance(grader, BaselineGrader):
        try:
            _check_baseline(locate(grader.baseline_file, case_folder, boundary, "file"), problems)
        except UnusableFile as error:
            problems.unreadable(declared.at("baseline_file"), error)


def check_against_plugins(declared: DeclaredGrader, plugins: tuple[Plugin, ...], problems: Problems) -> None:
    """For a grader that names a skill or an agent. These are only warnings, as a pattern may mean a call's text."""
    for problem in _problems_with_plugins(declared.grader, plugins):
        problems.add(declared.at(problem.key), problem)


def _problems_with_plugins(grader: Grader, plugins: tuple[Plugin, ...]) -> Iterator[KeyProblem]:
    match grader:
        case ToolUsedGrader():
            yield from _named_component_problems(
                "input_match", grader.tool, grader.input_match, plugins, is_required=grader.min != 0
            )
        case ToolOrderGrader():
            for key, side in zip(("before", "after"), grader.sides(), strict=True):
                yield from _named_component_problems(key, side.tool, side.input_match, plugins, is_required=True)
        case RegexGrader(target="trace", match="contains") if matches := quick_matcher(grader.pattern, grader.flags):
            names = (plugin.listed_name(part) for plugin in plugins for part in plugin.components if _is_listed(part))
            if not matches(',"",') and (name := next((name for name in names if matches(f',"{name}",')), None)):
                why = f"the trace's first line lists {quoted(name)} whether it is used or not"
                yield never_fails("pattern", why, "Use a `tool_used` grader, or grade the `last_message`.")


def _is_listed(component: Component) -> bool:
    return component.slash_command or component.kind == "agent"


def _named_component_problems(
    key: str, tool: str, input_match: str | None, plugins: tuple[Plugin, ...], *, is_required: bool
) -> Iterator[KeyProblem]:
    named = components_named(tool, input_match, plugins)
    if named == () and not any(layout.is_placeholder(plugin.path) for plugin in plugins):
        known = [one.listed_name(part) for one in plugins for part in one.components if part.tool == tool]
        why = f"{quoted(input_match)} matches the name of no {tool.lower()}"
        fix = (
            f"Name one of {quoted_list(known[:10])}." if known else f"The {under_test(plugins)} has no {tool.lower()}."
        )
        message = f"This grader can never {'pass' if is_required else 'fail'}: {why}."
        yield KeyProblem("warning", key, message, fix)
    elif named and is_required and not any(part.automatic for part in named):
        message = f"This grader can never pass: the model cannot choose {quoted(named[0].name)} for itself."
        yield KeyProblem("warning", key, message, "Grade the result, or let the model invoke it.")


def check_created_files(declared: DeclaredGrader, scaffold_script: Path, problems: Problems) -> None:
    """For a case with a scaffold, where "not created" is easily taken for "not edited" or "deleted"."""
    grader = declared.grader
    if not (isinstance(grader, RegexGrader | FileExistsGrader) and grader.forbids_a_new_file):
        return
    if isinstance(grader, RegexGrader):
        key, matches = "target", quick_matcher(grader.pattern, grader.flags)
    else:
        key, matches = "path", grader.path.removeprefix("./").__eq__
    why = "it sees only the files that the run created, and none that was edited or deleted"
    fix = "To check a scaffolded file, use a `file_changed` grader, or `target: {source: file, path: ...}`."
    with scaffold_script.open(errors="replace") as script:
        mentioned = dict.fromkeys(_FILE_NAME.findall(script.read(_SCRIPT_CHARACTERS)))
    if name := matches and next(filter(matches, mentioned), None):
        message = f"This grader can never fail on {quoted(name)} if the scaffold makes it: {why}."
        problems.warning(declared.at(key), message, fix)
    elif key == "target":
        problems.note(declared.at(key), f"This grader can never fail on a scaffolded file: {why}.", fix)


def check_history(file: Path, problems: Problems) -> None:
    try:
        turns = sum(map(_is_turn, _json_lines(file, skipping=problems)))
    except UnusableFile as error:
        problems.unreadable(Place(file), error)
        return
    if not turns:
        fix = "Copy a session from ~/.claude/projects/. Its lines have `type`, `uuid` and `message`."
        problems.error(Place(file, 1), "This is not a Claude Code session, so it cannot be continued.", fix)


def _check_baseline(file: Path, problems: Problems) -> None:
    try:
        if not list(_json_lines(file)):
            raise UnusableFile("The baseline transcript is empty.", "Copy in the trace of a good run.")
    except UnusableFile as error:
        problems.unreadable(Place(file), error)


def _json_lines(file: Path, skipping: Problems | None = None) -> Iterator[Any]:
    """With `skipping`, the first line that is not JSON is a warning there, as Claude Code passes over such lines."""
    warned = False
    for number, line in enumerate(read_text(file, limits.TRANSCRIPT_BYTES).split("\n"), start=1):
        try:
            if line.strip():
                yield parse_json(line)
        except UnusableFile as error:
            if skipping is None:
                raise UnusableFile(str(error), _ONE_A_LINE, number) from error
            if not warned:
                skipping.warning(Place(file, number), f"{error} Claude Code skips such lines.", _ONE_A_LINE)
            warned = True


def _is_turn(value: Any) -> bool:
    return isinstance(value, dict) and value.get("type") in ("user", "assistant") and "message" in value
