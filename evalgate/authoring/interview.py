"""`evalgate init`: proposes cases and routing queries, tries them once, and writes those that the author accepts."""

import asyncio
import io
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from textwrap import indent
from typing import NoReturn

from evalgate.authoring import terminal
from evalgate.authoring.cases import Drafts
from evalgate.authoring.project import Project, Skill, find_project
from evalgate.authoring.proposals import Proposer
from evalgate.authoring.query_proposals import QueryProposer
from evalgate.authoring.readiness import Readiness, check_readiness
from evalgate.authoring.repository import offer_set_up
from evalgate.authoring.routing_file import RoutingFile
from evalgate.config import Settings
from evalgate.console import evaluate
from evalgate.errors import Unscored, UserError
from evalgate.reports.cases import failed_graders, run_trouble
from evalgate.reports.figures import money, score, signed
from evalgate.reports.routing import routing_reports
from evalgate.results.document import CaseResult, GraderDefinition, ResultDocument
from evalgate.results.exit_code import PARTIAL_CODE
from evalgate.results.scores import both_arms
from evalgate.suite import layout, routing
from evalgate.suite.loader import load_suite
from evalgate.suite.project import project_among
from evalgate.text import count, one_line, shorten

_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
_PROMPT_CHARACTERS = 1500
_QUESTION = """
What does a good result look like, and what goes wrong without the plugin?
Answer in one line, or press Enter to leave it to the model.
>"""


@dataclass(frozen=True)
class InterviewOptions:
    """The values of --yes, --goal and --skill."""

    yes: bool
    goal: str | None
    skills: Sequence[str]


def interview(settings: Settings, environ: Mapping[str, str], options: InterviewOptions) -> int:
    project = find_project(settings)
    project.raise_load_errors()
    if not project.skills():
        raise UserError(_why_no_skills(project))
    if not options.yes and not terminal.is_interactive():
        raise UserError(
            "`evalgate init` asks questions, and there is no terminal. Add --yes to accept all that it proposes, "
            "or write a blank case with --bare NAME."
        )
    here = replace(settings, target=str(project.root))
    suite = load_suite(here)
    drafts = Drafts(
        project.eval_dir, {case.name for case in suite.cases} | {one.case for one in suite.problems if one.case}
    )
    handlers = {number: signal.getsignal(number) for number in _ENDING_SIGNALS}
    _exit_cleanly_on_signals()
    try:
        return _Interview(project, settings, environ, options, drafts).run()
    except Unscored as error:
        terminal.warn(f"error: {error}")
        return PARTIAL_CODE
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if waiting := drafts.names():
            terminal.warn(
                f"\n{count(len(waiting), 'proposed case')} kept in {terminal.display_path(drafts.folder)}. "
                "`evalgate init` goes on from there."
            )


def _why_no_skills(project: Project) -> str:
    if project_among(project.plugins):
        return (
            f"Cases are proposed for skills, commands and agents, and {project.root} has none in .claude/. To test "
            "its CLAUDE.md, write a case with `evalgate init --bare NAME`: it runs with and without the set-up."
        )
    if (project.root / layout.MARKETPLACE).is_file() and not project.plugins:
        return f"{project.root} is a marketplace. Give the folder of one of its plugins: evalgate init FOLDER."
    return (
        f"There is no skill, command or agent in {project.root}. Give the folder that holds .claude-plugin/, skills/ "
        "or SKILL.md, or write a case yourself with `evalgate init --bare NAME`."
    )


def _exit_cleanly_on_signals() -> None:
    def leave(*_: object) -> NoReturn:
        raise SystemExit(143)

    for number in _ENDING_SIGNALS:
        signal.signal(number, leave)


@dataclass(frozen=True)
class _Interview:
    """One session of `evalgate init`."""

    project: Project
    settings: Settings
    environ: Mapping[str, str]
    options: InterviewOptions
    drafts: Drafts

    def run(self) -> int:
        self.drafts.rename_clashes()
        existing = self._existing_prompts()
        named = [self.project.skill_named(name) for name in dict.fromkeys(self.options.skills)]
        skills = named or [skill for skill, prompts in existing.items() if not prompts]
        routed = RoutingFile(self.project).expected_skills()
        unrouted = named or [skill for skill in existing if not any(map(skill.is_called, routed))]
        unrouted = [skill for skill in unrouted if not skill.manual]
        if not (skills or unrouted or self.drafts.names()):
            terminal.say("Every skill has a case. `evalgate init --skill NAME` proposes more for one.")
            offer_set_up(self.project, self.settings, yes=self.options.yes)
            return 0
        readiness = asyncio.run(check_readiness(self.project, self._at_root(self.settings), self.environ))
        self._introduce(skills)
        code, spent = self._add_cases(skills, existing, readiness) if skills or self.drafts.names() else (0, 0.0)
        if code > PARTIAL_CODE:
            return code
        if unrouted and code != PARTIAL_CODE:
            further_code, spent = self._add_queries(unrouted, readiness, spent)
            if (code := max(code, further_code)) > PARTIAL_CODE:
                return code
        terminal.say(f"\nSpent {money(spent)}.")
        if layout.holds_cases(self.project.eval_dir):
            offer_set_up(self.project, self.settings, yes=self.options.yes)
            terminal.say(f"Next: {terminal.run_command(self.settings)}")
        return code

    def _add_cases(
        self, skills: Sequence[Skill], existing: Mapping[Skill, Sequence[str]], readiness: Readiness
    ) -> tuple[int, float]:
        """The exit code so far, and what was spent."""
        proposer = Proposer(readiness, self.drafts, self._goal() if skills else "", existing)
        if skills:
            terminal.say("\nProposing cases.")
            asyncio.run(proposer.propose(skills, self.environ))
        for skill, why in proposer.missed.items():
            terminal.warn(f"No case for {one_line(skill.name)}: {why.rstrip('.')}. Run `evalgate init` again for it.")
        if not self.drafts.names():
            terminal.say("Nothing was written.")
            return PARTIAL_CODE, proposer.spent
        terminal.say("\nTrying each case once.")
        with self.drafts.in_suite() as names:
            document = self._try(names, readiness, proposer.spent)
        spent = proposer.spent + document.cost_usd
        if document.signal:
            return document.verdict.exit_code, spent
        self._review(document)
        return PARTIAL_CODE if proposer.missed or document.partial else int(bool(self.drafts.names())), spent

    def _add_queries(self, skills: Sequence[Skill], readiness: Readiness, spent: float) -> tuple[int, float]:
        """The exit code, and what has been spent in all."""
        file = RoutingFile(self.project)
        proposer = QueryProposer(self.project, file.prompts())
        terminal.say("\nProposing routing queries.")
        asyncio.run(proposer.propose(skills, self._with_cap_left(readiness, spent), self.environ))
        code, spent = PARTIAL_CODE if proposer.failure else 0, spent + proposer.spent
        if proposer.failure:
            terminal.warn(f"Some skills got no routing queries: {proposer.failure} Run `evalgate init` again for them.")
        for query in proposer.queries:
            terminal.say(f"  {one_line(', '.join(query.skills) or 'no skill')}: {one_line(query.prompt, 300)}")
        if not proposer.queries or not (self.options.yes or terminal.confirm("Keep these queries?")):
            return code, spent
        terminal.say(f"Wrote {count(file.add(proposer.queries), 'query')} to {terminal.display_path(file.path)}.")
        document = self._try([routing.NAME], readiness, spent)
        for report in routing_reports(document):
            terminal.say("\n".join([f"{report.tally}.", *(f"  {report.line(query)}" for query in report.missed)]))
            if report.missed:
                terminal.say("Correct any query that expects the wrong thing. For the others, try `evalgate tune`.")
        return document.verdict.exit_code if document.partial else code, spent + document.cost_usd

    def _at_root(self, settings: Settings) -> Settings:
        return replace(settings, target=str(self.project.root))

    def _existing_prompts(self) -> dict[Skill, list[str]]:
        with self.drafts.in_suite():
            cases = load_suite(self._at_root(self.settings)).cases
        return {skill: [case.prompt for case in cases if skill.is_tested_by(case)] for skill in self.project.skills()}

    def _introduce(self, skills: Sequence[Skill]) -> None:
        if waiting := self.drafts.names():
            terminal.say(f"Going on with {count(len(waiting), 'case')} from last time.")
        if skills:
            terminal.say("No cases yet for:" if not self.options.skills else "More cases for:")
            terminal.say("\n".join(f"  {one_line(skill.name)} ({skill.kind})" for skill in skills))
        terminal.say(f"Proposing and trying will cost at most {money(self.settings.max_cost_usd or 0)}.")

    def _goal(self) -> str:
        if self.options.goal is not None or self.options.yes:
            return self.options.goal or ""
        return terminal.ask(_QUESTION)

    def _with_cap_left(self, readiness: Readiness, spent: float) -> Settings:
        return replace(readiness.settings, max_cost_usd=max(0.0, (self.settings.max_cost_usd or 0) - spent))

    def _try(self, names: Sequence[str], readiness: Readiness, spent: float) -> ResultDocument:
        # The table's verdict on a single run of an unreviewed case would only mislead.
        with redirect_stdout(io.StringIO()):
            trial = replace(self._with_cap_left(readiness, spent), case=tuple(names), runs=1)
            document = evaluate(trial, self.environ)
        _exit_cleanly_on_signals()
        assert document
        return document

    def _review(self, document: ResultDocument) -> None:
        waiting, kept = self.drafts.names(), []
        for case in document.cases:
            if case.name in waiting and (self.project.root / case.dir).parent == self.project.eval_dir:
                terminal.say(f"\n{_describe_case(case)}")
                if self.options.yes or terminal.confirm("Keep it?"):
                    self.drafts.accept(case.name)
                    kept.append(case)
                else:
                    self.drafts.reject(case.name)
        folder = terminal.display_path(self.project.eval_dir)
        terminal.say(f"\nWrote {count(len(kept), 'case')} to {folder}.")
        if untried := [case.name for case in kept if not _was_tried(case)]:
            terminal.say(f"Not tried: {', '.join(untried)}.")
        if short := [case.name for case in kept if _was_tried(case) and not case.arms.with_[0].passed]:
            terminal.say(f"Fell short, so look at the case or the skill: {', '.join(short)}.")


def _describe_case(case: CaseResult) -> str:
    forbids = any(grader.name.endswith("-not-fired") for grader in case.graders)
    lines = [
        f"{one_line(case.name)} (should {'not ' if forbids else ''}trigger)",
        *([f"  {one_line(case.description, 500)}"] if case.description else []),
        indent(shorten(case.prompt_markdown, _PROMPT_CHARACTERS), "  > ", lambda _: True),
        *_grader_lines(case),
        *(f"  {line}" for line in _outcome_lines(case)),
    ]
    return "\n".join(lines)


def _was_tried(case: CaseResult) -> bool:
    return all(run.status == "graded" for run in both_arms(case.arms))


def _grader_lines(case: CaseResult) -> Iterator[str]:
    passed = {result.name: result.passed for run in case.arms.with_ for result in run.graders}
    reasons = {miss.name: miss.reasons[:1] for miss in failed_graders(case)}
    for grader in case.graders:
        mark = {True: "✓", False: "✗", None: "-"}[passed.get(grader.name)]
        yield f"  {mark} {one_line(grader.name)}{_checks(grader)}"
        yield from (f"      {one_line(reason, 300)}" for reason in reasons.get(grader.name, ()))


def _checks(grader: GraderDefinition) -> str:
    config = grader.config
    if grader.type == "regex":
        return f": {'no ' if config['match'] == 'not_contains' else ''}/{one_line(config['pattern'])}/{config['flags']}"
    what = config.get("criteria") or config.get("path")
    return f": {one_line(what, 500)}" if what else ""


def _outcome_lines(case: CaseResult) -> Iterator[str]:
    trouble = one_line(next(filter(None, map(run_trouble, both_arms(case.arms))), ""))
    if not _was_tried(case):
        yield f"Not tried: {trouble}"
        return
    replies = [step.text for step in case.arms.with_[0].transcript if step.kind == "text" and not step.subagent]
    if replies:
        yield f"Reply: {one_line(replies[-1], 300)}"
    scores = case.aggregates
    without = f", {score(scores.score_without)} without: Δ {signed(scores.delta)}"
    yield f"Score {score(scores.score)} with the plugin{without if case.arms.without else ''}"
    yield from [trouble] if trouble else []
    yield from (one_line(finding.message, 400) for finding in case.verdict.findings)
