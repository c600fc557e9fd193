"""`init --from SESSION.jsonl`: turns one prompt of a real session into a case, and shows it before it is written."""

import json
import os
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

from evalgate.authoring import terminal
from evalgate.authoring.cases import (
    HISTORY_FILE,
    READ_ONLY_TOOLS,
    NewCase,
    case_texts,
    free_name,
    load_alone,
    slug,
    write_case,
)
from evalgate.authoring.project import Skill, find_project
from evalgate.authoring.repository import offer_set_up
from evalgate.authoring.scrubbing import Scrubber
from evalgate.authoring.sessions import Session, typed_text, without_additions
from evalgate.config import Settings
from evalgate.errors import UserError
from evalgate.formats.dialogue import USER_TURN
from evalgate.formats.trace import Event, Trace, blocks_of
from evalgate.graders.registry import Grader, LlmGrader
from evalgate.results.transcript import whole_transcript
from evalgate.text import count, listed, one_line

_GRANTED_IF_USED = ("Write", "Edit", "Bash", "Agent")
_HOLDS_CREDENTIALS = re.compile(r"\.env(\..*)?|.*\.(pem|key|env)|\.(npmrc|pypirc|netrc)|id_\w+|credentials(\..*)?")
_LEFT_OUT = "[an attachment was left out]"


@dataclass(frozen=True)
class SessionOptions:
    """What the command line says of the case. What it leaves open is asked."""

    # Counted from 1, or from the end if it is negative.
    prompt: int | None
    goal: str | None
    skill: str | None
    yes: bool


def case_from_session(session: Session, settings: Settings, environ: Mapping[str, str], options: SessionOptions) -> int:
    project = find_project(settings)
    project.raise_load_errors()
    asks = terminal.is_interactive() and not options.yes
    skills = [project.skill_named(options.skill)] if options.skill else []
    scrubber = Scrubber(list(session.messages), session.folder, environ)
    prompts = {place: scrubber.scrub(text) for place, text in session.prompts().items()}
    start, end = _choose_prompt(prompts, options.prompt, len(session.messages), asks=asks)
    goal = options.goal or (terminal.ask("What should Claude have done?") if asks else "")
    scrubber.secrets_removed = scrubber.paths_removed = 0
    case = _case(session, start, end, scrubber, goal, skills)
    name = free_name(case.name, lambda name: os.path.lexists(project.eval_dir / name))
    case = replace(case, name=name)
    if errors := [problem.message for problem in load_alone(case).problems if problem.severity == "error"]:
        raise UserError(f"That prompt does not make a case that loads: {errors[0]} Choose another with --at.")
    folder = terminal.display_path(project.eval_dir / name)
    terminal.say("\n".join(_preview(case, folder)))
    terminal.say(
        f"Removed {count(scrubber.secrets_removed, 'secret')} and {count(scrubber.paths_removed, 'home path')}. "
        "Secrets are known by their form and their names, so read the above before you commit it."
    )
    if not options.yes and not (asks and terminal.confirm(f"Write {folder}?")):
        terminal.say("Nothing was written." + ("" if asks else " There is no terminal to ask in, so add --yes."))
        return int(not asks)
    write_case(case, project.eval_dir)
    terminal.say(f"Wrote {folder}.")
    if not goal:
        terminal.say(
            f"Its grader only asks whether the request was met. Say what went wrong in {folder}/graders/goal.md."
        )
    offer_set_up(project, settings, yes=options.yes)
    terminal.say(f"Next: {terminal.run_command(settings)} --case {name}")
    return 0


def _choose_prompt(prompts: Mapping[int, str], number: int | None, length: int, *, asks: bool) -> tuple[int, int]:
    """The places of the chosen prompt, and of the next."""
    places, last = list(prompts), len(prompts)
    if not prompts:
        raise UserError("The session holds no prompt of a user. Give the main session's file, and not a subagent's.")
    if last > 1 and (number is None or not 1 <= abs(number) <= last):
        terminal.say("\n".join(f"{index:>4}  {one_line(text, 110)}" for index, text in enumerate(prompts.values(), 1)))
    while number is None and asks and last > 1:
        answer = terminal.ask(f"After which prompt did Claude go wrong? [1-{last}, or Enter for {last}]") or str(last)
        number = int(answer) if answer.isdecimal() and 1 <= int(answer) <= last else None
    if number is None and last > 1 and not asks:
        terminal.say("Taking the last prompt. --at chooses another.")
    number = last if number is None else number
    if not 1 <= abs(number) <= last:
        raise UserError(f"--at {number}: the session has {count(last, 'prompt')}. Count from 1, or back from -1.")
    index = number - 1 if number > 0 else last + number
    return places[index], [*places, length][index + 1]


def _case(session: Session, start: int, end: int, scrubber: Scrubber, goal: str, skills: list[Skill]) -> NewCase:
    prompt = scrubber.scrub(typed_text(session.messages[start]))
    calls = [
        block for each in session.messages[start:end] for block in blocks_of(each) if block.get("type") == "tool_use"
    ]
    used = {str(call.get("name")) for call in calls}
    if servers := sorted({name.split("__")[1] for name in used if name.startswith("mcp__")}):
        terminal.warn(f"warning: Claude called the MCP server {listed(servers)}, for which the case needs mocks.")
    graders: list[Grader] = [
        LlmGrader(
            name="goal", criteria=goal or f"The agent did all that this request asks, and did it right:\n\n{prompt}"
        )
    ]
    if used & {"Write", "Edit", "Bash"}:
        # What went wrong may be in what it did, and not in what it said.
        graders = [graders[0].model_copy(update={"focus": "trace"})]
    graders += [skill.trigger_grader(should_trigger=True) for skill in skills]
    tools = [*READ_ONLY_TOOLS, *(tool for tool in _GRANTED_IF_USED if tool in used)]
    options = {"max_turns": min(100, max(10, 2 * len(calls))), "allowed_tools": tools}
    inputs = {
        scrubber.scrub(path): scrubber.scrub(text)
        for path, text in session.files_at(start).items()
        if not _HOLDS_CREDENTIALS.fullmatch(PurePosixPath(path).name)
    }
    history = "".join(json.dumps(line) + "\n" for line in _history(session.before(start), scrubber))
    name = slug(" ".join(prompt.split()[:6]), "from-session")
    return NewCase(name, prompt, tuple(graders), options, inputs, history)


def _history(messages: Sequence[Event], scrubber: Scrubber) -> Iterator[Event]:
    """Only what was said, under new ids. A skill's text is left out, or the case would test that day's version."""
    session_id, parent = str(uuid.uuid4()), None
    for message in messages:
        if not (content := [] if message.get("isMeta") or message.get("isApiErrorMessage") else _content(message)):
            continue
        said = {"role": message["type"], "content": scrubber.scrub(content)}
        # Calls that were made together are known by the id of their reply.
        said |= {"id": message["message"]["id"]} if "id" in message["message"] else {}
        own = {"type": message["type"], "uuid": str(uuid.uuid4()), "parentUuid": parent, "sessionId": session_id}
        yield own | {"timestamp": message.get("timestamp"), "message": said}
        parent = own["uuid"]


def _content(message: Event) -> list[dict[str, Any]]:
    blocks = blocks_of(message) or [{"type": "text", "text": str(message["message"].get("content") or "")}]
    if message["type"] == "user" and not message.get("isCompactSummary") and blocks[0].get("type") != "tool_result":
        return [{"type": "text", "text": text}] if (text := typed_text(message)) else []
    return [kept for block in blocks if (kept := _block(block))]


def _block(block: dict[str, Any]) -> dict[str, Any] | None:
    """Thinking is signed, so it could not be redacted. Neither could a picture."""
    match block.get("type"):
        case "text":
            return (
                {"type": "text", "text": text} if (text := without_additions(str(block.get("text"))).strip()) else None
            )
        case "tool_use":
            return {key: block.get(key) for key in ("type", "id", "name", "input")}
        case "tool_result":
            parts = blocks_of({"message": block})
            texts = (str(part.get("text") or _LEFT_OUT) for part in parts)
            text = without_additions("\n".join(texts) if parts else str(block.get("content") or ""))
            return {key: block[key] for key in ("type", "tool_use_id", "is_error") if key in block} | {"content": text}
    return None


def _with_turn_marked(message: Event) -> str:
    """A transcript knows the user's words from a tool's result by this mark, which a session lacks."""
    is_typed = message["type"] == "user" and blocks_of(message)[0]["type"] == "text"
    return json.dumps(message | {USER_TURN: 0} if is_typed else message)


def _preview(case: NewCase, folder: str) -> Iterator[str]:
    """All that will be written, since a secret of an unknown form could be anywhere in it."""
    speakers = {"text": "Claude", "tool_call": "Call of", "tool_result": "Result"}
    texts = {f"files/{name}": str(text) for name, text in case.inputs.items()} | case_texts(case)
    if texts.pop(HISTORY_FILE, None):
        steps = whole_transcript(Trace("\n".join(map(_with_turn_marked, Trace(case.history).events))), [])
        said = (
            f"{' '.join(filter(None, [speakers.get(step.kind, 'User'), step.tool]))}: {step.text}" for step in steps
        )
        texts = {HISTORY_FILE: "\n".join(said)} | texts
    for name, text in texts.items():
        yield from ("", f"{folder}/{one_line(name, 1000)}", *(f"    {line}" for line in text.rstrip().split("\n")))
    yield ""
