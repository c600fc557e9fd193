"""The mocked MCP servers and commands of one run. MCP needs only four methods, not worth its library's import time."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from evalgate.formats.expect import first_violation
from evalgate.formats.messages import Json
from evalgate.formats.trace import Trace
from evalgate.graders.evidence import Ask
from evalgate.mocks.adoption import Answer
from evalgate.mocks.agent import AgentMock
from evalgate.mocks.commands import command_input, mock_for, printed
from evalgate.mocks.templates import FixtureError, render
from evalgate.results.document import Aborted
from evalgate.suite.command_mocks import COMMANDS_FOLDER, MockedCommands
from evalgate.suite.model import MockServer, MockTool, as_in_tool_names, mocked_tools
from evalgate.text import shorten

_PROTOCOL_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
_METHOD_NOT_FOUND = -32601
_INVALID_PARAMS = -32602
# The agent is not told which rule it broke: mock definitions stay out of its reach.
_STOPPED = "The run was stopped."
# A subcommand, and not an option or a value that the agent chose.
_PLAIN_WORD = re.compile("[a-z][a-z-]*")


class _RpcError(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class MockSession:
    """Answers one run's MCP messages and commands from mocks, and keeps the calls for graders and the result."""

    def __init__(self, servers: Sequence[MockServer], ask: Ask) -> None:
        self._servers = servers
        self._agents = {server.name: AgentMock(server, ask) for server in servers}
        self._commands = next((server for server in servers if isinstance(server, MockedCommands)), None)
        # The entries of the `mock_calls` target.
        self.calls: list[Json] = []
        self.aborted: Aborted | None = None
        self._unmocked_commands: Counter[str] = Counter()

    @property
    def recordings(self) -> list[Json]:
        """The answers that the model gave for agent mocks, for `adoption.write_recordings`."""
        return [recording for agent in self._agents.values() for recording in agent.recordings]

    async def handle(self, server_name: str, message: Json) -> Json | None:
        """The response to one JSON-RPC message, or None if it needs none. Raises Unscored if the model fails.

        `server_name` is the server's registered name, or its folder's. For commands, the messages are the relay's.
        """
        if server_name == COMMANDS_FOLDER and self._commands:
            return await self._run_command(self._commands, message.get("argv"), str(message.get("stdin") or ""))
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
        self._abort(server, tool, answer)
        return _tool_result(_STOPPED, is_error=True)

    async def _run_command(self, commands: MockedCommands, argv: Any, stdin: str) -> Json:
        if self.aborted or not (argv and isinstance(argv, list) and all(isinstance(word, str) for word in argv)):
            return printed(_STOPPED if self.aborted else "The call names no command.", exit_code=1, as_error=True)
        arguments = command_input(argv, stdin)
        if mock := await mock_for(commands, argv, arguments):
            answer = await self._answer(commands, mock, arguments)
        else:
            answer = Answer(f"{argv[0]}: this command is not available here", "tool_error")
            self._unmocked_commands[shorten(" ".join(takewhile(_PLAIN_WORD.fullmatch, argv[:3])), 80) or argv[0]] += 1
        failed = answer.verdict != "ok"
        # An agent mock's `exit_code` is for the calls that it fails.
        given = mock.exit_code if mock and (failed or mock.type == "fixed") else None
        code = int(failed) if given is None else given
        call = {"tool": argv[0], "input": arguments, "output": answer.output, "exitCode": code}
        self.calls.append(call | ({"isError": True} if failed else {}) | {"verdict": answer.verdict})
        if mock and answer.verdict == "abort":
            self._abort(commands, mock, answer)
            return printed(_STOPPED, exit_code=1, as_error=True)
        return printed(answer.output, exit_code=code, as_error=failed)

    def _abort(self, server: MockServer, tool: MockTool, answer: Answer) -> None:
        reason = shorten(answer.output, 1000)
        self.aborted = self.aborted or Aborted(server=as_in_tool_names(server.name), tool=tool.name, reason=reason)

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
        """Calls of commands and tools that no file answers. Claude Code itself refuses those of tools."""
        mocked = mocked_tools(self._servers)
        return self._unmocked_commands + Counter(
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
