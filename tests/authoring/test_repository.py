from pathlib import Path

import pytest
import yaml

from tests.authoring.support import git_init, snapshot
from tests.support import skill, write_files

EXAMPLES = Path(__file__).parents[2] / "examples/workflows"
WORKFLOWS = ("evalgate.yml", "evalgate-nightly.yml")
QUERIES = {"queries.json": [{"query": "Tidy up.", "should_trigger": True}]}


@pytest.fixture
def set_up(init, evalgate, monkeypatch):
    monkeypatch.delenv("EVALGATE_MODEL")
    evalgate.write(QUERIES)
    return lambda *flags: init("--from", "queries.json", *flags)


def test_a_plugin_at_the_top_gets_the_example_workflows_once(set_up, evalgate):
    git_init(evalgate.plugin)
    assert "With --yes" in set_up().stdout
    assert not {".github", ".gitignore"} & {path.name for path in evalgate.plugin.iterdir()}
    set_up("--yes")
    set_up("--yes")
    assert snapshot(evalgate.plugin / ".github/workflows") == {
        name: (EXAMPLES / name).read_bytes() for name in WORKFLOWS
    }
    assert (evalgate.plugin / ".gitignore").read_text() == "/evals/results/\n"


def test_each_plugin_of_a_repository_gets_a_workflow_with_its_own_path(set_up, init, evalgate):
    top, other = evalgate.plugin.parent, evalgate.plugin.parent / "my #2 [x]"
    git_init(top, "trunk")
    write_files(other, QUERIES | skill("sing", "Sing."))
    set_up("--yes", "--eval-dir", "qa", "--model", "claude-opus-5")
    init(other, "--from", other / "queries.json", "--yes")
    workflows = {flow["name"]: flow for flow in map(yaml.safe_load, snapshot(top / ".github").values())}
    gates = {name: flow for name, flow in workflows.items() if not name.endswith("-nightly")}
    for name, gate in gates.items():
        # The inputs name the results and the recordings, and one group keeps the trend's writers in turn.
        nightly = workflows[f"{name}-nightly"]
        assert nightly["jobs"] == gate["jobs"]
        assert nightly["concurrency"]["group"] == gate["concurrency"]["group"].replace("${{ github.workflow }}", name)
    inputs = {name: flow["jobs"]["evalgate"]["steps"][-1]["with"] for name, flow in gates.items()}
    assert {name: (given["path"], given.get("eval-dir"), given["model"]) for name, given in inputs.items()} == {
        "evalgate": ("plugin", "qa", "claude-opus-5"),
        "evalgate-my-2-x": ("my #2 [x]", None, "claude-sonnet-5"),
    }
    # YAML 1.1 reads the key `on` as true.
    assert workflows["evalgate"][True]["push"]["branches"] == ["trunk"]
    assert (top / ".gitignore").read_text() == "/plugin/qa/results/\n/my #2 \\[x]/evals/results/\n"


@pytest.mark.parametrize("file", sorted(EXAMPLES.iterdir()), ids=lambda file: file.name)
def test_no_example_loses_another_event_when_github_disables_its_schedule(file):
    events = yaml.safe_load(file.read_text())[True].keys()
    assert "schedule" not in events or events <= {"schedule", "workflow_dispatch"}


def test_a_nightly_workflow_is_no_gate(set_up, evalgate):
    git_init(evalgate.plugin)
    evalgate.write({".github/workflows/night.yml": (EXAMPLES / "evalgate-nightly.yml").read_text()})
    set_up("--yes")
    assert set(snapshot(evalgate.plugin / ".github/workflows")) == {"night.yml", "evalgate.yml"}


def test_a_gate_with_a_schedule_is_named_and_left_alone(set_up, evalgate):
    git_init(evalgate.plugin)
    text = (EXAMPLES / "evalgate.yml").read_text().replace("on:\n", 'on:\n  schedule:\n    - cron: "0 3 * * *"\n', 1)
    evalgate.write({".github/workflows/gate.yml": text})
    assert "gate.yml has a `schedule`" in set_up("--yes").stderr
    assert snapshot(evalgate.plugin / ".github/workflows") == {"gate.yml": text.encode()}


@pytest.mark.parametrize(
    ("before", "added"),
    [
        (b"a", b"\n/evals/results/\n"),
        (b"caf\xe9\r\nb", b"\r\n/evals/results/\r\n"),
        (b"**/results/\n", b""),
        ("a\n".encode("utf-16"), b""),
    ],
)
def test_gitignore_keeps_what_it_has(set_up, evalgate, before, added):
    git_init(evalgate.plugin)
    (evalgate.plugin / ".gitignore").write_bytes(before)
    assert set_up("--yes").code == 0
    assert (evalgate.plugin / ".gitignore").read_bytes() == before + added
