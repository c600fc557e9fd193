"""`evalgate tune`: finds better descriptions for the routing queries, prints them, and writes them if asked to."""

import asyncio
import difflib
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from evalgate.authoring import terminal, tuning
from evalgate.authoring.cases import rewrite
from evalgate.authoring.descriptions import DescribedFile
from evalgate.authoring.replies import with_proposer_as_judge
from evalgate.authoring.tuning import Candidate, Results, Tuning, passed, right_runs
from evalgate.authoring.tuning_lab import EngineLab
from evalgate.config import Settings
from evalgate.console import Progress, ask_for_trust
from evalgate.console.signals import SignalWatch
from evalgate.engine.describe import describe_problems
from evalgate.engine.evaluator import open_evaluator
from evalgate.engine.events import Event, ProblemsFound
from evalgate.errors import Unscored, UserError
from evalgate.plan.grants import user_config_problems
from evalgate.reports.figures import money
from evalgate.sandbox.capacity import raise_file_limit
from evalgate.suite import layout, routing
from evalgate.suite.loader import load_suite
from evalgate.suite.model import Problem, Suite, listed_names
from evalgate.suite.problems import Problems, did_you_mean, has_error, quoted_list
from evalgate.suite.targets import resolve_target
from evalgate.text import count, one_line, quoted

_CONCLUSIONS = {
    "no_misses": "There is no real gain to be had: the descriptions miss none of the queries to learn from.",
    "no_winner": "There is no real gain: no candidate did better than the present descriptions.",
    "no_gain": "There is no real gain: the best candidate did not hold up on the held-out queries.",
    "too_few": "There are too few queries to tell whether the best candidate is better. Add more like the missed ones.",
}


def tune(settings: Settings, environ: Mapping[str, str], skills: Sequence[str], *, write: bool) -> int:
    settings, log = with_proposer_as_judge(settings), _Log(verbose=settings.verbose)
    suite = _load(settings, log)
    files = _files_to_tune(suite, skills)
    if len(suite.queries) < tuning.LEAST_QUERIES:
        needed = f"it takes at least {tuning.LEAST_QUERIES}, and 20 or more are better"
        terminal.say(f"There are too few queries to tell a gain from chance: {needed}. Nothing was spent.")
        return 0
    raise_file_limit()
    search = _Search(suite, settings, files, log)
    try:
        found = asyncio.run(search.run(environ))
    except Unscored as error:
        again = "Run the same command again to go on: what was paid for is recorded."
        terminal.warn(f"error: {error} Spent {money(search.spent)}. {again}")
        return search.signals.exit_code
    if found.verdict == "gain":
        terminal.say("\n".join(line for name, text in found.winner.items() for line in _diff(files[name], text, suite)))
    if found.before:
        terminal.say("\n".join(["", *_before_and_after(found.before, found.after), ""]))
    if found.verdict != "gain":
        terminal.say(_CONCLUSIONS[found.verdict] + " Nothing was written." * write)
    elif write:
        _write(found.winner, files)
        terminal.say(f"The gain is beyond chance. Wrote {count(len(found.winner), 'description')}.")
    else:
        terminal.say("The gain is beyond chance. To apply it, run the same command with --write.")
    terminal.say(f"Spent {money(search.spent)}.")
    return 0


class _Log:
    """Prints notices, and each problem once, though every candidate may have it. It says nothing of single runs."""

    def __init__(self, *, verbose: bool) -> None:
        self._progress = Progress(verbose=verbose, lists_runs=verbose)

    def __call__(self, event: Event) -> None:
        if isinstance(event, ProblemsFound):
            shown = self._progress.problems_shown
            new = [problem for problem in event.problems if problem.severity != "note" and problem not in shown]
            self._progress(replace(event, problems=new))
        else:
            self._progress(event)

    def problems(self, problems: Sequence[Problem], root: Path) -> None:
        self(ProblemsFound(describe_problems(problems, root), root))


def _load(settings: Settings, log: _Log) -> Suite:
    if not routing.find_routing_files(resolve_target(settings), Problems()):
        raise UserError(f"There is no {layout.ROUTING_FILE} to tune for. `evalgate init` proposes queries for one.")
    suite = replace(load_suite(replace(settings, case=(routing.NAME,))), cases=())
    log.problems([*suite.problems, *user_config_problems(suite.plugins, settings)], suite.root)
    if has_error(suite.problems):
        raise UserError("The suite has errors. Fix those above before tuning.")
    if suite.installed:
        raise UserError("An installed plugin cannot be tuned. Give the folder of its source as the target.")
    return suite


def _files_to_tune(suite: Suite, wanted: Sequence[str]) -> dict[str, DescribedFile]:
    """A skill that no query expects is left alone, since nothing would notice if it stopped firing."""
    expected = {name for query in suite.queries for name in query.accepted}
    read = {skill.name: DescribedFile.read(skill.component.file) for skill in suite.routed_skills}
    files = {name: file for name, file in read.items() if file and name in expected}
    if not files:
        raise UserError("There is nothing to tune. A skill needs a `description`, and some queries that expect it.")
    names = listed_names(suite.plugins)
    for name in wanted:
        if names.get(name) not in files:
            why = did_you_mean(name, names.keys() - {name}) if name not in names else " No query expects it."
            raise UserError(f"--skill: {quoted(name)} cannot be tuned.{why} Choose from {quoted_list(files)}.")
    return {names[name]: files[names[name]] for name in wanted} or files


class _Search:
    """One search on an evaluator of its own. A signal stops it."""

    def __init__(self, suite: Suite, settings: Settings, files: Mapping[str, DescribedFile], log: _Log) -> None:
        self.spent = 0.0
        self.signals = SignalWatch()
        self._suite, self._settings, self._files, self._log = suite, settings, files, log

    async def run(self, environ: Mapping[str, str]) -> Tuning:
        suite, log = self._suite, self._log
        opening = open_evaluator(
            suite.with_queries_as_cases(), self._settings, environ, log, ask_for_trust=ask_for_trust
        )
        async with opening as evaluator:
            self.signals.watch(evaluator)
            try:
                with tempfile.TemporaryDirectory(prefix="evalgate-tune-") as traces:
                    lab = EngineLab(
                        evaluator, suite, self._files, Path(traces), lambda found: log.problems(found, suite.root)
                    )
                    return await tuning.tune(suite.queries, lab, terminal.warn)
            finally:
                self.spent = evaluator.budget.spent


def _diff(file: DescribedFile, description: str, suite: Suite) -> Iterator[str]:
    name = os.path.relpath(file.path, suite.root)
    old, new = (
        text.replace("\r\n", "\n").splitlines() for text in (file.text, file.with_description(description) or "")
    )
    return difflib.unified_diff(old, new, f"a/{name}", f"b/{name}", n=1, lineterm="")


def _before_and_after(before: Results, after: Results) -> Iterator[str]:
    """The right runs of the held-out queries, by the skill that should take them."""
    labels = {query: one_line(next(iter(query.accepted), "no skill"), 60) for query in before}
    groups = {label: [query for query in before if labels[query] == label] for label in sorted(set(labels.values()))}
    width = max(len("HELD-OUT QUERIES"), *map(len, groups))
    yield f"{'HELD-OUT QUERIES':<{width}}  {'BEFORE':>9}  {'AFTER':>9}"
    for label, queries in (*groups.items(), ("All", list(before))):
        shares = (f"{sum(passed(results[query]) for query in queries)}/{len(queries)}" for results in (before, after))
        yield "  ".join([f"{label:<{width}}", *(f"{share:>9}" for share in shares)])
    runs = sum(len(result.runs) for result in before.values())
    old, new = (sum(map(right_runs, results.values())) for results in (before, after))
    yield f"Of their {count(runs, 'run')}, {old:,} went right before and {new:,} after."


def _write(winner: Candidate, files: Mapping[str, DescribedFile]) -> None:
    """A search takes minutes, and any other edit that was made meanwhile is kept."""
    texts = {}
    for name, description in winner.items():
        present = DescribedFile.read(files[name].path)
        if not (
            present
            and present.description == files[name].description
            and (text := present.with_description(description))
        ):
            raise UserError(f"The description in {files[name].path} was edited meanwhile, so nothing was written.")
        texts[present.path] = text
    for path, text in texts.items():
        rewrite(path, text)
