"""A plugin of four skills, queries for it, and a scripted model that chooses by the words of the descriptions."""

import json
import random
import re
from collections import Counter
from collections.abc import Mapping, Sequence

from benchmarks.suites import prose
from evalgate.scripted import Reply, Request, ToolUse
from evalgate.scripted.script import offered_skills

# The words that users have for each skill's subject.
SUBJECTS = {
    "billing": ("invoice", "refund", "payment"),
    "deploy": ("release", "rollout", "staging"),
    "schema": ("migration", "column", "postgres"),
    "triage": ("outage", "incident", "paging"),
}
_UNRELATED = ("weather", "recipe", "holiday")
_VOCABULARY = frozenset(word for words in (*SUBJECTS.values(), _UNRELATED) for word in words)
_VAGUE = "Helps with the usual work of the team."


def description(words: Sequence[str]) -> str:
    return f"Use when the user asks about: {', '.join(words)}." if words else _VAGUE


def plugin_files(vague: Sequence[str] = ()) -> dict[str, str]:
    """The `vague` skills' descriptions have none of their subjects' words."""
    files = {".claude-plugin/plugin.json": json.dumps({"name": "bench", "version": "1.0.0"})}
    for name, words in SUBJECTS.items():
        about, body = description(() if name in vague else words), prose(1000, random.Random(name))
        files[f"skills/{name}/SKILL.md"] = f"---\nname: {name}\ndescription: {about}\n---\n\n{body}\n"
    return files


def queries(number: int, seed: int = 0) -> list[dict]:
    """As routing.yaml lists them. One in five is for no skill, and each has two of its subject's three words."""
    subjects, chance = [*SUBJECTS.items(), (None, _UNRELATED)], random.Random(seed)
    chosen = [subjects[index % len(subjects)] for index in range(number)]
    return [
        {
            "prompt": "Ticket {}-{}: see to the {} and the {}.".format(seed, index, *chance.sample(words, 2)),
            "skill": name,
        }
        for index, (name, words) in enumerate(chosen)
    ]


def words_in(text: str) -> set[str]:
    return set(re.findall("[a-z]+", text.lower())) & _VOCABULARY


def choose(prompt: str, descriptions: Mapping[str, str], noise: float, chance: random.Random) -> str | None:
    """The skill that shares the most words with the prompt, if any does. With `noise`, any skill or none."""
    if chance.random() < noise:
        return chance.choice([*descriptions, None])
    shared = {name: len(words_in(prompt) & words_in(text)) for name, text in descriptions.items()}
    most = max(shared.values())
    return chance.choice([name for name, number in shared.items() if number == most]) if most else None


def rewrite(asked: Mapping) -> list[dict[str, str]]:
    """The proposer's candidates: one that grabs every prompt, one that learns the misses' words, and a rewording."""
    present = {skill["name"]: skill["description"] for skill in asked["skills"]}
    learnt: dict[str, set[str]] = {}
    for miss in asked["missed"]:
        for name in miss["should_take"]:
            learnt.setdefault(name, words_in(present[name])).update(words_in(miss["prompt"]))
    first = min(learnt or present)
    return [
        {first: description(sorted(_VOCABULARY))},
        {name: description(sorted(words)) for name, words in learnt.items()},
        {first: f"{present[first]} Take {len(asked['failed_before'])}."},
    ]


class WordModel:
    """A script. Each prompt has its own sequence of noise, so the order of requests does not change the choices."""

    def __init__(self, noise: float = 0, seed: int = 0) -> None:
        self._noise, self._seed = noise, seed
        self._asked: Counter[str] = Counter()

    def __call__(self, request: Request) -> Reply:
        if not request.is_agent:
            return Reply(json.dumps({"candidates": rewrite(json.loads(request.prompt))}), hidden_tokens=500)
        if request.turn == 0:
            offered = offered_skills(request)
            self._asked[situation := f"{request.prompt} {offered}"] += 1
            chance = random.Random(f"{self._seed} {situation} {self._asked[situation]}")
            if name := choose(request.prompt, offered, self._noise, chance):
                return Reply(ToolUse("Skill", {"skill": name}))
        return self.work(request)

    def work(self, request: Request) -> Reply:
        return Reply("Done.")
