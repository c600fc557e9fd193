"""With the input `merge`: finds the shards' results and joins them, traces included."""

import glob
import shutil
from collections.abc import Mapping
from pathlib import Path

from evalgate.action.inputs import DEFAULTS, Inputs, input_label, require_mounted
from evalgate.action.invocation import Invocation
from evalgate.config import GateSettings, dashed
from evalgate.errors import UserError
from evalgate.results.document import ResultDocument
from evalgate.results.withholding import withhold
from evalgate.verdict.conclusion import conclude
from evalgate.verdict.merge import merge_files

_GATES = ("threshold", "min_delta", "max_runs", "fail_on_regression", "report_only")


def merge_shards(
    inputs: Inputs, invocation: Invocation, settings: GateSettings, traces: str, environ: Mapping[str, str]
) -> ResultDocument:
    files = _named_files(inputs["merge-files"], environ) if inputs["merge-files"] else _downloaded_files(invocation)
    document = merge_files(files, settings.base)
    _refuse_other_gates(document, inputs, settings)
    for folder in (file.with_name("traces") for file in files):
        if folder.is_dir():
            shutil.copytree(folder, invocation.results / "traces", symlinks=True, dirs_exist_ok=True)
    withhold(document, invocation.results, traces)
    conclude(document, None)
    return document


def _refuse_other_gates(document: ResultDocument, inputs: Inputs, settings: GateSettings) -> None:
    """The shards' gates decide, so one that is set on this step alone would seem to hold and do nothing."""
    for name in _GATES if document.cases or document.routing else ():
        # The runner fills in a default, which then looks like an input.
        given = inputs[dashed(name)] not in ("", DEFAULTS.get(dashed(name)))
        if given and getattr(settings, name) != getattr(document.suite, name):
            raise UserError(f"{input_label(dashed(name))} is not what the shards ran with. Give it to the shards.")


def _named_files(patterns: str, environ: Mapping[str, str]) -> list[Path]:
    files = set()
    for pattern in filter(None, map(str.strip, patterns.splitlines())):
        require_mounted(Path(pattern), "merge-files", environ)
        files |= {Path(match) for match in glob.glob(pattern, recursive=True)}  # noqa: PTH207 - may be absolute
    return sorted(files)


def _downloaded_files(invocation: Invocation) -> list[Path]:
    """A lone artifact is unpacked without a folder of its own. Deeper files may be an agent's."""
    lone = invocation.shards / invocation.document.name
    return [lone] if lone.exists() else sorted(invocation.shards.glob(f"*/{invocation.document.name}"))
