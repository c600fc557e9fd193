"""What every report says of gates that are looser than the base's."""

from collections.abc import Iterator

from evalgate.results.document import Loosening, ResultDocument
from evalgate.results.wording import listed
from evalgate.text import count, one_line

_MOST_IN_HEADLINE = 5
_MOST_NOTICES = 20


def qualifier(document: ResultDocument) -> str:
    """What follows the verdict in the headline of a green check that may owe its colour to loosened gates."""
    if document.verdict.exit_code or document.partial:
        return ""
    suspects = [each for each, _ in _loosenings(document) if each.needed is not False]
    phrases = list(dict.fromkeys(map(_phrase, sorted(suspects, key=lambda each: not each.needed))))
    if removed := document.base and document.base.removed_cases:
        phrases.append(f"{'case' if len(removed) == 1 else 'cases'} {listed(removed)} removed")
    if not phrases:
        return ""
    if len(phrases) > _MOST_IN_HEADLINE:
        phrases[_MOST_IN_HEADLINE - 1 :] = [f"{len(phrases) - _MOST_IN_HEADLINE + 1:,} more"]
    only = "only " if any(each.needed for each in suspects) else ""
    return f"{only}under loosened gates ({'; '.join(phrases)})"


def notices(document: ResultDocument) -> Iterator[str]:
    """A sentence for each loosening, with its cases, whether or not the result needed it."""
    cases: dict[str, list[str]] = {}
    for loosening, name in sorted(_loosenings(document), key=lambda pair: pair[0].needed is False):
        cases.setdefault(_phrase(loosening), []).extend([name] if name else [])
    for phrase, names in list(cases.items())[:_MOST_NOTICES]:
        yield f"Loosened since the base: {phrase}{f' in {listed(names, 5)}' if names else ''}."
    if len(cases) > _MOST_NOTICES:
        yield f"The result document lists {count(len(cases) - _MOST_NOTICES, 'more loosened gate')}."
    if removed := document.base and document.base.removed_cases:
        yield f"{count(len(removed), 'case')} removed since the base: {listed(removed, 20)}."
    edited = [f"{case.name}/{name}" for case in document.cases if case.base for name in case.base.edited_graders]
    if edited:
        yield f"{count(len(edited), 'grader')} edited since the base: {listed(edited, 5)}."


def _loosenings(document: ResultDocument) -> list[tuple[Loosening, str | None]]:
    """Each with the name of its case, unless it is the suite's."""
    found: list[tuple[Loosening, str | None]] = (
        [(each, None) for each in document.base.loosened] if document.base else []
    )
    return found + [(each, case.name) for case in document.cases if case.base for each in case.base.loosened]


def _phrase(loosening: Loosening) -> str:
    values = "" if loosening.old is None else f" {loosening.old} → {loosening.new}"
    return one_line(loosening.what + values)
