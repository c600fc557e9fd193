import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalgate.formats.globs import glob_error, matching

CREATED = ["a.txt", ".dot", ".hd/c.txt", "sub/deep/b.md", "Z [1].txt"]
AS_REGEX = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "."}

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)
paths = st.lists(st.text("ab.[", min_size=1, max_size=3).filter(".".__ne__), min_size=1, max_size=3).map("/".join)


@pytest.mark.parametrize(
    "glob",
    ["*.txt", "?.txt", "**/a.txt", "sub/**", "sub/**/deep/b.md", "**.md", "*dot", "**/c.txt", "Z [1].txt", "./a.txt"],
)
def test_matching_globs(glob):
    assert matching(glob, CREATED)
    assert glob_error(glob) is None


@pytest.mark.parametrize("glob", ["*.md", "sub/*", "sub", "A.TXT", "[a].txt", "app/[post-id]/page.tsx"])
def test_sound_globs_that_match_nothing_here(glob):
    assert matching(glob, CREATED) == []
    assert glob_error(glob) is None


@pytest.mark.parametrize(
    "glob", ["", "./", "/a.txt", "../a.txt", "sub/", "sub//b", "sub\\b", "!z", "*.{txt,md}", "@(a).txt", "[a-z].txt"]
)
def test_a_glob_that_can_never_match_is_an_error(glob):
    assert glob_error(glob)


def test_many_stars_do_not_backtrack():
    assert matching("*a" * 40 + "*b?", ["a" * 200 + "b"]) == []


@seeded
@given(st.lists(st.sampled_from(["a", "b", "/", "[", *AS_REGEX]), max_size=6).map("".join), st.lists(paths))
def test_a_glob_matches_what_its_regex_does(glob, names):
    regex = re.sub(r"\*{2,}/?|.", lambda token: _piece(token[0]), glob)
    assert matching(glob, names) == [name for name in names if re.fullmatch(regex, name)]


def _piece(token):
    return AS_REGEX.get(re.sub(r"\*{3,}", "**", token), re.escape(token))


@seeded
@given(paths)
def test_a_path_matches_itself_and_its_wider_globs(path):
    for glob in path, f"./{path}", f"**/{path}", "**", "?" * len(path), f"**/{path.rpartition('/')[2]}":
        assert matching(glob, [path]) == [path]
