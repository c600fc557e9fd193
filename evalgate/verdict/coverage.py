"""Counts the cases that use each part of the plugins, and applies the gate on those that none uses."""

from collections import Counter
from collections.abc import Sequence

from evalgate.results.document import Coverage, CoveredPart, GateFailure, Loosening, ResultDocument
from evalgate.results.exit_code import load_errors
from evalgate.results.scores import model_results, queries_of, runs_with_plugin, unused_changes, was_scored
from evalgate.text import named_parts
from evalgate.verdict.comparability import is_narrowed

_STRICTNESS = (None, "changed", "all")
_FIX = "Add a case or a routing query that does, or change `coverage` in evalgate.yaml."


def attach_base(document: ResultDocument, base: ResultDocument) -> None:
    """After `changes.attach_base`. The version that --against names comes before an earlier result."""
    ours, theirs = document.coverage, base.coverage
    if not (ours and theirs and document.base and base.suite.path == document.suite.path):
        return
    if ours.base_digests is None:
        ours.base_digests = {part.id: part.digest for part in theirs.parts}
    ours.used_in_base = [part.id for part in theirs.parts if part.cases]
    if _STRICTNESS.index(ours.gate) < _STRICTNESS.index(theirs.gate):
        document.base.loosened.append(Loosening(what="coverage", old=theirs.gate, new=ours.gate or "off"))


def conclude_coverage(document: ResultDocument) -> list[GateFailure]:
    if not (coverage := document.coverage):
        return []
    results = model_results(document)
    tests = [(case.dir, runs_with_plugin(case)) for result in results for case in result.cases]
    tests += [(query.dir, query.runs) for result in results for query in queries_of(result)]
    uses = {(folder, part) for folder, runs in tests for run in runs for part in run.used or ()}
    users = Counter(part for _, part in uses)
    coverage.complete = _has_every_case(document) and all(was_scored(run) for _, runs in tests for run in runs)
    lost_cases = bool(document.base and document.base.removed_cases)
    for part in coverage.parts:
        part.cases, part.change = users[part.id], None
        if coverage.base_digests is not None and coverage.base_digests.get(part.id) != part.digest:
            part.change = "edited" if part.id in coverage.base_digests else "added"
        elif lost_cases and not part.cases and part.id in (coverage.used_in_base or ()):
            part.change = "lost_its_cases"
    failing = _failing_parts(coverage)
    which = ", which changed" if coverage.gate == "changed" else ""
    return [GateFailure(gate="coverage", message=f"No case uses {_named(failing)}{which}.\n{_FIX}")] if failing else []


def merge_coverage(shards: Sequence[ResultDocument]) -> Coverage | None:
    """A shard knows an MCP server's tools only from the mocks of its own cases."""
    found = [shard.coverage for shard in shards if shard.coverage]
    if not found:
        return None
    parts = {part.id: part.model_copy() for coverage in found for part in coverage.parts}
    mocked = {f"mcp_server {part.name.rpartition('/')[0]}" for part in parts.values() if part.kind == "mcp_tool"}
    digests = [coverage.base_digests for coverage in found if coverage.base_digests is not None]
    return found[0].model_copy(
        update={
            "parts": [part for key, part in parts.items() if key not in mocked],
            "base_digests": {key: value for each in digests for key, value in each.items()} if digests else None,
        }
    )


def _has_every_case(document: ResultDocument) -> bool:
    return not (is_narrowed(document) or document.partial or load_errors(document))


def _failing_parts(coverage: Coverage) -> list[CoveredPart]:
    if coverage.gate == "all" and coverage.complete:
        return [part for part in coverage.parts if not part.cases]
    return unused_changes(coverage) if coverage.gate else []


def _named(parts: Sequence[CoveredPart]) -> str:
    return named_parts([(part.kind, part.name) for part in parts])
