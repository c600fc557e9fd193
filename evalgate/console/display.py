"""The live display at the bottom of a terminal. Nothing imports it, or rich's console, where there is no terminal."""

from collections.abc import Sequence

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.segment import Segment, Segments
from rich.spinner import Spinner
from rich.table import Column, Table
from rich.text import Text

from evalgate.console.status import Status
from evalgate.engine.events import RunInFlight
from evalgate.text import one_line

_MOST_ROWS = 12
_LEAST_WIDTH_FOR_A_BAR = 60


class Display:
    """Draws a status on stderr, below the lines that stay. It leaves nothing behind when it is cleared."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        self._live = Live(console=self._console, auto_refresh=False, transient=True, redirect_stdout=False)
        self._spinner = Spinner("line" if self._console.options.ascii_only else "dots")

    def draw(self, status: Status, seconds: float, lines: Sequence[str] = ()) -> None:
        if not self._live.is_started:
            self._live.start()
            # A process that is suspended or killed could not show it again.
            self._console.show_cursor(True)
        self._live.update(render_status(status, seconds, self._spinner, self._console), refresh=True)
        if lines:
            # As they are, for the terminal to wrap: a path that is broken in two cannot be copied.
            self._console.print(Segments([Segment("".join(f"{line}\n" for line in lines))]), crop=False)

    def clear(self) -> None:
        self._live.stop()


def render_status(status: Status, seconds: float, spinner: Spinner, console: Console) -> RenderableType:
    runs, clock = status.working.runs, _clock(seconds)
    if not runs:
        spinner.text = Text(f"{status.phase} ({clock})")
        return spinner
    # The display can only erase what is still on the screen.
    room = max(0, min(_MOST_ROWS, console.height - 8))
    # Those that only wait to start tell the least.
    shown = sorted(runs, key=lambda run: run.activity.turn is None)[:room]
    more = [Text(f"and {len(runs) - room} more in flight", "dim")] if len(runs) > room else []
    facts = " · ".join(filter(None, [status.scores, status.money, status.time_left]))
    return Group(Text(), _rows(shown, console.width), *more, _bar(status, clock, console.width), Text(facts))


def _rows(runs: Sequence[RunInFlight], width: int) -> Table:
    table = Table.grid(
        Column(no_wrap=True),
        Column(no_wrap=True, justify="right"),
        Column(no_wrap=True, ratio=1),
        padding=(0, 1),
        expand=True,
    )
    for run in runs:
        activity, label = run.activity, Text(f" {one_line(run.label, 40)}", "dim")
        name = Text(one_line(run.case))
        name.truncate(max(6, min(60, width // 2 - 6) - label.cell_len), overflow="ellipsis")
        turn = f"turn {activity.turn}: " if activity.turn and width >= _LEAST_WIDTH_FOR_A_BAR else ""
        doing = Text(turn + one_line(activity.tool or activity.state), "cyan" if activity.tool else "")
        table.add_row(name + label, Text(_clock(run.seconds), "dim"), doing)
    return table


def _bar(status: Status, clock: str, width: int) -> RenderableType:
    text = Text(f"{status.counter} runs in {clock}", "bold")
    if width < _LEAST_WIDTH_FOR_A_BAR:
        return text
    row = Table.grid(padding=(0, 1))
    row.add_row(text, ProgressBar(status.expected, status.finished, width=30))
    return row


def _clock(seconds: float) -> str:
    return f"{int(seconds) // 60}:{int(seconds) % 60:02}"
