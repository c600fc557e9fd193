import json
from pathlib import Path

from evalgate.config import Settings
from evalgate.suite.loader import load_suite

SKILL = "---\ndescription: Greets people.\n---\nSay hello.\n"
REGEX = "---\ntype: regex\n---\nhello\n"
CASE_YAML = 'schema_version: "1.1"\nname: a\n'


class Tree:
    def __init__(self, root: Path):
        self.root = root

    def write(self, name, content=""):
        file = self.root / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return file

    def link(self, name, target):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).symlink_to(target)

    def plugin(self, folder, name, **manifest):
        self.write(f"{folder}/.claude-plugin/plugin.json", json.dumps({"name": name, **manifest}, indent=2))
        self.write(f"{folder}/skills/greet/SKILL.md", SKILL)

    def case(self, folder="evals/a", frontmatter="", prompt="Greet me.", grader=REGEX, yaml=None):
        self.write(f"{folder}/prompt.md", f"---\n{frontmatter}\n---\n{prompt}\n")
        if grader:
            self.write(f"{folder}/graders/g.md", grader)
        if yaml is not None:
            self.write(f"{folder}/case.yaml", CASE_YAML + yaml)

    def load(self, target=".", **settings):
        return load_suite(Settings(target=str(self.root / target), **settings))

    def only_case(self, target=".", **settings):
        suite = self.load(target, **settings)
        assert found(suite, "error") == []
        [case] = suite.cases
        return case


def found(suite, severity):
    """Problems as `file:line message fix`. Notes about the suite as a whole are left out."""
    return [
        f"{problem.fields(suite.root)['file']}:{problem.line} {problem.message} {problem.fix}"
        for problem in suite.problems
        if problem.severity == severity and (problem.file or severity != "note")
    ]


def assert_one(suite, severity, *parts):
    [problem] = found(suite, severity)
    assert [part for part in parts if part not in problem] == [], problem


def dirs(suite):
    return [case.dir for case in suite.cases]


def grader(keys, body=""):
    return f"---\n{keys}\n---\n{body}"
