"""A run that is stopped early gets the verdicts that it would have got at its end."""

import asyncio
import json
import random

import pytest

from evalgate.config import Settings
from evalgate.drivers.registry import driver_for
from evalgate.drivers.until_settled import UntilSettled
from evalgate.formats import regex_pool
from evalgate.formats.trace import Trace
from evalgate.graders.evidence import Evidence, GradingContext
from evalgate.graders.registry import RegexGrader, ToolOrderGrader, ToolUsedGrader
from evalgate.suite.loader import load_suite
from tests.support import JUDGED, SAYS_OK, case, hook, skill, write_files

FIRED = {"name": "fired", "type": "tool_used", "tool": "Skill"}
PATTERNS = ("Grep", r"Read[^]*Grep", r"Grep.*$", r"Read(?![^]*Grep)", r"Read(?=[^]*Grep)", r"\$|Skill")
GRADERS = [
    *(ToolUsedGrader(name="a", tool="Read", min=low, max=high) for low, high in [(1, None), (2, None), (0, 0), (1, 2)]),
    ToolUsedGrader(name="a", tool="Skill", input_match="b"),
    ToolOrderGrader(name="a", before="Read", after="Grep"),
    *(
        RegexGrader(name="a", target="trace", pattern=pattern, match=match)
        for pattern in PATTERNS
        for match in ("contains", "not_contains", "count:1")
    ),
]


def call(chance):
    block = {"type": "tool_use", "name": chance.choice(["Read", "Grep", "Skill"]), "input": {"a": chance.choice("bc")}}
    return json.dumps({"type": "assistant", "message": {"content": [block]}}) + "\n"


def test_a_settled_verdict_never_changes():
    async def verdict(grader, lines):
        return (await grader.grade(GradingContext(Evidence(Trace("".join(lines)), None), None, None, None))).passed

    async def check(grader, lines):
        for end in range(1, len(lines)):
            if grader.can_settle and await grader.is_settled(Trace("".join(lines[:end]))):
                assert {await verdict(grader, lines[:later]) for later in range(end, len(lines) + 1)} != {True, False}
                return True
        return False

    async def main():
        runs = [[call(chance) for _ in range(6)] for chance in map(random.Random, range(25))]
        return [sum([await check(grader, lines) for lines in runs]) for grader in GRADERS]

    with regex_pool.in_use():
        stops = asyncio.run(main())
    assert [bool(number) for number in stops] == [grader.can_settle for grader in GRADERS]


@pytest.mark.parametrize(
    ("graders", "files", "stops"),
    [
        ([FIRED], {}, True),
        ([FIRED], hook("true"), True),
        ([FIRED, SAYS_OK], {}, False),
        ([FIRED, JUDGED | {"focus": "trace"}], {}, False),
        ([FIRED, {"name": "file", "type": "file_exists", "path": "a"}], {}, False),
        ([FIRED], hook("true", "SessionEnd"), False),
        ([FIRED], {"skills/b/SKILL.md": "---\ndescription: B.\nhooks:\n  Stop: []\n---\n"}, False),
        ([FIRED], {"evals/mocks/server/tool.md": "An answer."}, False),
    ],
)
def test_only_a_case_that_nothing_later_could_change_stops(tmp_path, graders, files, stops):
    write_files(tmp_path, skill("tidy", "Be tidy.") | case("one", *graders) | files)
    (loaded,) = load_suite(Settings(target=str(tmp_path))).cases
    assert isinstance(driver_for(loaded), UntilSettled) is stops
