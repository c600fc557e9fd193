"""The judge model as one run's graders and agent mocks see it: recorded answers first, and never a bad reply."""

from collections.abc import Callable
from typing import Any

from evalgate.errors import Unscored
from evalgate.gateway.budget import Account
from evalgate.gateway.faults import NotRecorded
from evalgate.gateway.session import Session
from evalgate.gateway.tape import Tape
from evalgate.recordings.digests import digest
from evalgate.recordings.store import Entry
from evalgate.runner.judge_client import JudgeClient, Question
from evalgate.runner.services import Services
from evalgate.text import one_line

_TRIES = 4
_ROOM_FOR_A_VOTE = 2048


class RunJudge:
    def __init__(
        self, lineage: str, account: Account, client: JudgeClient, services: Services, *, persists: bool
    ) -> None:
        self.account = account
        self.max_tokens = _ROOM_FOR_A_VOTE
        # What the answers that were used cost when they were live, by key.
        self.used: dict[str, float] = {}
        self._lineage = lineage
        self._persists = persists
        self._client = client
        self._services = services
        # A run that is tried again must get the same answers from its mocks, whatever the cache setting.
        self._answers: dict[str, Entry] = {}

    @property
    def live_cost(self) -> float:
        return sum(self.used.values())

    async def __call__(
        self, system: str, content: list[dict[str, Any]], *, sample: str, accept: Callable[[str], bool]
    ) -> str:
        key = digest("answer", self._lineage, self._client.identity, sample, system, content)
        entry = self._answers.get(key) or self._services.store.get(key)
        if entry is None or not accept(entry.value["text"]):
            entry = self._answers[key] = await self._ask_live(Question(system, content), accept)
            if self._persists:
                self._services.store.put(key, entry)
        self.used[key] = entry.value["cost"]
        return str(entry.value["text"])

    async def _ask_live(self, question: Question, accept: Callable[[str], bool]) -> Entry:
        if self._services.settings.cache == "only":
            raise NotRecorded
        max_tokens, cost, fault = self.max_tokens, 0.0, ""
        for _ in range(_TRIES):
            tape = Tape(self._lineage, self._services.store, persists=False)
            session = Session(self.account, tape, for_judge=True)
            reply = await self._client.ask(question, session, max_tokens)
            cost += sum(turn.cost for turn in tape.played.values())
            if any(turn.stop_reason == "refusal" for turn in tape.played.values()):
                model = self._services.settings.judge_model
                raise Unscored(
                    "judge_refused",
                    f"{model} refused to answer as a judge or an agent mock. "
                    "Reword the criteria or the mock, or choose another --judge-model.",
                )
            if reply.error:
                fault = reply.error
            elif any(turn.stop_reason == "max_tokens" for turn in tape.played.values()):
                max_tokens, fault = min(4 * max_tokens, 32_000), "its reply was too long"
            elif accept(reply.text):
                return Entry({"text": reply.text, "cost": cost})
            else:
                fault = f"it replied {one_line(reply.text, 100)!r}"
        raise Unscored(
            "provider_error", f"{self._services.settings.judge_model} gave no usable answer in {_TRIES} tries: {fault}."
        )
