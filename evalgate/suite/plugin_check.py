"""Asks Claude Code what it makes of each plugin. Its `plugin list` and `plugin validate` run no plugin code."""

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from evalgate.errors import UserError
from evalgate.suite import layout
from evalgate.suite.model import Plugin, Problem, Suite
from evalgate.suite.problems import has_error, in_order
from evalgate.suite.project import Project, set_up_notes
from evalgate.text import one_line, quoted

_TIMEOUT_SECONDS = 60
_AT_ONCE = 4
# `plugin validate` also gives advice on style, and only its words tell the two apart.
_LEFT_OUT = re.compile(r"ignored at runtime|dropped at load|drops this server")


def check_plugins(suite: Suite, claude: Path) -> Suite:
    """The suite without the cases whose plugin does not load, and with a problem for each complaint."""
    found = plugin_problems((case.plugins for case in suite.with_queries_as_cases().cases), claude)
    complaints = [problem for problems in found.values() for problem in problems]
    broken = {plugin for plugin, problems in found.items() if has_error(problems)}
    return replace(
        suite,
        cases=tuple(case for case in suite.cases if broken.isdisjoint(case.plugins)),
        queries=tuple(query for query in suite.queries if broken.isdisjoint(query.case.plugins)),
        problems=in_order([*suite.problems, *complaints, *set_up_notes(suite)]),
    )


def plugin_problems(plugin_sets: Iterable[tuple[Plugin, ...]], claude: Path) -> dict[Plugin, list[Problem]]:
    """Each set holds the plugins of one case, which load together. A project gets no entry."""
    batches = _batches(tuple(one for one in plugins if not isinstance(one, Project)) for plugins in plugin_sets)
    plugins = list(dict.fromkeys(plugin for batch in batches for plugin in batch))
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        listings = threads.map(partial(_list_plugins, claude), batches)
        reports = threads.map(partial(_validate, claude), plugins)
        listed = {entry.get("installPath"): entry for listing in listings for entry in listing}
        return {
            plugin: [*_load_problems(plugin, listed.get(str(plugin.path), {})), *_parts_left_out(report)]
            for plugin, report in zip(plugins, reports, strict=True)
        }


def _batches(plugin_sets: Iterable[tuple[Plugin, ...]]) -> list[list[Plugin]]:
    """One start of Claude Code serves all plugins, except that two of one name would hide each other."""
    batches: list[dict[str, Plugin]] = []
    for plugins in dict.fromkeys(filter(None, plugin_sets)):
        fits = (batch for batch in batches if all(batch.get(one.name, one) is one for one in plugins))
        if (batch := next(fits, None)) is None:
            batches.append(batch := {})
        batch.update({plugin.name: plugin for plugin in plugins})
    return [list(batch.values()) for batch in batches]


def _list_plugins(claude: Path, plugins: Sequence[Plugin]) -> list[dict[str, Any]]:
    # A run enables its plugins whatever their `defaultEnabled`.
    settings = json.dumps({"enabledPlugins": {f"{plugin.name}@inline": True for plugin in plugins}})
    folders = (f"--plugin-dir={plugin.path}" for plugin in plugins)
    output = _run_claude(claude, f"--settings={settings}", *folders, "plugin", "list", "--json")
    try:
        return [dict(entry) for entry in json.loads(output.stdout)]
    except (ValueError, TypeError) as error:
        raise _no_answer(claude, (output.stderr or output.stdout).decode(errors="replace")) from error


def _validate(claude: Path, plugin: Plugin) -> list[dict[str, Any]]:
    """A report for each file. There are none from a Claude Code that is too old to give them as JSON."""
    # Given a folder that is also a marketplace, it would check that instead.
    manifest = plugin.path / layout.MANIFEST
    output = _run_claude(claude, "plugin", "validate", "--json", str(manifest if manifest.is_file() else plugin.path))
    try:
        report = json.loads(output.stdout)
        return [dict(part) for part in (report["manifest"], *report["contents"]) if part]
    except (ValueError, TypeError, KeyError):
        return []


def _run_claude(claude: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    with tempfile.TemporaryDirectory() as home:
        environment = {
            "HOME": home,
            "PATH": os.environ.get("PATH", os.defpath),
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }
        # A first try can run out of time because the machine was busy or suspended.
        for seconds in (_TIMEOUT_SECONDS, 3 * _TIMEOUT_SECONDS):
            with suppress(subprocess.TimeoutExpired):
                argv, nothing = [str(claude), *arguments], subprocess.DEVNULL
                return subprocess.run(
                    argv, cwd=home, env=environment, stdin=nothing, capture_output=True, timeout=seconds, check=False
                )
    raise _no_answer(claude, f"no answer in {seconds} s")


def _no_answer(claude: Path, output_text: str) -> UserError:
    return UserError(
        f"{claude} did not check the plugins ({one_line(output_text)}). Give a newer Claude Code with --claude."
    )


def _load_problems(plugin: Plugin, entry: dict[str, Any]) -> Iterator[Problem]:
    file = layout.manifest_of(plugin.path) or plugin.path
    fix = f"Correct it. `claude plugin validate {plugin.path}` says more."
    for error in entry.get("errors", ()):
        if not entry.get("enabled"):
            yield Problem("error", f"The plugin {quoted(plugin.name)} does not load. {error}", file, fix=fix)
        else:
            yield Problem("warning", f"The plugin {quoted(plugin.name)} loads only in part. {error}", file, fix=fix)


def _parts_left_out(report: list[dict[str, Any]]) -> Iterator[Problem]:
    """Hooks and servers that are skipped without an error, and frontmatter that only Claude Code's YAML refuses."""
    for part in report:
        file = Path(part["file"])
        for finding in (*part.get("errors", ()), *part.get("warnings", ())):
            output_text = one_line(str(finding.get("message")), 400)
            if "failed to parse" in output_text and finding.get("path") == "frontmatter":
                fix = "Keep each value on one line, or indent its further lines."
                yield Problem("error", f"Claude Code drops this file's frontmatter. {output_text}", file, 1, fix)
            elif _LEFT_OUT.search(output_text):
                message = f"Claude Code leaves out a part of {quoted(finding.get('path'))}: {output_text}"
                yield Problem("warning", message, file, fix="Correct the entry, or remove it.")
