"""Amazon Bedrock's InvokeModel API, signed with the credentials that botocore finds."""

import base64
import re
from collections.abc import Mapping
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import orjson

from evalgate.errors import UserError
from evalgate.formats.messages import Event, Json
from evalgate.providers import variables
from evalgate.providers.base import PLACEHOLDER, Decoder, Endpoint, sdk_options
from evalgate.providers.cloud import Cloud, Identity, bearer_key, require_together
from evalgate.tasks import in_thread

if TYPE_CHECKING:
    import httpx2
    from botocore.credentials import Credentials

_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
_TRANSIENT_CODES = ("IDPCommunicationError", "InternalFailure", "ServiceUnavailable", "Throttling")
_PATH = re.compile(r"/model/(\w[\w.:%-]*)/invoke(?:-with-response-stream)?", re.ASCII)
# Other makers' models would bill for replies that the meter cannot read.
_CLAUDE = re.compile(
    r"(arn:[\w:-]+:(inference-profile|foundation-model)/)?([a-z-]+\.)?anthropic\.claude-[\w.:-]+"
    r"|arn:[\w:-]+:(application-inference-profile|provisioned-model)/\w+"
)
_ERROR_TYPES = {
    "validationexception": "invalid_request_error",
    "accessdeniedexception": "permission_error",
    "resourcenotfoundexception": "not_found_error",
    "throttlingexception": "rate_limit_error",
    "servicequotaexceededexception": "rate_limit_error",
    "serviceunavailableexception": "overloaded_error",
}
_PREFIX = "ANTHROPIC_BEDROCK_REGION_PREFIX"


class Bedrock(Cloud):
    """The provider for Amazon Bedrock."""

    price_list = "aws"
    model_advice = f"AWS_REGION and {_PREFIX} decide which inference profile an alias means"

    def __init__(self, name: str, environ: Mapping[str, str]) -> None:
        self._region = _find_region(environ)
        super().__init__(
            name, environ, bearer_key(environ, "AWS_BEARER_TOKEN_BEDROCK"), AwsIdentity(environ, self._region)
        )
        own = f"https://bedrock-runtime.{self._region}.amazonaws.com"
        self.base_url = variables.base_url(environ, "ANTHROPIC_BEDROCK_BASE_URL") or own

    async def check(self, judge_model: str | None) -> None:
        if judge_model and judge_model.isalpha():
            self._require_profile_for(judge_model)
        elif judge_model:
            self._require_claude(judge_model)
        await super().check(judge_model)

    def endpoint(self, path: str, body: Json) -> Endpoint | None:
        if not (match := _PATH.fullmatch(path)):
            return None
        model = unquote(match[1])
        self._require_claude(model)
        return Endpoint(billed=True, model=model)

    def url(self, target: str) -> str:
        return self.base_url + target.partition("?")[0]

    def decoder(self, content_type: str) -> Decoder:
        is_stream = content_type.startswith("application/vnd.amazon.eventstream")
        return EventStream() if is_stream else super().decoder(content_type)

    def claude_environment(self, url: str) -> dict[str, str]:
        # The region decides which inference profile an alias means.
        return super().claude_environment(url) | {"AWS_REGION": self._region, "AWS_EC2_METADATA_DISABLED": "true"}

    async def authorize(self, url: str, headers: Mapping[str, str], body: bytes) -> dict[str, str]:
        # The reply's decoder needs it, and must not hold up other streams for the import.
        await in_thread(lambda: import_module("botocore.eventstream"))
        return await super().authorize(url, headers, body)

    def sdk_client(self, url: str, http_client: "httpx2.AsyncClient") -> Any:
        from anthropic import AsyncAnthropicBedrock

        options = sdk_options(http_client, anthropic_version="bedrock-2023-05-31")
        return AsyncAnthropicBedrock(base_url=url, api_key=PLACEHOLDER, aws_region=self._region, **options)

    def _require_profile_for(self, alias: str) -> None:
        """In Asia and the Pacific, Claude Code makes an alias an `apac.` profile, which only old models have."""
        is_chosen = variables.given(self._environ, _PREFIX, f"ANTHROPIC_DEFAULT_{alias.upper()}_MODEL")
        if self._region.startswith("ap-") and not (is_chosen or self.behind_gateway):
            # The choice decides in which countries prompts are processed, so it is the operator's.
            raise UserError(
                f"In {self._region} the judge's model, {alias}, would be an apac. inference profile, which Bedrock "
                f"does not have for current models. Set {_PREFIX} to global, jp or au, or give judge-model a full id."
            )

    def _require_claude(self, model: str) -> None:
        # A company gateway may have names of its own.
        if not (_CLAUDE.fullmatch(model) or (self.behind_gateway and "/" not in model)):
            raise UserError(
                f"Bedrock has no Claude model named {model[:200]!r}. Give an alias such as haiku, a Bedrock id such as "
                "us.anthropic.claude-haiku-4-5-20251001-v1:0, or the ARN of an inference profile."
            )


def _find_region(environ: Mapping[str, str]) -> str:
    if variable := variables.given(environ, "AWS_REGION", "AWS_DEFAULT_REGION"):
        return variables.host_label(environ, variable, "us-east-1")
    from botocore.exceptions import BotoCoreError
    from botocore.session import Session

    try:
        region: str | None = Session().get_config_variable("region")
    except BotoCoreError as error:
        raise UserError(f"The AWS configuration cannot be read: {error}. Check AWS_PROFILE.") from error
    if not region:
        raise UserError("CLAUDE_CODE_USE_BEDROCK is set, but no region. Set AWS_REGION, for example to us-east-1.")
    return region


class AwsIdentity(Identity):
    """A login with AWS access keys, a role or a profile. It signs each request with SigV4."""

    fallback = "the default AWS credentials"
    advice = (
        "Run aws-actions/configure-aws-credentials or `aws sso login` first, "
        "or set AWS_PROFILE, AWS access keys or AWS_BEARER_TOKEN_BEDROCK."
    )

    def __init__(self, environ: Mapping[str, str], region: str) -> None:
        require_together(environ, *_KEYS)
        self.source = variables.given(environ, _KEYS[0], "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_PROFILE")
        self._region = region
        names = (*_KEYS, "AWS_SESSION_TOKEN")
        self._keys = [variables.header_value(environ, name) for name in names if variables.given(environ, name)]

    def find(self) -> None:
        self._credentials.get_frozen_credentials()

    def sign(self, url: str, headers: Mapping[str, str], body: bytes) -> dict[str, str]:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        # Proxies rewrite other headers, which would void the signature.
        signed = {name: value for name, value in headers.items() if name.startswith(("content-type", "x-amz"))}
        request = AWSRequest("POST", url, signed, body)
        SigV4Auth(self._credentials.get_frozen_credentials(), "bedrock", self._region).add_auth(request)
        return {name.lower(): value for name, value in request.headers.items()}

    def is_transient(self, error: Exception) -> bool:
        from botocore import exceptions

        if isinstance(error, exceptions.ClientError):
            return error.response.get("Error", {}).get("Code") in _TRANSIENT_CODES
        unreachable = isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError)
        return unreachable and not isinstance(error, exceptions.SSLError)

    @cached_property
    def _credentials(self) -> "Credentials":
        """Those of a role renew themselves when they are read."""
        from botocore.credentials import Credentials
        from botocore.exceptions import NoCredentialsError
        from botocore.session import Session

        if self.source == _KEYS[0]:
            access_key, secret_key, *token = self._keys
            return Credentials(access_key, secret_key, token[0] if token else None)
        session = Session()
        session.set_config_variable("region", self._region)
        found: Credentials | None = session.get_credentials()
        if found is None:
            raise NoCredentialsError
        return found


class EventStream:
    """The decoder of AWS's binary frames. Each holds one Messages event in base64, or an exception."""

    def __init__(self) -> None:
        from botocore.eventstream import EventStreamBuffer

        self._frames: Any = EventStreamBuffer()

    def feed(self, chunk: bytes) -> list[Event]:
        from botocore.eventstream import ParserError

        self._frames.add_data(chunk)
        try:
            return [_event(frame.headers, frame.payload) for frame in self._frames]
        except ParserError as error:
            raise ValueError(str(error)) from error


def _event(headers: Mapping[str, Any], payload: bytes) -> Event:
    if headers[":message-type"] == "event":
        return (
            orjson.loads(base64.b64decode(orjson.loads(payload)["bytes"])) if headers[":event-type"] == "chunk" else {}
        )
    kind = headers.get(":exception-type") or headers.get(":error-code", "")
    message = headers.get(":error-message") or orjson.loads(payload).get("message")
    error_type = _ERROR_TYPES.get(kind.lower(), "api_error")
    return {"type": "error", "error": {"type": error_type, "message": f"{kind}: {message}"}}
