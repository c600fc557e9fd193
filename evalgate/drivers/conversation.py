"""The driver of a case with a `user`, who answers questions, reviews plans and sends follow-ups."""

from dataclasses import dataclass
from typing import Any, Self

from evalgate.drivers.base import Driver, Response
from evalgate.drivers.persona import Persona
from evalgate.errors import UserError
from evalgate.formats import regex_pool
from evalgate.formats.dialogue import PLAN_TOOL, UNANSWERED, user_turns
from evalgate.formats.trace import ToolCall, Trace, blocks_of
from evalgate.graders.evidence import Ask
from evalgate.suite.model import Case
from evalgate.suite.scripts import Rejection, User, as_list
from evalgate.tasks import together

_PLAN_QUESTION = "Is the plan approved?"


@dataclass(frozen=True)
class Conversation(Driver):
    """Plays the user from the script, and from the persona where the script has nothing to say."""

    converses = True

    user: User

    @classmethod
    def for_case(cls, case: Case) -> Self | None:
        return cls(case.user) if case.user else None

    async def next_message(self, trace: Trace, ask: Ask) -> str | None:
        if trace.result and trace.result.get("is_error"):
            # Such as the limit of turns, which would start afresh with the next message.
            return None
        scripted, sent = as_list(self.user.replies), user_turns(trace) - 1
        if sent < len(scripted):
            return scripted[sent]
        if self.user.persona and sent < len(scripted) + self.user.max_replies:
            return await Persona(self.user.persona, ask).follow_up(trace)
        return None

    async def respond(self, call: ToolCall, trace: Trace, ask: Ask) -> Response:
        if call.name == PLAN_TOOL:
            return await self._review_plan(trace, ask)
        questions = call.input["questions"]
        answers = await together(self._answer(question, trace, ask) for question in questions)
        pairs = [(question["question"], answer) for question, answer in zip(questions, answers, strict=True)]
        lines = (f'"{asked}"="{answer}"' if answer else f'"{asked}" was not answered.' for asked, answer in pairs)
        text = "\n".join(["The user responded to your questions:", *lines])
        return Response(text, agrees=any(answers), unanswered=tuple(asked for asked, answer in pairs if not answer))

    async def _answer(self, question: dict[str, Any], trace: Trace, ask: Ask) -> str | None:
        for pattern, answer in self.user.answers.items():
            try:
                found = await regex_pool.find(pattern, "i", [question["question"], question.get("header", "")])
            except regex_pool.RegexFailure as error:
                raise UserError(f"A regex in `user.answers` failed: {error}") from error
            if found != [None, None]:
                return ", ".join(_option(question, text) for text in as_list(answer))
        return await Persona(self.user.persona, ask).answer(trace, question) if self.user.persona else None

    async def _review_plan(self, trace: Trace, ask: Ask) -> Response:
        objection: str | None = None
        if verdicts := as_list(self.user.plan):
            verdict = verdicts[min(_plans_reviewed(trace), len(verdicts) - 1)]
            approves, objection = verdict == "approve", verdict.reject if isinstance(verdict, Rejection) else ""
        elif self.user.persona:
            approves, objection = await Persona(self.user.persona, ask).review_plan(trace)
        else:
            approves = False
        if approves:
            return Response("The user approved your plan. Plan mode is over, so you can carry it out.", agrees=True)
        if objection is None:
            return Response("The user gave no verdict on your plan, so it is not approved.", False, (_PLAN_QUESTION,))
        return Response(f"The user rejected your plan. {objection}".strip(), agrees=False)


def _option(question: dict[str, Any], answer: str) -> str:
    """The label that the answer spells. Any other answer is typed in, as a user can always do."""

    def plain(label: str) -> str:
        return label.casefold().removesuffix("(recommended)").strip()

    return next((option["label"] for option in question["options"] if plain(option["label"]) == plain(answer)), answer)


def _plans_reviewed(trace: Trace) -> int:
    answered = {block.get("tool_use_id") for event in trace.events if UNANSWERED in event for block in blocks_of(event)}
    return sum(call.name == PLAN_TOOL and call.id in answered for call in trace.tool_calls)
