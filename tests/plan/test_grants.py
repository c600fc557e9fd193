"""What a case gets by asking, and the refusal of one that could measure nothing."""

import pytest

from evalgate.plan.jobs import RunRequest
from evalgate.plan.variants import Comparison
from tests.plan.support import jobs_of, planner_for
from tests.support import JUDGED, SAYS_OK, case, write_files

USES_BASH = {"name": "shell", "type": "tool_used", "tool": "Bash"}
SCAFFOLD = case(context={"scaffold_script": "s.sh"}) | {"evals/one/s.sh": "true"}


@pytest.mark.parametrize(
    ("options", "granted", "withheld"),
    [
        ({}, {"Bash", "Write"}, ("WebSearch",)),
        ({"contained": False}, set(), ("Bash", "Write", "WebSearch")),
        ({"contained": False, "allow_tools": ("WebSearch",)}, {"WebSearch"}, ("Bash", "Write")),
        ({"allow_tools": ("Bash",), "disallow_tools": ("Bash",)}, {"Write"}, ("WebSearch",)),
    ],
)
def test_a_case_grants_itself_only_what_its_sandbox_contains(plugin, options, granted, withheld):
    asked = ["Bash", "Write", "WebSearch"]
    write_files(plugin, case(allowed_tools=asked))
    grants = jobs_of(plugin, **options)[0].plan.grants
    assert (set(grants.tools) & set(asked), grants.withheld) == (granted, withheld)


def test_a_case_cannot_grant_itself_a_host(plugin):
    write_files(plugin, case(allowed_tools=["WebFetch(domain:example.com)"]))
    assert not jobs_of(plugin)[0].plan.grants.reach_outside


@pytest.mark.parametrize(
    ("files", "flag", "granted"),
    [
        (case("one", USES_BASH), "--allow-tools Bash", {"allow_tools": ("Bash",)}),
        (
            case("one", {"name": "made", "type": "file_exists", "path": "a.txt"}),
            "--allow-tools Write",
            {"allow_tools": ("Write",)},
        ),
        (case("one", {"name": "checked", "type": "command", "run": "true"}), "--scaffold", {"scaffold": True}),
        (SCAFFOLD, "--scaffold", {"scaffold": True}),
    ],
)
def test_a_case_that_cannot_pass_is_refused_once_and_alone_with_a_fix_that_works(plugin, files, flag, granted):
    write_files(plugin, files | case("two"))
    planner, cases = planner_for(plugin, contained=False)
    jobs = [planner.job(RunRequest(one, arm)) for one in cases for arm in Comparison.usual(one).variants]
    assert [job and job.case.name for job in jobs] == [None, None, "two", "two"]
    (problem,) = planner.take_problems()
    assert (problem.severity, problem.case, flag in problem.fix) == ("error", "one", True)
    assert planner.take_problems() == []
    assert all(jobs_of(plugin, contained=False, **granted))


def test_a_grader_that_cannot_fail_is_only_warned_of(plugin):
    write_files(plugin, case("one", SAYS_OK, USES_BASH | {"min": 0, "max": 0}))
    planner, (one,) = planner_for(plugin)
    assert planner.job(RunRequest(one, Comparison.usual(one).candidate))
    assert [(each.severity, "can never fail" in each.message) for each in planner.take_problems()] == [
        ("warning", True)
    ]


def test_free_only_skips_a_case_that_has_only_judges(plugin):
    write_files(plugin, case("one", JUDGED) | case("two", JUDGED, SAYS_OK))
    assert [job.plan.skipped for job in jobs_of(plugin, free_only=True)] == [True, False]
    assert [job.plan.skipped for job in jobs_of(plugin)] == [False, False]
