"""Builds what a suite's runs share, and takes it down again."""

import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from secrets import token_hex

import platformdirs

from evalgate.gateway.budget import Budget
from evalgate.gateway.prices import Prices
from evalgate.gateway.providers.base import Provider
from evalgate.gateway.relay import Relay
from evalgate.gateway.server import Gateway
from evalgate.gateway.upstream import Upstream
from evalgate.model_variables import MODEL_VARIABLES
from evalgate.recordings.store import Store
from evalgate.runner.files import SuiteFiles
from evalgate.runner.judge_client import JudgeClient
from evalgate.runner.machine import Machine
from evalgate.runner.plan import passed_through
from evalgate.runner.progress import Progress
from evalgate.runner.services import Services
from evalgate.runner.user_config import sensitive_values
from evalgate.sandbox.capacity import own_capacity
from evalgate.sandbox.claude import find_claude
from evalgate.sandbox.process import ProcessSandbox
from evalgate.sandbox.scratch import scratch_bases, scratch_folder
from evalgate.secrets import Secrets, credentials_in, real_credentials_in
from evalgate.settings import Settings
from evalgate.suite.grader_specs import calls_a_judge
from evalgate.suite.model import Suite


@dataclass(frozen=True)
class Setup:
    claude: Path
    scratch: Path
    prices: Prices
    passed_through: dict[str, str]
    # With the process sandbox, which the judge can use whichever one the runs get.
    services: Services

    def judge_client(self) -> JudgeClient:
        variables = {name: value for name, value in self.passed_through.items() if MODEL_VARIABLES.fullmatch(name)}
        return JudgeClient(self.services, self.scratch, variables)


@asynccontextmanager
async def set_up(
    suite: Suite,
    settings: Settings,
    environ: Mapping[str, str],
    provider: Provider,
    progress: Progress,
    stop: Callable[[Exception], None],
) -> AsyncIterator[Setup]:
    if not (settings.dry_run or settings.cache == "only"):
        await provider.check(settings.judge_model if _needs_a_judge(suite, settings) else None)
    claude = find_claude(settings.claude)
    credentials = Secrets(real_credentials_in(environ, provider.secrets))
    sensitive = sensitive_values(suite.plugins, settings)
    secrets = Secrets([*credentials_in(environ, provider.secrets), *sensitive])
    cache_dir = (settings.cache_dir or platformdirs.user_cache_path("evalgate")).resolve()
    reads, writes = settings.cache in ("use", "only"), settings.cache != "off" and not settings.dry_run
    budget = Budget(settings.max_cost_usd, settings.shard[1] if settings.shard else 1)
    prices = Prices(provider.price_list, dict(settings.price), provider.premium)
    private = (Path(environ.get("HOME") or Path.home()), suite.root, cache_dir, *scratch_bases())
    async with (
        scratch_folder(f"suite-{token_hex(4)}") as scratch,
        aclosing(Upstream(provider, environ)) as upstream,
    ):
        relay = Relay(provider, upstream, budget, prices, secrets, settings.outage_seconds, progress.retrying)
        services = Services(
            settings=settings,
            environ=environ,
            provider=provider,
            gateway=Gateway(provider, None if settings.cache == "only" else relay, stop),
            budget=budget,
            store=Store(
                cache_dir,
                reads=reads,
                writes=writes,
                days=settings.cache_days,
                secrets=credentials,
                masked=Secrets(sensitive),
            ),
            secrets=secrets,
            credentials=credentials,
            sandbox=ProcessSandbox(scratch, claude, environ, private),
            files=SuiteFiles(suite, scratch, credentials),
            machine=Machine(own_capacity(), budget),
            started_at=int(time.time()),
        )
        yield Setup(claude, scratch, prices, passed_through(environ, credentials), services)


def _needs_a_judge(suite: Suite, settings: Settings) -> bool:
    """Without cases, the model is being consulted by `init`."""
    judged = not settings.free_only and any(calls_a_judge(grader) for case in suite.cases for grader in case.graders)
    mocked = any(tool.type == "agent" for case in suite.cases for server in case.mocks for tool in server.tools)
    return judged or mocked or not suite.cases
