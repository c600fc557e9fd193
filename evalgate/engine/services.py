"""What every run of a suite shares."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

from evalgate.config import EngineSettings
from evalgate.engine.scheduler import Machine
from evalgate.gateway.budget import Budget
from evalgate.gateway.prices import Prices
from evalgate.gateway.server import Gateway
from evalgate.plan.reuse import Reuse
from evalgate.plan.samples import Samples
from evalgate.plan.staging import SuiteFiles
from evalgate.providers.base import Provider
from evalgate.recordings.store import Store
from evalgate.sandbox.base import Sandbox
from evalgate.secrets import Secrets


@dataclass(frozen=True)
class Services:
    """What every run of a suite shares."""

    settings: EngineSettings
    environ: Mapping[str, str]
    provider: Provider
    gateway: Gateway
    budget: Budget
    prices: Prices
    store: Store
    # All that outputs hide, and the part of it that is surely a credential.
    secrets: Secrets
    credentials: Secrets
    sandbox: Sandbox
    files: SuiteFiles
    samples: Samples
    machine: Machine
    started_at: int
    # Is told why a request or a run is tried again.
    on_retry: Callable[[str], None]

    @cached_property
    def reuse(self) -> Reuse:
        return Reuse(self.store, self.files, contained=self.sandbox.contained)
