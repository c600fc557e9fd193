"""What Bedrock, Vertex AI and Foundry share: a fixed key, or else an identity whose tokens a library renews."""

import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from evalgate.errors import UserError
from evalgate.providers import variables
from evalgate.providers.base import Provider
from evalgate.providers.faults import Outage, Transient
from evalgate.providers.registry import switch_variable
from evalgate.secrets import REDACTED, Secrets, credentials_in
from evalgate.tasks import in_thread
from evalgate.text import one_line

if TYPE_CHECKING:
    import requests

T = TypeVar("T")
# The variable that holds a fixed credential, and the headers that carry it.
Key = tuple[str, dict[str, str]]

# These choose dearer service tiers, another payer or another operation. Only the operator may set them.
_OPERATOR_HEADERS = ("x-amz", "x-goog-", "x-http-method", "x-method-", "x-ms-", "x-vertex-")
_JWT = re.compile(r"eyJ[\w-]+\.[\w-]+\.[\w-]*")


class Identity(ABC):
    """A login with a cloud's own library. Its methods block, and are called one at a time."""

    # The variable or file that names it. None leaves the library to look around the machine.
    source: str | None
    # What it is called then, and what to do if the library finds nothing.
    fallback: str
    advice: str

    @abstractmethod
    def find(self) -> None:
        """Raises if there is none."""

    @abstractmethod
    def sign(self, url: str, headers: Mapping[str, str], body: bytes) -> dict[str, str]:
        """The headers to add."""

    @abstractmethod
    def is_transient(self, error: Exception) -> bool:
        """Whether the token service may answer if it is asked again."""


class Cloud(Provider):
    """A provider that a CLAUDE_CODE_USE_* variable chooses.

    A subclass is made with its name in the registry and the environment. It sets `base_url`, and passes on a fixed
    key if the environment has one, and the identity to use otherwise.
    """

    def __init__(self, name: str, environ: Mapping[str, str], key: Key | None, identity: Identity) -> None:
        self.name = name
        self._skip_auth = f"CLAUDE_CODE_SKIP_{name.upper()}_AUTH"
        self.behind_gateway = variables.is_on(environ, self._skip_auth)
        if self.behind_gateway and not key:
            key = bearer_key(environ, "ANTHROPIC_AUTH_TOKEN") or (self._skip_auth, {})
        self._identity = None if key else identity
        self.credential = f"{key[0] if key else identity.source or identity.fallback} ({self.name})"
        self._headers = (key[1] if key else {}) | variables.custom_headers(environ)
        self.secrets = variables.secrets_among(self._headers)
        self._environ = environ
        self._identity_lock = threading.Lock()

    async def check(self, judge_model: str | None) -> None:
        # A named identity waits for the first live request, so that a fully recorded run loads no cloud library.
        if self._identity and not self._identity.source:
            try:
                await self._call_in_thread(self._identity.find)
            except Exception as error:
                raise UserError(
                    f"There is no credential for {self.name}. {self._identity.advice} ({self._reason(error)})"
                ) from error

    def claude_environment(self, url: str) -> dict[str, str]:
        return {
            switch_variable(self.name): "1",
            self._skip_auth: "1",
            f"ANTHROPIC_{self.name.upper()}_BASE_URL": url,
        }

    async def authorize(self, url: str, headers: Mapping[str, str], body: bytes) -> dict[str, str]:
        sent = {
            name: value for name, value in headers.items() if not name.startswith(_OPERATOR_HEADERS)
        } | self._headers
        if not (identity := self._identity):
            return sent
        try:
            return sent | await self._call_in_thread(lambda: identity.sign(url, sent, body))
        except Exception as error:
            if identity.is_transient(error):
                raise Transient(f"no token could be had: {self._reason(error)}") from error
            raise Outage(
                "auth_failed",
                f"Authentication failed: {self.credential} gave no token ({self._reason(error)}). {identity.advice}",
            ) from error

    async def _call_in_thread(self, call: Callable[[], T]) -> T:
        def locked() -> T:
            with self._identity_lock:
                return call()

        return await in_thread(locked)

    def _reason(self, error: Exception) -> str:
        """A token service may quote the assertion that it refused."""
        secrets = Secrets(credentials_in(self._environ, self.secrets))
        return one_line(_JWT.sub(REDACTED, secrets.redact(str(error) or type(error).__name__)), 400)


def bearer_key(environ: Mapping[str, str], variable: str) -> Key | None:
    if not variables.given(environ, variable):
        return None
    return variable, variables.bearer(variables.header_value(environ, variable))


def require_together(environ: Mapping[str, str], *names: str) -> None:
    """The libraries silently ignore an incomplete login, and then use another."""
    missing = [name for name in names if not variables.given(environ, name)]
    if missing and (present := variables.given(environ, *names)):
        raise UserError(
            f"{present} is set without {' and '.join(missing)}. Set {' and '.join(names)}, or none of them."
        )


def token_session(environ: Mapping[str, str]) -> "requests.Session":
    """For Google's and Microsoft's libraries. It reads the proxy variables by itself."""
    import requests.adapters

    context = variables.tls_context(environ)

    class Adapter(requests.adapters.HTTPAdapter):
        def build_connection_pool_key_attributes(self, *arguments: Any, **options: Any) -> Any:
            host, pool = super().build_connection_pool_key_attributes(*arguments, **options)
            return host, {**pool, "ssl_context": context}

    session = requests.Session()
    session.mount("https://", Adapter())
    return session


def is_unreachable(error: BaseException | None) -> bool:
    """Whether a library's error was caused by a `token_session` that could not connect."""
    from requests import exceptions

    while error and not isinstance(error, exceptions.RequestException):
        error = error.__cause__ or error.__context__
    failed = isinstance(error, exceptions.ConnectionError | exceptions.Timeout)
    return failed and not isinstance(error, exceptions.SSLError)
