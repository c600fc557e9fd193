"""Says which parts of the plugins some run used. Where runs are missing, it goes by what the cases ask for."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from evalgate.audit.document import AuditedPart
from evalgate.audit.past_runs import PastRuns
from evalgate.graders.registry import ToolOrderGrader, ToolUsedGrader
from evalgate.plan.parts import PluginPart, describe_part, is_called_as
from evalgate.suite.known_baseline import components_named
from evalgate.suite.model import Case, Component, Suite

# A run gets these whether or not its case asks for them.
_WITHOUT_ASKING = ("hook", "instructions")


class Usage:
    """Which of a suite's cases and routing queries use each part, as far as that is known."""

    def __init__(self, suite: Suite, past: PastRuns) -> None:
        self._suite = suite
        self._users: dict[str, set[Case]] = defaultdict(set)
        # The results of `claude plugin eval` and of older versions do not say what their runs used.
        observed = {case for case, runs in past.items() if any(run.used is not None for run in runs.with_plugin)}
        self._unobserved = [case for case in suite.with_queries_as_cases().cases if case not in observed]
        self._fired: dict[str, set[Case]] = defaultdict(set)
        for case, runs in past.items():
            for run in runs.with_plugin:
                for part in run.used or ():
                    self._users[part].add(case)
                for name in run.skills_fired if run.used is None else ():
                    self._fired[name].add(case)

    def describe(self, part: PluginPart) -> AuditedPart:
        described = AuditedPart(**dict(describe_part(part, self._suite.root)))
        described.cases = len(self.users(part))
        if described.cases:
            described.status = "used"
        elif not any(part.plugin in case.plugins for case in self._unobserved):
            described.status = "unused"
        elif self.naming(part):
            described.status = "named" if part.kind != "reference" else "unknown"
        elif part.kind not in _WITHOUT_ASKING and not any(self._is_used(part, owner) for owner in part.owners):
            described.status = "unnamed"
        return described

    def users(self, part: PluginPart) -> set[Case]:
        fired = (self._fired[name] for name in (part.component.names if part.component else ()))
        return self._users[part.id].union(case for cases in fired for case in cases if part.plugin in case.plugins)

    def naming(self, part: PluginPart) -> list[Case]:
        """The cases without runs that ask for it, or for a skill that leads to it."""
        if part.tool:
            names = [name for name in self.asked if isinstance(name, str) and is_called_as(part, name)]
            return [case for name in names for case in self.asked[name]]
        components = [part.component] if part.component else part.owners
        return [case for component in components for case in self.asked.get(component, ())]

    def likely_users(self, part: PluginPart) -> set[Case]:
        """The cases that used it and those that probably would, for an estimate of cost."""
        guessed = self._unobserved if part.kind in _WITHOUT_ASKING else self.naming(part)
        return self.users(part).union(guessed or (case for case in self._unobserved if not any(_asks_for(case))))

    def _is_used(self, part: PluginPart, owner: Component) -> bool:
        return bool(self._users[f"{owner.kind} {part.plugin.listed_name(owner)}"] or self._fired[owner.name])

    @cached_property
    def asked(self) -> dict[Component | str, list[Case]]:
        """The cases without runs, by each skill, command, agent or tool's name that they ask for."""
        asked, accepted = defaultdict(list), {query.case: query.accepted for query in self._suite.queries}
        for case in self._unobserved:
            parts = ((plugin.listed_name(part), part) for plugin in case.plugins for part in plugin.components)
            routed = [part for name, part in parts if name in accepted[case]] if case in accepted else []
            for wanted in {*routed, *_asks_for(case)}:
                asked[wanted].append(case)
        return asked


def _asks_for(case: Case) -> Iterator[Component | str]:
    """What its user invokes, and what its graders need a call of."""
    for word in case.slash_commands:
        yield from (part for plugin in case.plugins for part in plugin.components if word in plugin.spellings_of(part))
    for tool, pattern in _required_calls(case):
        named = components_named(tool, pattern, case.plugins)
        own: Sequence[Component] = [part for plugin in case.plugins for part in plugin.components if part.tool == tool]
        # A grader that takes any skill can mean only one, if there is but one.
        yield from named if named is not None else own if len(own) == 1 else [tool]


def _required_calls(case: Case) -> Iterator[tuple[str, str | None]]:
    for grader in case.graders:
        if isinstance(grader, ToolUsedGrader) and 0 not in (grader.min, grader.max):
            yield grader.tool, grader.input_match
        elif isinstance(grader, ToolOrderGrader):
            yield from ((side.tool, side.input_match) for side in grader.sides())
