"""What every report says of whether a change is better, and of known flakes, in plain text that each format escapes."""

from collections import Counter
from collections.abc import Iterator

from evalgate.reports import figures
from evalgate.reports.cases import is_as_in_base
from evalgate.reports.models import by_model
from evalgate.results.document import BaseComparison, CaseResult, ResultDocument
from evalgate.results.scores import is_unchanged
from evalgate.text import count, listed

_MOST_FLAKES = 5
_OUTCOMES = {"win": "Win", "tie": "Tie", "loss": "Loss"}


def answers(document: ResultDocument) -> list[tuple[str, str]]:
    """For each model that compares: the answer, such as "Better than `main`.", and the sentences that go with it."""
    results = by_model(document) or [document]
    return [
        (_answer(result, name_model=len(results) > 1), " ".join(_details(result, result.base)))
        for result in results
        if result.base and result.base.answer and not result.partial
    ]


def answer_lines(document: ResultDocument) -> list[str]:
    return [" ".join(filter(None, parts)) for parts in answers(document)]


def _answer(document: ResultDocument, *, name_model: bool) -> str:
    against, answer = document.suite.against, document.base and document.base.answer
    base = listed([against.name]) if against and not against.only_missing else "the base"
    words = {"better": "Better than", "worse": "Worse than", "same": "The same as"}.get(
        answer or "", "Undecided against"
    )
    model = f" on {listed([document.suite.model_override or ''])}" if name_model else ""
    has_margin = answer == "same" and document.cases and not _is_identical(document)
    within = f", within ±{document.suite.margin:g}" if has_margin else ""
    return f"{words} {base}{model}{within}."


def _details(document: ResultDocument, base: BaseComparison) -> Iterator[str]:
    if base.answer == "same" and _is_identical(document):
        yield "Both sides share every run of every case."
        return
    if base.answer == "same" and not document.cases:
        yield "No routing query was lost or gained."
        return
    changes = [(case.name, case.verdict.change) for case in document.cases if case.verdict.change]
    for status in ("regressed", "improved"):
        if names := [name for name, change in changes if change.status == status]:
            yield f"{listed(names)} {status}."
    if (routed := document.routing and document.routing.change) and routed.status in ("regressed", "improved"):
        yield f"Routing {routed.status}."
    yield from _doubts(document, base)
    if (before := base.summary_before) and (after := base.summary_after):
        # The bill depends on which side warmed the provider's cache, but older results have nothing else.
        costs = before.cost_usd, after.cost_usd
        if before.cost_alone_usd and after.cost_alone_usd:
            costs = before.cost_alone_usd, after.cost_alone_usd
        uses = {
            "cost": costs,
            "tokens": (before.tokens.total, after.tokens.total),
            "turns": (before.turns, after.turns),
        }
        parts = [f"{name} {new / old - 1:+z.0%}".replace("+0%", "±0%") for name, (old, new) in uses.items() if old]
        # That a run costs the same is news only where the scores changed.
        if any(base.answer in ("better", "worse") or not part.endswith("±0%") for part in parts):
            yield f"Per run: {', '.join(parts)}."
    if outcomes := Counter(each.outcome for case in document.cases for each in case.preferences or ()):
        losses = f"{outcomes['loss']:,} {'loss' if outcomes['loss'] == 1 else 'losses'}"
        yield f"Judged on equal scores: {count(outcomes['win'], 'win')}, {count(outcomes['tie'], 'tie')}, {losses}."


def _doubts(document: ResultDocument, base: BaseComparison) -> Iterator[str]:
    left_out = [case.name for case in document.cases if case.verdict.change and case.verdict.change.reason]
    routed = document.routing and document.routing.change
    if borrowed := document.suite.against and document.suite.against.borrowed:
        yield f"It got today's {listed(borrowed)}, which git ignores."
        yield "If that is build output, build the other version and give its folder."
    elif base.answer == "undecided" and left_out:
        yield f"{listed(left_out)} could not be compared."
    elif base.answer == "undecided" and routed and (routed.lost or routed.gained):
        yield f"Routing lost {count(routed.lost, 'query')} and gained {routed.gained:,}, which decides nothing."
    elif base.answer == "undecided":
        are_equal = document.cases and all(map(is_as_in_base, document.cases))
        seen = "Every score equals the base's" if are_equal else "The runs show no clear change"
        yield f"{seen}, but it takes more runs to rule out a change of {document.suite.margin:g}."


def _is_identical(document: ResultDocument) -> bool:
    return bool(document.cases) and all(is_unchanged(case, case.base) for case in document.cases)


def preferences(case: CaseResult) -> list[str]:
    """Such as "Win in run 2: A names the cause.", losses first."""
    ranked = sorted(case.preferences or (), key=lambda each: ("loss", "win", "tie").index(each.outcome))
    return [f"{_OUTCOMES[each.outcome]} in run {each.run}: {each.reason}" for each in ranked]


def flake_notices(document: ResultDocument) -> Iterator[str]:
    flakes = sorted(
        (flaky.rate, flaky.runs, case.name)
        for case in document.cases
        if (flaky := case.verdict.flaky) and flaky.forgiven
    )
    for rate, runs, name in flakes[:_MOST_FLAKES]:
        yield (
            f"{listed([name])} is flaky: {figures.percent(rate)} of its last {runs} runs meet the threshold. "
            "This change did not worsen it, so it does not block. It needs mending."
        )
    if more := [name for *_, name in flakes[_MOST_FLAKES:]]:
        yield f"Also flaky: {listed(more, 20)}."
