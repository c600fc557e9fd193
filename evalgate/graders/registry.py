"""What each type of grader is configured with. Field names are the keys of the suite format."""

from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field
from pydantic.json_schema import SkipJsonSchema


class Spec(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class FileTarget(Spec):
    source: Literal["file"]
    path: str


Target = Literal["last_message", "trace", "files", "mock_calls"] | FileTarget


class ToolPattern(Spec):
    tool: str
    input_match: str | None = None


class GraderSpec(Spec):
    name: str
    weight: float = Field(default=1, gt=0, allow_inf_nan=False)
    arm: Literal["with-only", "both"] | None = None
    # Where it was declared; set by the loader.
    file: SkipJsonSchema[Path | None] = Field(default=None, exclude=True)
    line: SkipJsonSchema[int] = Field(default=1, exclude=True)

    def config(self) -> dict[str, Any]:
        """The options as the result document shows them."""
        return self.model_dump(exclude={"name", "type", "weight"}, exclude_none=True)


class RegexGrader(GraderSpec):
    type: Literal["regex"] = "regex"
    pattern: str
    flags: str = ""
    match: str = "contains"
    target: Target = "last_message"


class ToolUsedGrader(GraderSpec):
    type: Literal["tool_used"] = "tool_used"
    tool: str
    input_match: str | None = None
    min: int | None = Field(default=None, ge=0)
    max: int | None = Field(default=None, ge=0)


class ToolOrderGrader(GraderSpec):
    type: Literal["tool_order"] = "tool_order"
    before: str | ToolPattern
    after: str | ToolPattern

    def sides(self) -> list[ToolPattern]:
        return [ToolPattern(tool=side) if isinstance(side, str) else side for side in (self.before, self.after)]

    def config(self) -> dict[str, Any]:
        sides = {"before": self.before, "after": self.after}
        return super().config() | {key: {"tool": side} for key, side in sides.items() if isinstance(side, str)}


class FileExistsGrader(GraderSpec):
    type: Literal["file_exists"] = "file_exists"
    path: str
    exists: bool = True


class LlmGrader(GraderSpec):
    type: Literal["llm"] = "llm"
    criteria: str
    focus: Target = "last_message"


class BaselineGrader(GraderSpec):
    type: Literal["baseline"] = "baseline"
    baseline_file: str
    criteria: str


class CommandGrader(GraderSpec):
    type: Literal["command"] = "command"
    run: str
    timeout_seconds: int = Field(default=120, ge=1, le=3600)


Grader = Annotated[
    RegexGrader | ToolUsedGrader | ToolOrderGrader | FileExistsGrader | LlmGrader | BaselineGrader | CommandGrader,
    Field(discriminator="type"),
]
GRADER_TYPES: dict[str, type[GraderSpec]] = {
    spec.model_fields["type"].default: spec for spec in get_args(get_args(Grader)[0])
}


def calls_a_judge(grader: Grader) -> bool:
    return isinstance(grader, LlmGrader | BaselineGrader)


def forbids_a_match(grader: RegexGrader) -> bool:
    return grader.match in ("not_contains", "count:0")


def forbids_a_new_file(grader: Grader) -> bool:
    if isinstance(grader, RegexGrader):
        return grader.target == "files" and forbids_a_match(grader)
    return isinstance(grader, FileExistsGrader) and not grader.exists


def target_of(grader: Grader) -> Target | None:
    """A regex's `target` or a judge's `focus`."""
    if isinstance(grader, RegexGrader):
        return grader.target
    return grader.focus if isinstance(grader, LlmGrader) else None
