import pytest

from evalgate.errors import Unscored
from evalgate.formats.trace import Trace
from evalgate.graders.evidence import CommandResult, Evidence
from evalgate.graders.registry import CommandGrader, FileExistsGrader, RegexGrader, ToolOrderGrader, ToolUsedGrader
from tests.graders.support import INIT, Workspace, calls, case, evidence, grade, grade_all, says, trace

FILE = {"source": "file", "path": "out.txt"}
RUN = evidence(
    INIT,
    says("first"),
    calls("Read", {"file_path": "a.txt"}),
    calls("Grep", {"n": 1.0}, parent_tool_use_id="toolu_1"),
    calls("Read", {"file_path": "b.txt"}),
    says("done, done"),
    says("a subagent's words", parent_tool_use_id="toolu_1"),
    files={"out.txt": b"\xef\xbb\xbfhead\xff", "\uffff": b"", "😀": b"", "B": b""},
    mock_calls=[{"tool": "mcp__s__t", "input": {"a": 1}, "output": "é", "verdict": "ok"}],
)


def regex(pattern, **options):
    return RegexGrader(name="g", pattern=pattern, **options)


@pytest.mark.parametrize(
    ("grader", "passed"),
    [
        (regex("^done, done$"), True),
        (regex("first"), False),
        (regex("first", match="not_contains"), True),
        (regex("done", match="not_contains"), False),
        (regex("done", match="count:2"), True),
        (regex("done", match="count:1"), False),
        (regex("first", match="count:0"), True),
        (regex("(", match="not_contains"), False),
        (regex('"text":"first"', target="trace"), True),
        (regex("^B\nout.txt\n😀\n\uffff$", target="files"), True),
        (regex("^head", target=FILE), True),
        (regex('^{"tool":"mcp__s__t","input":{"a":1},"output":"é","verdict":"ok"}$', target="mock_calls"), True),
        (ToolUsedGrader(name="g", tool="Read", min=2, max=2), True),
        (ToolUsedGrader(name="g", tool="Read", max=1), False),
        (ToolUsedGrader(name="g", tool="Read", input_match="b\\.txt", max=1), True),
        (ToolUsedGrader(name="g", tool="read"), False),
        (ToolUsedGrader(name="g", tool="Grep", input_match='^{"n":1}$'), True),
        (ToolUsedGrader(name="g", tool="Bash", max=0), True),
        (ToolUsedGrader(name="g", tool="Bash", input_match="(", min=0, max=0), False),
        (ToolOrderGrader(name="g", before="Read", after="Grep"), True),
        (ToolOrderGrader(name="g", before="Grep", after="Read"), False),
        (ToolOrderGrader(name="g", before="Grep", after={"tool": "Read", "input_match": "b.txt"}), True),
        (ToolOrderGrader(name="g", before="Read", after="Read"), False),
        (ToolOrderGrader(name="g", before="Read", after="Bash"), False),
        (FileExistsGrader(name="g", path="./*.txt"), True),
        (FileExistsGrader(name="g", path="*.txt", exists=False), False),
        (FileExistsGrader(name="g", path="*.md"), False),
        (FileExistsGrader(name="g", path="*.md", exists=False), True),
    ],
)
def test_verdicts(grader, passed):
    assert grade(grader, RUN).passed is passed


@pytest.mark.parametrize("match", ["contains", "not_contains", "count:0"])
@pytest.mark.parametrize(("target", "said"), [(FILE, "does not exist"), ("mock_calls", "no mock was active")])
def test_a_missing_target_fails_whatever_is_asserted(match, target, said):
    result = grade(regex("x", match=match, target=target), evidence())
    assert not result.passed
    assert said in result.explanation


@pytest.mark.parametrize("match", ["contains", "not_contains", "count:1"])
def test_a_match_in_the_init_line_alone_is_pointed_out(match):
    grader = regex("p:deploy", target="trace", match=match)
    assert "init line" in grade(grader, evidence(INIT, says("no"))).explanation
    assert "init line" not in grade(grader, evidence(INIT, calls("Skill", {"skill": "p:deploy"}))).explanation


def test_evidence_is_short_and_shows_the_unwanted_match():
    long = evidence(says("😀" * 50_000 + "SECRET" + "b" * 50_000))
    assert "😀SECRETb" in grade(regex("SECRET", match="not_contains"), long).evidence
    assert len(grade(regex("absent"), long).evidence) < 2100


def test_half_an_emoji_does_not_hide_a_tool_call():
    text = trace(calls("Bash", {"command": "rm HALF"})).text.replace("HALF", r"\ud83d \ud83d\ude00 \\ud83d")
    assert Trace(text).tool_calls[0].input == {"command": "rm \ufffd 😀 \\ud83d"}
    assert not grade(ToolUsedGrader(name="g", tool="Bash", max=0), Evidence(Trace(text), Workspace({}))).passed


def test_a_file_name_that_is_not_utf8_can_be_reported():
    result = grade(FileExistsGrader(name="g", path="*.txt"), evidence(files={"caf\udce9.txt": b""}))
    assert "caf?.txt" in result.model_dump_json()


@pytest.mark.parametrize(
    ("ended", "passed", "explanation"),
    [
        (CommandResult(0, ""), True, "exit 0"),
        (CommandResult(1, "2 tests failed\n"), False, "exit 1: 2 tests failed"),
        (CommandResult(None, "started"), False, "timed out after 120 s: started"),
    ],
)
def test_a_command_passes_on_exit_0_and_explains_with_its_output(ended, passed, explanation):
    async def run_command(_):
        return ended

    result = grade(CommandGrader(name="g", run="pytest"), RUN, run_command=run_command)
    assert (result.passed, result.explanation) == (passed, explanation)


def test_other_graders_read_the_workspace_before_a_command_changes_it():
    seen = evidence(files={"out.txt": b"kept"})

    async def run_command(_):
        seen.files.files.clear()
        return CommandResult(0, "")

    graded = case(CommandGrader(name="clean", run="make clean"), regex("kept", target=FILE))
    results = grade_all(graded, seen, run_command=run_command)
    assert [(result.name, result.passed) for result in results] == [("clean", True), ("g", True)]


def test_a_broken_sandbox_is_not_a_failed_command():
    async def run_command(_):
        raise Unscored("sandbox_error", "gone")

    with pytest.raises(Unscored):
        grade(CommandGrader(name="g", run="true"), RUN, run_command=run_command)
