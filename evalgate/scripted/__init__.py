"""A stand-in for the Messages API whose answers come from a script. It serves the demo, tests and benchmarks."""

from evalgate.scripted.billing import Usage
from evalgate.scripted.model import Script
from evalgate.scripted.script import Fault, Reply, Request, Thinking, ToolUse, WebSearch
from evalgate.scripted.server import ScriptedApi

__all__ = ["Fault", "Reply", "Request", "Script", "ScriptedApi", "Thinking", "ToolUse", "Usage", "WebSearch"]
