"""`evalgate validate`: everything that can be known about a suite with no key and no plugin code."""

import argparse
import json
import os
from collections import Counter, defaultdict
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from evalgate.cli.options import add_settings, add_target, settings_from
from evalgate.text import count, one_line

if TYPE_CHECKING:
    from evalgate.config import GrantSettings, SandboxSettings
    from evalgate.suite.model import Case, Query, Suite

# The settings that change what loads, or what there is to say about it.
_SETTINGS = (
    *("case", "tag", "eval_dir", "shard", "model", "judge_model", "runs", "ablation", "free_only"),
    *("threshold", "min_delta", "rules", "mocks", "claude"),
    *("sandbox", "image", "dockerfile", "scaffold", "allow_tools", "disallow_tools", "allow_hosts"),
    *("allow_real_servers", "user_config"),
)


def configure(parser: argparse.ArgumentParser) -> None:
    add_target(parser)
    parser.add_argument("--json", action="store_true", help='Print {"cases": [...], "problems": [...]}.')
    add_settings(parser, _SETTINGS)
    parser.epilog = "The exit code is 1 if there is an error. Warnings and notes leave it at 0."


def execute(args: argparse.Namespace) -> int:
    from evalgate.audit.validation import with_audit_problems
    from evalgate.reports.problems import render_problems
    from evalgate.results.document import ProblemInfo
    from evalgate.sandbox.claude import find_claude
    from evalgate.suite.loader import load_suite
    from evalgate.suite.plugin_check import check_plugins
    from evalgate.suite.targets import resolve_target

    settings = settings_from(args, _SETTINGS)
    suite = check_plugins(load_suite(settings), find_claude(settings.claude))
    is_whole = not (settings.case or settings.tag or settings.shard or resolve_target(settings).only)
    suite = _check_grants(with_audit_problems(suite, is_whole=is_whole), settings, sandbox=settings)
    problems = [ProblemInfo(**problem.fields(suite.root)) for problem in suite.problems]
    if args.json:
        cases = [_describe(case) for case in suite.cases]
        queries = {"queries": [_describe_query(query) for query in suite.queries]} if suite.queries_found else {}
        print(json.dumps({"cases": cases, **queries, "problems": [one.model_dump() for one in problems]}, indent=2))
    else:
        parts = ["\n".join(_lines(suite)), render_problems(problems, suite.root), _summary(suite)]
        print("\n\n".join(filter(None, parts)))
    return int(any(problem.severity == "error" for problem in problems))


def _check_grants(suite: "Suite", settings: "GrantSettings", sandbox: "SandboxSettings") -> "Suite":
    """The suite without the cases that `run` would refuse under these settings."""
    from evalgate.plan.grants import grant_problems, grants_for, user_config_problems
    from evalgate.plan.staging import withheld_file_warnings
    from evalgate.suite.model import Problem
    from evalgate.suite.problems import has_error, in_order

    # The queries of one file differ only in their prompts, so one speaks for all.
    examples = {query.case.file: replace(query.case, name="routing") for query in suite.queries}
    cases = [*suite.cases, *examples.values()]

    def problems_in(*, contained: bool) -> list[list[Problem]]:
        return [grant_problems(case, grants_for(case, settings, contained=contained), settings) for case in cases]

    found = problems_in(contained=sandbox.sandbox != "process")
    shared = [
        *user_config_problems(suite.plugins, settings),
        *withheld_file_warnings(suite.with_queries_as_cases(), os.environ),
    ]
    # Docker is slow to import, so it is asked only if the answer matters.
    if sandbox.sandbox == "auto" and not sandbox.needs_container:
        in_processes = problems_in(contained=False)
        if in_processes != found and (why := _why_no_docker()):
            found = in_processes
            message = f"These checks are for the process sandbox, which a run would get here. {why}."
            shared.append(Problem("note", message, fix="To check for a container, as in CI, add --sandbox docker."))
    refused = {case for case, problems in zip(cases, found, strict=True) if has_error(problems)}
    return replace(
        suite,
        cases=tuple(case for case in suite.cases if case not in refused),
        queries=tuple(query for query in suite.queries if examples[query.case.file] not in refused),
        problems=in_order([*suite.problems, *shared, *(problem for problems in found for problem in problems)]),
    )


def _why_no_docker() -> str | None:
    from evalgate.sandbox.base import SandboxUnavailable
    from evalgate.sandbox.engine import connect

    try:
        connect(os.environ).close()
    except SandboxUnavailable as error:
        return str(error).partition(". ")[0].rstrip(".")
    return None


def _describe(case: "Case") -> dict[str, Any]:
    return {
        "name": case.name,
        "dir": case.dir,
        "source": case.source,
        "tags": case.tags,
        "plugins": [plugin.name for plugin in case.plugins],
        "model": case.model,
        "runsPerCase": case.runs,
        "maxTurns": case.max_turns,
        "timeoutSeconds": case.timeout_seconds,
        "ablation": "with-without" if case.rules.two_arms else "none",
        "threshold": case.rules.threshold,
        "minDelta": case.rules.min_delta,
        "mustNotTrigger": case.must_not_trigger,
        "graders": [
            {"name": grader.name, "type": grader.type, "weight": grader.weight, "config": grader.config()}
            for grader in case.graders
        ],
        "mocks": {server.name: [tool.name for tool in server.tools] for server in case.mocks},
        "promptMarkdown": case.prompt,
    }


def _describe_query(query: "Query") -> dict[str, Any]:
    return {
        "dir": query.case.dir,
        "prompt": query.case.prompt,
        "skill": next(iter(query.accepted), None),
        "alsoAccepted": query.accepted[1:],
        "notSkills": query.not_skills,
        "plugins": [plugin.name for plugin in query.case.plugins],
        "runsPlanned": query.case.runs,
    }


def _lines(suite: "Suite") -> list[str]:
    """A table's rows share a line, as far as it would say the same of each."""
    from evalgate.suite.model import joint_name
    from evalgate.suite.project import under_test

    alike = defaultdict(list)
    for case in suite.cases:
        arms = f"with and without the {under_test(case.plugins)}" if case.rules.two_arms else "in one arm"
        alike[case.path, f"{count(len(case.graders), 'grader')}, {count(case.runs, 'run')} {arms}"].append(case)
    return [f"ok  {one_line(joint_name(cases))}: {what}" for (_, what), cases in alike.items()]


def _summary(suite: "Suite") -> str:
    found = Counter(problem.severity for problem in suite.problems)
    problems = ", ".join(count(number, severity) for severity, number in found.items()) or "no problems"
    ready = [count(len(suite.queries), "routing query")] if suite.queries else []
    if suite.cases_found or not ready:
        ready.insert(0, f"{len(suite.cases):,} of {count(suite.cases_found, 'case')}")
    return f"{' and '.join(ready)} ready; {problems}."
