"""Foundry's Messages endpoint and Entra ID's token endpoint."""

import json

from aiohttp import web

from evalgate.action.host.passthrough import azure_login_variables
from evalgate.scripted import Fault
from evalgate.scripted.script import Failed
from tests.providers.standin import JOB_TOKEN, StandIn

TENANT, CLIENT = "11111111-2222-3333-4444-555555555555", "aaaaaaaa-bbbb-cccc-dddd-eeeeeeeeeeee"
API_KEY, CLIENT_SECRET = "foundry-dummy-0123456789abcdef", "client~dummy-0123456789abcdef"


class Foundry(StandIn):
    premium = 1
    key = API_KEY

    @property
    def place(self):
        return {"CLAUDE_CODE_USE_FOUNDRY": "1", "ANTHROPIC_FOUNDRY_BASE_URL": f"{self.secure_url}/anthropic"}

    def github_login(self):
        """What the action's container gets after azure/login, which leaves the Azure CLI's profile."""
        account = {
            "id": "0",
            "isDefault": True,
            "tenantId": TENANT,
            "user": {"name": CLIENT, "type": "servicePrincipal"},
        }
        (self.folder / "azureProfile.json").write_text(json.dumps({"subscriptions": [account]}), "utf-8-sig")
        return azure_login_variables({"AZURE_CONFIG_DIR": str(self.folder)}) | {
            "ACTIONS_ID_TOKEN_REQUEST_URL": f"{self.secure_url}/oidc?api-version=2.0",
            "ACTIONS_ID_TOKEN_REQUEST_TOKEN": JOB_TOKEN,
            "AZURE_AUTHORITY_HOST": self.secure_url,
        }

    renewing_login = github_login

    def key_login(self):
        return {"ANTHROPIC_FOUNDRY_API_KEY": API_KEY}

    def routes(self):
        return [
            web.post("/anthropic/v1/messages{count:(/count_tokens)?}", self._handle),
            web.get("/oidc", self.job_oidc),
            web.get(f"/{TENANT}/v2.0/.well-known/openid-configuration", self._describe),
            web.post(f"/{TENANT}/oauth2/v2.0/token", self._grant),
        ]

    async def _describe(self, http):
        base = f"{self.secure_url}/{TENANT}"
        endpoints = {f"{name}_endpoint": f"{base}/oauth2/v2.0/{name}" for name in ("authorization", "token")}
        return web.json_response({"issuer": f"{base}/v2.0", **endpoints})

    async def _grant(self, http):
        form = await http.post()
        federated = self.valid.get(form.get("client_assertion")) == "oidc:api://AzureADTokenExchange"
        asked = (form["grant_type"], form["client_id"], form["scope"])
        wanted = ("client_credentials", CLIENT, "https://cognitiveservices.azure.com/.default")
        if asked != wanted or not (federated or form.get("client_secret") == CLIENT_SECRET):
            description = f"AADSTS700213: No matching federated identity record for {form.get('client_assertion')}"
            return web.json_response({"error": "invalid_client", "error_description": description}, status=401)
        token = {"token_type": "Bearer", "access_token": self.issue("foundry"), "expires_in": self.token_seconds}
        return web.json_response(token)

    async def _respond(self, http, request):
        if not (self.bears(http, "foundry") or API_KEY in (http.headers.get("x-api-key"), http.headers.get("api-key"))):
            raise Failed(Fault(401, message=f"Access denied: {http.headers.get('authorization')}"))
        return await super()._respond(http, request)
