import json

import pytest

from evalgate.errors import UnusableFile
from evalgate.formats import limits
from evalgate.formats.yaml12 import parse


@pytest.mark.parametrize(
    ("written", "value"),
    [
        *[(text, text) for text in ["yes", "on", "no", "1:30", "2024-01-02", "1_000", r"\d+\s", "a---b", "a\u2028b"]],
        *[("010", 10), ("0o10", 8), ("0x10", 16), ("1e3", 1000), ("7.0", 7), (".5", 0.5), ("True", True), ("~", None)],
        ("!!str 42", "42"),
        (r'"\ud83d\ude00"', "😀"),
        (r"'\ud83d\ude00'", r"\ud83d\ude00"),
        (r'"\\ud83d\\ude00"', r"\ud83d\ude00"),
        ("[Bash(git:*), WebFetch(domain:a.com)]", ["Bash(git:*)", "WebFetch(domain:a.com)"]),
    ],
)
def test_scalars_are_those_of_yaml_1_2(written, value):
    parsed = parse(f"key: {written}").value["key"]
    assert (parsed, type(parsed)) == (value, type(value))


def test_json_indented_with_tabs_is_yaml():
    value = {"a": ["😀", {"b": None}]}
    assert parse(json.dumps(value, indent="\t")).value == value


def test_aliases_and_merges_are_copies():
    value = parse("a: &x {p: 1, q: [2]}\nb: {<<: *x, p: 3}").value
    assert value["b"] == {"p": 3, "q": [2]}
    assert value["b"]["q"] is not value["a"]["q"]


def test_the_last_duplicate_wins_and_is_named():
    parsed = parse("a: 1\na: 2")
    assert parsed.value == {"a": 2}
    assert [line for line, *_ in parsed.warnings] == [2]


def test_curly_quotes_are_named():
    assert "Curly quotes" in parse("a: “b”").warnings[0][1]


def test_a_hash_that_cuts_a_value_is_named_and_a_comment_is_not():
    assert "only `issue`" in parse(r"a: issue #\d+").warnings[0][1]
    assert parse("a: issue # why").warnings == []


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("b: c: d", "single quotes"),
        ("b: [a-z]+", "single quotes"),
        ("b: *.md", "single quotes"),
        ("b: *md", "single quotes"),
        ("b: !zzz", "single quotes"),
        ("b: {{input}}", "single quotes"),
        ("b: 'open\nc: 1", "single quotes"),
        (r'b: "\d+"', "backslash"),
        ("\tb: 1", "not tabs"),
        ("b: &x [*x]", "single quotes"),
        ("b:\xa0c\nd: 1", "plain space"),
        ("\xa0\xa0b: 1", "plain space"),
        ("```", "code fence"),
        ("<<: 1", "alias of a mapping"),
    ],
)
def test_faulty_yaml_has_a_line_and_a_fix(text, fix):
    with pytest.raises(UnusableFile) as caught:
        parse(f"a: 'one'\n{text}\n", first_line=5)
    assert caught.value.line == 6
    assert fix in caught.value.fix


@pytest.mark.parametrize(
    "text",
    [
        "a: " + "[" * 500_000,
        "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
        "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(limits.YAML_DEPTH + 1)),
        f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 200}]",
    ],
    ids=["nesting", "alias bomb", "nesting by alias", "long text by alias"],
)
def test_what_is_past_a_limit_is_refused(text):
    with pytest.raises(UnusableFile, match="limit"):
        parse(text)
