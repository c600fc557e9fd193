"""Finds out for free whether cases could be tried here: the credential, the sandbox, trust and the plugin itself."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from evalgate.authoring.project import Project
from evalgate.config import Settings
from evalgate.console import Progress, ask_for_trust
from evalgate.engine.evaluator import open_evaluator
from evalgate.engine.events import Event, ProblemsFound
from evalgate.errors import UserError
from evalgate.plan.grants import grants_for, user_config_problems
from evalgate.plan.jobs import RunRequest
from evalgate.plan.variants import Variant
from evalgate.providers.registry import choose_provider
from evalgate.results.document import ProblemInfo
from evalgate.suite.model import Case, Rules, Suite

_NO_CREDENTIAL = (
    "There is no credential for the model that proposes cases. Set ANTHROPIC_API_KEY, or see docs/providers.md for "
    "the others. `evalgate init --bare NAME` and `evalgate init --from evals.json` need none."
)
_WANTED_TOOLS = ("Write", "Edit", "Bash")


@dataclass(frozen=True)
class Readiness:
    """How cases will be tried on this machine: in which sandbox, and with which tools."""

    # With the sandbox that was chosen, and the trust that was given.
    settings: Settings
    contained: bool
    # What a case may ask for beyond reading.
    tools: tuple[str, ...]


async def check_readiness(project: Project, settings: Settings, environ: Mapping[str, str]) -> Readiness:
    """Prepares a run of a stand-in case, so the rules are those of `evalgate run`. Raises UserError."""
    provider = choose_provider(environ)
    if not provider.credential:
        raise UserError(_NO_CREDENTIAL)
    user_config_problems(project.plugins, settings)
    case = _placeholder_case(project)
    suite = Suite(project.root, project.eval_dir / "results", project.plugins, (case,), (), 1)
    problems: list[ProblemInfo] = []

    def listen(event: Event) -> None:
        problems.extend(event.problems) if isinstance(event, ProblemsFound) else Progress()(event)

    async with open_evaluator(suite, settings, environ, listen, ask_for_trust=ask_for_trust) as evaluator:
        await evaluator.plan([RunRequest(case, Variant.as_it_is(case))])
        sandbox = evaluator.sandbox
    project.raise_load_errors(problems)
    granted = grants_for(case, settings, contained=sandbox.contained).tools
    settled = replace(settings, sandbox=sandbox.name, trust_plugin=not sandbox.contained)
    return Readiness(settled, sandbox.contained, tuple(tool for tool in _WANTED_TOOLS if tool in granted))


def _placeholder_case(project: Project) -> Case:
    folder = project.eval_dir / "new-case"
    return Case(
        name=folder.name,
        dir=folder.name,
        path=folder,
        file=folder,
        eval_dir=project.eval_dir,
        source="prose",
        prompt="",
        graders=(),
        rules=Rules(two_arms=False),
        plugins=project.plugins,
        runs=1,
        allowed_tools=_WANTED_TOOLS,
    )
