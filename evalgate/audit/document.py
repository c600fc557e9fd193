"""The audit's result. Its JSON, its terminal output, its job summary and its HTML are all made from it."""

from typing import Literal

from pydantic import Field

from evalgate.errors import PartialReason
from evalgate.results.document import CoveredPart, Part, ProblemInfo

Weakness = Literal["always_passes", "passes_on_empty", "matches_prompt"]
MutantKind = Literal["section", "reference", "description", "hook"]
MutantStatus = Literal["caught", "survived", "uncovered", "undecided"]


class AuditedPart(CoveredPart):
    """A part of a plugin, and whether the suite covers it."""

    # The last three are for want of runs: a case asks for it, none does, or only a run could tell.
    status: Literal["used", "unused", "named", "unnamed", "unknown"] = "unknown"

    @property
    def is_uncovered(self) -> bool:
        return self.status in ("unused", "unnamed")


class NamedGrader(Part):
    """A grader, and where it is declared."""

    case: str
    grader: str
    file: str | None = None
    line: int | None = None


class WeakGrader(NamedGrader):
    """A grader that may pass whatever the plugin does."""

    reasons: list[Weakness]


class Disagreement(NamedGrader):
    """A known answer to which its grader gave the other verdict."""

    answer: str
    expected: Literal["pass", "fail"]
    reason: str


class Agreement(Part):
    """How the free graders, or the judges on one model, did on their known answers."""

    # Absent for the free graders.
    model: str | None = None
    answers: int = 0
    agreed: int = 0
    # Answers on which the judge's votes differed.
    split: int = 0
    # Answers that got no verdict, as when the cap was reached.
    unchecked: int = 0
    # What the verdicts cost when they were live.
    cost_usd: float = 0
    disagreements: list[Disagreement] = Field(default_factory=list)


class MutantResult(Part):
    """One change that breaks the plugin on purpose, and whether the suite noticed."""

    nullable = ("section", "caught")

    kind: MutantKind
    file: str
    # A heading's text, "" for the text above the first heading, "description", or a hook's event and matcher.
    section: str | None = None
    line: int | None = None
    end_line: int | None = None
    # About how many the text adds to the context each time that it is loaded.
    tokens: int | None = None
    status: MutantStatus = "undecided"
    # None while it is undecided.
    caught: bool | None = None
    caught_by: str | None = None
    # The figures behind the status, or why there are none.
    detail: str = ""
    runs: int = 0
    cost_usd: float = 0


class AuditDocument(Part):
    """The result of one audit. Files are relative to `root`."""

    schema_version: Literal[1] = 1
    root: str = "."
    # What the reports call it.
    under_test: str = Field(default="plugin", exclude=True)
    cases: int = 0
    cases_with_runs: int = 0
    # With --against, `parts`, `uncovered` and `mutants` have only what differs from that version.
    against: str | None = None
    parts: list[AuditedPart] = Field(default_factory=list)
    uncovered: list[AuditedPart] = Field(default_factory=list)
    graders: list[WeakGrader] = Field(default_factory=list)
    known_answers: list[Agreement] = Field(default_factory=list)
    # Known answers of judges that were not asked, for want of --judges.
    judged_answers_left: int = 0
    mutants: list[MutantResult] = Field(default_factory=list)
    cost_usd: float = 0
    partial_reason: PartialReason | None = None
    partial_message: str | None = None
    problems: list[ProblemInfo] = Field(default_factory=list)
