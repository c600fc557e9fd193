"""Which of the job's variables, and of the files that they name, the action's container gets."""

import json
import os
import shutil
import ssl
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from evalgate.action.inputs import INPUTS_VARIABLE, START_VARIABLE
from evalgate.action.invocation import (
    AGAINST_VARIABLE,
    ARTIFACT_URL_VARIABLE,
    BASE_COMMIT_VARIABLE,
    CLAUDE_VARIABLE,
    FOLDER_VARIABLE,
)
from evalgate.config import MODEL_VARIABLES
from evalgate.providers.registry import CLOUDS, registrations, switch_variable

_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
PROXY_VARIABLES = (*_PROXIES, *(name.lower() for name in _PROXIES))


_GITHUB_CONTEXT = ("ACTOR", "API_URL", "EVENT_NAME", "REF", "REPOSITORY", "RUN_ID", "SERVER_URL", "SHA", "WORKSPACE")
# Those of the providers are in their registry. As there, a name that ends with "_" stands for all that start with it.
_VARIABLES = (
    *("CLAUDE_CODE_CLIENT_", "CLAUDE_CODE_SKIP_", "CLAUDE_CODE_USE_", "EVAL_", "CI", "GITHUB_ACTIONS", "RUNNER_TEMP"),
    *(f"GITHUB_{name}" for name in _GITHUB_CONTEXT),
    *(INPUTS_VARIABLE, FOLDER_VARIABLE, CLAUDE_VARIABLE, ARTIFACT_URL_VARIABLE, START_VARIABLE),
    *(AGAINST_VARIABLE, BASE_COMMIT_VARIABLE),
    *PROXY_VARIABLES,
)
_OIDC_VARIABLES = "ACTIONS_ID_TOKEN_REQUEST_"
_FILES_TO_READ = (
    *("CLAUDE_CODE_CLIENT_CERT", "CLAUDE_CODE_CLIENT_KEY", "CURL_CA_BUNDLE", "GITHUB_EVENT_PATH"),
    *("NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "SSL_CERT_DIR", "SSL_CERT_FILE"),
)
_FILES_TO_APPEND = ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")


def container_variables(environ: Mapping[str, str], files: "SharedFiles") -> dict[str, str]:
    """The container's variables. Those that name a file name it where the container finds it."""
    # A self-hosted runner often trusts its company's CA through the system's bundle alone.
    environ = {"SSL_CERT_FILE": ssl.get_default_verify_paths().cafile or "", **environ}
    if environ.get("CLAUDE_CODE_USE_FOUNDRY"):
        environ = {**azure_login_variables(environ), **environ}
    passed, to_read = list(_VARIABLES), list(_FILES_TO_READ)
    for provider in registrations():
        passed += [*provider.credentials, *provider.variables]
        to_read += provider.files
    if any(cloud.uses_oidc and environ.get(switch_variable(name)) for name, cloud in CLOUDS.items()):
        passed.append(_OIDC_VARIABLES)
    prefixes = tuple(name for name in passed if name.endswith("_"))
    variables = {
        name: value
        for name, value in environ.items()
        if name in passed or name.startswith(prefixes) or MODEL_VARIABLES.fullmatch(name)
    }
    workspace = Path(environ["GITHUB_WORKSPACE"])
    for name in filter(environ.get, to_read):
        paths = environ[name].split(os.pathsep) if name == "SSL_CERT_DIR" else [environ[name]]
        variables[name] = os.pathsep.join(str(files.to_read(workspace / path)) for path in paths if path)
    for name in filter(environ.get, _FILES_TO_APPEND):
        variables[name] = str(files.to_append(workspace / environ[name]))
    return variables


def azure_login_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """AZURE_CLIENT_ID and AZURE_TENANT_ID, which azure/login does not export. Its profile holds no secret."""
    folder = Path(environ.get("AZURE_CONFIG_DIR") or Path(environ.get("HOME", ""), ".azure"))
    with suppress(OSError, ValueError, KeyError, TypeError):
        for account in json.loads((folder / "azureProfile.json").read_bytes())["subscriptions"]:
            if account["isDefault"] and account["user"]["type"] == "servicePrincipal":
                return {"AZURE_CLIENT_ID": account["user"]["name"], "AZURE_TENANT_ID": account["tenantId"]}
    return {}


class SharedFiles:
    """Copies of the runner's files in a folder that the container sees. An engine in a sidecar cannot mount others."""

    def __init__(self, folder: Path, shared: Sequence[Path]) -> None:
        self._folder, self._shared = folder, shared
        # Each maps a path on the runner to the container's copy.
        self._read: dict[Path, Path] = {}
        self._written: dict[Path, Path] = {}

    def to_read(self, path: Path) -> Path:
        """Where the container finds this file or folder."""
        if shared := self._if_shared(path):
            return shared
        if not path.exists():
            return path
        _copy(path, copy := self._read.setdefault(path, self._place(path)))
        return copy

    def to_append(self, path: Path) -> Path:
        """Where the container writes what is to be added to this file."""
        return self._if_shared(path) or self._written.setdefault(path, self._place(path))

    def refresh(self) -> None:
        """Kubernetes replaces a pod's identity tokens while a job runs."""
        for path, copy in self._read.items():
            if path.is_file():
                _copy(path, copy)

    def copy_back(self) -> None:
        for path, copy in self._written.items():
            if copy.exists():
                with path.open("ab") as file:
                    file.write(copy.read_bytes())

    def _if_shared(self, path: Path) -> Path | None:
        real = path.resolve()
        roots = (root for root in self._shared if real.is_relative_to(root.resolve()))
        return next((root / real.relative_to(root.resolve()) for root in roots), None)

    def _place(self, path: Path) -> Path:
        return self._folder / f"{len(self._read) + len(self._written)}-{path.name}"


@contextmanager
def sharing_files(parent: Path, shared: Sequence[Path]) -> Iterator[SharedFiles]:
    """The copies may hold credentials, so only the runner's user can reach them, and only within this block."""
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        files = SharedFiles(Path(folder), shared)
        yield files
        files.copy_back()


def _copy(source: Path, copy: Path) -> None:
    """Follows links, as a folder of certificates is made of. What cannot be read is named by whoever needs it."""
    with suppress(OSError):
        if source.is_dir():
            copy.mkdir(exist_ok=True)
            for file in filter(os.path.isfile, source.iterdir()):
                _copy(file, copy / file.name)
        else:
            # The container may be reading the copy, so it is replaced at once.
            shutil.copyfile(source, copy.with_name(f".{copy.name}.new")).replace(copy)
