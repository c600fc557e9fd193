"""The diffs of a run's files."""

import random
import subprocess

from evalgate.formats.file_changes import FileChange
from evalgate.results.diffs import as_patch, fit_changes, read_patch, whole_changes


def test_git_applies_the_patch_of_any_edit(tmp_path):
    chance, changed = random.Random(1), []
    words = ["a\n", "\n", "-- a\n", "+b\r\n", "\f\u2028é\n", 'evalgate: edited "x"\n', *(f"{n}\n" for n in range(30))]
    for number in range(200):
        lines = chance.choices(words, k=chance.randrange(40))
        edited = [chance.choice(words) * chance.randrange(3) if chance.random() < 0.2 else line for line in lines]
        before, after = ("".join(each) + chance.choice(["", "end"]) for each in (lines, edited))
        changed.append(FileChange(f'file "{number}" é', "edited", before, after))
        (tmp_path / changed[-1].path).write_bytes(before.encode())
    changes = whole_changes(changed)
    patch = as_patch(changes)
    subprocess.run(["git", "apply", "--whitespace=nowarn", "-"], input=patch.encode(), cwd=tmp_path, check=True)
    assert [(tmp_path / each.path).read_bytes().decode() for each in changed] == [each.after for each in changed]
    assert [each for each in read_patch(patch) if each.diff] == [each for each in changes if each.diff]


def test_scattered_edits_of_a_long_file_stay_apart():
    before = "".join(f"{number}\n" for number in range(20_000))
    [change] = whole_changes([FileChange("a", "edited", before, before.replace("0\n", "0!\n"))])
    assert (change.added, change.removed) == (2000, 2000)


def test_long_diffs_are_cut_at_a_line_and_installed_packages_come_last():
    texts = {"node_modules/a.js": "x\n", "long": "line\n" * 100, "picture": None, "short": "x\n"}
    changes = fit_changes(whole_changes(FileChange(path, "created", None, text) for path, text in texts.items()), 50)
    assert [(each.path, each.diff, each.added, each.is_cut) for each in changes] == [
        ("long", "@@ -0,0 +1,100 @@\n+line\n+line\n", 100, True),
        ("picture", None, 0, None),
        ("short", "@@ -0,0 +1,1 @@\n+x\n", 1, None),
        ("node_modules/a.js", None, 0, None),
    ]
