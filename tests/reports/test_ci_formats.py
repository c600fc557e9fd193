"""Annotations and JUnit XML."""

import re
from urllib.parse import unquote

import pytest
from junitparser import Error, Failure, JUnitXml, Skipped

from evalgate.reports.registry import render
from evalgate.reports.workflow_commands import command
from evalgate.results.document import ProblemInfo, Run
from tests.reports.documents import HOSTILE, REASON, case, document, unscored, varied, with_every_string


def annotations(made):
    found = []
    for line in render(made, "annotations").splitlines():
        level, listed, message = re.fullmatch("::(error|warning) (.*?)::(.*)", line).groups()
        properties = dict(pair.split("=", 1) for pair in listed.split(","))
        found.append({"level": level, "message": unquote(message)} | {k: unquote(v) for k, v in properties.items()})
    return found


def test_a_command_escapes_its_message_and_properties():
    written = command("error", "50%\nnext", file="a,b:c%.md", line=3, title=None)
    assert written == "::error file=a%2Cb%3Ac%25.md,line=3::50%25%0Anext"


def test_a_mask_keeps_its_text_whole():
    assert command("add-mask", "::" + "s" * 5000) == "::add-mask::::" + "s" * 5000


def test_an_annotation_fits_the_runners_limit():
    assert len(command("error", "🎉" * 9000).removeprefix("::error::").encode("utf-16-le")) / 2 <= 4096


def test_a_failure_is_put_on_its_graders_line():
    first = annotations(varied())[0]
    assert (first["level"], first["file"], first["line"]) == ("error", "plugins/notes/evals/broken/case.yaml", "9")
    assert REASON in first["message"]


def test_a_failure_without_a_grader_is_put_on_its_case():
    (only,) = annotations(document(case("a", [Run(status="failed_to_start", score=0, error="scaffold failed")], None)))
    assert (only["file"], only["line"]) == ("evals/a/prompt.md", "1")
    assert "scaffold failed" in only["message"]


@pytest.mark.parametrize(("path", "file"), [(".", "../x.md"), ("a", "../../x.md"), (".", "/x.md"), ("/a", "x.md")])
def test_a_file_outside_the_repository_is_not_named(path, file):
    problem = ProblemInfo(severity="error", message="Bad.", file=file)
    (only,) = annotations(document(case("a"), suite={"path": path}, problems=[problem]))
    assert only.keys() == {"level", "message", "title"}


def test_a_pass_has_no_annotations():
    assert render(document(case("a")), "annotations") == ""


def test_forgiven_failures_are_warnings():
    made = document(case("a", (0, 0, 0)), suite={"report_only": True})
    assert [each["level"] for each in annotations(made)] == ["warning"]


def test_annotations_past_githubs_limit_are_counted():
    found = annotations(document(*(case(str(n), (0, 0, 0)) for n in range(30))))
    assert len(found) == 9
    assert found[-1]["message"] == "See the job summary for 22 more errors."


def test_missing_recordings_are_a_warning_as_a_team_may_let_them_pass():
    (only,) = annotations(document(case("a", [unscored("not_recorded")], None)))
    assert (only["level"], only["title"]) == ("warning", "evalgate: Not evaluated")


def junit(made):
    (suite,) = JUnitXml.fromstring(render(made, "junit").encode())
    return suite, {test.name: [type(result) for result in test.result] for test in suite}


def test_junit_tells_failures_from_broken_runs_and_skips():
    skipped = case("skipped", [Run(score=None)], None)
    suite, outcomes = junit(document(case("fine"), case("bad", (0, 0, 0)), case("cut", [unscored()]), skipped))
    assert outcomes == {"complete result": [Error], "fine": [], "bad": [Failure], "cut": [Error], "skipped": [Skipped]}
    assert (suite.tests, suite.failures, suite.errors, suite.skipped) == (5, 1, 2, 1)


def test_junit_is_not_green_where_only_the_suite_failed():
    error = ProblemInfo(severity="error", message="Bad.")
    assert junit(document(case("a"), problems=[error]))[1] == {"load error 1": [Error], "a": []}
    assert junit(document())[1] == {"suite gate: no_cases": [Failure]}


@pytest.mark.parametrize("text", HOSTILE)
def test_no_text_adds_a_command_or_spoils_the_xml(text):
    made, plain = with_every_string(text), with_every_string("x")
    assert [each["level"] for each in annotations(made)] == [each["level"] for each in annotations(plain)]
    assert "##[" not in render(made, "annotations")
    assert junit(made)[0].tests == junit(plain)[0].tests
