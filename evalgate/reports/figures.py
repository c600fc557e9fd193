"""How every report writes numbers."""

from collections.abc import Iterable

from evalgate.results.document import ArmSummary, Interval, Tokens

MISSING = "–"
_BARS = "▁▂▃▄▅▆▇█"


def score(value: float | None) -> str:
    return MISSING if value is None else f"{value:.2f}"


def signed(value: float | None) -> str:
    if value is None:
        return MISSING
    return "0.00" if round(value, 2) == 0 else f"{value:+.2f}"


def percent(share: float | None) -> str:
    return MISSING if share is None else f"{share:.0%}"


def money(usd: float) -> str:
    # A run often costs less than a cent, and must not look free.
    if 0 < usd < 0.001:
        return "<$0.001"
    return f"${usd:.3f}" if 0 < usd < 0.0095 else f"${usd:,.2f}"


def turns(mean: float) -> str:
    return f"{round(mean, 1):g}"


def per_run(arm: ArmSummary | None) -> str:
    return f"{money(arm.cost_usd)}, {turns(arm.turns)} turn{'' if arm.turns == 1 else 's'}" if arm else ""


def tokens(used: Tokens) -> str:
    return f"{used.total:,}"


def duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


def score_range(interval: Interval | None) -> str:
    return f"{score(interval.low)} to {score(interval.high)}" if interval else ""


def delta_range(interval: Interval | None) -> str:
    return f"{signed(interval.low)} to {signed(interval.high)}" if interval else ""


def clarity(clear: bool | None) -> str:
    return "" if clear is None else "clear" if clear else "within noise"


def day(timestamp: str) -> str:
    return timestamp[:10]


def short_commit(commit: str | None) -> str:
    return (commit or "")[:7]


def within(value: float, low: float, high: float) -> float:
    """How far along a scale a value lies, from 0 to 1. Whatever is off the scale goes to an end."""
    share = (value - low) / (high - low)
    return min(share, 1) if share > 0 else 0


def sparkline(scores: Iterable[float]) -> str:
    return "".join(_BARS[round(within(value, 0, 1) * (len(_BARS) - 1))] for value in scores)
