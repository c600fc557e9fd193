"""Coverage in the result, the comment and the gate."""

import pytest

from evalgate.reports.registry import render
from evalgate.results.document import Arms, CaseResult, Coverage, CoveredPart, ResultDocument, Run, Shard
from evalgate.results.storage import read_document
from evalgate.scripted import Reply, ToolUse
from evalgate.verdict.conclusion import conclude
from evalgate.verdict.merge import merge
from tests.support import case, skill

HOOKS = [{"matcher": tool, "hooks": [{"type": "command", "command": "true"}]} for tool in ("Read|Glob", "Bash")]


def result(uses, parts, gate=None):
    """`uses` has the skills of each case, and `parts` the digest of each skill."""
    cases = [
        CaseResult(
            name=name, dir=name, arms=Arms(with_=[Run(score=1, passed=True, used=[f"skill d:{one}" for one in used])])
        )
        for name, used in uses.items()
    ]
    listed = [CoveredPart(kind="skill", name=f"d:{name}", file=name, digest=digest) for name, digest in parts.items()]
    return ResultDocument(cases=cases, coverage=Coverage(parts=listed, gate=gate))


def concluded(document, base=None):
    conclude(document, base and concluded(base))
    return document


def base(gate=None):
    return result({"one": "a", "two": "b"}, {"a": "1", "b": "1", "c": "1"}, gate)


@pytest.mark.parametrize(
    ("uses", "parts", "said"),
    [
        ({"one": "a", "two": "b"}, {"a": "2", "b": "1", "c": "1"}, None),
        ({"one": "a", "two": "b"}, {"a": "1", "b": "1", "c": "2"}, "what changed: the skill <code>d:c<"),
        ({"one": "a", "two": "b"}, {"a": "1", "b": "1", "c": "1", "e": "1"}, "what is new: the skill <code>d:e<"),
        ({"one": "a"}, {"a": "1", "b": "1", "c": "1"}, "what a removed case used: the skill <code>d:b<"),
    ],
)
def test_a_change_that_no_case_uses_is_named_and_fails_only_the_gate(uses, parts, said):
    plain, gated = (concluded(result(uses, parts, gate), base()) for gate in (None, "changed"))
    comment = render(plain, "comment")
    assert said in comment if said else "No case uses" not in comment
    assert (plain.verdict.exit_code, gated.verdict.exit_code) == (0, int(bool(said)))


def test_the_gate_on_all_parts_needs_no_base_but_every_case():
    assert [one.gate for one in concluded(base("all")).verdict.failures] == ["coverage"]
    filtered = base("all")
    filtered.suite.case_filters = ["one"]
    assert concluded(filtered).verdict.exit_code == 0
    assert "gate was not checked" in render(filtered, "comment")


def test_dropping_the_gate_is_a_loosening():
    assert [one.what for one in concluded(base(), base("changed")).base.loosened] == ["coverage"]


def test_shards_leave_the_gate_to_the_merge():
    shards = [result(uses, {"a": "1", "b": "2", "c": "2"}, "changed") for uses in ({"one": "a"}, {"two": "b"})]
    for index, shard in enumerate(shards, 1):
        shard.suite.shard = Shard(index=index, total=2)
        assert concluded(shard, base()).verdict.exit_code == 0
    [failure] = merge(shards, None).verdict.failures
    assert failure.summary == "No case uses the skill `d:c`, which changed."


def test_runs_say_what_they_used_whether_live_reused_or_unobserved(evalgate, api):
    def script(request):
        folder = request.text.partition("Base directory for this skill: ")[2].partition("\n")[0]
        calls = [ToolUse("Skill", {"skill": "demo:tidy"}), ToolUse("Read", {"file_path": f"{folder}/read.md"})]
        return Reply(calls[request.turn] if request.turn < 2 else "ok")

    api.script = script
    files = {f"skills/tidy/{name}.md": "Text." for name in ("read", "unread", "README")}
    evalgate.write(case(allowed_tools=["Skill", "Read"]), skill("idle", "Idle."), files)
    evalgate.write({"hooks/hooks.json": {"hooks": {"PreToolUse": HOOKS}}, "evals/evalgate.yaml": "coverage: all"})
    for flags in ((), (), ("--cache", "off")):
        ran = evalgate.run(*flags)
        document = read_document(ran.folder / "aggregate-result.json")
        assert {part.id: part.cases for part in document.coverage.parts} == {
            "skill demo:idle": 0,
            "skill demo:tidy": 1,
            "reference demo:skills/tidy/read.md": 1,
            "reference demo:skills/tidy/unread.md": 0,
            "hook demo:PreToolUse:Read|Glob": 1,
            "hook demo:PreToolUse:Bash": 0,
        }, ran
        assert ran.code == 1
