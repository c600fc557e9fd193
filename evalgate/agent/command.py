"""How Claude Code is started: its home, environment, arguments and permission rules."""

import asyncio
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote

from evalgate.formats.dialogue import ENTER_PLAN_TOOL
from evalgate.formats.messages import Json
from evalgate.formats.trace import Event, Trace, is_init, parse_event
from evalgate.plan.grants import FILE_READERS, FILE_WRITERS, tool_of
from evalgate.plan.jobs import Job
from evalgate.providers.base import Provider
from evalgate.sandbox.archive import Item, pack
from evalgate.sandbox.base import Sandbox
from evalgate.sandbox.box import Box, Layout
from evalgate.suite.model import mocked_tools

PERMISSION_MODE = "dontAsk"
_HEADLESS = f"-p --output-format stream-json --verbose --permission-mode {PERMISSION_MODE} --setting-sources user"
# As long as a timer can be. The gateway decides when to give up.
_PATIENCE_MS = 2_000_000_000
_CLAUDE_SWITCHES = {
    "API_TIMEOUT_MS": str(_PATIENCE_MS),
    "API_FORCE_IDLE_TIMEOUT": "0",
    "CLAUDE_STREAM_IDLE_TIMEOUT_MS": "1800000",
    "MCP_TOOL_TIMEOUT": str(_PATIENCE_MS),
    "CLAUDE_CODE_DISABLE_CLAUDE_MDS": "1",
    # Claude Code would otherwise move to another model, and the score would be that one's.
    "CLAUDE_CODE_DISABLE_MODEL_ACCESS_FALLBACK": "1",
    "CLAUDE_CODE_DISABLE_REFUSAL_FALLBACK": "1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
    # Keeps a skill's own allowed-tools from widening the grants, and @path in a prompt from being expanded.
    "CLAUDE_CODE_EVAL_CONFINED": "1",
    "DISABLE_AUTOUPDATER": "1",
    "ENABLE_CLAUDEAI_MCP_SERVERS": "false",
}
# A repository's own configuration must not start programs.
_GIT_OVERRIDES = {
    "core.hooksPath": "/dev/null",
    "core.fsmonitor": "",
    "core.askPass": "",
    "core.pager": "cat",
    "core.editor": "true",
    "credential.helper": "",
    "protocol.ext.allow": "never",
    "log.showSignature": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
}
# The home is an empty repository with this user, as under `claude plugin eval`. Both show in the first request.
_HOME = {
    "home/.gitconfig": "[user]\n\tname = Plugin Eval\n\temail = eval@example.invalid\n",
    "home/.git/HEAD": "ref: refs/heads/main\n",
    "home/.git/config": "[core]\n\trepositoryformatversion = 0\n\tfilemode = true\n\tbare = false\n",
    # Claude Code makes this folder as it starts, and it would show in the git status of only some first requests.
    "home/.git/info/exclude": "/.cache/\n",
    "config/.claude.json": '{"hasCompletedOnboarding": true}',
}
_FOLDERS = ("home/cwd", "home/.git/objects", "home/.git/refs/heads", "tmp")
# Every name in Claude Code's own folder but `plans`. A rule cannot make an exception.
_ALL_BUT_PLANS = ("[-._0-9a-oq-z]*", "p[a-km-z]*", "pl[b-z]*")
_SECONDS_TO_START = 180


def permission_arguments(job: Job, layout: Layout, *, contained: bool) -> list[str]:
    """A confined Claude Code takes grants from its command line alone."""
    allowed = [*_allowed(job.plan.grants.allowed, layout), *sorted(mocked_tools(job.case.mocks))]
    private = _ALL_BUT_PLANS if ENTER_PLAN_TOOL in job.plan.grants.tools else ("**",)
    denied = [
        *job.plan.grants.denied,
        *(f"{tool}(/{layout.config}/{name})" for tool in ("Read", "Edit") for name in private),
        *_rules("Read", PurePosixPath("/proc")),
        *_rules("Edit", layout.root / "inputs", *layout.plugins),
    ]
    if job.project:
        # Claude Code loads these as they change, so an agent could write itself a hook, which needs no grant.
        denied += _rules("Edit", layout.workspace / ".claude", layout.workspace / "**/.claude")
    if not contained:
        # Claude Code runs git outside its shell sandbox, so a repository's programs are not the agent's to set.
        denied += [f"Edit(/{layout.workspace}/.git/config)", *_rules("Edit", layout.workspace / ".git/hooks")]
    return [*(f"--allowed-tools={rule}" for rule in allowed), *(f"--disallowed-tools={rule}" for rule in denied)]


def _rules(tool: str, *folders: PurePosixPath) -> list[str]:
    return [f"{tool}(/{folder}/**)" for folder in folders]


def _allowed(rules: Sequence[str], layout: Layout) -> list[str]:
    """File tools reach the run's own folders and no further, whatever scope a case asks for."""
    allowed: list[str] = []
    for rule in rules:
        tool = tool_of(rule)
        if tool in FILE_READERS:
            allowed += _rules("Read", layout.home, layout.tmp, *layout.plugins)
        elif tool not in FILE_WRITERS:
            allowed.append(rule)
        elif tool == rule:
            allowed += _rules("Edit", layout.workspace, layout.tmp)
        else:
            # Claude Code checks every kind of write against Edit rules alone.
            allowed.append("Edit" + rule.removeprefix(tool))
    return list(dict.fromkeys(allowed))


async def write_home(box: Box, more: Mapping[str, str | Item] | None = None, folders: Iterable[str] = ()) -> None:
    await box.unpack(pack({**_HOME, **(more or {})}, (*_FOLDERS, *folders)), box.layout.root)


async def write_grading_home(box: Box, trace: Trace, case_files: Mapping[str, str | Item]) -> dict[str, str]:
    """A home with a finished run's trace and reply, and with files below `case/`. Returns the variables for them."""
    await write_home(box, {"trace.jsonl": trace.text, "reply.txt": trace.last_message, **case_files}, ["case"])
    places = {"EVAL_CASE_DIR": "case", "EVAL_TRACE": "trace.jsonl", "EVAL_REPLY": "reply.txt"}
    return {variable: str(box.layout.root / name) for variable, name in places.items()}


def shell_environment(layout: Layout) -> dict[str, str]:
    return {
        **dict.fromkeys(("HOME", "USERPROFILE"), str(layout.home)),
        **dict.fromkeys(("TMPDIR", "TMP", "TEMP"), str(layout.tmp)),
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_TERMINAL_PROMPT": "0",
    }


def proxy_environment(box: Box, sandbox: Sandbox) -> dict[str, str]:
    if not sandbox.contained:
        return {}
    proxies = {"HTTP_PROXY": box.proxy.url, "HTTPS_PROXY": box.proxy.url, "NO_PROXY": "127.0.0.1,localhost"}
    return proxies | {name.lower(): value for name, value in proxies.items()} | {"NODE_USE_ENV_PROXY": "1"}


def claude_environment(box: Box, provider: Provider, token: str) -> dict[str, str]:
    git = {"GIT_CONFIG_COUNT": str(len(_GIT_OVERRIDES))}
    for index, (key, value) in enumerate(_GIT_OVERRIDES.items()):
        git |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    return {
        **shell_environment(box.layout),
        **git,
        **_CLAUDE_SWITCHES,
        "CLAUDE_CONFIG_DIR": str(box.layout.config),
        "CLAUDE_CODE_TMPDIR": str(box.layout.tmp),
        **provider.claude_environment(f"{box.gateway.url}/{token}"),
    }


def project_arguments(job: Job) -> list[str]:
    """They go after those of `headless`. Only a project under test gets the workspace's own files loaded."""
    return ["--setting-sources=user,project"] if job.project else []


def project_environment(job: Job) -> dict[str, str]:
    return {"CLAUDE_CODE_DISABLE_CLAUDE_MDS": ""} if job.project else {}


def _instructions_above(workspace: PurePosixPath) -> list[str]:
    """Globs for what Claude Code would load from the folders above, which without a container are the operator's."""
    folders = (re.sub(r"[^A-Za-z0-9/._-]", "*", str(folder)).rstrip("/") for folder in workspace.parents)
    return [f"{folder}/{name}" for folder in folders for name in ("CLAUDE.md", "AGENTS.md", ".claude/**")]


def headless(layout: Layout, *more: str) -> list[str]:
    plugins = (f"--plugin-dir={path}" for path in layout.plugins)
    return [str(layout.claude), *_HEADLESS.split(), *plugins, *more]


def user_message(content: str | list[Json]) -> bytes:
    """As `--input-format stream-json` takes it."""
    return json.dumps({"type": "user", "message": {"role": "user", "content": content}}).encode() + b"\n"


def run_files(job: Job, box: Box, sandbox: Sandbox, token: str) -> dict[str, str | Item]:
    files: dict[str, str | Item] = {
        "config/settings.json": json.dumps(claude_settings(job, box.layout, sandbox)),
        "config/mcp.json": json.dumps({"mcpServers": _mock_servers(job, f"{box.gateway.url}/{token}")}),
    }
    if job.case.append_system_prompt:
        files["config/append.md"] = job.case.append_system_prompt
    if job.case.history_file:
        files["config/history.jsonl"] = job.case.history_file
    for name, inputs in job.plan.input_files.items():
        files |= inputs.under(f"inputs/{name}")
    return files


def run_arguments(job: Job, layout: Layout, *, contained: bool) -> list[str]:
    case, grants = job.case, job.plan.grants
    optional = {
        f"--model={job.variant.model}": job.variant.model,
        "--input-format=stream-json": job.driver.converses,
        # Without it, Claude Code offers no tool that needs a user.
        "--permission-prompt-tool=stdio": case.user,
        f"--append-system-prompt-file={layout.config}/append.md": case.append_system_prompt,
        f"--resume={layout.config}/history.jsonl": case.history_file,
        # The id shows in paths that the model sees.
        f"--session-id={job.session_id}": not case.history_file,
        "--include-hook-events": any(plugin.runs_code for plugin in job.plugins),
        "--strict-mcp-config": not grants.real_servers,
        # Each run has paths of its own here. Out of the system prompt, they do not spoil the provider's cache.
        "--exclude-dynamic-system-prompt-sections": not contained,
    }
    return headless(
        layout,
        f"--max-turns={case.max_turns}",
        f"--tools={','.join(_tools(job))}",
        f"--mcp-config={layout.config}/mcp.json",
        *project_arguments(job),
        *permission_arguments(job, layout, contained=contained),
        *(f"--add-dir={layout.root}/inputs/{name}" for name in job.plan.input_files),
        *(argument for argument, wanted in optional.items() if wanted),
    )


def _tools(job: Job) -> list[str]:
    """A plan is written to a file, and Claude Code allows that file alone where these two are not granted."""
    grants = job.plan.grants
    for_plans = ("Write", "Edit") if ENTER_PLAN_TOOL in grants.tools else ()
    return list(dict.fromkeys([*grants.tools, *(tool for tool in for_plans if tool not in grants.denied)]))


def claude_settings(job: Job, layout: Layout, sandbox: Sandbox) -> dict[str, Any]:
    options = {f"{name}@inline": {"options": values} for name, values in job.options.items()}
    # The check of a URL before a fetch would go straight to Anthropic, past the gateway.
    settings = {"pluginConfigs": options, "skipWebFetchPreflight": True}
    # A manifest may say that its plugin is off until the user turns it on.
    settings["enabledPlugins"] = dict.fromkeys(options, True)
    if job.project:
        settings["claudeMdExcludes"] = _instructions_above(layout.workspace)
    if "Bash" in job.plan.grants.tools:
        settings |= sandbox.shell_settings(layout, job.plan.grants.hosts)
    return settings


def mock_names(job: Job) -> list[str]:
    """A server under the name that Claude Code gives a plugin's own takes that one's place."""
    return [f"plugin:{server.plugin}:{server.name}" if server.plugin else server.name for server in job.mcp_mocks]


def _mock_servers(job: Job, url: str) -> dict[str, Any]:
    return {
        name: {"type": "http", "url": f"{url}/mcp/{quote(server.registered_name, safe='')}", "timeout": _PATIENCE_MS}
        for name, server in zip(mock_names(job), job.mcp_mocks, strict=True)
    }


async def init_event(box: Box, arguments: Sequence[str], environment: Mapping[str, str]) -> Event:
    """Starts Claude Code only far enough to hear what it loaded, which is free. Empty if it never got that far."""
    printed = bytearray()
    found: Event = {}

    def look(data: bytes) -> None:
        *lines, printed[:] = (printed + data).split(b"\n")
        for line in lines:
            if is_init(line.decode(errors="replace")):
                found.update(parse_event(bytes(line)) or {})
                box.interrupt()

    deadline = asyncio.get_running_loop().call_later(_SECONDS_TO_START, box.interrupt)
    try:
        argv = headless(box.layout, "--strict-mcp-config", *arguments)
        await box.run(argv, env=environment, stdin=b"Hello", on_stdout=look)
    finally:
        deadline.cancel()
    return found
