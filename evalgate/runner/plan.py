"""Turns cases into jobs, one per run, each with the keys of its recordings."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from evalgate import __version__
from evalgate.errors import UserError
from evalgate.mocks.replay import replay_folder
from evalgate.model_variables import MODEL_VARIABLES
from evalgate.recordings.digests import digest
from evalgate.results.document import Arm, Run
from evalgate.runner.files import FileSet, SuiteFiles
from evalgate.runner.grants import Grants
from evalgate.runner.user_config import options_for
from evalgate.secrets import Secrets
from evalgate.settings import Settings
from evalgate.suite.grader_specs import CommandGrader, calls_a_judge
from evalgate.suite.model import Case, MockServer, Plugin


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
    # Covers everything of the case itself that a run depends on.
    inputs_digest: str
    # --free-only leaves it no grader, so its runs would be paid for nothing.
    skipped: bool


@dataclass(eq=False)
class Job:
    """One run of a case, and the keys of its recordings."""

    plan: CasePlan
    arm: Arm
    repeat: int
    # Stays the same when the plugin or the case is edited, so that turns can be replayed.
    lineage: str
    # Changes with any input, so that the run can be reused whole.
    key: str
    # The same without the files within a scaffold's reach, most of which it never reads.
    key_before_scaffold: str
    # It has no way to depend on the outside.
    sealed: bool
    # Its recordings may be stored.
    persists: bool
    run: Run | None = None
    mock_recordings: list[dict[str, Any]] = field(default_factory=list)

    @property
    def case(self) -> Case:
        return self.plan.case

    @property
    def plugins(self) -> tuple[Plugin, ...]:
        return self.case.plugins if self.arm == "with" else ()

    @property
    def mocks(self) -> list[MockServer]:
        return [server for server in self.case.mocks if self.arm == "with" or not server.plugin]

    @property
    def runs_code(self) -> bool:
        """The agent has a shell, or a plugin has hooks or the like."""
        return "Bash" in self.plan.grants.tools or any(plugin.runs_code for plugin in self.plugins)

    @property
    def label(self) -> str:
        return f"{self.arm}-{self.repeat + 1}"


class Planner:
    """Makes plans and jobs."""

    def __init__(self, settings: Settings, files: SuiteFiles, origin: str, sandbox: str, *, contained: bool) -> None:
        """`origin` is the provider and Claude Code version; `sandbox` is the sandbox's identity."""
        self._settings = settings
        self._files = files
        self._origin = origin
        self._sandbox = sandbox
        self._contained = contained

    def case(self, case: Case, grants: Grants, passed_through: Mapping[str, str]) -> CasePlan:
        env = {**passed_through, **case.env}
        scaffold = {case.dir: self._files.folder(case.path)} if case.scaffold_script else {}
        named = {"script": case.scaffold_script, "history": case.history_file}
        single_files = FileSet({name: path for name, path in named.items() if path})
        folders = [path for server in case.mocks for each in server.folders for path in (each, replay_folder(each))]
        mock_files = list(map(self._files.mock_folder, folders))
        inputs = {_input_name(case, index): self._files.folder(path) for index, path in enumerate(case.add_dirs)}
        own = [
            case.prompt,
            case.append_system_prompt,
            case.max_turns,
            case.timeout_seconds,
            case.env,
            case.allowed_tools,
            case.disallowed_tools,
            single_files.digest,
            {name: files.digest for name, files in inputs.items()},
            [_mock_definitions(server) for server in case.mocks],
            [files.digest for files in mock_files],
        ]
        skipped = self._settings.free_only and all(map(calls_a_judge, case.graders))
        read_late = (single_files, *inputs.values(), *mock_files)
        return CasePlan(case, grants, env, scaffold, inputs, read_late, digest(own), skipped)

    def planned_jobs(self, plan: CasePlan) -> Iterator[Job]:
        arms: tuple[Arm, ...] = ("with", "without") if plan.case.rules.two_arms else ("with",)
        return (self.job(plan, arm, repeat) for arm in arms for repeat in range(plan.case.runs))

    def job(self, plan: CasePlan, arm: Arm, repeat: int) -> Job:
        case, grants, settings = plan.case, plan.grants, self._settings
        plugins = case.plugins if arm == "with" else ()
        lineage = digest(self._origin, case.dir, arm, repeat)
        has_agent_mock = any(tool.type == "agent" for server in case.mocks for tool in server.tools)
        key = before_scaffold = digest(
            [lineage, __version__, self._sandbox, plan.inputs_digest, plan.env, case.model, asdict(grants)],
            [(plugin.name, self._files.plugin(plugin).digest, options_for(plugin, settings)) for plugin in plugins],
            has_agent_mock and settings.judge_model,
        )
        runs_code = bool(case.scaffold_script) or "Bash" in grants.tools or any(plugin.runs_code for plugin in plugins)
        outside = grants.reach_outside or ("WebFetch" in grants.tools and not self._contained)
        sealed = not outside and (self._contained or not runs_code)
        if case.scaffold_script and sealed:
            key = digest(key, self._files.for_scaffolds.digest)
        persists = not (outside and settings.cache_public)
        return Job(plan, arm, repeat, lineage, key, before_scaffold, sealed, persists)

    def fingerprint(self, plan: CasePlan) -> str:
        """Changes when the case is edited."""
        case = plan.case
        graders = [(grader.name, grader.type, grader.weight, grader.config()) for grader in case.graders]
        reads_own_files = case.scaffold_script or any(
            isinstance(grader, CommandGrader) or grader.type == "baseline" for grader in case.graders
        )
        return digest(plan.inputs_digest, graders, reads_own_files and self._files.folder(case.path).digest)[:16]

    def judging(self, case: Case) -> str | None:
        """A digest of what the judge is asked, or None if it is asked nothing."""
        paid = [grader.config() for grader in case.graders if calls_a_judge(grader) and not self._settings.free_only]
        return digest(self._settings.judge_model, paid) if paid else None


def _mock_definitions(server: MockServer) -> object:
    """As they were loaded, which may be before an edit that the files' digest has seen."""
    return server.registered_name, [repr(asdict(tool) | {"file": None}) for tool in server.tools]


def _input_name(case: Case, index: int) -> str:
    path = case.add_dirs[index]
    return path.relative_to(case.path).as_posix() if case.path in path.parents else f"{index}/{path.name}"


def passed_through(environ: Mapping[str, str], credentials: Secrets) -> dict[str, str]:
    chosen = {name: environ[name] for name in environ if name.startswith("EVAL_") or MODEL_VARIABLES.fullmatch(name)}
    for name, value in chosen.items():
        if credentials.redact(value) != value:
            raise UserError(f"{name} holds one of your credentials, and plugin code would get it. Unset it.")
    return chosen
