"""The checks that the mocks of MCP tools and of commands share."""

import re
from typing import Any

from evalgate.formats.expect import as_regex, expect_errors, expect_rules
from evalgate.graders.regex import regex_length_problem
from evalgate.suite.documents import Document
from evalgate.suite.problems import Problems
from evalgate.text import quoted

_FIXED_FIXTURE = re.compile(r"\{\{ *file:([^{}\0]{1,200})\}\}")


def check_rules(key: str, rules: dict[str, Any], document: Document, problems: Problems) -> None:
    regexes = filter(None, (as_regex(rule) for _, rule in expect_rules(rules)))
    if too_long := next(filter(None, (regex_length_problem(key, pattern) for pattern, _ in regexes)), None):
        problems.add(document.at(key), too_long)
    else:
        for error in expect_errors(rules, key):
            problems.error(document.at(key), f"{error}.", "Correct the rule.")


def check_mock(
    document: Document, problems: Problems, kind: str, expect: dict[str, Any], abort_when: str, *, is_error: bool
) -> None:
    check_rules("expect", expect, document, problems)
    if kind == "agent" and not document.body:
        problems.error(document.at_body(), "The agent mock has no body.", "Describe the server that it plays.")
    if kind == "agent" and is_error:
        problems.error(document.at("error"), "An agent mock cannot have `error`.", "Say in the body when to fail.")
    if kind == "fixed" and abort_when:
        fix = "Add `type: agent`, or use `expect`."
        problems.error(document.at("abort_when"), "Only an agent mock can have `abort_when`.", fix)
    for written in dict.fromkeys(_FIXED_FIXTURE.findall(document.body)):
        if not (document.file.parent / written.strip()).is_file():
            message = f"There is no {quoted(written)} beside this mock."
            problems.warning(document.at_body(), message, "Create it, or correct the path.")
