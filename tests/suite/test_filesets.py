import json
import os
import subprocess
from dataclasses import replace

import pytest

from evalgate.errors import UserError
from evalgate.formats import limits
from evalgate.plan.listing import fixture_files, fixture_rules, plugin_files, scaffold_files
from evalgate.plan.staging import SuiteFiles, withheld_file_warnings
from evalgate.reports.registry import render
from evalgate.results.storage import write_document
from evalgate.sandbox.archive import Folder, Link
from evalgate.secrets import Secrets
from tests.reports import documents

BASE = {".claude-plugin/plugin.json", "skills/greet/SKILL.md"}


KEY = "sk-ant-0123456789abcdef"


def names(listing):
    return [name for name, item in listing.items.items() if item != Folder()]


def git(folder, *arguments):
    subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True)


def warnings(tree, target="."):
    return [problem.message for problem in withheld_file_warnings(tree.load(target), {"ANTHROPIC_API_KEY": KEY})]


def staged(tree, tmp_path_factory, target="."):
    suite = tree.load(target)
    return SuiteFiles(suite, tmp_path_factory.mktemp("scratch"), Secrets()).staged(suite.cases[0].plugins[0])


def extra(tree, target=".", **settings):
    """What the first case's plugin ships beyond its manifest and skill."""
    found = names(plugin_files(tree.load(target, **settings).cases[0].plugins[0], Secrets([KEY])))
    assert found == sorted(found)
    assert set(found) >= BASE
    return set(found) - BASE


def test_secrets_and_clutter_stay_behind(plugin):
    plugin.case()
    kept = {
        ".env.example",
        "a/.env.local.sample",
        "node_modules/x/index.js",
        "src/evals/run.py",
        "skills/evals/SKILL.md",
    }
    secrets = [".env", "a/.env.production", "gha-creds-1f.json", ".npmrc", ".netrc", ".aws/config", ".config/gh/hosts"]
    clutter = [".git/config", "a/.git", "env/pyvenv.cfg", "env/bin/python", "a/__pycache__/x.pyc"]
    for name in [*kept, *secrets, *clutter]:
        plugin.write(name)
    os.mkfifo(plugin.root / "pipe")
    assert extra(plugin) == kept


@pytest.mark.parametrize("target", [".", "evals/a"])
def test_no_suite_is_copied(plugin, target):
    plugin.plugin("nested", "nested", experimental={"evals": "quality/qa"})
    for folder in ["evals/a", "nested/quality/qa/b", "tests/evals/c"]:
        plugin.case(folder)
    plugin.write("skills/greet/evals/evals.json")
    assert extra(plugin, target) == {f"nested/{name}" for name in BASE}


def test_results_stay_behind(plugin):
    plugin.case()
    result = plugin.write("out/result.json")
    plugin.write("cache/x")
    assert extra(plugin, json=str(result), cache_dir=plugin.root / "cache") == set()


def test_links_are_followed_unless_they_lead_to_what_is_kept_back(plugin):
    plugin.case()
    for name in [".env", ".git/config", "lib/x.js", "../outside"]:
        plugin.write(name)
    targets = [
        "lib",
        "lib/x.js",
        ".env",
        ".git/config",
        "evals",
        "evals/a/graders/g.md",
        "../outside",
        ".",
        "gone",
        "9",
    ]
    for index, target in enumerate(targets):
        plugin.link(str(index), target)
    items = plugin_files(plugin.only_case().plugins[0], Secrets()).items
    links = {name: item.target for name, item in items.items() if isinstance(item, Link)}
    assert links == {"0": "lib", "1": "lib/x.js", "7": ".", "8": "gone"}
    named = [message.split()[4] for message in warnings(plugin)]
    assert named == [f"{name}:" for name in [".env", "2", "3", "4", "5", "6", "8", "9"]]


def test_definitions_that_a_suite_links_to_stay_behind_and_its_fixtures_do_not(plugin):
    plugin.case()
    plugin.case("shared/b")
    plugin.write("checks/h.md", "---\ntype: regex\n---\nx")
    plugin.write("lib/x.js")
    plugin.link("evals/b", "../shared/b")
    plugin.link("evals/a/graders/h.md", "../../../checks/h.md")
    plugin.link("evals/a/fixture", "../../lib")
    assert extra(plugin) == {"lib/x.js"}


def test_a_link_may_reach_as_far_as_the_repository(tree):
    tree.plugin("p", "one")
    tree.plugin("q", "two", experimental={"evals": "qa"})
    tree.case("p/evals/a")
    tree.case("q/qa/a")
    tree.write("common/x.md")
    tree.link("p/common", "../common")
    tree.link("p/peek", "../q/qa/a/graders")
    assert extra(tree) == {"common", ".evalgate-linked/common/x.md"}
    assert extra(tree, "p") == {"common", ".evalgate-linked/common/x.md"}


@pytest.mark.parametrize("limit", ["COPY_ENTRIES", "COPY_BYTES"])
def test_a_plugin_past_a_limit_is_refused(plugin, monkeypatch, limit):
    plugin.case()
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(UserError, match="too large"):
        extra(plugin)


def test_fixtures_leave_out_definitions_but_not_their_namesakes(plugin):
    plugin.case("evals/g/a", yaml="")
    plugin.write("prompt.md")
    kept = ["common.sh", *(f"g/a/{name}" for name in [".env", "app/mocks/x.js", "app/prompt.md", "results/x.csv"])]
    left = ["evalgate.yaml", ".env", "mocks/s/x.md", "g/mocks/s/x.md", "g/a/mocks/s/x.md", "results/1/x", "g/a/.netrc"]
    for name in kept + left:
        plugin.write(f"evals/{name}")
    for index, target in enumerate(["../graders/g.md", "../prompt.md", plugin.write(".env"), plugin.write("../far")]):
        plugin.link(f"evals/g/a/app/{index}", target)
    rules = fixture_rules(plugin.load(), Secrets())
    assert names(fixture_files(plugin.root / "evals", rules)) == kept
    assert names(fixture_files(plugin.root / "evals/g/a/app", rules)) == ["mocks/x.js", "prompt.md"]


def test_the_copy_keeps_links_and_empty_folders_and_its_digest_covers_them(plugin, tmp_path_factory):
    def digest():
        suite = plugin.load()
        return SuiteFiles(suite, plugin.root, Secrets()).plugin(suite.plugins[0]).digest

    plugin.case()
    cli = plugin.write("node_modules/fmt/bin/cli.js")
    digests = [digest()]
    (plugin.root / "logs").mkdir()
    digests.append(digest())
    plugin.link("node_modules/.bin/fmt", "../fmt/bin/cli.js")
    plugin.link("chain", "node_modules/.bin/fmt")
    plugin.link("absolute", cli)
    copy = staged(plugin, tmp_path_factory)
    assert list((copy / "logs").iterdir()) == []
    targets = [str((copy / name).readlink()) for name in ("node_modules/.bin/fmt", "chain", "absolute")]
    assert targets == ["../fmt/bin/cli.js", "node_modules/.bin/fmt", "node_modules/fmt/bin/cli.js"]
    digests.append(digest())
    (plugin.root / "chain").unlink()
    plugin.link("chain", "absolute")
    assert len({*digests, digest()}) == 4
    assert warnings(plugin) == []


@pytest.mark.parametrize("home", ["shared", "plugins/q", "."])
def test_a_linked_script_has_what_lies_beside_it_and_no_more(tree, tmp_path_factory, home):
    tree.plugin("plugins/p", "one")
    tree.plugin("plugins/q", "two")
    tree.case("plugins/p/evals/a", prompt="hidden")
    tree.case("plugins/q/evals/a", prompt="hidden")
    script = f"{home}/bin/greet.sh" if home != "." else "greet.sh"
    up = "../" if home != "." else ""
    tree.write(script, f'cat "$(dirname "$(readlink -f "$0")")/{up}lib/words"')
    tree.write(f"{home}/lib/words", "hello")
    tree.write(f"{home}/.env", "hidden")
    tree.link("plugins/p/scripts/greet.sh", f"../../../{script}")
    copy = staged(tree, tmp_path_factory, "plugins/p")
    assert subprocess.check_output(["bash", copy / "scripts/greet.sh"], text=True) == "hello"
    assert [path for path in copy.rglob("*") if path.is_file() and "hidden" in path.read_text()] == []


def test_a_linked_document_comes_alone_and_large_surroundings_are_named(tree, monkeypatch):
    tree.plugin("p", "one")
    tree.case("p/evals/a")
    for name in ["LICENSE", "other.py", "tools/a.py", "tools/b.py"]:
        tree.write(name)
    tree.link("p/LICENSE", "../LICENSE")
    tree.link("p/a.py", "../tools/a.py")
    monkeypatch.setattr(limits, "SURROUNDING_ENTRIES", 1)
    assert extra(tree, "p") == {"LICENSE", "a.py", ".evalgate-linked/tools/a.py"}
    [warning] = warnings(tree, "p")
    assert "../tools: it is too large" in warning


def test_fixtures_keep_their_links_and_get_a_copy_of_what_lies_outside(plugin):
    plugin.case()
    shared = plugin.write("evals/shared/data.csv")
    plugin.write("evals/a/app/real")
    plugin.link("evals/a/app/alias", "real")
    plugin.link("evals/a/app/data.csv", "../../shared/data.csv")
    plugin.link("evals/a/app/more", "../../shared")
    (plugin.root / "evals/a/app/empty").mkdir()
    assert fixture_files(plugin.root / "evals/a/app", fixture_rules(plugin.load(), Secrets())).items == {
        "alias": Link("real"),
        "data.csv": shared,
        "empty": Folder(),
        "more": Folder(),
        "more/data.csv": shared,
        "real": plugin.root / "evals/a/app/real",
    }


def test_tracked_files_are_part_of_the_plugin_unless_they_hold_a_login(plugin):
    plugin.case()
    shipped = {"templates/.npmrc", "templates/.docker/Dockerfile", ".env.test", "vendor/sub/.npmrc", "crlf/.npmrc"}
    for name in [*shipped, ".npmrc"]:
        plugin.write(name, "_authToken=${NPM_TOKEN}\n")
    plugin.write(".env.ci", f"A={KEY}")
    for folder in ("vendor/sub", "."):
        git(plugin.root / folder, "init")
        git(plugin.root / folder, "add", "--force", ".")
        git(plugin.root / folder, "-c", "user.name=a", "-c", "user.email=a@example.invalid", "commit", "-m", "a")
    plugin.write("crlf/.npmrc", "_authToken=${NPM_TOKEN}\r\n")
    plugin.write(".env.test", "MODE=edited")
    plugin.write(".npmrc", "_authToken=from-a-login-step")
    plugin.write("templates/.docker/config.json", "{}")
    assert extra(plugin) == shipped
    credential, changed, untracked = warnings(plugin)
    assert ".env.ci: it holds one of your credentials" in credential
    assert ".npmrc: it may hold a login" in changed
    assert "templates/.docker/config.json: files of that name" in untracked


def test_without_git_only_an_installed_plugin_keeps_such_files(plugin):
    plugin.case()
    plugin.write("templates/.npmrc", "save-exact=true")
    plugin.write(".env", "SERVICE_TOKEN=set-up-later")
    suite = plugin.load()
    assert len(withheld_file_warnings(suite, {})) == 2
    [warning] = withheld_file_warnings(replace(suite, installed=True), {})
    assert ".env:" in warning.message


def test_earlier_results_and_reports_are_withheld_under_any_name(plugin):
    plugin.case()
    before = plugin_files(plugin.only_case().plugins[0], Secrets()).items
    document = documents.document(documents.case("a"))
    write_document(document, plugin.root / "base.json")
    write_document(document, plugin.root / "old/aggregate-result.json")
    plugin.write("old/traces/a/with-1.jsonl")
    resaved = json.dumps(json.loads((plugin.root / "base.json").read_text()), sort_keys=True)
    plugin.write("resaved.bak", resaved.encode("utf-16"))
    for format in ("html", "junit", "comment", "summary", "table"):
        plugin.write(f"out/{format}", render(document, format))
    assert plugin_files(plugin.only_case().plugins[0], Secrets()).items == before
    assert len(warnings(plugin)) == 9
    plugin.write("data.json", '{"schemaVersion": 1, "cases": []}')
    plugin.write("README.md", "### Results\n" + render(document, "table"))
    assert extra(plugin) == {"data.json", "README.md"}


def test_a_scaffold_reaches_the_repository_but_no_definition_or_secret(tree, monkeypatch):
    tree.plugin("p", "one")
    tree.case("p/evals/a", yaml="context: {scaffold_script: s.sh}")
    tree.case("q/evals/b")
    tree.write("cache/ab/cd.evalgate")
    own = {
        "p/evals/a/s.sh",
        "p/src/mocks/x.js",
        "p/commands/prompt.md",
        "p/evals/shared/x",
        *(f"p/{name}" for name in BASE),
    }
    for name in [*(name for name in own if not (tree.root / name).exists()), "data/y", ".env", "p/evals/mocks/s/t.md"]:
        tree.write(name, "text")
    tree.write("data/key.txt", KEY)

    def reach():
        return scaffold_files(tree.root / "p", fixture_rules(tree.load("p"), Secrets([KEY])))

    assert set(names(reach())) == {*own, "data/y"}
    assert warnings(tree, "p") == []
    monkeypatch.setattr(limits, "SURROUNDING_ENTRIES", 1)
    assert {f"p/{name}" for name in names(reach())} == own
    assert ["too large" in message for message in warnings(tree, "p")] == [True]


def test_commands_and_agents_from_elsewhere_in_the_marketplace_are_copies_as_after_installing(tree):
    tree.plugin("p", "one")
    tree.case("p/evals/a")
    command, agent = tree.write("shared/command.md"), tree.write("shared/agents/agent.md")
    tree.write("shared/run.sh")
    tree.link("p/a.sh", "../shared/run.sh")
    tree.link("p/commands/c.md", "../../shared/command.md")
    tree.link("p/agents", "../shared/agents")
    tree.link("shared/agents/more", "../../loop")
    tree.link("loop/back", "../shared/agents")
    items = plugin_files(tree.load("p").plugins[0], Secrets()).items
    assert (items["commands/c.md"], items["agents"], items["agents/agent.md"]) == (command, Folder(), agent)
    assert items["a.sh"] == Link(".evalgate-linked/shared/run.sh")
