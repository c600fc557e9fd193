"""The base class of graders, and what its methods give back: a grade for a run, and problems for `validate`."""

import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field
from pydantic.json_schema import SkipJsonSchema

if TYPE_CHECKING:
    from evalgate.formats.trace import Trace
    from evalgate.graders.evidence import GradingContext, Target

# What `init --bare` writes, in evalgate or in `claude plugin eval`. Any other TODO may be a real prompt.
_PLACEHOLDER = re.compile(
    r"TODO: (describe what (the agent should|a successful)|write (the request as|what a good)) .*"
)


def _without_docstring(schema: dict[str, Any]) -> None:
    schema.pop("description", None)


class Spec(BaseModel):
    """A mapping in a suite's files. Its fields are the keys that authors write, and no other key is allowed."""

    # Docstrings are written for programmers, so they stay out of the published schemas.
    # Validators are built on first use, so a type of grader costs little to the suites that do not use it.
    model_config = ConfigDict(extra="forbid", frozen=True, json_schema_extra=_without_docstring, defer_build=True)


class GraderSpec(Spec):
    """A grader as its author wrote it.

    A type of grader is a subclass that fixes `type`, adds its keys as fields and implements `grade`. Everything else
    here is a default that it may override.
    """

    name: str
    weight: float = Field(default=1, gt=0, allow_inf_nan=False)
    arm: Literal["with-only", "both"] | None = None
    # Where it was declared; set by the loader.
    file: SkipJsonSchema[Path | None] = Field(default=None, exclude=True)
    line: SkipJsonSchema[int] = Field(default=1, exclude=True)
    type: str

    # The key that the body of a Markdown grader file fills.
    body_key: ClassVar[str | None] = None
    # Other accepted spellings of keys, each with the field that it means.
    key_aliases: ClassVar[Mapping[str, str]] = {}
    # The fix to suggest for each key that authors give this type by mistake.
    key_advice: ClassVar[Mapping[str, str]] = {}
    # It costs money, so estimates count it and --free-only skips it.
    calls_a_judge: ClassVar[bool] = False
    # It takes a sandbox of its own, so it is graded after the others, one at a time.
    runs_a_command: ClassVar[bool] = False
    # Its grade depends on files in the case's folder, and not only on its keys.
    reads_case_files: ClassVar[bool] = False

    @abstractmethod
    async def grade(self, context: "GradingContext") -> "Grade":
        """Grades one finished run. Raises MissingEvidence if what it should look at is not there."""

    @property
    def can_settle(self) -> bool:
        """Whether its verdict can be final before the run is over. A type that says so implements `is_settled`."""
        return False

    async def is_settled(self, trace: "Trace") -> bool:
        """Whether every run whose trace starts with this one gets the same verdict."""
        return False

    def problems(self) -> Iterable["KeyProblem"]:
        """The mistakes that show without a run, beyond those that the types of the fields rule out."""
        return ()

    def config(self) -> dict[str, Any]:
        """The options as the result document shows them."""
        return self.model_dump(exclude={"name", "type", "weight"}, exclude_none=True)

    @property
    def rubric(self) -> str | None:
        """What its judge is asked to check, for reports."""
        return getattr(self, self.body_key) if self.calls_a_judge and self.body_key else None

    @property
    def graded_target(self) -> "Target | None":
        """The part of the run that it looks at, for a type that lets the author choose."""
        return None

    @property
    def forbids_a_new_file(self) -> bool:
        """Whether it fails only if the run creates some file."""
        return False


class Vote(NamedTuple):
    """One answer of a judge."""

    passed: bool
    reason: str


class Grade(NamedTuple):
    """Whether one run passed one grader, and why."""

    passed: bool
    explanation: str
    # An excerpt of what the grader looked at.
    evidence: str | None = None
    votes: tuple[Vote, ...] = ()


class MissingEvidence(Exception):
    """What a grader should look at is absent or unusable, so it fails whatever it asserts. The message says why."""


class KeyProblem(NamedTuple):
    """A mistake in the value of one key. The loader adds the key's file and line."""

    severity: Literal["error", "warning", "note"]
    key: str
    message: str
    fix: str
    # The allowed values, of which the loader suggests the closest.
    choices: tuple[str, ...] = ()


def never_passes(key: str, why: str, fix: str) -> KeyProblem:
    return KeyProblem("error", key, f"This grader can never pass: {why}.", fix)


def never_fails(key: str, why: str, fix: str) -> KeyProblem:
    return KeyProblem("warning", key, f"This grader can never fail: {why}.", fix)


def unwritten_text_problems(key: str, text: str, noun: str) -> Iterator[KeyProblem]:
    """An error for a prompt, a rubric or a command that is empty or still a placeholder."""
    if not text.strip():
        yield KeyProblem("error", key, f"The {noun} is empty.", f"Write the {noun}.")
    elif _PLACEHOLDER.fullmatch(text.strip()):
        yield KeyProblem("error", key, f"The {noun} is still a placeholder.", f"Replace the TODO line with the {noun}.")
