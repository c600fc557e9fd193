"""Builds evidence and cases by hand, and stands in for the judge."""

import asyncio
import io
import json
from pathlib import Path

from PIL import Image

from evalgate.engine.grading import grade_run
from evalgate.formats.trace import Trace
from evalgate.graders.evidence import Evidence, UnreadableFile
from evalgate.suite.model import Case

INIT = {"type": "system", "subtype": "init", "skills": ["p:deploy"]}


class Workspace:
    def __init__(self, files):
        self.files = files
        self.created = list(files)

    def read(self, path):
        if path not in self.files:
            raise UnreadableFile(f"{path} does not exist")
        return self.files[path]


class Judge:
    """Gives its replies in turn, and the last one for ever after."""

    def __init__(self, *replies):
        self.replies = list(replies or ["Fine.\nVERDICT: PASS"])
        self.samples = []

    async def __call__(self, system, content, *, sample, accept):
        self.system, self.content = system, content
        self.text = "\n".join(block.get("text", "") for block in content)
        self.samples.append(sample)
        while True:
            reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
            if isinstance(reply, Exception):
                raise reply
            if accept(reply):
                return reply


def image(kind="PNG", size=(8, 8), mode="RGB"):
    file = io.BytesIO()
    Image.new(mode, size).save(file, kind)
    return file.getvalue()


def says(text, **more):
    return {"type": "assistant", "message": {"content": [{"type": "text", "text": text}]}, **more}


def calls(name, arguments=None, call_id="toolu_0000", message_id=None, **more):
    block = {"type": "tool_use", "id": call_id, "name": name, "input": arguments or {}}
    return {"type": "assistant", "message": {"id": message_id, "content": [block]}, **more}


def returns(output, call_id="toolu_0000", **more):
    block = {"type": "tool_result", "tool_use_id": call_id, "content": output}
    return {"type": "user", "message": {"content": [block]}, **more}


def trace(*events):
    return Trace("".join(json.dumps(event, separators=(",", ":"), ensure_ascii=False) + "\n" for event in events))


def evidence(*events, files=None, mock_calls=None):
    return Evidence(trace(*events), Workspace(files or {}), mock_calls)


def case(*graders, path=Path("/plugin/evals/c"), **more):
    return Case("c", "evals/c", path, path / "prompt.md", path.parent, "prose", "Go.", graders, **more)


def grading(graded, seen, arm="with", ask=None, run_command=None, free_only=False):
    return grade_run(
        graded, seen, has_plugins=arm == "with", ask=ask or Judge(), run_command=run_command, free_only=free_only
    )


def grade_all(graded, seen, **options):
    return asyncio.run(grading(graded, seen, **options))


def grade(grader, seen, **options):
    [result] = grade_all(case(grader), seen, **options)
    return result
