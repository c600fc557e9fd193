"""Decides whose doing the end of a run was. It is graded only on evidence that it was the agent's or the plugin's.

Anything else raises: RetryRun or SandboxFailed where another attempt may do better, Unscored where it would not, and
UserError where the case cannot work as it is written.
"""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal, TypeVar

from evalgate.engine.scheduler import Machine
from evalgate.errors import RetryRun, Unscored, UserError
from evalgate.formats.trace import Event, Trace, blocks_of
from evalgate.gateway.session import Rejection, Session
from evalgate.providers.faults import Outage
from evalgate.results.document import Run
from evalgate.sandbox.box import Finished, SandboxFailed, Usage
from evalgate.suite.model import Case
from evalgate.text import one_line

T = TypeVar("T")

# Why evalgate stopped Claude Code. "answered" is for one that had only idle background commands left, and
# "decided" for one whose driver has seen enough.
Stop = Literal["timeout", "aborted", "output", "answered", "decided"]

_KILLED_CODE = 137
_ATTEMPTS = 4
# Claude Code reports these as API errors, though the model did answer.
_MODELS_OWN_STOPS = ("refusal", "max_tokens", "model_context_window_exceeded")
_SHELL_NEVER_RAN = ("Sandbox is required but failed", "Exit code 1\nbwrap: ")
_TIMEOUT = re.compile(
    r"timed[ _-]?out|timeout ?(of|after|error|expired|exceeded|reached)|exceeded timeout|exit code 124"
    r"|deadline exceeded|did not complete within",
    re.IGNORECASE,
)
_KILLED = re.compile(r"\bkilled\b|SIGKILL|signal:? 9\b|exit code 137", re.IGNORECASE)

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Ending:
    """How a run ended that is to be graded."""

    error: str | None = None
    limit_hit: Literal["timeout", "max_turns"] | None = None


def explain_ending(case: Case, session: Session, stop: Stop | None, trace: Trace, finished: Finished) -> Ending:
    for rejection in session.rejections.values():
        raise rejection_error(rejection)
    for _, block in trace.blocks():
        if block.get("is_error") and str(block.get("content")).startswith(_SHELL_NEVER_RAN):
            raise SandboxFailed(f"The shell could not start: {one_line(block['content'], 400)}")
    ending = _stopped(case, stop) if stop else _ended_by_itself(case, session, trace, finished)
    if not (_model_answered(trace, session) or _hook_blocked_prompt(trace)):
        # A check that something did not happen would pass on it.
        fix = " Raise timeout_seconds, or look for a hook that hangs." if ending.limit_hit else ""
        cause = ending.error or one_line(str((trace.result or {}).get("result") or "no reason was given"), 400)
        raise UserError(f"The run ended before the model's first reply: {cause.rstrip('.')}.{fix}")
    return ending


def _stopped(case: Case, stop: Stop) -> Ending:
    if stop == "timeout":
        return Ending(f"timed out after {case.timeout_seconds}s", "timeout")
    return Ending("stopped for printing more than 64 MB" if stop == "output" else None)


def _ended_by_itself(case: Case, session: Session, trace: Trace, finished: Finished) -> Ending:
    result = trace.result
    if result is None or (finished.code and not result.get("is_error")):
        raise SandboxFailed(f"Claude Code crashed (exit {finished.code}): {one_line(finished.output[-400:], 400)}")
    if result.get("subtype") == "error_max_turns":
        return Ending(f"reached the limit of {case.max_turns} turns", "max_turns")
    return Ending(_reported_error(result, session) if result.get("is_error") else None)


def _reported_error(result: Event, session: Session) -> str:
    message = one_line(str(result.get("result") or " ".join(map(str, result.get("errors") or ()))), 400)
    turns = list(session.turns.played.values())
    if result.get("subtype") == "error_during_execution":
        raise SandboxFailed(f"Claude Code failed: {message}") if turns else UserError(f"It could not start: {message}")
    answered = session.outgrew_context or (turns and turns[-1].stop_reason in _MODELS_OWN_STOPS)
    if not answered and (result.get("terminal_reason") == "api_error" or message.startswith("API Error")):
        raise SandboxFailed(f"Claude Code could not use the gateway: {message}")
    return message


def _model_answered(trace: Trace, session: Session) -> bool:
    """The trace alone cannot tell: it shows a forked skill's answer as Claude Code's own, and omits a bare refusal."""
    replies = (event for event, _ in trace.blocks() if event.get("type") == "assistant")
    return session.agent_got_a_reply or any(event["message"].get("model") != "<synthetic>" for event in replies)


def _hook_blocked_prompt(trace: Trace) -> bool:
    return any(event.get("type") == "system" and event.get("prevent_continuation") for event in trace.events)


def rejection_error(rejection: Rejection) -> Exception:
    if rejection.unknown_model:
        message = f"The provider does not serve the model ({rejection.message}). Check its name and the base URL."
        if rejection.chosen_by == "case":
            return UserError(message)
        # Every other run would be paid for and then end in the same way.
        return (Outage if rejection.chosen_by == "operator" else Unscored)("provider_error", message)
    if re.search(r"\btools\.\d+", rejection.message):
        return UserError(f"The provider refuses a tool ({rejection.message}). Mend its name or schema.")
    return Unscored("provider_error", f"The provider refused a request ({rejection.message}).")


def mentions_a_timeout(text: str) -> bool:
    return bool(_TIMEOUT.search(text))


def timer_fired(event: Event) -> bool:
    """Whether a hook, a server, a command or a test gave up. Their timers go by the wall clock, whatever ours does."""
    if event.get("subtype") == "hook_response":
        failed = event.get("outcome") == "error" and mentions_a_timeout(str(event.get("output")))
        return failed or event.get("outcome") == "cancelled"
    if event.get("subtype") == "init":
        return any(server.get("status") in ("failed", "pending") for server in event.get("mcp_servers") or ())
    # A command's output counts even if it ended well: its exit code may be that of `| tail`.
    details = event.get("tool_use_result")
    from_a_command = isinstance(details, str) or (isinstance(details, dict) and "stdout" in details)
    return (from_a_command or bool(event.get("parent_tool_use_id"))) and any(
        mentions_a_timeout(str(block.get("content"))) for block in _tool_results(event)
    )


def starved_timer() -> RetryRun:
    message = "a command or a hook timed out while the machine was too busy to run it at full speed"
    return RetryRun(message, "machine_overloaded", alone=True)


def trace_mentions_a_kill(trace: Trace, finished: Finished) -> bool:
    hooks = any(event.get("exit_code") == _KILLED_CODE for event in trace.events)
    results = (str(block.get("content")) for event in trace.events for block in _tool_results(event))
    return finished.code == _KILLED_CODE or hooks or any(map(_KILLED.search, results))


def mentions_a_kill(finished: Finished) -> bool:
    return finished.code == _KILLED_CODE or bool(finished.code and _KILLED.search(finished.output))


def check_limits(usage: Usage, machine: Machine, saw_a_kill: Callable[[], bool]) -> None:
    """Raises RetryRun if the kernel killed or refused one of the sandbox's processes."""
    # The machine's count includes other programs, so it needs a sign that the victim was this run's.
    if "memory" in usage.limits_hit or (usage.oom_kills and saw_a_kill()):
        machine.ran_out_of_memory()
        message = "a process was killed because its sandbox or the machine ran out of memory, in which files count too"
        raise RetryRun(message, "machine_overloaded")
    if "processes" in usage.limits_hit:
        raise RetryRun("it needed more processes and threads than a container may have", "sandbox_error")


def _tool_results(event: Event) -> list[Event]:
    return [block for block in blocks_of(event) if block.get("type") == "tool_result"]


async def with_retries(attempt: Callable[[bool], Awaitable[T]], on_retry: Callable[[str], None]) -> T:
    """Calls `attempt` until one is not broken from outside. Its argument asks it to take the machine for itself."""
    alone = False
    for number in range(1, _ATTEMPTS):
        try:
            return await attempt(alone)
        except (RetryRun, SandboxFailed) as fault:
            needs_room = isinstance(fault, RetryRun) and fault.alone
            if needs_room and alone:
                raise _given_up(fault, number) from fault
            alone |= needs_room
            on_retry(str(fault))
            await asyncio.sleep(0.1 * (number - 1))
    try:
        return await attempt(alone)
    except RetryRun as fault:
        raise _given_up(fault, _ATTEMPTS) from fault


def _given_up(fault: RetryRun | SandboxFailed, attempts: int) -> Unscored:
    return Unscored(fault.reason, f"The run was disturbed on all {attempts} attempts. On the last, {fault}.")


def failed_run(error: BaseException) -> Run:
    if isinstance(error, UserError):
        return Run(status="failed_to_start", score=0, error=str(error))
    if isinstance(error, Unscored):
        return Run(status="unscored", unscored_reason=error.reason, error=str(error))
    if isinstance(error, OSError):
        return Run(status="unscored", unscored_reason="sandbox_error", error=f"The machine refused: {error}")
    _log.error("A run ended in an error of evalgate's own.", exc_info=error)
    message = f"This is a bug in evalgate, and no fault of the plugin: {error!r}. evalgate.log has the traceback."
    return Run(status="unscored", unscored_reason="internal_error", error=message)
