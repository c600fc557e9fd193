"""A result's cases and routing queries, on every model, as one list with the worst first."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from evalgate.errors import UserError
from evalgate.reports import cases, figures
from evalgate.reports.reproduce import reproduce_command
from evalgate.reports.routing import RoutingReport
from evalgate.results.document import CaseResult, QueryResult, ResultDocument, Run
from evalgate.results.scores import model_results
from evalgate.text import listed, quoted

_URGENCY = {"failed": 0, "missed": 1, "incomplete": 2, "passed": 3, "skipped": 4}


@dataclass(frozen=True)
class Subject:
    """A case or a routing query, on one model."""

    test: CaseResult | QueryResult
    result: ResultDocument
    # Only in a result of several models.
    model: str | None
    # Gives a line on why it did not pass.
    reason: Callable[[], str]

    @property
    def is_query(self) -> bool:
        return isinstance(self.test, QueryResult)

    @property
    def name(self) -> str:
        """As the progress lines have it."""
        return self.test.name if isinstance(self.test, CaseResult) else f"routing/{self.test.dir.rpartition('/')[2]}"

    @property
    def title(self) -> str:
        name = f'{self.name} "{self.prompt}"' if self.is_query else self.name
        return f"{name} ({self.model})" if self.model else name

    @property
    def prompt(self) -> str:
        return self.test.prompt_markdown if isinstance(self.test, CaseResult) else self.test.prompt

    @property
    def status(self) -> str:
        return self.test.verdict.status if isinstance(self.test, CaseResult) else self.test.status

    @property
    def needs_attention(self) -> bool:
        return self.status not in ("passed", "skipped")

    @cached_property
    def runs(self) -> dict[str, Run]:
        """By label, such as "with-2". Confirmation runs are numbered on from the planned ones."""
        test = self.test
        if isinstance(test, CaseResult):
            sides = {"with": cases.arm_runs(test, "with"), "without": cases.arm_runs(test, "without")}
        else:
            sides = {"with": test.runs}
        sides["base"] = test.against_runs or []
        return {f"{side}-{number}": run for side, runs in sides.items() for number, run in enumerate(runs, 1)}

    def reproduce_command(
        self,
    ) -> str | None:
        """For the current folder, if the suite is on this machine."""
        case = self.test if isinstance(self.test, CaseResult) else CaseResult(name="routing", dir="", model=self.model)
        result, suite = self.result, self.result.suite
        if Path(suite.root).is_absolute() and Path(suite.root).is_dir():
            result = result.model_copy(update={"suite": suite.model_copy(update={"path": os.path.relpath(suite.root)})})
        return reproduce_command(result, case)

    def label_of(self, wanted: str | None) -> str:
        """`wanted` is a label, a number with the plugin, or a side, which stands for its worst run."""
        side = f"with-{wanted}" if wanted and wanted.isdigit() else wanted or "with"
        labels = [label for label in self.runs if side in (label, label.partition("-")[0])]
        if not labels:
            choices = f"Choose from {listed(list(self.runs), 12)}." if self.runs else "It has none."
            raise UserError(f"{quoted(self.name)} has no run {quoted(side)}. {choices}")
        return min(labels, key=lambda label: merit(self.runs[label]))


def subjects_of(document: ResultDocument) -> list[Subject]:
    found = []
    for result in model_results(document):
        model = result.suite.model_override if document.other_models else None
        found += [Subject(case, result, model, partial(_reason, case)) for case in cases.worst_first(result.cases)]
        if result.routing:
            outcome = RoutingReport(result.routing).outcome
            for query in result.routing.queries:
                found.append(
                    Subject(query, result, model, str if query.status == "passed" else partial(outcome, query))
                )
    return sorted(found, key=lambda subject: _URGENCY[subject.status])


def score_of(run: Run) -> str:
    return figures.score(run.score) if run.status == "graded" else run.status.replace("_", " ")


def _reason(case: CaseResult) -> str:
    return cases.main_reason(case) or next((failure.summary for failure in case.verdict.failures), "")


def merit(run: Run) -> tuple[bool, float, bool, bool, int]:
    """A run that failed tells more than one that was never scored, and that one more than one that passed."""
    is_scored = run.score is not None
    return run.passed, run.score or 0 if is_scored else 1, not run.plugin_faults, not run.error, -run.failed_tool_calls
