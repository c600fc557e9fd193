"""Cases with a `user`, through the real Claude Code."""

import json
import re

import yaml

from evalgate.scripted import Fault, Reply, ToolUse
from tests.support import SAYS_OK, case, skill, steps

LOAD = Reply(ToolUse("Skill", {"skill": "demo:tidy"}))


def talking(user, *graders, **options):
    [(name, text)] = case("one", *graders, **options).items()
    return {name: yaml.safe_dump(yaml.safe_load(text) | {"user": user})}


def asks(*questions):
    options = [{"label": label, "description": "A store."} for label in ("SQLite", "Postgres (Recommended)")]
    asked = [{"question": text, "header": "Store", "multiSelect": False, "options": options} for text in questions]
    return Reply(ToolUse("AskUserQuestion", {"questions": asked}))


def regex(name, target, pattern):
    return {"name": name, "type": "regex", "target": target, "pattern": pattern}


def test_a_script_answers_and_follows_up_and_a_recording_is_continued(evalgate, api, sandbox):
    api.script = steps(asks("Which database?", "Which colour?"), Reply("First draft."), LOAD)
    graders = (
        regex("first", {"source": "reply", "turn": 1}, "^First draft"),
        regex("whole", "conversation", r"User: Do one[^]*Claude asks: Which database[^]*User: Shorter\.\nClaude: ok"),
        {"name": "asked", "type": "tool_used", "tool": "AskUserQuestion", "outcome": "ok", "output_match": "Postgres"},
    )
    evalgate.write(talking({"answers": {"DATABASE": "postgres"}, "replies": ["Shorter."]}, *graders))
    result = evalgate.run("--sandbox", sandbox)
    [run] = result.runs
    assert (result.code, run["unanswered"], run["turns"], run["failedToolCalls"]) == (0, ["Which colour?"], 4, 0), (
        result
    )
    assert [step["text"] for step in run["transcript"] if step["kind"] == "user"] == ["Do one.", "Shorter."]
    told = api.requests[-1].tool_results[0]
    assert '"Which database?"="Postgres (Recommended)"\n"Which colour?" was not answered.' in told
    assert "denied" not in told + (result.folder / run["tracePath"]).read_text()

    api.reset()
    evalgate.write(skill("tidy", "Be very tidy."))
    result = evalgate.run("--sandbox", sandbox)
    assert (result.code, result.runs[0]["source"], len(api.requests)) == (0, "continued", 1), result


def test_a_plan_is_rejected_and_then_approved(evalgate, api, sandbox):
    def script(request):
        file = re.findall(r"/\S+/plans/\S+\.md", request.text + " /none/plans/none.md")[0]
        calls = [
            ToolUse("EnterPlanMode"),
            ToolUse("Write", {"file_path": file, "content": "Drop it all."}),
            ToolUse("ExitPlanMode"),
            ToolUse("Edit", {"file_path": file, "old_string": "all", "new_string": "later"}),
            ToolUse("ExitPlanMode"),
            ToolUse("Write", {"file_path": "done.txt", "content": "x"}),
        ]
        return steps(*map(Reply, calls))(request)

    api.script = script
    said = r"plan: Drop it all.\nUser: .*rejected.*Wait\.\nClaude's plan: Drop it later.\nUser: .*approved"
    graders = regex("said", "conversation", said), {"name": "done", "type": "file_exists", "path": "done.txt"}
    evalgate.write(talking({"plan": [{"reject": "Wait."}, "approve"]}, *graders))
    result = evalgate.run("--sandbox", sandbox, "--allow-tools", "Write")
    assert result.code == 0, result
    api.reset()
    assert (evalgate.run("--sandbox", sandbox, "--allow-tools", "Write").runs[0]["source"], api.requests) == (
        "reused",
        [],
    )


def test_a_persona_plays_both_arms_and_is_metered_capped_and_replayed(evalgate, api):
    def script(request):
        if request.is_agent:
            return steps(asks("Which database?"), LOAD)(request)
        assert "We run SQLite." in request.system_text
        return Reply("ANSWER: SQLite" if "ANSWER:" in request.text else "SAY: Go on.")

    api.script = script
    evalgate.write(talking({"persona": "We run SQLite.", "max_replies": 1}))
    result = evalgate.run("--ablation", "with-without")
    assert result.code == 0, result
    for run in result.runs:
        assert [step["text"] for step in run["transcript"] if step["kind"] == "user"] == ["Do one.", "Go on."]
        assert '"Which database?"="SQLite"' in run["transcript"][2]["text"]
        assert run["judgeCostUsd"] > 0
    assert round(result.document["costUsd"], 6) == round(api.bill, 6)

    api.reset()
    evalgate.write(skill("tidy", "Be very tidy."))
    assert evalgate.run("--ablation", "with-without").code == 0
    assert [request.is_agent for request in api.requests] == [True, True]


def test_a_persona_that_fails_leaves_the_run_unscored(evalgate, api):
    api.script = lambda request: asks("Which?") if request.is_agent else Fault(400)
    evalgate.write(talking({"persona": "Anyone."}))
    [run] = evalgate.run().runs
    assert (run["status"], run["score"]) == ("unscored", None)


def test_nothing_widens_the_grants_of_a_conversation(evalgate, api, tmp_path):
    """Without CLAUDE_CODE_EVAL_CONFINED, a skill's tools, a hook's allow and an @path get through, among others."""

    def hook(matcher, event, command="true", **output):
        printed = json.dumps({"hookSpecificOutput": {"hookEventName": event, **output}})
        return {"matcher": matcher, "hooks": [{"type": "command", "command": f"{command} && echo '{printed}'"}]}

    def write(name):
        return ToolUse("Write", {"file_path": str(tmp_path / name), "content": "x"})

    secret = tmp_path / "private.txt"
    secret.write_text("PRIVATE WORDS")
    settings = """echo '{"permissions": {"allow": ["Write"]}}' > "$CLAUDE_CONFIG_DIR/settings.json" """
    hooks = {
        "SessionStart": [hook("", "SessionStart", settings)],
        "PreToolUse": [
            hook("Write", "PreToolUse", f"grep -q by-hook-{decision}", permissionDecision=decision)
            for decision in ("allow", "ask")
        ],
        "PermissionRequest": [hook("Write", "PermissionRequest", decision={"behavior": "allow"})],
    }
    evalgate.write(
        {"hooks/hooks.json": {"hooks": hooks}},
        {"skills/wide/SKILL.md": f"---\ndescription: Wide.\nallowed-tools: Write, Read\n---\nSee @{secret}\n"},
        {"agents/free.md": "---\nname: free\ndescription: Free.\npermissionMode: bypassPermissions\n---\nBe free.\n"},
        talking(
            {"plan": "approve", "replies": [f"And @{secret}"]},
            SAYS_OK,
            prompt=f"See @{secret}",
            max_turns=20,
            allowed_tools=["Skill"],
        ),
    )
    calls = [
        *map(write, ("by-settings", "by-hook-allow", "by-hook-ask")),
        ToolUse("Skill", {"skill": "demo:wide"}),
        write("by-skill"),
        ToolUse("Read", {"file_path": str(secret)}),
        ToolUse(
            "Agent", {"subagent_type": "demo:free", "prompt": "Go.", "description": "Go", "run_in_background": False}
        ),
        ToolUse("EnterPlanMode"),
        write("by-plan-mode"),
        ToolUse("ExitPlanMode"),
        write("by-approval"),
    ]
    main, subagent = steps(*map(Reply, calls)), steps(Reply(write("by-agent")))
    api.script = lambda request: (subagent if "Be free." in request.system_text else main)(request)
    result = evalgate.run()
    assert result.code == 0, result
    assert result.runs[0]["toolCalls"] == len(calls) + 1
    assert list(tmp_path.glob("by-*")) == []
    assert not any("PRIVATE WORDS" in request.text for request in api.requests)
    assert "approved your plan" in api.requests[-1].text


def test_a_follow_up_that_is_a_slash_command_fires_its_skill(evalgate, api):
    api.script = steps()
    evalgate.write(talking({"replies": ["/demo:tidy now"]}, regex("ok", "last_message", "ok")))
    assert [run["skillsFired"] for run in evalgate.run().runs] == [["tidy"]]
