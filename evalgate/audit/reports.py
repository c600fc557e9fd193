"""The audit's outputs: JSON, and the same findings for a terminal, a job summary and a page."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from evalgate.audit.document import Agreement, AuditDocument, MutantResult
from evalgate.reports import gfm
from evalgate.reports.figures import money
from evalgate.reports.links import from_current_folder, place
from evalgate.text import count, inert, listed, one_line, part_noun, quoted

_TEMPLATES = Path(__file__).parent / "templates"
# GitHub refuses a summary of over 1 MB.
_MOST_IN_SUMMARY = 150
_MOST_IN_TERMINAL = 50
_WEAKNESSES = {
    "always_passes": "passed in every run, with and without the {}",
    "passes_on_empty": "passes on an empty answer",
    "matches_prompt": "matches the prompt's own words",
}


class Finding(NamedTuple):
    """One line of a report."""

    file: str | None
    line: int | None
    text: str


@dataclass(frozen=True)
class Topic:
    """A heading, a few sentences, and the findings below them."""

    title: str
    summary: str
    findings: Sequence[Finding] = ()


def render_json(document: AuditDocument) -> bytes:
    return json.dumps(document.model_dump(), ensure_ascii=False, indent=2).encode(errors="replace") + b"\n"


def render_text(document: AuditDocument) -> str:
    folder = from_current_folder(Path(document.root))
    blocks = []
    for topic in topics(document):
        lines = [f"{topic.title}: {topic.summary}"]
        for file, line, text in topic.findings[:_MOST_IN_TERMINAL]:
            where = f"{one_line(place(os.path.normpath(folder / file), line), 400)}: " if file else ""
            lines.append(f"  {where}{one_line(text, 1000)}")
        if more := len(topic.findings[_MOST_IN_TERMINAL:]):
            lines.append(f"  … and {more:,} more, which --json and --report list.")
        blocks.append("\n".join(lines))
    return inert("\n\n".join(blocks))


def render_summary(document: AuditDocument) -> str:
    blocks = ["### evalgate audit"]
    for topic in topics(document):
        blocks.append(f"**{gfm.text(topic.title)}:** {gfm.text(topic.summary, 800)}")
        lines = [
            f"- {gfm.code(place(file, line), 200) + ': ' if file else ''}{gfm.text(text)}"
            for file, line, text in topic.findings[:_MOST_IN_SUMMARY]
        ]
        more = len(topic.findings[_MOST_IN_SUMMARY:])
        blocks.append("\n".join([*lines, *([f"- … and {more:,} more, in the full report"] if more else [])]))
    return "\n\n".join(filter(None, blocks)) + "\n"


def render_page(document: AuditDocument, sources: Mapping[str, str]) -> str:
    """`sources` has the text of each file that had sections removed."""
    # Only the page needs these, which are slow to import.
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    pages = Environment(
        loader=FileSystemLoader(_TEMPLATES), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    return pages.get_template("audit.html.j2").render(
        under_test=document.under_test,
        topics=list(topics(document)),
        files={file: list(_marked(file, text, document.mutants)) for file, text in sources.items()},
        place=place,
        pieces=lambda text: enumerate(gfm.CODE_SPAN.split(inert(text))),
    )


def topics(document: AuditDocument) -> Iterator[Topic]:
    if document.partial_reason:
        again = "The same command goes on from here, since what was paid for is recorded."
        yield Topic("Stopped early", f"{document.partial_message} {again}")
    yield _coverage(document)
    yield _graders(document)
    yield from map(_agreement, document.known_answers)
    if left := document.judged_answers_left:
        yield Topic("Judges", f"{count(left, 'known answer')} not checked. That takes --judges, and a key.")
    if document.mutants:
        yield from _mutants(document)
    if document.mutants or document.cost_usd:
        yield Topic("Spent", f"{money(document.cost_usd)}.")


def mutant_place(mutant: MutantResult) -> str:
    return one_line(place(mutant.file, mutant.line), 400)


def mutation(mutant: MutantResult) -> str:
    section = quoted(one_line(mutant.section or ""))
    return {
        "section": f"without the section {section}" if mutant.section else "without the text above any heading",
        "reference": "emptied",
        "description": "with a vague description",
        "hook": f"without the hook {section}",
    }[mutant.kind]


def _coverage(document: AuditDocument) -> Topic:
    statuses, lacking = Counter(part.status for part in document.parts), document.cases - document.cases_with_runs
    changed = f" that changed from {quoted(document.against)}" if document.against else ""
    total = count(len(document.parts), "part") + changed
    sentences = [f"Runs used {statuses['used']:,} of {total}." if document.cases_with_runs else f"{total}."]
    if statuses.keys() - {"used", "unused"}:
        sentences += [f"There are no runs of {count(lacking, 'case')}."] if lacking else []
        sentences += [f"Cases ask for {count(statuses['named'], 'part')}."] if statuses["named"] else []
        sentences += [f"Only a run can tell of {count(statuses['unknown'], 'part')}."] if statuses["unknown"] else []
        sentences.append("After `evalgate run`, the audit shows what was really used.")
    verbs = {"unused": "No run used", "unnamed": "No case asks for"}
    findings = [
        Finding(part.file, part.line, f"{verbs[part.status]} {_part(part.kind, part.name)}.")
        for part in document.uncovered
    ]
    return Topic("Coverage", " ".join(sentences), findings)


def _part(kind: str, name: str) -> str:
    return "this reference" if kind == "reference" else f"the {part_noun(kind)} {quoted(name)}"


def _graders(document: AuditDocument) -> Topic:
    """A grader that cases or a table's rows share is listed once."""
    owners, tested = defaultdict(list), document.under_test
    for weak in document.graders:
        reasons = ", and ".join(_WEAKNESSES[reason].format(tested) for reason in weak.reasons)
        owners[weak.file, weak.line, weak.grader, reasons].append(weak.case)
    findings = [
        Finding(file, line, f"{quoted(grader)} of {listed(cases)} {reasons}.")
        for (file, line, grader, reasons), cases in owners.items()
    ]
    if not findings:
        return Topic("Graders", "None was found to be idle.")
    advice = f"Tighten each, or keep it only as a guard beside one that needs the {tested}."
    return Topic("Graders", f"{len(findings):,} may pass whatever the {tested} does. {advice}", findings)


def _agreement(found: Agreement) -> Topic:
    summary = f"Agreed with {found.agreed:,} of {count(found.answers, 'known answer')}."
    if found.model:
        summary += f" Its votes split on {found.split:,}, and cost {money(found.cost_usd)} when live."
        summary += f" {found.unchecked:,} more got no verdict." if found.unchecked else ""
    findings = [
        Finding(wrong.answer, None, f"This must {wrong.expected} {quoted(wrong.grader)}, but: {wrong.reason}")
        for wrong in found.disagreements
    ]
    return Topic(f"Judge {one_line(found.model)}" if found.model else "Free graders", summary, findings)


def _mutants(document: AuditDocument) -> Iterator[Topic]:
    def findings(*statuses: str) -> list[Finding]:
        chosen = sorted((one for one in document.mutants if one.status in statuses), key=lambda one: -(one.tokens or 0))
        return [Finding(one.file, one.line, f"{_title(one)}. {one.detail}") for one in chosen]

    counts = Counter(mutant.status for mutant in document.mutants)
    tally = ", ".join(f"{counts[status]:,} {status}" for status in ("caught", "survived", "uncovered", "undecided"))
    yield Topic("Mutants", f"{tally}.")
    if missed := findings("survived", "uncovered"):
        tokens = sum(one.tokens or 0 for one in document.mutants if one.caught is False)
        summary = (
            f"About {count(tokens, 'token')} in all. For each, either a case is missing or the text is not needed."
        )
        yield Topic("No case noticed these changes", summary, missed)
    if undecided := findings("undecided"):
        yield Topic("Undecided", "These are not survivors.", undecided)


def _title(mutant: MutantResult) -> str:
    tokens = f" ({count(mutant.tokens, 'token')} on each load)" if mutant.tokens else ""
    return mutation(mutant)[0].upper() + mutation(mutant)[1:] + tokens


def _marked(file: str, text: str, mutants: Sequence[MutantResult]) -> Iterator[tuple[int, str, MutantResult | None]]:
    """The file in pieces: each one's first line, its text, and its mutant if it has one."""
    lines, done = inert(text.replace("\r\n", "\n").replace("\r", "\n")).split("\n"), 0
    own = [mutant for mutant in mutants if mutant.file == file and mutant.line]
    for mutant in [*sorted(own, key=lambda mutant: mutant.line or 0), None]:
        start = (mutant.line or 1) - 1 if mutant else len(lines)
        if (between := "\n".join(lines[done:start])).strip():
            yield done + 1, between.rstrip(), None
        if mutant:
            done = mutant.end_line or start + 1
            yield start + 1, "\n".join(lines[start:done]), mutant
