"""Case files as people write them, through both programs."""

from evalgate.scripted import Reply
from tests.parity.programs import both
from tests.parity.situations import REFUSED, Differs, surprises

GRADER = "---\ntype: regex\n---\nhello\n"
YAML = 'schema_version: "1.1"\nname: n\nexecution:\n  prompt: Go\n'
PLAIN = "A value whose meaning is plain"
OVERLOOKED = "A file that is overlooked"
MISPLACED = "A grader or case in the wrong place"
DASHES = "`---` inside a frontmatter value"


def prompt(frontmatter, body="Go"):
    return {"prompt.md": f"---\n{frontmatter}\n---\n{body}\n", "graders/g.md": GRADER}


def grader(frontmatter, body=""):
    return {"prompt.md": "Go", "graders/g.md": f"---\n{frontmatter}\n---\n{body}"}


def yaml(text):
    return {"case.yaml": text, "graders/g.md": GRADER}


def key(name):
    return lambda case: case[name]


def option(name, number=0):
    return lambda case: case["graders"][number]["config"].get(name)


def names(case):
    return [grader["name"] for grader in case["graders"]]


def loads(_):
    return True


TEXT = key("promptMarkdown")
SPELLINGS = {
    "prompt.md": "\ufeff--- \r\nname: a b/../c\r\nmax_turns: 3\r\nmax_turns: 010\r\ntimeout_seconds: 1e2\r\n"
    "description: &d no\r\nexpected_outcome: *d\r\n---\r\n\r\n  One\r\n---\r\nTwo  \r\n",
    "case.yaml": "",
    "graders/.h.md": "\ufeff---\r\ntype: regex\r\n---\r\n  hel+o \r\n",
    "graders/10.md": "---\ntype: regex\npattern: \\d+\\s #note\n---\nignored",
    "graders/2.md": "---\ntype: regex\npattern: yes\nweight: 0.5\n---\n",
    "graders/B.md": "---\ntype: regex\npattern: 2024-01-02\n---\n",
    "graders/a.md": "---\ntype: tool_used\ntool: Read\nname: renamed\n---\nignored",
    "graders/notes.txt": "not a grader",
    "graders/below/g.md": GRADER,
    "inner/prompt.md": "A case inside a case.",
}
MIXED = {
    "case.yaml": YAML + "  max_turns: 4\n  timeout_seconds: 50\ngraders:\n  - {name: z, type: regex, pattern: h}\n",
    **prompt("max_turns: 5", "From prose"),
}
SCAFFOLDED = yaml(YAML + "context:\n  scaffold_script: make.sh\n") | {"make.sh": "touch a"}
# A case's files, what to read from its result, and the value. Situations with the same files share a run.
SITUATIONS = [
    (SPELLINGS, key("name"), "a b/../c"),
    (SPELLINGS, TEXT, Differs("Windows line endings", "One\r\n---\r\nTwo", "One\n---\nTwo")),
    (SPELLINGS, key("maxTurns"), 10),
    (SPELLINGS, key("timeoutSeconds"), 100),
    (SPELLINGS, key("source"), "prose"),
    (SPELLINGS, names, [".h", "10", "2", "B", "renamed"]),
    (SPELLINGS, option("pattern", 0), "hel+o"),
    (SPELLINGS, option("pattern", 1), "\\d+\\s"),
    (SPELLINGS, option("pattern", 2), "yes"),
    (SPELLINGS, option("pattern", 3), "2024-01-02"),
    (SPELLINGS, lambda case: case["graders"][2]["weight"], 0.5),
    (SPELLINGS, lambda case: case["graders"][4]["config"], {"tool": "Read"}),
    (MIXED, key("source"), "mixed"),
    (MIXED, TEXT, "From prose"),
    (MIXED, key("maxTurns"), 5),
    (MIXED, key("timeoutSeconds"), 50),
    (MIXED, names, ["z", "g"]),
    (yaml(YAML.replace("1.1", "1.9") + "  colour: red\n"), key("source"), "mixed"),
    (yaml(YAML.replace("1.1", "2.0")), loads, REFUSED),
    (yaml(YAML.replace("name: n\n", "")), loads, Differs(PLAIN, REFUSED, True)),
    (yaml(YAML + "context:\n  history_file: absent.jsonl\n"), loads, REFUSED),
    (yaml(YAML + "context:\n  add_dirs: ['..']\n"), loads, REFUSED),
    (yaml(YAML + "graders:\n  - {name: g, type: regex, pattern: h}\n"), loads, REFUSED),
    ({"prompt.md": "Go"}, loads, REFUSED),
    ({"prompt.md": "---\nruns: 1\nGo", "graders/g.md": GRADER}, loads, REFUSED),
    (prompt("- a list"), loads, REFUSED),
    (prompt("runs: 1", ""), loads, REFUSED),
    (prompt("runs: 0"), loads, REFUSED),
    (prompt("max_turns: 201"), loads, REFUSED),
    (prompt("timeout_seconds: 3601"), loads, REFUSED),
    (prompt("colour: red"), loads, REFUSED),
    (prompt("description: a: b"), loads, REFUSED),
    (prompt("env: {FOO: a}"), loads, REFUSED),
    (prompt("plugins: [absent]"), loads, REFUSED),
    (grader("type: regex"), loads, REFUSED),
    (grader("type: regexp", "h"), loads, REFUSED),
    (grader("weight: 2", "h"), loads, REFUSED),
    (grader("type: regex\nweight: 0", "h"), loads, REFUSED),
    (grader("type: regex\narm: without-only", "h"), loads, REFUSED),
    (grader("type: regex\nflags: x", "h"), loads, REFUSED),
    (grader("type: regex\nmatch: count:>=2", "h"), loads, REFUSED),
    (grader("type: regex\ntarget: reply", "h"), loads, REFUSED),
    (grader("type: regex\npattern: [a-z]"), loads, REFUSED),
    (grader('type: regex\npattern: "\\d+"'), loads, REFUSED),
    (grader("type: llm\ntarget: trace", "Good."), loads, REFUSED),
    (grader("type: tool_used\ntool: Read\nmin: -1"), loads, REFUSED),
    (grader("type: file_exists\npath: a\nexists: no"), option("exists"), Differs(PLAIN, REFUSED, False)),
    (grader("type: regex\npattern: 42"), option("pattern"), Differs(PLAIN, REFUSED, "42")),
    (prompt('tags: smoke\nallowed_tools: Read, Grep\nmax_turns: "7"'), key("maxTurns"), Differs(PLAIN, REFUSED, 7)),
    (prompt("runs: 1", "TODO: write it"), loads, True),
    (yaml(YAML.replace('"1.1"', "1.1")), loads, Differs(PLAIN, REFUSED, True)),
    (grader("type: tool_used\ntool: Bash"), loads, Differs("A grader that can never pass", True, REFUSED)),
    (SCAFFOLDED, loads, Differs("A scaffold that will not run", True, REFUSED)),
    (grader("type: regex\npattern: a---b"), option("pattern"), Differs(DASHES, "a", "a---b")),
    (prompt("runs: 1") | {"grader/h.md": GRADER}, loads, Differs(MISPLACED, True, REFUSED)),
    (prompt("runs: 1") | {"b/prompt.md": "Go", "b/graders/g.md": GRADER}, loads, Differs(MISPLACED, True, REFUSED)),
    ({"Prompt.md": "Go", "graders/g.md": GRADER}, loads, Differs(OVERLOOKED, REFUSED, True)),
    ({"case.yml": YAML, "graders/g.md": GRADER}, loads, Differs(OVERLOOKED, REFUSED, True)),
    (
        {"prompt.md": "\n---\nmax_turns: 5\n---\nGo", "graders/g.md": GRADER},
        key("maxTurns"),
        Differs("A blank line above the frontmatter", 10, 5),
    ),
]
FILESETS = [files for files, _, _ in SITUATIONS]
EXPECTED = {(number, repr(files)[:150]): expected for number, (files, _, expected) in enumerate(SITUATIONS)}


def observe(evaluated, name):
    files, read, _ = SITUATIONS[name[0]]
    folder = f"c{FILESETS.index(files)}"
    run = evaluated.run(folder)
    return read(evaluated.case(folder)) if run and run["graders"] else REFUSED


def test_cases_load_alike(tmp_path):
    files = {f"evals/c{FILESETS.index(case)}/{name}": text for case in FILESETS for name, text in case.items()}
    peer, ours = both(tmp_path, files, lambda _: Reply("hello"), "--ablation", "none", "--allow-tools", "Write")

    found = surprises(EXPECTED, observe, peer, ours)
    assert not found, found
    assert peer.exit_code == ours.exit_code == 1
