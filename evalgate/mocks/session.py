"""The mocked MCP servers of one run. They need only four methods, so the mcp library is not worth its import time."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from evalgate.formats.expect import first_violation
from evalgate.formats.messages import Json
from evalgate.formats.trace import Trace
from evalgate.graders.evidence import Ask
from evalgate.mocks.adoption import Answer
from evalgate.mocks.agent import AgentMock
from evalgate.mocks.templates import FixtureError, render
from evalgate.results.document import Aborted
from evalgate.suite.model import MockServer, MockTool, as_in_tool_names, mocked_tools
from evalgate.text import shorten

_PROTOCOL_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
_METHOD_NOT_FOUND = -32601
_INVALID_PARAMS = -32602
# The agent is not told which rule it broke: mock definitions stay out of its reach.
_STOPPED = "The run was stopped."


class _RpcError(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class MockSession:
    """Answers one run's MCP messages from mocks, and keeps the calls for graders and the result."""

    def __init__(self, servers: Sequence[MockServer], ask: Ask) -> None:
        self._servers = servers
        self._agents = {server.name: AgentMock(server, ask) for server in servers}
        # The entries of the `mock_calls` target.
        self.calls: list[Json] = []
        self.aborted: Aborted | None = None

    @property
    def recordings(self) -> list[Json]:
        """The answers that the model gave for agent mocks, for `adoption.write_recordings`."""
        return [recording for agent in self._agents.values() for recording in agent.recordings]

    async def handle(self, server_name: str, message: Json) -> Json | None:
        """The response to one JSON-RPC message, or None if it needs none. Raises Unscored if the model fails.

        `server_name` is the server's registered name, or its folder's.
        """
        if "id" not in message or "method" not in message:
            return None
        params = message["params"] if isinstance(message.get("params"), dict) else {}
        try:
            response: Json = {"result": await self._result(self._server(server_name), message["method"], params)}
        except _RpcError as error:
            response = {"error": {"code": error.code, "message": str(error)}}
        return {"jsonrpc": "2.0", "id": message["id"], **response}

    def summary(self, trace: Trace, withheld: Sequence[str] = ()) -> Json:
        """A run's `mocks` in the result document. `withheld` has the registered names of servers not started."""
        agents = self._agents.values()
        warnings = [warning for server in self._servers for warning in server.warnings]
        warnings += [warning for agent in agents for warning in agent.adopted.warnings]
        return {
            "servers": [
                *map(_describe, self._servers),
                *({"server": name, "kind": "shadow", "withheld": True, "tools": []} for name in withheld),
            ],
            "warnings": list(dict.fromkeys(warnings)),
            "calls": {
                "total": len(self.calls),
                "errors": sum(call["verdict"] == "tool_error" for call in self.calls),
                "unmocked": [{"tool": tool, "count": count} for tool, count in self._unmocked(trace).items()],
                "costUsd": 0,
                "replay": {
                    "hits": sum(agent.hits for agent in agents),
                    "misses": sum(agent.misses for agent in agents),
                },
            },
        }

    def _server(self, name: str) -> MockServer:
        known = {server.name: server for server in self._servers}
        known |= {server.registered_name: server for server in self._servers}
        if name not in known:
            raise _RpcError(_METHOD_NOT_FOUND, f"There is no server {name}")
        return known[name]

    async def _result(self, server: MockServer, method: Any, params: Json) -> Json:
        match method:
            case "initialize":
                asked = params.get("protocolVersion")
                return {
                    "protocolVersion": asked if asked in _PROTOCOL_VERSIONS else _PROTOCOL_VERSIONS[0],
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": server.name, "version": "1"},
                }
            case "ping":
                return {}
            case "tools/list":
                return {"tools": [_listing(tool) for tool in server.tools]}
            case "tools/call":
                return await self._call(server, params.get("name"), params.get("arguments") or {})
        raise _RpcError(_METHOD_NOT_FOUND, f"There is no method {method}")

    async def _call(self, server: MockServer, name: Any, arguments: Any) -> Json:
        tool = next((tool for tool in server.tools if tool.name == name), None)
        if tool is None:
            raise _RpcError(_INVALID_PARAMS, f"There is no tool {name}")
        if not isinstance(arguments, dict):
            raise _RpcError(_INVALID_PARAMS, "The arguments must be an object")
        if self.aborted:
            return _tool_result(_STOPPED, is_error=True)
        answer = await self._answer(server, tool, arguments)
        flag = {} if answer.verdict == "ok" else {"isError": True}
        call = {"tool": server.full_name(tool.name), "input": arguments, "output": answer.output}
        self.calls.append(call | flag | {"verdict": answer.verdict})
        if answer.verdict != "abort":
            return _tool_result(answer.output, is_error=bool(flag))
        reason = shorten(answer.output, 1000)
        self.aborted = self.aborted or Aborted(server=as_in_tool_names(server.name), tool=tool.name, reason=reason)
        return _tool_result(_STOPPED, is_error=True)

    async def _answer(self, server: MockServer, tool: MockTool, arguments: Json) -> Answer:
        if reason := await first_violation(tool.expect, arguments):
            return Answer(reason, "abort")
        try:
            body = render(server, tool, arguments)
        except FixtureError as error:
            return Answer(str(error), "tool_error")
        if tool.type == "agent":
            return await self._agents[server.name].answer(tool, body, arguments)
        return Answer(body, "tool_error" if tool.error else "ok")

    def _unmocked(self, trace: Trace) -> Counter[str]:
        """Calls of tools that a mocked server has no file for. Claude Code refuses them itself."""
        mocked = mocked_tools(self._servers)
        return Counter(
            f"{server.name}/{call.name.removeprefix(server.full_name())}"
            for call in trace.tool_calls
            for server in self._servers
            if call.name.startswith(server.full_name()) and call.name not in mocked
        )


def _listing(tool: MockTool) -> Json:
    return {"name": tool.name, "description": tool.description, "inputSchema": tool.input_schema}


def _tool_result(text: str, is_error: bool) -> Json:
    return {"content": [{"type": "text", "text": text}], "isError": is_error}


def _describe(server: MockServer) -> Json:
    tools = [{"tool": tool.name, "responder": tool.type} for tool in server.tools]
    kind = "shadow" if server.plugin else "standalone"
    return {"server": as_in_tool_names(server.name), "kind": kind, "tools": tools}
