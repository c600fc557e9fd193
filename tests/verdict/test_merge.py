import json

import pytest

from evalgate.cli.main import main
from evalgate.results.document import ProblemInfo, Shard
from evalgate.results.storage import read_document, write_document
from evalgate.verdict.merge import merge, merge_files
from evalgate.verdict.trend import read_history
from tests.verdict.documents import case, concluded, gates, unscored


def shard(index, total=2, item=None, **fields):
    item = item or case([1] * 3, [0] * 3, name=f"case-{index}")
    return concluded(item, shard=Shard(index=index, total=total), **{"commit": "abc", "cost_usd": 0.25, **fields})


def test_shards_merge_into_what_one_run_would_give():
    warning = ProblemInfo(severity="warning", message="Pin the model.")
    shards = [
        shard(2, item=case([0.5] * 3, [0] * 3, name="b"), problems=[warning], max_cost_usd=10, duration_seconds=9),
        shard(1, item=case([1] * 3, [0] * 3), problems=[warning], max_cost_usd=10, duration_seconds=4),
    ]
    before = [item.model_copy(deep=True) for item in shards]
    whole = concluded(
        case([1] * 3, [0] * 3),
        case([0.5] * 3, [0] * 3, name="b"),
        commit="abc",
        cost_usd=0.5,
        problems=[warning],
        max_cost_usd=20,
        duration_seconds=9,
    )
    assert merge(shards, None) == whole
    merge(shards, whole)
    assert shards == before


@pytest.mark.parametrize(
    ("shards", "words"),
    [
        ([], "No shard"),
        ([shard(1)], "Shard 2/2 is missing"),
        ([shard(2, 4)], "Shards 1/4, 3/4, 4/4 are missing"),
        ([shard(1), shard(1), shard(2)], "Shard 1/2 was given more than once"),
        ([shard(1), shard(2, commit="def")], "Shard 2/2 was left out: it differs in commit (def, not abc)"),
        ([shard(1, 3, commit="old"), shard(2, 3), shard(3, 3)], "Shard 1/3 was left out"),
        ([shard(1), shard(2, 3)], "number of shards"),
        ([shard(1), shard(2, model_override="opus")], "model"),
        ([shard(1), shard(2, threshold=0.5)], "--threshold"),
        ([shard(1), shard(2, report_only=True)], "--report-only"),
        ([shard(1), shard(2, min_delta=0.1)], "--min-delta"),
        ([shard(1), shard(2, item=case([1], name="case-1"))], "repeats the case evals/case-1"),
    ],
)
def test_anything_but_exactly_the_shards_of_one_run_is_partial(shards, words):
    merged = merge(shards, None)
    assert (merged.partial_reason, merged.verdict.exit_code) == ("missing_shard", 2)
    assert words in merged.partial_message
    assert merged.aggregates.overall_score is None


@pytest.mark.parametrize(
    ("second", "reason"),
    [
        (shard(2, item=case([unscored("cost_ceiling")])), "cost_ceiling"),
        (shard(2, signal="SIGTERM"), "interrupted"),
    ],
)
def test_a_partial_shard_makes_the_whole_partial(second, reason):
    merged = merge([shard(1), second], None)
    assert (merged.partial_reason, merged.verdict.exit_code) == (reason, 2)
    assert "Shard 2/2" in merged.partial_message


def test_empty_shards_pass_only_beside_one_with_cases():
    empty = [concluded(shard=Shard(index=index, total=2), commit="abc") for index in (1, 2)]
    assert merge([shard(1), empty[1]], None).verdict.exit_code == 0
    assert gates(merge(empty, None)) == ["no_cases"]


def test_a_regression_in_a_shard_survives_a_merge_without_the_base():
    base = merge([shard(1), shard(2)], None)
    dropped = case([0] * 3, [0] * 3, name="case-2", threshold=0)
    gated = {"base": base, "fail_on_regression": True}
    merged = merge([shard(1, **gated), shard(2, item=dropped, **gated)], None)
    assert (merged.verdict.exit_code, gates(merged.cases[1]), merged.base.change) == (1, ["regression"], -0.5)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for index in (1, 2):
        write_document(shard(index), tmp_path / f"{index}.json")
    return tmp_path


def test_the_command_writes_every_output(files, capsys):
    write_document(concluded(case([0] * 3, [0] * 3, name="case-1"), case([1], name="gone")), files / "base.json")
    outputs = "--json out.json --base base.json --history history.json --junit junit.xml --report report.html"
    assert main(["merge", "1.json", "2.json", *outputs.split()]) == 0
    merged = read_document(files / "out.json")
    assert (merged.base.status, merged.base.removed_cases, len(merged.trend)) == ("improved", ["gone"], 1)
    assert len(read_history(files / "history.json").entries) == 1
    for text in (capsys.readouterr().out, (files / "junit.xml").read_text(), (files / "report.html").read_text()):
        assert "case-2" in text


def test_the_command_can_print_the_document_alone(files, capsys):
    assert main(["merge", "1.json", "--json"]) == 2
    assert json.loads(capsys.readouterr().out)["partialReason"] == "missing_shard"


def test_a_shard_that_died_while_writing_is_missing(files):
    (files / "2.json").write_text('{"schemaVersion": 1, "ca')
    merged = merge_files([files / "1.json", files / "2.json"])
    assert (merged.verdict.exit_code, merged.partial_message) == (2, "Shard 2/2 is missing.")
    assert "2.json" in merged.problems[0].message


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("nowhere.json", "nowhere.json is not a file"),
        ("1.json 2.json typo.json", "Cannot read typo.json"),
        ("1.json 2.json --json ./2.json", "both read and written"),
        ("1.json 2.json --json 1.json/out.json", "Cannot write 1.json/out.json"),
        ("1.json --history 2.json", "2.json is not a trend history"),
        ("1.json 2.json --base nowhere.json", "Cannot read nowhere.json"),
    ],
)
def test_bad_arguments_get_one_message(files, capsys, words, message):
    assert main(["merge", *words.split()]) == 1
    assert message in capsys.readouterr().err
    assert read_document(files / "2.json") == shard(2)


def test_a_report_that_cannot_be_written_changes_nothing_else(files, capsys):
    assert main(["merge", "1.json", "2.json", "--junit", "1.json/junit.xml", "--report", "report.html"]) == 0
    assert "Cannot write 1.json/junit.xml" in capsys.readouterr().err
    assert (files / "report.html").exists()


def test_merging_shards_of_a_suite_that_did_not_load_says_why(tmp_path, capsys):
    broken = [ProblemInfo(severity="error", message="A key is missing.")]
    for index in (1, 2):
        write_document(concluded(problems=broken, shard=Shard(index=index, total=2)), tmp_path / f"{index}.json")
    assert main(["merge", str(tmp_path / "1.json"), str(tmp_path / "2.json")]) == 1
    assert "A key is missing." in capsys.readouterr().out
