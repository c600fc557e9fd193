"""Finds graders and transcripts that can never pass, which are errors, and graders that can never fail."""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from evalgate.errors import UnusableFile
from evalgate.formats import limits
from evalgate.formats.globs import glob_error
from evalgate.formats.javascript import ESCAPE_OR_CLASS, quick_matcher, regex_error
from evalgate.graders import registry as specs
from evalgate.suite import layout
from evalgate.suite.baseline import plugin_parts_named
from evalgate.suite.files import locate, parse_json, read_text
from evalgate.suite.grader_files import Declared
from evalgate.suite.model import Component, Plugin
from evalgate.suite.problems import Place, Problems, did_you_mean, listed
from evalgate.text import quoted

_ONE_A_LINE = "A transcript holds one JSON value on each line."
_MATCH_MODE = re.compile(r"contains|not_contains|count:[0-9]{1,9}")
# What either program's `init --bare` writes. Any other TODO may be a real prompt.
_PLACEHOLDER = re.compile(
    r"TODO: (describe what (the agent should|a successful)|write (the request as|what a good)) .*"
)
_FILE_NAME = re.compile(r"[\w./-]{1,60}")
_SCRIPT_CHARACTERS = 20_000
_ALL_OPTIONAL = re.compile(r"(?:[^?*+}][?*]\??)*")


def check_baseline(file: Path, problems: Problems) -> None:
    try:
        if not list(_values(file)):
            raise UnusableFile("The baseline transcript is empty.", "Copy in the trace of a good run.")
    except UnusableFile as error:
        problems.unreadable(Place(file), error)


def check_history(file: Path, problems: Problems) -> None:
    try:
        turns = sum(map(_is_turn, _values(file, skipping=problems)))
    except UnusableFile as error:
        problems.unreadable(Place(file), error)
        return
    if not turns:
        fix = "Copy a session from ~/.claude/projects/. Its lines have `type`, `uuid` and `message`."
        problems.error(Place(file, 1), "This is not a Claude Code session, so it cannot be continued.", fix)


def _values(file: Path, skipping: Problems | None = None) -> Iterator[Any]:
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


def check_text(text: str, what: str, place: Place, problems: Problems) -> None:
    """For a prompt, a rubric or a command."""
    if not text.strip():
        problems.error(place, f"The {what} is empty.", f"Write the {what}.")
    elif _PLACEHOLDER.fullmatch(text.strip()):
        problems.error(place, f"The {what} is still a placeholder.", f"Replace the TODO line with the {what}.")


def regex_fits(pattern: str, place: Place, problems: Problems) -> bool:
    if len(pattern) > limits.REGEX_CHARACTERS:
        problems.error(place, f"The regex is over the limit of {limits.REGEX_CHARACTERS:,} characters.", "Split it up.")
    return len(pattern) <= limits.REGEX_CHARACTERS


def check_grader(declared: Declared, case_folder: Path, boundary: Path, problems: Problems) -> None:
    checks, grader = _Checks(declared, problems), declared.grader
    match grader:
        case specs.RegexGrader():
            checks.regex(grader)
        case specs.ToolUsedGrader():
            checks.tool_used(grader)
        case specs.ToolOrderGrader():
            checks.tool_order(grader)
        case specs.FileExistsGrader():
            if reason := glob_error(grader.path):
                checks.never_matches("path", f"{quoted(grader.path)} matches no file", reason, wanted=grader.exists)
        case specs.LlmGrader():
            check_text(grader.criteria, "rubric", declared.at("criteria"), problems)
            checks.target("focus", grader.focus)
        case specs.BaselineGrader():
            check_text(grader.criteria, "rubric", declared.at("criteria"), problems)
            checks.baseline_file(grader, case_folder, boundary)
        case specs.CommandGrader():
            check_text(grader.run, "command", declared.at("run"), problems)


def check_against_plugins(declared: Declared, plugins: tuple[Plugin, ...], problems: Problems) -> None:
    """For a grader that names a skill or an agent. These are only warnings, as a pattern may mean a call's text."""
    checks, grader = _Checks(declared, problems), declared.grader
    match grader:
        case specs.ToolUsedGrader():
            checks.names_a_part("input_match", grader.tool, grader.input_match, plugins, wanted=grader.min != 0)
        case specs.ToolOrderGrader():
            for key, side in zip(("before", "after"), grader.sides(), strict=True):
                checks.names_a_part(key, side.tool, side.input_match, plugins, wanted=True)
        case specs.RegexGrader(target="trace", match="contains") if matches := quick_matcher(
            grader.pattern, grader.flags
        ):
            names = (
                f"{plugin.name}:{part.name}" for plugin in plugins for part in plugin.components if _is_listed(part)
            )
            if not matches(',"",') and (name := next((name for name in names if matches(f',"{name}",')), None)):
                why = f"the trace's first line lists {quoted(name)} whether it is used or not"
                checks.never_fails("pattern", why, "Use a `tool_used` grader, or grade the `last_message`.")


def _is_listed(component: Component) -> bool:
    return component.slash_command or component.kind == "agent"


def check_created_files(declared: Declared, scaffold_script: Path, problems: Problems) -> None:
    """For a case with a scaffold, where "not created" is easily taken for "not edited" or "deleted"."""
    grader = declared.grader
    if not (isinstance(grader, specs.RegexGrader | specs.FileExistsGrader) and specs.forbids_a_new_file(grader)):
        return
    if isinstance(grader, specs.RegexGrader):
        key, matches = "target", quick_matcher(grader.pattern, grader.flags)
    else:
        key, matches = "path", grader.path.removeprefix("./").__eq__
    why = "it sees only the files that the run created, and none that was edited or deleted"
    fix = "To check a scaffolded file, use `target: {source: file, path: ...}` or a `command` grader."
    with scaffold_script.open(errors="replace") as script:
        mentioned = dict.fromkeys(_FILE_NAME.findall(script.read(_SCRIPT_CHARACTERS)))
    if name := matches and next(filter(matches, mentioned), None):
        message = f"This grader can never fail on {quoted(name)} if the scaffold makes it: {why}."
        problems.warning(declared.at(key), message, fix)
    elif key == "target":
        problems.note(declared.at(key), f"This grader can never fail on a scaffolded file: {why}.", fix)


def matches_everything(pattern: str) -> bool:
    """Whether some top-level alternative needs no character. Decided on the text, as matching can take for ever."""
    depth, outline = 0, []
    for character in ESCAPE_OR_CLASS.sub("x", pattern):
        depth -= character == ")"
        if depth == 0 and character != "(":
            outline.append(character)
        depth += character == "("
    return any(_ALL_OPTIONAL.fullmatch(alternative) for alternative in "".join(outline).split("|"))


class _Checks:
    def __init__(self, declared: Declared, problems: Problems) -> None:
        self.at, self.problems = declared.at, problems

    def never_passes(self, key: str, why: str, fix: str) -> None:
        self.problems.error(self.at(key), f"This grader can never pass: {why}.", fix)

    def never_fails(self, key: str, why: str, fix: str) -> None:
        self.problems.warning(self.at(key), f"This grader can never fail: {why}.", fix)

    def never_matches(self, key: str, why: str, reason: str, *, wanted: bool) -> None:
        (self.never_passes if wanted else self.never_fails)(key, why, f"{reason[0].upper()}{reason[1:]}.")

    def compiles(self, key: str, pattern: str | None, flags: str = "") -> bool:
        if pattern is None:
            return True
        if not regex_fits(pattern, self.at(key), self.problems):
            return False
        if error := regex_error(pattern, flags):
            fix = "Correct it. To match one of ( ) [ ] { } * + ? \\ literally, put a backslash before it."
            self.problems.error(self.at(key), f"{quoted(pattern)} is not a JavaScript regex: {error}.", fix)
        elif "\b" in pattern:
            message = "The regex holds a backspace: in double quotes, that is what `\\b` means."
            self.problems.warning(self.at(key), message, "Use single quotes, or write `\\\\b`.")
        return not error

    def regex(self, grader: specs.RegexGrader) -> None:
        self.target("target", grader.target)
        if not _MATCH_MODE.fullmatch(grader.match):
            hint = did_you_mean(grader.match, ["contains", "not_contains", "count:N"])
            fix = "Use `contains`, `not_contains`, or `count:2` with no space for exactly two matches."
            self.problems.error(self.at("match"), f"`match` cannot be {quoted(grader.match)}.{hint}", fix)
        if error := regex_error("", grader.flags):
            self.problems.error(self.at("flags"), f"`flags` is unusable: {error}.", "Correct the letters.")
        elif self.compiles("pattern", grader.pattern, grader.flags) and matches_everything(grader.pattern):
            why, fix = f"{quoted(grader.pattern)} matches any text", "Make it need a character. Look for a stray `|`."
            if specs.forbids_a_match(grader):
                self.never_passes("pattern", why, fix)
            elif grader.match == "contains" and isinstance(grader.target, str):
                self.never_fails("pattern", why, fix)

    def target(self, key: str, target: specs.Target) -> None:
        if isinstance(target, str):
            return
        path = PurePosixPath(target.path)
        if path.is_absolute() or ".." in path.parts or not path.parts:
            self.never_passes(key, f"{quoted(target.path)} is no file of the workspace", "Give a relative path.")
        elif "*" in target.path:
            message = f"{quoted(target.path)} is taken literally, not as a glob."
            self.problems.warning(self.at(key), message, "Name one file.")

    def tool_used(self, grader: specs.ToolUsedGrader) -> None:
        least = 1 if grader.min is None else grader.min
        self.tool("tool", grader.tool, wanted=least > 0)
        self.compiles("input_match", grader.input_match)
        if grader.max == 0 and grader.min is None:
            self.never_passes("max", "`max` is 0, and `min` is 1 by default", "Add `min: 0`.")
        elif grader.max is not None and grader.max < least:
            self.never_passes("max", f"`min` is {least}, and `max` only {grader.max}", "Lower `min` or raise `max`.")
        elif grader.max is None and least == 0:
            self.never_fails("min", "`min` is 0 and there is no `max`", "Add `max: 0` to forbid the call.")

    def tool_order(self, grader: specs.ToolOrderGrader) -> None:
        before, after = grader.sides()
        for key, side in (("before", before), ("after", after)):
            self.tool(key, side.tool, wanted=True)
            self.compiles(key, side.input_match)
        if before.tool == after.tool and after.input_match in (None, before.input_match):
            why = "every call that matches `before` also matches `after`"
            self.never_passes("after", why, "Tell the two apart with `input_match`.")

    def tool(self, key: str, name: str, *, wanted: bool) -> None:
        if not name or re.search(r"[\s*|(),]", name):
            reason = "give one exact name, such as `Bash`, and narrow it with `input_match`"
            self.never_matches(key, f"no tool is called {quoted(name)}", reason, wanted=wanted)

    def names_a_part(
        self, key: str, tool: str, input_match: str | None, plugins: tuple[Plugin, ...], *, wanted: bool
    ) -> None:
        named = plugin_parts_named(tool, input_match, plugins)
        if named == () and not any(layout.is_placeholder(plugin.path) for plugin in plugins):
            known = [f"{one.name}:{part.name}" for one in plugins for part in one.components if part.tool == tool]
            why = f"{quoted(input_match)} matches the name of no {tool.lower()}"
            fix = f"Name one of {listed(known[:10])}." if known else f"The plugin has no {tool.lower()}."
            message = f"This grader can never {'pass' if wanted else 'fail'}: {why}."
            self.problems.warning(self.at(key), message, fix)
        elif named and wanted and not any(part.automatic for part in named):
            message = f"This grader can never pass: the model cannot choose {quoted(named[0].name)} for itself."
            self.problems.warning(self.at(key), message, "Grade the result, or let the model invoke it.")

    def baseline_file(self, grader: specs.BaselineGrader, case_folder: Path, boundary: Path) -> None:
        try:
            check_baseline(locate(grader.baseline_file, case_folder, boundary, "file"), self.problems)
        except UnusableFile as error:
            self.problems.unreadable(self.at("baseline_file"), error)
