"""When the images are restored, built and saved, against a `docker` command that notes how it is called."""

import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest

from evalgate.action.host import images
from evalgate.action.inputs import Inputs
from evalgate.action.invocation import Invocation
from evalgate.sandbox.image import Image
from evalgate.sandbox.recipe import default_tag
from tests.action.act import ROOT
from tests.github import events
from tests.support import write_files


def action_tag(runner):
    return images.Images(Inputs(runner.environ), Invocation(runner.temp), {}).action


def have_images(host, runner):
    host.fake["prints"]["image"] = f"{default_tag()}\n{action_tag(runner)}"


def test_an_engine_that_has_the_images_neither_restores_nor_builds(host, runner):
    have_images(host, runner)
    host.evaluate()
    assert ("images-key" in runner.outputs, runner.outputs["images-are-new"], host.calls("build")) == (
        False,
        "false",
        [],
    )


def test_a_second_use_in_the_job_starts_as_the_image_would_from_what_the_first_restored(host, runner):
    folder = Path(host.prepare()["images"])
    write_files(folder, {"images.tar": "", action_tag(runner).replace(":", "-") + "/venv/file": ""})
    host.fake["prints"]["image"] = default_tag()
    for _ in range(2):
        assert host.use() == 0
    assert (len(host.calls("load")), host.calls("build")) == (1, [])
    python, *arguments = json.loads((ROOT / "Dockerfile").read_text().rpartition("ENTRYPOINT")[2])
    assert host.calls("run")[-1][0][-5:] == [f"--entrypoint={python}", default_tag(), *arguments, "publish"]


def test_what_a_failed_restore_left_is_not_used(host, runner):
    write_files(Path(host.prepare()["images"]), {"images.tar": "", action_tag(runner).replace(":", "-") + "/half": ""})
    host.step("evaluate", EVALGATE_IMAGES_MISSED="true")
    assert (host.calls("load"), host.calls("run")[0][0][-2]) == ([], action_tag(runner))


def test_a_damaged_entry_is_built_again_with_a_notice(host, runner):
    write_files(Path(host.prepare()["images"]), {"images.tar": "damaged"})
    host.fake["exits"] = {"load": 1}
    assert "::notice" in host.step("evaluate").stdout
    assert (len(host.calls("build")), runner.outputs["exit-code"]) == (2, "0")


@pytest.mark.parametrize(
    ("name", "event", "inputs", "saves"),
    [
        ("push", events.push(), {}, True),
        ("schedule", {}, {"cache": "off"}, True),
        ("push", events.push(), {"save_cache": "false"}, False),
        ("push", events.push("change"), {}, False),
        ("pull_request", events.pull_request("a" * 40), {}, False),
        ("workflow_dispatch", events.push(), {"pull_request": "7"}, False),
        ("workflow_run", events.workflow_run("a" * 40), {}, False),
    ],
)
def test_only_the_default_branchs_own_code_saves_images(host, runner, name, event, inputs, saves):
    runner.on(name, event)
    assert (host.prepare(**inputs)["save-images"] == "true") == saves


def test_the_key_follows_the_architecture_the_toolchain_and_a_pinned_claude_code(host, runner):
    write_files(runner.workspace, {"a": "RUN a", "b": "RUN b"})
    uses = ({}, {"dockerfile": "a"}, {"dockerfile": "b"}, {"claude_version": "2.1.358"})
    outputs = [host.prepare(**inputs) for inputs in uses]
    assert [len({each[name] for each in outputs}) for name in ("images-key", "images-prefix")] == [4, 1]
    assert host.prepare(claude_version="latest")["images-key"] == outputs[0]["images-key"]
    host.fake["prints"]["version"] = "arm64"
    assert not host.prepare()["images-key"].startswith(outputs[0]["images-prefix"])


def test_the_tag_follows_every_source_and_no_leftover(runner, tmp_path, monkeypatch):
    monkeypatch.setattr(images, "ACTION_ROOT", tmp_path)
    allowed = [line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")]
    tags = [action_tag(runner)]
    for name in allowed:
        write_files(tmp_path, {f"{name}/reports/report.css" if (ROOT / name).is_dir() else name: "new"})
        tags.append(action_tag(runner))
    write_files(tmp_path, {"evalgate/__pycache__/a.pyc": "", "evalgate/example/evals/results/a": "", "README.md": ""})
    assert len(set(tags)) == len(tags) and action_tag(runner) == tags[-1]


@pytest.mark.parametrize(
    ("lines", "inputs", "cached"),
    [
        ("\ufeffRUN true\r\n", {}, True),
        ("RUN true", {"image": "registry.example/private"}, False),
        ("COPY --from=registry.example/private /tool /tool", {}, False),
    ],
)
def test_the_toolchain_is_cached_unless_it_may_hold_a_private_image(host, runner, lines, inputs, cached):
    (runner.workspace / "lines").write_bytes(lines.encode())
    host.prepare(dockerfile="lines", **inputs)
    host.step("export")
    [(arguments, _)] = host.calls("save")
    toolchain = Image(Mock(), None, runner.workspace / "lines", {}, print).tag
    assert arguments[2:] == [default_tag(), *[toolchain] * cached]


def test_images_that_cannot_be_exported_are_not_saved(host, runner):
    host.fake["exits"] = {"save": 1}
    host.prepare()
    assert (host.step("export").returncode, runner.outputs["exported"]) == (0, "false")


def test_a_pinned_claude_code_is_installed_once_and_stays_out_of_the_results(host, runner):
    npm = host.docker.with_name("npm")
    folders = " ".join(f"node_modules/@anthropic-ai/claude-code-linux-{machine}" for machine in ("x64", "arm64"))
    npm.write_text(f"#!/bin/sh\nfor each in {folders}; do {shutil.which('mkdir')} -p $each; : >$each/claude; done\n")
    npm.chmod(0o755)
    have_images(host, runner)
    host.evaluate(claude_version="2.1.358")
    assert runner.outputs["images-are-new"] == "true"
    npm.unlink()
    host.evaluate(claude_version="2.1.358")
    first, second = (Path(passed["EVALGATE_ACTION_CLAUDE"]) for _, passed in host.calls("run"))
    assert (second, first.parent.name, runner.outputs["images-are-new"]) == (first, "images", "false")
