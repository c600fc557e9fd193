"""Joins the results of shards into one."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from evalgate.errors import UserError
from evalgate.results.document import Part, ProblemInfo, ResultDocument, Shard
from evalgate.results.storage import read_base, read_document
from evalgate.verdict.comparability import conditions, first_difference
from evalgate.verdict.conclusion import conclude
from evalgate.verdict.coverage import merge_coverage
from evalgate.verdict.routing import merge_routing

Item = TypeVar("Item", bound=Part)


def merge_files(paths: Sequence[Path], base: Path | None = None) -> ResultDocument:
    """Reads and merges. A file that cannot be read is a missing shard, if one is missing."""
    documents, errors = [], []
    for path in paths:
        try:
            documents.append(read_document(path))
        except UserError as error:
            errors.append(error)
    merged = merge(documents, read_base(base) if base else None)
    if errors and merged.partial_reason != "missing_shard":
        raise errors[0]
    merged.problems += [ProblemInfo(severity="warning", message=str(error)) for error in errors]
    return merged


def merge(documents: Sequence[ResultDocument], base: ResultDocument | None) -> ResultDocument:
    """One concluded result. It is partial unless the documents are exactly the shards of one run."""
    shards, faults = _select_shards(documents)
    merged = _join(shards) if shards else ResultDocument()
    merged.cost_usd = math.fsum(document.cost_usd for document in _unique_runs(documents))
    if faults:
        merged.partial_reason, merged.partial_message = "missing_shard", " ".join(faults)
    elif stopped := next((shard for shard in shards if shard.partial), None):
        merged.partial_reason = stopped.partial_reason or "interrupted"
        merged.partial_message = f"Shard {_label(stopped)} is partial. {stopped.partial_message or ''}".strip()
    conclude(merged, base)
    return merged


def _select_shards(documents: Sequence[ResultDocument]) -> tuple[list[ResultDocument], list[str]]:
    """The shards that belong together, in order, and a sentence on each that does not or is missing."""
    if not documents:
        return [], ["No shard left a result. See the shards' logs."]
    ordered = sorted(documents, key=lambda document: _shard(document).index)
    votes = Counter(repr(_identity(document)) for document in ordered)
    reference = max(ordered, key=lambda document: votes[repr(_identity(document))])
    kept: dict[int, ResultDocument] = {}
    seen: set[str] = set()
    faults = []
    for document in ordered:
        name, folders = f"Shard {_label(document)}", {case.dir for case in document.cases}
        if difference := first_difference(_identity(reference), _identity(document)):
            faults.append(f"{name} was left out: it differs in {difference}.")
        elif _shard(document).index in kept:
            faults.append(f"{name} was given more than once.")
        elif folders & seen:
            faults.append(f"{name} was left out: it repeats the case {min(folders & seen)} of another shard.")
        else:
            kept[_shard(document).index] = document
            seen |= folders
    return list(kept.values()), list(dict.fromkeys(faults + _missing(ordered, _shard(reference).total)))


def _missing(documents: Sequence[ResultDocument], total: int) -> list[str]:
    given = {_shard(document).index for document in documents if _shard(document).total == total}
    missing = [f"{index}/{total}" for index in range(1, total + 1) if index not in given]
    if len(missing) > 1:
        return [f"Shards {', '.join(missing)} are missing."]
    return [f"Shard {label} is missing." for label in missing]


def _identity(document: ResultDocument) -> dict[str, Any]:
    """What all shards of one run share."""
    suite = document.suite
    return {
        "commit": document.commit,
        "number of shards": _shard(document).total,
        **conditions(document),
        "--eval-dir": suite.eval_dir,
        "--case": sorted(suite.case_filters),
        "--tag": sorted(suite.tag_filters),
        "--threshold": suite.threshold,
        "--runs": suite.runs,
        "--max-runs": suite.max_runs,
        "--min-delta": suite.min_delta,
        "--fail-on-regression": suite.fail_on_regression,
        "--report-only": suite.report_only,
        "--against": suite.against and not suite.against.only_missing and (suite.against.commit or suite.against.name),
        "--margin": suite.margin,
        "--models": suite.models,
        "number of cases": suite.cases_found,
        "Claude Code version": document.claude_version,
    }


def _join(shards: Sequence[ResultDocument]) -> ResultDocument:
    first = shards[0]
    plugins = _unique(plugin for shard in shards for plugin in shard.suite.plugins)
    caps = [shard.suite.max_cost_usd for shard in shards if shard.suite.max_cost_usd is not None]
    cap = round(math.fsum(caps), 6) if len(caps) == len(shards) else None
    against = next((shard.suite.against for shard in shards if shard.suite.against), None)
    # A shard without cases has no results of other models.
    others = zip(*(shard.other_models for shard in shards if shard.other_models), strict=False)
    return ResultDocument(
        claude_version=first.claude_version,
        evalgate_version=first.evalgate_version,
        commit=first.commit,
        started_at=min(shard.started_at for shard in shards),
        duration_seconds=max(shard.duration_seconds for shard in shards),
        cost_usd=math.fsum(shard.cost_usd for shard in shards),
        suite=first.suite.model_copy(
            update={"shard": None, "plugins": plugins, "max_cost_usd": cap, "against": against}
        ),
        # Copied, since concluding writes to them.
        cases=sorted((case.model_copy() for shard in shards for case in shard.cases), key=lambda case: case.dir),
        problems=_unique(problem for shard in shards for problem in shard.problems),
        routing=merge_routing(shards),
        coverage=merge_coverage(shards),
        base=next((shard.base.model_copy() for shard in shards if shard.base), None),
        other_models=[_join(results) for results in others] or None,
    )


def _unique(items: Iterable[Item]) -> list[Item]:
    return list({repr(item): item for item in items}.values())


def _unique_runs(documents: Sequence[ResultDocument]) -> Iterable[ResultDocument]:
    """A shard that was left out was still paid for, but one file given twice was paid for once."""
    return {(_label(document), document.commit, document.started_at): document for document in documents}.values()


def _shard(document: ResultDocument) -> Shard:
    return document.suite.shard or Shard(index=1, total=1)


def _label(document: ResultDocument) -> str:
    shard = _shard(document)
    return f"{shard.index}/{shard.total}"
