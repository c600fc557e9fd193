"""Lists the providers, and chooses one by the variables that Claude Code reads.

The action's steps on the runner read this list too, with Python 3.10's standard library alone. So a provider's class is
given by name, and is imported only once it is chosen.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from evalgate.errors import UserError
from evalgate.providers.variables import is_on

if TYPE_CHECKING:
    from evalgate.providers.base import Provider


@dataclass(frozen=True)
class Registration:
    """A provider's class, and the variables that the action must pass to its container for it."""

    # As "module:Class" in this package.
    class_name: str
    # A job that has one of these variables can sign in, so it is not held to recordings as a fork without a key is.
    credentials: tuple[str, ...] = ()
    # Its other variables. A name that ends with "_" stands for all that start with it.
    variables: tuple[str, ...] = ()
    # The variables that hold the path of a file to read.
    files: tuple[str, ...] = ()
    # Whether it signs in with the job's OIDC token, which the container otherwise does not get.
    uses_oidc: bool = False

    def load(self) -> Callable[..., "Provider"]:
        provider_class: Callable[..., Provider] = resolve_name(f"evalgate.providers.{self.class_name}")
        return provider_class


_ANTHROPIC = Registration(
    "anthropic_api:AnthropicApi",
    credentials=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"),
    variables=("ANTHROPIC_",),
)
# By name. The variable CLAUDE_CODE_USE_BEDROCK chooses "bedrock".
CLOUDS = {
    "bedrock": Registration(
        "bedrock:Bedrock",
        credentials=("AWS_ACCESS_KEY_ID", "AWS_BEARER_TOKEN_BEDROCK"),
        variables=("AWS_",),
        files=(
            *("AWS_CA_BUNDLE", "AWS_CONFIG_FILE", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
            *("AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE"),
        ),
    ),
    "vertex": Registration(
        "vertex:Vertex",
        credentials=("GOOGLE_APPLICATION_CREDENTIALS",),
        variables=("GOOGLE_", "VERTEX_REGION_", "CLOUD_ML_REGION", "GCLOUD_PROJECT"),
        files=("GOOGLE_APPLICATION_CREDENTIALS",),
    ),
    "foundry": Registration(
        "foundry:Foundry",
        credentials=("ANTHROPIC_FOUNDRY_API_KEY", "ANTHROPIC_FOUNDRY_AUTH_TOKEN", "AZURE_CLIENT_SECRET"),
        variables=("AZURE_",),
        files=("AZURE_CLIENT_CERTIFICATE_PATH", "AZURE_FEDERATED_TOKEN_FILE"),
        uses_oidc=True,
    ),
}
# Claude Code has these too. Ignoring one would send the suite to a provider that its owner did not choose.
_OTHER_CLOUDS = ("anthropic_aws", "anthropic_google_cloud", "gateway", "mantle")


def registrations() -> list[Registration]:
    return [_ANTHROPIC, *CLOUDS.values()]


def switch_variable(cloud: str) -> str:
    """The variable that chooses the cloud of this name."""
    return f"CLAUDE_CODE_USE_{cloud.upper()}"


def choose_provider(environ: Mapping[str, str]) -> "Provider":
    match [name for name in dict.fromkeys([*CLOUDS, *_OTHER_CLOUDS]) if is_on(environ, switch_variable(name))]:
        case []:
            return _ANTHROPIC.load()(environ)
        case [name] if name in CLOUDS:
            return CLOUDS[name].load()(name, environ)
        case [name]:
            raise UserError(
                f"{switch_variable(name)} is set, and evalgate cannot use that provider. "
                "See docs/providers.md for others."
            )
        case several:
            raise UserError(f"{' and '.join(map(switch_variable, several))} are set at once. Keep one.")
