"""What every run of a suite shares."""

from collections.abc import Mapping
from dataclasses import dataclass

from evalgate.gateway.budget import Budget
from evalgate.gateway.providers.base import Provider
from evalgate.gateway.server import Gateway
from evalgate.recordings.store import Store
from evalgate.runner.files import SuiteFiles
from evalgate.runner.machine import Machine
from evalgate.sandbox.base import Sandbox
from evalgate.secrets import Secrets
from evalgate.settings import Settings


@dataclass(frozen=True)
class Services:
    """What every run of a suite shares."""

    settings: Settings
    environ: Mapping[str, str]
    provider: Provider
    gateway: Gateway
    budget: Budget
    store: Store
    # All that outputs hide, and the part of it that is surely a credential.
    secrets: Secrets
    credentials: Secrets
    sandbox: Sandbox
    files: SuiteFiles
    machine: Machine
    started_at: int
