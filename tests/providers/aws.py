"""Bedrock's runtime API and STS. Signatures and frames are worked out here by hand, as a check on botocore's."""

import base64
import hashlib
import hmac
import re
import struct
import zlib
from contextlib import suppress
from datetime import UTC, datetime
from urllib.parse import quote

import orjson
from aiohttp import web

from evalgate.scripted import Request
from evalgate.scripted.events import assemble
from evalgate.scripted.script import Failed
from tests.providers.standin import StandIn

REGION = "eu-west-1"
KEY_ID, SECRET_KEY = "ASIADUMMY0123456789", "dummy/secret+key0123456789abcdef"
API_KEY = "ABSKdummy0123456789abcdef"
_ERRORS = {
    400: "validation",
    403: "accessDenied",
    404: "resourceNotFound",
    429: "throttling",
    503: "serviceUnavailable",
}
_SIGNATURE = re.compile(r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)")


def frame(headers, payload):
    fields = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in headers.items()
    )
    prelude = struct.pack(">II", 16 + len(fields) + len(payload), len(fields))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + fields + payload
    return message + struct.pack(">I", zlib.crc32(message))


def chunk(event):
    payload = orjson.dumps({"bytes": base64.b64encode(orjson.dumps(event)).decode(), "p": "abcdefgh"})
    return frame({":event-type": "chunk", ":content-type": "application/json", ":message-type": "event"}, payload)


def exception(status, message):
    kind = _ERRORS.get(status, "internalServer") + "Exception"
    headers = {":exception-type": kind, ":content-type": "application/json", ":message-type": "exception"}
    return frame(headers, orjson.dumps({"message": message}))


class Bedrock(StandIn):
    # An `eu.` profile costs a tenth more than the list price.
    premium = 1.1
    key = API_KEY

    @property
    def place(self):
        return {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": REGION, "ANTHROPIC_BEDROCK_BASE_URL": self.secure_url}

    def github_login(self):
        """What aws-actions/configure-aws-credentials exports."""
        return {
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_SESSION_TOKEN": self.issue("aws"),
        }

    def renewing_login(self):
        (self.folder / "web-identity").write_text(self.issue("oidc:sts.amazonaws.com"))
        return {
            "AWS_WEB_IDENTITY_TOKEN_FILE": str(self.folder / "web-identity"),
            "AWS_ROLE_ARN": "arn:aws:iam::123456789012:role/evals",
            "AWS_ENDPOINT_URL_STS": f"{self.url}/sts/",
        }

    def key_login(self):
        return {"AWS_BEARER_TOKEN_BEDROCK": API_KEY}

    def routes(self):
        return [
            web.post("/model/{model:.+}/{operation:invoke|invoke-with-response-stream}", self._invoke),
            web.post("/sts/", self._assume_role),
        ]

    async def _assume_role(self, http):
        form = await http.post()
        if self.valid.get(form["WebIdentityToken"]) != "oidc:sts.amazonaws.com":
            error = f"<Code>InvalidIdentityToken</Code><Message>Refused {form['WebIdentityToken']}</Message>"
            return web.Response(text=f"<ErrorResponse><Error>{error}</Error></ErrorResponse>", status=400)
        fields = {
            "AccessKeyId": KEY_ID,
            "SecretAccessKey": SECRET_KEY,
            "SessionToken": self.issue("aws"),
            "Expiration": datetime.fromtimestamp(self.expiry, UTC).isoformat(),
        }
        xml = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())
        for tag in ("Credentials", f"{form['Action']}Result", f"{form['Action']}Response"):
            xml = f"<{tag}>{xml}</{tag}>"
        return web.Response(text=xml, content_type="text/xml")

    async def _invoke(self, http):
        raw, model = await http.read(), http.match_info["model"]
        body = orjson.loads(raw)
        request = Request(body | {"model": model}, http.headers, http.path, dict(http.query))
        with self.serving(request):
            if objection := self._objection(http, raw):
                return _error(request, 403, objection)
            if body.get("anthropic_version") != "bedrock-2023-05-31" or body.keys() & {"model", "stream"}:
                return _error(request, 400, "Malformed input request, please reformat your input and try again.")
            try:
                answer = await self.answer(request)
            except Failed as failure:
                return _error(request, failure.fault.status, failure.fault.message)
            request.status = 200
            events = _as_served(answer.events)
            if http.match_info["operation"] == "invoke":
                return web.json_response(assemble([event async for event in events]))
            return await _stream(http, events)

    def _objection(self, http, body):
        authorization = http.headers.get("authorization", "")
        if authorization == f"Bearer {API_KEY}":
            return None
        if not (match := _SIGNATURE.fullmatch(authorization)) or match[1] != KEY_ID:
            return "Missing Authentication Token"
        _, scope, names, signature = match.groups()
        stamp = http.headers["x-amz-date"]
        headers = "".join(f"{name}:{' '.join(http.headers[name].split())}\n" for name in names.split(";"))
        path, _, query = http.raw_path.partition("?")
        canonical = "\n".join(["POST", quote(path), query, headers, names, hashlib.sha256(body).hexdigest()])
        key = f"AWS4{SECRET_KEY}".encode()
        for part in (stamp[:8], REGION, "bedrock", "aws4_request"):
            key = hmac.digest(key, part.encode(), "sha256")
        text = "\n".join(["AWS4-HMAC-SHA256", stamp, scope, hashlib.sha256(canonical.encode()).hexdigest()])
        needed = {"host", *(name.lower() for name in http.headers if name.lower().startswith("x-amz-"))}
        if hmac.digest(key, text.encode(), "sha256").hex() != signature or needed - set(names.split(";")):
            return f"The request signature we calculated does not match. The Canonical String was '{canonical}'"
        if self.valid.get(http.headers.get("x-amz-security-token")) != "aws":
            return "The security token included in the request is expired"
        return None


def _error(request, status, message):
    request.status, kind = status, _ERRORS.get(status, "internalServer")
    headers = {"x-amzn-errortype": f"{kind[0].upper()}{kind[1:]}Exception"}
    return web.json_response({"message": message}, status=status, headers=headers)


async def _as_served(events):
    """Bedrock sends no pings, names the model as Anthropic does, and adds its metrics to the last event."""
    async for event in events:
        if event["type"] == "message_start":
            event["message"]["model"] = re.sub(r".*anthropic\.|-v\d+(:\d+)?$", "", event["message"]["model"])
        if event["type"] == "message_stop":
            event["amazon-bedrock-invocationMetrics"] = {"invocationLatency": 1, "firstByteLatency": 1}
        if event["type"] != "ping":
            yield event


async def _stream(http, events):
    response = web.StreamResponse(headers={"content-type": "application/vnd.amazon.eventstream"})
    with suppress(ConnectionError):
        await response.prepare(http)
        try:
            async for event in events:
                await response.write(chunk(event))
        except Failed as failure:
            await response.write(exception(failure.fault.status, failure.fault.message))
    return response
