import json

import pytest

from evalgate.config import Settings
from evalgate.errors import UserError
from evalgate.suite.loader import load_suite
from tests.suite.support import REGEX, SKILL, assert_one, dirs, found


def plugins_of(suite):
    return {case.dir: [plugin.name for plugin in case.plugins] for case in suite.cases}


def test_discovery(plugin):
    for folder in [".hid", "_und", "g/x", "g/x/fixtures/inner", "results/r", "g/node_modules/n", "mocks/m"]:
        plugin.case(f"evals/{folder}")
    plugin.case("node_modules/other/evals/n")
    plugin.case(".claude/worktrees/copy/evals/w")
    assert dirs(plugin.load(mocks="off")) == ["evals/.hid", "evals/_und", "evals/g/x"]


@pytest.mark.parametrize("stray", ["g/mocks/prompt.md", "g/results/prompt.md", "b/graders/g.md", "PROMPT.md"])
def test_what_is_almost_a_case_is_named(plugin, stray):
    plugin.case()
    plugin.write(f"evals/{stray}", REGEX)
    assert dirs(plugin.load()) == ["evals/a"]
    assert len(found(plugin.load(), "warning")) == 1


def test_duplicate_names_both_run(plugin):
    plugin.case("evals/g/x")
    plugin.case("evals/h/x")
    suite = plugin.load()
    assert dirs(suite) == ["evals/g/x", "evals/h/x"]
    assert_one(suite, "warning", "evals/h/x/prompt.md", "evals/g/x")


@pytest.mark.parametrize(
    ("target", "names"),
    [("evals", "axy"), ("evals/g", "xy"), ("evals/g/x", "x"), ("evals/g/x/prompt.md", "x"), ("evals/a/graders", "a")],
)
def test_a_part_of_a_suite(plugin, target, names):
    for folder in ["a", "g/x", "g/y"]:
        plugin.case(f"evals/{folder}")
    suite = plugin.load(target)
    assert "".join(case.name for case in suite.cases) == names
    assert (suite.root, suite.results_dir) == (plugin.root, plugin.root / "evals/results")
    assert all(case.dir.startswith("evals/") and case.plugins[0].name == "demo" for case in suite.cases)


def test_a_case_outside_the_suite_can_be_named(plugin):
    plugin.case("qa/a")
    assert plugins_of(plugin.load("qa/a/prompt.md")) == {"qa/a": ["demo"]}


def test_the_flag_wins_over_the_manifest_and_a_bad_manifest_value_is_named(tree):
    for folder in ["evals", "quality/tests", "qa"]:
        tree.case(f"{folder}/a")
    tree.plugin(".", "demo", experimental={"evals": "quality/tests"})
    assert dirs(tree.load()) == dirs(tree.load("quality/tests/a")) == ["quality/tests/a"]
    assert dirs(tree.load(eval_dir="qa")) == ["qa/a"]
    tree.plugin(".", "demo", experimental={"evals": "../qa"})
    assert dirs(tree.load()) == ["evals/a"]
    assert_one(tree.load(), "warning", "plugin.json:4")


def test_a_marketplace_runs_each_case_with_its_own_plugin(tree):
    tree.write(".claude-plugin/marketplace.json", "{}")
    tree.plugin("plugins/p", "one")
    tree.plugin("plugins/q", "two", experimental={"evals": "qa"})
    for folder in ["evals/r", "plugins/p/evals/a", "plugins/p/skills/greet/evals/s", "plugins/q/qa/a"]:
        tree.case(folder)
    suite = tree.load()
    assert plugins_of(suite) == {
        "evals/r": [],
        "plugins/p/evals/a": ["one"],
        "plugins/p/skills/greet/evals/s": ["one"],
        "plugins/q/qa/a": ["two"],
    }
    assert [case.rules.two_arms for case in suite.cases] == [False, True, True, True]
    assert_one(suite, "warning", "No plugin was found")
    assert_one(tree.load(ablation="with-without"), "error", "evals/r", "no plugin")


@pytest.mark.parametrize(
    ("file", "name"),
    [("skills/x/SKILL.md", "repo"), ("SKILL.md", "repo"), ("x/SKILL.md", "x"), (".claude/skills/x/SKILL.md", "x")],
)
def test_bare_skills_are_a_plugin(tree, file, name):
    tree.write(file, SKILL)
    tree.case()
    assert plugins_of(tree.load()) == plugins_of(tree.load("evals/a")) == {"evals/a": [name]}


def test_a_checkout_below_a_folder_called_evals(tree):
    tree.plugin("evals/checkout/p", "demo")
    tree.write("evals/checkout/.git")
    tree.case("evals/checkout/p/evals/a")
    assert dirs(tree.load("evals/checkout")) == ["p/evals/a"]


def test_links_inside_are_followed_and_loops_are_not(plugin):
    plugin.case("shared/a", grader=None)
    plugin.write("shared/checks/g.md", REGEX)
    plugin.link("shared/a/graders", "../checks")
    plugin.link("evals/linked", "../shared/a")
    plugin.link("evals/up", "..")
    plugin.link("evals/self", "self")
    case = plugin.only_case()
    assert (case.name, case.dir, case.path) == ("linked", "evals/linked", plugin.root / "shared/a")


@pytest.mark.parametrize("name", ["", "/a", "/a/prompt.md", "/a/graders", "/a/graders/g.md"])
def test_links_never_lead_outside(plugin, name):
    plugin.case("../outside/a")
    if "/a/" in name:
        plugin.write("evals/a/graders/other.md", REGEX) if "prompt" in name else plugin.write("evals/a/prompt.md", "Hi")
    plugin.link(f"evals{name}", plugin.root.parent / f"outside{name}")
    suite = plugin.load()
    assert suite.cases == ()
    assert any("leads outside" in problem for problem in found(suite, "error"))


@pytest.mark.parametrize(
    ("file", "said"),
    [("eval/a/prompt.md", "Did you mean `eval`?"), ("evals/x.md", "evalgate init"), ("evals/evals.json", "--from")],
)
def test_no_cases_says_why(plugin, file, said):
    plugin.write(file)
    assert_one(plugin.load(), "error", "No cases were found", said)


@pytest.mark.parametrize(("target", "said"), [("skils", "Did you mean"), ("skills/greet/SKILL.md", "not a case file")])
def test_a_bad_target(plugin, target, said):
    with pytest.raises(UserError, match=said):
        plugin.load(target)


class TestInstalled:
    @pytest.fixture(autouse=True)
    def installed(self, tree, monkeypatch):
        for folder, name in [("cache/m/one", "one"), ("cache/m/two", "two"), ("skills/folder", "two")]:
            tree.plugin(f"config/{folder}", name)
            tree.case(f"config/{folder}/evals/a")
        installs = {f"{n}@m": [{"installPath": str(tree.root / "config/cache/m" / n)}] for n in ["one", "two"]}
        tree.write("config/plugins/installed_plugins.json", json.dumps({"version": 2, "plugins": installs}))
        monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tree.root / "config"))
        monkeypatch.chdir(tree.root)

    @pytest.mark.parametrize(
        ("name", "folder"), [("one", "cache/m/one"), ("two@m", "cache/m/two"), ("two@skills-dir", "skills/folder")]
    )
    def test_by_name(self, tree, name, folder):
        suite = load_suite(Settings(target=name))
        assert (suite.root, suite.installed, dirs(suite)) == (tree.root / "config" / folder, True, ["evals/a"])
        assert suite.results_dir == tree.root / "evals/results"

    @pytest.mark.parametrize(("name", "said"), [("two", "`two@m`, `two@skills-dir`"), ("one@n", "mean `one@m`")])
    def test_an_unclear_name(self, name, said):
        with pytest.raises(UserError, match=said):
            load_suite(Settings(target=name))
