"""Every setting, declared once and in groups. Flags, EVALGATE_* variables and action inputs all derive from them.

A part of evalgate takes the group that it needs, and the type checker holds it to that.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from evalgate import values
from evalgate.errors import UserError
from evalgate.values import Parser

# The operator's variables that change how Claude Code talks to the model. None of them is a credential.
MODEL_VARIABLES = re.compile(
    r"ANTHROPIC_(MODEL|BETAS|SMALL_FAST_MODEL|DEFAULT_\w+_MODEL\w*|BEDROCK_REGION_PREFIX)"
    r"|ENABLE_TOOL_SEARCH|MAX_THINKING_TOKENS|DISABLE_PROMPT_CACHING\w*|ENABLE_PROMPT_CACHING_1H\w*"
    r"|CLAUDE_CODE_(SUBAGENT_MODEL|EFFORT_LEVEL|MAX_OUTPUT_TOKENS|DISABLE_EXPERIMENTAL_BETAS)"
)


@dataclass(frozen=True)
class Option:
    """How one setting is described and read."""

    help: str
    parse: Parser
    metavar: str = ""
    choices: tuple[str, ...] = ()
    # "words" takes several values after one flag; "lines" takes one, since its values may hold spaces.
    many: Literal["words", "lines"] | None = None
    in_action: bool = True


def _option(default: Any, help: str, parse: Parser = values.text, metavar: str = "", **more: Any) -> Any:
    return field(default=default, metadata={"option": Option(help, parse, metavar, **more)})


def _switch(help: str, default: bool | None = False, **more: Any) -> Any:
    return _option(default, help, values.boolean, **more)


def _choice(default: str | None, help: str, *choices: str, **more: Any) -> Any:
    return _option(default, help, values.one_of(choices), "|".join(choices), choices=choices, **more)


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which cases run."""

    target: str = "."
    case: tuple[str, ...] = _option((), "Run cases whose name matches this glob.", metavar="GLOB", many="lines")
    tag: tuple[str, ...] = _option((), "Run cases that have any of these tags.", metavar="TAG", many="words")
    eval_dir: str | None = _option(None, "The suite's folder below the plugin.", values.plain_folder, "DIR")
    shard: tuple[int, int] | None = _option(None, "Run part I of N, with that share of the cap.", values.shard, "I/N")

    def __post_init__(self) -> None:
        if not self.target.strip():
            raise UserError("The target is empty. Give the plugin's folder, or leave it out for the current one.")


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """The models of the agent and the judge."""

    model: str | None = _option(None, "The agent's model, for every case.", metavar="MODEL")
    models: tuple[str, ...] = _option((), "Run the suite on each of these models.", metavar="MODEL", many="words")
    judge_model: str = _option("haiku", "The model of judges and agent mocks.", metavar="MODEL")
    free_only: bool = _switch("Skip graders that call a judge.")


@dataclass(frozen=True, kw_only=True)
class GateSettings:
    """How often cases run, and what they must reach."""

    runs: int | None = _option(None, "Runs per case and arm, in place of each case's own.", values.whole(1, 50), "N")
    ablation: Literal["none", "with-without"] | None = _choice(
        None, "Whether cases also run without the plugin.", "none", "with-without"
    )
    threshold: float = _option(1.0, "The score that each case must reach.", values.number(0, 1), "SCORE")
    max_runs: int | None = _option(
        None,
        "The most runs per arm for confirming a near miss: 15 where confirmation is on.",
        values.whole(1, 200),
        "N",
    )
    min_delta: float | None = _option(None, "Fail a case whose Δ is below this.", values.number(-1, 1), "D")
    base: Path | None = _option(None, "An earlier result document to compare with.", values.path, "FILE")
    against: str | None = _option(
        None, "A git ref or a folder whose plugin is run on today's cases, as the base.", metavar="REF"
    )
    against_missing: str | None = _option(
        None, "Like --against, but only for cases that --base cannot be compared with.", metavar="REF", in_action=False
    )
    margin: float = _option(
        0.2, "The change in mean score within which two versions count as the same.", values.number(0.01, 0.9), "D"
    )
    judge_ties: bool = _switch("Have the judge compare the two versions' results where their scores are equal.")
    fail_on_regression: bool = _switch("Fail on a drop from the base that is beyond noise.")
    report_only: bool = _switch("Report failed score gates without failing.")
    rules: Path | None = _option(None, "Gate rules to use in place of the suite's evalgate.yaml.", values.path, "FILE")


@dataclass(frozen=True, kw_only=True)
class LimitSettings:
    """Limits on money, on time and on the runs at once."""

    max_cost_usd: float | None = _option(None, "Stop before the provider's bill passes this.", values.dollars, "USD")
    price: tuple[tuple[str, tuple[float, ...]], ...] = _option(
        (), "A model's dollars per million tokens.", values.price, "MODEL=IN,OUT[,CACHE_READ]", many="lines"
    )
    concurrency: int | None = _option(
        None, "The most runs at once. By default it follows memory and the provider.", values.whole(1, 1024), "N"
    )
    outage_seconds: float = _option(
        600.0, "How long to wait for a failing provider.", values.number(0, 86_400), "SECONDS"
    )
    deadline_minutes: float | None = _option(
        None, "Stop after this long, with a partial result.", values.minutes, "MINUTES"
    )
    dry_run: bool = _switch("Say what would run and about what it would cost, for free.")


@dataclass(frozen=True, kw_only=True)
class CacheSettings:
    """Whether and where recordings are kept."""

    cache: Literal["use", "extend", "refresh", "only", "off"] = _choice(
        "use",
        "Use recordings, add a few fresh runs to them, renew them, allow nothing else, or ignore them.",
        *("use", "extend", "refresh", "only", "off"),
    )
    cache_dir: Path | None = _option(
        None, "Where recordings live. By default, the user's cache folder.", values.path, "DIR", in_action=False
    )
    cache_days: float = _option(30.0, "Days until a recording expires.", values.number(0, 3650), "DAYS")
    cache_mb: int = _option(500, "The size that recordings are pruned to.", values.whole(1, 1_000_000), "MB")
    cache_public: bool = _switch(
        "Others can read the recordings, so leave out runs with network grants or real servers.", in_action=False
    )


@dataclass(frozen=True, kw_only=True)
class SandboxSettings:
    """Where runs execute."""

    sandbox: Literal["auto", "docker", "process"] = _choice(
        "auto", "Where runs execute.", "auto", "docker", "process", in_action=False
    )
    image: str | None = _option(
        None, "Your own image for runs. It needs glibc, bash, git, tar and python3.", metavar="IMAGE"
    )
    dockerfile: Path | None = _option(None, "Dockerfile lines that add your toolchain.", values.path, "FILE")
    claude: Path | None = _option(None, "Another Claude Code executable.", values.path, "PATH", in_action=False)
    trust_plugin: bool = _switch("Run the plugin in the process sandbox without asking.", in_action=False)

    def __post_init__(self) -> None:
        if self.sandbox == "process" and self.needs_container:
            raise UserError("--image and --dockerfile are for containers. Leave them out, or use --sandbox docker.")

    @property
    def needs_container(self) -> bool:
        return self.sandbox == "docker" or bool(self.image or self.dockerfile)


@dataclass(frozen=True, kw_only=True)
class GrantSettings:
    """What the operator gives to runs."""

    scaffold: bool | None = _switch("Run scaffold scripts and command graders. On in a container.", default=None)
    allow_tools: tuple[str, ...] = _option((), "Grant these tools to every case.", metavar="TOOL", many="words")
    disallow_tools: tuple[str, ...] = _option((), "Keep these tools from every case.", metavar="TOOL", many="words")
    allow_hosts: tuple[str, ...] = _option((), "Hosts that runs may reach.", values.host, "HOST", many="words")
    mocks: Literal["record", "off"] = _choice(
        "record", "Answer MCP calls from mocks, or start the real servers.", "record", "off"
    )
    allow_real_servers: bool = _switch("Start the plugin's MCP servers that have no mock.")
    user_config: tuple[tuple[str, str], ...] = _option(
        (), "A value for one of the plugin's userConfig options.", values.assignment, "KEY=VALUE", many="lines"
    )


@dataclass(frozen=True, kw_only=True)
class OutputSettings:
    """What is written and printed."""

    json: str | None = _option(
        None, "Be quiet, and write the result here or to stdout.", values.json_path, "PATH", in_action=False
    )
    junit: Path | None = _option(None, "Write JUnit XML here.", values.path, "FILE")
    report: Path | None = _option(None, "Write the HTML report here.", values.path, "PATH", in_action=False)
    history: Path | None = _option(
        None, "A history for the gates to read, and to extend with this result.", values.path, "FILE"
    )
    history_read_only: bool = _switch("Leave the history as it is, as a pull request should.", in_action=False)
    output_dir: Path | None = _option(
        None, "Where results go, in place of a new folder in the suite's results/.", values.path, "DIR", in_action=False
    )
    traces: Literal["all", "offline", "none"] = _choice(
        "all",
        "Whose traces and transcripts the results show. `offline` leaves out runs with network grants or real servers.",
        *("all", "offline", "none"),
    )
    keep_temp: bool = _switch("Keep each run's workspace beside its trace.")
    verbose: bool = _switch("Print each grader's verdict and each retry.")
    no_publish: bool = _switch("Accepted for compatibility. Reports are always local.", in_action=False)
    publish_report: bool = _switch("Needs a claude.ai account, so it only prints a notice.", in_action=False)


@dataclass(frozen=True, kw_only=True)
class PlanSettings(GrantSettings, CacheSettings, ModelSettings):
    """The groups that decide a run's key."""


@dataclass(frozen=True, kw_only=True)
class EngineSettings(PlanSettings, SandboxSettings, LimitSettings):
    """The groups that an evaluator needs. It knows nothing of filters, gates or reports."""


@dataclass(frozen=True, kw_only=True)
class Settings(OutputSettings, EngineSettings, GateSettings, Selection):
    """All groups together."""

    def __post_init__(self) -> None:
        Selection.__post_init__(self)
        SandboxSettings.__post_init__(self)
        if self.judge_ties and self.free_only:
            raise UserError("--judge-ties calls a judge, and --free-only forbids that. Leave one of them out.")


STDOUT = "-"

_GROUPS = (
    *(Selection, ModelSettings, GateSettings, LimitSettings),
    *(CacheSettings, SandboxSettings, GrantSettings, OutputSettings),
)
OPTIONS: dict[str, Option] = {
    item.name: item.metadata["option"] for group in _GROUPS for item in fields(group) if item.metadata
}


def dashed(name: str) -> str:
    """A setting's name as a flag (after "--") and as an action input."""
    return name.replace("_", "-")


def variable(name: str) -> str:
    return f"EVALGATE_{name.upper()}"


def parse_text(name: str, text: str, source: str) -> Any:
    """One setting from a variable or an action input. `source` is what an error calls it."""
    option = OPTIONS[name]
    if option.many is None:
        return values.parse(option.parse, text.strip(), source)
    items = values.split_words(text) if option.many == "words" else text.splitlines()
    return tuple(values.parse(option.parse, item.strip(), source) for item in items if item.strip())


def read_variables(environ: Mapping[str, str], names: Iterable[str]) -> dict[str, Any]:
    """Those of these settings that have an EVALGATE_* variable. An empty variable is no variable."""
    texts = {name: environ.get(variable(name), "").strip() for name in names}
    return {name: parse_text(name, text, variable(name)) for name, text in texts.items() if text}
