"""A scripted model for the whole journey: it proposes cases, plays the agent and judges.

It knows no skill by heart. The proposer builds prompts from a skill's description and graders from the first line of
its body. The agent uses a skill when a prompt holds its description, and then repeats its body. So editing either one
turns the proposed cases red.
"""

import json

import frontmatter

from evalgate.authoring.proposals import SYSTEM
from evalgate.authoring.query_proposals import SYSTEM as QUERY_SYSTEM
from evalgate.scripted import Reply, ToolUse
from evalgate.scripted.script import loaded_skill, offered_skills, verdict

PLAIN_ANSWER = "Here is a plain answer."
_FOLLOWED = "I followed the skill:"


def journey(request):
    if is_proposer(request):
        return proposing(*proposals(json.loads(request.prompt)))
    if QUERY_SYSTEM[:60] in request.system_text:
        return _queries(json.loads(request.prompt))
    return _act(request) if request.is_agent else _judge(request)


def is_proposer(request):
    return SYSTEM[:60] in request.system_text


def proposing(*cases):
    return Reply(f"Here are the cases.\n```json\n{json.dumps({'cases': cases})}\n```")


def proposals(asked):
    skill, name = frontmatter.loads(asked["definition"]), asked["name"]
    rule = "".join(f"\\{one}" if one in "\\^$.*+?()[]{}|" else one for one in skill.content.partition("\n")[0])
    first = len(asked["existing_prompts"]) + 1
    triggering = [
        {
            "name": f"{name} request {number}",
            "should_trigger": True,
            "description": "The skill's first rule shows in the reply.",
            "prompt": f"Request {number}. {skill['description']}",
            "graders": [
                {"type": "regex", "name": "states the rule", "pattern": rule},
                {"type": "llm", "name": "follows the skill", "criteria": "The reply follows the house rules."},
            ],
        }
        for number in range(first, first + asked["wanted"]["should_trigger"])
    ]
    near_miss = {
        "name": f"{name} near miss",
        "should_trigger": False,
        "prompt": f"Question {first}: what is the capital of France?",
        "graders": [{"type": "regex", "name": "answers", "pattern": "plain answer"}],
    }
    return triggering + [near_miss] * asked["wanted"].get("should_not_trigger", 0)


def _queries(asked):
    wanted = [skill for skill in asked["skills"] if "definition" in skill]
    own = [{"prompt": f"A query. {skill['description']}", "skill": skill["name"]} for skill in wanted]
    unusable = [{"prompt": "/tidy", "skill": None}, {"prompt": "b", "skill": "unknown"}, {"prompt": "c"}, 7, *own]
    return Reply(json.dumps({"queries": [*own, {"prompt": "A near miss: no.", "skill": None}, *unusable]}))


def _act(request):
    fitting = [name for name, about in offered_skills(request).items() if about in request.prompt]
    if fitting and request.turn == 0:
        return Reply(ToolUse("Skill", {"skill": fitting[0]}))
    body = loaded_skill(request)
    return Reply(f"{_FOLLOWED} {body}" if body else PLAIN_ANSWER)


def _judge(request):
    followed = _FOLLOWED in request.text
    return verdict(request, followed, f"The reply {'follows' if followed else 'ignores'} the house rules.")
