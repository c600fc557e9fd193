"""How often the audit's trial of a mutant is right, on drawn scores. `python -m benchmarks.mutant_errors` prints it."""

import random
from collections import Counter
from collections.abc import Sequence

from evalgate.audit.trial import Scores, Trial

_PLANNED_RUNS = 3
_TRIALS = 2000
# Each has the pass rate of each case as it is, and with the mutant.
ROWS = {
    "Harmless, 1 case at 100%": [(1, 1)],
    "Harmless, 1 case at 90%": [(0.9, 0.9)],
    "Harmless, 3 cases at 90%": [(0.9, 0.9)] * 3,
    "Harmless, 10 cases at 90%": [(0.9, 0.9)] * 10,
    "Harmless, 50 cases at 90%": [(0.9, 0.9)] * 50,
    "Harmless, 1 case at 70%": [(0.7, 0.7)],
    "Harmless, 1 case at 50%": [(0.5, 0.5)],
    "1 case from 100% to 0%": [(1, 0)],
    "1 case from 90% to 0%": [(0.9, 0)],
    "1 case from 90% to 20%": [(0.9, 0.2)],
    "1 case from 90% to 50%": [(0.9, 0.5)],
    "The last of 10 cases from 90% to 0%": [*[(0.9, 0.9)] * 9, (0.9, 0)],
}


def simulate(rates: Sequence[tuple[float, float]], trials: int, seed: int = 0) -> dict[str, float]:
    """The share of each status, and the mean number of `runs` beyond the suite's planned ones."""
    chance, counts = random.Random(seed), Counter[str]()
    for _ in range(trials):
        drawn = {
            case: [float(chance.random() < rate[0]) for _ in range(_PLANNED_RUNS)] for case, rate in enumerate(rates)
        }
        trial = Trial({case: Scores(list(scores)) for case, scores in drawn.items() if any(scores)})
        while wanted := trial.next_runs():
            counts["runs"] += len(wanted)
            for case, repeat, of_mutant in wanted:
                score = float(chance.random() < rates[case][of_mutant])
                if of_mutant:
                    trial.scores[case].mutant[repeat] = score
                else:
                    trial.scores[case].original.append(score)
        is_undecided = trial.too_flaky or not trial.scores
        counts["caught" if trial.caught_by is not None else "undecided" if is_undecided else "survived"] += 1
    return {name: counts[name] / trials for name in ("caught", "survived", "undecided", "runs")}


def main() -> None:
    print("| Mutant | Caught | Survived | Undecided | Runs |\n|---|---|---|---|---|")
    for name, rates in ROWS.items():
        *shares, runs = simulate(rates, _TRIALS).values()
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} | {runs:.1f} |", flush=True)


if __name__ == "__main__":
    main()
