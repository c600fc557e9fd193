"""The fixture is what `claude plugin eval` 2.1.358 wrote for a scripted model, with paths and one error shortened."""

import json
from pathlib import Path

import pytest

from evalgate.results.storage import read_document
from evalgate.verdict.conclusion import conclude

FIXTURE = Path(__file__).parent / "fixtures" / "claude-plugin-eval.json"


def threw(words):
    return {"graders": [{"name": "g", "passed": False, "explanation": f"grader threw: {words}"}], "score": 0}


@pytest.fixture
def opened(tmp_path):
    def open_cases(*names, edit=lambda case: None, **fields):
        data = json.loads(FIXTURE.read_bytes()) | fields
        data["cases"] = [case for case in data["cases"] if case["name"] in names]
        edit(data["cases"][-1])
        (tmp_path / "peer.json").write_text(json.dumps(data), encoding="utf-8-sig")
        return read_document(tmp_path / "peer.json")

    return open_cases


@pytest.mark.parametrize(
    ("name", "status", "delta", "code"),
    [
        ("passes", "passed", 1, 0),
        ("fails", "failed", 0, 1),
        ("loops", "passed", 0, 0),
        ("outage", "incomplete", None, 2),
        ("unstarted", "failed", None, 1),
    ],
)
def test_each_case_gets_the_verdict_that_evalgate_would_give(opened, name, status, delta, code):
    document = opened(name)
    case, verdict = document.cases[0], document.verdict
    assert (case.verdict.status, case.aggregates.delta, verdict.exit_code) == (status, delta, code)
    failures = case.verdict.failures
    conclude(document, None)
    assert (case.verdict.status, case.aggregates.delta, case.verdict.failures) == (status, delta, failures)
    assert document.verdict == verdict


def test_its_threshold_applies(opened):
    assert opened("fails", suite={"threshold": 0}).verdict.exit_code == 0


def test_a_turn_limit_is_recognised(opened):
    assert opened("loops").cases[0].arms.with_[0].limit_hit == "max_turns"


@pytest.mark.parametrize(
    "edit",
    [lambda case: case["arms"]["without"].pop(), lambda case: case["arms"].pop("without")],
    ids=["part of an arm", "no second arm"],
)
def test_a_case_that_the_cap_cut_short_has_no_delta(opened, edit):
    document = opened("passes", edit=edit, partial=True, partialReason="cost_ceiling")
    assert (document.cases[0].verdict.status, document.cases[0].aggregates.delta) == ("incomplete", None)
    assert (document.partial_reason, document.verdict.exit_code) == ("cost_ceiling", 2)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"skippedPaidGraders": True}, "cost_ceiling"),
        ({"error": "timed out after 8s", "turns": 0}, "provider_error"),
        ({"error": "interrupted"}, "interrupted"),
        ({"error": "exit 1: Credit balance is too low", "graders": []}, "auth_failed"),
        ({"error": "exit 1: Not logged in · Please run /login"}, "auth_failed"),
        ({"error": "exit 1: You've hit your 5-hour limit · resets 3pm (UTC)"}, "provider_error"),
        ({"error": "exit 1: There's an issue with the selected model (x).", "graders": []}, "provider_error"),
        ({"error": "exit 1: Words of a later version", "graders": []}, "provider_error"),
        ({"error": "exit 1: Sandbox required but unavailable", "turns": 0}, "sandbox_error"),
        (threw("judge call failed: Credit balance is too low"), "auth_failed"),
        (threw("judge call failed: API Error: The model's safeguards flagged this message"), "judge_refused"),
        (threw("judge call failed"), "provider_error"),
    ],
)
def test_a_broken_run_that_it_scored_is_unscored(opened, fields, reason):
    document = opened("passes", edit=lambda case: case["arms"]["with"][0].update(fields))
    assert (document.partial_reason, document.cases[0].aggregates.score) == (reason, None)
    assert document.aggregates.overall_score is None


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        (threw('case "a" grader focus file "no.txt": path "no.txt" does not exist'), "graded"),
        ({"error": "scaffold failed (exit 1): not logged in", "turns": 0, "graders": []}, "failed_to_start"),
        ({"error": "exit 1: No conversation found with session ID: 3f15", "turns": 0}, "failed_to_start"),
    ],
)
def test_a_failure_of_the_plugin_or_suite_is_not_excused(opened, fields, status):
    document = opened("passes", edit=lambda case: case["arms"]["with"][0].update(fields))
    assert (document.cases[0].arms.with_[0].status, document.verdict.exit_code) == (status, 1)
