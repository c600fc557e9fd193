"""`init --from SESSION.jsonl`."""

import json
import os
import subprocess

import pytest

from evalgate.authoring.scrubbing import Scrubber
from evalgate.cli.main import main
from evalgate.config import Settings
from evalgate.sandbox.claude import find_claude
from evalgate.scripted import Reply, Thinking, ToolUse
from evalgate.suite.loader import load_suite
from tests.cli.pseudo_terminal import Terminal
from tests.support import API_KEY, PASS, skill, write_files

TOKEN = "ghp_" + "A1b2" * 9


@pytest.mark.parametrize(
    ("said", "left"),
    [
        (f"use {TOKEN}.", "use [redacted]."),
        ("postgres://app:p4ss@db/x", "postgres://app:[redacted]@db/x"),
        ('{"api_key": "plain words"}', '{"api_key": "[redacted]"}'),
        ("DB_PASSWORD=hunter\nA=1", "DB_PASSWORD=[redacted]\nA=1"),
        ("my password is Tr0ub4dor, so type Tr0ub4dor", "my password is [redacted], so type [redacted]"),
        ("-----BEGIN RSA PRIVATE KEY-----\nabc\n-----END RSA PRIVATE KEY----- ok", "[redacted] ok"),
        ("Authorization: Bearer abcdefghijklmnop", "Authorization: Bearer [redacted]"),
        ('DB_PASS="two words"\nSTRIPE_KEY=abcd', 'DB_PASS="[redacted]"\nSTRIPE_KEY=[redacted]'),
        ("SECRET_KEY_BASE=abcd MYSQL_PWD=efgh", "SECRET_KEY_BASE=[redacted] MYSQL_PWD=[redacted]"),
        ("mysql -uroot -pHunter db; curl -s -u jo:pw x", "mysql -uroot -p[redacted] db; curl -s -u jo:[redacted] x"),
        ("-H 'Cookie: session=abc; b=c' x", "-H 'Cookie: [redacted]' x"),
        ("MAX_TOKENS=4096 TOKEN_FILE=a.txt SSH_KEY_PATH=a/b.pub; mkdir -pv a; mysql -p db; curl -u a:$B", None),
        ("from-the-environment", "[redacted]"),
        ({"password": "abc"}, {"password": "[redacted]"}),
        ("/Users/ann/app/a.py /Users/ann/app2 /home/bo/.ssh C:\\Users\\cy\\x", "./a.py ~/app2 ~/.ssh ~\\x"),
        ("~/.claude/projects/-Users-ann-app/a", "~/.claude/projects/project/a"),
        ("token = next_token2(text); TOKEN=$OTHER; task-list-of-many-things; a.org/home/page", None),
    ],
)
def test_secrets_and_homes_are_removed_and_code_is_not(said, left):
    assert Scrubber(said, "/Users/ann/app", {"MY_TOKEN": "from-the-environment"}).scrub(said) == (left or said)


@pytest.mark.parametrize("home", ["/Users/Jo Doe", "C:\\Users\\Jo Doe"])
def test_a_home_with_a_space_leaves_no_part_of_its_name(home):
    said = f"{home}/notes and {home.replace(' ', '%20')}/a"
    assert Scrubber(said, f"{home}/app", {}).scrub(said) == "~/notes and ~/a"


@pytest.fixture
def init(tmp_path, monkeypatch, capsys):
    write_files(tmp_path, {".claude-plugin/plugin.json": {"name": "demo"}} | skill("tidy", "Be tidy."))
    monkeypatch.chdir(tmp_path)

    def entry(name, parent, kind, content, **more):
        return {"uuid": name, "parentUuid": parent, "type": kind, "message": {"role": kind, "content": content}} | more

    entries = [
        entry("1", None, "user", "<command-name>/model</command-name>"),
        entry("2", "1", "user", "<local-command-stdout>Set</local-command-stdout>"),
        entry("3", "2", "user", "<command-name>/demo:tidy</command-name>\n<command-args>all</command-args>"),
        entry("4", "3", "user", "The old skill.", isMeta=True),
        entry("5", "4", "assistant", [{"type": "text", "text": "Tidied."}]),
        entry("6", "5", "user", "Rewound."),
        entry("7", "5", "user", "<system-reminder>Own notes.</system-reminder>Now test it."),
        entry("8", None, "user", "For a subagent.", isSidechain=True),
    ]
    (tmp_path / "s.jsonl").write_text("\ufeff" + "\r\n".join(map(json.dumps, entries)) + '\n{"uuid": "9", "ty')
    return lambda *flags: (main(["init", "--from", "s.jsonl", *flags]), "".join(capsys.readouterr()))


def test_it_keeps_only_what_was_said_on_the_last_branch(init):
    code, said = init("--yes", "--skill", "tidy")
    [case] = load_suite(Settings()).cases
    history = [json.loads(line)["message"]["content"][0]["text"] for line in case.history_file.read_text().splitlines()]
    assert (code, case.prompt, history) == (0, "Now test it.", ["/demo:tidy all", "Tidied."])
    assert [grader.name for grader in case.graders] == ["goal", "skill-fired"]
    assert "User: /demo:tidy all\n    Claude: Tidied." in said


def test_it_writes_nothing_unasked_or_for_a_prompt_that_is_not_there(init, tmp_path):
    assert init()[0] == 1 and "the session has 2 prompts" in init("--at", "3", "--yes")[1]
    assert not (tmp_path / "evals").exists()


def test_a_real_session_becomes_a_case_that_goes_on_from_its_prompt(evalgate, api, tmp_path):
    project, requests = tmp_path / "home/app", []
    write_files(project, {"a.txt": "old\n", "b.txt": "other\n", ".env": "DB_PASSWORD=correct-horse\n"})
    reads = [ToolUse("Read", {"file_path": str(project / name)}) for name in ("a.txt", "b.txt", ".env")]
    edit = ToolUse("Edit", {"file_path": str(project / "a.txt"), "old_string": "old", "new_string": "wrong"})
    replies = [Reply(Thinking("Hm."), *reads), Reply("Read them."), Reply(edit), Reply("Edited.")]
    api.script = lambda request: replies[request.turn] if request.is_agent else Reply("A title")
    own = {"PATH": os.environ["PATH"], "HOME": str(evalgate.home), "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    own |= {"ANTHROPIC_API_KEY": API_KEY, "ANTHROPIC_BASE_URL": api.url}
    for words in ([f"Look around with {TOKEN}"], ["Update the file", "--continue"]):
        argv = [find_claude(None), "-p", *words, "--permission-mode", "acceptEdits"]
        subprocess.run(argv, cwd=project, env=own, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    [session] = evalgate.home.glob(".claude/projects/*/*.jsonl")

    with Terminal(["init", "--from", session], evalgate.environment, evalgate.plugin) as terminal:
        for question, answer in (("go wrong?", "2"), ("have done?", "It writes new."), ("[Y/n]", "y")):
            terminal.wait_for(question)
            assert not (evalgate.plugin / "evals").exists()
            terminal.type(f"{answer}\r")
        assert terminal.finish() == 0
    folder = evalgate.plugin / "evals/update-the-file"
    assert {file.name: file.read_text() for file in (folder / "files").iterdir()} == {
        "a.txt": "old\n",
        "b.txt": "other\n",
    }
    written = "".join(file.read_text() for file in folder.rglob("*") if file.is_file()) + terminal.printed.decode()
    assert not [private for private in (TOKEN, "correct-horse", str(evalgate.home)) if private in written]

    api.script = lambda request: requests.append(request) or Reply("ok" if request.is_agent else PASS)
    assert evalgate.run("--scaffold", "--runs", "1", "--allow-tools", "Edit").code == 0
    sent = next(request for request in requests if request.is_agent)
    assert sent.turn == 2 and all(text in sent.text for text in ("Look around with [redacted]", "other", "Update the"))
