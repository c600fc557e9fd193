"""A run that evalgate ends early scores what `claude plugin eval` gives the whole run."""

from evalgate.scripted import Reply, ToolUse
from tests.parity.programs import both
from tests.parity.situations import case_yaml, regex, used
from tests.support import steps

GLOB = Reply(ToolUse("Glob", {"pattern": "*"}))
AT_SECOND_TURN = {
    "fired": used("Skill"),
    "no-search": used("Glob", min=0, max=0),
    "order": {"type": "tool_order", "before": "Glob", "after": "Skill"},
    "body": regex("SKILL-BODY", "trace", weight=2),
}
SUITE = {
    **case_yaml("early", "Greet.", AT_SECOND_TURN, max_turns=3),
    **case_yaml("whole", "Greet.", {"fired": used("Skill"), "late": used("Glob", max=1)}),
}


def test_both_programs_give_the_same_scores(tmp_path):
    script = steps(Reply(ToolUse("Skill", {"skill": "p:greet"})), GLOB, GLOB, GLOB)
    peer, ours = both(tmp_path, SUITE, script, "--ablation", "none")
    assert [[one.run(name)["score"] for name in ("early", "whole")] for one in (peer, ours)] == [[0.6, 0.5]] * 2
    assert (len(peer.requests), len(ours.requests)) == (3 + 5, 2 + 3)
