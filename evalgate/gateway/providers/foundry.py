"""Microsoft Foundry, which speaks the Messages API."""

from collections.abc import Mapping

from evalgate.errors import UserError
from evalgate.gateway.providers import variables
from evalgate.gateway.providers.azure_identity import AzureIdentity
from evalgate.gateway.providers.cloud import Cloud, Key, bearer_key

_KEY, _RESOURCE, _URL = "ANTHROPIC_FOUNDRY_API_KEY", "ANTHROPIC_FOUNDRY_RESOURCE", "ANTHROPIC_FOUNDRY_BASE_URL"


class Foundry(Cloud):
    name = "foundry"
    switch = "FOUNDRY"
    model_advice = "the resource needs a deployment of that name"

    def __init__(self, environ: Mapping[str, str]) -> None:
        self.base_url = variables.base_url(environ, _URL) or _own_url(environ)
        key = bearer_key(environ, "ANTHROPIC_FOUNDRY_AUTH_TOKEN") or _api_key(environ)
        super().__init__(environ, key, AzureIdentity(environ))


def _own_url(environ: Mapping[str, str]) -> str:
    if not variables.given(environ, _RESOURCE):
        raise UserError(f"CLAUDE_CODE_USE_FOUNDRY is set, but no resource. Set {_RESOURCE} or {_URL}.")
    return f"https://{variables.host_label(environ, _RESOURCE, 'my-resource')}.services.ai.azure.com/anthropic"


def _api_key(environ: Mapping[str, str]) -> Key | None:
    if not variables.given(environ, _KEY):
        return None
    return _KEY, {"x-api-key": variables.header_value(environ, _KEY)}
