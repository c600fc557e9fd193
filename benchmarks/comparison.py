"""Cost and time of four situations, as ratios to `claude plugin eval -j 8`."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from benchmarks.programs import Failure, Outcome, build_image, run_evalgate, run_peer
from benchmarks.suites import REFERENCE, Workload, edit_regex, edit_skill
from benchmarks.table import Table
from evalgate.scripted import ScriptedApi

SANDBOXES = ("docker", "process")
HEADINGS = ("Program", "Situation", "Cost", "Time", "Cost ratio", "Time ratio", "Targets")


@dataclass(frozen=True)
class Situation:
    """Each starts from the files and recordings that the one before it left."""

    name: str
    edit: Callable[[Path], None] | None
    most_cost: Fraction
    most_time: Fraction


def situations(sandbox: str) -> list[Situation]:
    return [
        Situation("Nothing recorded", None, Fraction(1, 2) if sandbox == "docker" else Fraction(3, 5), Fraction(1, 3)),
        Situation("One skill's body edited, of seven", edit_skill, Fraction(1, 15), Fraction(1, 3)),
        Situation("Only a regex grader edited", edit_regex, Fraction(0), Fraction(1, 25)),
        Situation("Nothing changed", None, Fraction(0), Fraction(1, 25)),
    ]


def compare(workload: Workload, sandboxes: Sequence[str], folder: Path) -> Table:
    if "docker" in sandboxes:
        warm_up(folder)
    table = Table(workload.title, HEADINGS)
    with ScriptedApi(workload.script, first_token_seconds=1, tokens_per_second=70) as api:
        print(f"{workload.title}: claude plugin eval", file=sys.stderr)
        peer = run_peer(workload.write(folder / "peer"), api, *workload.flags)
        table.add("`claude plugin eval -j 8`", "Any", *figures(peer, peer), "")
        for sandbox in sandboxes:
            for situation, ours in _outcomes(workload, sandbox, api, folder / sandbox):
                if ours.scores != peer.scores:
                    raise Failure(f"{situation.name}, {sandbox}: the scores {ours.scores} are not {peer.scores}.")
                cells = (f"evalgate, {sandbox}", situation.name, *figures(ours, peer))
                if workload.has_targets:
                    targets = f"{situation.most_cost}, {situation.most_time}"
                    table.add(*cells, targets, met=meets(situation, ours, peer))
                else:
                    table.add(*cells, "none")
    return table


def warm_up(folder: Path) -> None:
    with ScriptedApi(REFERENCE.script) as api:
        build_image(REFERENCE.write(folder / "warm-up"), api)


def meets(situation: Situation, ours: Outcome, peer: Outcome) -> bool:
    return ours.dollars <= situation.most_cost * peer.dollars and ours.seconds <= situation.most_time * peer.seconds


def _outcomes(workload: Workload, sandbox: str, api: ScriptedApi, folder: Path) -> Iterator[tuple[Situation, Outcome]]:
    plugin = workload.write(folder / "plugin")
    for situation in situations(sandbox):
        print(f"{workload.title}: evalgate, {sandbox}: {situation.name}", file=sys.stderr)
        if situation.edit:
            situation.edit(plugin)
        outcome = run_evalgate(plugin, api, sandbox, folder / "recordings", *workload.flags)
        if situation.most_cost and not outcome.dollars:
            raise Failure(f"{situation.name}, {sandbox}: the model was never asked, so the scores are stale.")
        yield situation, outcome


def figures(outcome: Outcome, peer: Outcome) -> tuple[str, ...]:
    ratios = (outcome.dollars / peer.dollars, outcome.seconds / peer.seconds)
    return (f"${outcome.dollars:.3f}", f"{outcome.seconds:.1f} s", *(f"{ratio:.3f}" for ratio in ratios))
