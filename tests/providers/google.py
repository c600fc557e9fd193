"""Vertex AI's rawPredict, and the three services that give out its tokens."""

import json
from datetime import UTC, datetime

import jwt
from aiohttp import web

from evalgate.scripted import Fault, Request
from evalgate.scripted.script import Failed
from tests.providers.standin import JOB_TOKEN, StandIn

PROJECT, REGION = "acme-evals", "europe-west1"
_POOL = "//iam.googleapis.com/projects/123456789/locations/global/workloadIdentityPools/github/providers/acme"
_ACCOUNT = f"evals@{PROJECT}.iam.gserviceaccount.com"
_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_STATUSES = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}


class Vertex(StandIn):
    premium = 1.1

    @property
    def place(self):
        url = f"{self.secure_url}/v1"
        return {"CLAUDE_CODE_USE_VERTEX": "1", "CLOUD_ML_REGION": REGION, "ANTHROPIC_VERTEX_BASE_URL": url}

    def github_login(self):
        """What google-github-actions/auth writes and exports."""
        source = {
            "url": f"{self.secure_url}/oidc?api-version=2.0&audience=https:{_POOL}",
            "headers": {"Authorization": f"Bearer {JOB_TOKEN}"},
            "format": {"type": "json", "subject_token_field_name": "value"},
        }
        impersonation = f"{self.secure_url}/v1/projects/-/serviceAccounts/{_ACCOUNT}:generateAccessToken"
        return {"GOOGLE_CLOUD_PROJECT": PROJECT} | self._file(
            type="external_account",
            audience=_POOL,
            subject_token_type="urn:ietf:params:oauth:token-type:jwt",
            token_url=f"{self.secure_url}/v1/token",
            credential_source=source,
            service_account_impersonation_url=impersonation,
        )

    renewing_login = github_login

    def key_login(self):
        from cryptography.hazmat.primitives import serialization
        from cryptography.hazmat.primitives.asymmetric import rsa

        self._private_key = rsa.generate_private_key(65537, 2048)
        form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        self.key = self._private_key.private_bytes(*form).decode()
        return self._file(
            type="service_account",
            project_id=PROJECT,
            client_email=_ACCOUNT,
            private_key=self.key,
            token_uri=f"{self.secure_url}/token",
        )

    def _file(self, **fields):
        (self.folder / "gha-creds-0123.json").write_text(json.dumps(fields))
        return {"GOOGLE_APPLICATION_CREDENTIALS": str(self.folder / "gha-creds-0123.json")}

    def routes(self):
        models = f"/v1/projects/{PROJECT}/locations/{{region}}/publishers/anthropic/models"
        return [
            web.post(models + "/{model}:{method:rawPredict|streamRawPredict}", self._predict),
            web.get("/oidc", self.job_oidc),
            web.post("/v1/token", self._federate),
            web.post(f"/v1/projects/-/serviceAccounts/{_ACCOUNT}:generateAccessToken", self._impersonate),
            web.post("/token", self._grant),
        ]

    async def _federate(self, http):
        form = await http.post()
        if self.valid.get(form["subject_token"]) != f"oidc:https:{_POOL}" or form["audience"] != _POOL:
            refusal = {"error": "invalid_grant", "error_description": f"Refused {form['subject_token']}"}
            return web.json_response(refusal, status=400)
        return web.json_response({"access_token": self.issue("federated"), "token_type": "Bearer", "expires_in": 3600})

    async def _impersonate(self, http):
        if not self.bears(http, "federated") or (await http.json())["scope"] != [_SCOPE]:
            return _error(401, "Request had invalid authentication credentials.")
        expiry = f"{datetime.fromtimestamp(self.expiry, UTC):%Y-%m-%dT%H:%M:%SZ}"
        return web.json_response({"accessToken": self.issue("vertex"), "expireTime": expiry})

    async def _grant(self, http):
        assertion, audience = (await http.post())["assertion"], "https://oauth2.googleapis.com/token"
        claims = jwt.decode(assertion, self._private_key.public_key(), ["RS256"], audience=audience, issuer=_ACCOUNT)
        assert claims["scope"] == _SCOPE
        return web.json_response({"access_token": self.issue("vertex"), "expires_in": self.token_seconds})

    async def _predict(self, http):
        body, model = await http.json(), http.match_info["model"]
        counting = model == "count-tokens"
        request = Request({"model": model} | body, http.headers, http.path, dict(http.query))
        # The Messages front reads this.
        http.match_info["count"] = "/count_tokens" if counting else ""
        with self.serving(request):
            try:
                if not self.bears(http, "vertex"):
                    raise Failed(Fault(401, message=f"Invalid credentials: {http.headers.get('authorization')}"))
                streams = http.match_info["method"] == "streamRawPredict"
                fits = ("model" in body) == counting and bool(body.get("stream")) == streams
                if body.get("anthropic_version") != "vertex-2023-10-16" or not fits:
                    raise Failed(Fault(400, message="The body does not fit the method."))
                return await self._respond(http, request)
            except Failed as failure:
                request.status = failure.fault.status
                return _error(request.status, failure.fault.message)


def _error(status, message):
    error = {"code": status, "message": message, "status": _STATUSES.get(status, "UNAVAILABLE")}
    return web.json_response({"error": error}, status=status)
