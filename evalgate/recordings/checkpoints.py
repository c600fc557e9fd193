"""What a recorded run depended on, turn by turn, and what it takes to repeat it up to some turn."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, NamedTuple

import orjson

from evalgate.digests import digest
from evalgate.formats.messages import Json
from evalgate.recordings.store import Entry, Store

# "header" is a prompt's frontmatter, or a manifest without its version. A folder's "sizes" include its "names".
Aspect = Literal["content", "header", "names", "sizes", "size"]


class Read(NamedTuple):
    """One thing that a run saw of one file or folder."""

    # The plugin's place in its variant.
    plugin: int
    name: str
    aspect: Aspect
    digest: str


@dataclass
class Checkpoint:
    """The moment before one of the main agent's turns, or the end of the run."""

    # All that was first read since the checkpoint before.
    reads: list[Read]
    # When the reply that followed was live. Runs that share it share that reply.
    replied_at: float
    # Nothing ran in the background, and the run's files are known. So another run can take over from here.
    resumable: bool = False
    # A commit was made since the checkpoint before.
    has_commit: bool = False
    # A digest of what hooks have printed since the checkpoint before.
    hook_output: str = ""


@dataclass
class ScaffoldReads:
    """What a scaffold script saw of the repository, and what it made of that."""

    reads: list[Read]
    # A digest of all else that it could have seen: each name, and the size of each file that it listed or named.
    surroundings: str
    sized: list[str]
    made: str
    # The time of its commits, if it made any.
    commit_time: int | None = None


class BilledTurn(NamedTuple):
    """What an estimate needs to know of a turn."""

    replied_at: float
    model: str
    usage: dict[str, int]
    # By a digest of each start of its prompt that the provider's cache might hold, how much of the prompt that is.
    prompt_shares: dict[str, float]


@dataclass
class Recording:
    """What decides whether a recorded run still holds. A job has one for each set of plugin files that it ran on."""

    # The key of the finished run. The key of its `Course` is made from it.
    run: str
    checkpoints: list[Checkpoint]
    # For each plugin, the key of the list of its names, any of which the run may have looked for.
    names: list[str]
    # Files that a command or script named and did not open. It may have asked for their size.
    named: list[Read]
    # The words of commands and scripts that look at files in ways that no tripwire shows, with their first checkpoints.
    inspected: dict[str, int]
    scaffold: ScaffoldReads | None
    # The driver that ended it early.
    stopped_by: str | None
    turns: list[BilledTurn]
    recorded_at: float
    saved_at: float


def save_recording(store: Store, job_key: str, recording: Recording) -> None:
    # Unlike orjson, json can write file names that are not UTF-8.
    text = json.dumps(asdict(recording)).encode()
    store.add(job_key, Entry({}, [text], recording.recorded_at))


def load_recordings(store: Store, job_key: str) -> list[Recording]:
    return [_recording(json.loads(entry.attachments[0])) for entry in store.group(job_key)]


def _recording(fields: dict[str, Any]) -> Recording:
    for part, name in [(fields, "named"), *((part, "reads") for part in (*fields["checkpoints"], fields["scaffold"]))]:
        if part:
            part[name] = [Read(*read) for read in part[name]]
    fields["checkpoints"] = [Checkpoint(**checkpoint) for checkpoint in fields["checkpoints"]]
    fields["scaffold"] = fields["scaffold"] and ScaffoldReads(**fields["scaffold"])
    fields["turns"] = [BilledTurn(*turn) for turn in fields["turns"]]
    return Recording(**fields)


class Request(NamedTuple):
    """One answered request of an agent."""

    is_main: bool
    # How many requests the main agent had made by the time of the answer.
    after: int
    # Its last message's place in `Course.messages`.
    last_message: int
    # A digest of the model's previous reply in it, which tells it from the requests of other agents.
    follows: str
    replied_at: float


@dataclass
class Course:
    """A run's requests and files at each checkpoint. Tools do not print the same twice, so a repeat needs these."""

    requests: list[Request] = field(default_factory=list)
    # Each as the place of the message before it, or -1, and its JSON.
    messages: list[tuple[int, str]] = field(default_factory=list)
    # The date that the messages give as today's.
    day: str | None = None
    # For each checkpoint, how files have changed since the one before. `observer.RunFiles` has the format.
    file_changes: list[Json] = field(default_factory=list)
    contents: dict[str, bytes] = field(default_factory=dict)
    trace: str = ""

    def messages_of(self, request: Request, day: str | None) -> list[Json]:
        """As if `day` had been today."""
        texts, place = [], request.last_message
        while place >= 0:
            place, text = self.messages[place]
            texts.append(text.replace(f"Today's date is {self.day}", f"Today's date is {day}"))
        return [orjson.loads(text) for text in reversed(texts)]


def save_course(store: Store, recording: Recording, course: Course) -> None:
    # Texts stay as they are, so that the store can find secrets in them.
    value: Json = {"requests": list(map(list, course.requests)), "day": course.day, "contents": list(course.contents)}
    value["parents"] = [parent for parent, _ in course.messages]
    texts = [json.dumps(course.file_changes), course.trace, *(text for _, text in course.messages)]
    attachments = [*(text.encode() for text in texts), *course.contents.values()]
    store.put(digest("course", recording.run), Entry(value, attachments, recording.recorded_at))


def load_course(store: Store, recording: Recording) -> Course | None:
    if (entry := store.get(digest("course", recording.run))) is None:
        return None
    changes, trace, *rest = entry.attachments
    parents: Sequence[int] = entry.value["parents"]
    return Course(
        requests=[Request(*request) for request in entry.value["requests"]],
        messages=[(parent, text.decode()) for parent, text in zip(parents, rest, strict=False)],
        day=entry.value["day"],
        file_changes=json.loads(changes),
        contents=dict(zip(entry.value["contents"], rest[len(parents) :], strict=True)),
        trace=trace.decode(),
    )
