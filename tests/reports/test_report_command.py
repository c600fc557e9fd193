import json

import pytest

from evalgate.cli.main import main
from evalgate.reports.registry import FORMATS, render
from evalgate.results.storage import write_document
from tests.reports.documents import varied


@pytest.fixture
def saved(tmp_path):
    write_document(varied(), tmp_path / "results.json")
    return tmp_path / "results.json"


@pytest.mark.parametrize("format", FORMATS)
def test_any_format_is_printed_and_the_exit_code_is_0_whatever_the_verdict(saved, format, capsys):
    assert main(["report", str(saved), "--format", format]) == 0
    assert capsys.readouterr().out == render(varied(), format)


@pytest.mark.parametrize(("name", "format"), [("a.HTML", "html"), ("new/a.xml", "junit"), ("a.txt", "table")])
def test_the_outputs_ending_chooses_the_format(saved, name, format):
    output = saved.parent / name
    assert main(["report", str(saved), "--output", str(output)]) == 0
    assert output.read_text(encoding="utf-8") == render(varied(), format)


def test_the_document_is_never_overwritten(saved, capsys):
    before = saved.read_bytes()
    assert main(["report", str(saved), "--output", str(saved)]) == 1
    assert "the result document itself" in capsys.readouterr().err
    assert saved.read_bytes() == before


def test_another_kind_of_file_is_named(saved, capsys):
    saved.write_text("{}")
    assert main(["report", str(saved)]) == 1
    assert "results.json is not a result document" in capsys.readouterr().err


@pytest.mark.parametrize("format", FORMATS)
def test_a_document_of_claude_plugin_eval_is_rendered(tmp_path, format, capsys):
    verdict = {"name": "polite", "passed": False, "explanation": "judged rude", "judgeVotes": [False, False, True]}
    run = {"score": 0, "passed": False, "turns": 1, "costUsd": 0.02, "error": None, "graders": [verdict]}
    case = {
        "name": "greets",
        "dir": "evals/greets",
        "graders": [{"name": "polite", "type": "llm", "graderMarkdown": "Is polite.", "config": {"focus": "trace"}}],
        "arms": {"with": [run], "without": [run]},
        "aggregates": {"score": 0, "passRate": 0, "scoreWithout": 0, "delta": 0},
    }
    (tmp_path / "peer.json").write_text(json.dumps({"schemaVersion": 1, "costUsd": 0.04, "cases": [case]}))
    assert main(["report", str(tmp_path / "peer.json"), "--format", format]) == 0
    report = capsys.readouterr().out
    assert "Score 0.00 is below 1" in report
    assert "judged rude" in report


def test_a_page_links_to_the_traces_beside_its_result(saved):
    (saved.parent / "traces").mkdir()
    assert main(["report", str(saved), "--output", str(saved.parent / "site/a.html")]) == 0
    assert 'href="../traces/run.jsonl"' in (saved.parent / "site/a.html").read_text(encoding="utf-8")
