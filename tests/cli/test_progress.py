"""The lines and the live display that show how far a suite has come."""

import io

import pytest
from rich.cells import cell_len
from rich.console import Console
from rich.spinner import Spinner

from evalgate.console.display import render_status
from evalgate.console.progress import Progress
from evalgate.console.status import Status
from evalgate.engine.events import Activity, BatchStarted, RunFinished, RunInFlight, Working
from evalgate.scripted import Reply, ToolUse
from tests.cli.pseudo_terminal import Terminal
from tests.reports import documents
from tests.support import case, steps

MODEL = Activity("waiting for the model", 2)


def flying(name, seconds=0, activity=MODEL):
    return RunInFlight(name, "with-1", seconds, activity, reaches_outside=False)


def finished(name, label="with-1", passed=1):
    return RunFinished(name, label, documents.run(passed), skipped=False, reaches_outside=False)


def test_a_log_is_never_silent_for_long_and_names_no_tool_call(capsys):
    now = [0]
    progress = Progress(clock=lambda: now[0])

    def said_at(seconds):
        now[0] = seconds
        progress.tick()
        return capsys.readouterr().err

    progress.begin("Preparing the sandbox")
    assert (said_at(9), said_at(10)) == ("Preparing the sandbox.\n", "Preparing the sandbox, after 10 s.\n")
    progress(BatchStarted(3))
    progress(Working([flying("a"), flying("b", activity=Activity("running a tool", 1, "Bash private"))], 0.5, 2))
    assert said_at(19) == ""
    assert said_at(20) == "After 20 s, 0 of 3 runs done: 1 waiting for the model, 1 running a tool; $0.50 of $2.00.\n"


def test_scores_are_kept_apart_by_side_and_time_left_follows_the_finished_runs():
    status = Status()
    status.expected, status.working = 10, Working([flying("a", 20), flying("b", 5)], 0, None)
    assert status.time_left == ""
    status.add(finished("a"))
    # 15 s of the run in flight, and 20 s for each of the eight that wait.
    assert status.time_left == "about 3 min left"
    for event in (finished("c", "with@haiku-4-2", 0), finished("c", "without-1", 0), finished("routing/1f")):
        status.add(event)
    assert status.scores == "with 0.50, without 0.00, routing 1.00"
    # Three of four took no time, as reused runs do.
    assert status.time_left == "about 40 s left"


@pytest.mark.parametrize(("width", "height"), [(20, 10), (40, 12), (80, 24), (250, 60)])
def test_the_display_fits_the_screen_and_keeps_text_as_text(width, height):
    status, tool = Status(), Activity("running a tool", 3, "[red]x[/] \x1b[2J\n" + "日本" * 200)
    status.expected = 6000
    status.working = Working([flying(f"[b]{number} " + "long " * 40, 70, tool) for number in range(48)], 1.5, 20)
    console = Console(file=io.StringIO(), width=width, height=height)
    console.print(render_status(status, 75, Spinner("dots"), console))
    drawn = console.file.getvalue()
    assert len(drawn.splitlines()) < height and max(map(cell_len, drawn.splitlines())) <= width
    assert "\x1b" not in drawn and "[b]0" in drawn and "$1.50 of $20.00" in drawn and "0/6000" in drawn
    assert width < 80 or r"turn 3: [red]x[/] \x1b" in drawn


@pytest.mark.parametrize(("traces", "shown"), [("all", "Bash sleep 600 # private"), ("none", "running a tool")])
def test_a_terminal_shows_the_running_tool_unless_withheld_until_ctrl_c(evalgate, api, docker_engine, traces, shown):
    api.script = steps(Reply(ToolUse("Bash", {"command": "sleep 600 # private"})))
    evalgate.write(case(allowed_tools=["Bash"]))
    with Terminal(
        ["run", "--sandbox", "docker", "--traces", traces], evalgate.environment, evalgate.plugin
    ) as terminal:
        terminal.wait_for(shown)
        terminal.type("\x03")
        assert terminal.finish() == 130
    assert (b"private" in terminal.printed.partition(b"CASE")[0]) == (traces == "all")
    assert b"Stopped by SIGINT" in terminal.printed and b"Traceback" not in terminal.printed
    assert terminal.printed.rfind(b"\x1b[?25h") > terminal.printed.rfind(b"\x1b[?25l")


def test_the_runs_that_a_cap_leaves_unscored_do_not_bury_the_others(capsys):
    progress = Progress()
    for error in ["The cap was reached."] * 100 + ["The judge refused."]:
        progress(RunFinished("a", "with-1", documents.unscored(error=error), skipped=False, reaches_outside=False))
    *capped, notice, other = capsys.readouterr().err.splitlines()
    assert (len(capped), "not listed" in notice, "refused" in other) == (5, True, True)
