"""What every report says of routing, in plain text that each format escapes."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from evalgate.reports import figures
from evalgate.reports.models import by_model
from evalgate.results.document import QueryResult, Rate, ResultDocument, Routing, SkillRouting
from evalgate.results.scores import reaches
from evalgate.text import count, listed, one_line

NO_SKILL = "no skill"
_CHANGES = {"regressed": "a regression", "improved": "an improvement", "within_noise": "within noise"}


@dataclass(frozen=True)
class SkillRow:
    """One skill's line in a table. Each rate is its value, and then its counts and interval."""

    name: str
    status: str
    precision: tuple[str, str]
    recall: tuple[str, str]
    # Such as "`b` took 2; no skill took 1".
    losses: str


@dataclass(frozen=True)
class Matrix:
    """Who took whose prompts. A row is for what should take them, and a cell is a count and whether it holds a miss."""

    takers: list[str]
    rows: dict[str, list[tuple[int, bool]]]


class RoutingReport:
    """The parts of a report on one model's routing. `model` is named only if the result has several."""

    def __init__(self, routing: Routing, model: str | None = None) -> None:
        self.routing = routing
        self.on_model = f" on {listed([model])}" if model else ""
        prefixes = {skill.name.partition(":")[0] for skill in routing.skills}
        # With one plugin, its name would only repeat. But a built-in skill may have the name of one of its own.
        names = {name for query in routing.queries for run in query.runs for name in run.skills_chosen or ()}
        short = {skill.name: skill.name.partition(":")[2] for skill in routing.skills if len(prefixes) == 1}
        self._short = {name: bare for name, bare in short.items() if bare and bare not in names}

    @property
    def tally(self) -> str:
        """For the headline, such as "2 of 40 routing queries missed"."""
        statuses = {query.status for query in self.routing.queries}
        return self.tally_of(next((status for status in ("missed", "incomplete") if status in statuses), "passed"))

    def tally_of(self, status: str) -> str:
        statuses: list[str] = [query.status for query in self.routing.queries]
        return f"{statuses.count(status):,} of {count(len(statuses), 'routing query')} {status}{self.on_model}"

    @property
    def change(self) -> str:
        """A sentence, or nothing if there is no base or nothing changed."""
        change = self.routing.change
        if change is None or change.status == "unchanged":
            return ""
        if change.status == "not_comparable":
            return f"Routing is not comparable with the base. {change.reason or ''}".strip()
        moved = f"{count(change.lost, 'query')} lost and {change.gained:,} gained"
        return f"From the base: {moved}, {_CHANGES[change.status]}."

    @cached_property
    def missed(self) -> list[QueryResult]:
        """Those that passed in the base come first."""
        missed = (query for query in self.routing.queries if query.status == "missed")
        return sorted(missed, key=lambda query: not query.passed_in_base)

    @cached_property
    def unsteady(self) -> list[QueryResult]:
        """They passed, but not in every run."""
        passed = (query for query in self.routing.queries if query.status == "passed")
        return [query for query in passed if not all(run.passed for run in query.runs)]

    @cached_property
    def unmeasured(self) -> list[QueryResult]:
        return [query for query in self.routing.queries if query.status == "incomplete"]

    @cached_property
    def rows(self) -> list[SkillRow]:
        """The skills that have a figure, worst first."""
        measured = (skill for skill in self.routing.skills if skill.precision.total or skill.recall.total)
        ranked = sorted(measured, key=lambda skill: (_meets_gates(skill), _worst_rate(skill)))
        return [
            SkillRow(
                self.name(skill.name),
                "passed" if _meets_gates(skill) else "failed",
                _rate(skill.precision),
                _rate(skill.recall),
                self._losses(skill),
            )
            for skill in ranked
        ]

    @cached_property
    def matrix(self) -> Matrix:
        cells: dict[tuple[str, str], list[QueryResult]] = {}
        for query in (query for query in self.routing.queries if query.status != "incomplete"):
            row = self.name(query.skill) if query.skill else self.expected(query)
            for taker in map(self.name, query.taken_by or [NO_SKILL]):
                cells.setdefault((row, taker), []).append(query)
        order = {self.name(skill.name): index for index, skill in enumerate(self.routing.skills)}

        def in_order(names: Iterable[str]) -> list[str]:
            return sorted(set(names), key=lambda name: (order.get(name, len(order)), name == NO_SKILL, name))

        takers = in_order(taker for _, taker in cells)
        rows = {row: [cells.get((row, taker), []) for taker in takers] for row in in_order(row for row, _ in cells)}
        return Matrix(
            takers,
            {
                row: [(len(cell), any(query.status == "missed" for query in cell)) for cell in found]
                for row, found in rows.items()
            },
        )

    @property
    def listed_queries(self) -> list[QueryResult]:
        """Those that a short report names. Why the others were not measured is said once, for the whole result."""
        timed_out = (one for one in self.unmeasured if any(run.limit_hit for run in one.runs))
        # One for each error of the provider's, since only its words tell a refused request from an outage.
        runs = ((one, run) for one in self.unmeasured for run in one.runs)
        refused = {run.error: one for one, run in runs if run.unscored_reason == "provider_error"}
        return list({id(one): one for one in (*self.missed, *timed_out, *refused.values())}.values())

    def name(self, skill: str) -> str:
        return self._short.get(skill, skill)

    def expected(self, query: QueryResult) -> str:
        if query.not_skills:
            return f"not {self._names(query.not_skills)}"
        return " or ".join(self._names([name]) for name in query.accepted) or NO_SKILL

    def outcome(self, query: QueryResult) -> str:
        """Such as "expected `a`, taken by `b` in 2 of 2 runs"."""
        if query.status == "incomplete":
            error = next((run.error for run in query.runs if run.status != "graded" and run.error), None)
            return f"not measured: {one_line(error or 'the suite stopped first', 300)}"
        choices = Counter(self._names(run.skills_chosen or []) or NO_SKILL for run in query.runs if not run.passed)
        takers = " or ".join(name for name, _ in choices.most_common())
        text = f"expected {self.expected(query)}, taken by {takers} in {choices.total()} of {len(query.runs)} runs"
        if any(run.limit_hit == "max_turns" and not (run.passed or run.skills_chosen) for run in query.runs):
            text += "; it was still looking around when its turns ran out"
        return text + ("; it passed in the base" if query.passed_in_base and query.status == "missed" else "")

    def line(self, query: QueryResult) -> str:
        return f'"{one_line(query.prompt, 120)}"{self.on_model}: {self.outcome(query)}'

    def _names(self, skills: list[str]) -> str:
        return listed([self.name(skill) for skill in skills])

    def _losses(self, skill: SkillRouting) -> str:
        own = (query for query in self.missed if query.skill == skill.name)
        takers = Counter(self._names([one for one in query.taken_by if one != skill.name]) or NO_SKILL for query in own)
        return "; ".join(f"{name} took {number:,}" for name, number in takers.most_common(3))


def routing_reports(document: ResultDocument) -> list[RoutingReport]:
    """One for each model that has queries."""
    results = by_model(document) or [document]
    return [
        RoutingReport(result.routing, result.suite.model_override if results[1:] else None)
        for result in results
        if result.routing and result.routing.queries
    ]


def _rate(rate: Rate) -> tuple[str, str]:
    counts = f"{rate.right:,}/{rate.total:,}, {figures.score_range(rate.interval)}" if rate.total else ""
    return figures.score(rate.value), counts


def _worst_rate(skill: SkillRouting) -> float:
    return min(rate.value for rate in (skill.precision, skill.recall) if rate.value is not None)


def _meets_gates(skill: SkillRouting) -> bool:
    bars = ((skill.precision.value, skill.min_precision), (skill.recall.value, skill.min_recall))
    return all(value is None or reaches(value, bar) for value, bar in bars)
