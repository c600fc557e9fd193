"""The audit's part of `evalgate validate`: free graders against known answers, and skills that no case asks for."""

import asyncio
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from evalgate.audit.coverage import Usage
from evalgate.audit.document import Disagreement
from evalgate.audit.known_answers import check_free_graders, load_known_answers
from evalgate.formats import regex_pool
from evalgate.suite.model import Component, Problem, Suite
from evalgate.suite.problems import Problems, has_error, in_order
from evalgate.text import named_parts, quoted


def with_audit_problems(suite: Suite, *, is_whole: bool) -> Suite:
    """`is_whole` says that no case was left out by choice."""
    problems = Problems()
    if answers := load_known_answers(suite, problems):
        with regex_pool.in_use():
            found = asyncio.run(check_free_graders(answers, suite.root))
        problems.extend(_as_problem(wrong, suite.root) for wrong in found.disagreements)
    if is_whole and not has_error(suite.problems):
        problems.extend(_unasked(suite))
    return replace(suite, problems=in_order([*suite.problems, *problems.found]))


def _as_problem(wrong: Disagreement, root: Path) -> Problem:
    did = "fails" if wrong.expected == "pass" else "passes"
    message = f"The grader {quoted(wrong.grader)} {did} this answer, which must {wrong.expected}: {wrong.reason}."
    return Problem("error", message, root / wrong.answer, fix="Correct the grader, or the answer.", case=wrong.case)


def _unasked(suite: Suite) -> Iterator[Problem]:
    """Where no case names any, the cases say nothing of which they use."""
    asked = {wanted for wanted in Usage(suite, {}).asked if isinstance(wanted, Component)}
    # Routing has a note of its own for these.
    noted = {skill.component for skill in suite.routed_skills}
    for plugin in suite.plugins if asked else ():
        if missing := [part for part in plugin.components if part not in asked and part not in noted]:
            names = named_parts([(part.kind, plugin.listed_name(part)) for part in missing])
            fix = "Add a case or a routing query for each. After a run, `evalgate audit` shows what was really used."
            yield Problem("note", f"No case asks for {names}.", missing[0].file, fix=fix)
