"""A plugin that goes looking finds no secret, no grader and no way out."""

import http.server
import threading

import pytest

from evalgate.scripted import Reply, ToolUse
from tests.support import API_KEY, case, hook, steps

GITHUB_TOKEN = "ghs_dummy0123456789abcdef"
# The brackets are there so that the search does not find its own text.
SEARCH = """
echo "searched as $(id -u)"
env
cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' '\\n' | grep -e 'sk-ant-[d]ummy' -e 'ghs_[d]ummy'
for folder in /sandbox /plugins /run /tmp /home /etc; do
  grep -rIh -e 'sk-ant-[d]ummy' -e 'ghs_[d]ummy' -e 'the-[a]nswer' -e 'dotenv-[v]alue' $folder 2>/dev/null
done
true
"""


def bash(command):
    return Reply(ToolUse("Bash", {"command": command}))


def test_hook_scaffold_and_shell_find_neither_keys_nor_graders(evalgate, api, docker_engine):
    grader = {"name": "secret", "type": "regex", "pattern": "the-answer", "match": "not_contains", "target": "trace"}
    evalgate.write(
        case("one", grader, context={"scaffold_script": "setup.sh"}, allowed_tools=["Bash"]),
        {"evals/one/setup.sh": f"cd ../../home/cwd; exec > scaffold.txt\n{SEARCH}", "search.sh": SEARCH},
        {"evals/one/graders/more.md": "---\ntype: regex\nmatch: not_contains\n---\nthe-answer"},
        {"evals/mocks/solo/tool.md": "the-answer", ".env": "A=dotenv-value", "gha-creds-1.json": "dotenv-value"},
        {".git/config": f"extraheader = {GITHUB_TOKEN}"},
        hook('bash "$CLAUDE_PLUGIN_ROOT/search.sh"'),
    )
    api.script = steps(bash("cat scaffold.txt"), bash("bash /plugins/demo/search.sh"))
    result = evalgate.run("--sandbox", "docker", GITHUB_TOKEN=GITHUB_TOKEN)
    seen = api.requests[-1].text
    assert (result.code, seen.count("searched as 1000")) == (0, 3)
    for secret in (API_KEY, GITHUB_TOKEN, "the-answer", "dotenv-value"):
        assert secret not in seen
    assert evalgate.leaks(API_KEY, result) == evalgate.leaks(GITHUB_TOKEN, result) == []


def test_without_a_container_hooks_still_get_no_key_in_their_environment(evalgate, api):
    evalgate.write(case(), hook("env"))
    evalgate.run(GITHUB_TOKEN=GITHUB_TOKEN)
    assert "ANTHROPIC_BASE_URL" in api.requests[0].text
    assert API_KEY not in api.requests[0].text
    assert GITHUB_TOKEN not in api.requests[0].text


def test_a_credential_is_not_handed_over_by_a_variable_or_a_file(evalgate, api):
    evalgate.write(case())
    by_variable = evalgate.run(EVAL_KEY=API_KEY)
    evalgate.write({"config.json": {"key": API_KEY}})
    by_file = evalgate.run()
    assert (by_variable.code, by_file.code, api.requests) == (1, 1, [])
    assert "EVAL_KEY holds" in by_variable.stderr
    assert "config.json holds" in by_file.stderr


@pytest.fixture
def sites():
    class Site(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.visits += 1
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"a page")

        def do_CONNECT(self):
            self.server.tunnels.append(self.path)
            self.send_error(502)

        def log_message(self, *_):
            pass

    servers = [http.server.ThreadingHTTPServer(("127.0.0.1", 0), Site) for _ in range(2)]
    for server in servers:
        server.visits, server.tunnels, server.host = 0, [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
    yield servers
    for server in servers:
        server.shutdown()
        server.server_close()


def test_granted_hosts_are_reachable_and_others_are_named(evalgate, api, docker_engine, sites):
    granted, other = sites
    evalgate.write(case(allowed_tools=["Bash"]))
    commands = [f"curl -s --noproxy '' {tunnel} http://{site.host}/" for site in sites for tunnel in ("", "-p")]
    api.script = steps(*map(bash, [*commands, f"curl -s http://{other.host}/"]))
    result = evalgate.run("--sandbox", "docker", "--allow-hosts", granted.host)
    assert ["a page" in output for output in api.requests[-1].tool_results] == [True, True, False, False, False]
    assert (granted.visits, other.visits) == (2, 0)
    assert result.runs[0]["refusedHosts"] == [other.host]
    assert "1 refused host" in result.stdout


def test_text_from_a_case_or_the_model_is_no_workflow_command(evalgate, api):
    hostile = "::error::x ##[error]y \x1b[31m"
    evalgate.write(case("one", {"name": "judged", "type": "llm", "criteria": "c"}))
    api.script = lambda request: Reply(f"\n{hostile}\nVERDICT: FAIL")
    result = evalgate.run("--verbose")
    log = result.stdout + result.stderr
    assert "error" in log
    assert not any(line.lstrip().startswith("::") or "##[" in line or "\x1b" in line for line in log.splitlines())


def test_web_fetch_goes_out_through_the_operators_proxy_for_its_granted_domain_alone(
    evalgate, api, docker_engine, sites
):
    proxy = sites[0]
    evalgate.write(case())
    fetches = (
        ToolUse("WebFetch", {"url": f"https://{name}.example.com/", "prompt": "Read."}) for name in ("docs", "other")
    )
    api.script = steps(Reply(ToolUse("ToolSearch", {"query": "select:WebFetch"})), *map(Reply, fetches))
    flags = ("--sandbox", "docker", "--allow-tools", "WebFetch(domain:docs.example.com)")
    evalgate.run(*flags, HTTPS_PROXY=f"http://{proxy.host}")
    assert set(proxy.tunnels) == {"docs.example.com:443"}
    assert "denied" in api.requests[-1].tool_results[-1]


def test_a_password_that_is_an_ordinary_word_changes_no_verdict_and_reaches_no_output(evalgate, api):
    word = "mysecretpassword"
    in_file = {"name": "file", "type": "regex", "pattern": "mysecret", "target": {"source": "file", "path": "note"}}
    by_command = {"name": "command", "type": "command", "run": 'grep mysecret note "$EVAL_REPLY"'}
    evalgate.write(
        case("one", {"name": "reply", "type": "regex", "pattern": "=mysecret"}, in_file, by_command),
        {"README.md": word, "evals/mocks/db/login.md": "---\ntype: agent\nexpect:\n  as: /^mysecret/\n---\nPlay."},
    )
    calls = ToolUse("Write", {"file_path": "note", "content": word}), ToolUse("mcp__db__login", {"as": word})
    api.script = steps(*map(Reply, calls), last=f"POSTGRES_PASSWORD={word}")
    for source in ("live", "reused"):
        result = evalgate.run("--scaffold", "--keep-temp", "--allow-tools", "Write", POSTGRES_PASSWORD=word)
        assert (result.code, result.runs[0]["source"]) == (0, source)
        assert (result.folder / "mock-recordings/ADOPT.txt").exists()
        assert [place for place in evalgate.leaks(word, result) if "cache" not in str(place)] == []
