"""A local stand-in for the part of GitHub's API that evalgate calls."""

import io
import itertools
import json
import re
import threading
import zipfile
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

REPOSITORY = "acme/plugins"
REPOSITORY_ID = 1
TOKEN = "ghs_dummy0token0for0the0stand0in"
ACTIONS_BOT = "github-actions[bot]"
FORBIDDEN = (403, {"message": "Resource not accessible by integration"})


@dataclass
class Fault:
    """Answers the next requests of one method. With `after`, each takes effect first and only its answer is lost."""

    method: str
    status: int
    message: str = "A fault."
    headers: dict = field(default_factory=dict)
    times: int = 1
    after: bool = False


class GitHub:
    def __init__(self, description, prefix=""):
        self.description, self.prefix = description, prefix
        self.login = ACTIONS_BOT
        self.may_write = self.may_read_actions = self.may_read_pulls = True
        self.comments, self.artifacts, self.faults = [], [], []
        # Number -> the head's label and its commits, oldest first.
        self.pulls = {}
        # Closed pull requests as the API lists them, the commit of each ref, and the event of each workflow run.
        self.closed, self.refs, self.events = [], {}, {}
        self.requests, self.violations = [], []
        self._archives = {}
        self._ids = itertools.count(100)

    def __enter__(self):
        self._servers = [_serve(self._handle), _serve(self._handle_blob)]
        self.origin, self._blobs = (f"http://127.0.0.1:{server.server_port}" for server in self._servers)
        self.url = self.origin + self.prefix
        return self

    def __exit__(self, *_):
        for server in self._servers:
            server.shutdown()
            server.server_close()
        assert self.violations == []

    def add_comment(self, body, login, number=7):
        identity = next(self._ids)
        user = {"login": login, "type": "Bot" if login.endswith("[bot]") else "User"}
        address = f"https://github.com/{REPOSITORY}/pull/{number}#issuecomment-{identity}"
        self.comments.append(
            {"id": identity, "body": body, "user": user, "html_url": address, "issue_url": f"{number}"}
        )
        return self.comments[-1]

    def close(self, number, head, merge_commit=None):
        """With a commit, the pull request is merged."""
        merged = {"merged_at": merge_commit and "2027-01-01T00:00:00Z", "merge_commit_sha": merge_commit}
        self.closed.append({"number": number, "head": {"sha": head}, "base": {"ref": "main"}, **merged})
        self.refs[f"refs/pull/{number}/head"] = head

    def add_artifact(self, name, files, *, run, branch="main", commit, head_repository=REPOSITORY_ID, **facts):
        self.events[run] = facts.pop("event", "push")
        archive, identity = io.BytesIO(), next(self._ids)
        with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as zipped:
            for path, content in files.items():
                zipped.writestr(path, content)
        self._archives[identity] = archive.getvalue()
        origin = {"repository_id": REPOSITORY_ID, "head_repository_id": head_repository}
        self.artifacts.append(
            {
                "id": identity,
                "name": name,
                "size_in_bytes": archive.tell(),
                "expired": False,
                "created_at": "2027-01-01T00:00:00Z",
                "workflow_run": {"id": run, "head_branch": branch, "head_sha": commit, **origin},
                **facts,
            }
        )

    def calls(self, method):
        return [path for verb, path in self.requests if verb == method]

    def _handle(self, method, url, headers, body):
        self.requests.append((method, url.path))
        if headers["Authorization"] not in (f"Bearer {TOKEN}", f"token {TOKEN}"):
            return 401, {"message": "Bad credentials"}
        if url.path == self.prefix.removesuffix("/v3") + "/graphql":
            return 200, {"data": {"viewer": {"login": self.login}}}
        if not url.path.startswith(self.prefix + "/"):
            self.violations.append(f"{url.path} lacks the prefix")
        path, query = url.path.removeprefix(self.prefix), dict(parse_qsl(url.query))
        fault = next((fault for fault in self.faults if fault.method == method and fault.times), None)
        answer = self._route(method, path, query, body) if not fault or fault.after else None
        if fault:
            fault.times -= 1
            answer = (fault.status, {"message": fault.message}, fault.headers)
        if self.description:
            problems = self.description.problems(method, path, query, body, *answer[:2])
            self.violations += [f"{method} {path}: {problem}" for problem in problems]
        return answer

    def _handle_blob(self, _method, url, headers, _body):
        if headers["Authorization"]:
            self.violations.append("the token was sent to the storage service")
        return 200, self._archives[int(url.path[1:])], {"Content-Type": "application/zip"}

    def _route(self, method, path, query, body):
        if path == "/user":
            return FORBIDDEN if self.login.endswith("[bot]") else (200, {"login": self.login})
        if (method != "GET" and not self.may_write) or ("/actions/" in path and not self.may_read_actions):
            return FORBIDDEN
        if path.endswith("/pulls") and not self.may_read_pulls:
            return FORBIDDEN
        if len((body or {}).get("body", "")) > 65_536:
            return 422, {"message": "Body is too long (maximum is 65536 characters)"}
        routes = {
            r"GET /issues/(\d+)/comments": lambda n: (
                200,
                _page([c for c in self.comments if c["issue_url"] == n], query),
            ),
            r"POST /issues/(\d+)/comments": lambda n: (201, self.add_comment(body["body"], self.login, n)),
            r"PATCH /issues/comments/(\d+)": lambda n: self._comment(n).update(body) or (200, self._comment(n)),
            r"DELETE /issues/comments/(\d+)": lambda n: (204, self.comments.remove(self._comment(n))),
            r"GET /pulls/(\d+)": lambda n: (200, self._pull(int(n))),
            r"GET /pulls": lambda: (200, self._list_pulls(query)),
            r"GET /git/matching-refs/(.+)": lambda start: (
                200,
                [{"ref": ref, "object": {"sha": sha}} for ref, sha in self.refs.items() if ref[5:].startswith(start)],
            ),
            r"GET /actions/runs/(\d+)": lambda n: (200, {"id": int(n), "event": self.events[int(n)]}),
            r"GET /compare/(\w+)\.\.\.(\w+)": self._compare,
            r"GET /actions/artifacts": lambda: self._list_artifacts(query),
            r"GET /actions/artifacts/(\d+)/zip": lambda n: (302, None, {"Location": f"{self._blobs}/{n}"}),
        }
        for pattern, answer in routes.items():
            if match := re.fullmatch(pattern, f"{method} {unquote(path).removeprefix(f'/repos/{REPOSITORY}')}"):
                return answer(*match.groups())
        return 404, {"message": "Not Found"}

    def _comment(self, identity):
        return next(comment for comment in self.comments if comment["id"] == int(identity))

    def _pull(self, number):
        return {"number": number, "head": {"sha": self.pulls[number][1][-1]}, "base": {"ref": "main"}}

    def _list_pulls(self, query):
        if query["state"] == "closed":
            return [pull for pull in self.closed if pull["base"]["ref"] == query["base"]]
        return [self._pull(number) for number in self.pulls if self.pulls[number][0] == query["head"]]

    def _compare(self, base, head):
        for _, commits in self.pulls.values():
            if base in commits and head in commits:
                return 200, {"status": "ahead" if commits.index(head) > commits.index(base) else "behind"}
        return 200, {"status": "diverged"}

    def _list_artifacts(self, query):
        named = [artifact for artifact in reversed(self.artifacts) if artifact["name"] == query["name"]]
        return 200, {"total_count": len(named), "artifacts": _page(named, query)}


def _page(items, query):
    size, number = min(int(query.get("per_page", 30)), 100), int(query.get("page", 1))
    return items[(number - 1) * size : number * size]


def _serve(handle):
    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            sent = self.rfile.read(int(self.headers["Content-Length"] or 0))
            status, answer, *more = handle(self.command, urlsplit(self.path), self.headers, json.loads(sent or "null"))
            content = answer if isinstance(answer, bytes) else b"" if answer is None else json.dumps(answer).encode()
            self.send_response(status)
            for name, value in {
                "Content-Type": "application/json",
                "Content-Length": len(content),
                **dict(*more),
            }.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PATCH = do_DELETE = respond  # noqa: N815

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    return server
