"""The `command` grader. engine/command_grader.py provides the sandbox that its command runs in."""

from collections.abc import Iterator
from typing import ClassVar, Literal

from pydantic import Field

from evalgate.graders.base import Grade, GraderSpec, KeyProblem, unwritten_text_problems
from evalgate.graders.evidence import GradingContext
from evalgate.graders.fitting import excerpt


class CommandGrader(GraderSpec):
    """Runs a shell command on the finished workspace, and passes if it exits with 0."""

    type: Literal["command"] = "command"
    run: str
    timeout_seconds: int = Field(default=120, ge=1, le=3600)

    body_key = "run"
    key_aliases: ClassVar = {"timeout": "timeout_seconds"}
    runs_a_command = True
    reads_case_files = True

    async def grade(self, context: GradingContext) -> Grade:
        ended = await context.run_command(self)
        status = f"timed out after {self.timeout_seconds} s" if ended.exit_code is None else f"exit {ended.exit_code}"
        output = excerpt(ended.output.strip())
        return Grade(ended.exit_code == 0, f"{status}: {output}" if output else status)

    def problems(self) -> Iterator[KeyProblem]:
        return unwritten_text_problems("run", self.run, "command")
