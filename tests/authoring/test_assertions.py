"""A converted assertion passes and fails the same texts as its source."""

import random
import re

import pytest

from evalgate.authoring.assertions import split, to_grader
from evalgate.authoring.regex_dialect import translate
from evalgate.errors import UnusableFile
from evalgate.formats.javascript import JsRegex


def convert(assertion):
    return to_grader(assertion, ["in/a.txt"], [])


def passes(grader, text):
    return (JsRegex(grader.pattern, grader.flags).find(text) is not None) == (grader.match == "contains")


@pytest.mark.parametrize(
    ("assertion", "good", "bad"),
    [
        ({"type": "contains", "value": "a.b (c|d)"}, ["x a.b (c|d)"], ["aXb c", "A.B (C|D)"]),
        ({"type": "contains", "value": "/a/i"}, ["/a/i"], ["a"]),
        ({"type": "contains", "value": 80}, ["80"], ["8"]),
        ({"type": "contains", "value": "Tea", "caseSensitive": False}, ["TEA"], ["te"]),
        ({"type": "icontains", "value": "Tea"}, ["TEA"], ["te"]),
        ({"type": "contains", "text": "8080"}, ["8080"], ["80"]),
        ({"type": "contains", "value": "a", "negate": True}, ["b"], ["a"]),
        ({"type": "contains", "value": "a", "expected": False}, ["b"], ["a"]),
        ({"type": "contains", "value": "a+b", "regex": True}, ["aab"], ["a+b"]),
        ({"type": "output_does_not_contain", "expected": "a"}, ["A"], ["a"]),
        ({"type": "not-contains", "values": ["a", "b"]}, ["c"], ["a", "b"]),
        ({"type": "contains_none", "values": ["a", "b"]}, ["c"], ["a", "b"]),
        ({"type": "containsAny", "values": ["a", "b"]}, ["a", "b"], ["c"]),
        ({"type": "contains_all", "values": ["a", "b"]}, ["b\na"], ["a", "b"]),
        ({"type": "contains_phrase", "phrase": "a-1.0", "text": "It names the tool"}, ["a-1.0"], ["a-100"]),
        ({"type": "output_contains", "pattern": "push.*main|x"}, ["push to main"], ["push"]),
        ({"type": "not_contains_pattern", "pattern": "k-[0-9]{2,}"}, ["k-1"], ["k-12"]),
        ({"type": "equals", "value": "a|b"}, ["a|b\n"], ["a", "a|b c"]),
        ({"type": "starts_with", "value": ["a", "b"]}, ["bc"], ["cb", "c\na"]),
        ({"type": "ends_with", "value": "."}, ["a.\n"], ["a.b"]),
        ({"check": "regex", "pattern": "^TEA:"}, ["TEA: x"], ["tea:", "x\nTEA:"]),
        ({"kind": "regex", "value": "^tea", "flags": "im"}, ["x\nTEA"], ["x tea"]),
        ({"type": "regex", "pattern": "/^tea$/i"}, ["TEA"], ["/tea/"]),
        ({"type": "regex", "pattern": "/api/"}, ["/api/"], ["api"]),
        ({"type": "regex", "pattern": r"a[^]*\p{Lu}[[:digit:]]"}, ["a\nÄ1"], ["ap{Lu}1"]),
        ({"description": "No apology", "not_contains": "sorry"}, ["ok"], ["sorry"]),
        ({"description": "A number", "pattern": r"\d"}, ["1"], ["d"]),
    ],
)
def test_a_check_for_text_means_the_same(assertion, good, bad):
    grader = convert(assertion)
    assert grader.target == "last_message"
    assert [text for text in good + bad if passes(grader, text)] == good


@pytest.mark.parametrize(
    ("assertion", "keys"),
    [
        (
            {"type": "file_not_contains", "path": "a.md", "value": "b"},
            {"pattern": "b", "match": "not_contains", "target": {"source": "file", "path": "a.md"}},
        ),
        ({"type": "file_exists", "path": "out/*.md"}, {"path": "out/*.md"}),
        ({"type": "dir_not_exists", "path": "out"}, {"path": "out/**", "exists": False}),
        ({"type": "file_not_exists", "path": "in/a.txt"}, {"run": "test ! -e ./in/a.txt"}),
        ({"type": "command_succeeds", "command": "make"}, {"run": "make"}),
        ({"type": "tool_not_called", "tool": "Bash"}, {"tool": "Bash", "min": 0, "max": 0, "arm": "both"}),
        ({"type": "llm-rubric", "value": "It is kind"}, {"criteria": "It is kind", "focus": "trace"}),
        ({"description": "Tone", "check": "It is kind"}, {"criteria": "Tone\n\nIt is kind", "focus": "trace"}),
        (
            {"text": "It is rude", "expected": False},
            {"criteria": "PASS only if this is false:\n\nIt is rude", "focus": "trace"},
        ),
    ],
)
def test_other_assertions_get_the_grader_of_their_kind(assertion, keys):
    assert convert(assertion).model_dump(exclude={"name"}, exclude_defaults=True) == keys


def test_an_object_of_several_checks_gives_a_grader_each():
    assert [convert(one).match for one in split({"contains": "a", "not_contains": "b"})] == ["contains", "not_contains"]
    assert [convert(one).criteria for one in split({"tone": "Is kind", "size": "Is short"})] == [
        "tone: Is kind",
        "size: Is short",
    ]


@pytest.mark.parametrize(
    ("assertion", "said"),
    [
        ({"type": "word_count", "max": 9, "description": "Short"}, "the type `word_count`"),
        ({"type": "contains", "terms": ["a"], "description": "Label"}, "its `terms`"),
        ({"description": "Label", "any_of": ["a"]}, "its `any_of`"),
        ({"type": "contains", "value": "a", "min_count": 2}, "its `min_count`"),
        ({"type": "contains", "value": "a", "target": "stderr"}, "its `target`"),
        ({"type": "contains", "text": "Names the port"}, "only a description"),
        ({"type": "contains", "value": ""}, "no text to look for"),
        ({"type": "not_contains", "value": "a", "negate": True}, "negated twice"),
        ({"type": "not_contains_all", "values": ["a", "b"]}, "only all of them"),
        ({"type": "file_contains", "value": "a"}, "which file"),
        ({"type": "file_contains", "path": "*.md", "value": "a"}, "is a glob"),
        ({"type": "file_not_exists", "path": "*.{js,ts}"}, "can match no file"),
        ({"type": "file_exists", "path": "{workspace}/a"}, "placeholder"),
        ({"type": "tool_called", "tool": "run_shell"}, "no tool `run_shell`"),
        *(({"type": "regex", "pattern": one}, "JavaScript") for one in ("(?x) a", "a++", r"\Qa\E", "a(?i)b", "(")),
        (7, "neither a sentence nor an object"),
    ],
)
def test_what_no_grader_can_check_is_refused_and_never_judged(assertion, said):
    with pytest.raises(UnusableFile, match=re.escape(said)):
        convert(assertion)


def test_a_translated_regex_matches_what_python_matches():
    pieces = [
        *(
            "a",
            "B",
            "é",
            "😀+",
            "[😀-😎]",
            r"\U0001F600",
            " ",
            r"\n",
            "^",
            "$",
            r"\A",
            r"\Z",
            "|",
            "a{,2}",
            "a{",
            "}",
            "]",
        ),
        *("[]a]", "[^]a]", r"[a\-\"]", r"\-", r"\"", r"\$", r"\}", "[$]", "(?#c)", "(?=a)", "(?:a|)", r"é\b", r"é\w"),
    ]
    chance = random.Random(0)
    for _ in range(1000):
        pattern = chance.choice(["", "", "(?i)", "(?m)", "(?si)"]) + "".join(chance.choices(pieces, k=3))
        pattern += chance.choice(["", "", "", "(?P<x>a)(?P=x)"])
        ours, theirs = JsRegex(*translate(pattern)), re.compile(pattern)
        for _ in range(12):
            text = "".join(chance.choices('aaabBéÉ😀 \n]{}-"$', k=chance.randrange(5)))
            assert (ours.find(text) is not None) == bool(theirs.search(text)), (pattern, text)
