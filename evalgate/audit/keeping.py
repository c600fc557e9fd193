"""`evalgate answer`: keeps what a run gave a grader as one of that grader's known answers."""

from pathlib import Path, PurePosixPath

from evalgate.audit.known_answers import (
    VERDICTS,
    Verdict,
    as_run,
    differs_by_row,
    folder_of,
    is_reply,
    owners_by_folder,
    target_of,
)
from evalgate.audit.past_runs import latest_results
from evalgate.digests import digest
from evalgate.errors import UserError
from evalgate.graders.base import MissingEvidence
from evalgate.graders.evidence import FileTarget, Target, target_text
from evalgate.results.document import Run
from evalgate.results.scores import case_runs
from evalgate.results.storage import read_document, write_atomically
from evalgate.suite.model import Case, Suite
from evalgate.suite.problems import did_you_mean, quoted_list
from evalgate.text import quoted


def keep_answer(suite: Suite, names: tuple[str, str], verdict: Verdict, label: str, result: Path | None) -> Path:
    """`names` are the case's and the grader's. Returns the answer's file."""
    case = _find_case(suite, names[0])
    graders = {grader.name: grader for grader in case.graders}
    if not (grader := graders.get(names[1])):
        raise UserError(f"The case has no grader {quoted(names[1])}. Choose from {quoted_list(graders)}.")
    if (target := target_of(grader)) is None or target == "mock_calls":
        raise UserError(f"No result holds all that {quoted(grader.name)} looks at, so no answer can be taken from one.")
    if differs_by_row(owners_by_folder(suite)[folder := folder_of(case, grader)]):
        raise UserError(
            f"{quoted(grader.name)} differs from row to row, so no answer is right or wrong for all of them. "
            "To give it known answers, move this row into a case of its own."
        )
    content, suffix = _answer(target, *_find_run(suite, case, label, result))
    name = f"{label}-{digest(content.hex())[:6]}{suffix}"
    for file in (file for each in VERDICTS for file in sorted((folder / each).glob("*"))):
        if file.is_file() and file.read_bytes() == content:
            if file.parent.name == verdict:
                return file
            raise UserError(f"This answer is already one that must {file.parent.name}. Remove {file} first.")
    write_atomically(folder / verdict / name, [content])
    return folder / verdict / name


def _find_case(suite: Suite, name: str) -> Case:
    """By its folder, or else by its name, which cases of several plugins may share."""
    found = [case for case in suite.cases if case.dir == name] or [case for case in suite.cases if case.name == name]
    if not found:
        hint = did_you_mean(name, (known for case in suite.cases for known in (case.name, case.dir)))
        raise UserError(f"No case that loads is called {quoted(name)}.{hint}")
    if len(found) > 1:
        folders = quoted_list(case.dir for case in found)
        raise UserError(f"Several cases are called {quoted(name)}. Give the folder of one: {folders}.")
    return found[0]


def _find_run(suite: Suite, case: Case, label: str, result: Path | None) -> tuple[Run, Path]:
    """The case's run of this label in the newest result that has the case, and its trace's file."""
    for path in [result] if result else latest_results(suite):
        if not (found := next((each for each in read_document(path).cases if each.dir == case.dir), None)):
            continue
        runs = {PurePosixPath(run.trace_path).stem: run for run in case_runs(found) if run.trace_path}
        if label not in runs:
            choices = f"Choose from {quoted_list(runs)}." if runs else "Run the case to its end, with `--traces all`."
            raise UserError(f"--run: {path} has no trace of a run {quoted(label)}. {choices}")
        trace = (path.parent / runs[label].trace_path).resolve()
        if not (trace.is_file() and trace.is_relative_to(path.parent.resolve())):
            raise UserError(f"The trace {runs[label].trace_path} is not beside {path}. Keep the whole results folder.")
        return runs[label], trace
    raise UserError(f"No result has the case {quoted(case.name)}. Run it first, or give one with --result.")


def _answer(target: Target, run: Run, trace: Path) -> tuple[bytes, str]:
    """Its content, and the suffix of its file."""
    if isinstance(target, FileTarget):
        return _workspace_file(target.path, run, trace.with_suffix("")), PurePosixPath(target.path).suffix
    if target == "files":
        return "".join(f"{file.path}\n" for file in run.files).encode(errors="replace"), ".txt"
    if not is_reply(target):
        return trace.read_bytes(), ".jsonl"
    try:
        return f"{target_text(target, as_run(trace.read_text(encoding='utf-8')))}\n".encode(errors="replace"), ".txt"
    except MissingEvidence as error:
        raise UserError(f"This run has no such answer: {error}. Choose another with --run.") from error


def _workspace_file(name: str, run: Run, workspace: Path) -> bytes:
    if (kept := (workspace / name).resolve()).is_file() and kept.is_relative_to(workspace):
        return kept.read_bytes()
    for file in run.files:
        preview = (file.preview or "").encode(errors="replace")
        if PurePosixPath(file.path) == PurePosixPath(name) and len(preview) == file.size:
            return preview
    raise UserError(
        f"The result does not hold the whole of {quoted(name)}. If the run had that file, run the case again with "
        "--keep-temp, which costs nothing while it is recorded."
    )
