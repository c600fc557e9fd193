"""One evaluator takes batches of any variants and drivers, with the real Claude Code."""

import asyncio
from dataclasses import dataclass

import pytest

from evalgate.config import Settings
from evalgate.drivers.base import Driver
from evalgate.engine.evaluator import open_evaluator
from evalgate.engine.events import ProblemsFound, RunFinished
from evalgate.plan.jobs import RunRequest
from evalgate.plan.variants import Comparison, Variant
from evalgate.scripted import Reply, ToolUse
from evalgate.scripted.script import loaded_skill
from evalgate.suite.loader import load_suite
from tests.support import case, steps

SKILL = Reply(ToolUse("Skill", {"skill": "demo:tidy"}))


@dataclass(frozen=True)
class FollowUps(Driver):
    converses = True
    messages: tuple[str, ...]

    async def next_message(self, trace, ask):
        answers = sum(event.get("type") == "result" for event in trace.events)
        return self.messages[answers - 1] if answers <= len(self.messages) else None


@dataclass(frozen=True)
class UntilFirstTool(Driver):
    stops_early = True

    async def is_decided(self, trace):
        return bool(trace.tool_calls)


@pytest.fixture
def with_evaluator(evalgate, tmp_path):
    """Calls `scenario(case, run)`, where `run` takes requests and returns their runs."""

    async def main(scenario, options):
        options = {"sandbox": "process", "trust_plugin": True, "cache_dir": evalgate.cache} | options
        settings = Settings(target=str(evalgate.plugin), model="claude-sonnet-5", **options)
        suite, events = load_suite(settings), []
        async with open_evaluator(suite, settings, evalgate.environment, events.append) as evaluator:

            async def run(*requests):
                jobs = await evaluator.plan(requests)
                await evaluator.run(jobs, tmp_path / "results")
                return [job.run for job in jobs]

            await scenario(suite.cases[0], run)
        return events

    return lambda scenario, **options: asyncio.run(main(scenario, options))


def test_a_variant_with_other_files_pays_from_the_turn_that_reads_them(with_evaluator, evalgate, api, sandbox):
    evalgate.write(case("one", {"name": "tidy", "type": "regex", "pattern": "Be tidy"}))
    api.script = lambda request: Reply(loaded_skill(request)) if request.turn else SKILL
    file = evalgate.plugin / "skills/tidy/SKILL.md"
    original = file.read_text()

    async def scenario(case, run):
        plugin = Comparison.usual(case).candidate
        mutant = plugin.with_files("mutant", {file: original.replace("Be tidy.", "Be loud.")})
        runs = [*await run(RunRequest(case, plugin)), *await run(RunRequest(case, mutant), RunRequest(case, plugin))]
        assert [(run.score, run.source) for run in runs] == [(1, "live"), (0, "continued"), (1, "reused")]

    events = with_evaluator(scenario, sandbox=sandbox)
    assert (len(api.requests), file.read_text()) == (3, original)
    assert {event.label for event in events if isinstance(event, RunFinished)} == {"with-1", "mutant-1"}


def test_a_variant_that_does_not_load_is_refused_and_the_others_run(with_evaluator, evalgate, api):
    evalgate.write(case())

    async def scenario(case, run):
        plugin = Comparison.usual(case).candidate
        broken = plugin.with_files("broken", {evalgate.plugin / ".claude-plugin/plugin.json": "{"})
        assert [run.score for run in await run(RunRequest(case, broken), RunRequest(case, plugin))] == [1]

    found = [
        problem for event in with_evaluator(scenario) if isinstance(event, ProblemsFound) for problem in event.problems
    ]
    assert [problem.message.partition(":")[0] for problem in found] == ["demo does not load"]


def test_variants_differ_in_model_under_one_cap(with_evaluator, evalgate, api):
    evalgate.write(case())
    api.script = lambda request: Reply("ok" if "haiku" in request.model else "no", hidden_tokens=2000)

    async def scenario(case, run):
        small, bare = Variant("small", model="claude-haiku-4-5"), Variant("bare", model="claude-sonnet-5")
        runs = await run(RunRequest(case, small), RunRequest(case, bare))
        assert [(run.score, run.served_models) for run in runs] == [(1, ["claude-haiku-4-5"]), (0, ["claude-sonnet-5"])]
        later = await run(*(RunRequest(case, bare, repeat) for repeat in range(1, 9)))
        assert "cost_ceiling" in {run.unscored_reason for run in later}

    with_evaluator(scenario, max_cost_usd=0.15)
    assert api.bill <= 0.2


def test_a_driver_can_converse_or_stop_early_and_is_part_of_a_runs_key(with_evaluator, evalgate, api):
    evalgate.write(case("one", {"name": "fired", "type": "tool_used", "tool": "Skill"}))
    api.script = steps(SKILL)

    async def scenario(case, run):
        plugin = Comparison.usual(case).candidate
        (early,) = await run(RunRequest(case, plugin, driver=UntilFirstTool()))
        assert (early.score, early.error, len(api.requests)) == (1, None, 1)
        (whole,) = await run(RunRequest(case, plugin, driver=Driver()))
        assert (whole.source, len(api.requests)) == ("continued", 2)
        for source in ("live", "reused"):
            (talk,) = await run(RunRequest(case, plugin, 1, FollowUps(("And then?", "Thanks."))))
            assert (talk.source, talk.error, len(api.requests)) == (source, None, 6)
        assert "And then?" in api.requests[-1].text and "Thanks." in api.requests[-1].text

    with_evaluator(scenario)


def test_what_claude_code_leaves_out_is_named_on_a_reused_run_too(evalgate):
    evalgate.write(case(), {".mcp.json": {"mcpServers": {"odd": {"type": "carrier-pigeon"}}}})
    first, again = evalgate.run(), evalgate.run()
    assert again.runs[0]["source"] == "reused"
    assert again.document["problems"] == first.document["problems"]
    assert any("odd" in problem["message"] for problem in again.document["problems"])
