"""Skills, commands and agents are read as Claude Code reads them, and what it leaves out is named."""

import json
import subprocess

import pytest

from evalgate.engine.preflight import unlisted_components
from evalgate.sandbox.claude import find_claude
from evalgate.scripted import Reply, ScriptedApi, ToolUse
from evalgate.suite.components import ComponentFinder
from evalgate.suite.plugin_check import check_plugins
from evalgate.suite.problems import Problems
from tests.suite.support import SKILL, assert_one, found
from tests.support import API_KEY, case, steps

FILES = {"skill": "skills/{}/SKILL.md", "command": "commands/{}.md", "agent": "agents/{}.md"}


def fenced(keys):
    return f"---\n{keys}\n---\nBody.\n"


LOST = [
    fenced('description: "Tidy" the code when asked'),
    fenced("description: Tidy the code\nwhen asked"),
    fenced("description: Tidy: the code\n  when asked"),
    fenced("description: 'It's fine'"),
    fenced("description: Use when:"),
    fenced("description:Tidy"),
    fenced("description: [a, b]"),
    fenced("description: Tidy\nmetadata:\n  a: b: c"),
    fenced("description: >\n  Tidy\nother: a: b"),
    "\n" + SKILL,
    "---\ndescription: Tidy\nBody.",
    SKILL.encode("utf-16"),
    SKILL.ljust(1024 * 1024 + 1),
]
ACCEPTED = [
    "description: Shows usage: files and cost",
    'description: "Tidy" the code: now',
    "description: *Tidy* it",
    "description: `tidy` it\nargument-hint: [file] [mode]",
    "description: Tidy\nmetadata:\n\ta: b",
    "description: Tidy\nmetadata:\n  a: {{b}}\n  c: !d e",
    "description: >\n  Tidy: it\n\t",
    "description: 12",
]


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize("content", LOST, ids=lambda content: repr(content[:40]))
def test_a_component_that_claude_code_drops_or_strips_is_an_error(plugin, kind, content):
    plugin.case()
    plugin.write(FILES[kind].format("tidy"), content)
    suite = plugin.load()
    assert suite.cases == ()
    assert_one(suite, "error", FILES[kind].format("tidy"), f"{kind} `tidy`")


@pytest.mark.parametrize(
    ("file", "content", "said"),
    [
        ("skills/b/SKILL.md", fenced("Description: Tidy"), "Is `Description` meant"),
        ("skills/b/SKILL.md", fenced("name: b"), "no description"),
        ("skills/b/skill.md", SKILL, "Rename the file"),
        ("agents/b.md", fenced("description: a --- b\ntools: Read"), "keys below are lost"),
    ],
)
def test_other_ways_to_lose_a_component(plugin, file, content, said):
    plugin.case()
    plugin.write(file, content)
    assert_one(plugin.load(), "error", file, said)


@pytest.mark.parametrize("keys", ACCEPTED)
@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")], ids=["plain", "windows"])
def test_frontmatter_that_only_claude_code_accepts_keeps_its_keys(plugin, keys, saved):
    plugin.case()
    plugin.write("skills/greet/SKILL.md", saved(fenced(f"{keys}\ndisable-model-invocation: true\nname: hi")))
    [skill] = plugin.only_case().plugins[0].components
    assert (skill.names, skill.automatic) == (("greet", "hi"), False)


@pytest.mark.parametrize(
    "file",
    [
        "SKILL.md",
        "skills/flat.md",
        "skills/group/deep/SKILL.md",
        "commands/greet.md",
        ".claude-plugin/agents/a.md",
        "hooks.json",
    ],
)
def test_a_part_in_a_place_that_is_not_read_is_named(plugin, file):
    plugin.case()
    plugin.write(file, SKILL)
    plugin.write("skills/greet/templates/a/SKILL.md", "Not a skill.")
    assert_one(plugin.load(), "warning", file.removesuffix("/a.md"), "Claude Code")


def test_a_folder_that_the_manifest_replaces_is_named(tree):
    tree.plugin(".", "demo", agents=["./agents/a.md"])
    tree.case()
    for name in "ab":
        tree.write(f"agents/{name}.md", SKILL)
    assert tree.only_case().plugins[0].skills == ("greet", "a")
    assert_one(tree.load(), "warning", "agents/b.md", "replaces")


def test_claude_code_offers_the_model_exactly_what_is_read_as_automatic(tree, tmp_path):
    texts = [*LOST[:-1], *map(fenced, ACCEPTED), "Body.", fenced("when_to_use: Always")]
    texts += [fenced(f"description: a: b\ndisable-model-invocation: {word}") for word in ("true", "yes", "no")]
    for number, text in enumerate(texts):
        tree.write(f"p/skills/s{number}/SKILL.md", text)
        tree.write(f"p/commands/c{number}.md", text)
    for file in ["skills/a b/SKILL.md", "skills/g/deep/SKILL.md", "SKILL.md", "commands/g/x.md", "agents/g/y.md"]:
        tree.write(f"p/{file}", SKILL)
    for file in ["commands/k/SKILL.md", "commands/k/hidden.md"]:
        tree.write(f"p/{file}", SKILL)
    tree.write("p/agents/g/z.md", fenced("name: zed"))
    tree.link("p/commands/linked.md", "g/x.md")
    command = [find_claude(None), "-p", "Hi", "--model=claude-sonnet-5", f"--plugin-dir={tree.root / 'p'}"]
    with ScriptedApi(lambda _: Reply("ok")) as api:
        environment = {"HOME": tmp_path, "ANTHROPIC_API_KEY": API_KEY, "ANTHROPIC_BASE_URL": api.url}
        environment["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
        subprocess.run(command, env=environment, cwd=tmp_path, input=b"", capture_output=True, check=True, timeout=120)
    lines = (api.requests[-1].system_text + api.requests[-1].text).splitlines()
    offered = {line.split()[1].removeprefix("p:").rstrip(":") for line in lines if line.startswith("- p:")}
    components = ComponentFinder(tree.root / "p", {}, tree.root, Problems()).found
    assert {component.name for component in components if component.automatic} == offered
    assert len(offered) > 2 * len(ACCEPTED)


def test_claude_code_is_asked_about_hooks_servers_and_its_own_yaml(tree):
    tree.plugin("off", "off", defaultEnabled=False, commands="./absent")
    tree.plugin("parts", "parts")
    tree.write("parts/.mcp.json", '{"mcpServers": {"remote": {"args": []}}}')
    tree.write("parts/hooks/hooks.json", json.dumps({"hooks": {"PreTooluse": []}}))
    tree.plugin("yaml", "yaml")
    tree.write("yaml/agents/a.md", fenced('description: "Wrapped\nwithout indent"'))
    for folder in ["off", "parts", "yaml"]:
        tree.case(f"{folder}/evals/{folder}")
    suite = check_plugins(tree.load(), find_claude(None))
    assert [one.name for one in suite.cases] == ["off", "parts"]
    assert_one(suite, "error", "yaml/agents/a.md", "drops this file's frontmatter")
    for part in ["absent", "mcpServers.remote", "PreTooluse"]:
        assert part in "\n".join(found(suite, "warning"))


def test_a_component_on_disk_that_the_sandbox_does_not_list_is_an_error(plugin):
    plugin.case()
    for file in ["commands/push.md", "agents/helper.md"]:
        plugin.write(file, SKILL)
    plugin.write("skills/quiet/SKILL.md", fenced("description: Tidy\nuser-invocable: false"))
    [loaded] = plugin.only_case().plugins
    whole = {"skills": ["demo:greet"], "slash_commands": ["demo:greet", "demo:push"], "agents": ["demo:helper"]}
    assert list(unlisted_components(loaded, whole)) == []
    for key, file in [("skills", "SKILL.md"), ("slash_commands", "push.md"), ("agents", "helper.md")]:
        [problem] = unlisted_components(loaded, whole | {key: []})
        assert (problem.severity, problem.file.name) == ("error", file)


def test_a_suite_among_the_agents_is_not_missed_in_the_sandbox(plugin):
    plugin.case("agents/evals/a")
    [loaded] = plugin.only_case().plugins
    assert list(unlisted_components(loaded, {"skills": ["demo:greet"], "agents": []})) == []


@pytest.mark.parametrize("keys", ['description: "Tidy" the code', 'description: "Wrapped\nwithout indent"'])
def test_a_run_pays_nothing_for_a_plugin_whose_skill_is_dropped(evalgate, api, keys):
    evalgate.write(case(), {"skills/tidy/SKILL.md": fenced(keys)})
    result = evalgate.run()
    [error] = [problem for problem in result.document["problems"] if problem["severity"] == "error"]
    assert (result.code, error["file"], api.requests) == (1, "skills/tidy/SKILL.md", [])


def test_a_run_accepts_every_kind_of_component_and_pays_for_no_known_baseline(evalgate, api):
    names = ["skills/größe 2/SKILL.md", "commands/a b.md", "commands/g/x.md", "commands/k/SKILL.md", "agents/g/y.md"]
    evalgate.write(dict.fromkeys(names, fenced("description: Shows: it")), {"agents/z.md": fenced("name: My Agent")})
    evalgate.write(case("one", {"name": "fired", "type": "tool_used", "tool": "Skill"}))
    api.script = steps(Reply(ToolUse("Skill", {"skill": "demo:tidy"})))
    result = evalgate.run("--min-delta", "0.5", EVALGATE_ABLATION="")
    assert (result.code, len(result.runs)) == (0, 1), result
    assert "meanDelta" not in result.document["aggregates"]
