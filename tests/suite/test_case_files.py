import json
import os

import pytest

from evalgate.formats import limits
from tests.suite.support import CASE_YAML, REGEX, assert_one, dirs, found

TURN = json.dumps({"type": "user", "uuid": "1", "message": {"role": "user", "content": "Hi"}})


def test_defaults(plugin):
    plugin.case()
    case = plugin.only_case()
    assert (case.name, case.dir, case.source, case.prompt) == ("a", "evals/a", "prose", "Greet me.")
    assert (case.runs, case.max_turns, case.timeout_seconds, case.model) == (3, 10, 300, None)
    assert case.rules.two_arms


def test_prompt_md_wins_key_by_key_and_the_operator_wins_over_both(plugin):
    yaml = "runs: 5\ntags: [x]\nexecution: {model: m1, max_turns: 4, prompt: Other}\n"
    plugin.case(frontmatter="max_turns: 7\nname: b", yaml=yaml)
    case = plugin.only_case()
    assert (case.name, case.source, case.prompt) == ("b", "mixed", "Greet me.")
    assert (case.runs, case.tags, case.model, case.max_turns) == (5, ("x",), "m1", 7)
    case = plugin.only_case(runs=1, model="m2")
    assert (case.runs, case.model) == (1, "m2")


def test_a_whole_case_in_yaml(plugin):
    graders = "graders:\n  - {name: g, type: regex, pattern: hi}\n"
    plugin.write("evals/a/case.yaml", CASE_YAML + "execution: {prompt: Hi}\n" + graders)
    case = plugin.only_case()
    assert (case.source, case.prompt, case.graders[0].line) == ("case_yaml", "Hi", 5)


def test_an_empty_case_yaml_is_ignored(plugin):
    plugin.case()
    plugin.write("evals/a/case.yaml")
    assert plugin.only_case().source == "prose"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff---\r\nmax_turns: 7\r\n---\r\nOne\r\n---\r\nTwo\r\n",
        "---  \nmax_turns:\t7\n---\t\n\n\n  One\n---\nTwo  \n\n",
        "\n---\nmax_turns: 7\n---\nOne\n---\nTwo",
        "---\ndescription: a --- b\nmax_turns: 7.0\n---\nOne\n---\nTwo",
    ],
)
def test_files_as_people_save_them(plugin, text):
    plugin.case("evals/ünï cödé 日本")
    plugin.write("evals/ünï cödé 日本/prompt.md", text)
    case = plugin.only_case()
    assert (case.max_turns, case.prompt) == (7, "One\n---\nTwo")


@pytest.mark.parametrize(
    ("frontmatter", "key", "value"),
    [
        ("tags: smoke", "tags", ("smoke",)),
        ("tags: [1.10]", "tags", ("1.10",)),
        ("allowed_tools: Read, Bash(npm test *)", "allowed_tools", ("Read", "Bash(npm test *)")),
        ("name: 012", "name", "012"),
        ('max_turns: "7"', "max_turns", 7),
        ("max_turns:", "max_turns", 10),
        ("model: null", "model", None),
        ("env: {EVAL_A: 1}", "env", {"EVAL_A": "1"}),
        ("schema_version: 1.1", "name", "a"),
    ],
)
def test_a_plain_meaning_is_accepted_with_a_note(plugin, frontmatter, key, value):
    plugin.case(frontmatter=frontmatter)
    assert getattr(plugin.only_case(), key) == value
    assert_one(plugin.load(), "note", "prompt.md:2", "would refuse")


@pytest.mark.parametrize(
    ("frontmatter", "said"),
    [
        ("allowed-tools: [Read]", "Did you mean `allowed_tools`?"),
        ("context: {}", "case.yaml"),
        ("threshold: 0.5", "evalgate.yaml"),
        ("max_turns: 201", "at most 200"),
        ("runs: 0", "at least 1"),
        ("runs: 2.5", "whole number"),
        ("runs: true", "whole number"),
        ("env: {foo: a}", "`EVAL_FOO`"),
        ('env: {EVAL_A: "\\0"}', "NUL"),
        ('schema_version: "2.0"', '"1.1"'),
        ("plugins: [../../skils]", "Did you mean `skills`?"),
        ("plugins: [../../..]", "leads outside"),
    ],
)
def test_faulty_frontmatter(plugin, frontmatter, said):
    plugin.case(frontmatter=frontmatter)
    suite = plugin.load()
    assert suite.cases == ()
    assert_one(suite, "error", "evals/a/prompt.md:2", said)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("---\nruns: 1\nHello", "never closed"),
        ("---\nruns:\xa01\n---\nHello", ":2 This line has a no-break space"),
        ("---\ntags: [" + "[], " * 300 + "]\n---\nHello", "Over 200"),
        ("---\n- a\n---\nHello", "a list"),
        ("---\n---\n \n", "prompt is empty"),
        ("---\n---\n\nTODO: describe what the agent should do\n", ":4 The prompt is still a placeholder"),
        ("Hello".encode("utf-16"), "UTF-8"),
        ("Hello".encode("utf-16-le"), "UTF-8"),
        ("Hello\ncafé".encode("cp1252"), ":2 The file is not UTF-8"),
        ("x" * (limits.DEFINITION_BYTES + 1), "limit of 2 MB"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_unusable_prompt_files(plugin, content, said):
    plugin.case()
    plugin.write("evals/a/prompt.md", content)
    assert_one(plugin.load(), "error", said)


def test_a_prompt_may_mention_a_todo(plugin):
    plugin.case(prompt="TODO: handle errors\n\nResolve the comment above.")
    assert plugin.only_case().prompt.startswith("TODO:")


def test_a_fifo_is_refused_without_being_opened(plugin):
    plugin.write("evals/a/graders/g.md", REGEX)
    os.mkfifo(plugin.root / "evals/a/prompt.md")
    assert_one(plugin.load(), "error", "not a regular file")


def test_a_misplaced_key_in_case_yaml_is_named_and_the_case_loads(plugin):
    plugin.case(yaml="max_turns: 7\n")
    assert plugin.only_case().max_turns == 10
    assert_one(plugin.load(), "warning", "case.yaml:3", "under `execution:`")


@pytest.mark.parametrize("name", ["Prompt.md", "case.yml"])
def test_other_spellings_of_the_file_are_read(plugin, name):
    plugin.write(f"evals/a/{name}", "Hi" if name == "Prompt.md" else CASE_YAML + "execution: {prompt: Hi}")
    plugin.write("evals/a/graders/g.md", REGEX)
    assert plugin.only_case().prompt == "Hi"
    assert_one(plugin.load(), "note", name, "would skip it")


def test_every_problem_is_reported_at_once_and_good_cases_stay(plugin):
    plugin.case("evals/good")
    grader = "---\ntype: regex\nwieght: 2\n---\n(\n"
    plugin.case(frontmatter="runs: 0\ntgas: [x]", prompt="", grader=grader, yaml="context: {scaffold_script: no.sh}")
    suite = plugin.load()
    assert (dirs(suite), suite.cases_found) == (["evals/good"], 2)
    places = [problem.split()[0].removeprefix("evals/a/") for problem in found(suite, "error")]
    assert places == ["case.yaml:3", "graders/g.md:3", "graders/g.md:5", "prompt.md:2", "prompt.md:3", "prompt.md:4"]


def test_context_paths_are_resolved(plugin):
    plugin.case(yaml="context: {scaffold_script: s.sh, history_file: h.jsonl, add_dirs: [data]}")
    script, history = plugin.write("evals/a/s.sh", "true\n"), plugin.write("evals/a/h.jsonl", TURN)
    plugin.write("shared/x.txt")
    plugin.link("evals/a/data", "../../shared")
    case = plugin.only_case()
    assert (case.scaffold_script, case.history_file, case.add_dirs) == (script, history, (plugin.root / "shared",))


def test_history_takes_one_arm_unless_two_are_asked_for(plugin):
    plugin.case(yaml="context: {history_file: h.jsonl}")
    plugin.write("evals/a/h.jsonl", TURN)
    assert not plugin.only_case().rules.two_arms
    assert plugin.only_case(ablation="with-without").rules.two_arms


@pytest.mark.parametrize(
    ("context", "said"),
    [
        ("scaffold_script: setpu.sh", "Did you mean `setup.sh`?"),
        ("scaffold_script: outside.sh", "leads outside"),
        ("scaffold_script: loop", "no file"),
        ("history_file: plain.jsonl", "not a Claude Code session"),
        ("add_dirs: [.]", "not a folder of fixtures"),
        ("add_dirs: [..]", "not a folder of fixtures"),
        ("add_dirs: [graders]", "not a folder of fixtures"),
        ("add_dirs: [../../skills]", "not a folder of fixtures"),
        ("add_dirs: [setup.sh]", "no folder"),
    ],
)
def test_faulty_context(plugin, context, said):
    plugin.case(yaml=f"context: {{{context}}}")
    plugin.write("evals/a/setup.sh")
    plugin.write("evals/a/plain.jsonl", '{"role": "user", "content": "Hi"}')
    plugin.link("evals/a/outside.sh", plugin.write("../outside.sh"))
    plugin.link("evals/a/loop", "loop")
    assert_one(plugin.load(), "error", said)


def test_a_crlf_scaffold_is_named(plugin):
    plugin.case(yaml="context: {scaffold_script: s.sh}")
    plugin.write("evals/a/s.sh", "git init\r\n")
    assert_one(plugin.load(), "warning", "s.sh:1", "CRLF")


@pytest.mark.parametrize("prompt", ["/greet Ann", "/demo:greet"])
def test_a_slash_command_warns_with_a_rule_that_silences_it(plugin, prompt):
    plugin.case(prompt=prompt)
    [warning] = [problem for problem in plugin.load().problems if problem.severity == "warning"]
    assert "plain text" in warning.message
    plugin.write("evals/evalgate.yaml", warning.fix.split("`")[1])
    assert not plugin.only_case().rules.two_arms
    assert found(plugin.load(), "warning") == []


def test_a_prompt_that_starts_with_a_path_is_no_slash_command(plugin):
    plugin.case(prompt="/etc/hosts looks wrong")
    assert found(plugin.load(), "warning") == []
