"""Microsoft Foundry, which speaks the Messages API, with tokens from Microsoft Entra ID.

The action's container has no Azure CLI, so the session that azure/login leaves is of no use there. The job's OIDC token
is exchanged instead, as azure/login itself does. A fresh one is asked for each time, as it lasts only minutes.
"""

import logging
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from evalgate.errors import UserError
from evalgate.providers import variables
from evalgate.providers.cloud import Cloud, Identity, Key, bearer_key, is_unreachable, token_session

if TYPE_CHECKING:
    from azure.core.credentials import TokenProvider

_SCOPE = "https://cognitiveservices.azure.com/.default"
_APPLICATION = ("AZURE_TENANT_ID", "AZURE_CLIENT_ID")
_PROOFS = ("AZURE_CLIENT_SECRET", "AZURE_CLIENT_CERTIFICATE_PATH", "AZURE_FEDERATED_TOKEN_FILE")
_OIDC_URL, _OIDC_TOKEN = "ACTIONS_ID_TOKEN_REQUEST_URL", "ACTIONS_ID_TOKEN_REQUEST_TOKEN"
_OIDC = "the job's OIDC token"
_SECONDS = 30
_KEY, _RESOURCE, _URL = "ANTHROPIC_FOUNDRY_API_KEY", "ANTHROPIC_FOUNDRY_RESOURCE", "ANTHROPIC_FOUNDRY_BASE_URL"


class Foundry(Cloud):
    """The provider for Microsoft Foundry."""

    model_advice = "the resource needs a deployment of that name"

    def __init__(self, name: str, environ: Mapping[str, str]) -> None:
        self.base_url = variables.base_url(environ, _URL) or _default_url(environ)
        key = bearer_key(environ, "ANTHROPIC_FOUNDRY_AUTH_TOKEN") or _api_key(environ)
        super().__init__(name, environ, key, AzureIdentity(environ))


class AzureIdentity(Identity):
    """A login with Microsoft Entra ID, by the job's OIDC token or by Azure's default credentials."""

    fallback = "the default Azure credentials"
    advice = (
        "In a workflow, grant `id-token: write` and run azure/login first, or set AZURE_CLIENT_ID and AZURE_TENANT_ID. "
        "Elsewhere, run `az login`. Or set ANTHROPIC_FOUNDRY_API_KEY."
    )

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        named = all(variables.given(environ, name) for name in _APPLICATION)
        has_oidc = variables.given(environ, _OIDC_URL) and variables.given(environ, _OIDC_TOKEN)
        self.source = (variables.given(environ, *_PROOFS) or (_OIDC if has_oidc else None)) if named else None

    def find(self) -> None:
        self._token()

    def sign(self, url: str, headers: Mapping[str, str], body: bytes) -> dict[str, str]:
        return variables.bearer(self._token())

    def is_transient(self, error: Exception) -> bool:
        response = getattr(error, "response", None)
        return is_unreachable(error) or getattr(response, "status_code", None) in (429, 500, 502, 503, 504)

    @cached_property
    def _token(self) -> Callable[[], str]:
        """Keeps a token until shortly before it expires."""
        from azure.identity import get_bearer_token_provider

        # Its warnings would reach stderr unredacted. The error that follows them says the same.
        for library in ("azure", "msal"):
            logging.getLogger(library).addHandler(logging.NullHandler())
        return get_bearer_token_provider(self._credential(), _SCOPE)

    def _credential(self) -> "TokenProvider":
        from azure.core.pipeline.transport import RequestsTransport
        from azure.identity import ClientAssertionCredential, DefaultAzureCredential

        transport = RequestsTransport(session=token_session(self._environ), session_owner=False)
        if self.source != _OIDC:
            return DefaultAzureCredential(transport=transport, disable_instance_discovery=True)
        tenant, client = (self._environ[name].strip() for name in _APPLICATION)
        return ClientAssertionCredential(tenant, client, self._job_token, transport=transport)

    def _job_token(self) -> str:
        with token_session(self._environ) as session:
            response = session.get(
                self._environ[_OIDC_URL],
                params={"audience": "api://AzureADTokenExchange"},
                headers=variables.bearer(self._environ[_OIDC_TOKEN]),
                timeout=_SECONDS,
            )
        response.raise_for_status()
        return str(response.json()["value"])


def _default_url(environ: Mapping[str, str]) -> str:
    if not variables.given(environ, _RESOURCE):
        raise UserError(f"CLAUDE_CODE_USE_FOUNDRY is set, but no resource. Set {_RESOURCE} or {_URL}.")
    return f"https://{variables.host_label(environ, _RESOURCE, 'my-resource')}.services.ai.azure.com/anthropic"


def _api_key(environ: Mapping[str, str]) -> Key | None:
    if not variables.given(environ, _KEY):
        return None
    return _KEY, {"x-api-key": variables.header_value(environ, _KEY)}
