"""Writes suites, cases and finished runs as the result document holds them."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from evalgate.config import Settings
from evalgate.formats.dialogue import unanswered_questions, user_turns
from evalgate.formats.messages import Usage
from evalgate.formats.skill_choices import skills_chosen, slash_command_of
from evalgate.formats.trace import Trace
from evalgate.git import ask_git
from evalgate.graders.evidence import UnreadableFile
from evalgate.plan.grants import operator_grants
from evalgate.plan.jobs import CasePlan, Job
from evalgate.providers.base import Provider
from evalgate.recordings.runs import FinishedRun
from evalgate.results.diffs import as_patch, fit_changes, whole_changes
from evalgate.results.document import (
    Aborted,
    CaseResult,
    CreatedFile,
    GraderDefinition,
    PluginFault,
    PluginInfo,
    ProblemInfo,
    Run,
    Shard,
    SuiteInfo,
    Tokens,
)
from evalgate.results.saved import DIFF_ENDING, HOOKS_ENDING, SANDBOX_ENDING, beside_trace
from evalgate.results.transcript import LEAST_PER_STEP, fit_transcript, whole_transcript
from evalgate.sandbox.kept import keep_workspace
from evalgate.sandbox.workspace import Workspace
from evalgate.secrets import Secrets
from evalgate.suite.model import Plugin, Problem, Suite, listed_names
from evalgate.suite.project import project_among
from evalgate.text import shorten
from evalgate.verdict.gates import max_runs_for

# A document must stay small enough to hold and to open, so all runs share one allowance of characters.
_ALLOWANCE = 10_000_000
_LEAST_PER_RUN, _MOST_PER_RUN = 1200, 40_000
_MOST_FILES = 50


def describe_suite(suite: Suite, settings: Settings, provider: Provider) -> SuiteInfo:
    two_arms = any(case.rules.two_arms for case in suite.cases) if suite.cases else settings.ablation != "none"
    return SuiteInfo(
        root=str(suite.root),
        ablation="with-without" if two_arms else "none",
        model_override=settings.model,
        judge_model=settings.judge_model,
        threshold=settings.threshold,
        plugins=[
            PluginInfo(name=plugin.name, version=plugin.version, path=str(plugin.path)) for plugin in suite.plugins
        ],
        path=(ask_git(suite.root, "rev-parse", "--show-prefix") or ".").rstrip("/"),
        eval_dir=settings.eval_dir,
        grants=operator_grants(settings),
        provider=provider.name,
        credential=provider.credential,
        max_runs=max_runs_for(settings),
        max_runs_given=settings.max_runs is not None,
        runs=settings.runs,
        min_delta=settings.min_delta,
        fail_on_regression=settings.fail_on_regression,
        report_only=settings.report_only,
        free_only=settings.free_only,
        max_cost_usd=settings.max_cost_usd and settings.max_cost_usd / (settings.shard[1] if settings.shard else 1),
        cache=settings.cache,
        case_filters=list(settings.case),
        tag_filters=list(settings.tag),
        shard=settings.shard and Shard(index=settings.shard[0], total=settings.shard[1]),
        cases_found=suite.cases_found,
        margin=settings.margin,
        models=list(settings.models) if len(settings.models) > 1 else None,
    )


def describe_case(plan: CasePlan, root: Path) -> CaseResult:
    case = plan.case
    graders = [
        GraderDefinition(
            name=grader.name,
            type=grader.type,
            weight=grader.weight,
            grader_markdown=grader.rubric,
            config=grader.config(),
            file=_relative(grader.file, root),
            line=grader.line,
        )
        for grader in case.graders
    ]
    return CaseResult(
        name=case.name,
        dir=case.dir,
        source=case.source,
        prompt_markdown=case.prompt,
        model=case.model,
        runs_per_case=case.runs,
        timeout_seconds=case.timeout_seconds,
        max_turns=case.max_turns,
        graders=graders,
        file=_relative(case.file, root),
        description=case.description,
        tags=list(case.tags),
        threshold=case.rules.threshold,
        min_delta=case.rules.min_delta,
        must_not_trigger=case.must_not_trigger,
        allow_hook_failures=case.rules.allow_hook_failures,
        has_skills=any(
            component.automatic and component.tool in plan.grants.tools
            for plugin in case.plugins
            for component in plugin.components
        ),
        subject="project" if project_among(case.plugins) else None,
        grants=sorted(plan.grants.allowed),
        reaches_outside=plan.grants.reach_outside,
        fingerprint=plan.fingerprint,
        budget=dict(case.rules.budget) or None,
        script_digest=case.script_digest,
    )


def describe_problems(problems: Iterable[Problem], root: Path) -> list[ProblemInfo]:
    return [ProblemInfo(**problem.fields(root)) for problem in problems]


def current_commit(root: Path) -> str | None:
    return ask_git(root, "rev-parse", "--verify", "HEAD") or None


def _relative(path: Path | None, root: Path) -> str | None:
    return os.path.relpath(path, root) if path else None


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
    """By a tool call, or by a prompt that is a slash command."""
    inputs = (
        call.input for call in trace.tool_calls if call.name in ("Skill", "Agent") and isinstance(call.input, dict)
    )
    invoked = [str(given.get("skill") or given.get("subagent_type")).removeprefix("/") for given in inputs]
    invoked += [] if (typed := slash_command_of(prompt)) is None else [typed]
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
