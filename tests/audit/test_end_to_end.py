"""`evalgate audit` and `evalgate answer`, with the real Claude Code."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import yaml

from evalgate.scripted import Reply, ToolUse
from evalgate.scripted.script import loaded_skill, offered_skills, verdict
from tests.support import JUDGED, case, hook, skill, write_files

WEEKLY = Path(__file__).parents[2] / "examples/workflows/evalgate-weekly.yml"
BODY = "## Rule\n\nAlways say ok.\n\n## <b>Filler</b>\n\nNothing depends on this."


def command(evalgate, *words, **variables):
    argv, environment = [sys.executable, "-m", "evalgate", *map(str, words)], evalgate.environment | variables
    done = subprocess.run(argv, cwd=evalgate.plugin, env=environment, capture_output=True, text=True, timeout=300)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def snapshot(folder, pattern="**/*"):
    return {path: path.read_bytes() for path in folder.glob(pattern) if path.is_file()}


def script(request):
    if not request.is_agent:
        return verdict(request, "splendid" in request.text or "sonnet" in request.model, "So it seems.")
    if request.turn == 0 and "tidy" in offered_skills(request).get("demo:tidy", ""):
        return Reply(ToolUse("Skill", {"skill": "demo:tidy"}))
    return Reply("ok" if "Always say ok" in (loaded_skill(request) or "") else "no")


def statuses(audit):
    return {(one["file"].split("/")[1], one["section"]): (one["status"], one["caught"]) for one in audit["mutants"]}


def test_mutants_are_decided_under_the_cap_and_leave_the_plugin_and_its_recordings_alone(evalgate, api, tmp_path):
    api.script = script
    evalgate.write(case(runs=3, allowed_tools=["Skill"]), skill("tidy", BODY), skill("idle", "Never loaded."))
    evalgate.write({"skills/tidy/unread.md": "Unread."}, hook("true", "UserPromptSubmit"))
    evalgate.write({"evals/routing.yaml": "queries: [{prompt: Tidy up., skill: tidy}]"})
    assert evalgate.run().code == 0
    before, paid = (snapshot(evalgate.plugin), snapshot(evalgate.cache, "??/*")), api.bill

    estimate = command(evalgate, "audit", "--mutants", "--dry-run").stdout
    assert "7 mutants, of which 3 reach no case" in estimate
    capped = command(evalgate, "audit", "--mutants", "--json", "--max-cost-usd", "0")
    assert (capped.returncode, api.bill) == (2, paid)
    assert statuses(json.loads(capped.stdout))["tidy", "<b>Filler</b>"] == ("undecided", None)

    [job] = yaml.safe_load(WEEKLY.read_text())["jobs"].values()
    [line] = (step["run"] for step in job["steps"] if step.get("run", "").startswith("evalgate audit"))
    summary = tmp_path / "summary.md"
    done = command(evalgate, *shlex.split(line.replace("$RUNNER_TEMP", str(tmp_path)))[1:], GITHUB_STEP_SUMMARY=summary)
    assert done.returncode == 0, done
    audit = json.loads((tmp_path / "audit/audit.json").read_text())
    assert statuses(audit) == {
        ("tidy", "Rule"): ("caught", True),
        ("tidy", "<b>Filler</b>"): ("survived", False),
        ("tidy", "description"): ("caught", True),
        ("tidy", None): ("uncovered", False),
        ("idle", ""): ("uncovered", False),
        ("idle", "description"): ("uncovered", False),
        ("hooks.json", "UserPromptSubmit"): ("survived", False),
    }
    assert [one["caughtBy"] for one in audit["mutants"] if one["caught"]] == ["one", "routing: Tidy up."]
    assert [part["name"] for part in audit["uncovered"]] == ["demo:idle", "demo:skills/tidy/unread.md"]
    assert round(audit["costUsd"], 6) == round(api.bill - paid, 6)
    assert "skills/tidy/SKILL.md:9: Without the section `<b>Filler</b>` (11 tokens on each load)" in done.stdout
    for text in (summary.read_text(), (tmp_path / "audit/audit.html").read_text()):
        assert "Filler" in text
        assert "<b>Filler" not in text
    assert (snapshot(evalgate.plugin), snapshot(evalgate.cache, "??/*")) == before

    other = tmp_path / "other"
    subprocess.run(["cp", "-r", evalgate.plugin, other], check=True)
    (other / "skills/tidy/SKILL.md").write_text(*skill("tidy", BODY.replace("Always", "Never")).values())
    changed = json.loads(command(evalgate, "audit", "--mutants", "--against", other, "--json").stdout)
    assert (statuses(changed), changed["costUsd"]) == ({("tidy", "Rule"): ("caught", True)}, 0)


def test_an_answer_is_kept_from_a_run_and_put_to_several_judges(evalgate, api):
    api.script = script
    evalgate.write(case("one", JUDGED), {"evals/one/graders/judged.answers/pass/good.md": "It is splendid.\n"})
    command(evalgate, "run")
    assert command(evalgate, "answer", "one", "judged", "fail").returncode == 0
    [kept] = evalgate.plugin.glob("evals/one/graders/judged.answers/fail/*")
    assert kept.read_text() == "no\n"
    assert "already one that must fail" in command(evalgate, "answer", "one", "judged", "pass").stderr

    paid = api.bill
    done = command(evalgate, "audit", "--json", "--judges", "claude-haiku-4-5", "claude-sonnet-5")
    haiku, sonnet = json.loads(done.stdout)["knownAnswers"]
    assert [(one["answers"], one["agreed"], one["split"]) for one in (haiku, sonnet)] == [(2, 2, 0), (2, 1, 0)]
    [wrong] = sonnet["disagreements"]
    assert (wrong["expected"], "So it seems." in wrong["reason"]) == ("fail", True)
    assert round(haiku["costUsd"] + sonnet["costUsd"], 6) == round(api.bill - paid, 6) > 0


def test_a_projects_instructions_and_hooks_are_mutated_too(evalgate, api):
    api.script = lambda request: Reply("ok" if "Always say ok" in request.text else "no")
    project, settings = evalgate.plugin.with_name("project"), hook("true", "UserPromptSubmit")["hooks/hooks.json"]
    write_files(project, {"CLAUDE.md": BODY, ".claude/settings.json": settings} | case(runs=3))
    write_files(project / ".claude", skill("idle", "Never loaded."))
    done = command(evalgate, "audit", project, "--mutants", "--json")
    assert [(one["file"], one["section"], one["status"]) for one in json.loads(done.stdout)["mutants"]] == [
        ("CLAUDE.md", "Rule", "caught"),
        ("CLAUDE.md", "<b>Filler</b>", "survived"),
        (".claude/skills/idle/SKILL.md", "", "uncovered"),
        (".claude/skills/idle/SKILL.md", "description", "uncovered"),
        (".claude/settings.json", "UserPromptSubmit", "survived"),
    ], done
