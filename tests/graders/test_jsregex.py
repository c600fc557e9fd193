import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from evalgate.formats.javascript import JsRegex, regex_error, stringify


@pytest.mark.parametrize(
    ("pattern", "flags", "text", "matches"),
    [
        ("a$", "", "a\n", 0),
        ("a$", "m", "a\na", 2),
        ("a.b", "", "a\nb", 0),
        ("a.b", "s", "a\nb", 1),
        ("A", "gi", "aa", 2),
        ("x*", "", "abcdefghi", 10),
        (r"\d", "", "٣", 0),
        (r"\p{Lu}", "u", "aÉ", 1),
        (r"\p{Lu}", "", "É", 0),
        ("(?<=a)b", "", "ab b", 1),
        ("(?i:a)b", "", "Ab AB", 1),
        ("a", "y", "ba", 0),
        ("a", "y", "aaba", 2),
        ("x*", "y", "é😀", 4),
        (".", "", "😀", 2),
        (".", "u", "😀", 1),
        (r"[\ud800-\udbff][\udc00-\udfff]", "", "a😀", 1),
        (r"[\u0080-\uffff]", "", "😀", 2),
        (r"\\ud83d", "", r"\ud83d", 1),
        (r"\u{1F600}", "", "😀", 0),
        (r"\u{1F600}", "u", "😀", 1),
        ("😀", "", "😀😁", 1),
        (".*b", "", "ab\nab", 2),
        (".*?b|c", "", "c", 1),
        (".*b", "y", "ab", 1),
    ],
)
def test_matches_are_javascripts(pattern, flags, text, matches):
    regex = JsRegex(pattern, flags)
    assert regex.count(text) == matches
    assert (regex.find(text) is not None) == (matches > 0)


PIECES = ["(?=.*a)", "(?=.*?b$)", r"(?=[\s\S]*(a|^b))", r"(?=[^]*\)|b)", "(?!.*a)", ".*", r"[\s\S]*?", "b", "|"]


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=3).map("".join), st.sampled_from(["", "m", "s"]), st.text("ab\n"))
@example("(?=.*z|b)", "", "ab")
@example("(?=.*a)b", "", "aba")
@example(r"(?=[\s\S]*a)(?=.*b)", "", "\nba")
def test_shortcuts_never_change_whether_a_regex_matches(pattern, flags, text):
    regex = JsRegex(pattern, flags)
    assert (regex.find(text) is not None) == (regex.count(text) > 0)


@pytest.mark.parametrize("flags", ["", "u"])
def test_the_index_counts_python_characters(flags):
    assert JsRegex("x", flags).find("é😀😀x") == 3


@pytest.mark.parametrize(
    ("pattern", "flags", "said"),
    [
        ("(?i)a", "", "flags"),
        ("(?P<a>b)", "", "(?<name>"),
        ("a++", "", "possessive"),
        ("(", "", "paren"),
        pytest.param("a|" * 100_000, "", "longer than", id="huge"),
        ("a", "x", "not a flag"),
        ("a", "ii", "repeat"),
        ("a", "uv", "exclude"),
        ("[😀-🙏]", "", "flag u"),
    ],
)
def test_an_invalid_regex_is_explained(pattern, flags, said):
    assert said in regex_error(pattern, flags)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ({"b": 1.0, "10": [True, None], "2": "é<\u2028", "01": 0}, '{"2":"é<\u2028","10":[true,null],"b":1,"01":0}'),
        ([1e21, 1e20, 1e-7, 0.000001, -0.0, 1.5, 100], "[1e+21,100000000000000000000,1e-7,0.000001,0,1.5,100]"),
        ('"\\\n\x01\x7f', '"\\"\\\\\\n\\u0001\x7f"'),
    ],
)
def test_stringify_writes_what_javascript_does(value, text):
    assert stringify(value) == text
