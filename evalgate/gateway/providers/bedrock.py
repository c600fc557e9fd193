"""Amazon Bedrock's InvokeModel API."""

import base64
import re
from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import orjson

from evalgate.errors import UserError
from evalgate.gateway.conversation import Json
from evalgate.gateway.meter import Event
from evalgate.gateway.providers import variables
from evalgate.gateway.providers.aws_identity import AwsIdentity, aws_region
from evalgate.gateway.providers.base import PLACEHOLDER, Decoder, Endpoint, sdk_options
from evalgate.gateway.providers.cloud import Cloud, bearer_key
from evalgate.tasks import in_thread

if TYPE_CHECKING:
    import httpx2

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
    name = "bedrock"
    switch = "BEDROCK"
    price_list = "aws"
    model_advice = f"AWS_REGION and {_PREFIX} decide which inference profile an alias means"

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._region = aws_region(environ)
        super().__init__(environ, bearer_key(environ, "AWS_BEARER_TOKEN_BEDROCK"), AwsIdentity(environ, self._region))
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


class EventStream:
    """Each of AWS's binary frames holds one Messages event in base64, or an exception."""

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
