"""What changes a job's key, its replay scope and its case's fingerprint, and which jobs may be reused whole."""

import os
import shutil
from dataclasses import dataclass

import pytest

from evalgate.drivers.base import Driver
from evalgate.plan.jobs import RunRequest
from evalgate.plan.variants import Comparison, Variant
from tests.plan.support import jobs_of, planner_for
from tests.support import JUDGED, SAYS_OK, case, hook, skill, write_files

NOTES = case(context={"add_dirs": ["notes"]}) | {"evals/one/notes/a/first.md": "One.", "evals/one/notes/b.md": "Two."}
SCAFFOLD = case(context={"scaffold_script": "s.sh"}) | {"evals/one/s.sh": "true"}
FIXED_MOCK = {"evals/mocks/tracker/search.md": "Nothing."}
AGENT_MOCK = {"evals/mocks/tracker/search.md": "---\ntype: agent\n---\nBe a tracker."}
SERVER = {".mcp.json": {"mcpServers": {"tracker": {"command": "true"}}}}


def arms(plugin, **options):
    planner, (one,) = planner_for(plugin, **options)
    return [planner.job(RunRequest(one, variant)) for variant in Comparison.usual(one).variants]


def differences(before, after):
    (ours, baseline), (new, new_baseline) = before, after
    changed = {
        "with": ours.key != new.key,
        "without": baseline.key != new_baseline.key,
        "scope": (ours.replay_scope, baseline.replay_scope) != (new.replay_scope, new_baseline.replay_scope),
        "fingerprint": ours.plan.fingerprint != new.plan.fingerprint,
    }
    return " ".join(name for name in changed if changed[name])


@pytest.mark.parametrize(
    ("start", "edit", "changed"),
    [
        ({}, skill("tidy", "Be loud."), ""),
        ({}, hook("true"), ""),
        ({}, case(prompt="Do more."), "with without fingerprint"),
        ({}, case(max_turns=3), "with without fingerprint"),
        ({}, case(timeout_seconds=30), "with without fingerprint"),
        ({}, case(append_system_prompt="Be brief."), "with without fingerprint"),
        ({}, case(env={"EVAL_MODE": "a"}), "with without fingerprint"),
        ({}, case(allowed_tools=["Bash"]), "with without fingerprint"),
        ({}, case("one", SAYS_OK | {"pattern": "fine"}), "fingerprint"),
        ({}, case("one", SAYS_OK, JUDGED), "fingerprint"),
        ({}, case(runs=5), ""),
        ({}, {"evals/results/old/aggregate-result.json": "{}"}, ""),
        (NOTES, {"evals/one/notes/a/first.md": "Other."}, "with without fingerprint"),
        (NOTES, {"evals/one/notes/new.md": ""}, "with without fingerprint"),
        (NOTES, {"evals/one/unused.md": ""}, ""),
        (SCAFFOLD, {"evals/one/s.sh": "false"}, "with without fingerprint"),
        (SCAFFOLD, {"evals/one/data.txt": ""}, "fingerprint"),
        (SCAFFOLD, {"evals/shared.txt": ""}, ""),
        (FIXED_MOCK, {"evals/mocks/tracker/search.md": "Something."}, "with without fingerprint"),
        (AGENT_MOCK, {"evals/mocks/.replay/tracker/search-1.json": "{}"}, "with without fingerprint"),
    ],
)
def test_an_edit_changes_only_what_depends_on_it(plugin, start, edit, changed):
    write_files(plugin, start)
    before = arms(plugin)
    write_files(plugin, edit)
    assert differences(before, arms(plugin)) == changed


@pytest.mark.parametrize(
    ("start", "options", "changed"),
    [
        ({}, {"origin": "another provider"}, "with without scope"),
        ({}, {"image": "another"}, "with without"),
        ({}, {"model": "opus"}, "with without"),
        ({}, {"variables": {"EVAL_MODE": "a"}}, "with without"),
        ({}, {"allow_tools": ("Write",)}, "with without"),
        ({}, {"allow_hosts": ("example.com",)}, "with without"),
        ({}, {"user_config": (("tone", "dry"),)}, "with"),
        (AGENT_MOCK, {"judge_model": "opus"}, "with without"),
        (case("one", JUDGED), {"judge_model": "opus"}, ""),
        ({}, {"threshold": 0.5, "runs": 7, "max_cost_usd": 1, "concurrency": 2, "cache_days": 1}, ""),
    ],
)
def test_a_setting_changes_only_what_depends_on_it(plugin, start, options, changed):
    write_files(plugin, start)
    assert differences(arms(plugin), arms(plugin, **options)) == changed


@pytest.mark.parametrize("start", [NOTES, SCAFFOLD, FIXED_MOCK])
def test_a_fresh_checkout_elsewhere_changes_nothing(plugin, start, tmp_path):
    write_files(plugin, start)
    copy = shutil.copytree(plugin, tmp_path / "elsewhere/checkout")
    for path in copy.rglob("*"):
        os.utime(path, (1, 1))
    assert differences(arms(plugin), arms(copy)) == ""


@pytest.mark.parametrize("target", ["a", "b.md"])
def test_a_link_has_the_fingerprint_of_a_copy(plugin, target):
    write_files(plugin, NOTES)
    plain, link = arms(plugin), plugin / "evals/one/notes/link"
    link.symlink_to(target)
    linked = arms(plugin)
    assert differences(plain, linked) == "with without fingerprint"
    link.unlink()
    (shutil.copytree if target == "a" else shutil.copy)(link.with_name(target), link)
    assert differences(linked, arms(plugin)) == "with without"


def test_links_that_lead_nowhere_or_in_circles_are_planned(plugin):
    write_files(plugin, NOTES | {"evals/one/notes/c/file": ""})
    before = arms(plugin)
    for name, target in {"broken": "missing", "a/up": "..", "a/over": "../c", "c/back": "../a"}.items():
        (plugin / "evals/one/notes" / name).symlink_to(target)
    assert differences(before, arms(plugin)) == "with without fingerprint"


def test_no_two_cases_arms_or_repeats_share_a_replay_scope(plugin):
    write_files(plugin, case("two", prompt="Do one."))
    planner, cases = planner_for(plugin)
    requests = [RunRequest(one, arm, n) for one in cases for arm in Comparison.usual(one).variants for n in (0, 1)]
    jobs = list(map(planner.job, requests))
    assert len({job.replay_scope for job in jobs}) == len({job.key for job in jobs}) == 8


def test_a_variant_with_other_files_shares_its_origins_recordings(plugin):
    planner, (one,) = planner_for(plugin)
    usual, file = Comparison.usual(one).candidate, plugin / "skills/tidy/SKILL.md"
    loud = usual.with_files("loud", {file: "Be loud."})
    variants = [usual, loud, loud.with_files("gone", {file: None})]
    jobs = [planner.job(RunRequest(one, variant)) for variant in variants]
    assert (len({job.replay_scope for job in jobs}), len({job.key for job in jobs})) == (1, 1)
    assert [variant.plugins[0].skills for variant in variants] == [("tidy",), ("tidy",), ()]
    assert "Be tidy." in file.read_text()
    with pytest.raises(ValueError, match="in none of the plugins"):
        usual.with_files("stray", {plugin.parent / "other.md": ""})


def test_a_drivers_fields_are_in_the_key(plugin):
    @dataclass(frozen=True)
    class Patient(Driver):
        turns: int

    planner, (one,) = planner_for(plugin)
    requests = [RunRequest(one, Variant("v"), driver=driver) for driver in (None, Patient(1), Patient(2))]
    assert len({planner.job(request).key for request in requests}) == 3


@pytest.mark.parametrize(
    ("files", "options", "in_a_container", "in_a_process"),
    [
        ({}, {}, True, True),
        ({}, {"allow_tools": ("Write",)}, True, True),
        (SERVER | FIXED_MOCK, {}, True, True),
        ({}, {"allow_tools": ("Bash",)}, True, True),
        ({}, {"allow_tools": ("WebFetch",)}, True, False),
        (hook("date"), {}, True, True),
        (SCAFFOLD, {"scaffold": True}, True, True),
        ({}, {"allow_hosts": ("example.com",)}, False, False),
        ({}, {"allow_tools": ("WebFetch(domain:example.com)",)}, False, False),
        ({}, {"allow_tools": ("WebSearch",)}, False, False),
        (SERVER, {"allow_real_servers": True}, False, False),
    ],
)
def test_a_job_is_hermetic_unless_it_can_see_outside(plugin, files, options, in_a_container, in_a_process):
    write_files(plugin, files)
    jobs = [jobs_of(plugin, contained=contained, **options)[0] for contained in (True, False)]
    assert [job.hermetic for job in jobs] == [in_a_container, in_a_process]


def test_a_hook_that_a_variant_adds_counts_as_code(plugin):
    planner, (one,) = planner_for(plugin, contained=False)
    hooked = Comparison.usual(one).candidate.with_files("hooked", {plugin / "hooks/hooks.json": "{}"})
    assert planner.job(RunRequest(one, hooked)).runs_code


@pytest.mark.parametrize("public", [False, True])
@pytest.mark.parametrize("hosts", [(), ("example.com",)])
def test_what_came_from_outside_stays_out_of_a_public_cache(plugin, public, hosts):
    (job,) = jobs_of(plugin, cache_public=public, allow_hosts=hosts)
    assert job.may_record == (not (public and hosts))


def test_the_mock_of_a_plugins_server_is_only_where_the_plugin_is(plugin):
    write_files(plugin, SERVER | FIXED_MOCK | {"evals/mocks/weather/today.md": "Rain."})
    assert [sorted(server.name for server in job.mocks) for job in arms(plugin)] == [
        ["tracker", "weather"],
        ["weather"],
    ]
