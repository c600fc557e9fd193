"""What the first release wrote still opens whole, and still compares with today's runs."""

import json
import shutil
from pathlib import Path

import pytest

from evalgate.reports.registry import FORMATS, render
from evalgate.results.storage import read_document, write_document
from evalgate.scripted import Reply, ToolUse
from evalgate.verdict.merge import merge_files
from evalgate.verdict.trend import read_history
from tests.plan.support import jobs_of
from tests.results.test_storage import holds
from tests.support import PASS, has_plugin

RELEASE = Path(__file__).parent / "fixtures/release-1.0.0"
DOCUMENTS = ["passing", "failing", "partial", "shard-1", "shard-2"]
SEARCH = ToolUse("mcp__tracker__search", {"text": "login"})
FILING = [SEARCH, SEARCH, ToolUse("mcp__tracker__create", {"title": "Login fails"})]


def stored(name):
    return json.loads((RELEASE / f"{name}.json").read_bytes())


@pytest.mark.parametrize("name", DOCUMENTS)
def test_a_result_loses_no_field(name, tmp_path):
    document = read_document(RELEASE / f"{name}.json")
    write_document(document, tmp_path / "again.json")
    assert holds(json.loads((tmp_path / "again.json").read_bytes()), stored(name))
    assert list(unknown_fields(document)) == []


def unknown_fields(value):
    """Those that a model only carries along, as it would after a field was renamed."""
    if isinstance(value, list):
        for item in value:
            yield from unknown_fields(item)
    elif hasattr(value, "model_extra"):
        yield from value.model_extra or ()
        yield from unknown_fields(list(vars(value).values()))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", DOCUMENTS)
def test_every_report_is_made_from_a_result(name, format):
    report = render(read_document(RELEASE / f"{name}.json"), format)
    if format == "annotations":
        assert ("::error" in report, "Not evaluated" in report) == (name == "failing", name == "partial")
    else:
        assert [case["name"] for case in stored(name)["cases"] if case["name"] not in report] == []
    if name == "failing":
        assert "Score 0.33 is below 0.8" in report


def test_shards_merge_into_the_whole_suites_result():
    merged = merge_files([RELEASE / "shard-2.json", RELEASE / "shard-1.json"], RELEASE / "passing.json")
    whole = read_document(RELEASE / "passing.json")
    assert (merged.partial, merged.verdict.exit_code) == (False, 0)
    assert merged.aggregates.mean_delta == whole.aggregates.mean_delta
    assert {case.name: case.base.scores for case in merged.cases} == {
        case.name: [run.score for run in case.arms.with_] for case in whole.cases
    }


def test_a_history_loses_no_field():
    history = read_history(RELEASE / "history.json")
    assert len(history.entries) == 3
    assert holds(history.model_dump(), stored("history"))
    assert list(unknown_fields(history)) == []


def test_an_unedited_case_keeps_its_fingerprint(tmp_path):
    plugin = shutil.copytree(RELEASE / "plugin", tmp_path / "plugin")
    assert {job.case.dir: job.plan.fingerprint for job in jobs_of(plugin)} == {
        case["dir"]: case["fingerprint"] for case in stored("passing")["cases"]
    }


def agent_that_no_longer_greets(request):
    if not request.is_agent:
        return Reply(PASS)
    if "File a bug" in request.prompt and request.turn < len(FILING) and has_plugin(request):
        return Reply(FILING[request.turn])
    return Reply("Hm." if "Greet" in request.prompt else "ok")


def test_a_run_compares_with_the_base_extends_the_history_and_replays_the_adopted_answers(evalgate, api, tmp_path):
    shutil.copytree(RELEASE / "plugin", evalgate.plugin, dirs_exist_ok=True)
    # The fixture's dates are those of the machine that made it, and a trend leaves out later points.
    earlier = stored("history")
    for day, entry in enumerate(earlier["entries"], 1):
        entry["point"]["startedAt"] = f"2020-01-0{day}T00:00:00.000Z"
    history = tmp_path / "history.json"
    history.write_text(json.dumps(earlier))
    api.script = agent_that_no_longer_greets
    result = evalgate.run(
        *("--scaffold", "--threshold", "0", "--max-runs", "2", "--history", history),
        *("--base", RELEASE / "passing.json"),
        EVALGATE_ABLATION="",
    )
    assert result.code == 0, result
    assert {name: case["base"]["scores"] for name, case in result.cases.items()} == {
        case["name"]: [run["score"] for run in case["arms"]["with"]] for case in stored("passing")["cases"]
    }
    assert "base: -0.50" in result.stdout
    assert len(result.document["trend"]) == 4
    assert holds(json.loads(history.read_bytes())["entries"][:3], earlier["entries"])
    (filed,) = result.cases["files-a-bug"]["arms"]["with"]
    assert (filed["score"], filed["mocks"]["calls"]["replay"]) == (1, {"hits": 2, "misses": 0})
    assert any(request.tool_results[:2] == ['{"open": [12]}'] * 2 for request in api.requests)
    assert not any("one open bug" in request.system_text for request in api.requests)
