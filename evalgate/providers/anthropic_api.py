"""The Anthropic API, or a company gateway that speaks it."""

from collections.abc import Mapping

from evalgate.providers import variables
from evalgate.providers.base import PLACEHOLDER, Provider

_BEARER, _KEY, _SUBSCRIPTION = "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"


class AnthropicApi(Provider):
    """The default provider. It signs in with an API key, a bearer token or a subscription token."""

    name = "anthropic"

    def __init__(self, environ: Mapping[str, str]) -> None:
        self.base_url = variables.base_url(environ, "ANTHROPIC_BASE_URL") or "https://api.anthropic.com"
        present = [name for name in (_BEARER, _KEY, _SUBSCRIPTION) if variables.given(environ, name)]
        # Claude Code sends a bearer token and a key together, and some gateways want both.
        used = [name for name in present if name != _SUBSCRIPTION] or present
        self.credential = " and ".join(used) + (f" (not {_SUBSCRIPTION})" if used != present else "") or None
        self.only_claude_code = used == [_SUBSCRIPTION]
        self._headers: dict[str, str] = {}
        for name in used:
            value = variables.header_value(environ, name)
            self._headers |= {"x-api-key": value} if name == _KEY else variables.bearer(value)
        self._headers |= variables.custom_headers(environ)
        self.secrets = variables.secrets_among(self._headers)

    def claude_environment(self, url: str) -> dict[str, str]:
        return {"ANTHROPIC_BASE_URL": url, _SUBSCRIPTION if self.only_claude_code else _KEY: PLACEHOLDER}

    async def authorize(self, url: str, headers: Mapping[str, str], body: bytes) -> dict[str, str]:
        return {**headers, **self._headers}
