import asyncio
from contextlib import aclosing, asynccontextmanager
from types import SimpleNamespace

import aiohttp
import pytest

from evalgate.gateway.attempt import Upstream
from evalgate.gateway.budget import Budget
from evalgate.gateway.prices import Prices
from evalgate.gateway.relay import Relay
from evalgate.gateway.server import Gateway
from evalgate.gateway.session import Session
from evalgate.ports import loopback_port
from evalgate.providers.registry import choose_provider
from evalgate.recordings.store import Store
from evalgate.recordings.turns import TurnCache
from evalgate.secrets import Secrets
from tests.support import API_KEY


@pytest.fixture
def through_gateway(api, tmp_path):
    """Runs `scenario(gateway)` with a real gateway between it and the scripted API."""

    async def main(scenario, cap, outage_seconds):
        environ = {"ANTHROPIC_API_KEY": API_KEY, "ANTHROPIC_BASE_URL": api.url}
        provider, budget, secrets = choose_provider(environ), Budget(cap), Secrets([API_KEY])
        store = Store(tmp_path, reads=False, writes=False, days=1, secrets=secrets)
        prices = Prices("anthropic", {}, provider.premium)

        @asynccontextmanager
        async def connect(**options):
            session = Session(budget.open(0, 10), TurnCache("replay_scope", store, may_record=False), **options)
            session.account.active = True
            async with (
                loopback_port() as port,
                aiohttp.ClientSession(
                    f"{port.url}/{session.token}/", connector=aiohttp.TCPConnector(limit=0)
                ) as client,
                gateway.serving(session, port),
            ):
                yield session, client

        async with aclosing(Upstream(provider, environ)) as upstream:
            relay = Relay(provider, upstream, budget, prices, secrets, outage_seconds, lambda fault: None)
            gateway = Gateway(provider, relay, lambda error: None)
            return await asyncio.wait_for(scenario(SimpleNamespace(connect=connect, budget=budget)), 120)

    return lambda scenario, cap=None, outage_seconds=60: asyncio.run(main(scenario, cap, outage_seconds))
