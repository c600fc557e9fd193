"""Graders that a group or a tag shares."""

import pytest

from tests.suite.support import assert_one, dirs, found

FILE = "evals/shared-graders.yaml"


def says(name, pattern="x"):
    return f"{{name: {name}, type: regex, pattern: '{pattern}'}}"


def patterns(suite):
    assert found(suite, "error") == []
    return {case.name: {grader.name: grader.pattern for grader in case.graders} for case in suite.cases}


def test_the_nearest_grader_of_a_name_wins(plugin):
    plugin.write(FILE, f"graders: [{says('g', 'top')}, {says('h', 'top')}]\nby_tag:\n  t: [{says('h', 'tag')}]")
    plugin.write("evals/group/shared-graders.yml", f"graders: [{says('g', 'group')}]")
    plugin.case("evals/own")
    plugin.case("evals/tagged", "tags: [t]", grader=None)
    plugin.case("evals/group/inner", grader=None)
    assert patterns(plugin.load()) == {
        "own": {"g": "hello", "h": "top"},
        "tagged": {"g": "top", "h": "tag"},
        "inner": {"g": "group", "h": "top"},
    }
    assert patterns(plugin.load("evals/group/inner")) == {"inner": {"g": "group", "h": "top"}}
    assert found(plugin.load(), "warning") == []


def test_a_shared_grader_takes_each_row_and_finds_its_schema_beside_its_file(plugin):
    plugin.write(FILE, f"graders: [{says('g', '{{row.x}}')}, {{name: s, type: json_schema, schema: s.json}}]")
    plugin.write("evals/s.json", '{"type": "array"}')
    plugin.case(prompt="{{row.x}}", grader=None, yaml="rows: [{x: a}, {x: b}]")
    graders = [case.graders for case in plugin.load().cases]
    assert [(text.pattern, fits.content) for text, fits in graders] == [(x, {"type": "array"}) for x in "ab"]


@pytest.mark.parametrize(
    ("content", "parts"),
    [
        ("graders: [", ["not valid YAML"]),
        (f"grader: [{says('h')}]", ["Did you mean `graders`"]),
        (f"tags: {{t: [{says('h')}]}}", ["by_tag:"]),
        (f"by_tag: {{t: {says('h')}}}", ["Make it a list"]),
        (f"graders:\n- {says('h', '(')}", [":2", "not a JavaScript regex"]),
        (f"graders:\n- {says('h')}\n- {says('h')}", [":3", "Two graders"]),
        (f"graders: [{says('h', '{{row.x}}')}]", ["no `rows`"]),
    ],
)
def test_a_fault_is_reported_once_and_stops_only_the_cases_below(plugin, content, parts):
    plugin.write("evals/group/shared-graders.yaml", content)
    for folder in ("group/a", "group/b", "other"):
        plugin.case(f"evals/{folder}")
    suite = plugin.load()
    assert_one(suite, "error", "group/shared-graders.yaml", *parts)
    assert dirs(suite) == ["evals/other"]


def test_a_misspelt_tag_is_named(plugin):
    plugin.write(FILE, f"by_tag:\n  smok: [{says('h')}]")
    plugin.case(frontmatter="tags: [smoke]")
    assert_one(plugin.load(), "warning", f"{FILE}:2", "Did you mean `smoke`")
    assert_one(plugin.load(), "note", "`claude plugin eval` ignores this file")
