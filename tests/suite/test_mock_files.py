import json

import pytest

from tests.suite.support import assert_one, dirs, found


@pytest.fixture
def served(tree):
    tree.plugin(".", "demo", mcpServers={"tracker": {"command": "false"}})
    tree.case("evals/g/a")
    return tree


def test_layers_replace_file_by_file(served):
    for layer, tools in [("evals", "xyz"), ("evals/g", "yz"), ("evals/g/a", "z")]:
        for tool in tools:
            served.write(f"{layer}/mocks/tracker/{tool}.md", layer)
    served.write("evals/mocks/.replay/tracker/x-1.json", "{}")
    for target in [".", "evals/g/a"]:
        [server] = served.only_case(target).mocks
        assert {tool.name: tool.body for tool in server.tools} == {"x": "evals", "y": "evals/g", "z": "evals/g/a"}
        assert (server.registered_name, len(server.folders), server.warnings) == ("plugin_demo_tracker", 3, ())


def test_server_and_tools_files(served):
    served.write("evals/mocks/tracker/_server.md", "---\ntype: agent\ntools: [x, y]\nabort_when: Rude.\n---\nPlay it.")
    served.write("evals/mocks/tracker/y.md", "---\nerror: true\nexpect: {a: {b: string}}\n---\n\nNo.\n\n")
    tools = [{"name": "x", "description": "Finds.", "inputSchema": {"type": "object"}}, {"name": "unserved"}]
    served.write("evals/mocks/tracker/_tools.json", json.dumps({"result": {"tools": tools}}))
    [server] = served.only_case().mocks
    x, y = server.tools
    assert (x.type, x.abort_when, x.description, x.input_schema) == ("agent", "Rude.", "Finds.", {"type": "object"})
    assert (y.type, y.error, y.expect, y.body) == ("fixed", True, {"a.b": "string"}, "No.")
    assert len(server.warnings) == 1


def test_an_undeclared_server_stands_alone(served):
    served.write("evals/mocks/traker/x.md", "\n x \n")
    [server] = served.only_case().mocks
    assert (server.plugin, server.tools[0].body) == (None, " x")
    assert_one(served.load(), "warning", "Did you mean `tracker`?")


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("x.md", "---\nexpects: {}\n---\n", "Did you mean `expect`?"),
        ("x.md", "---\nexpect: {a: /(/}\n---\n", "regex"),
        ("x.md", "---\nexpect: {a: null}\n---\n", "no value"),
        ("x.md", "---\ntype: agent\nerror: true\n---\nPlay it.", "`error`"),
        ("x.md", "---\ntype: agent\n---\n", "no body"),
        ("x.md", "---\nabort_when: Rude.\n---\n", "`type: agent`"),
        ("x.md", "---\ntools: [x]\n---\n", "_server.md"),
        ("x y.md", "Hi", "No tool can be called"),
        ("_server.md", "---\ntype: agent\n---\nPlay it.", "no tool"),
        ("_server.md", "---\ntype: agent\ntools: [x, y]\nexpect: {a: 1}\n---\nPlay it.", "several tools"),
        ("_tools.json", "[]", "JSON object"),
        ("_tools.json", '{"tools": [{}]}', "tools/list"),
    ],
)
def test_a_bad_mock_stops_only_the_cases_it_serves(served, name, content, said):
    served.case("evals/g/b")
    served.write("evals/g/b/mocks/tracker/own.md", "Hi")
    served.case("evals/other")
    served.write("evals/g/mocks/tracker/fine.md", "Hi")
    served.write(f"evals/g/mocks/tracker/{name}", content)
    suite = served.load()
    assert dirs(suite) == ["evals/other"]
    assert_one(suite, "error", name, said)
    assert found(served.load(case=("other",)), "error") == []
    assert [case.mocks for case in served.load(mocks="off").cases] == [(), (), ()]


def test_a_missing_fixture_is_named(served):
    served.write("evals/mocks/tracker/x.md", "{{file:fixtures/a.json}} {{file:fixtures/{input.id}.json}}")
    assert_one(served.load(), "warning", "fixtures/a.json")


@pytest.mark.parametrize("name", ["mocks", "mocks/tracker", "mocks/tracker/x.md"])
def test_mocks_never_lead_outside(served, name):
    served.write("../mocks/tracker/x.md", "Secret")
    served.link(f"evals/{name}", served.root.parent / name)
    suite = served.load()
    assert suite.cases == ()
    assert all("leads outside" in problem for problem in found(suite, "error"))


@pytest.mark.parametrize("folder", ["team_calendar", "team calendar"])
def test_a_server_is_matched_by_the_name_in_its_tools(plugin, folder):
    plugin.write(".mcp.json", '{"team calendar": {}}')
    plugin.write(f"evals/mocks/{folder}/list.md", "Standup")
    plugin.case()
    [server] = plugin.only_case().mocks
    assert (server.name, server.full_name("list")) == ("team calendar", "mcp__plugin_demo_team_calendar__list")
    assert found(plugin.load(), "warning") == []
    assert len(found(plugin.load(), "note")) == (" " in folder)
