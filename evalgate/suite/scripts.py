"""The `user` and `agent` sections of case.yaml, which say what the user does and script the agent's side."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, TypeVar

from pydantic import Field

from evalgate.formats import limits
from evalgate.formats.yaml12 import Keys
from evalgate.graders.base import KeyProblem, Spec
from evalgate.graders.regex import regex_problems

T = TypeVar("T")


class Mistake(NamedTuple):
    """A problem, and the keys that lead to it from its section."""

    keys: Keys
    problem: KeyProblem


class Rejection(Spec):
    """The user's objection to a plan."""

    reject: str = Field(min_length=1, description="What the user wants changed.")


PlanVerdict = Literal["approve", "reject"] | Rejection


class User(Spec):
    """The `user` section. Its script goes first, and its persona does what the script leaves open."""

    answers: dict[str, str | list[str]] = Field(
        default={}, description="A regex on a question of AskUserQuestion, and the option or options to choose."
    )
    plan: PlanVerdict | list[PlanVerdict] = Field(default=[], description="The verdict on each plan. The last repeats.")
    replies: str | list[str] = Field(default=[], description="What the user says after each of the agent's turns.")
    persona: str = Field(default="", description="Who the user is and what they know. The judge's model plays them.")
    max_replies: int = Field(
        default=5, ge=0, le=limits.USER_REPLIES, description="The most follow-ups that the persona may write."
    )

    def mistakes(self) -> Iterator[Mistake]:
        for pattern, answer in self.answers.items():
            yield from (Mistake(("answers", pattern), problem) for problem in regex_problems("answers", pattern, "i"))
            if not (answer and all(map(str.strip, as_list(answer)))):
                yield _error(("answers", pattern), "The answer is empty.", "Name an option, or write an answer.")
        replies = as_list(self.replies)
        if len(replies) > limits.USER_REPLIES:
            yield _error(("replies",), f"There are over {limits.USER_REPLIES} replies.", "Split the case.")
        if not all(map(str.strip, replies)):
            yield _error(("replies",), "A reply is empty.", "Write it, or remove it.")
        if "max_replies" in self.model_fields_set and not self.persona:
            yield _error(("max_replies",), "`max_replies` limits a persona, and there is none.", "Remove it.")


class Step(Spec):
    """One thing that a scripted agent does."""

    tool: str = Field(default="", description="The tool to call, such as Bash.")
    input: dict[str, Any] = Field(default={}, description="The call's input.")
    say: str = Field(default="", description="Text to reply with. It ends the agent's turn, unless a tool is next.")


class Agent(Spec):
    """The `agent` section."""

    steps: list[Step] = Field(description="What the agent does, in place of the model.")

    def mistakes(self) -> Iterator[Mistake]:
        if not 0 < len(self.steps) <= limits.AGENT_STEPS:
            yield _error(("steps",), f"There are {len(self.steps)} steps.", f"Write 1 to {limits.AGENT_STEPS}.")
        for index, step in enumerate(self.steps):
            if bool(step.tool) == bool(step.say.strip()) or (step.input and not step.tool):
                message = "A step is either a `tool` with its `input`, or a `say`."
                yield _error(("steps", index), message, "Give each step a `-` of its own, and one of the two.")


def as_list(value: T | list[T]) -> list[T]:
    """A list of one may be written without the list."""
    return value if isinstance(value, list) else [value]


def _error(keys: Keys, message: str, fix: str) -> Mistake:
    return Mistake(keys, KeyProblem("error", str(keys[0]), message, fix))
