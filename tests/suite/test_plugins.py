import json

import pytest

from evalgate.errors import UserError
from evalgate.sandbox.claude import find_claude
from evalgate.suite.model import UserOption
from evalgate.suite.plugin_check import check_plugins
from tests.suite.support import SKILL, assert_one, dirs, found

MANIFEST = ".claude-plugin/plugin.json"


def test_what_a_manifest_declares(tree):
    options = {"token": {"type": "string", "required": True, "sensitive": True}}
    servers = ["./more.json", {"inline": {}}]
    tree.plugin(".", "demo", version="1.2.0", skills="./extra", mcpServers=servers, userConfig=options)
    tree.write(".mcp.json", '{"mcpServers": {"usual": {}}}')
    tree.write("more.json", '{"unwrapped": {}}')
    for file in ["extra/wave/SKILL.md", "commands/git/push.md", "agents/helper.md"]:
        tree.write(file, SKILL)
    tree.case()
    [plugin] = tree.only_case().plugins
    assert (plugin.name, plugin.version, plugin.runs_code) == ("demo", "1.2.0", False)
    assert plugin.skills == ("greet", "wave", "git:push", "helper")
    assert plugin.mcp_servers == ("usual", "unwrapped", "inline")
    assert plugin.user_config == {"token": UserOption(required=True, sensitive=True)}


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("hooks/hooks.json", "{}"),
        (".lsp.json", "{}"),
        (MANIFEST, '{"name": "demo", "experimental": {"monitors": "./m.json"}}'),
        ("skills/greet/SKILL.md", "---\ndescription: d\nhooks: {Stop: []}\n---\n"),
        ("agents/a.md", "---\ndescription: a: b\nhooks:\n  Stop: []\n---\n"),
    ],
)
def test_code_that_needs_no_grant_is_noticed(plugin, file, content):
    plugin.write(file, content)
    plugin.case()
    assert plugin.only_case().plugins[0].runs_code


@pytest.mark.parametrize(
    ("file", "content", "line"),
    [
        (MANIFEST, '{\n"name": }', 2),
        (MANIFEST, "[]", 1),
        (MANIFEST, "[" * 100_000, None),
        (MANIFEST, '{\n"name": "two words"}', 2),
        (MANIFEST, '{"name": "demo",\n"version": 1}', 2),
        (MANIFEST, '{"name": "demo",\n"dependencies": ["other@market"]}', 2),
        ("hooks/hooks.json", "{\n\n,}", 3),
        (".mcp.json", "{", 1),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_plugin_that_cannot_load_is_one_error_for_all_its_cases(plugin, file, content, line):
    plugin.write(file, content)
    plugin.case("evals/a")
    plugin.case("evals/b")
    suite = plugin.load()
    assert suite.cases == ()
    assert_one(suite, "error", f"{file}:{line} ", "not load")


def test_a_listed_sibling_meets_a_dependency(tree):
    tree.plugin("p", "one", dependencies=[{"name": "two", "version": "^1"}])
    tree.plugin("q", "two")
    tree.case("p/evals/a", "plugins: [../.., ../../../q]")
    assert [plugin.name for plugin in tree.only_case().plugins] == ["one", "two"]


def test_a_manifest_in_the_root_gives_no_name(tree):
    tree.write("plugin.json", '{"name": "other"}')
    tree.case()
    assert tree.only_case().plugins[0].name == "repo"
    assert_one(tree.load(), "warning", MANIFEST)


def test_a_skill_linked_from_outside_is_named(plugin):
    plugin.link("skills/far", plugin.write("../far/SKILL.md", SKILL).parent)
    plugin.case()
    assert plugin.only_case().plugins[0].skills == ("greet",)
    assert_one(plugin.load(), "warning", "skills/far", "Runs do not get it")


@pytest.mark.parametrize("marketplace", [True, False])
def test_parts_may_be_linked_from_the_enclosing_marketplace_or_repository(tree, marketplace):
    if marketplace:
        tree.write("market/.claude-plugin/marketplace.json", "{}")
    tree.plugin("market/p", "demo")
    tree.case("market/p/evals/a")
    tree.link("market/p/skills/near", tree.write("market/shared/near/SKILL.md", SKILL).parent)
    tree.link("market/p/agents/helper.md", tree.write("market/shared/helper.md", SKILL))
    tree.link("market/p/.mcp.json", tree.write("market/shared/mcp.json", '{"tracker": {}}'))
    tree.link("market/p/commands/far.md", tree.write("far.md", SKILL))
    [plugin] = tree.only_case("market/p").plugins
    assert plugin.boundary == (tree.root / "market" if marketplace else tree.root)
    assert set(plugin.skills) == {"greet", "near", "helper"} | (set() if marketplace else {"far"})
    assert plugin.mcp_servers == ("tracker",)
    assert tree.only_case().plugins[0].boundary == tree.root


def test_a_repository_of_dotfiles_is_no_boundary(tree, monkeypatch):
    monkeypatch.setenv("HOME", str(tree.root))
    tree.plugin("p", "demo")
    tree.case("p/evals/a")
    assert tree.only_case("p").plugins[0].boundary == tree.root / "p"


def test_claude_code_says_which_plugins_load_and_runs_none_of_their_code(tree):
    touch = f"touch {tree.root}/ran"
    tree.plugin("good", "same", author="not an object", mcpServers={"s": {"command": "sh", "args": ["-c", touch]}})
    hooks = {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": touch}]}]}}
    tree.write("good/hooks/hooks.json", json.dumps(hooks))
    tree.plugin("part", "part", commands="./absent")
    tree.plugin("refused", "same", userConfig=7)
    for folder in ["good", "part", "refused"]:
        tree.case(f"{folder}/evals/a")
    assert len(tree.load().cases) == 3
    suite = check_plugins(tree.load(), find_claude(None))
    assert dirs(suite) == ["good/evals/a", "part/evals/a"]
    assert_one(suite, "error", f"refused/{MANIFEST}", "userConfig")
    assert_one(suite, "warning", f"part/{MANIFEST}", "absent")
    assert not (tree.root / "ran").exists()


def test_a_claude_that_gives_no_listing(plugin):
    plugin.case()
    claude = plugin.write("../claude", "#!/bin/sh\necho unknown option >&2\n")
    claude.chmod(0o755)
    assert found(plugin.load(), "error") == []
    with pytest.raises(UserError, match="unknown option"):
        check_plugins(plugin.load(), claude)
