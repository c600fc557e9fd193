"""Reads the variables that name a provider and its certificates, as Claude Code reads them."""

import re
import ssl
from collections.abc import Mapping
from urllib.parse import urlsplit

from evalgate.errors import UserError
from evalgate.proxies import is_http_url

_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+)[ \t]*:([ -~\t]*)", re.ASCII)
# A header such as X-Team holds an ordinary word, which must not be blanked out of traces.
_CREDENTIAL_HEADER = re.compile(r"auth|cookie|credential|jwt|key|password|secret|signature|token")


def given(environ: Mapping[str, str], *variables: str) -> str | None:
    """The first of them that is set."""
    return next((name for name in variables if environ.get(name, "").strip()), None)


def is_on(environ: Mapping[str, str], variable: str) -> bool:
    return environ.get(variable, "").strip().lower() in ("1", "true", "yes", "on")


def base_url(environ: Mapping[str, str], variable: str) -> str | None:
    if not given(environ, variable):
        return None
    url = environ[variable].strip()
    if not is_http_url(url) or re.search(r"[\s?#]", url) or "@" in urlsplit(url).netloc:
        raise UserError(
            f"{variable} is not a usable address. Give one like https://gateway.example.com, with no login or query."
        )
    return url.rstrip("/")


def host_label(environ: Mapping[str, str], variable: str, example: str) -> str:
    """A value that becomes part of the host that gets the credential."""
    value = environ[variable].strip().lower()
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]*", value):
        raise UserError(f"{variable} must be a name alone, such as {example}.")
    return value


def header_value(environ: Mapping[str, str], variable: str) -> str:
    value = environ[variable].strip()
    if not (value.isascii() and value.isprintable()):
        raise UserError(f"{variable} holds a line break or another character that no credential has. Copy it again.")
    return value


def bearer(token: str) -> dict[str, str]:
    return {"authorization": f"Bearer {token}"}


def custom_headers(environ: Mapping[str, str]) -> dict[str, str]:
    headers = {}
    for line in filter(None, map(str.strip, environ.get("ANTHROPIC_CUSTOM_HEADERS", "").splitlines())):
        if not (match := _HEADER.fullmatch(line)):
            raise UserError("ANTHROPIC_CUSTOM_HEADERS must have one `Name: value` on each line, in ASCII.")
        headers[match[1].lower()] = match[2].strip()
    # Claude Code's own list wins there too. A subscription token is refused without it.
    headers.pop("anthropic-beta", None)
    return headers


def secrets_among(headers: Mapping[str, str]) -> tuple[str, ...]:
    """Without a scheme such as "Bearer"."""
    return tuple(value.split()[-1] for name, value in headers.items() if value and _CREDENTIAL_HEADER.search(name))


def tls_context(environ: Mapping[str, str]) -> ssl.SSLContext:
    context = ssl.create_default_context()
    # Python 3.13 turns this on. Many company CAs fail it, though Claude Code accepts them.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    try:
        if extra := environ.get(variable := "NODE_EXTRA_CA_CERTS"):
            context.load_verify_locations(extra)
        if certificate := environ.get(variable := "CLAUDE_CODE_CLIENT_CERT"):
            key, passphrase = environ.get("CLAUDE_CODE_CLIENT_KEY"), environ.get("CLAUDE_CODE_CLIENT_KEY_PASSPHRASE")
            context.load_cert_chain(certificate, key or None, passphrase or "")
    except OSError as error:
        also = ", with its key in CLAUDE_CODE_CLIENT_KEY and any passphrase in CLAUDE_CODE_CLIENT_KEY_PASSPHRASE"
        raise UserError(
            f"{variable} cannot be loaded ({error.strerror}). "
            f"Give the path of a PEM file{also if variable == 'CLAUDE_CODE_CLIENT_CERT' else ''}."
        ) from error
    return context
