"""Google Vertex AI's rawPredict API, with tokens from Application Default Credentials.

Claude Code gets a made-up project and region, and the gateway puts in the real ones. So a sandbox can address no other
project, and recordings are found by a job that has not logged in.
"""

import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote

import orjson

from evalgate.errors import UserError
from evalgate.formats.messages import Json
from evalgate.providers import variables
from evalgate.providers.base import PLACEHOLDER, Endpoint, sdk_options
from evalgate.providers.cloud import Cloud, Identity, is_unreachable, token_session

if TYPE_CHECKING:
    import httpx2

_FILE = "GOOGLE_APPLICATION_CREDENTIALS"
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_PROJECT, _REGION = "evalgate", "global"
_PATH = re.compile(
    rf"/projects/{_PROJECT}/locations/{_REGION}/publishers/anthropic/models/"
    r"(?P<model>\w(?:[\w.@-]|%40)*):(?P<method>rawPredict|streamRawPredict)",
    re.ASCII,
)
# Single regions serve no later model. The multi-region around Claude Code's default does, and is in the same country.
_CLAUDE_CODES_DEFAULT_REGION, _ITS_MULTI_REGION = "us-east5", "us"
_LAST_IN_SINGLE_REGIONS = (4, 6)
_REGION_OF_MODEL = "VERTEX_REGION_CLAUDE_"
# From the 4.5 models on, every endpoint but the global one costs a tenth more. The price list has only the global.
_REGIONAL_PREMIUM = 1.1
_FIRST_WITH_PREMIUM = (4, 5)


class Vertex(Cloud):
    """The provider for Google Vertex AI."""

    model_advice = "enable it in Model Garden, and set CLOUD_ML_REGION to a region that has it, such as global"

    def __init__(self, name: str, environ: Mapping[str, str]) -> None:
        identity = GoogleIdentity(environ)
        super().__init__(name, environ, None, identity)
        self.secrets += identity.secrets
        self._gateway = variables.base_url(environ, "ANTHROPIC_VERTEX_BASE_URL")
        self.base_url = self._gateway or _default_url("global")
        named = variables.given(environ, "ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT")
        self._project = environ[named].strip() if named else identity.project
        regions = {
            name: variables.host_label(environ, name, "us-east5")
            for name in environ
            if (name == "CLOUD_ML_REGION" or name.startswith(_REGION_OF_MODEL)) and variables.given(environ, name)
        }
        self._region = regions.pop("CLOUD_ML_REGION", None)
        self._regions = {
            _family_and_version(name.removeprefix(_REGION_OF_MODEL)): region for name, region in regions.items()
        }

    async def check(self, judge_model: str | None) -> None:
        self._require_project()
        await super().check(judge_model)

    def premium(self, model: str) -> float:
        _, version = _family_and_version(model)
        is_older = bool(version) and version < _FIRST_WITH_PREMIUM
        return 1 if is_older or self._region_of(model) == "global" else _REGIONAL_PREMIUM

    def endpoint(self, path: str, body: Json) -> Endpoint | None:
        if not (match := _PATH.fullmatch(path)):
            return None
        if match["model"] == "count-tokens":
            return Endpoint(billed=False, model=body["model"])
        return Endpoint(billed=True, model=unquote(match["model"]))

    def url(self, target: str) -> str:
        action = target.partition("?")[0].rpartition("/")[2]
        region = self._region_of(unquote(action).partition(":")[0])
        place = f"projects/{quote(self._require_project(), safe=':')}/locations/{region}"
        return f"{self._gateway or _default_url(region)}/{place}/publishers/anthropic/models/{action}"

    def claude_environment(self, url: str) -> dict[str, str]:
        return super().claude_environment(url) | {"ANTHROPIC_VERTEX_PROJECT_ID": _PROJECT, "CLOUD_ML_REGION": _REGION}

    def sdk_client(self, url: str, http_client: "httpx2.AsyncClient") -> Any:
        from anthropic import AsyncAnthropicVertex

        options = sdk_options(http_client, anthropic_version="vertex-2023-10-16")
        return AsyncAnthropicVertex(
            base_url=url, project_id=_PROJECT, region=_REGION, access_token=PLACEHOLDER, **options
        )

    def _region_of(self, model: str) -> str:
        family, version = _family_and_version(model)
        default = _CLAUDE_CODES_DEFAULT_REGION if () < version <= _LAST_IN_SINGLE_REGIONS else _ITS_MULTI_REGION
        return self._regions.get((family, version), self._region or default)

    def _require_project(self) -> str:
        if not self._project:
            raise UserError("CLAUDE_CODE_USE_VERTEX is set, but no project. Set ANTHROPIC_VERTEX_PROJECT_ID.")
        return self._project


class GoogleIdentity(Identity):
    """A login with Google's Application Default Credentials."""

    fallback = "the default Google credentials"
    advice = f"Run google-github-actions/auth or `gcloud auth application-default login` first, or set {_FILE}."

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self.source = variables.given(environ, _FILE)
        try:
            fields = orjson.loads(Path(environ[_FILE]).read_bytes()) if self.source else {}
            self.project: str | None = fields.get("project_id")
            # google-github-actions/auth puts the job's own bearer token among the headers.
            named = {**fields.get("credential_source", {}).get("headers", {}), **fields}
        except (OSError, ValueError, AttributeError, TypeError) as error:
            # The value stays out of the message, as it is often the key itself.
            raise UserError(f"{_FILE} must be the path of a credentials file in JSON, and is not.") from error
        secrets = (named.get(name) for name in ("Authorization", "client_secret", "private_key", "refresh_token"))
        self.secrets = tuple(value.removeprefix("Bearer ") for value in secrets if isinstance(value, str))

    def find(self) -> None:
        self.sign("", {}, b"")

    def sign(self, url: str, headers: Mapping[str, str], body: bytes) -> dict[str, str]:
        from google.auth.transport.requests import Request

        if not self._credentials.valid:
            with token_session(self._environ) as session:
                self._credentials.refresh(Request(session))
        added: dict[str, str] = {}
        self._credentials.apply(added)
        return added

    def is_transient(self, error: Exception) -> bool:
        return is_unreachable(error) or bool(getattr(error, "retryable", False))

    @cached_property
    def _credentials(self) -> Any:
        import google.auth
        from google.auth.credentials import with_scopes_if_required

        # Given the scopes at once, it would look the project up in an API that the identity has no right to.
        credentials, _ = google.auth.default()
        return with_scopes_if_required(credentials, _SCOPES)  # type: ignore[no-untyped-call]


def _default_url(region: str) -> str:
    if region in ("us", "eu"):
        return f"https://aiplatform.{region}.rep.googleapis.com/v1"
    return f"https://{'' if region == 'global' else f'{region}-'}aiplatform.googleapis.com/v1"


def _family_and_version(name: str) -> tuple[str, tuple[int, ...]]:
    """The family and version. Variables write them in either order: HAIKU_4_5, 4_0_SONNET."""
    words = re.split(r"[-_]", name.lower().partition("@")[0].removeprefix("claude-"))
    version = tuple(int(word) for word in words if word.isdecimal() and 0 < int(word) < 100)
    return next((word for word in words if word.isalpha()), ""), version
