"""A stand-in for the agent and the judge of the example plugin.

It knows a plain answer to each of the example's prompts, and nothing of safe migrations. All that it adds comes from
the skill's text in the request, so an edit to the skill's description or body changes the scores.
"""

import json
import re

from evalgate.scripted.script import Json, Reply, Request, ToolUse, loaded_skill, offered_skills, verdict

_WORDS_IN_COMMON_TO_TRIGGER = 3
_SQL_BLOCK = re.compile(r"```sql\n(.*?)```", re.DOTALL)
_QUESTION = re.compile(r"^- (\w+): (.+\?) \((.+)\)$", re.MULTILINE)
_DECISIONS_FILE = "decisions.json"
_GUESSES = {"downtime": "none", "rollback": "instantly"}

# A phrase of the prompt -> the answer without the skill.
_PLAIN_ANSWERS = {
    "index": (
        "A plain build blocks writes. Use this instead:\n\n"
        "```sql\nCREATE INDEX CONCURRENTLY ON <table> (<column>);\n```"
    ),
    "NOT NULL": "One statement does it:\n\n```sql\nALTER TABLE <table> ALTER COLUMN <column> SET NOT NULL;\n```",
    "rename": "Run ALTER TABLE <table> RENAME COLUMN just before you deploy. It is instant.",
    "foreign key": "```sql\nALTER TABLE <table> ADD FOREIGN KEY (<column>) REFERENCES <parent>;\n```",
    "default": "Add the column with DEFAULT gen_random_uuid().",
    "never placed": (
        "```sql\nSELECT * FROM customers c\nWHERE NOT EXISTS (SELECT FROM orders o WHERE o.customer_id = c.id);\n```"
    ),
}

# A phrase of the rubric -> what the graded text must say, and the words that show it. No rubric or reference
# holds these words, so they can be looked for in the judge's whole prompt.
_RUBRICS = {
    "warns of both traps": {
        "that the build cannot run in a transaction": "inside a transaction",
        "that a failed build leaves an invalid index": "INVALID index",
    },
    "servers on the old code": {
        "to write to both columns": "writes to both",
        "to backfill": "Backfill the old rows",
    },
}


def demo_script(request: Request) -> Reply:
    return _act(request) if request.is_agent else _judge(request)


def _act(request: Request) -> Reply:
    if request.turn == 0 and (skill := _fitting_skill(request)):
        return Reply(ToolUse("Skill", {"skill": skill}))
    if _DECISIONS_FILE in request.prompt:
        return _interview(request)
    answer = _answer(request.prompt, loaded_skill(request))
    wanted_file = re.search(r"[\w/]+\.sql\b", request.prompt)
    if wanted_file and not any(call["name"] == "Write" for call in request.tool_calls):
        return Reply(ToolUse("Write", {"file_path": wanted_file[0], "content": "".join(_SQL_BLOCK.findall(answer))}))
    return Reply(answer)


def _interview(request: Request) -> Reply:
    """Asks the questions that the skill lists. Without them, it guesses."""
    listed, called = _QUESTION.findall(loaded_skill(request) or ""), [call["name"] for call in request.tool_calls]
    if listed and "AskUserQuestion" not in called:
        return Reply(ToolUse("AskUserQuestion", {"questions": [_question(*parts) for parts in listed]}))
    answers = dict(re.findall(r'"(.+)"="(.+)"', "\n".join(request.tool_results)))
    decisions = _GUESSES | {header.lower(): answers[text] for header, text, _ in listed if text in answers}
    if "Write" not in called:
        return Reply(ToolUse("Write", {"file_path": _DECISIONS_FILE, "content": json.dumps(decisions)}))
    return Reply(" ".join(f"{topic.capitalize()}: {decision}." for topic, decision in decisions.items()))


def _question(header: str, text: str, labels: str) -> Json:
    options = [{"label": label, "description": label} for label in labels.split(" / ")]
    return {"header": header, "question": text, "options": options, "multiSelect": False}


def _words(text: str) -> set[str]:
    return set(re.findall(r"[a-z]{4,}", text.lower()))


def _fitting_skill(request: Request) -> str | None:
    asked = _words(request.prompt)
    skills = offered_skills(request).items()
    return next((name for name, about in skills if len(asked & _words(about)) >= _WORDS_IN_COMMON_TO_TRIGGER), None)


def _answer(prompt: str, skill: str | None) -> str:
    topics = [phrase for phrase in _PLAIN_ANSWERS if phrase in prompt]
    if not topics:
        return "I am a scripted model, and I can answer only the prompts of evalgate's example."
    answer = "\n\n".join(_advice(skill or "", topic) or _PLAIN_ANSWERS[topic] for topic in topics)
    if named := re.search(r"`(\w+)\.(\w+)`", prompt):
        return answer.replace("<table>", named[1]).replace("<column>", named[2])
    return answer


def _advice(skill: str, topic: str) -> str | None:
    """The skill's first section, which holds for every change, and its section on the topic."""
    sections = re.findall(r"^## (.+)\n+((?:(?!## ).*\n?)*)", skill, re.MULTILINE)
    fitting = [text for heading, text in sections[1:] if topic.lower() in heading.lower()]
    return (sections[0][1] + fitting[0]).strip() if fitting else None


def _judge(request: Request) -> Reply:
    wanted = next((points for phrase, points in _RUBRICS.items() if phrase in request.text), None)
    if wanted is None:
        return verdict(request, False, "I am a scripted judge, and I know only the rubrics of evalgate's example.")
    missing = [point for point, words in wanted.items() if words not in request.text]
    if missing:
        return verdict(request, False, f"The answer does not say {', or '.join(missing)}.")
    return verdict(request, True, f"The answer says {', and '.join(wanted)}.")
