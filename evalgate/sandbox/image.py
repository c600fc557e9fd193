"""The image that runs start from: ours or the user's, with any Dockerfile lines of theirs on top."""

import io
import re
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

import certifi
import docker

from evalgate.digests import digest
from evalgate.errors import UserError
from evalgate.proxies import certificates_in, company_certificates, proxy_for
from evalgate.sandbox.base import SandboxUnavailable
from evalgate.sandbox.engine import ENGINE_ERRORS, Engine, reason
from evalgate.sandbox.recipe import DOCKERFILE, default_tag, extended_tag, read_fragment

_TRUST_CERTIFICATES = """ARG EXTRA_CA_CERTS
RUN if command -v update-ca-certificates; then mkdir -p /usr/local/share/ca-certificates \\
    && echo "$EXTRA_CA_CERTS" >/usr/local/share/ca-certificates/extra.crt && update-ca-certificates; fi
"""
_LOGIN = re.compile(r"(?<=://)[^/\s]+@")
_NETWORK_ADVICE = (
    "Check the network. Behind a proxy, set HTTP_PROXY and HTTPS_PROXY, and NODE_EXTRA_CA_CERTS for its CA."
)


class Image:
    """An image, known by its recipe. The proxy and certificates that it is built with are no part of its identity."""

    def __init__(
        self,
        engine: Engine,
        own: str | None,
        fragment: Path | None,
        environ: Mapping[str, str],
        say: Callable[[str], None],
    ) -> None:
        self._engine = engine
        self._environ = environ
        self._say = say
        self._fragment = read_fragment(fragment) if fragment else ""
        self._own = own
        # The image without the user's Dockerfile lines.
        self.base = own or default_tag()
        # A tag can move, so an image of the user's is known by its content.
        self.base_identity = self._own_id(own) if own else self.base
        self.identity = digest(self.base_identity, self._fragment)
        self.tag = extended_tag(self.base_identity, self._fragment) if self._fragment else self.base

    @cached_property
    def architecture(self) -> str:
        """Known once it is built. It may differ from the engine's, which then emulates it."""
        return str(self._engine.api.inspect_image(self.base)["Architecture"])

    def build_if_missing(self) -> None:
        if not self._own and not self._exists(self.base):
            self._build(DOCKERFILE.read_bytes(), self.base, target="sandbox")
        if not self._exists(self.tag):
            # The base may have been built on another network, or by someone else.
            trust = _TRUST_CERTIFICATES if self._certificates() else ""
            self._build(f"FROM {self.base}\nUSER root\n{trust}{self._fragment}\n".encode(), self.tag)

    def _exists(self, tag: str) -> bool:
        try:
            self._engine.api.inspect_image(tag)
        except docker.errors.NotFound:
            return False
        return True

    def _own_id(self, name: str) -> str:
        try:
            if not self._exists(name):
                self._say(f"Pulling {name}.")
                self._engine.api.pull(name)
            return str(self._engine.api.inspect_image(name)["Id"])
        except ENGINE_ERRORS as error:
            raise UserError(
                f"--image: {name} cannot be had ({reason(error)}). Check the name, or pull it first."
            ) from error

    def _certificates(self) -> str:
        return company_certificates(self._environ, public=certificates_in(Path(certifi.where())))

    def _build(self, recipe: bytes, tag: str, target: str | None = None) -> None:
        self._say(f"Building the image {tag}, once.")
        # Engines keep the proxy arguments out of an image and its history.
        arguments = _proxy_arguments(self._environ, on_this_machine=self._engine.shares_kernel)
        if certificates := self._certificates():
            arguments["EXTRA_CA_CERTS"] = certificates
        steps = self._engine.api.build(
            fileobj=io.BytesIO(recipe),
            tag=tag,
            target=target,
            buildargs=arguments,
            network_mode="host",
            forcerm=True,
            decode=True,
        )
        printed = ""
        for step in steps:
            printed = (printed + step.get("stream", ""))[-20_000:]
            if "error" in step:
                cause, printed = (_LOGIN.sub("[redacted]@", text) for text in (step["error"], printed))
                advice = _NETWORK_ADVICE if target else "Fix the --dockerfile lines."
                raise SandboxUnavailable(f"The image did not build: {cause}\n{printed[-1000:]}\n{advice}")


def _proxy_arguments(environ: Mapping[str, str], *, on_this_machine: bool) -> dict[str, str]:
    arguments = {}
    for scheme in ("http", "https"):
        proxy = proxy_for(f"{scheme}://any.invalid", environ)
        # In a VM, this machine's loopback is out of reach. Docker Desktop and Colima have proxy settings for that.
        if proxy and (on_this_machine or urlsplit(proxy).hostname not in ("localhost", "127.0.0.1", "::1")):
            arguments[f"{scheme}_proxy"] = proxy
    if arguments and (exempt := environ.get("no_proxy") or environ.get("NO_PROXY")):
        arguments["no_proxy"] = exempt
    # apt reads only the lower-case names, and some tools only the others.
    return arguments | {name.upper(): value for name, value in arguments.items()}
