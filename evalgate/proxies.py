"""The operator's own HTTP proxy, and the certificates that it signs with."""

import re
import urllib.request
from collections.abc import Collection, Mapping
from pathlib import Path
from urllib.parse import urlsplit

from evalgate.errors import UserError

_LONGEST_BUILD_ARGUMENT = 120_000


def proxy_for(url: str, environ: Mapping[str, str]) -> str | None:
    parts = urlsplit(url)
    variable = f"{parts.scheme}_proxy"
    proxy, exempt = ((environ.get(name) or environ.get(name.upper(), "")).strip() for name in (variable, "no_proxy"))
    hosts = [host.removeprefix("*.") for host in exempt.replace(",", " ").split()]
    exemptions = {"no": "*" if "*" in hosts else ",".join(["localhost", "127.0.0.1", "[::1]", *hosts])}
    if not proxy or urllib.request.proxy_bypass_environment(parts.netloc, exemptions):  # type: ignore[attr-defined]
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if not is_http_url(proxy):
        # The value stays out of the message, as it may hold a login.
        raise UserError(
            f"{variable.upper()} is not the address of an HTTP proxy. Give one like http://proxy.example.com:3128, "
            "and percent-encode any login in it."
        )
    return proxy


def is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def company_certificates(environ: Mapping[str, str], public: Collection[str] = ()) -> str:
    """As PEM, for an image's build. The file is often a whole bundle, which is too long for a build argument."""
    path = Path(environ.get("NODE_EXTRA_CA_CERTS", ""))
    own = [certificate for certificate in certificates_in(path) if certificate not in public] if path.is_file() else []
    # A company's certificates are added at the end of a bundle.
    while sum(map(len, own)) > _LONGEST_BUILD_ARGUMENT:
        del own[0]
    return "".join(own)


def certificates_in(path: Path) -> list[str]:
    bodies = re.findall(r"-----BEGIN CERTIFICATE-----([^-]+)-----END", path.read_text(errors="replace"))
    lines = ("\n".join(re.findall(".{1,64}", "".join(body.split()))) for body in bodies)
    return [f"-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n" for body in lines]
