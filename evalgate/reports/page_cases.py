"""A case as report.html shows it: its address, its named runs, and how much of them fits into the page."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import quote

from evalgate.reports.cases import arm_runs, what_failed, worst_first
from evalgate.reports.page_text import LONGEST_TEXT, clip
from evalgate.reports.subjects import merit
from evalgate.reports.tool_input import plain
from evalgate.results.document import CaseResult, GraderDefinition, Run
from evalgate.results.scores import runs_of_all_sides

# Transcripts, evidence and diffs go to the worst cases first, until the page would be slow to open.
DETAIL_CHARACTERS = 10_000_000
# Likewise replies are set as Markdown, until the page would be slow to write. The rest are shown as written.
MARKDOWN_CHARACTERS = 1_000_000


@dataclass(frozen=True)
class NamedRun:
    """A run with its place in a case. `side` is "with", "without" or "base", and `number` counts from 1."""

    side: str
    number: int
    run: Run

    @property
    def name(self) -> str:
        """As its trace is named, such as "with-2"."""
        return f"{self.side}-{self.number}"


@dataclass(frozen=True)
class PageCase:
    """A case, the name that links to it, and whether the page has room for its transcripts and for Markdown."""

    case: CaseResult
    key: str
    detailed: bool
    as_markdown: bool

    def address(self, run: NamedRun | None = None) -> str:
        """What follows "#". It is also the element's id, so that it leads there without the script."""
        return f"case={quote(self.key, errors='replace')}" + (f"&run={run.name}" if run else "")

    @property
    def what_failed(self) -> str:
        return what_failed(self.case)

    @cached_property
    def sides(self) -> dict[str, list[NamedRun]]:
        """A run that the base shares is listed once, as this version's."""
        ours = arm_runs(self.case, "with")
        shared = {(number, run.sample, run.score) for number, run in enumerate(ours, 1) if run.sample}
        sides = {"with": ours, "without": arm_runs(self.case, "without"), "base": self.case.against_runs or []}
        named = {
            side: [
                NamedRun(side, number, run)
                for number, run in enumerate(runs, 1)
                if side != "base" or (number, run.sample, run.score) not in shared
            ]
            for side, runs in sides.items()
        }
        return {side: runs for side, runs in named.items() if runs}

    @property
    def runs(self) -> list[NamedRun]:
        return [run for runs in self.sides.values() for run in runs]

    @cached_property
    def extremes(self) -> dict[str, str]:
        """The names of an unstable case's worst and best run, each with that word. Empty for a stable case."""
        graded = [each for each in self.sides.get("with", ()) if each.run.status == "graded"]
        diagnosed = any(finding.kind == "unstable" for finding in self.case.verdict.findings)
        if not graded or not (diagnosed or len({each.run.passed for each in graded}) > 1):
            return {}
        return {min(graded, key=_merit).name: "worst", max(graded, key=_merit).name: "best"}

    @property
    def first_shown(self) -> list[str]:
        """The worst run, and beside it the best if the case is unstable, or else the base's or the baseline's."""
        if self.extremes or not self.runs:
            return list(self.extremes)
        worst = min(next(iter(self.sides.values())), key=_merit)
        others = [each for each in reversed(self.runs) if each.side != worst.side]
        partner = min(others, key=lambda each: abs(each.number - worst.number), default=None)
        return [each.name for each in (worst, partner) if each]

    def tally(self, grader: str, side: str) -> tuple[int, int]:
        """In how many of a side's runs a grader passed, and in how many it gave a verdict."""
        verdicts = [passed for _, passed in self._verdicts(grader, side)]
        return sum(verdicts), len(verdicts)

    def runs_that_failed(self, grader: str) -> list[NamedRun]:
        return [run for run, passed in self._verdicts(grader, "with") if not passed]

    def _verdicts(self, grader: str, side: str) -> Iterator[tuple[NamedRun, bool]]:
        for each in self.sides.get(side, ()):
            results = each.run.graders if each.run.status == "graded" else ()
            yield from ((each, result.passed) for result in results if result.name == grader and not result.skipped)

    @property
    def search_text(self) -> str:
        """What the search box finds besides the row's own words."""
        case, runs = self.case, runs_of_all_sides(self.case)
        texts = [case.file, case.description, case.prompt_markdown, *case.tags]
        for grader in case.graders:
            texts += [grader.name, grader.type, grader.file, *options(grader).values()]
        texts += [step.text for run in runs for step in run.transcript if step.kind == "user"]
        texts += [file.path for run in runs for file in run.files]
        texts += [change.path for run in runs for change in run.changes or ()]
        return " ".join(dict.fromkeys(word for text in texts if text for word in text.lower().split()))


def page_cases(cases: list[CaseResult]) -> list[PageCase]:
    """Worst first. A case is linked to by its name, or by its folder and name if another has that name too."""
    names = Counter(case.name for case in cases)
    found, detail, replies = [], 0, 0
    for case in worst_first(cases):
        key = case.name if names[case.name] == 1 else f"{case.dir}:{case.name}"
        found.append(PageCase(case, key, detail < DETAIL_CHARACTERS, replies < MARKDOWN_CHARACTERS))
        for run in runs_of_all_sides(case):
            detail += _detail_characters(run)
            replies += sum(min(len(step.text), LONGEST_TEXT) for step in run.transcript if step.kind == "text")
    return found


def options(grader: GraderDefinition) -> dict[str, str]:
    declared = {"criteria": grader.grader_markdown} | grader.config
    return {key: clip(plain(value)) for key, value in declared.items() if value not in (None, "")}


def _merit(each: NamedRun) -> tuple[float, ...]:
    return merit(each.run)


def _detail_characters(run: Run) -> int:
    texts = [step.text for step in run.transcript] + [result.evidence for result in run.graders]
    texts += [file.preview for file in run.files if run.changes is None]
    diffs = sum(len(change.diff or "") for change in run.changes or ())
    return diffs + sum(min(len(text), LONGEST_TEXT) for text in texts if text)
