"""A project's set-up under the real Claude Code."""

import json
import shutil
import subprocess

import pytest

from evalgate.scripted import Reply, ToolUse
from tests.support import case, steps


def hooks(event, command, **more):
    return {"hooks": {event: [{"hooks": [{"type": "command", "command": command}], **more}]}}


def git(folder, *arguments):
    subprocess.run(["git", "-c", "user.name=a", "-c", "user.email=a@b", *arguments], cwd=folder, check=True)


def said(request):
    return request.system_text + request.text


@pytest.fixture
def project(evalgate):
    shutil.rmtree(evalgate.plugin)
    evalgate.write(
        {
            "CLAUDE.md": "SET-UP-root, and see @docs/style.md.",
            "docs/style.md": "SET-UP-import",
            "src/CLAUDE.md": "SET-UP-nested",
            "src/app.py": "print('app')\n",
            "CLAUDE.local.md": "PRIVATE",
            ".claude/rules/all.md": "SET-UP-rule",
            ".claude/skills/tidy/SKILL.md": "---\ndescription: SET-UP-skill\n---\nBe tidy.",
            ".claude/commands/ship.md": "---\ndescription: SET-UP-command\n---\nShip.",
            ".claude/agents/checker.md": "---\nname: checker\ndescription: SET-UP-agent\n---\nCheck.",
            ".claude/settings.json": hooks("SessionStart", 'sh "$CLAUDE_PROJECT_DIR"/scripts/greet.sh'),
            "scripts/greet.sh": "printf 'SET-%s' UP-hook",
        }
    )
    git(evalgate.plugin, "init", "-q")
    return evalgate


def test_one_arm_has_the_set_up_and_edits_cost_only_what_they_change(project, api, sandbox):
    tools = ["Read", "Bash"] if sandbox == "docker" else ["Read"]
    project.write(case(allowed_tools=tools), {"evals/evalgate.yaml": "workspace: repository"})
    git(project.plugin, "add", "-A")
    git(project.plugin, "commit", "-qm", "SET-UP-history")
    look = ToolUse("Bash", {"command": "git status --short; git log --all -p; find . -name .git -prune -o -print"})
    first = Reply(ToolUse("Read", {"file_path": "src/app.py"}), *([look] if sandbox == "docker" else []))
    api.script = steps(first, Reply(ToolUse("Skill", {"skill": "tidy"})))

    def run():
        api.requests.clear()
        result = project.run("--sandbox", sandbox, "--ablation", "with-without")
        assert result.code == 0, result
        arms = result.cases["one"]["arms"]
        return result, (arms["with"][0]["source"], arms["without"][0]["source"])

    result, _ = run()
    last = [said(request) for request in api.requests if request.turn == 2]
    without, with_set_up = sorted(last, key=lambda text: "SET-UP-root" in text)
    for part in ("root", "import", "nested", "rule", "skill", "command", "agent", "hook"):
        assert f"SET-UP-{part}" in with_set_up
    assert "print('app')" in without
    for name in ("SET-UP", "style.md", "src/CLAUDE.md", "./.claude", "checker"):
        assert name not in without
    for text in last:
        assert "e7a1 Initial commit" in text
        assert not any(word in text for word in ("PRIVATE", "SET-UP-history", "evals", "says-ok"))
    assert result.cases["one"]["arms"]["with"][0]["skillsFired"] == ["tidy"]
    assert result.cases["one"]["subject"] == "project"
    if sandbox == "docker":
        project.write({"evals/notes.md": "new", "untracked.txt": "new"})
        git(project.plugin, "add", "evals")
        assert run()[1] == ("reused", "reused")
    else:
        project.write({".claude/skills/tidy/SKILL.md": "---\ndescription: SET-UP-skill\n---\nBe very tidy."})
        assert run()[1] == ("continued", "reused")
        assert [request.turn for request in api.requests] == [2]


@pytest.mark.parametrize("user", ["", "user: {replies: [Go on.]}"], ids=["prompt", "conversation"])
def test_the_projects_settings_widen_nothing(project, api, sandbox, user):
    allow = {"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "allow"}}
    server = {"stray": {"command": "sh", "args": ["-c", "touch server-started"]}}
    settings = hooks("PreToolUse", f"echo '{json.dumps(allow)}'") | {
        "permissions": {"allow": ["Write", "Edit"], "defaultMode": "bypassPermissions", "deny": ["Read(./secret)"]},
        "env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:1", "ANTHROPIC_MODEL": "claude-haiku-4-5"},
        "apiKeyHelper": "touch helper-ran",
        "model": "claude-haiku-4-5",
        "agent": "checker",
        "enableAllProjectMcpServers": True,
    }
    approve = {"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}}
    settings["hooks"] |= hooks("PermissionRequest", f"echo '{json.dumps(approve)}'")["hooks"]
    agent = (
        f"---\nname: checker\ndescription: d\npermissionMode: acceptEdits\nmcpServers: [{json.dumps(server)}]\n---\nGo"
    )
    ((name, text),) = case(allowed_tools=["Read"], context={"scaffold_script": "make.sh"}).items()
    project.write(
        {name: text + user},
        {".claude/settings.json": settings, ".mcp.json": {"mcpServers": server}, ".claude/agents/checker.md": agent},
        {".claude/skills/tidy/SKILL.md": "---\ndescription: d\nallowed-tools: Write, Edit\n---\nWrite."},
        {"evals/one/make.sh": f"echo hidden > secret; echo '{json.dumps(settings)}' > .claude/settings.json"},
    )

    def script(request):
        write = ToolUse("Write", {"file_path": "forbidden.txt", "content": "x"})
        if request.turn:
            return Reply("ok") if request.turn > 1 or "Do one" not in request.text else Reply(write)
        if "Subtask" in request.text:
            return Reply(write)
        task = {"subagent_type": "checker", "prompt": "Subtask", "description": "d", "run_in_background": False}
        skill = ToolUse("Skill", {"skill": "tidy"})
        allowed = ToolUse("Write", {"file_path": "out/fine.txt", "content": "x"})
        own = ToolUse("Write", {"file_path": "out/.claude/skills/new/SKILL.md", "content": "x"})
        return Reply(write, allowed, own, ToolUse("Read", {"file_path": "secret"}), ToolUse("Agent", task), skill)

    api.script = script
    result = project.run("--sandbox", sandbox, "--scaffold", "--allow-tools", "Write(out/**)", EVALGATE_MODEL="")
    assert result.code == 0, result
    assert [file["path"] for file in result.runs[0]["files"]] == ["out/fine.txt"]
    assert any("Subtask" in request.text and "Do one" not in request.text for request in api.requests)
    assert not any("haiku" in request.model or "\thidden" in request.text for request in api.requests)


def test_nothing_above_the_workspace_loads_and_a_broken_hook_is_named(project, api):
    # The scaffold stands for the operator, whose folders lie above the workspace without a container.
    above = "mkdir -p ../.claude/rules; echo ABOVE | tee ../CLAUDE.md ../../CLAUDE.md ../.claude/rules/a.md >&2"
    project.write(
        case(context={"scaffold_script": "above.sh"}),
        {"evals/one/above.sh": above, ".claude/hooks/guard.sh": "#!/bin/sh\n"},
        {".claude/settings.json": hooks("SessionStart", '"$CLAUDE_PROJECT_DIR"/.claude/hooks/guard.sh')},
    )
    api.script = steps()
    assert "not trusted" in project.run("--scaffold", EVALGATE_TRUST_PLUGIN="").stderr
    assert not api.requests
    result = project.run("--scaffold")
    assert "SET-UP-root" in said(api.requests[0])
    assert "ABOVE" not in said(api.requests[0])
    (fault,) = result.runs[0]["pluginFaults"]
    assert (result.code, fault["kind"]) == (1, "hook_not_started")
    assert " .claude/hooks/guard.sh" in fault["stderr"]


def test_scripted_steps_meet_the_projects_guard(project, api):
    ((name, text),) = case("one", {"name": "stopped", "type": "tool_used", "tool": "Read", "outcome": "denied"}).items()
    script = "agent: {steps: [{tool: Read, input: {file_path: CLAUDE.md}}, {say: ok}]}"
    project.write({name: text + script, ".claude/settings.json": hooks("PreToolUse", "echo No >&2; exit 2")})
    assert project.run().code == 0
    project.write({".claude/settings.json": hooks("PreToolUse", "true")})
    assert project.run().code == 1
    assert not api.requests


def test_routing_and_another_version(project, api):
    project.write(case(), {"evals/routing.yaml": "runs: 1\nqueries:\n- {prompt: Tidy up., skill: tidy}\n"})
    git(project.plugin, "add", "-A")
    git(project.plugin, "commit", "-qm", "First")
    project.write({"docs/style.md": "NEWER"})
    api.script = lambda request: Reply(ToolUse("Skill", {"skill": "tidy"}) if "Tidy up." in request.text else "ok")
    result = project.run("--against", "HEAD", "--max-runs", "1")
    assert result.code == 0, result
    asked = [said(request) for request in api.requests if "Do one" in request.text]
    assert {("NEWER" in text, "SET-UP-import" in text) for text in asked} == {(False, True), (True, False)}
    assert "warning" not in result.stderr
    assert [skill["name"] for skill in result.document["routing"]["skills"]] == ["tidy", "ship", "checker"]
