"""The field suite beside `claude plugin eval`: single edits, a night, and a month of pull requests and nights."""

import sys
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path

from benchmarks import field
from benchmarks.comparison import HEADINGS, figures, warm_up
from benchmarks.programs import Failure, Outcome, estimate, run_evalgate, run_peer
from benchmarks.table import Table
from evalgate.scripted import ScriptedApi

PARTS = ("field", "month")
_FREE, _ONE_SKILL = (Fraction(0), Fraction(1, 10)), (Fraction(1, 15), Fraction(1, 4))
_MINUTE, _DAY = 60, 86_400
# Each starts from what the one before it left, so many seconds later.
_EDITS: list[tuple[str, Callable[[Path], None], int, tuple[Fraction, Fraction] | None]] = [
    ("One reference edited, minutes later", field.reference(1), _MINUTE, _ONE_SKILL),
    ("README edited", field.README, _DAY, _FREE),
    ("Version edited", field.VERSION, _DAY, _FREE),
    ("A regex grader edited", field.GRADER, _DAY, _FREE),
    ("A changelog added", field.NEW_FILE, _DAY, None),
    ("One skill's body edited", field.body(2), _DAY, _ONE_SKILL),
    ("One reference edited", field.reference(3), _DAY, _ONE_SKILL),
    ("One description edited", field.description(4), _DAY, None),
]
# Five change nothing that an agent is given, four a skill's text, and three the listing.
_PULL_REQUESTS = [
    *(field.README, field.body(0), field.description(1), field.VERSION, field.reference(2), field.GRADER),
    *(field.description(3), field.body(4, 5), field.NEW_FILE, field.reference(6), field.description(0), field.README),
]
_NIGHTS, _DAYS = 9, 30
_MOST_FOR_A_NIGHT, _MOST_FOR_THE_MONTH, _ESTIMATES_WITHIN = 0.35, Fraction(1, 5), 0.2


def measure(parts: list[str], folder: Path) -> list[Table]:
    warm_up(folder)
    with ScriptedApi(field.FieldAgent(), first_token_seconds=1, tokens_per_second=70) as api:
        _say("claude plugin eval")
        peer = run_peer(field.write_plugin(folder / "peer"), api, *field.FLAGS)
        tables = [_edits(api, peer, folder / "edits")] if "field" in parts else []
    return tables + ([_month(peer, folder / "month")] if "month" in parts else [])


def _edits(api: ScriptedApi, peer: Outcome, folder: Path) -> Table:
    table = Table("Field suite", (*HEADINGS[:-1], "`--dry-run`", HEADINGS[-1]))
    plugin, recordings = field.write_plugin(folder / "plugin"), folder / "recordings"
    table.add("`claude plugin eval -j 8`", "Any", *figures(peer, peer), "", "")
    ago = sum(later for _, _, later, _ in _EDITS) + _DAY

    def run(name: str, *flags: str) -> tuple[Outcome, float]:
        _say(name)
        predicted = estimate(plugin, api, recordings, *field.FLAGS, *flags, seconds_ago=ago)
        ours = run_evalgate(plugin, api, "docker", recordings, *field.FLAGS, *flags, seconds_ago=ago)
        if ours.scores != peer.scores:
            raise Failure(f"{name}: the scores {ours.scores} are not {peer.scores}.")
        return ours, predicted

    def is_close(ours: Outcome, predicted: float) -> bool:
        return abs(predicted - ours.dollars) <= _ESTIMATES_WITHIN * ours.dollars

    first, predicted = run("Nothing recorded")
    table.add("evalgate, docker", "Nothing recorded", *figures(first, peer), f"${predicted:.2f}", "none")
    for name, edit, later, targets in _EDITS:
        edit(plugin)
        ago -= later
        ours, predicted = run(name)
        is_met = not targets or (
            ours.dollars <= targets[0] * peer.dollars and ours.seconds <= targets[1] * peer.seconds
        )
        shown = ", ".join(map(str, targets)) if targets else "none"
        cells = ("evalgate, docker", name, *figures(ours, peer), f"${predicted:.2f}", shown)
        table.add(*cells, met=is_met and is_close(ours, predicted))
    ago = 0
    night, predicted = run("A night", "--cache", "extend")
    # With nothing recorded, a run costs what a refresh does.
    share = night.dollars / first.dollars
    name, target = f"`--cache extend`: {share:.3f} of a refresh", f"{_MOST_FOR_A_NIGHT} of a refresh"
    is_met = share <= _MOST_FOR_A_NIGHT and is_close(night, predicted)
    table.add("evalgate, docker", name, *figures(night, peer), f"${predicted:.2f}", target, met=is_met)
    return table


def _month(peer: Outcome, folder: Path) -> Table:
    plugin, recordings = field.write_plugin(folder / "plugin"), folder / "recordings"
    events = [((number + 0.5) * _DAYS / len(_PULL_REQUESTS), edit) for number, edit in enumerate(_PULL_REQUESTS)]
    days: list[tuple[float, field.Edit | None]] = [
        *events,
        *(((n + 1) * _DAYS / _NIGHTS, None) for n in range(_NIGHTS)),
    ]
    bills: dict[str, list[float]] = {"First runs": [], "Pull requests": [], "Their merges": [], "Nights": []}
    with ScriptedApi(field.FieldAgent(reliability=0.95)) as api:

        def run(kind: str, day: float, *flags: str) -> None:
            flags = (*field.FLAGS, "--threshold", "0.8", "--report-only", *flags)
            ours = run_evalgate(plugin, api, "docker", recordings, *flags, seconds_ago=round((_DAYS - day) * _DAY))
            bills[kind].append(ours.dollars)
            _say(f"day {day:.0f}, {kind.lower()}: ${ours.dollars:.3f}")

        run("First runs", 0)
        for day, edit in sorted(days, key=lambda event: event[0]):
            if edit:
                edit(plugin)
                run("Pull requests", day)
                run("Their merges", day + 0.05)
            else:
                run("Nights", day, "--cache", "extend")
    table = Table("A month", ("Runs of the suite", "evalgate", "`claude plugin eval`", "Cost ratio", "Target"))
    for kind, found in bills.items():
        theirs = peer.dollars * len(found) * (kind in ("Pull requests", "Nights"))
        ratio = f"{sum(found) / theirs:.3f}" if theirs else ""
        table.add(f"{kind}: {len(found)}", f"${sum(found):.2f}", f"${theirs:.2f}", ratio, "")
    ours, theirs = sum(map(sum, bills.values())), peer.dollars * (len(_PULL_REQUESTS) + _NIGHTS)
    cells = (f"${ours:.2f}", f"${theirs:.2f}", f"{ours / theirs:.3f}", str(_MOST_FOR_THE_MONTH))
    table.add("All", *cells, met=ours <= _MOST_FOR_THE_MONTH * theirs)
    return table


def _say(what: str) -> None:
    print(f"Field suite: {what}", file=sys.stderr)
