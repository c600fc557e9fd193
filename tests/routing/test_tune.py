"""`evalgate tune`: the search on drawn runs, the rewriting of files, and the whole command."""

import asyncio
import json
import subprocess
import sys

import pytest

from benchmarks.tuning_errors import OnlyNoise, Planted, Trading, as_queries, simulate
from benchmarks.word_model import WordModel, plugin_files, queries, rewrite
from evalgate.authoring.descriptions import DescribedFile
from evalgate.authoring.tuning import split, tune
from evalgate.formats.skill_frontmatter import read_frontmatter
from evalgate.scripted import Reply
from tests.authoring.support import snapshot


def test_a_planted_gain_is_found():
    verdicts, _ = simulate(Planted, 40, 0.1, 30)
    assert verdicts["gain"] >= 27


@pytest.mark.parametrize(("kind", "noise"), [(OnlyNoise, 0.4), (Trading, 0.05)])
def test_a_gain_that_is_not_there_is_seldom_claimed(kind, noise):
    verdicts, _ = simulate(kind, 20, noise, 300)
    assert verdicts["gain"] <= 0.05 * 300
    assert verdicts["no_gain"] > 30


def test_the_held_out_queries_are_measured_once_and_hopeless_candidates_are_dropped():
    listed, lab, calls = as_queries(queries(100)), Planted(0, 0), []
    measure = lab.measure

    async def watched(candidates, heat, *more):
        calls.append((len(candidates), set(heat)))
        return await measure(candidates, heat, *more)

    lab.measure = watched
    found, held_out = asyncio.run(tune(listed, lab, print)), set(split(listed)[1])
    assert (found.verdict, set(found.winner)) == ("gain", set(Planted.vague))
    assert [heat & held_out for _, heat in calls] == [set()] * (len(calls) - 1) + [held_out]
    assert not lab.shown & held_out
    racing = [number for number, _ in calls[1:5]]
    assert (racing[0], racing[-1]) == (3, 1)


@pytest.mark.parametrize("new", ["Plain words, très bien.", "Use: when # asked --- 'or' \"not\"\\", "true", "[a]"])
@pytest.mark.parametrize(
    ("before", "entry", "after"),
    [
        ("---\nname: a # kept\n", "description: Old.", "\n# kept\nmodel: x\n---\ndescription: body\n"),
        ("\ufeff---\r\n", "description: >-\r\n  Old\r\n\r\n  text.", "\r\n\r\nname: a\r\n---\r\nBody"),
        ("---\nmetadata:\n  description: inner\n", "'description':\n  \"Old\n  text\"", "\n---\n"),
        ("---\n", 'description: "Old # one"', " # keep in sync\n  # why\n---\n"),
        ("---\nargument-hint: [a] [b]\n", "description: Use when: asked", "\n---\n"),
    ],
)
def test_only_the_description_is_rewritten(tmp_path, before, entry, after, new):
    (path := tmp_path / "SKILL.md").write_bytes((before + entry + after).encode())
    text = DescribedFile.read(path).with_description(new)
    assert (text.startswith(before), text.endswith(after)) == (True, True)
    assert read_frontmatter(text.encode())["description"] == new


def test_a_description_keeps_to_its_limit(tmp_path):
    (path := tmp_path / "SKILL.md").write_text("---\ndescription: Old.\n---\n")
    file = DescribedFile.read(path)
    assert [bool(file.with_description(new)) for new in ("a" * 1024, "a" * 1025, "\x1b")] == [True, False, False]
    path.write_text(f"---\ndescription: Old.\nwhen_to_use: {'w' * 1000}\n---\n")
    assert DescribedFile.read(path).limit == 533


def run_tune(evalgate, *flags):
    command = [sys.executable, "-m", "evalgate", "tune", evalgate.plugin, *flags]
    return subprocess.run(command, env=evalgate.environment, capture_output=True, text=True, timeout=600)


def test_tuning_resumes_after_the_cap_and_writes_only_when_asked(evalgate, api):
    listed = [query for query in queries(20) if query["skill"] in ("billing", "deploy")]
    evalgate.write(plugin_files(vague=("billing", "deploy")), {"evals/routing.yaml": {"queries": listed}})
    model, before = WordModel(), snapshot(evalgate.plugin)

    def script(request):
        """The proposer names one skill without its plugin."""
        if request.is_agent:
            return model(request)
        return Reply(json.dumps({"candidates": rewrite(json.loads(request.prompt))}).replace("bench:deploy", "deploy"))

    api.script = script
    stopped = run_tune(evalgate, "--max-cost-usd", "0.3")
    assert (stopped.returncode, "Run the same command again" in stopped.stderr) == (2, True), stopped.stderr
    assert 0.1 < api.bill <= 0.35

    shown = run_tune(evalgate)
    assert '+description: "Use when the user asks about:' in shown.stdout, shown
    assert (shown.returncode, snapshot(evalgate.plugin)) == (0, before)
    proposals = [request.prompt for request in api.requests if not request.is_agent]
    assert len(proposals) == len(set(proposals))
    seen = {one["prompt"] for text in proposals for key in ("missed", "right") for one in json.loads(text)[key]}
    assert len(seen) == len(listed) / 2

    api.reset()
    written = run_tune(evalgate, "--write")
    assert (written.returncode, api.requests) == (0, []), written
    changed = {name for name, content in snapshot(evalgate.plugin).items() if content != before[name]}
    assert changed == {"skills/billing/SKILL.md", "skills/deploy/SKILL.md"}


@pytest.mark.parametrize(
    ("listed", "flags", "code", "words"),
    [
        (0, [], 1, "There is no routing.yaml"),
        (7, [], 0, "too few queries"),
        (20, ["--skill", "biling"], 1, "Did you mean `billing`?"),
        (20, ["--skill", "tidy"], 1, "No query expects it"),
    ],
)
def test_what_can_be_known_for_free_is_said_first(evalgate, api, listed, flags, code, words):
    evalgate.write(plugin_files(), {"evals/routing.yaml": {"queries": queries(listed)}} if listed else {})
    result = run_tune(evalgate, *flags)
    assert (result.returncode, api.requests) == (code, [])
    assert words in result.stdout + result.stderr
