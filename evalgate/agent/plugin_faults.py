"""Finds the hooks, skills and MCP servers that did not work in a run. Claude Code carries on without them."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import PurePosixPath

from evalgate.formats.trace import Event, Trace, parse_event
from evalgate.results.document import PluginFault
from evalgate.sandbox.box import Box
from evalgate.suite.model import as_in_tool_names

_MOST_FAULTS = 10
_KEPT_CHARACTERS = 1000
# A hook blocks an action with this exit code. Interpreters use it too, for a script that they cannot read.
_BLOCKED = 2
_NOT_EXECUTABLE, _NOT_FOUND = 126, 127
# What uv and npm print before they get to the script.
_PREAMBLE = re.compile(r"\A(\s*(Using CPython|Creating virtual env|Download|Installed|warning:|npm (warn|WARN)).*\n)+")
# These open the output, so a hook that passes on the same words from the agent's own code does not match.
_NO_SCRIPT = re.compile(
    r"\S*python[\d.]*: (can't open file|No module named)|\S*sh: \d+: cannot open"
    r"|Error occurred while executing hook command|error: Failed to spawn|usage: (.*\n)+?\S+: error: "
)
_NO_DOWNLOAD = re.compile(
    r"npm (error|ERR!) (code (E403|E407|ENOTFOUND|EAI_AGAIN|ECONN\w+|ENOTCACHED)|network|could not determine exec)"
    r"|\s*(error:|×) (Failed to (fetch|download)|Request failed|No solution found)"
)
_DOES_NOT_LOAD = re.compile(
    r"ModuleNotFoundError|ImportError|(Syntax|Indentation|Tab)Error|MODULE_NOT_FOUND|ERR_REQUIRE_ESM|[Ss]yntax error"
)
_MISSING_PROGRAM = re.compile(r"not found|env: .*No such file")
# A shell script goes on after this, and may well exit with 0.
_SKIPPED_COMMAND = re.compile(r"^(\S+): (line )?\d+: \S+: (command )?not found", re.MULTILINE)
_READ_ONLY = re.compile(r"read-only file system", re.IGNORECASE)
_READ_ONLY_FIX = (
    "It writes to a large folder of the plugin, which is read-only. Write below ${CLAUDE_PLUGIN_DATA}. For uv, "
    "point UV_PROJECT_ENVIRONMENT there, and commit uv.lock."
)
_CUT_OFF = "Connection closed during a call. Claude Code keeps no error output from that moment."
_SESSION_END = re.compile(r"^SessionEnd hook \[.*?\] failed: (.*?)(?=^SessionEnd hook \[|\Z)", re.MULTILINE | re.DOTALL)


def hook_faults(
    responses: Sequence[Event], stderr: str, plugins: Sequence[PurePosixPath], *, contained: bool
) -> list[PluginFault]:
    """From Claude Code's hook_response events, and from its own stderr, where SessionEnd hooks are reported."""
    at_the_end = [{"hook_name": "SessionEnd", "stderr": output} for output in _SESSION_END.findall(stderr)]
    found = (fault for event in (*responses, *at_the_end) for fault in _hook_fault(event, plugins, contained))
    distinct = {(fault.kind, fault.name, fault.exit_code, re.sub(r"\d+", "", fault.stderr)): fault for fault in found}
    return sorted(distinct.values(), key=lambda fault: fault.kind != "hook_not_started")[:_MOST_FAULTS]


def _hook_fault(event: Event, plugins: Sequence[PurePosixPath], contained: bool) -> Iterator[PluginFault]:
    name, code, output = str(event.get("hook_name")), event.get("exit_code"), str(event.get("stderr") or "").strip()
    # The sandbox's paths differ from run to run, and mean nothing to the author.
    own = re.compile("|".join(re.escape(str(path)) for path in plugins) or "$^")
    shown = own.sub(lambda path: ".claude" if path[0].endswith("/.claude") else "${CLAUDE_PLUGIN_ROOT}", output)
    fault = partial(PluginFault, name=name, stderr=_both_ends(shown))
    skipped = any(own.match(match[1]) or match[1] == "/bin/sh" for match in _SKIPPED_COMMAND.finditer(output))
    succeeded = event.get("outcome") == "success"
    if event.get("outcome") == "cancelled":
        yield fault(kind="hook_timed_out", fix="Speed it up, or raise its `timeout`.")
    elif not succeeded and (fix := _why_it_cannot_start(code, _PREAMBLE.sub("", output), own, contained)):
        fix += " To pass without the hook, set `allow_hook_failures: true` in evalgate.yaml."
        yield fault(kind="hook_not_started", exit_code=code, fix=fix)
    elif skipped:
        yield fault(kind="hook_lacks_program", exit_code=code, fix=f"If it needs the program, {_install(contained)}.")
    elif code == _BLOCKED and event.get("hook_event") == "UserPromptSubmit":
        # It may mean to. But the model never ran, so a check that something did not happen passes either way.
        yield fault(kind="hook_blocked_prompt", exit_code=code)
    elif code != _BLOCKED and not succeeded:
        yield fault(kind="hook_crashed", exit_code=code, fix=_READ_ONLY_FIX if _writes_to_plugin(output, own) else None)


def _why_it_cannot_start(code: int | None, output: str, own: re.Pattern[str], contained: bool) -> str | None:
    """The fix, or None if the hook did start."""
    install = _install(contained)
    if code == _NOT_EXECUTABLE or (code is None and "Permission denied" in output):
        return "Make its script executable with `chmod +x`, and commit that."
    if code == _NOT_FOUND or _NO_SCRIPT.match(output) or (code is None and _MISSING_PROGRAM.search(output)):
        if "\r" in output or "\\r" in output:
            return "Save its script with Unix line endings."
        return f"Correct the hook's command. If the program is missing, {install}."
    if _NO_DOWNLOAD.match(output):
        return f"It downloads a package, which failed. Ship the package with the plugin, or {install}."
    if code == _BLOCKED and _writes_to_plugin(output, own):
        return _READ_ONLY_FIX
    # A blocking hook often passes on an error in the agent's code.
    is_own = own.match(_failing_file(output)) if code == _BLOCKED else own.search(output)
    if is_own and _DOES_NOT_LOAD.search(output):
        return f"Correct its script. If a library is missing, ship it with the plugin, or {install}."
    return None


def _failing_file(output: str) -> str:
    """Python names it last, and other programs first."""
    files: list[str] = re.findall(r'File "(.*?)"', output)[-1:] or re.findall(r"/[^\s\"':]+", output)
    return files[0] if files else ""


def _writes_to_plugin(output: str, own: re.Pattern[str]) -> bool:
    return any(_READ_ONLY.search(line) and own.search(line) for line in output.splitlines())


def _install(contained: bool) -> str:
    return "add it to the image with --dockerfile" if contained else "install it on this machine"


def _both_ends(output: str) -> str:
    half = _KEPT_CHARACTERS // 2
    return output if len(output) <= _KEPT_CHARACTERS else f"{output[:half]}\n[…]\n{output[-half:]}"


def skill_faults(trace: Trace) -> list[PluginFault]:
    """A skill is not loaded if one of the commands in its text fails, though the call that asked for it shows."""
    errors = {
        str(call["input"].get("skill")): error
        for call, error in _failed_calls(trace)
        if call.get("name") == "Skill" and error.startswith("Shell command failed for pattern")
    }
    faults = [PluginFault(kind="skill_not_loaded", name=name, stderr=_both_ends(text)) for name, text in errors.items()]
    return faults[:_MOST_FAULTS]


def _failed_calls(trace: Trace) -> Iterator[tuple[Event, str]]:
    """Each tool call that failed, with its error."""
    calls = {block.get("id"): block for _, block in trace.blocks() if block.get("type") == "tool_use"}
    for _, block in trace.blocks():
        if block.get("is_error") and (call := calls.get(block.get("tool_use_id"))):
            yield call, str(block.get("content"))


async def server_faults(box: Box, servers: Sequence[Event], trace: Trace) -> list[PluginFault]:
    """For the `mcp_servers` of the init event."""
    cut_off = [str(call.get("name")) for call, error in _failed_calls(trace) if error.endswith("Connection closed")]
    faults: list[PluginFault] = []
    for server in servers:
        name, status = str(server.get("name")), server.get("status")
        prefix = f"mcp__{as_in_tool_names(name)}__"
        not_started = status in ("failed", "needs-auth")
        if len(faults) < _MOST_FAULTS and (not_started or any(tool.startswith(prefix) for tool in cut_off)):
            fault = PluginFault(
                kind="server_not_started" if not_started else "server_crashed",
                name=name.removeprefix("plugin:"),
                stderr=await _server_errors(box, name) or (f"Its status is {status}." if not_started else _CUT_OFF),
            )
            faults.append(fault)
    return faults


async def _server_errors(box: Box, name: str) -> str:
    """A server's error output is only in Claude Code's logs."""
    script = 'cat "$1"/.cache/claude*/*/"$2"/* "$1"/Library/Caches/claude*/*/"$2"/* 2>/dev/null | tail -c 100000'
    folder, log = "mcp-logs-" + re.sub(r"[^A-Za-z0-9]", "-", name), bytearray()
    await box.run(["sh", "-c", script, "sh", str(box.layout.home), folder], cwd=box.layout.root, on_stdout=log.extend)
    errors = [str(entry["error"]) for line in log.splitlines() if "error" in (entry := parse_event(line) or {})]
    return _both_ends("\n".join(error.removeprefix("Server stderr: ").strip() for error in dict.fromkeys(errors)))
