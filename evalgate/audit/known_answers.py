"""Known answers: replies and files that a grader must pass or fail, in graders/<name>.answers/pass and fail.

They are below graders/, since no sandbox gets that folder and `claude plugin eval` reads only the files in it.
"""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NoReturn
from urllib.parse import quote

from evalgate.audit.document import Agreement, Disagreement, NamedGrader
from evalgate.errors import UnusableFile
from evalgate.formats import limits, regex_pool
from evalgate.formats.dialogue import USER_TURN
from evalgate.formats.file_changes import FileChange
from evalgate.formats.trace import Trace, parse_event
from evalgate.graders.base import Grade, MissingEvidence
from evalgate.graders.evidence import (
    HOOK_TARGETS,
    Ask,
    Evidence,
    FileTarget,
    GradingContext,
    ReplyTarget,
    Target,
    UnreadableFile,
    decode_text,
)
from evalgate.graders.registry import Grader
from evalgate.suite.files import confine, is_folder, read_text, readable_entries
from evalgate.suite.model import Case, Suite
from evalgate.suite.problems import Place, Problems, did_you_mean
from evalgate.suite.targets import link_boundary
from evalgate.text import one_line, quoted

Verdict = Literal["pass", "fail"]
VERDICTS: tuple[Verdict, ...] = ("pass", "fail")
SUFFIX = ".answers"
# What the types without a `target` look at. Any other needs more of a run than one file can hold.
_TARGETS: dict[str, Target] = {"tool_used": "trace", "tool_order": "trace", "baseline": "trace", "file_exists": "files"}
_CLUTTER = ("thumbs.db", "desktop.ini")


@dataclass(frozen=True)
class KnownAnswer:
    """One file, and the verdict that a grader must give on it."""

    case: Case
    grader: Grader
    file: Path
    expected: Verdict
    evidence: Evidence


@dataclass(frozen=True)
class _Workspace:
    """Files by their paths, as if a run had created them."""

    contents: dict[str, bytes]

    @property
    def created(self) -> list[str]:
        return list(self.contents)

    def at_start(self) -> list[str]:
        return []

    def changes(self) -> Iterator[FileChange]:
        return (FileChange(path, "created", None, decode_text(data)) for path, data in self.contents.items())

    def read(self, path: str) -> bytes:
        if path not in self.contents:
            raise UnreadableFile(f"{path} is not part of the answer")
        return self.contents[path]


def target_of(grader: Grader) -> Target | None:
    """What a known answer of this grader stands for. None if it can have none."""
    return grader.graded_target or _TARGETS.get(grader.type)


def is_reply(target: Target | None) -> bool:
    return target == "last_message" or isinstance(target, ReplyTarget)


def folder_of(case: Case, grader: Grader) -> Path:
    beside = grader.file.parent if grader.file else case.path
    name = "".join(quote(letter, safe="") if letter in '/\\:*?"<>|' else letter for letter in grader.name)
    return (beside if beside.name == "graders" else beside / "graders") / f"{name}{SUFFIX}"


def as_evidence(target: Target, answer: str) -> Evidence:
    """A run that left this text where the grader looks. For a trace, it is the final reply."""
    if isinstance(target, FileTarget):
        return _with_file(target, answer.encode(errors="replace"))
    if target == "files":
        return Evidence(Trace(""), _Workspace(dict.fromkeys(filter(None, map(str.strip, answer.split("\n"))), b"")))
    if target == "mock_calls":
        return Evidence(Trace(""), _Workspace({}), _json_lines(answer))
    message = {"role": "assistant", "content": [{"type": "text", "text": answer}]}
    turns = range(2, target.turn + 1) if isinstance(target, ReplyTarget) else ()
    events = [*({"type": "user", USER_TURN: turn} for turn in turns), {"type": "assistant", "message": message}]
    lines = (json.dumps(event, ensure_ascii=False, separators=(",", ":")) + "\n" for event in events)
    return as_run("".join(lines))


def as_run(trace: str) -> Evidence:
    """A run with this trace, and no files."""
    return Evidence(Trace(trace), _Workspace({}))


async def grade(case: Case, grader: Grader, evidence: Evidence, ask: Ask | None = None) -> Grade:
    try:
        return await grader.grade(GradingContext(evidence, case.path, ask or _never, _never))
    except (MissingEvidence, regex_pool.RegexFailure) as error:
        return Grade(False, str(error))


def owners_by_folder(suite: Suite) -> dict[Path, list[tuple[Case, Grader]]]:
    """A shared grader, or one of a table, has one folder for all of its cases."""
    owners: dict[Path, list[tuple[Case, Grader]]] = {}
    for case in suite.cases:
        for grader in case.graders:
            owners.setdefault(folder_of(case, grader), []).append((case, grader))
    return owners


def differs_by_row(owners: Sequence[tuple[Case, Grader]]) -> bool:
    return any(grader.config() != owners[0][1].config() for _, grader in owners)


def load_known_answers(suite: Suite, problems: Problems) -> list[KnownAnswer]:
    """Those of a grader that cases share are listed once."""
    owners = owners_by_folder(suite)
    answers: list[KnownAnswer] = []
    for parent in dict.fromkeys([*(path.parent for path in owners), *(case.path / "graders" for case in suite.cases)]):
        for folder in (parent / name for name in readable_entries(parent) if name.lower().endswith(SUFFIX)):
            if folder in owners:
                answers += _read_folder(folder, owners[folder], link_boundary(suite.root, suite.root), problems)
            elif not (parent / f"{folder.stem}.md").exists() or folder.suffix != SUFFIX:
                hint = did_you_mean(folder.name, (path.name for path in owners if path.parent == parent))
                fix = f"Name the folder after its grader, with `{SUFFIX}` at the end."
                problems.warning(Place(folder), f"These known answers belong to no grader.{hint}", fix)
    return answers


async def check_free_graders(answers: Sequence[KnownAnswer], root: Path) -> Agreement:
    free = [answer for answer in answers if not answer.grader.calls_a_judge]
    return agreement([(answer, await grade(answer.case, answer.grader, answer.evidence)) for answer in free], root)


def agreement(graded: Sequence[tuple[KnownAnswer, Grade]], root: Path) -> Agreement:
    wrong = [
        Disagreement(
            **dict(name_grader(answer.case, answer.grader, root)),
            answer=os.path.relpath(answer.file, root),
            expected=answer.expected,
            reason=one_line(given.explanation, 600),
        )
        for answer, given in graded
        if given.passed != (answer.expected == "pass")
    ]
    split = sum(len({vote.passed for vote in given.votes}) > 1 for _, given in graded)
    return Agreement(answers=len(graded), agreed=len(graded) - len(wrong), split=split, disagreements=wrong)


def name_grader(case: Case, grader: Grader, root: Path) -> NamedGrader:
    file = os.path.relpath(grader.file, root) if grader.file else None
    return NamedGrader(case=case.name, grader=grader.name, file=file, line=grader.line)


def _read_folder(
    folder: Path, owners: Sequence[tuple[Case, Grader]], boundary: Path, problems: Problems
) -> list[KnownAnswer]:
    case, grader = owners[0]
    if (target := target_of(grader)) is None or differs_by_row(owners):
        why = "the grader differs from row to row" if target else f"a {quoted(grader.type)} grader needs a whole run"
        problems.warning(Place(folder), f"These known answers are not checked: {why}.", "Remove them.")
        return []
    answers = []
    for name, entry in _entries(folder).items():
        expected = next((verdict for verdict in VERDICTS if verdict == name.lower() and is_folder(entry)), None)
        if expected is None and name.lower() not in ("readme.md", "readme.txt"):
            fix = "Put each known answer into the folder `pass` or `fail`."
            problems.warning(Place(folder / name), f"This is not read.{did_you_mean(name, VERDICTS)}", fix)
        for file in (folder / name / each for each in _entries(folder / name)):
            try:
                if expected:
                    answers.append(KnownAnswer(case, grader, file, expected, _read(confine(file, boundary), target)))
            except UnusableFile as error:
                problems.unreadable(Place(file), error)
    return answers


def _entries(folder: Path) -> dict[str, os.DirEntry[str]]:
    """Without what editors and file managers leave behind."""
    entries = readable_entries(folder).items()
    return {
        name: entry for name, entry in entries if not (name[0] == "." or name[-1] == "~" or name.lower() in _CLUTTER)
    }


def _read(file: Path, target: Target) -> Evidence:
    if isinstance(target, FileTarget) and file.is_file() and os.access(file, os.R_OK):
        return _with_file(target, file.read_bytes())
    text = read_text(file, 64 * limits.MEGABYTE)
    if file.suffix.lower() == ".jsonl" and target not in ("files", "mock_calls"):
        _json_lines(text)
        return as_run(text)
    if target in ("tool_results", *HOOK_TARGETS):
        raise UnusableFile("This grader's known answers are traces.", "Keep one from a run with `evalgate answer`.")
    # Editors end a file with a newline, and a reply has none.
    return as_evidence(target, text.rstrip())


def _with_file(target: FileTarget, content: bytes) -> Evidence:
    return Evidence(Trace(""), _Workspace({target.path: content}))


def _json_lines(text: str) -> list[dict[str, Any]]:
    events = {number: parse_event(line) for number, line in enumerate(text.split("\n"), 1) if line.strip()}
    if bad := next((number for number, event in events.items() if event is None), None):
        raise UnusableFile("This line is not a JSON object.", "Write one object on each line.", bad)
    return [event for event in events.values() if event]


async def _never(*_: object, **__: object) -> NoReturn:
    raise AssertionError("Graders that need a judge or a sandbox are not checked for free.")
