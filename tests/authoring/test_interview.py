import json
import os
import pty
import select
import shutil
import signal
import subprocess
import sys
import threading

import pytest

from evalgate.sandbox.claude import find_claude
from evalgate.scripted import Fault, Reply, ToolUse
from tests.authoring.model import is_proposer, journey, proposals, proposing
from tests.authoring.support import git_init, loaded, routed, snapshot
from tests.support import PASS, case, skill

INIT = [sys.executable, "-m", "evalgate", "init"]
PROPOSED = ["tidy-near-miss", "tidy-request-1", "tidy-request-2"]


def questions(api):
    return [json.loads(request.prompt) for request in api.requests if is_proposer(request)]


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def converse(evalgate, answers, **variables):
    """Runs `init` on a real terminal, and types each answer once its question has appeared."""
    ours, theirs = pty.openpty()
    environment = evalgate.environment | variables
    process = subprocess.Popen(INIT, cwd=evalgate.plugin, env=environment, stdin=theirs, stdout=theirs, stderr=theirs)
    os.close(theirs)
    screen, seen, answers = b"", 0, list(answers)
    try:
        while select.select([ours], [], [], 300)[0] and (printed := _read(ours)):
            screen += printed
            if answers and answers[0][0].encode() in screen[seen:]:
                seen = len(screen)
                os.write(ours, answers.pop(0)[1].encode())
        assert not answers, screen.decode()
        return process.wait(60), screen.decode()
    finally:
        process.kill()
        os.close(ours)


def _read(terminal):
    try:
        return os.read(terminal, 65536)
    except OSError:
        return b""


def test_an_author_is_interviewed_and_the_first_run_is_free(evalgate, api):
    api.script = journey
    git_init(evalgate.plugin)
    shutil.rmtree(evalgate.plugin / ".claude-plugin")
    del evalgate.environment["EVALGATE_ABLATION"]
    answers = [
        ("Trust it? [y/N]", "y\n"),
        ("leave it to the model.\r\n>", "It is très tidy.\n"),
        *(("Keep it? [Y/n]", answer) for answer in ("\n", "what\n", "Y\n", "no\n")),
        ("Keep these queries? [Y/n]", "\n"),
        (".gitignore? [Y/n]", "y\n"),
        ("pull requests? [Y/n]", "n\n"),
    ]
    code, screen = converse(evalgate, answers, EVALGATE_TRUST_PLUGIN="")
    assert (code, list(loaded(evalgate.plugin))) == (0, PROPOSED[:2]), screen
    assert [asked["good_result"] for asked in questions(api)] == ["It is très tidy."]
    assert "Score 1.00 with the plugin, 0.00 without: Δ +1.00" in screen
    assert routed(evalgate.plugin) == {"A query. Use for tidy.": (("plugin:tidy",), ()), "A near miss: no.": ((), ())}
    assert "2 of 2 routing queries passed" in screen
    assert f"Spent ${api.bill:.2f}" in screen
    assert ((evalgate.plugin / ".gitignore").exists(), (evalgate.plugin / ".github").exists()) == (True, False)
    assert not (evalgate.plugin / "evals/results/drafts").exists()

    api.reset()
    result = evalgate.run("--runs", "1")
    assert (result.code, api.requests) == (0, []), result


def test_an_interrupt_keeps_the_proposals_out_of_the_suite_and_the_next_init_takes_them_up(evalgate, init, api):
    trying = threading.Event()

    def stalling(request):
        if is_proposer(request):
            return journey(request)
        trying.set()
        return Reply("Wait.", delay=300)

    api.script = stalling
    process = subprocess.Popen([*INIT, "--yes", "-j", "1"], env=evalgate.environment, stderr=subprocess.PIPE, text=True)
    try:
        assert trying.wait(300)
        process.send_signal(signal.SIGTERM)
        assert "3 proposed cases kept" in process.communicate(timeout=60)[1]
    finally:
        process.kill()
    assert (process.returncode, names_in(evalgate.plugin / "evals")) == (143, ["results"])

    api.script = journey
    evalgate.write(mine := case("tidy-near-miss"))
    result = init("--yes")
    assert (result.code, len(questions(api))) == (0, 1), result
    assert list(loaded(evalgate.plugin)) == [PROPOSED[0], "tidy-near-miss-2", *PROPOSED[1:]]
    assert snapshot(evalgate.plugin / "evals/tidy-near-miss") == {"case.yaml": next(iter(mine.values())).encode()}

    api.reset()
    assert "Every skill has a case" in init("--yes").stdout
    assert not api.requests


def test_unusable_cases_are_asked_for_again_and_one_cap_covers_it_all(init, evalgate, api):
    def careless(request):
        if not is_proposer(request):
            return Reply("An endless answer. " * 20_000)
        asked = json.loads(request.prompt)
        cases = proposals(asked)
        if not asked["faults"]:
            cases[0]["graders"][0]["pattern"] = "(?i)tidy"
        return Reply(*proposing(*cases).blocks, hidden_tokens=1500)

    api.script = careless
    result = init("--yes", "--max-cost-usd", "0.30", "--model", "claude-opus-5")
    _, again = questions(api)
    assert "not a JavaScript regex" in again["faults"][0]
    assert again["wanted"] == {"should_trigger": 1, "should_not_trigger": 0}
    assert 0.2 < api.bill <= 0.35
    assert (result.code, len(loaded(evalgate.plugin))) == (2, 3), result
    assert "Not tried" in result.stdout


def test_a_failing_provider_loses_no_proposal(init, evalgate, api):
    evalgate.write(skill("sing", "Sing."))
    api.script = lambda request: Fault(402) if '"name": "sing"' in request.prompt else journey(request)
    result = init("--yes")
    assert result.code == 2, result
    assert names_in(evalgate.plugin / "evals/results/drafts") == PROPOSED


@pytest.mark.parametrize(
    ("unset", "files", "flags", "said"),
    [
        ("", {}, [], "there is no terminal. Add --yes"),
        ("ANTHROPIC_API_KEY", {}, ["--yes"], "There is no credential"),
        ("EVALGATE_TRUST_PLUGIN", {}, ["--yes"], "is not trusted"),
        ("", {".claude-plugin/plugin.json": "{"}, ["--yes"], "not valid JSON"),
        ("", {"empty/a.txt": ""}, ["empty", "--yes", "--skill", "tidi"], "Did you mean `tidy`"),
        ("", {"../none/a.txt": ""}, ["../none", "--yes"], "There is no skill"),
        ("", {"../shop/.claude-plugin/marketplace.json": {}}, ["../shop", "--yes"], "is a marketplace"),
        ("", {}, ["--yes", "--max-cost-usd", "0"], "costs money"),
    ],
)
def test_what_can_be_known_for_free_is_said_first(init, evalgate, api, monkeypatch, unset, files, flags, said):
    monkeypatch.delenv(unset or "UNSET", raising=False)
    evalgate.write(files)
    result = init(*flags)
    assert (result.code, api.requests, (evalgate.plugin / "evals").exists()) == (1, [], False)
    assert said in result.stderr


def test_a_converted_case_finds_its_files_in_both_programs(init, evalgate, api):
    def reading(request):
        if not request.is_agent:
            return Reply(PASS if "MESSY" in request.text else "VERDICT: FAIL")
        calls = [ToolUse("Skill", {"skill": "demo:tidy"}), ToolUse("Read", {"file_path": "data/a b.txt"})]
        return Reply(*calls) if request.turn == 0 else Reply(request.tool_results[-1])

    api.script = reading
    entry = {"prompt": "Tidy it.", "expected_output": "a ---- b", "expectations": ["Reads"], "files": ["data/a b.txt"]}
    evalgate.write({"skills/tidy/evals/evals.json": [entry], "skills/tidy/data/a b.txt": "MESSY"})
    init("--from", "skills/tidy/evals/evals.json")
    flags = ["--scaffold", "--runs", "1", "--ablation", "none"]
    ours = evalgate.run(*flags).document
    evalgate.home.mkdir(exist_ok=True)
    argv = [find_claude(None), "plugin", "eval", ".", *flags, "--trust-plugin", "--no-publish", "--json"]
    quiet = evalgate.environment | {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    theirs = json.loads(subprocess.run(argv, env=quiet, stdin=subprocess.DEVNULL, capture_output=True).stdout)
    for (converted,) in (ours["cases"], theirs["cases"]):
        verdicts = {grader["name"]: grader["passed"] for grader in converted["arms"]["with"][0]["graders"]}
        assert (converted["promptMarkdown"], verdicts) == (
            "Tidy it.\n\nInput files: data/a b.txt",
            {"1-reads": True, "skill-fired": True},
        )
