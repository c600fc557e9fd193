"""Lists the providers, and chooses one by the variables that Claude Code reads."""

from collections.abc import Callable, Mapping

from evalgate.errors import UserError
from evalgate.providers.anthropic_api import AnthropicApi
from evalgate.providers.base import Provider
from evalgate.providers.bedrock import Bedrock
from evalgate.providers.foundry import Foundry
from evalgate.providers.variables import is_on
from evalgate.providers.vertex import Vertex

_CLOUDS: dict[str, Callable[[Mapping[str, str]], Provider]] = {
    f"CLAUDE_CODE_USE_{cloud.switch}": cloud for cloud in (Bedrock, Vertex, Foundry)
}
# Passing over one of these would send the suite to a provider that its owner did not choose.
_UNSUPPORTED = tuple(
    f"CLAUDE_CODE_USE_{name}" for name in ("ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD", "GATEWAY", "MANTLE")
)


def choose_provider(environ: Mapping[str, str]) -> Provider:
    match [name for name in (*_CLOUDS, *_UNSUPPORTED) if is_on(environ, name)]:
        case []:
            return AnthropicApi(environ)
        case [name] if name in _CLOUDS:
            return _CLOUDS[name](environ)
        case [name]:
            raise UserError(f"{name} is set, and evalgate cannot use that provider. See docs/providers.md for others.")
        case several:
            raise UserError(f"{' and '.join(several)} are set at once. Keep one.")
