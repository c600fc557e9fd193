"""`evalgate init`: proposes cases, tries them once, and writes those that the author accepts."""

import asyncio
import io
import signal
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from typing import NoReturn

from evalgate.authoring import terminal
from evalgate.authoring.cases import Drafts
from evalgate.authoring.project import Project, Skill, find_project
from evalgate.authoring.proposals import Proposer
from evalgate.authoring.readiness import Readiness, check_readiness
from evalgate.authoring.repository import offer_set_up
from evalgate.config import Settings
from evalgate.console import evaluate
from evalgate.errors import Unscored, UserError
from evalgate.reports.figures import money
from evalgate.results.document import ResultDocument
from evalgate.suite import layout
from evalgate.suite.loader import load_suite
from evalgate.text import count, one_line

_PARTIAL = 2
_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
_QUESTION = """
What does a good result look like, and what goes wrong without the plugin?
Answer in one line, or press Enter to leave it to the model.
>"""


@dataclass(frozen=True)
class Wishes:
    yes: bool
    goal: str | None
    skills: Sequence[str]


def interview(settings: Settings, environ: Mapping[str, str], wishes: Wishes) -> int:
    project = find_project(settings)
    project.refuse_errors()
    if not project.skills():
        raise UserError(_why_no_skills(project))
    if not wishes.yes and not terminal.is_present():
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
    _leave_in_order_on_signals()
    try:
        return _Interview(project, settings, environ, wishes, drafts).hold()
    except Unscored as error:
        terminal.warn(f"error: {error}")
        return _PARTIAL
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if waiting := drafts.names():
            terminal.warn(
                f"\n{count(len(waiting), 'proposed case')} kept in {terminal.shown(drafts.folder)}. "
                "`evalgate init` goes on from there."
            )


def _why_no_skills(project: Project) -> str:
    if (project.root / layout.MARKETPLACE).is_file() and not project.plugins:
        return f"{project.root} is a marketplace. Give the folder of one of its plugins: evalgate init FOLDER."
    return (
        f"There is no skill, command or agent in {project.root}. Give the folder that holds .claude-plugin/, skills/ "
        "or SKILL.md, or write a case yourself with `evalgate init --bare NAME`."
    )


def _leave_in_order_on_signals() -> None:
    def leave(*_: object) -> NoReturn:
        raise SystemExit(143)

    for number in _ENDING_SIGNALS:
        signal.signal(number, leave)


@dataclass(frozen=True)
class _Interview:
    project: Project
    settings: Settings
    environ: Mapping[str, str]
    wishes: Wishes
    drafts: Drafts

    def hold(self) -> int:
        self.drafts.make_way()
        existing = self._existing_prompts()
        named = [self.project.skill_named(name) for name in dict.fromkeys(self.wishes.skills)]
        skills = named or [skill for skill, prompts in existing.items() if not prompts]
        if not skills and not self.drafts.names():
            terminal.say("Every skill has a case. `evalgate init --skill NAME` proposes more for one.")
            offer_set_up(self.project, self.settings, yes=self.wishes.yes)
            return 0
        readiness = asyncio.run(check_readiness(self.project, self._at_root(self.settings), self.environ))
        self._introduce(skills)
        proposer = Proposer(readiness, self.drafts, self._goal() if skills else "", existing)
        if skills:
            terminal.say("\nProposing cases.")
            asyncio.run(proposer.propose(skills, self.environ))
        for skill, why in proposer.missed.items():
            terminal.warn(f"No case for {one_line(skill.name)}: {why.rstrip('.')}. Run `evalgate init` again for it.")
        if not self.drafts.names():
            terminal.say(f"Nothing was written. Spent {money(proposer.spent)}.")
            return _PARTIAL
        document = self._try(readiness, proposer.spent)
        if document.signal:
            return document.verdict.exit_code
        self._conclude(document, proposer.spent + document.cost_usd)
        return _PARTIAL if proposer.missed or document.partial else int(bool(self.drafts.names()))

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
            terminal.say("No cases yet for:" if not self.wishes.skills else "More cases for:")
            terminal.say("\n".join(f"  {one_line(skill.name)} ({skill.kind})" for skill in skills))
        terminal.say(f"Proposing and trying will cost at most {money(self.settings.max_cost_usd or 0)}.")

    def _goal(self) -> str:
        if self.wishes.goal is not None or self.wishes.yes:
            return self.wishes.goal or ""
        return terminal.ask(_QUESTION)

    def _try(self, readiness: Readiness, spent: float) -> ResultDocument:
        left = max(0.0, (self.settings.max_cost_usd or 0) - spent)
        terminal.say("\nTrying each case once.")
        # The table's verdict on a single run of an unreviewed case would only mislead.
        with self.drafts.in_suite() as names, redirect_stdout(io.StringIO()):
            trial = replace(readiness.settings, case=tuple(names), runs=1, max_cost_usd=left)
            document = evaluate(trial, self.environ)
        _leave_in_order_on_signals()
        assert document
        return document

    def _conclude(self, document: ResultDocument, spent: float) -> None:
        waiting, kept = self.drafts.names(), []
        for case in document.cases:
            if case.name in waiting and (self.project.root / case.dir).parent == self.project.eval_dir:
                terminal.say(f"\n{terminal.describe(case)}")
                if self.wishes.yes or terminal.confirm("Keep it?"):
                    self.drafts.accept(case.name)
                    kept.append(case)
                else:
                    self.drafts.reject(case.name)
        folder = terminal.shown(self.project.eval_dir)
        terminal.say(f"\nWrote {count(len(kept), 'case')} to {folder}. Spent {money(spent)}.")
        if untried := [case.name for case in kept if not terminal.was_tried(case)]:
            terminal.say(f"Not tried: {', '.join(untried)}.")
        if short := [case.name for case in kept if terminal.was_tried(case) and not case.arms.with_[0].passed]:
            terminal.say(f"Fell short, so look at the case or the skill: {', '.join(short)}.")
        if kept:
            offer_set_up(self.project, self.settings, yes=self.wishes.yes)
            terminal.say(f"Next: {terminal.run_command(self.settings)}")
