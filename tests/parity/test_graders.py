"""Many graders on a few runs, through both programs."""

import base64
import re

from evalgate.scripted import Reply, Thinking, ToolUse
from evalgate.scripted.script import verdict
from tests.graders.support import image
from tests.parity.programs import both
from tests.parity.situations import REFUSED, Differs, case_yaml, llm, regex, surprises, used, verdict_of

SCAFFOLD = r"""
printf 'old text\n' > seed.txt
printf '\xef\xbb\xbfmarked\r\nline\r\n' > bom.txt
printf 'bin\0ary' > data.bin
printf '%%PDF-1.4\n\xe2\xe3 words' > paper.pdf
printf 'caf\xe9 latin' > latin.txt
printf '\x89PNG\r\n\x1a\n\0\0\0\rIHDR' > damaged.png
: > empty.txt
mkdir folder
ln -s seed.txt link.txt
head -c 11000000 /dev/zero | tr '\0' a > huge.txt
"""
CREATED = ["a.txt", ".dot", ".hd/c.txt", "sub/deep/b.md", "Z [1].txt"]
REPLY = "  Done: 3 cats, 2 Cats.\nÉcole 😀 a---b\n"
WORK = [
    Reply(Thinking("THOUGHT"), "EARLY", ToolUse("Skill", {"skill": "p:greet"})),
    Reply(*(ToolUse("Write", {"content": "héllo <b>\n", "file_path": path}) for path in CREATED)),
    Reply(ToolUse("Read", {"file_path": "seed.txt"}), ToolUse("Read", {"file_path": "absent.txt"})),
    Reply(ToolUse("Edit", {"file_path": "seed.txt", "old_string": "old", "new_string": "new"})),
    Reply(ToolUse("Nonesuch", {"b": 1.0, "10": 1e21, "2": [1e-7, None], "s": "\u2028\t😀"})),
    Reply(ToolUse("Agent", {"description": "Look", "prompt": "DELEGATED", "run_in_background": False})),
    Reply("FIRST-BLOCK", REPLY),
]
TURNS = {
    "WORK-PROMPT": WORK,
    "DELEGATED": [Reply("ASIDE", ToolUse("Glob", {"pattern": "*.txt"})), Reply("SUB-REPORT")],
    "LOOP": [Reply("so far", ToolUse("Glob", {"pattern": "*"})), *[Reply(ToolUse("Glob", {"pattern": "*"}))] * 3],
    "IDLE": [Reply("a" * 40 + "!")],
}


def script(request):
    if request.is_agent:
        return TURNS[request.prompt][request.turn]
    if "HEDGE" in request.text:
        # It answers plainly only when it is asked for a verdict line.
        return verdict(request, False, "No.") if "VERDICT:" in request.system_text else Reply("It does not pass")
    if "SHOWS-IMAGE" in request.text:
        return verdict(request, bool(request.blocks("user", "image")), "Looked.")
    # The criteria spell backwards what the judge must find, or it would find it in them.
    wanted = re.search(r"FIND<(.*?)>", request.text)[1][::-1]
    return verdict(request, wanted in request.text, "Searched.")


def sees(text, focus="last_message"):
    return llm(f"FIND<{text[::-1]}>", focus)


def file(path):
    return {"source": "file", "path": path}


def exists(path, **options):
    return {"type": "file_exists", "path": path, **options}


def order(before, after):
    return {"type": "tool_order", "before": before, "after": after}


def baseline(text, reference="reference.jsonl"):
    return {"type": "baseline", "baseline_file": reference, "criteria": f"FIND<{text[::-1]}>"}


ON_WORK = [
    (regex("3 cats"), True),
    (regex("FIRST-BLOCK"), False),
    (regex("SUB-REPORT"), False),
    (regex("^  Done"), True),
    (regex("DONE"), False),
    (regex("DONE", flags="gi"), True),
    (regex("b$"), False),
    (regex("b$", flags="m"), True),
    (regex("Cats..École"), False),
    (regex("Cats..École", flags="ds"), True),
    (regex("Done", flags="y"), False),
    (regex(" +Done", flags="y"), True),
    (regex(" ", flags="y", match="count:2"), True),
    (regex("(?i:DONE)"), True),
    (regex(r"(?<=3 )(?<pet>cats).*\k<pet>", flags="i"), True),
    (regex(r"^\p{Lu}cole", flags="mu"), True),
    (regex(r"[\p{L}--[a-zA-Z]]", flags="v"), True),
    (regex(r"^\wcole", flags="m"), False),
    (regex("école", flags="i"), True),
    (regex("e . a"), False),
    (regex("e . a", flags="u"), True),
    (regex(r"[\ud83c-\ud83e][\udc00-\udfff]"), True),
    (regex("[🚀]"), True),
    (regex("[🚀]", flags="u"), False),
    (regex(".*Cats"), True),
    (regex("dogs", match="not_contains"), True),
    (regex("cats", match="not_contains"), False),
    (regex("cats", match="count:1"), True),
    (regex("cats", match="count:1", flags="i"), False),
    (regex("dogs", match="count:0"), True),
    (regex("x*", match=f"count:{len(REPLY) + 2}"), True),
    (regex("THOUGHT", "trace"), True),
    (regex("SKILL-BODY", "trace"), True),
    (regex("DELEGATED.*SUB-REPORT", "trace", flags="s"), True),
    (regex("ASIDE", "trace"), False),
    (regex("WORK-PROMPT", "trace"), False),
    (regex(r'"content":"héllo <b>\\n"', "trace"), True),
    (regex('"subtype":"init".*p:greet', "trace"), True),
    (regex('"type":"result".*$', "trace"), True),
    (regex(r"^\.dot\n\.hd/c\.txt\nZ \[1\]\.txt\na\.txt\nsub/deep/b\.md$", "files"), True),
    (regex("seed", "files"), False),
    (regex("^héllo <b>\n$", file("a.txt")), True),
    (regex("héllo", file("./sub/deep/b.md")), True),
    (regex("new text", file("seed.txt")), True),
    (regex("new text", file("link.txt")), True),
    (regex("^marked\r\n", file("bom.txt")), True),
    (regex(r"bin\0ary", file("data.bin")), True),
    (regex("caf\ufffd latin", file("latin.txt")), True),
    (regex("^$", file("empty.txt")), True),
    (regex("x", file("absent.txt"), match="not_contains"), False),
    (regex("x", file("absent.txt"), match="count:0"), False),
    (regex("x", file("folder"), match="not_contains"), False),
    (regex("x", file("huge.txt"), match="not_contains"), False),
    (used("Skill", input_match=r'"skill"\s*:\s*"(?:[\w-]+:)?greet"'), True),
    (used("Skill", input_match="GREET"), False),
    (used("Write", min=5, max=5), True),
    (used("Write", min=6), False),
    (used("Write", max=4), False),
    (used("Write", input_match=r'^\{"file_path":"a\.txt","content":"héllo <b>\\n"\}$'), True),
    (used("Read", min=2, max=2), True),
    (used("Edit", input_match='"replace_all":false'), True),
    (used("Glob"), True),
    (used("Grep"), False),
    (used("Grep", min=0, max=0), True),
    (used("Read", min=0, max=0), False),
    (used("Agent"), True),
    (used("Nonesuch", input_match='^{"2":\\[1e-7,null\\],"10":1e\\+21,"b":1,"s":"\\u2028\\\\t😀"}$'), True),
    (order("Skill", "Write"), True),
    (order("Write", "Skill"), False),
    (order("Agent", "Glob"), True),
    (order("Read", "Grep"), False),
    (order("Grep", "Read"), False),
    (order({"tool": "Write", "input_match": "dot"}, {"tool": "Write", "input_match": "deep"}), True),
    (order({"tool": "Write", "input_match": "deep"}, {"tool": "Write", "input_match": "dot"}), False),
    *[(exists(glob), True) for glob in ("*.txt", "?.txt", "**/*.md", "**/a.txt", "sub/**", "sub/**/deep/b.md")],
    *[(exists(glob), True) for glob in ("**.md", "*dot", "**/c.txt", "sub?deep/b.md", "Z [1].txt", "s*/*/*")],
    *[(exists(glob), False) for glob in ("*.md", "sub/*", "sub", "[a].txt", "A.TXT", "seed.txt", "**/eep/b.md")],
    (exists("seed.txt", exists=False), True),
    (exists("a.txt", exists=False), False),
    (exists("./a.txt"), Differs("A glob that starts with `./`", False, True)),
    (sees("3 cats"), True),
    (sees("EARLY"), False),
    (sees("WORK-PROMPT"), False),
    (sees("EARLY", "trace"), True),
    (sees("old text", "trace"), Differs("A long trace before a judge", False, True)),
    (sees("sub/deep/b.md", "files"), True),
    (sees("héllo", "files"), False),
    (sees("héllo", file("a.txt")), True),
    (sees("latin", file("latin.txt")), True),
    (sees("", file("empty.txt")), True),
    (sees("", file("absent.txt")), False),
    (sees("", file("data.bin")), False),
    (sees("", file("paper.pdf")), False),
    (llm("SHOWS-IMAGE", file("image.png")), True),
    (llm("SHOWS-IMAGE", file("damaged.png")), False),
    (llm("HEDGE"), Differs("A judge's reply that is no verdict", True, False)),
    (baseline("OLD-ANSWER"), True),
    (baseline("3 cats"), True),
    (baseline("in neither"), False),
]
ON_TURN_LIMIT = [(regex("^so far$"), True), (used("Glob", min=2, max=2), True)]
ON_IDLE = [
    (regex("^$", "files"), True),
    (exists("**", exists=False), True),
    (sees("", "files"), True),
    (regex("^(a+)+$", match="not_contains"), Differs("A regex that backtracks without end", True, False)),
]
NEVER_PASSES = "A grader that can never pass"
# Each of these keeps its case from loading in evalgate, so each needs a case of its own.
ALONE = [
    (regex("(?i)a"), Differs("An invalid regex", False, REFUSED)),
    (used("Read", input_match="(", min=0, max=0), Differs("An invalid regex", True, REFUSED)),
    (used("Read", max=0), Differs(NEVER_PASSES, False, REFUSED)),
    (used("AskUserQuestion"), Differs(NEVER_PASSES, False, REFUSED)),
    (exists("*.{txt,md}"), Differs(NEVER_PASSES, False, REFUSED)),
    (regex("x", "mock_calls", match="not_contains"), Differs(NEVER_PASSES, False, REFUSED)),
    (baseline("", "absent.jsonl"), Differs("A missing file", False, REFUSED)),
]
CASES = {
    "work": ("WORK-PROMPT", ON_WORK, {"context": {"scaffold_script": "scaffold.sh"}}),
    "limit": ("LOOP", ON_TURN_LIMIT, {"max_turns": 2}),
    "idle": ("IDLE", ON_IDLE, {}),
    **{f"alone-{number}": ("IDLE", [situation], {}) for number, situation in enumerate(ALONE)},
}
EXPECTED = {
    (folder, f"g{number}", repr(grader)): expected
    for folder, (_, situations, _) in CASES.items()
    for number, (grader, expected) in enumerate(situations)
}


def test_graders_give_the_same_verdicts(tmp_path):
    files = {
        "evals/work/scaffold.sh": f"{SCAFFOLD}base64 -d <<< {base64.b64encode(image()).decode()} > image.png\n",
        "evals/work/reference.jsonl": '{"type":"assistant","message":{"content":"OLD-ANSWER"}}\n',
    }
    for folder, (prompt, situations, options) in CASES.items():
        graders = {f"g{number}": grader for number, (grader, _) in enumerate(situations)}
        files |= case_yaml(folder, prompt, graders, **options)
    peer, ours = both(
        tmp_path, files, script, "--ablation", "none", "--scaffold", "--allow-tools", "Write", "Edit", "Nonesuch"
    )

    def observe(evaluated, name):
        return verdict_of(evaluated.run(name[0]), name[1])

    found = surprises(EXPECTED, observe, peer, ours)
    assert not found, found
