"""The HTTP client towards the provider, with the proxy and certificate settings that Claude Code honours."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import aiohttp
from yarl import URL

from evalgate.errors import UserError
from evalgate.gateway.faults import Outage, Transient
from evalgate.gateway.providers.base import Provider
from evalgate.gateway.providers.tls import tls_context
from evalgate.gateway.providers.variables import secrets_among
from evalgate.proxies import proxy_for
from evalgate.secrets import Secrets, credentials_in

_CREDENTIALS = {"api-key", "authorization", "cookie", "proxy-authorization", "set-cookie", "x-api-key"}
_OF_THE_CONNECTION = {"connection", "date", "expect", "host", "keep-alive", "server", "te", "trailer", "upgrade"}
_OF_THE_BYTES = {"accept-encoding", "content-encoding", "content-length", "transfer-encoding"}
_NOT_FORWARDED = _CREDENTIALS | _OF_THE_CONNECTION | _OF_THE_BYTES


def forwardable(headers: Mapping[str, str]) -> dict[str, str]:
    return {name.lower(): value for name, value in headers.items() if name.lower() not in _NOT_FORWARDED}


class _RedactingResponse(aiohttp.ClientResponse):
    """An error may quote the request, as AWS's does for a bad signature. Tokens got at run time are known only here."""

    async def text(self, encoding: str | None = None, errors: str = "strict") -> str:
        sent = secrets_among({name.lower(): value for name, value in self.request_info.headers.items()})
        return Secrets(credentials_in({}, sent)).redact(await super().text(encoding, errors))


class Upstream:
    """Sends signed requests to the provider."""

    def __init__(self, provider: Provider, environ: Mapping[str, str]) -> None:
        self._provider = provider
        self._environ = environ
        # A faulty proxy setting should stop the suite before any run starts.
        proxy_for(provider.base_url, environ)
        tls = tls_context(environ) if provider.base_url.startswith("https:") else True
        self._client = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=tls),
            timeout=aiohttp.ClientTimeout(sock_connect=15),
            cookie_jar=aiohttp.DummyCookieJar(),
            response_class=_RedactingResponse,
        )

    @asynccontextmanager
    async def post(self, target: str, headers: Mapping[str, str], body: bytes) -> AsyncIterator[aiohttp.ClientResponse]:
        """Raises Transient for whatever the connection does, also while the reply is being read."""
        url = self._provider.url(target)
        proxy = proxy_for(url, self._environ)
        signed = await self._provider.authorize(url, headers, body)
        try:
            async with self._client.post(
                URL(url, encoded=True), headers=signed, data=body, proxy=proxy, allow_redirects=False
            ) as response:
                yield response
        except aiohttp.ClientConnectorCertificateError as error:
            raise UserError(
                f"The certificate of {error.host} is not trusted ({error.certificate_error}). "
                "Name your company's CA file in NODE_EXTRA_CA_CERTS."
            ) from error
        except aiohttp.ClientHttpProxyError as error:
            # Its text would show the proxy's address with any login in it.
            if error.status == 407:
                raise UserError("The proxy wants a login (HTTP 407). Check the one in HTTPS_PROXY.") from error
            if error.status == 403:
                message = (
                    f"The proxy forbids connections to {URL(url).host} (HTTP 403). Allow it there, or in NO_PROXY."
                )
                raise Outage("provider_error", message) from error
            raise Transient(f"the proxy answered HTTP {error.status}") from error
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Transient(f"the connection failed: {str(error) or type(error).__name__}") from error

    async def aclose(self) -> None:
        await self._client.close()
