"""Both programs must measure the same agent."""

import json
import re
import subprocess

import pytest

from evalgate.sandbox.claude import find_claude
from tests.support import case

PATHS = re.compile(r"/tmp/claude-eval-\w+|/sandbox|-tmp-claude-eval-\w+|-sandbox")


def without_paths(value):
    return json.loads(PATHS.sub("PATH", json.dumps(value)))


@pytest.mark.parametrize(
    ("listed", "granted"),
    [([], []), (["Read", "Skill", "TodoWrite"], ["Write", "WebFetch(domain:example.com)"]), ([], ["Bash"])],
)
def test_the_first_request_is_the_peers(evalgate, api, docker_engine, bubblewrap, listed, granted):
    evalgate.write(
        case(allowed_tools=listed, append_system_prompt="Speak softly."),
        {".mcp.json": {"mcpServers": {"tracker": {"command": "false"}}}, "evals/mocks/tracker/file.md": "Filed"},
    )
    flags = ["--ablation", "none", "--model", "claude-sonnet-5", *(["--allow-tools", *granted] if granted else [])]
    environment = {
        name: evalgate.environment[name] for name in ("PATH", "HOME", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL")
    }
    evalgate.home.mkdir()
    peer = [find_claude(None), "plugin", "eval", evalgate.plugin, "--trust-plugin", *flags]
    subprocess.run(peer, env=environment, check=True, capture_output=True)
    assert evalgate.run("--sandbox", "docker", *flags).code == 0
    theirs, ours = (without_paths(request.body | {"metadata": None}) for request in api.requests)
    if "Bash" in granted:
        # The container stands in for Claude Code's own shell sandbox, so the model is told nothing of that.
        assert "Bash command sandbox" in json.dumps(theirs.pop("messages"))
        assert "Bash command sandbox" not in json.dumps(ours.pop("messages"))
        shell = next(tool for tool in theirs["tools"] if tool["name"] == "Bash")
        del shell["input_schema"]["properties"]["allowed_domains"]
    assert ours == theirs
    assert api.requests[0].headers["anthropic-beta"] == api.requests[1].headers["anthropic-beta"]
