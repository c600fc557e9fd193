"""The one comment that a suite keeps on a pull request."""

import re
from dataclasses import dataclass
from typing import Any

from evalgate.github.client import Api, CallFailed, is_refusal, with_retries

PERMISSION = "pull-requests: write"

_ACTIONS_BOT = "github-actions[bot]"
_MARKER = re.compile(r"<!-- evalgate suite=(?P<key>\S+) commit=(?P<commit>[0-9a-f]*) -->")


@dataclass(frozen=True)
class Comment:
    """What a suite says of one commit of a pull request. `key` tells the suites apart."""

    pull_request: int
    key: str
    # Empty if it is not known.
    commit: str
    text: str

    @property
    def body(self) -> str:
        return f"<!-- evalgate suite={self.key} commit={self.commit} -->\n{self.text}"


def post(api: Api, comment: Comment) -> str:
    """Creates or updates the comment, and says what it did."""

    def attempt() -> str:
        if existing := _own_comments(api, comment):
            return _update(api, existing, comment)
        return f"Posted {api.write('POST', f'/issues/{comment.pull_request}/comments', body=comment.body)['html_url']}"

    return with_retries(attempt, PERMISSION)


def replace_outdated(api: Api, comment: Comment) -> None:
    """Like `post`, but only over a comment on an earlier commit."""

    def attempt() -> None:
        existing = _own_comments(api, comment)
        if existing and all(_marker(listed)["commit"] != comment.commit for listed in existing):
            _update(api, existing, comment)

    with_retries(attempt, PERMISSION)


def _update(api: Api, existing: list[Any], comment: Comment) -> str:
    kept, *duplicates = existing
    if any(_is_newer(api, _marker(other)["commit"], comment) for other in existing):
        return f"Left {kept['html_url']} as it is, since it reports on a newer commit."
    api.write("PATCH", f"/issues/comments/{kept['id']}", body=comment.body)
    # Two first runs that end together each post one.
    for duplicate in duplicates:
        api.write("DELETE", f"/issues/comments/{duplicate['id']}")
    return f"Updated {kept['html_url']}"


def _marker(listed: Any) -> dict[str, str]:
    """Only a marker that opens the comment counts, so that a quote of it does not."""
    match = _MARKER.match(listed.get("body") or "")
    return match.groupdict() if match else {}


def _own_comments(api: Api, comment: Comment) -> list[Any]:
    listing = (listed for page in api.pages(f"/issues/{comment.pull_request}/comments") for listed in page)
    marked = [listed for listed in listing if listed["user"] and _marker(listed).get("key") == comment.key]
    if not marked:
        return []
    login = _login(api, {listed["user"]["login"] for listed in marked})
    return [listed for listed in marked if listed["user"]["login"] == login]


def _login(api: Api, authors: set[str]) -> str:
    """Who the token comments as. Only a person's token may ask the REST API; an app's must ask GraphQL."""
    try:
        return str(api.send("GET", f"{api.url}/user")["login"])
    except CallFailed as error:
        if not is_refusal(error):
            raise
    if not any(author.endswith("[bot]") for author in authors - {_ACTIONS_BOT}):
        return _ACTIONS_BOT
    try:
        answer = api.send("POST", api.url.removesuffix("/v3") + "/graphql", {"query": "{ viewer { login } }"})
    except CallFailed:
        return _ACTIONS_BOT
    return f"{answer['data']['viewer']['login'].removesuffix('[bot]')}[bot]"


def _is_newer(api: Api, posted: str, comment: Comment) -> bool:
    if not posted or not comment.commit or posted == comment.commit:
        return False
    head = api.get(f"/pulls/{comment.pull_request}")["head"]["sha"]
    if head in (posted, comment.commit):
        return bool(head == posted)
    try:
        return bool(api.get(f"/compare/{posted}...{comment.commit}", per_page=1)["status"] != "ahead")
    except CallFailed as error:
        if is_refusal(error):
            return True
        raise
