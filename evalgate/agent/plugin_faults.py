"""Finds the hooks and MCP servers that did not work in a run. Claude Code carries on without them."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from evalgate.formats.trace import Event, parse_event
from evalgate.results.document import PluginFault
from evalgate.sandbox.box import Box

_MOST_FAULTS = 10
_KEPT_CHARACTERS = 1000
# A hook blocks an action with this exit code. Interpreters use it too, for a script that they cannot read.
_BLOCKED = 2
_NOT_EXECUTABLE, _NOT_FOUND = 126, 127
# These open the output, so a hook that passes on the same words from the agent's own code does not match.
_NO_SCRIPT = re.compile(
    r"\S*python[\d.]*: (can't open file|No module named)|\S*sh: \d+: cannot open"
    r"|Error occurred while executing hook command|error: Failed to spawn"
)
_NO_DOWNLOAD = re.compile(
    r"npm (error|ERR!) (code (E403|E407|ENOTFOUND|EAI_AGAIN|ECONN\w+|ENOTCACHED)|network|could not determine exec)"
    r"|\s*(error:|×) (Failed to (fetch|download)|Request failed|No solution found)"
)
_DOES_NOT_LOAD = re.compile(
    r"ModuleNotFoundError|ImportError|(Syntax|Indentation|Tab)Error|MODULE_NOT_FOUND|ERR_REQUIRE_ESM|[Ss]yntax error"
)
_MISSING_PROGRAM = re.compile(r"not found|env: .*No such file")
_SESSION_END = re.compile(r"^SessionEnd hook \[.*?\] failed: (.*?)(?=^SessionEnd hook \[|\Z)", re.MULTILINE | re.DOTALL)


def hook_faults(
    responses: Sequence[Event], stderr: str, plugins: Sequence[PurePosixPath], *, contained: bool
) -> list[PluginFault]:
    """From Claude Code's hook_response events, and from its own stderr, where SessionEnd hooks are reported."""
    at_the_end = [{"hook_name": "SessionEnd", "stderr": output} for output in _SESSION_END.findall(stderr)]
    found = (fault for event in (*responses, *at_the_end) for fault in _hook_fault(event, plugins, contained))
    distinct = {(fault.kind, fault.name, fault.exit_code): fault for fault in found}
    return sorted(distinct.values(), key=lambda fault: fault.kind != "hook_not_started")[:_MOST_FAULTS]


def _hook_fault(event: Event, plugins: Sequence[PurePosixPath], contained: bool) -> Iterator[PluginFault]:
    name, code, output = str(event.get("hook_name")), event.get("exit_code"), str(event.get("stderr") or "").strip()
    # The sandbox's paths differ from run to run, and mean nothing to the author.
    own = re.compile("|".join(re.escape(str(path)) for path in plugins) or "$^")
    shown = own.sub("${CLAUDE_PLUGIN_ROOT}", output)[-_KEPT_CHARACTERS:]
    if event.get("outcome") == "cancelled":
        yield PluginFault(kind="hook_timed_out", name=name, stderr=shown, fix="Speed it up, or raise its `timeout`.")
    elif fix := _why_it_cannot_start(code, output, own, contained):
        fix += " To pass without the hook, set `allow_hook_failures: true` in evalgate.yaml."
        yield PluginFault(kind="hook_not_started", name=name, exit_code=code, stderr=shown, fix=fix)
    elif code != _BLOCKED:
        yield PluginFault(kind="hook_crashed", name=name, exit_code=code, stderr=shown)


def _why_it_cannot_start(code: int | None, output: str, own: re.Pattern[str], contained: bool) -> str | None:
    """The fix, or None if the hook did start."""
    install = "add it to the image with --dockerfile" if contained else "install it on this machine"
    if code == _NOT_EXECUTABLE or (code is None and "Permission denied" in output):
        return "Make its script executable with `chmod +x`, and commit that."
    if code == _NOT_FOUND or _NO_SCRIPT.match(output) or (code is None and _MISSING_PROGRAM.search(output)):
        if "\r" in output or "\\r" in output:
            return "Save its script with Unix line endings."
        return f"Correct the hook's command. If the program is missing, {install}."
    if _NO_DOWNLOAD.match(output):
        return f"It downloads a package, which failed. Ship the package with the plugin, or {install}."
    # A blocking hook often passes on a test's output, which then comes first.
    first_file = re.search(r"/[^\s\"':]+", output)
    is_own = own.search(output) if code != _BLOCKED else first_file and own.match(first_file[0])
    if is_own and _DOES_NOT_LOAD.search(output):
        return f"Correct its script. If a library is missing, ship it with the plugin, or {install}."
    return None


async def server_faults(box: Box, servers: Sequence[Event]) -> list[PluginFault]:
    """For the `mcp_servers` of the init event. Their error output is only in Claude Code's logs."""
    faults = []
    for server in [server for server in servers if server.get("status") in ("failed", "needs-auth")][:_MOST_FAULTS]:
        name, log = str(server.get("name")), bytearray()
        script = 'cat "$1"/.cache/claude*/*/"$2"/* "$1"/Library/Caches/claude*/*/"$2"/* 2>/dev/null | tail -c 100000'
        folder = "mcp-logs-" + re.sub(r"[^A-Za-z0-9]", "-", name)
        argv = ["sh", "-c", script, "sh", str(box.layout.home), folder]
        await box.run(argv, cwd=box.layout.root, on_stdout=log.extend)
        errors = [str(entry["error"]) for line in log.splitlines() if "error" in (entry := parse_event(line) or {})]
        printed = [error.removeprefix("Server stderr: ").strip() for error in dict.fromkeys(errors)]
        stderr = "\n".join(printed)[-_KEPT_CHARACTERS:] or f"Its status is {server['status']}."
        faults.append(PluginFault(kind="server_not_started", name=name.removeprefix("plugin:"), stderr=stderr))
    return faults
