"""The text behind a grader's `target` or `focus`."""

from evalgate.formats.javascript import stringify
from evalgate.graders.evidence import Evidence, Ungradable, Unreadable
from evalgate.graders.registry import FileTarget, Target

_LABELS = {
    "last_message": "the final reply",
    "trace": "the trace",
    "files": "the list of created files",
    "mock_calls": "the mock calls",
}


def label(target: Target) -> str:
    return f"the file {target.path}" if isinstance(target, FileTarget) else _LABELS[target]


def text_of(target: Target, evidence: Evidence) -> str:
    if isinstance(target, FileTarget):
        return decode(bytes_of(target, evidence))
    if target == "last_message":
        return evidence.trace.last_message
    if target == "trace":
        return evidence.trace.text.removesuffix("\n")
    if target == "files":
        return "\n".join(created_files(evidence))
    if evidence.mock_calls is None:
        raise Ungradable("no mock was active in this run, so there are no mock calls to grade")
    return "\n".join(map(stringify, evidence.mock_calls))


def bytes_of(target: FileTarget, evidence: Evidence) -> bytes:
    try:
        return evidence.files.read(target.path)
    except Unreadable as error:
        raise Ungradable(str(error)) from error


def decode(data: bytes) -> str:
    return data.decode("utf-8-sig", errors="replace")


def created_files(evidence: Evidence) -> list[str]:
    """In JavaScript's order, which is by UTF-16 code unit."""
    names = (name.encode(errors="replace").decode() for name in evidence.files.created)
    return sorted(names, key=lambda name: name.encode("utf-16-be"))
