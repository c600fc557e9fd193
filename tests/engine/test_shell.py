"""Cases that use a shell, and graders that run code."""

import uuid

from evalgate.scripted import Reply, ToolUse
from tests.support import SAYS_OK, case, steps, write_files

REPOSITORY = "git init -q\necho 'def add(a, b): return a - b' > calc.py\ngit add .\ngit commit -qm start\n"


def bash(command):
    return Reply(ToolUse("Bash", {"command": command}))


def command(run, name="command", **more):
    return {"name": name, "type": "command", "run": run, **more}


def test_a_scaffolded_repository_is_edited_tested_and_committed_to(evalgate, api, sandbox, request):
    evalgate.write(
        case(
            "one",
            command('PYTHONPATH=. python3 "$EVAL_CASE_DIR/hidden.py"', "hidden"),
            command('test "$(git log -1 --format=%s%d)" = "mend (HEAD -> fix)" && grep -q Bash "$EVAL_TRACE"', "git"),
            command('test "$(cat "$EVAL_REPLY")" = ok', "reply"),
            {"name": "made", "type": "regex", "pattern": "^made$", "target": "files"},
            context={"scaffold_script": "setup.sh"},
            allowed_tools=["Bash"],
        ),
        {"evals/one/setup.sh": REPOSITORY, "evals/one/hidden.py": "import calc\nassert calc.add(1, 2) == 3\n"},
    )
    api.script = steps(bash("sed -i s/-/+/ calc.py && touch made && git checkout -qb fix && git commit -qam mend"))
    flags = ()
    if sandbox == "process":
        request.getfixturevalue("bubblewrap")
        flags = ("--scaffold", "--allow-tools", "Bash")
    result = evalgate.run("--sandbox", sandbox, *flags)
    assert (result.code, result.runs[0]["failedToolCalls"]) == (0, 0), api.requests[-1].tool_results


def test_a_hidden_test_exposes_a_false_claim(evalgate, api, docker_engine):
    graders = command('PYTHONPATH=. python3 "$EVAL_CASE_DIR/hidden.py"'), command("sleep 60", "slow", timeout_seconds=1)
    evalgate.write(
        case("one", *graders, context={"scaffold_script": "setup.sh"}, allowed_tools=["Bash"]),
        {
            "evals/one/setup.sh": REPOSITORY,
            "evals/one/hidden.py": "import calc\nassert calc.add(1, 2) == 3, 'wrong sum'\n",
        },
    )
    api.script = steps(bash("find / -name hidden.py 2>/dev/null | wc -l"), last="All tests pass.")
    result = evalgate.run("--sandbox", "docker")
    hidden, slow = result.runs[0]["graders"]
    assert (result.code, hidden["passed"], slow["passed"]) == (1, False, False)
    assert "wrong sum" in hidden["explanation"]
    assert api.requests[-1].tool_results[0].split()[0] == "0"


def test_failed_shell_calls_are_flagged_beside_a_perfect_score(evalgate, api, docker_engine):
    never = {"name": "never", "type": "tool_used", "tool": "Bash", "input_match": "git add -A", "min": 0, "max": 0}
    evalgate.write(case("one", never, allowed_tools=["Bash"]))
    api.script = steps(bash("git() { return 72; }; git status"))
    result = evalgate.run("--sandbox", "docker")
    assert result.code == 0
    assert "1 failed tool call" in result.stdout


def test_a_shell_sandbox_that_cannot_work_is_found_before_any_spend(evalgate, api, tmp_path):
    write_files(tmp_path / "bin", {"bwrap": "#!/bin/sh\necho cannot mount proc >&2; exit 1\n", "socat": "#!/bin/sh\n"})
    for stub in (tmp_path / "bin").iterdir():
        stub.chmod(0o755)
    evalgate.write(case())
    result = evalgate.run("--allow-tools", "Bash", PATH=f"{tmp_path}/bin:/usr/bin:/bin")
    assert (result.code, api.requests) == (1, [])
    assert "cannot mount proc" in result.stderr


def test_a_failed_scaffold_scores_zero_without_a_delta(evalgate, api):
    evalgate.write(case(context={"scaffold_script": "setup.sh"}), {"evals/one/setup.sh": "echo no disk >&2; exit 3"})
    result = evalgate.run("--scaffold", "--ablation", "with-without", "--report-only")
    assert (result.code, result.document["partial"], api.requests) == (1, False, [])
    assert [(run["score"], run["error"]) for run in result.runs] == [(0, "scaffold failed (exit 3): no disk")] * 2
    assert "delta" not in result.cases["one"]["aggregates"]


def test_dockerfile_lines_and_own_images_add_a_toolchain(evalgate, api, docker_engine, tmp_path):
    word = uuid.uuid4().hex
    (tmp_path / "lines").write_text(f"RUN echo {word} > /opt/tool\r\nENV TOOL=/opt/tool\r\n")
    evalgate.write(case("one", SAYS_OK, command(f'grep {word} "$TOOL"')))
    before = {image.id for image in docker_engine.images.list("evalgate-sandbox")}
    assert evalgate.run("--sandbox", "auto", "--dockerfile", tmp_path / "lines").code == 0
    images = docker_engine.images.list("evalgate-sandbox")
    (built,) = [image for image in images if image.id not in before and word in str(image.history())]
    try:
        assert evalgate.run("--sandbox", "docker", "--image", built.tags[0]).code == 0
    finally:
        built.remove(force=True)
    bare = evalgate.run("--sandbox", "docker", "--image", "debian:trixie-slim")
    assert bare.code == 1
    assert "python3" in bare.stderr


def test_without_a_container_the_shell_and_command_graders_cannot_read_home(evalgate, api, bubblewrap):
    write_files(evalgate.home, {"private": "at home"})
    look = f"cat {evalgate.home}/private {evalgate.plugin}/evals/one/case.yaml"
    evalgate.write(case("one", command(f'test -z "$({look})"')))
    api.script = steps(bash(look))
    assert evalgate.run("--scaffold", "--allow-tools", "Bash").code == 0
    assert api.requests[-1].tool_results[0].count("No such file") == 2
