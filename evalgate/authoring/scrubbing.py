"""Takes secrets and the author's own paths out of what a real session said."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from evalgate.secrets import REDACTED, Secrets, credentials_in

_NAME = r"(?:secret|token|passw(?:or)?d|passphrase|api[_-]?key|(?:access|private|account|secret)[_-]?key)"
# In a variable's name, shorter words are enough, and others may follow them: DB_PASS, SECRET_KEY_BASE.
_VARIABLE = (
    rf"(?:{_NAME.upper()}|_(?:KEY|PASS|PWD|PW|SALT))"
    r"(?!\w{0,60}_(?:FILE|PATH|DIR|URL|ID|NAME)=)(?:_[A-Z\d_]{1,60})?="
)
# In each, the group is the secret.
_SECRETS = [
    re.compile(pattern)
    for pattern in (
        r"\b((?:sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|npm_|pypi-|hf_|AIza|ya29\.)"
        r"(?=[\w-]{0,200}[\dA-Z])[\w-]{16,})",
        r"\b((?:AKIA|ASIA)[A-Z\d]{16})\b",
        r"(?<![\w-])(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,})",
        r"(?s)(-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----.*?(?:-----END [A-Z ]*-----|\Z))",
        r"://[^\s/:@]{0,200}:([^\s/$<{]{1,200})@",
        r"(?i)(?:\bbearer|authorization\W{1,5}(?:basic|token)) +([\w.~+/=-]{12,})",
        r"""(?i)cookie: *([\w.-]{1,100}=[^\s"'\\$<{][^\n"'\\]*)""",
        r"""\bcurl\b[^\n|;]{0,500}? (?:-u ?|--user[ =])["']?[^\s:]{0,200}:([^\s"'$<{][^\s"']*)""",
        r"""\b(?:mysql|mariadb)\w{0,10} (?:[^\n|;]{0,500}? )?-p["']?([^\s"'$<{][^\s"';]*)""",
        r"hooks\.slack\.com/services/([\w/]+)",
        # Not code, such as `token = next_token(x)`: the value is quoted, or a variable's, or has a digit.
        rf"""(?i){_NAME}\\?["']?[ \t]*[:=][ \t]*\\?["']([^\s"'\\$<{{][^\n"'\\]{{5,}})""",
        rf"""{_VARIABLE}([^\s"'\\$<{{(][^\s"'\\]{{3,}})""",
        rf"""{_VARIABLE}\\?["']([^\s"'\\$<{{][^\n"'\\]{{3,}})""",
        rf"(?i){_NAME}(?:[ \t]*[:=][ \t]*| +is +| +)"
        r"""((?=[^\s(\[]{0,200}\d)[^\s"'`\\()\[\]<$,;]{6,200}[\w=!])(?![\w(\[])""",
    )
]
# Anything shorter is removed only where it is named, since it may be an ordinary word elsewhere.
_SHORTEST_REMOVED_EVERYWHERE = 8
_ANY_HOME = r"(?<![\w.~-])(?:/(?:Users|home)/[\w.@-]+|/root|[A-Za-z]:[\\/]+Users[\\/]+[\w.@-]+)"
_HOME_OF_FOLDER = re.compile(r"^(?:/(?:Users|home)|[A-Za-z]:[\\/]Users)[\\/][^\\/]+")
_END_OF_NAME = r"(?![\w-]|\.\w)"


class Scrubber:
    """A secret that is recognised in one place is removed from all the others too."""

    def __init__(self, everything: Any, folder: str, environ: Mapping[str, str]) -> None:
        """`folder` is where the session worked. Paths below it become relative."""
        # Searching is most of the time that a long session takes, and it holds most texts twice.
        matches = {text: [one for each in _SECRETS for one in each.findall(text)] for text in set(_strings(everything))}
        self._without_secrets = {text for text, secrets in matches.items() if not secrets}
        found = {secret for secrets in matches.values() for secret in secrets}
        long = (secret for secret in found if len(secret) >= _SHORTEST_REMOVED_EVERYWHERE)
        self._secrets = Secrets([*credentials_in(environ), *long])
        # Only the session's folder shows where a home's name ends, if it has a space.
        homes = [environ.get("HOME", ""), *_HOME_OF_FOLDER.findall(folder)]
        known = [(folder, "."), *((spelled, "~") for home in homes for spelled in (home, home.replace(" ", "%20")))]
        self._paths = [
            *(_path_rule(path, short) for path, short in dict.fromkeys(known) if path[1:]),
            (re.compile(_ANY_HOME + _END_OF_NAME), "~"),
            # Claude Code names its own folders after the project's path.
            (re.compile(r"(?<=[/\\])(?:[A-Z]-)?-(?:Users|home|root)-[\w.-]+"), "project"),
        ]
        self.secrets_removed = self.paths_removed = 0

    def scrub(self, value: Any) -> Any:
        """Each string of a JSON value."""
        if isinstance(value, dict):
            named = {key: REDACTED for key, item in value.items() if _is_named_secret(key, item)}
            self.secrets_removed += len(named)
            return {self.scrub(key): self.scrub(item) for key, item in (value | named).items()}
        if isinstance(value, list):
            return list(map(self.scrub, value))
        if not isinstance(value, str):
            return value
        text = self._secrets.redact(value)
        for pattern in () if value in self._without_secrets else _SECRETS:
            text = pattern.sub(_without_the_group, text)
        self.secrets_removed += text.count(REDACTED) - value.count(REDACTED)
        for pattern, replacement in self._paths:
            text, times = pattern.subn(replacement, text)
            self.paths_removed += times
        return text


def _path_rule(folder: str, replacement: str) -> tuple[re.Pattern[str], str]:
    return re.compile(r"(?<![\w.~-])" + re.escape(folder.rstrip("/\\")) + _END_OF_NAME), replacement


def _without_the_group(match: re.Match[str]) -> str:
    return match.string[match.start() : match.start(1)] + REDACTED + match.string[match.end(1) : match.end()]


def _is_named_secret(key: str, value: object) -> bool:
    return isinstance(value, str) and bool(re.search(f"(?i){_NAME}$", key))


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _strings(f'{key}: "{item}"' if _is_named_secret(key, item) else item)
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item)
