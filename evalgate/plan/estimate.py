"""--dry-run: what would run, and about what it would cost."""

import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from itertools import groupby

from evalgate.drivers.until_chosen import UntilChosen
from evalgate.formats.messages import Json, Usage
from evalgate.gateway.prices import Prices, plain_model_name
from evalgate.plan.jobs import Job
from evalgate.plan.reuse import FRESH_SAMPLE, HOOK_DIFFERED, STILL_NEW_SECONDS, Match, Reuse, changed_input
from evalgate.recordings.checkpoints import BilledTurn
from evalgate.recordings.store import Store
from evalgate.results.document import ResultDocument, Run
from evalgate.results.scores import mean
from evalgate.suite.model import joint_name
from evalgate.text import count, one_line
from evalgate.verdict.nights import BASELINE_SHARE

# A short run of three turns on a warm prompt cache, and two votes on its reply.
_USUAL_RUN = Usage(cache_read=55_000, cache_write_5m=5000, output=1000)
# A routing query mostly takes one turn.
_USUAL_QUERY = Usage(cache_read=13_000, cache_write_5m=3000, output=100)
_USUAL_JUDGING = Usage(input=2400, output=160)
# Only for pricing a guess, where the real name is Claude Code's to choose.
_PRICED_AS = {
    "haiku": "claude-haiku-5-5",
    "sonnet": "claude-sonnet-5-6",
    "opus": "claude-opus-5-6",
    "fable": "claude-fable-5-2",
}
_ALIAS_OF = {"default": "opus", "opusplan": "sonnet", "best": "fable"}
# Some models cost more for a longer prompt than this, which the sum of a run's prompts must not be taken for.
_SHORT_PROMPT_TOKENS = 90_000
_MOST_CAUSES = 5


@dataclass(frozen=True)
class Estimate:
    """What one run would cost, and how well that is known."""

    reused: bool
    # Some or all of its turns may replay, so the cost is an upper bound.
    recorded: bool
    measured: bool
    cost: float
    cause: str | None = None
    # What it would cost if the check that it needs first shows a change.
    at_risk: float = 0


@dataclass(frozen=True)
class Measurement:
    """What a run cost earlier, perhaps on other models than are asked for now."""

    agent_cost: float
    judge_cost: float
    usage: Usage
    models: Sequence[str]
    judge_model: str | None


class Estimator:
    """Prices planned runs by their recordings, else by a base result, else as short runs."""

    def __init__(
        self,
        store: Store,
        reuse: Reuse,
        prices: Prices,
        judge_model: str,
        cap: float | None,
        base: ResultDocument | None,
    ) -> None:
        self._store = store
        self._reuse = reuse
        self._judge_model = judge_model
        self._cap = cap
        self._prices = prices
        self._base = {case.dir: case for case in base.cases} if base else {}
        self._base_judge = base.suite.judge_model if base else None

    def report(self, jobs: Sequence[Job], *, extends: bool) -> str:
        """`extends` is for --cache extend."""
        lines, everything = [f"{'RUNS':>5} {'REUSED':>7} {'COST':>8}  CASE"], []
        jobs = [job for job in jobs if not job.plan.skipped]
        matches = {job: self._reuse.best(job) for job in jobs}
        matches |= _due_at_night(matches) if extends else {}
        cache = _PromptCache()
        for row, grouped in groupby(jobs, _line_of):
            group = list(grouped)
            estimates = [self._estimate(job, matches[job], cache) for job in group]
            everything += estimates
            reused, cost = sum(item.reused for item in estimates), sum(item.cost for item in estimates)
            name = one_line(joint_name(list(dict.fromkeys(job.case for job in group)))) if row else "routing queries"
            lines.append(f"{len(estimates):>5} {reused:>7} {f'${cost:.2f}':>8}  {name}")
        return "\n".join([*lines, "", *self._summary(everything)])

    def _summary(self, estimates: Sequence[Estimate]) -> list[str]:
        total, cap = sum(item.cost for item in estimates), self._cap
        executed = [item for item in estimates if not item.reused]
        lines = [
            f"{count(len(estimates), 'run')}: {len(estimates) - len(executed)} reused, {len(executed)} to execute."
        ]
        lines.append(f"About ${total:.2f}, before any further runs for gates and comparisons. Nothing was spent.")
        causes = Counter(item.cause.partition(" at turn ")[0] for item in executed if item.cause)
        lines += [f"{count(runs, 'run')}: {one_line(cause)}." for cause, runs in causes.most_common(_MOST_CAUSES)]
        if at_risk := [item.at_risk for item in estimates if item.at_risk]:
            checked = f"{count(len(at_risk), 'reused run')} will be checked first, for free"
            lines.append(f"{checked}. If that shows a change, they cost up to ${sum(at_risk):.2f}.")
        if replayable := sum(item.recorded for item in executed):
            lines.append(f"{count(replayable, 'run')} may replay recorded turns and cost less.")
        if guessed := sum(not item.measured for item in executed):
            lines.append(
                f"That is only a guess for {count(guessed, 'run')} with no earlier cost. Each is priced as a short "
                "one, and may cost several times as much, or far less. --base FILE gives real costs."
            )
        if cap is not None and total > cap:
            lines.append(
                f"warning: the cap of ${cap:.2f} looks too low. Raise max-cost-usd to about {total * 1.5:.2f}."
            )
        return lines

    def _estimate(self, job: Job, match: Match | None, cache: "_PromptCache") -> Estimate:
        store, judging = self._store, job.plan.judging
        model = _model_name(job.variant.model or job.plan.env.get("ANTHROPIC_MODEL"), job)
        last = store.get(job.slot)
        earlier = [_recorded(last.value)] if last else self._in_base(job)
        agent = mean(self._agent_cost(run, model) for run in earlier) if earlier else 0
        judge = mean(self._judge_cost(run, job) for run in earlier) if earlier else 0
        measured = bool(agent)
        agent = agent or self._price(_USUAL_QUERY if _is_query(job) else _USUAL_RUN, model)
        judges = sum(grader.calls_a_judge for grader in job.case.graders) if judging else 0
        judge = judge or judges * self._price(_USUAL_JUDGING, _model_name(self._judge_model, job))
        if job.case.steps:
            return Estimate(reused=False, recorded=False, measured=True, cost=judge)
        if match and match.checks_hooks and last and last.value["cause"].startswith(HOOK_DIFFERED):
            match = match.cut(0, HOOK_DIFFERED)
        if match and match.is_whole:
            at_risk = 0 if match.is_certain else agent + judge
            judged = not judging or (last and last.value["judging"] == judging)
            return Estimate(reused=True, recorded=False, measured=True, cost=0 if judged else judge, at_risk=at_risk)
        if match and match.recording.turns:
            agent = sum(self._prices.cost(cache.billed(turn), turn.model or model) for turn in _turns_to_pay(match))
            return Estimate(
                reused=False, recorded=match.cause != FRESH_SAMPLE, measured=True, cost=agent + judge, cause=match.cause
            )
        is_same = last and last.recorded_at >= job.not_before and _ran_on(earlier[0], model)
        cause = changed_input(job, last.value["inputs"]) if last else None
        cause = FRESH_SAMPLE if last and last.recorded_at < job.not_before else cause
        return Estimate(reused=False, recorded=bool(is_same), measured=measured, cost=agent + judge, cause=cause)

    def _in_base(self, job: Job) -> list[Measurement]:
        if not (case := self._base.get(job.case.dir)):
            return []
        runs = case.arms.with_ if job.plugins or case.arms.without is None else case.arms.without
        return [_reported(run, case.model, self._base_judge) for run in runs or () if run.status == "graded"]

    def _agent_cost(self, run: Measurement, model: str) -> float:
        if _ran_on(run, model):
            return run.agent_cost
        if not run.usage.prompt:
            return run.agent_cost * self._price_ratio(_USUAL_RUN, model, run.models[0])
        return self._price(run.usage, model)

    def _judge_cost(self, run: Measurement, job: Job) -> float:
        asked = self._judge_model
        if not run.judge_cost or run.judge_model in (None, asked):
            return run.judge_cost
        ratio = self._price_ratio(_USUAL_JUDGING, _model_name(asked, job), _model_name(run.judge_model, job))
        return run.judge_cost * ratio

    def _price_ratio(self, usage: Usage, model: str, earlier_model: str) -> float:
        earlier = self._price(usage, earlier_model)
        return self._price(usage, model) / earlier if earlier else 0

    def _price(self, usage: Usage, model: str) -> float:
        parts = max(1, math.ceil(usage.prompt / _SHORT_PROMPT_TOKENS))
        *tokens, searches = astuple(usage)
        model = _PRICED_AS.get(model, model)
        part = self._prices.cost(Usage(*(amount // parts for amount in tokens)), model)
        return parts * part + self._prices.cost(Usage(web_searches=searches), model)


class _PromptCache:
    """The provider's cache. It is empty by the next push, so recorded turns are billed otherwise than they were."""

    def __init__(self) -> None:
        self._held: set[str] = set()

    def billed(self, turn: BilledTurn) -> Usage:
        usage = Usage(**turn.usage)
        cached = usage.prompt - usage.input
        read = round(
            cached * max((share for start, share in turn.prompt_shares.items() if start in self._held), default=0)
        )
        self._held.update(turn.prompt_shares)
        long_lived = cached - read if usage.cache_write_1h else 0
        return replace(usage, cache_read=read, cache_write_5m=cached - read - long_lived, cache_write_1h=long_lived)


def _is_query(job: Job) -> bool:
    return isinstance(job.driver, UntilChosen)


def _line_of(job: Job) -> object:
    """Routing queries share a line of the report, and so do a table's rows."""
    return None if _is_query(job) else job.case.path if job.case.table else job.plan


def _turns_to_pay(match: Match) -> list[BilledTurn]:
    recording, now = match.recording, time.time()
    last, commits = match.last_resumable(now), recording.scaffold and recording.scaffold.commit_time
    if last is None or (commits and now - commits > STILL_NEW_SECONDS):
        return recording.turns
    times = [turn.replied_at for turn in recording.turns]
    return recording.turns[times.index(recording.checkpoints[last].replied_at) + 1 :]


def _due_at_night(matches: Mapping[Job, Match | None]) -> dict[Job, Match]:
    """As many runs of each arm as a night takes afresh, unless one is a surprise."""
    firsts = [(job, match) for job, match in matches.items() if job.repeat == 0 and match and match.is_whole]
    baselines = [(job, match) for job, match in firsts if not job.plugins]
    due = [*((job, match) for job, match in firsts if job.plugins), *baselines[: len(baselines) // BASELINE_SHARE]]
    return {job: match.cut(0, FRESH_SAMPLE) for job, match in due}


def _recorded(fields: Json) -> Measurement:
    usage = Usage(**fields["usage"])
    return Measurement(fields["agent"], fields["judge"], usage, fields["models"], fields["judge_model"])


def _reported(run: Run, case_model: str | None, judge_model: str | None) -> Measurement:
    """The results of `claude plugin eval` have no tokens or served models."""
    tokens = run.tokens
    return Measurement(
        agent_cost=run.live_agent_cost_usd or run.cost_usd - run.judge_cost_usd,
        judge_cost=run.live_judge_cost_usd or run.judge_cost_usd,
        usage=Usage(tokens.input, tokens.output, tokens.cache_read, tokens.cache_write),
        models=run.served_models or ([case_model] if case_model else []),
        judge_model=judge_model,
    )


def _model_name(asked: str | None, job: Job) -> str:
    """A full name, or the alias of a family where the choice is Claude Code's."""
    name = (asked or "default").removesuffix("[1m]")
    name = _ALIAS_OF.get(name, name)
    return job.plan.env.get(f"ANTHROPIC_DEFAULT_{name.upper()}_MODEL") or name


def _ran_on(run: Measurement, model: str) -> bool:
    """True also where nothing is known of the run's models."""
    if model in _PRICED_AS:
        return not run.models or any(model in served for served in run.models)
    return not run.models or plain_model_name(model) in map(plain_model_name, run.models)
