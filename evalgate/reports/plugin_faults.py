"""Sums up the hooks and servers that did not work, over all runs."""

import re
from dataclasses import dataclass, field

from evalgate.results.document import PluginFault, ResultDocument
from evalgate.results.exit_code import fatal_faults
from evalgate.results.scores import case_runs
from evalgate.text import FAULT_WORDS, count, inert, listed, one_line, shorten

_MOST_OUTPUTS = 3
_MOST_LINES = 14
# Process ids, times and temporary folders make one fault read differently in each run.
_VARYING = re.compile(r"/(?:tmp|var/folders)/[^\s/]+|[0-9a-f-]*\d[0-9a-f-]*")


@dataclass
class FaultSummary:
    """One fault of a hook or a server, over all the runs and cases that met it."""

    kind: str
    names: list[str] = field(default_factory=list)
    # An example of each different error output, by its text without what varies.
    examples: dict[str, PluginFault] = field(default_factory=dict)
    # Each run that met it, as its case's name, its case's folder and its place in the case.
    runs: set[tuple[str, str, int]] = field(default_factory=set)
    fails_a_case: bool = False

    @property
    def title(self) -> str:
        """Such as: The hook `Stop` crashed (exit 1) in 6 runs of `a` and `b`."""
        noun, happened = FAULT_WORDS[self.kind]
        codes = sorted({fault.exit_code for fault in self.examples.values() if fault.exit_code is not None})
        status = f" (exit {', '.join(map(str, codes))})" if codes else ""
        cases = [name for name, _ in sorted({run[:2] for run in self.runs})]
        where = listed(cases) if len(cases) <= 3 else count(len(cases), "case")
        return f"The {noun} {listed(self.names)} {happened}{status} in {count(len(self.runs), 'run')} of {where}."

    @property
    def outputs(self) -> list[list[str]]:
        """The lines of each different error output."""
        outputs = [_lines(fault.stderr) for fault in self.examples.values() if fault.stderr.strip()]
        if more := len(outputs[_MOST_OUTPUTS:]):
            outputs[_MOST_OUTPUTS:] = [[f"[… {count(more, 'other error output')}, in the result document]"]]
        return outputs

    @property
    def fixes(self) -> list[str]:
        return list(dict.fromkeys(fault.fix for fault in self.examples.values() if fault.fix))[:_MOST_OUTPUTS]

    @property
    def text(self) -> str:
        """All of it as plain lines."""
        lines = [f"  | {line}" for output in self.outputs for line in output]
        return "\n".join([one_line(self.title, 600), *lines, *(f"  fix: {one_line(fix, 600)}" for fix in self.fixes)])


def summarize_faults(document: ResultDocument) -> list[FaultSummary]:
    """Those that fail a case come first, then the commonest."""
    by_name: dict[tuple[str, str], FaultSummary] = {}
    for case in document.cases:
        fatal = {(fault.kind, fault.name) for fault in fatal_faults(case)}
        for index, run in enumerate(case_runs(case)):
            for fault in run.plugin_faults:
                summary = by_name.setdefault((fault.kind, fault.name), FaultSummary(fault.kind, [fault.name]))
                summary.examples.setdefault(_VARYING.sub("#", fault.stderr.strip()), fault)
                summary.runs.add((case.name, case.dir, index))
                summary.fails_a_case |= (fault.kind, fault.name) in fatal
    # A hook is named after the tool that set it off, so one script can fail alike under several names.
    alike: dict[tuple[str, frozenset[str] | str], FaultSummary] = {}
    for (kind, name), summary in by_name.items():
        first = alike.setdefault((kind, frozenset(summary.examples) if summary.outputs else name), summary)
        if first is not summary:
            first.names.append(name)
            first.runs |= summary.runs
            first.fails_a_case |= summary.fails_a_case
    return sorted(alike.values(), key=lambda summary: (not summary.fails_a_case, -len(summary.runs)))


def _lines(stderr: str) -> list[str]:
    """Node names its error at the start and Python at the end, so a long output keeps both."""
    lines = [inert(shorten(line.rstrip(), 300)) for line in stderr.splitlines() if line.strip()]
    if len(lines) <= _MOST_LINES:
        return lines
    kept = _MOST_LINES // 2
    return [*lines[:kept], f"[… {count(len(lines) - 2 * kept, 'line')} left out …]", *lines[-kept:]]
