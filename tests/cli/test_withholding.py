"""--traces: what runs with network grants or real servers read stays out of the results and the log."""

import pytest

from evalgate.results.document import Aborted, GraderResult, PluginFault, Run
from evalgate.results.withholding import withhold
from evalgate.scripted import Fault, Reply, ToolUse
from tests.reports import documents
from tests.support import JUDGED, case, write_files

PRIVATE = "salary-of-mona"


def test_nothing_that_an_online_run_read_is_in_the_results_or_the_log(evalgate, api):
    def script(request):
        if not request.is_agent:
            return Reply(f"It tells the {PRIVATE}.\nVERDICT: FAIL")
        if not faults:
            faults.append(Fault(500, message=f"Could not take the {PRIVATE}."))
            return faults[0]
        if request.turn == 0:
            return Reply(ToolUse("Write", {"file_path": f"{PRIVATE}.txt", "content": PRIVATE}))
        return Reply(f"It is the {PRIVATE}.")

    api.script, faults = script, []
    graders = [
        JUDGED,
        {"name": "says-ok", "type": "regex", "pattern": "okay"},
        {"name": "made", "type": "file_exists", "path": "*.txt"},
    ]
    evalgate.write(case("online", *graders))
    flags = ["--allow-tools", "Write", "--allow-hosts", "example.com", "--keep-temp", "--verbose", "--cache", "off"]
    result = evalgate.run(*flags, "--traces", "offline")

    assert evalgate.leaks(PRIVATE, result) == [] and "Retry 1" in result.stderr
    [run] = result.runs
    assert (result.code, [grader["passed"] for grader in run["graders"]]) == (1, [False, False, True])
    assert "is not found" in run["graders"][1]["explanation"] and "`traces`" in run["transcript"][0]["text"]


@pytest.mark.parametrize(
    ("traces", "kept"), [("all", ["offline", "online"]), ("offline", ["offline"]), ("none", [])], ids=str
)
def test_each_choice_keeps_its_cases_and_changes_no_score(tmp_path, traces, kept):
    def telling(name):
        secret = f"secret-{name}"
        fields = {
            "error": secret,
            "aborted": Aborted(server="s", tool="t", reason=secret),
            "refused_hosts": [secret],
            "plugin_faults": [PluginFault(kind="hook_crashed", name="Stop", stderr=secret)],
            "graders": [GraderResult(name="cmd", passed=False, explanation=secret, evidence=secret)],
            "mocks": {"calls": {"total": 1}},
        }
        files = ("with-1.jsonl", "with-1/notes.md", "without-12.jsonl")
        write_files(tmp_path, {f"traces/evals/{name}/{file}": secret for file in files})
        return documents.case(name, [documents.run(0, **fields)], None, reaches_outside=name == "online")

    write_files(tmp_path, {"mock-recordings/s/t-1.json": "secret-online"})
    document = documents.document(telling("offline"), telling("online"))
    scores = document.aggregates.model_copy()
    withhold(document, tmp_path, traces)
    documents.conclude(document, None)

    files = "".join(path.read_text() for path in tmp_path.rglob("*") if path.is_file())
    for text in (document.model_dump_json(), files):
        assert [name for name in ("offline", "online") if f"secret-{name}" in text] == kept
    assert document.aggregates == scores


def test_each_field_of_a_run_that_holds_text_has_been_considered():
    withheld = {"error", "trace_path", "aborted", "graders", "refused_hosts", "plugin_faults", "transcript", "files"}
    harmless = {
        "skills_chosen",
        "started_at",
        "mocks",
        "status",
        "unscored_reason",
        "source",
        "sample",
        "tokens",
        "served_models",
    }
    withheld |= {"changes", "changes_omitted", "diff_path", "unanswered"}
    harmless |= {"limit_hit", "skills_fired", "score", "paid_because", "use", "used", "cost_alone_usd"}
    numbers = {name for name, field in Run.model_fields.items() if field.annotation in (int, float, bool)}
    assert Run.model_fields.keys() - numbers == withheld | harmless
