"""`show`, `shell` and `run --failed`: from a saved result to the cause of a failure."""

import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from evalgate.cli.main import main
from evalgate.cli.results import failed_cases
from evalgate.config import Settings
from evalgate.results.document import PluginInfo, QueryResult, Routing
from evalgate.results.storage import write_document
from evalgate.scripted import Reply, ToolUse
from tests.cli.pseudo_terminal import Terminal
from tests.reports import documents
from tests.support import JUDGED, case, hook, skill, write_files

RELEASE = Path(__file__).parents[1] / "results/fixtures/release-1.0.0"


@pytest.fixture
def save(tmp_path, monkeypatch):
    write_files(tmp_path, {".claude-plugin/plugin.json": {"name": "demo"}} | skill("tidy", "Be tidy."))
    monkeypatch.chdir(tmp_path)
    saved = []

    def save(document):
        saved.append(path := tmp_path / f"evals/results/{len(saved)}/aggregate-result.json")
        write_document(document, path)
        os.utime(path, (len(saved), len(saved)))
        return path

    return save


@pytest.fixture
def show(capsys):
    def show(*arguments, code=0):
        assert main(["show", *map(str, arguments)]) == code
        return "".join(capsys.readouterr())

    return show


def test_it_shows_the_worst_run_of_the_worst_case_with_its_whole_reason(save, show):
    reason = "It goes on. " * 500 + "That is all."
    save(documents.document(documents.case("fine"), documents.case("broken", [1, documents.run(0, reason), 1])))
    shown = show()
    assert "broken: failed. Run with-2: 0.00" in shown and shown.count(reason) == 1
    assert "command: git log --oneline" in shown and "evals/broken/case.yaml:9" in shown
    for wanted, label in [("3", "with-3"), ("without", "without-1"), ("without-2", "without-2")]:
        assert f"Run {label}:" in show("broken", "--run", wanted)
    assert all("fine: passed" in show(name) for name in ("fine", "evals/fine/", "f*", "FIN"))


def test_a_case_that_the_latest_result_lacks_comes_from_an_earlier_one(save, show):
    first = save(documents.varied())
    save(documents.document(documents.case("helps")))
    assert str(first) in show("broken") and str(first) not in show("helps")


def test_it_names_the_choices_after_a_mistake(save, show, tmp_path):
    assert "There is no result in" in show(code=1)
    save(documents.varied())
    assert "Did you mean `broken`" in show("borken", code=1)
    assert "`with-1`, `with-2`" in show("broken", "--run", "9", code=1)
    assert "There is no `gone.zip`" in show("gone.zip", code=1)
    (tmp_path / "cut.zip").write_bytes(b"PK\3\4")
    assert "Download it again" in show("cut.zip", code=1)


def test_a_trace_outside_the_result_is_not_read(save, show, tmp_path):
    (tmp_path / "own.jsonl").write_text('{"type":"assistant","message":{"content":[{"text":"private"}]}}')
    save(documents.document(documents.case("a", [documents.run(0, trace_path="../../../own.jsonl")])))
    assert "private" not in show()


def test_all_text_of_a_result_stays_text(save, show):
    save(documents.with_every_string("x\x1b[2J\n::error::x ##[error]\n\x9b"))
    shown = show("--full")
    assert not {"\x1b", "\x9b"} & set(shown) and "##[" not in shown
    assert not any(line.lstrip().startswith("::") for line in shown.split("\n"))


def test_it_shows_queries_models_and_the_other_version(save, show):
    against = documents.case("a", [0], against_runs=[documents.run(1)], model="opus-5")
    made = documents.document(documents.case("a", model="haiku-4"), suite={"model_override": "haiku-4"})
    made.other_models = [documents.document(against, suite={"model_override": "opus-5"})]
    runs = [documents.run(0, skills_chosen=["notes:other"])]
    query = QueryResult(
        prompt="Sum it up", skill="notes:write", dir="evals/routing.yaml/1f", runs=runs, status="missed"
    )
    made.routing = Routing(queries=[query])
    save(made)
    assert "a (opus-5): failed. Run base-1: 1.00" in show("a", "--run", "base")
    assert "a (haiku-4): passed" in show("a", "--model", "haiku")
    assert all("taken by `notes:other`" in show(name) for name in ("routing", "sum it"))


@pytest.mark.parametrize("name", ["failing", "passing"])
def test_it_opens_results_of_the_first_release(show, name):
    assert "\nTranscript\n" in show(
        "reads-notes" if name == "failing" else "greets", "--from", RELEASE / f"{name}.json"
    )


def test_failed_takes_each_case_as_it_last_ran_and_skips_those_that_are_gone(save, tmp_path):
    write_files(tmp_path, case("a") | case("b") | case("c") | case("d"))
    unfinished = documents.case("d", [documents.unscored()])
    first = save(
        documents.document(*(documents.case(name, [name == "c"]) for name in ("a", "b", "c", "gone")), unfinished)
    )
    save(documents.document(documents.case("a")))
    assert failed_cases(None, Settings()) == ("b", "d")
    assert failed_cases(None, Settings(case=("d*",))) == ("d",)
    assert failed_cases(str(first.parent), Settings()) == ("a", "b", "d")
    save(documents.document(documents.case("b"), documents.case("d")))
    assert failed_cases(None, Settings()) == ()
    write_files(tmp_path, case("new"))
    assert failed_cases(None, Settings()) == ("new",)


def test_a_marketplaces_results_count_by_where_each_case_is_from_either_folder(tmp_path):
    top, listed = tmp_path / "top", [{"name": name, "source": f"./{name}"} for name in "ab"]
    write_files(top, {".claude-plugin/marketplace.json": {"name": "m", "owner": {"name": "o"}, "plugins": listed}})
    for name in "ab":
        write_files(top / name, {".claude-plugin/plugin.json": {"name": name}} | case("same"))

    def keep(root, scores):
        cases = [documents.case("same", [score]).model_copy(update={"dir": folder}) for folder, score in scores.items()]
        document = documents.document(*cases)
        document.suite.root = str(root)
        document.suite.plugins = [PluginInfo(name=name, path=str(top / name)) for name in "ab"]
        write_files(root, {"evals/results/1/aggregate-result.json": document.model_dump_json()})

    keep(top, {"a/evals/same": False, "b/evals/same": False})
    keep(top / "b", {"evals/same": True})
    found = [failed_cases(None, Settings(target=str(folder))) for folder in (top, top / "a", top / "b")]
    assert found == [("same",), ("same",), ()]


def test_from_a_failed_run_to_its_diffs_its_hooks_and_its_sandbox(evalgate, api, docker_engine, show, tmp_path):
    edits = "sed -i s/two/TWO/ a.txt; rm b.txt; seq 9000 >long.txt; echo 'echo ran-$((1+1))' >go; chmod +x go"

    def script(request):
        if not request.is_agent:
            return Reply("It forgot the notes.\nVERDICT: FAIL")
        return Reply("ok") if request.turn else Reply(ToolUse("Bash", {"command": edits}))

    api.script = script
    scaffold = "git init -q; printf 'one\\ntwo\\n' >a.txt; echo b >b.txt; git add .; git commit -qm first"
    failing = case("edits", JUDGED, context={"scaffold_script": "s.sh"}, allowed_tools=["Bash"])
    evalgate.write(failing, {"evals/edits/s.sh": scaffold}, hook("echo guard-$((1+1)) >&2", "PreToolUse"))
    first = evalgate.run("--sandbox", "docker")
    assert first.stderr.startswith("Loading the suite") and f"evalgate show --from {first.folder}" in first.stderr
    evalgate.write(case("other"))
    result = evalgate.run("--sandbox", "docker", "--failed-in", first.folder, "--keep-temp")

    [run] = result.runs
    assert run["source"] == "reused" and run["diffPath"] == "traces/evals/edits/with-1.diff"
    assert [step["kind"] for step in run["transcript"]] == ["tool_call", "hook", "tool_result", "text"]
    artifact = shutil.make_archive(tmp_path / "artifact", "zip", result.folder)
    assert "traces/evals/edits/with-1.sandbox" in zipfile.ZipFile(artifact).namelist()
    shown = show("edits", "--from", artifact, "--full")
    for text in ("-two\n    +TWO", "deleted b.txt", "+9000", "(exit 0)\n    guard-2", "It forgot the notes."):
        assert text in shown
    kept = ["git", "-C", result.folder / "traces/evals/edits/with-1", "status", "--short"]
    assert subprocess.check_output(kept, text=True) == " M a.txt\n D b.txt\n?? go\n?? long.txt\n"

    with Terminal(["shell", "--from", artifact], evalgate.environment, evalgate.plugin, 90, 20) as terminal:
        terminal.wait_for("sandbox:")
        terminal.type("stty size; ls $CLAUDE_PLUGIN_ROOT/hooks; sh -c '. ./go; exec sleep 600'\r")
        terminal.wait_for("ran-2")
        terminal.type("\x03")
        terminal.wait_for("^C")
        terminal.type("exit 7\r")
        assert terminal.finish() == 7
    assert b"20 90" in terminal.printed and b"hooks.json" in terminal.printed
    assert main(["shell", "--from", str(first.folder)]) == 1
