"""Every type of grader. To add one, import its class and give it a line in `Grader`."""

from typing import Annotated, get_args

from pydantic import Field

from evalgate.graders.base import GraderSpec
from evalgate.graders.command import CommandGrader as CommandGrader
from evalgate.graders.evidence import FileTarget as FileTarget
from evalgate.graders.file_changed import FileChangedGrader as FileChangedGrader
from evalgate.graders.file_exists import FileExistsGrader as FileExistsGrader
from evalgate.graders.json_schema import JsonSchemaGrader as JsonSchemaGrader
from evalgate.graders.llm import BaselineGrader as BaselineGrader
from evalgate.graders.llm import LlmGrader as LlmGrader
from evalgate.graders.regex import RegexGrader as RegexGrader
from evalgate.graders.tool_calls import ToolOrderGrader as ToolOrderGrader
from evalgate.graders.tool_calls import ToolUsedGrader as ToolUsedGrader

Grader = Annotated[
    RegexGrader
    | ToolUsedGrader
    | ToolOrderGrader
    | FileExistsGrader
    | LlmGrader
    | BaselineGrader
    | CommandGrader
    | FileChangedGrader
    | JsonSchemaGrader,
    Field(discriminator="type"),
]  # fmt: skip

# Each class by the `type` that authors write.
GRADER_TYPES: dict[str, type[GraderSpec]] = {
    spec.model_fields["type"].default: spec for spec in get_args(get_args(Grader)[0])
}
