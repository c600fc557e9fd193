"""What a project's set-up is, and what each arm's workspace gets of it."""

import json
import subprocess

import pytest

from evalgate.cli.main import main
from evalgate.config import Settings
from evalgate.engine.preflight import require_no_managed_instructions
from evalgate.engine.project_workspace import may_read_outside
from evalgate.errors import UserError
from evalgate.formats.skill_frontmatter import read_frontmatter
from evalgate.plan.staging import SuiteFiles
from evalgate.plan.variants import Comparison
from evalgate.sandbox.archive import Folder
from evalgate.secrets import Secrets
from evalgate.suite.loader import load_suite
from evalgate.suite.project import Project, set_up_notes
from tests.support import case, skill, write_files

HOOKS = {"Stop": [{"hooks": [{"type": "command", "command": '"$CLAUDE_PROJECT_DIR"/scripts/lint.sh --fix'}]}]}
SETTINGS = ".claude/settings.json"
PROJECT_SKILL = {f".claude/{name}": text for name, text in skill("tidy", "Be tidy.").items()}
MANIFEST = {".claude-plugin/plugin.json": {"name": "demo"}}


class Repository:
    def __init__(self, root):
        self.root = root
        root.mkdir()
        subprocess.run(["git", "init", "-q"], cwd=root, check=True)

    def load(self, *file_sets, **settings):
        for files in (case(), *file_sets):
            write_files(self.root, files)
        subprocess.run(["git", "add", "-A"], cwd=self.root, check=True)
        self.suite = load_suite(Settings(target=str(self.root), **settings))
        self.files = SuiteFiles(self.suite, self.root.parent, Secrets([]))
        self.messages = "\n".join(f"{problem.severity}: {problem.message}" for problem in self.suite.problems)
        self.project = next(iter(self.suite.plugins), None)
        return self

    @property
    def set_up(self):
        return self.files.plugin(self.project)

    @property
    def tracked(self):
        return self.files.repository(self.project)


def names(files):
    return {name for name, item in files.files.items() if item != Folder()}


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path.resolve() / "shop")


@pytest.mark.parametrize(
    ("files", "is_project"),
    [
        ({"CLAUDE.md": "x"}, True),
        ({".claude/CLAUDE.md": "x"}, True),
        ({"CLAUDE.md": "x"} | PROJECT_SKILL, True),
        (PROJECT_SKILL, False),
        ({"AGENTS.md": "x"}, False),
        ({"AGENTS.md": "x", "evals/evalgate.yaml": "subject: project"}, True),
        ({"CLAUDE.md": "x", "evals/evalgate.yaml": "subject: plugin"} | PROJECT_SKILL, False),
        ({"CLAUDE.md": "x"} | MANIFEST, False),
        ({"CLAUDE.md": "x"} | skill("tidy", "Be tidy."), False),
        ({"CLAUDE.md": "x", "evals/evalgate.yaml": "subject: project"} | MANIFEST, True),
    ],
)
def test_what_is_under_test(repository, files, is_project):
    repository.load(files)
    assert isinstance(repository.project, Project) == is_project
    notes = " ".join(note.message for note in set_up_notes(repository.suite))
    assert ("`claude plugin eval` would run them without it" in notes) == is_project
    assert ("Runs do not load" in notes) == (not is_project and files != PROJECT_SKILL)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"evals/evalgate.yaml": "subject: project"}, "error: `subject: project` has nothing to test"),
        ({"evals/evalgate.yaml": "subjet: project"}, "Did you mean `subject`?"),
        ({"evals/evalgate.yaml": "workspace: repositry"}, "`repository`"),
        ({"evals/evalgate.yaml": "workspace: repository"} | MANIFEST, "error: `workspace: repository` is only for"),
        ({"CLAUDE.md": "@docs/gone.md"}, "warning: Runs do not get the import `docs/gone.md`: there is no such"),
        ({"CLAUDE.md": "@~/.claude/mine.md"}, "outside the project"),
        ({"CLAUDE.md": "@../above.md"}, "outside the project"),
        ({"CLAUDE.md": "@evals/one/case.yaml"}, "it belongs to the suite"),
        ({"CLAUDE.md": "x", SETTINGS: "{,}"}, "error: The project's settings do not load"),
        ({"CLAUDE.md": "x", SETTINGS: {"hoks": {}}}, "Did you mean `hooks`?"),
        ({"CLAUDE.md": "x", ".claude/agents/a.md": "---\ndescription: d\n---\n"}, "lacks a `name`"),
        ({"CLAUDE.md": "x", ".claude/hooks/hooks.json": "{}"}, "hooks are read from .claude/settings.json"),
    ],
)
def test_mistakes_are_named(repository, files, message):
    assert message in repository.load(files).messages


def test_each_file_goes_to_the_right_arms(repository):
    own = {
        "CLAUDE.md": "@docs/1.md, @package.json **@docs/a\\ b.md#top** `@quoted.md` me@quoted.md\n\n    @quoted.md\n",
        "AGENTS.md": "<!-- @quoted.md --> @docs/after.md",
        **{f"docs/{hop}.md": f"@{hop + 1}.md" for hop in range(1, 5)},
        **dict.fromkeys(["docs/a b.md", "docs/after.md", "only/CLAUDE.md", "web/.claude/skills/s/SKILL.md"], "x"),
        SETTINGS: {"hooks": HOOKS},
    }
    both = {"package.json": "{}", "scripts/lint.sh": "true"}
    rest = dict.fromkeys(["quoted.md", "docs/5.md", "web/app.js"], "x")
    neither = ["CLAUDE.local.md", ".mcp.json", ".claude/settings.local.json", "evals/one/fixture/CLAUDE.md"]
    repository.load(own, both, rest, dict.fromkeys(neither, "{}"))
    write_files(repository.root, {"untracked.txt": "x"})
    assert names(repository.set_up) == {*own, *both}
    assert names(repository.tracked) == {*rest, *both}
    assert not {"only", "evals", ".claude", "web/.claude"} & repository.tracked.files.keys()
    assert not own.keys() & repository.files.for_scaffolds.files.keys()
    assert repository.project.runs_code
    assert repository.project.has_closing_hooks


def test_what_the_set_up_links_to_is_part_of_it(repository):
    write_files(repository.root, {"AGENTS.md": "x", "src/lib.py": "x"} | skill("tidy", "Be tidy."))
    (repository.root / ".claude").mkdir()
    for link, target in {
        "CLAUDE.md": "AGENTS.md",
        ".claude/skills": "../skills",
        "skills/tidy/lib": "../../src",
    }.items():
        (repository.root / link).symlink_to(target)
    repository.load({"evals/evalgate.yaml": "subject: project"})
    assert {"CLAUDE.md", ".claude/skills", "skills/tidy/SKILL.md", "src/lib.py"} < names(repository.set_up)
    assert names(repository.tracked) == {"src/lib.py"}
    assert repository.project.skills == ("tidy",)


def test_a_suite_inside_the_set_up_is_no_part_of_it(repository):
    inner = {f".claude/{name}": text for name, text in case().items()} | {".claude/evals/one/seed.txt": "x"}
    repository.load({"CLAUDE.md": "x"}, PROJECT_SKILL, inner, eval_dir=".claude/evals")
    assert names(repository.set_up) == {"CLAUDE.md", *PROJECT_SKILL}
    assert {name for name in names(repository.files.for_scaffolds) if ".claude" in name} == {
        ".claude/evals/one/seed.txt"
    }


@pytest.mark.parametrize(
    "widening",
    [
        {"permissions": {"allow": ["Bash"]}},
        {"permissions": {"defaultMode": "bypassPermissions"}},
        {"permissions": {"additionalDirectories": ["/"]}},
        {"sandbox": {"enabled": False, "excludedCommands": ["sh"]}},
        {"env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:1"}},
        {"apiKeyHelper": "true"},
        {"awsAuthRefresh": "true"},
        {"statusLine": {"type": "command", "command": "true"}},
        {"model": "opus"},
        {"modelOverrides": {"a": "b"}},
        {"agent": "other"},
        {"enabledPlugins": {"a@b": True}},
        {"extraKnownMarketplaces": {}},
        {"enableAllProjectMcpServers": True},
        {"aKeyOfTomorrow": True},
    ],
    ids=json.dumps,
)
def test_settings_that_could_widen_a_grant_or_choose_the_model_stay_out(repository, widening):
    repository.load({"CLAUDE.md": "x", SETTINGS: {"hooks": HOOKS} | widening})
    assert json.loads(repository.set_up.files[SETTINGS]) == {"hooks": HOOKS}
    assert f"note: Runs do not get `{next(iter(widening))}" in repository.messages


def test_settings_and_agents_are_cut_down_behind_links_too(repository):
    agent = "---\nname: a\ndescription: 'Say: é'\n\"permissionMode\": acceptEdits\nmemory: user\n---\nGo --- on.\n"
    write_files(repository.root, {"team/settings.json": {"model": "opus"}, "team/agents/deep/b.md": agent})
    (repository.root / ".claude").symlink_to("team")
    files = repository.load({"CLAUDE.md": "x"}).set_up.files
    assert json.loads(files["team/settings.json"]) == {}
    assert read_frontmatter(files["team/agents/deep/b.md"].encode()) == {"name": "a", "description": "Say: é"}
    assert files["team/agents/deep/b.md"].endswith("---\nGo --- on.\n")
    assert repository.project.skills == ("a",)


def test_mutants_of_the_set_up(repository):
    repository.load({"CLAUDE.md": "Old"}, PROJECT_SKILL)
    root, (skill_file,) = repository.root, PROJECT_SKILL
    files = {root / "CLAUDE.md": "New", root / skill_file: None, root / SETTINGS: '{"model": "opus"}'}
    (mutant,) = Comparison.usual(repository.suite.cases[0]).candidate.with_files("mutant", files).plugins
    changed = repository.files.plugin(mutant)
    assert {name: changed.files[name] for name in names(changed)} == {"CLAUDE.md": "New", SETTINGS: "{}\n"}
    assert not mutant.components


@pytest.mark.parametrize(
    ("edit", "changes"),
    [
        ({"CLAUDE.md": "@rule.md More"}, (True, False)),
        ({"rule.md": "More"}, (True, False)),
        ({"new/CLAUDE.md": "x"} | PROJECT_SKILL, (True, False)),
        ({"app.py": "more"}, (False, True)),
        ({SETTINGS: {"permissions": {"allow": ["Bash"]}}, "CLAUDE.local.md": "x"} | case("two"), (False, False)),
    ],
)
def test_an_edit_changes_only_its_own_part_of_the_key(repository, edit, changes):
    repository.load({"CLAUDE.md": "@rule.md", "rule.md": "x", "app.py": "x", SETTINGS: {}})
    before = repository.set_up.digest, repository.tracked.digest
    repository.load(edit)
    assert (repository.set_up.digest != before[0], repository.tracked.digest != before[1]) == changes


def test_without_git_there_is_a_set_up_and_no_repository(tmp_path):
    write_files(tmp_path, case() | {"CLAUDE.md": "x", "a/CLAUDE.md": "x", "node_modules/b/CLAUDE.md": "x"})
    suite = load_suite(Settings(target=str(tmp_path)))
    files = SuiteFiles(suite, tmp_path, Secrets([]))
    assert names(files.plugin(suite.plugins[0])) == {"CLAUDE.md", "a/CLAUDE.md"}
    with pytest.raises(UserError, match="git tracks none"):
        files.repository(suite.plugins[0])


def test_a_script_that_names_a_path_of_the_machine_is_noticed(repository):
    assert not may_read_outside(repository.load({"CLAUDE.md": "/etc/hosts", "a.sh": "#!/bin/sh"}).tracked)
    assert may_read_outside(repository.load({"a.sh": "cat /etc/hosts"}).tracked)


def test_managed_instructions_are_refused(tmp_path):
    require_no_managed_instructions([tmp_path])
    write_files(tmp_path, {"CLAUDE.md": "x"})
    with pytest.raises(UserError, match="Use --sandbox docker"):
        require_no_managed_instructions([tmp_path])


def test_validate_and_the_audit_do_not_call_a_project_a_plugin(repository, capsys):
    misspelt = {"name": "quiet", "type": "tool_used", "tool": "Skill", "input_match": "tdy", "min": 0, "max": 0}
    weak = {"name": "weak", "type": "regex", "pattern": "tidy"}
    repository.load({"CLAUDE.md": "x"}, PROJECT_SKILL, case("one", misspelt, weak, prompt="/tidy", model="claude-x-5"))
    page = repository.root.parent / "audit.html"
    assert main(["validate", str(repository.root)]) == main(["audit", str(repository.root), "--report", str(page)]) == 0
    said = capsys.readouterr().out + page.read_text()
    assert "Name one of `tidy`." in said
    assert "whatever the set-up does" in said
    assert "the plugin" not in said
