"""Single requests with no run around them, and Claude Code with no gateway before it."""

import asyncio
import os
import subprocess
from contextlib import aclosing, asynccontextmanager

import orjson
import pytest

from evalgate.gateway.attempt import Upstream
from evalgate.providers.registry import choose_provider
from evalgate.sandbox.claude import find_claude

CLOUDS = ("bedrock", "vertex", "foundry")
VERTEX_MODELS = "/projects/evalgate/locations/global/publishers/anthropic/models"
_MESSAGES = ("/v1/messages", {"model": "claude-sonnet-5"})
_REQUESTS = {
    "anthropic": _MESSAGES,
    "bedrock": ("/model/eu.anthropic.claude-sonnet-4-5-v1:0/invoke", {"anthropic_version": "bedrock-2023-05-31"}),
    "vertex": (f"{VERTEX_MODELS}/claude-sonnet-5:rawPredict", {"anthropic_version": "vertex-2023-10-16"}),
    "foundry": _MESSAGES,
}


def on(*providers):
    return pytest.mark.parametrize("api", providers, indirect=True)


@asynccontextmanager
async def asking(environ):
    """Yields a function that sends one request upstream and returns its status and text."""
    provider = choose_provider(environ)
    usual_target, fields = _REQUESTS[provider.name]
    body = orjson.dumps({"max_tokens": 10, "messages": [{"role": "user", "content": "Hi"}], **fields})
    async with aclosing(Upstream(provider, environ)) as upstream:

        async def ask(target=usual_target, headers=None):
            async with upstream.post(target, {"content-type": "application/json", **(headers or {})}, body) as response:
                return response.status, await response.text()

        yield ask


def ask_once(environ, **request):
    async def once():
        async with asking(environ) as ask:
            return await ask(**request)

    return asyncio.run(once())


def sent_directly(api, variables):
    """The request that Claude Code sends by itself."""
    (home := api.folder / "direct").mkdir()
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    argv = [find_claude(None), "-p", "--model=claude-sonnet-5", "--output-format=stream-json", "--verbose"]
    argv += ["--tools=Agent,Glob,Grep,Read,Skill,TaskStop,ToolSearch", "--permission-mode=dontAsk"]
    api.reset()
    subprocess.run(
        argv, env=environment | api.fence | variables, cwd=home, input=b"Hi", check=True, capture_output=True
    )
    return next(request for request in api.requests if request.is_agent)


def trace_of(result):
    (trace,) = result.folder.rglob("*.jsonl")
    return trace.read_text()


def envelope(request):
    """All of a request but what differs between any two sessions: their ids and patience, and the prompt's paths."""
    own = ("accept-encoding", "connection", "content-length", "x-claude-code-session-id", "x-stainless-timeout")
    headers = {name.lower(): value for name, value in request.headers.items() if name.lower() not in own}
    body = {name: value for name, value in request.body.items() if name not in ("messages", "metadata", "system")}
    markers = [block.get("cache_control") for block in request.body["system"]]
    return {"path": request.path, "query": request.query, "headers": headers, "body": body, "markers": markers}
