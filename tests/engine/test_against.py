"""--against, --judge-ties, --models and the history, through the real command."""

import json
import shutil
import subprocess

import pytest

from evalgate.config import Settings
from evalgate.engine.against import OtherVersion
from evalgate.engine.model_list import suites_by_model
from evalgate.errors import UserError
from evalgate.plan.listing import plugin_files
from evalgate.plan.variants import Comparison
from evalgate.reports.registry import render
from evalgate.results.storage import read_document
from evalgate.scripted import Reply, ToolUse
from evalgate.secrets import Secrets
from evalgate.suite.loader import load_suite
from tests.support import case, skill, steps, write_files

MANIFEST = {".claude-plugin/plugin.json": {"name": "demo"}}


def git(folder, *arguments):
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    return subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout


def commit(folder):
    git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "first", "--allow-empty")


def agent(request):
    """Loads the skill if it is asked to tidy, and then says what the skill tells it to."""
    if not request.is_agent:
        first = request.text.partition("This is result B")[0]
        return Reply(f"It gives more detail.\nBETTER: {'A' if 'in detail' in first else 'B'}")
    if "Do tidy" not in request.prompt:
        return Reply("ok")
    if request.turn == 0:
        return Reply(ToolUse("Skill", {"skill": "demo:tidy"}))
    return Reply("no" if "Refuse." in request.text else "ok, in detail" if "Explain." in request.text else "ok")


@pytest.fixture
def repository(evalgate, api):
    api.script = agent
    evalgate.write(case("tidy", allowed_tools=["Skill"]), case("other"))
    commit(evalgate.plugin)
    return evalgate


def test_a_worse_skill_is_found_and_runs_that_never_read_it_are_shared(repository):
    repository.write(skill("tidy", "Refuse."))
    before = git(repository.plugin, "status", "--porcelain")
    result = repository.run("--against", "main", "--fail-on-regression", "--threshold", "0", "--cache", "off")
    tidy, other = result.cases["tidy"], result.cases["other"]
    assert (result.code, result.document["base"]["answer"]) == (1, "worse"), result
    assert (tidy["verdict"]["change"]["status"], tidy["verdict"]["change"]["shared"]) == ("regressed", 0)
    assert (other["verdict"]["change"]["shared"], [run["costUsd"] for run in other["againstRuns"]]) == (1, [0])
    assert "Worse than `main`. `tidy` regressed. Per run: cost ±0%, tokens ±0%" in result.stdout
    assert f"sandbox process · working tree against commit {result.document['commit'][:7]}\n" in result.stdout
    assert git(repository.plugin, "status", "--porcelain") == before
    assert not repository.cache.exists()


def test_the_judge_tells_equal_scores_apart_and_the_cap_only_leaves_the_answer_open(repository, api):
    repository.write(skill("tidy", "Explain."))
    flags = ("--against", "main", "--judge-ties", "--case", "tidy")
    result = repository.run(*flags, "--max-cost-usd", "0.25")
    assert (result.code, result.document["base"]["answer"]) == (0, "undecided"), result
    assert result.cases["tidy"]["preferences"] == [{"run": 1, "outcome": "win", "reason": "It gives more detail."}]
    assert "1 win, 0 ties, 0 losses" in result.stdout
    assert "The comparison stops here" in result.stderr
    again = repository.run(*flags, "--runs", "1", "--traces", "none")
    assert (again.document["costUsd"], again.cases["tidy"]["preferences"][0]["outcome"]) == (0, "win")
    assert "more detail" not in json.dumps(again.document)
    assert not list(again.folder.rglob("*.jsonl"))


def test_only_cases_without_a_base_run_against_the_other_version(repository):
    base = repository.run("--case", "other").folder / "aggregate-result.json"
    result = repository.run("--base", base, "--against-missing", "main")
    assert {name: "againstRuns" in each for name, each in result.cases.items()} == {"other": False, "tidy": True}
    assert (result.code, result.document["base"]["answer"]) == (0, "same"), result
    repository.write(skill("tidy", "Explain."))
    git(repository.plugin, "commit", "-qam", "never run")
    git(repository.plugin, "checkout", "-q", "main~1")
    keyless = repository.run("--against-missing", "main", "--cache", "only")
    assert (keyless.code, "againstRuns" in keyless.cases["tidy"]) == (0, False), keyless


def test_each_model_has_its_own_gates_traces_and_history(evalgate, api, tmp_path):
    api.script = lambda request: Reply("no" if "haiku" in request.body["model"] else "ok")
    evalgate.write(case("one"), case("two"))
    evalgate.write({"evals/evalgate.yaml": "rules: [{model: '*haiku*', case: two, threshold: 0}]"})
    history = tmp_path / "history.json"
    result = evalgate.run("--history", history, "--models", "claude-sonnet-5", "claude-haiku-4-5")
    (haiku,) = result.document["otherModels"]
    assert (result.code, result.document["aggregates"]["overallScore"]) == (1, 1), result
    assert [each["verdict"]["status"] for each in haiku["cases"]] == ["failed", "passed"]
    assert result.document["costUsd"] > haiku["costUsd"] > 0
    assert len(list(result.folder.rglob("*.jsonl"))) == len(json.loads(history.read_text())["cases"]) == 4
    comment = render(read_document(result.folder / "aggregate-result.json"), "comment")
    assert "Failed: 1 of 4 cases" in comment
    assert "--case one --model claude-haiku-4-5" in comment
    alone = evalgate.run("--model", "claude-haiku-4-5", "--history", history, "--history-read-only")
    assert (alone.document["costUsd"], len(alone.document["trend"])) == (0, 1)


def other_version(plugin, name, scratch):
    """The files that a run of the other version gets, by name."""
    settings = Settings(target=str(plugin), against=str(name))
    suite = load_suite(settings)
    other = OtherVersion(suite, settings)
    other.load(scratch)
    (loaded,) = other.variant(Comparison.usual(suite.cases[0]).candidate).plugins
    items = plugin_files(loaded, Secrets([])).items
    return {name: item.read_bytes() for name, item in items.items() if hasattr(item, "read_bytes")}


@pytest.fixture
def plugin(tmp_path):
    folder = tmp_path / "repository" / "plugins" / "my [plugin]"
    write_files(folder, MANIFEST | skill("tidy", "Old.") | case())
    return folder


def test_a_ref_gives_runs_what_a_checkout_of_it_would(plugin, tmp_path, monkeypatch):
    top = plugin.parents[1]
    write_files(top, {"shared/notes.md": "shared", ".gitignore": "node_modules\n"})
    write_files(top, {".gitattributes": "*.md export-ignore filter=spy\n*.bat eol=crlf\n"})
    write_files(plugin, {".npmrc": "fund=false", "node_modules/x/index.js": "installed", "run.bat": "a\n"})
    (plugin / "notes.md").symlink_to("../../shared/notes.md")
    commit(top)
    write_files(plugin, skill("tidy", "New.") | skill("added", "New."))
    git(top, "config", "filter.spy.smudge", f"touch {tmp_path / 'ran'}")
    index = (top / ".git/index").read_bytes()
    monkeypatch.setenv("GIT_INDEX_FILE", str(top / ".git/index"))
    files = other_version(plugin, "main", tmp_path / "scratch")
    assert files["skills/tidy/SKILL.md"].endswith(b"Old.\n")
    assert (files["run.bat"], files["node_modules/x/index.js"]) == (b"a\r\n", b"installed")
    assert b"shared" in files.values()
    assert not any(name.startswith(("evals", "skills/added")) for name in files)
    assert ((top / ".git/index").read_bytes(), (tmp_path / "ran").exists()) == (index, False)


@pytest.mark.parametrize("copied", [".", "../.."])
def test_a_folder_is_a_copy_of_the_plugin_or_of_its_repository(copied, plugin, tmp_path):
    commit(plugin.parents[1])
    copy = shutil.copytree(plugin / copied, tmp_path / "copy")
    write_files(plugin, skill("tidy", "New."))
    assert other_version(plugin, copy, tmp_path)["skills/tidy/SKILL.md"].endswith(b"Old.\n")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("mian", "no such git ref or folder. Did you mean `main`"),
        ("--all", "no such git ref"),
        ("empty", "the plugin `demo` is not there, at `plugins/my"),
        ("broken", "that version has an error"),
        ("plugins", "both a git ref and a folder"),
        ("./plugins", "is not there"),
    ],
)
def test_a_version_that_cannot_be_used_is_an_error(name, words, plugin, tmp_path, monkeypatch):
    top = plugin.parents[1]
    git(top, "init", "-q", "-b", "main")
    git(top, "commit", "-qm", "nothing", "--allow-empty")
    git(top, "tag", "empty")
    git(top, "tag", "plugins")
    write_files(plugin, {".claude-plugin/plugin.json": "{"})
    commit(top)
    git(top, "tag", "broken")
    write_files(plugin, MANIFEST)
    monkeypatch.chdir(top)
    with pytest.raises(UserError, match=words):
        other_version(plugin, name, tmp_path / "scratch")


@pytest.mark.parametrize(
    ("models", "words"),
    [
        (("opus", "sonet"), "Did you mean `sonnet`"),
        (("opus,sonnet",), "Put only spaces between the models"),
        (("opus", "claude-sonnet-55"), "not a known model"),
        (("claude-haiku-4.5",), "Did you mean `claude-haiku-4-5`"),
        (("opus", "opus"), "twice"),
    ],
)
def test_a_faulty_list_of_models_is_an_error(models, words, plugin):
    with pytest.raises(UserError, match=words):
        suites_by_model(Settings(target=str(plugin), models=models))


def test_models_may_be_named_as_any_provider_names_them(plugin):
    names = ("opus[1m]", "us.anthropic.claude-opus-4-1-20250805-v1:0", "claude-sonnet-4@20250514", "ours")
    suites = suites_by_model(Settings(target=str(plugin), models=names, price=(("ours", (1, 2)),)))
    assert tuple(suite.cases[0].model for suite in suites.values()) == names


def test_files_that_git_ignores_are_lent_wherever_they_lie_and_built_ones_are_named(tmp_path):
    top, plugin = tmp_path / "top", tmp_path / "top/plugin"
    write_files(plugin, MANIFEST | skill("tidy", "x") | case() | {"src/a": "old", "dist/a": "new", "vendor/x/f": "v"})
    write_files(top, {".gitignore": "dist\nnode_modules\nvendor\n", "node_modules/p/index.js": "hoisted"})
    commit(plugin / "vendor/x")
    (plugin / "lib").symlink_to("../node_modules/p")
    commit(top)
    write_files(plugin, {"src/a": "newer"})
    assert {b"new", b"v", b"hoisted", b"old"} <= set(other_version(plugin, "main", tmp_path / "one").values())
    settings = Settings(target=str(plugin), against="main")
    (other := OtherVersion(load_suite(settings), settings)).load(tmp_path / "two")
    assert other.description.borrowed == ["plugin/dist/a"]


def test_a_submodule_that_lacks_its_old_commit_is_an_error(tmp_path):
    library, top, local = tmp_path / "library", tmp_path / "top", ("-c", "protocol.file.allow=always")
    write_files(library, {"SKILL.md": "---\ndescription: L.\n---\nOld."})
    write_files(top, MANIFEST | skill("tidy", "x") | case())
    commit(library)
    commit(top)
    git(top, *local, "submodule", "add", library.as_uri(), "skills/library")
    commit(top)
    commit(library)
    git(top / "skills/library", "pull", "-q")
    commit(top)
    git(tmp_path, *local, "clone", "-q", "--recurse-submodules", "--shallow-submodules", top.as_uri(), "ci")
    with pytest.raises(UserError, match="the submodule skills/library lacks"):
        other_version(tmp_path / "ci", "HEAD~1", tmp_path / "scratch")


@pytest.mark.parametrize("name", ["~1", "~nobody-here/x", "n" * 300, "other"])
def test_a_slip_or_another_plugin_is_a_clear_error(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path / "plugin", MANIFEST | skill("tidy", "x") | case())
    write_files(tmp_path / "other", {".claude-plugin/plugin.json": {"name": "other"}} | skill("tidy", "x"))
    with pytest.raises(UserError, match=r"no such folder|and not `demo`"):
        other_version(tmp_path / "plugin", name, tmp_path / "scratch")


def test_a_paid_run_names_a_linked_file_by_its_path_in_the_repository(evalgate, api, tmp_path, tmp_path_factory):
    evalgate.environment["HOME"] = str(tmp_path_factory.mktemp("home"))
    write_files(tmp_path / "common", skill("shared", "Old.") | {"../.git/HEAD": ""})
    (evalgate.plugin / "skills/shared").symlink_to("../../common/skills/shared")
    evalgate.write(case(allowed_tools=["Skill"]))
    api.script = steps(Reply(ToolUse("Skill", {"skill": "demo:shared"})))
    evalgate.run()
    write_files(tmp_path / "common", skill("shared", "New."))
    assert "1 run: read common/skills/shared/SKILL.md." in evalgate.run("--dry-run").stdout
