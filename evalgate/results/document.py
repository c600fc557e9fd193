"""The result document: the fields of `claude plugin eval` (schemaVersion 1), and ours after them in each model."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, SerializerFunctionWrapHandler, model_serializer
from pydantic.alias_generators import to_camel

from evalgate.errors import PartialReason

Arm = Literal["with", "without"]
Gate = Literal[
    "threshold",
    "min_delta",
    "regression",
    "budget",
    "precision",
    "recall",
    "coverage",
    "failed_to_start",
    "hook_not_started",
    "load_error",
    "no_cases",
]
PartKind = Literal["skill", "command", "agent", "instructions", "reference", "hook", "mcp_tool", "mcp_server"]
Answer = Literal["better", "worse", "same", "undecided"]
# The usual values of `Run.paid_because`, which reports do not sum up.
NOT_RUN_BEFORE, FURTHER_RUN = "it has no earlier run", "a further run was needed"
# A sum of weights may overshoot by a rounding error.
Score = Annotated[float, Field(ge=0, le=1 + 1e-9)]


class Part(BaseModel):
    """The base of every model here: keys in camelCase, and no key for a field without a value."""

    # Unknown fields are kept, so that a document from another version loses nothing.
    model_config = ConfigDict(
        alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True, extra="allow", defer_build=True
    )
    # Written as null when they have no value. Other fields without one are left out.
    nullable: ClassVar[tuple[str, ...]] = ()

    @model_serializer(mode="wrap")
    def _without_absent(self, serialize: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]
        return {key: value for key, value in serialize(self).items() if value is not None or key in self.nullable}


class Tokens(Part):
    """Token counts, by how they are billed."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    @property
    def total(self) -> int:
        return self.input + self.output + self.cache_read + self.cache_write


class Use(Part):
    """What a run counts against a budget. It is the same whether the run was live or reused."""

    # At today's prices, had the provider's cache held only the run's own prompts. Absent unless cost has a limit.
    cost_usd: float | None = None
    tokens: int
    turns: int


class GraderResult(Part):
    """One grader's verdict on one run."""

    name: str
    passed: bool
    weight: float = 1
    explanation: str = ""
    with_only: bool = False
    scored: bool = True
    judge_votes: list[bool] | None = None
    evidence: str | None = None

    judge_reasons: list[str] | None = None
    # Left out by --free-only: neither passed nor failed.
    skipped: bool | None = None


class Aborted(Part):
    """The call to a mock that ended a run early, and why it did."""

    server: str
    tool: str
    reason: str


class Step(Part):
    """One entry of a readable transcript. Long text is cut; the full text is at the run's `tracePath`."""

    # "hook" is what a hook printed. A hook that succeeds in silence has a step only for its first time.
    kind: Literal["user", "text", "thinking", "tool_call", "tool_result", "hook", "omitted"]
    text: str
    # The tool's name, or a hook's event and matcher, such as "PreToolUse:Bash".
    tool: str | None = None
    is_error: bool | None = None
    subagent: bool | None = None
    # A hook's. It has none if it timed out.
    exit_code: int | None = None


class CreatedFile(Part):
    """A file that a run created in its workspace."""

    path: str
    size: int
    # The start of a text file.
    preview: str | None = None


class FileChange(Part):
    """A file that a run created, edited or deleted, by any tool."""

    path: str
    kind: Literal["created", "edited", "deleted"]
    # The hunks of a unified diff, without its `---` and `+++` lines. Absent for a binary or very large file.
    diff: str | None = None
    # Numbers of lines, in the whole diff.
    added: int = 0
    removed: int = 0
    # The diff ends early, at the end of a line. The whole one is at the run's `diffPath`.
    is_cut: bool | None = None


class PluginFault(Part):
    """A hook, a skill or an MCP server of the plugin that did not work in a run."""

    # "hook_not_started" means that its program is missing or cannot be executed.
    kind: Literal[
        "hook_not_started",
        "hook_crashed",
        "hook_timed_out",
        "hook_lacks_program",
        "hook_blocked_prompt",
        "skill_not_loaded",
        "server_not_started",
        "server_crashed",
    ]
    # A hook's event and matcher, such as "PreToolUse:Bash", or a skill's or server's name.
    name: str
    exit_code: int | None = None
    # The start and the end of its error output.
    stderr: str = ""
    fix: str | None = None


class Run(Part):
    """One execution of a case in one arm: its score, cost and transcript."""

    nullable = ("score", "error")

    # None when unscored. A run that failed to start holds 0, as in `claude plugin eval`, but enters no mean.
    score: Score | None = None
    passed: bool = False
    turns: int = 0
    # Money spent this time, judges and agent mocks included.
    cost_usd: float = 0
    judge_cost_usd: float = 0
    duration_seconds: int = 0
    started_at: str = ""
    error: str | None = None
    # Relative to the results folder.
    trace_path: str = ""
    skipped_paid_graders: bool = False
    aborted: Aborted | None = None
    mocks: dict[str, Any] | None = None
    graders: list[GraderResult] = []

    # "failed_to_start" is the fault of the plugin, suite or settings; "unscored" is anyone else's.
    status: Literal["graded", "failed_to_start", "unscored"] = "graded"
    unscored_reason: PartialReason | None = None
    # "replayed" was executed again on recorded replies alone; "continued" went live part of the way.
    # "scripted" played the case's steps, with no model.
    source: Literal["live", "continued", "replayed", "reused", "scripted"] = "live"
    # Why a live or continued run was paid for, such as "read skills/x/SKILL.md at turn 2".
    paid_because: str | None = None
    # A digest of the model's replies. Runs that share it are one observation, not two.
    sample: str | None = None
    # What the agent's turns, and the judges and agent mocks, cost when they were live.
    live_agent_cost_usd: float = 0
    live_judge_cost_usd: float = 0
    # What the agent's turns would have cost had the provider's cache held only the run's own prompts.
    cost_alone_usd: float | None = None
    # The agent's, recorded turns included.
    tokens: Tokens = Field(default_factory=Tokens)
    # Only in a case with a budget.
    use: Use | None = None
    served_models: list[str] = []
    limit_hit: Literal["timeout", "max_turns"] | None = None
    # The plugin's own skills, commands and agents that the run invoked.
    skills_fired: list[str] = []
    # Every skill, command and agent that the main agent chose, built-in ones too, by the name that Claude Code lists.
    skills_chosen: list[str] | None = None
    # The parts of the plugins that it used, each as its kind and name in `coverage`, such as "skill demo:tidy".
    used: list[str] | None = None
    tool_calls: int = 0
    failed_tool_calls: int = 0
    refused_hosts: list[str] = []
    plugin_faults: list[PluginFault] = []
    # In a conversation, the agent's questions that the user did not answer.
    unanswered: list[str] | None = None
    transcript: list[Step] = []
    files: list[CreatedFile] = []
    # Absent where they are not known, as in a withheld run or a result of 1.0.0.
    changes: list[FileChange] | None = None
    # How many more files changed than `changes` lists.
    changes_omitted: int | None = None
    # Relative to the results folder: every diff, whole. Absent if `changes` holds them all.
    diff_path: str | None = None


class Arms(Part):
    """A case's runs with the plugin, and without it if it has a baseline."""

    with_: list[Run] = Field(default=[], alias="with")
    without: list[Run] | None = None


class GraderDefinition(Part):
    """A grader as its author wrote it."""

    name: str
    type: str
    weight: float = 1
    grader_markdown: str | None = None
    config: dict[str, Any] = {}

    # Relative to the suite's root.
    file: str | None = None
    line: int | None = None


class Interval(Part):
    """A 95% confidence interval."""

    low: float
    high: float


class ArmSummary(Part):
    """What one arm used, as means per planned run."""

    tokens: Tokens
    cost_usd: float
    turns: float
    seconds: float
    # Unlike `cost_usd`, it does not depend on which run warmed the provider's cache. Absent unless every run has it.
    cost_alone_usd: float | None = None


class CaseAggregates(Part):
    """A case's means and intervals, from the planned runs of those arms in which every run was graded."""

    nullable = ("score", "passRate")

    score: float | None = None
    pass_rate: float | None = None
    score_without: float | None = None
    pass_rate_without: float | None = None
    delta: float | None = None

    score_interval: Interval | None = None
    score_without_interval: Interval | None = None
    delta_interval: Interval | None = None
    # False means within noise.
    delta_clear: bool | None = None
    # The share of with-arm runs in which the plugin's skills fired.
    firing_rate: float | None = None
    with_summary: ArmSummary | None = None
    without_summary: ArmSummary | None = None


class GateFailure(Part):
    """A gate that was not met. The message's first line says which; any further lines give the cause and the fix."""

    gate: Gate
    message: str

    @property
    def summary(self) -> str:
        return self.message.partition("\n")[0]


class Finding(Part):
    """One line of diagnosis: what was seen, and the next step if the runs point to one."""

    kind: str
    message: str


class Flakiness(Part):
    """How reliable a case is that missed its threshold in the planned runs, and passed all the same."""

    # The share of runs that met the threshold, over the history's runs and this result's.
    rate: float
    runs: int
    # It passed only because the history shows such misses to be usual.
    forgiven: bool


class CaseHistory(Part):
    """The latest distinct runs of a case on the default branch, oldest first, without this result's own."""

    scores: list[Score] = []
    samples: list[str] = []
    # Those of the baseline, under the same version of Claude Code.
    scores_without: list[Score] = []


class Drift(Part):
    """A night's finding that a case now scores otherwise, with no change to it or its plugin."""

    # The means of its recent runs, and of the fresh ones.
    before: Score
    after: Score


class Preference(Part):
    """Which of two runs with equal scores the judge prefers. "win" means this result's, in both orders."""

    # Counted from 1.
    run: int
    outcome: Literal["win", "tie", "loss"]
    reason: str


class CaseChange(Part):
    """How a case's score changed from the base."""

    status: Literal["unchanged", "within_noise", "improved", "regressed", "new", "not_comparable"]
    base_score: float | None = None
    change: float | None = None
    reason: str | None = None
    # With --against: the runs that both sides have, and those of them that are one and the same run.
    pairs: int | None = None
    shared: int | None = None


class Loosening(Part):
    """Something that is checked less strictly than in the base."""

    # A setting, such as "threshold", or what happened, such as "grader `tone` removed".
    what: str
    old: str | None = None
    new: str | None = None
    # Whether the base's rules fail these runs. None where the runs cannot tell, as for a grader that no longer runs.
    needed: bool | None = None


class CaseBase(Part):
    """What the base says of a case. It is kept so that shards can be merged without the base at hand."""

    # The base's planned with-arm runs. Empty for a case that is new or not comparable.
    scores: list[Score] = []
    samples: list[str | None] = []
    # Why it is not comparable.
    reason: str | None = None
    # The case's dir in the base, if it had another.
    moved_from: str | None = None
    loosened: list[Loosening] = []
    edited_graders: list[str] = []
    # What the base's runs used.
    summary: ArmSummary | None = None
    uses: list[Use] | None = None
    # The base lacks the case, and --against-missing supplied its scores.
    is_new: bool | None = None


class CaseVerdict(Part):
    """Whether a case passed, which gates it failed, and the diagnosis."""

    status: Literal["passed", "failed", "incomplete", "skipped"] = "incomplete"
    failures: list[GateFailure] = []
    # Such as "confirmed 8 of 9", when there were confirmation runs.
    confirmation: str | None = None
    findings: list[Finding] = []
    change: CaseChange | None = None
    flaky: Flakiness | None = None


class CaseResult(Part):
    """One case: its definition, its runs and its verdict."""

    name: str
    dir: str
    source: str = "prose"
    prompt_markdown: str = ""
    model: str | None = None
    runs_per_case: int = 3
    timeout_seconds: int = 300
    max_turns: int = 10
    graders: list[GraderDefinition] = []
    # Every planned run is here, unscored ones too.
    arms: Arms = Field(default_factory=Arms)
    aggregates: CaseAggregates = Field(default_factory=CaseAggregates)

    file: str | None = None
    description: str | None = None
    tags: list[str] = []
    threshold: float = 1.0
    min_delta: float | None = None
    must_not_trigger: bool = False
    # The limits on cost, tokens and turns, by their keys in evalgate.yaml.
    budget: dict[str, float] | None = None
    # A hook that cannot start is reported, but does not fail the case.
    allow_hook_failures: bool = False
    # A digest of its `user` and its scripted steps, if it has any.
    script_digest: str | None = None
    # The plugin has a skill, command or agent that the model could choose.
    has_skills: bool = False
    # "project" if a project's set-up is under test, and not a plugin.
    subject: Literal["project"] | None = None
    grants: list[str] = []
    # Its runs have network grants or real servers, so their traces may hold private data.
    reaches_outside: bool = False
    # A digest of the prompt, limits, fixtures, mocks and graders: it changes when the case is edited.
    fingerprint: str | None = None
    confirmation_runs: Arms | None = None
    # The runs of the plugin that --against names. Each belongs to the planned or confirmation run of its number.
    against_runs: list[Run] | None = None
    preferences: list[Preference] | None = None
    history: CaseHistory | None = None
    drift: Drift | None = None
    base: CaseBase | None = None
    verdict: CaseVerdict = Field(default_factory=CaseVerdict)

    @property
    def under_test(self) -> str:
        """What reports call it."""
        return "set-up" if self.subject else "plugin"


class QueryResult(Part):
    """One routing query: what should take its prompt, its runs, and what did take it."""

    nullable = ("skill",)

    prompt: str
    # Skills, commands and agents are named as Claude Code lists them, such as "plugin:skill".
    skill: str | None = None
    also_accepted: list[str] = []
    # In place of `skill`: these must stay out, and anything else may take the prompt.
    not_skills: list[str] = []
    # It identifies the query, and is where its traces are.
    dir: str
    file: str | None = None
    line: int | None = None
    fingerprint: str | None = None
    reaches_outside: bool = False
    allow_hook_failures: bool = False
    runs_planned: int = 1
    # The planned runs, and then those that confirm a miss.
    runs: list[Run] = []
    # The same for the version that --against names.
    against_runs: list[Run] | None = None
    # By the majority of its runs.
    status: Literal["passed", "missed", "incomplete"] = "incomplete"
    taken_by: list[str] = []
    # Absent if the base has no such query.
    passed_in_base: bool | None = None

    @property
    def accepted(self) -> list[str]:
        return [self.skill, *self.also_accepted] if self.skill else []


class Rate(Part):
    """So many queries of so many. The value and its interval are absent if there are none."""

    right: int = 0
    total: int = 0
    value: float | None = None
    interval: Interval | None = None


class SkillRouting(Part):
    """How often one skill, command or agent takes its own queries, and no others."""

    name: str
    kind: Literal["skill", "command", "agent"] = "skill"
    file: str | None = None
    # The queries that it should take, in all shards together.
    queries_found: int = 0
    min_precision: float = 1.0
    min_recall: float = 1.0
    precision: Rate = Field(default_factory=Rate)
    recall: Rate = Field(default_factory=Rate)


class RoutingChange(Part):
    """How routing changed from the base."""

    status: Literal["unchanged", "within_noise", "improved", "regressed", "not_comparable"] = "not_comparable"
    # Why it is not comparable.
    reason: str | None = None
    # Queries that passed in the base and are missed now, and the reverse.
    lost: int = 0
    gained: int = 0


class Routing(Part):
    """The queries of routing.yaml, and the figures of each skill under test."""

    queries: list[QueryResult] = []
    skills: list[SkillRouting] = []
    # Before sharding.
    queries_found: int = 0
    change: RoutingChange | None = None


class CoveredPart(Part):
    """A part of a plugin, and how many cases and routing queries used it."""

    kind: PartKind
    # With its plugin's name before it. A hook's is its event and matcher, as in "demo:PreToolUse:Bash".
    name: str
    file: str
    line: int | None = None
    digest: str = ""
    cases: int = 0
    # From the base.
    change: Literal["added", "edited", "lost_its_cases"] | None = None

    @property
    def id(self) -> str:
        return f"{self.kind} {self.name}"


class Coverage(Part):
    """Which parts of the plugins the runs used."""

    parts: list[CoveredPart] = []
    # Every case ran, so a part that none used is known to be uncovered.
    complete: bool = False
    gate: Literal["changed", "all"] | None = None
    # What the base says of its parts. It is kept so that shards can be merged without the base at hand.
    base_digests: dict[str, str] | None = None
    used_in_base: list[str] | None = None


class PluginInfo(Part):
    """A plugin under test."""

    name: str
    path: str
    version: str | None = None
    problem: str | None = None


class Shard(Part):
    """Which part of a split suite ran, counted from 1."""

    index: int = Field(ge=1, le=256)
    total: int = Field(ge=1, le=256)


class Against(Part):
    """The other version of the plugin that was run as the base."""

    # A git ref or a folder, as it was given.
    name: str
    commit: str | None = None
    # It ran only for the cases that had no other base.
    only_missing: bool = False
    # Some of the files that git ignores, which it got as they are today although they may be built from the change.
    borrowed: list[str] | None = None


class SuiteInfo(Part):
    """The suite, and the settings that it ran with."""

    root: str = "."
    ablation: Literal["none", "with-without"] = "with-without"
    model_override: str | None = None
    judge_model: str | None = None
    threshold: float = 1.0
    concurrency: int = 1
    plugins: list[PluginInfo] = []

    # The root relative to its git repository ("." at the top), for annotations and for telling suites apart.
    path: str = "."
    eval_dir: str | None = None
    sandbox: Literal["docker", "process"] | None = None
    # What the operator granted: tools, "host:NAME", "real-servers", "mocks-off".
    grants: list[str] = []
    provider: str | None = None
    credential: str | None = None
    scripted: bool = False
    # The most runs per arm with confirmation. None turns confirmation off.
    max_runs: int | None = None
    # --max-runs was given, which turns confirmation on for cases with threshold 1.0 too.
    max_runs_given: bool = False
    # --runs and --min-delta, so that shards that differ in them are told apart.
    runs: int | None = None
    min_delta: float | None = None
    fail_on_regression: bool = False
    report_only: bool = False
    free_only: bool = False
    max_cost_usd: float | None = None
    cache: str | None = None
    case_filters: list[str] = []
    tag_filters: list[str] = []
    shard: Shard | None = None
    # Before filters and sharding.
    cases_found: int | None = None
    against: Against | None = None
    margin: float = 0.2
    # Those of --models. `modelOverride` says which of them this result is for.
    models: list[str] | None = None


class ProblemInfo(Part):
    """An error, warning or note about the suite or its settings."""

    severity: Literal["error", "warning", "note"]
    message: str
    # Relative to the suite's root.
    file: str | None = None
    line: int | None = None
    fix: str | None = None
    case: str | None = None


class SuiteAggregates(Part):
    """The suite's counts and means.

    Means are absent if a planned run is unscored. The score is absent too if a run with the plugin failed to start.
    """

    nullable = ("overallScore", "overallPassRate")

    cases_total: int = 0
    cases_passed: int = 0
    overall_score: float | None = None
    overall_pass_rate: float | None = None
    mean_delta: float | None = None

    score_interval: Interval | None = None
    delta_interval: Interval | None = None
    delta_clear: bool | None = None
    # What all runs cost when they were live.
    live_cost_usd: float = 0
    # Counts of scored runs by `Run.source`.
    runs_by_source: dict[str, int] = {}
    runs_unscored: int = 0
    served_models: list[str] = []


class BaseComparison(Part):
    """How the suite changed from the base, which is an earlier result or another version of the plugin."""

    commit: str | None = None
    started_at: str | None = None
    status: Literal["unchanged", "within_noise", "improved", "regressed", "not_comparable"]
    # Why it is not comparable.
    reason: str | None = None
    # The change in mean score over the cases that compare.
    change: float | None = None
    new_cases: list[str] = []
    removed_cases: list[str] = []
    # Those of the suite as a whole. Each case holds its own.
    loosened: list[Loosening] = []
    # In a shard, the names of the base's other cases by their dir, so that merging can tell which were removed.
    other_cases: dict[str, str] | None = None
    # Whether the change is better. "same" means within `suite.margin`. None if nothing compares.
    answer: Answer | None = None
    # What a run used in the base and uses now, as means over the cases that compare.
    summary_before: ArmSummary | None = None
    summary_after: ArmSummary | None = None


class TrendPoint(Part):
    """One complete result in the trend."""

    started_at: str
    commit: str | None = None
    score: float
    delta: float | None = None
    live_cost_usd: float = 0
    claude_version: str | None = None
    # Cases were added, edited or removed since the point before it.
    cases_changed: bool | None = None


class Verdict(Part):
    """Whether the suite passed, and the exit code."""

    # "failed" stands under --report-only too; that changes only the exit code.
    status: Literal["passed", "failed", "incomplete"] = "incomplete"
    exit_code: int = 2
    # Those of the suite as a whole. Each case holds its own.
    failures: list[GateFailure] = []


class ResultDocument(Part):
    """The result of one evaluation. Every report and the exit code are made from it."""

    schema_version: Literal[1] = 1
    claude_version: str = ""
    started_at: str = ""
    duration_seconds: int = 0
    # Money spent this time, failed attempts included.
    cost_usd: float = 0
    partial: bool = False
    partial_reason: PartialReason | None = None
    suite: SuiteInfo = Field(default_factory=SuiteInfo)
    cases: list[CaseResult] = []
    aggregates: SuiteAggregates = Field(default_factory=SuiteAggregates)

    evalgate_version: str | None = None
    commit: str | None = None
    partial_message: str | None = None
    signal: Literal["SIGINT", "SIGTERM"] | None = None
    # Load errors, warnings and notes, such as a price that had to be assumed.
    problems: list[ProblemInfo] = []
    routing: Routing | None = None
    coverage: Coverage | None = None
    base: BaseComparison | None = None
    # Comparable, complete results, oldest first. The last is this one, if it qualifies.
    trend: list[TrendPoint] = []
    # With --models, the result of each model after the first. This document's verdict and cost cover them all.
    other_models: "list[ResultDocument] | None" = None
    verdict: Verdict = Field(default_factory=Verdict)
