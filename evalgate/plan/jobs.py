"""Turns requests for runs into jobs, each with the keys of its recordings."""

import time
import uuid
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from evalgate import __version__
from evalgate.config import PlanSettings
from evalgate.digests import digest, file_digest
from evalgate.drivers.base import Driver
from evalgate.drivers.registry import driver_for
from evalgate.mocks.adoption import replay_folder
from evalgate.plan.filesets import FileSet
from evalgate.plan.grants import Grants, grant_problems, grants_for, options_for
from evalgate.plan.samples import Samples
from evalgate.plan.staging import SuiteFiles
from evalgate.plan.variants import Variant
from evalgate.results.document import Run
from evalgate.sandbox.base import Sandbox
from evalgate.suite.model import Case, MockServer, Plugin, Problem
from evalgate.suite.problems import has_error
from evalgate.suite.project import Project, project_among


class RunRequest(NamedTuple):
    """One run that an evaluator is asked for. Different repeats are separate samples of the model."""

    case: Case
    variant: Variant
    repeat: int = 0
    # None takes the driver that the case asks for.
    driver: Driver | None = None
    # It is live from the start, and takes the place of what is recorded for this repeat.
    fresh: bool = False


@dataclass(frozen=True, eq=False)
class CasePlan:
    """What all runs of a case share."""

    case: Case
    grants: Grants
    env: dict[str, str]
    # The scaffold's script and the case's own files, which unlike the rest of its reach it is sure to need.
    scaffold_files: dict[str, FileSet]
    # By the folder that each set gets below the sandbox's `inputs`.
    input_files: dict[str, FileSet]
    # All that is read from disk while a run is under way, apart from what its scaffold reads.
    read_late: tuple[FileSet, ...]
    # Everything of the case itself that a run depends on, as in `Job.inputs`.
    inputs: dict[str, str]
    # --free-only leaves it no grader, so its runs would be paid for nothing.
    skipped: bool
    # Changes when the case is edited, its graders included.
    fingerprint: str
    # A digest of what the judge is asked, or None if it is asked nothing.
    judging: str | None
    # The project's tracked files, if its runs start from them.
    repository: FileSet | None = None


@dataclass(eq=False)
class Job:
    """One run of a case, and the keys of its recordings."""

    plan: CasePlan
    variant: Variant
    driver: Driver
    repeat: int
    # The values of each plugin's options, by its name.
    options: dict[str, dict[str, Any]]
    # Stays the same when the plugin or the case is edited, so that turns can be replayed.
    replay_scope: str
    # A digest of each input but the files that a run may or may not read, by what a reason for paying calls it.
    inputs: dict[str, str]
    # Finds the runs that had the same inputs.
    key: str
    # Finds the inputs and the cost of its last run, whatever has changed since.
    slot: str
    # All that it depends on can be seen, so it may be reused whole.
    hermetic: bool
    # Its recordings may be stored.
    may_record: bool
    # Recordings that were live before this time are not used.
    not_before: float = 0
    # What its workspace starts with, each set laid over the one before.
    workspace_files: tuple[FileSet, ...] = ()
    run: Run | None = None
    # What its driver kept of the run's first request.
    observed: dict[str, Any] | None = None
    mock_recordings: list[dict[str, Any]] = field(default_factory=list)

    @property
    def case(self) -> Case:
        return self.plan.case

    @property
    def plugins(self) -> tuple[Plugin, ...]:
        return self.variant.plugins

    @property
    def project(self) -> Project | None:
        return project_among(self.plugins)

    @property
    def mocks(self) -> list[MockServer]:
        """A mock of a plugin's own server is there only where that plugin is."""
        owners = {None, *(plugin.name for plugin in self.plugins)}
        return [server for server in self.case.mocks if server.plugin in owners]

    @property
    def mcp_mocks(self) -> list[MockServer]:
        return [server for server in self.mocks if server.is_mcp]

    @property
    def runs_code(self) -> bool:
        """The agent has a shell, or a plugin has hooks or the like."""
        return "Bash" in self.plan.grants.tools or any(plugin.runs_code for plugin in self.plugins)

    @property
    def session_id(self) -> str:
        return str(uuid.UUID(self.replay_scope[:32], version=4))

    @property
    def label(self) -> str:
        return f"{self.variant.name}-{self.repeat + 1}"


class Planner:
    """Makes jobs, and refuses the cases that could measure nothing under their grants."""

    def __init__(
        self,
        settings: PlanSettings,
        files: SuiteFiles,
        variables: Mapping[str, str],
        origin: str,
        sandbox: Sandbox,
        samples: Samples,
    ) -> None:
        """Every run gets `variables`. `origin` is a digest of the provider and the version of Claude Code."""
        self._settings = settings
        self._files = files
        self._variables = variables
        self._origin = origin
        self._sandbox = sandbox
        self._samples = samples
        self._plans: dict[Case, CasePlan | None] = {}
        self._problems: list[Problem] = []

    def take_problems(self) -> list[Problem]:
        """Those of the cases that have been seen since the last call."""
        problems, self._problems = self._problems, []
        return problems

    def job(self, request: RunRequest) -> Job | None:
        """None if the case is refused."""
        case, variant, repeat, driver, fresh = request
        if (plan := self._plan(case)) is None:
            return None
        grants, plugins, sandbox = plan.grants, variant.plugins, self._sandbox
        driver, options = driver or driver_for(case), {one.name: options_for(one, self._settings) for one in plugins}
        values = {
            "the provider or Claude Code": self._origin,
            "the model": variant.model,
            "the sandbox": [sandbox.identity, "Bash" in grants.tools and sandbox.programs],
            "the version of evalgate": __version__,
            "the set of plugins or their options": list(options.items()),
            "the way that the run is driven": repr(Driver() if driver.only_saves_turns else driver),
        }
        project = project_among(plugins)
        set_up = self._files.plugin(project) if project else None
        values |= {"the project's set-up": set_up.digest} if set_up else {}
        # The first that differs is given as the cause, and another sandbox brings other grants with it.
        inputs = {name: digest(value)[:16] for name, value in values.items()} | plan.inputs
        sample = self._samples.name_of(case), variant.made_from or variant.name, repeat
        replay_scope = digest(self._origin, *sample)
        outside = grants.reach_outside or ("WebFetch" in grants.tools and not sandbox.contained)
        return Job(
            *(plan, variant, driver, repeat, options, replay_scope, inputs),
            key=digest(replay_scope, inputs),
            slot=digest("slot", *sample),
            hermetic=not outside,
            may_record=not (outside and self._settings.cache_public),
            not_before=time.time() if fresh else self._samples.retired_before(case, variant),
            workspace_files=tuple(filter(None, (plan.repository, set_up))),
        )

    def _plan(self, case: Case) -> CasePlan | None:
        if case not in self._plans:
            grants = grants_for(case, self._settings, contained=self._sandbox.contained)
            self._problems += (found := grant_problems(case, grants, self._settings))
            self._plans[case] = None if has_error(found) else self._new_plan(case, grants)
        return self._plans[case]

    def _new_plan(self, case: Case, grants: Grants) -> CasePlan:
        scaffold = {case.dir: self._files.folder(case.path)} if case.scaffold_script else {}
        named = {"script": case.scaffold_script, "history": case.history_file}
        single_files = FileSet({name: path for name, path in named.items() if path})
        mock_files = [files for server in case.mocks for files in self._mock_files(server)]
        inputs = {_input_name(case, index): self._files.folder(path) for index, path in enumerate(case.add_dirs)}
        env = {**self._variables, **case.env}
        values: dict[str, object] = {
            "the prompt": [case.prompt, case.append_system_prompt],
            "a variable": env,
            "a grant": asdict(grants),
            "a limit or tool of the case": _execution(case),
            "the scaffold or history file": single_files.digest,
            "a fixture": {name: files.digest for name, files in inputs.items()},
            "a mock": [
                [_mock_definitions(server) for server in case.mocks],
                [files.digest for files in mock_files],
                case.has_agent_mock and self._settings.judge_model,
            ],
        }
        project = project_among(case.plugins) if case.from_repository else None
        repository = self._files.repository(project) if project else None
        values |= {"a tracked file": repository.digest} if repository else {}
        # Only where they are set, so that other cases keep their keys.
        if case.user:
            values["the user"] = [case.user.model_dump(), case.user.persona and self._settings.judge_model]
        if case.shows_hooks:
            values["what the trace shows of hooks"] = True
        own = {name: digest(value)[:16] for name, value in values.items()}
        skipped = self._settings.free_only and all(grader.calls_a_judge for grader in case.graders)
        read_late = (single_files, *inputs.values(), *mock_files, *filter(None, [repository]))
        fingerprint, judging = self._fingerprint(case), self._judging(case)
        return CasePlan(case, grants, env, scaffold, inputs, read_late, own, skipped, fingerprint, judging, repository)

    def _mock_files(self, server: MockServer) -> list[FileSet]:
        return [self._files.mock_folder(path) for folder in server.folders for path in (folder, replay_folder(folder))]

    def _fingerprint(self, case: Case) -> str:
        """Bases and trend histories hold it, so unlike a key it must stay the same from one release to the next."""
        folder = self._files.folder
        mocks = [(server.registered_name, self._mock_files(server)) for server in case.mocks]
        inputs = [
            *_execution(case),
            [path and file_digest(path) for path in (case.scaffold_script, case.history_file)],
            {_input_name(case, index): folder(path).content_digest for index, path in enumerate(case.add_dirs)},
            [digest(name, [files.content_digest for files in layers]) for name, layers in mocks],
        ]
        inputs += [script.model_dump(exclude_defaults=True) for script in (case.user, *case.steps) if script]
        graders = [(grader.name, grader.type, grader.weight, grader.config()) for grader in case.graders]
        reads_own_files = case.scaffold_script or any(grader.reads_case_files for grader in case.graders)
        return digest(digest(inputs), graders, reads_own_files and folder(case.path).content_digest)[:16]

    def _judging(self, case: Case) -> str | None:
        paid = [grader.config() for grader in case.graders if grader.calls_a_judge and not self._settings.free_only]
        return digest(self._settings.judge_model, paid) if paid else None


def _execution(case: Case) -> list[object]:
    """Part of the fingerprint, so a new field may be added only for the cases that set it."""
    return [
        case.prompt,
        case.append_system_prompt,
        case.max_turns,
        case.timeout_seconds,
        case.env,
        case.allowed_tools,
        case.disallowed_tools,
        *(["repository"] if case.from_repository else []),
    ]


def _mock_definitions(server: MockServer) -> object:
    """As they were loaded, which may be before an edit that the files' digest has seen."""
    return server.registered_name, [repr(asdict(tool) | {"file": None}) for tool in server.tools]


def _input_name(case: Case, index: int) -> str:
    path = case.add_dirs[index]
    return path.relative_to(case.path).as_posix() if case.path in path.parents else f"{index}/{path.name}"
