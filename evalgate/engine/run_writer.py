"""Writes a finished run's files into the results folder, and describes it as the result document holds it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from evalgate.formats.dialogue import unanswered_questions, user_messages, user_turns
from evalgate.formats.messages import Usage
from evalgate.formats.skill_choices import skills_chosen, slash_command_of
from evalgate.formats.trace import Trace
from evalgate.graders.evidence import UnreadableFile
from evalgate.plan.jobs import Job
from evalgate.recordings.runs import FinishedRun
from evalgate.results.diffs import as_patch, fit_changes, whole_changes
from evalgate.results.document import (
    Aborted,
    CreatedFile,
    PluginFault,
    Run,
    Tokens,
)
from evalgate.results.saved import DIFF_ENDING, HOOKS_ENDING, SANDBOX_ENDING, beside_trace
from evalgate.results.transcript import LEAST_PER_STEP, fit_transcript, whole_transcript
from evalgate.sandbox.kept import keep_workspace
from evalgate.sandbox.workspace import Workspace
from evalgate.secrets import Secrets
from evalgate.suite.model import Plugin, listed_names
from evalgate.text import shorten

# A document must stay small enough to hold and to open, so all runs share one allowance of characters.
_ALLOWANCE = 10_000_000
_LEAST_PER_RUN, _MOST_PER_RUN = 1200, 40_000
_MOST_FILES = 50


@dataclass(frozen=True)
class RunWriter:
    """Writes the traces of finished runs into the results folder, and describes the runs. All of it is redacted."""

    folder: Path
    secrets: Secrets
    # The characters that one run's transcript may take in the document. Previews and diffs each get half as many.
    allowance: int
    keep_workspaces: bool

    def write(self, job: Job, finished: FinishedRun) -> Run:
        """Returns the run without a score."""
        secrets, facts, usage = self.secrets, finished.facts, Usage(**finished.facts.usage)
        trace, workspace = Trace(secrets.redact(finished.trace.text)), finished.workspace.redacted()
        trace, hide = finished.trace if trace.text == finished.trace.text else trace, secrets.redact_excerpts
        hooks, changes = hide(facts.hooks_left_out), whole_changes(workspace.changes())
        fitted = fit_changes(changes[: _most_files(self.allowance)], self.allowance // 2)
        trace_path = Path("traces", job.case.dir, f"{job.label}.jsonl").as_posix()
        diff_path = beside_trace(trace_path, DIFF_ENDING) if fitted != changes else None
        self._write_files(trace_path, trace.text, json.dumps(hooks) if hooks else "", diff_path and as_patch(changes))
        if self.keep_workspaces:
            folder, archive = (self.folder / beside_trace(trace_path, ending) for ending in ("", SANDBOX_ENDING))
            keep_workspace(finished.workspace, secrets, folder, archive)
        return Run(
            status="unscored",
            turns=_turns(trace),
            duration_seconds=round(facts.seconds),
            started_at=facts.started_at,
            error=hide(facts.error),
            trace_path=trace_path,
            aborted=facts.aborted and Aborted(**hide(facts.aborted)),
            mocks=hide(facts.mock_summary),
            source=finished.source,
            sample=facts.sample,
            live_agent_cost_usd=facts.agent_cost,
            live_judge_cost_usd=facts.mock_cost,
            tokens=Tokens(
                input=usage.input,
                output=usage.output,
                cache_read=usage.cache_read,
                cache_write=usage.cache_write_5m + usage.cache_write_1h,
            ),
            served_models=facts.models,
            limit_hit=facts.limit_hit,
            skills_fired=_skills_fired(finished.trace, job.case.prompt, job.plugins),
            skills_chosen=skills_chosen(trace, listed_names(job.plugins)) or None,
            tool_calls=len(trace.tool_calls),
            failed_tool_calls=_failed_tool_calls(trace),
            refused_hosts=hide(facts.refused_hosts),
            plugin_faults=[PluginFault(**fault) for fault in hide(facts.plugin_faults)],
            unanswered=[shorten(question, LEAST_PER_STEP) for question in unanswered_questions(trace)] or None,
            transcript=fit_transcript(whole_transcript(trace, hooks), self.allowance),
            files=_created_files(workspace, self.allowance),
            changes=fitted,
            changes_omitted=len(changes) - len(fitted) or None,
            diff_path=diff_path,
        )

    def _write_files(self, trace_path: str, trace: str, hooks: str, diffs: str | None) -> None:
        (self.folder / trace_path).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / trace_path).write_text(trace, encoding="utf-8")
        for ending, text in ((HOOKS_ENDING, hooks), (DIFF_ENDING, diffs), (SANDBOX_ENDING, None)):
            path = self.folder / beside_trace(trace_path, ending)
            if text:
                path.write_bytes(text.encode(errors="replace"))
            else:
                # What an earlier run left in the same --output-dir must not pass for this one's.
                path.unlink(missing_ok=True)


def allowance_per_run(runs: int) -> int:
    return max(_LEAST_PER_RUN, min(_MOST_PER_RUN, _ALLOWANCE // max(1, runs)))


def _most_files(allowance: int) -> int:
    return min(_MOST_FILES, allowance // LEAST_PER_STEP)


def _created_files(workspace: Workspace, allowance: int) -> list[CreatedFile]:
    paths = sorted(workspace.created)[: _most_files(allowance)]
    limit = allowance // (2 * len(paths) or 1)
    return [
        CreatedFile(path=path, size=workspace.size(path), preview=_preview(workspace, path, limit)) for path in paths
    ]


def _skills_fired(trace: Trace, prompt: str, plugins: Sequence[Plugin]) -> list[str]:
    """By a tool call, or by a prompt or a follow-up that is a slash command."""
    inputs = (
        call.input for call in trace.tool_calls if call.name in ("Skill", "Agent") and isinstance(call.input, dict)
    )
    invoked = [str(given.get("skill") or given.get("subagent_type")).removeprefix("/") for given in inputs]
    invoked += filter(None, map(slash_command_of, [prompt, *user_messages(trace)]))
    known = {name: skill for plugin in plugins for skill in plugin.skills for name in (skill, f"{plugin.name}:{skill}")}
    return list(dict.fromkeys(known[name] for name in invoked if name in known))


def _failed_tool_calls(trace: Trace) -> int:
    return sum(bool(block.get("is_error")) for _, block in trace.blocks())


def _turns(trace: Trace) -> int:
    # Claude Code counts afresh after each message of the user.
    if trace.result and user_turns(trace) <= 1 and isinstance(counted := trace.result.get("num_turns"), int):
        return counted
    return len({str(event["message"].get("id")) for event, _ in trace.blocks() if event.get("type") == "assistant"})


def _preview(workspace: Workspace, path: str, limit: int) -> str | None:
    try:
        start = workspace.read(path)[: 4 * limit + 4]
    except UnreadableFile:
        return None
    return None if b"\0" in start else shorten(start.decode(errors="replace"), limit)
