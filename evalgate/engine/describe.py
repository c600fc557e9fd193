"""Describes suites, cases and problems as the result document holds them."""

import os
from collections.abc import Iterable
from pathlib import Path

from evalgate.config import Settings
from evalgate.git import ask_git
from evalgate.plan.grants import operator_grants
from evalgate.plan.jobs import CasePlan
from evalgate.providers.base import Provider
from evalgate.results.document import (
    CaseResult,
    GraderDefinition,
    PluginInfo,
    ProblemInfo,
    Shard,
    SuiteInfo,
)
from evalgate.suite.model import Problem, Suite
from evalgate.suite.project import project_among
from evalgate.verdict.gates import max_runs_for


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
