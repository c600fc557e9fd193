"""The blank case, which does not load until its author has filled it in."""

import re

from evalgate.authoring import terminal
from evalgate.authoring.cases import READ_ONLY_TOOLS, RESERVED_NAMES, NewCase, write_case
from evalgate.authoring.project import find_project
from evalgate.config import Settings
from evalgate.errors import UserError
from evalgate.graders.registry import LlmGrader
from evalgate.text import quoted

_PROMPT = "TODO: write the request as a user would type it, without naming the skill."
_RUBRIC = "TODO: write what a good reply must show, so that a judge can pass or fail it."


def write_blank(name: str, settings: Settings) -> None:
    if not re.fullmatch(r"(?!-|\.+$)[A-Za-z0-9._-]{1,100}", name):
        raise UserError(
            f"{quoted(name)} cannot name a case. Use up to 100 of A-Z a-z 0-9 . _ - as in `first-case`, "
            "and no dash at the start."
        )
    if name.lower() in RESERVED_NAMES:
        raise UserError(f"{quoted(name)} has a meaning of its own in a suite. Choose another name.")
    options = {"max_turns": 10, "allowed_tools": list(READ_ONLY_TOOLS)}
    case = NewCase(name, _PROMPT, (LlmGrader(name="criteria", criteria=_RUBRIC),), options)
    project = find_project(settings)
    try:
        folder = terminal.display_path(write_case(case, project.eval_dir))
    except FileExistsError as error:
        raise UserError(str(error)) from error
    terminal.say(f"Wrote {folder}/prompt.md and {folder}/graders/criteria.md.")
    if not project.plugins:
        terminal.say("There is no plugin here for it to test. Name one under `plugins`, or run this in its folder.")
    terminal.say(f"Replace the TODO line in each, then: {terminal.run_command(settings)}")
