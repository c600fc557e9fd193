"""Lists the parts of a suite's plugins for the result document."""

from collections.abc import Iterable, Sequence

from evalgate.engine.against import OtherVersion
from evalgate.plan.parts import PluginPart, describe_part
from evalgate.plan.staging import SuiteFiles
from evalgate.plan.variants import Variant
from evalgate.results.document import Coverage
from evalgate.suite.model import Plugin, Suite


def parts_of(suite: Suite, files: SuiteFiles, plugins: Iterable[Plugin] | None = None) -> list[PluginPart]:
    """Those of the suite's own plugins, or of these."""
    mocks = [mock for case in suite.with_queries_as_cases().cases for mock in case.mocks]
    chosen = suite.plugins if plugins is None else plugins
    return [part for plugin in chosen for part in files.parts(plugin).everything(mocks)]


def other_plugins(suite: Suite, other: OtherVersion | None) -> Sequence[Plugin]:
    """Empty unless the other version has been loaded."""
    variant = other and other.variant(Variant("with", suite.plugins))
    return variant.plugins if variant else ()


def describe_coverage(suite: Suite, files: SuiteFiles, other: OtherVersion | None) -> Coverage | None:
    """The parts and the gate. verdict/coverage.py counts their cases later."""
    parts = [describe_part(part, suite.root) for part in parts_of(suite, files)]
    if not parts:
        return None
    coverage = Coverage(parts=parts, gate=suite.coverage_gate)
    if theirs := other_plugins(suite, other):
        coverage.base_digests = {part.id: part.digest for part in parts_of(suite, files, theirs)}
    return coverage
