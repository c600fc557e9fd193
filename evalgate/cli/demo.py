"""`evalgate demo`: runs the example plugin in the real Claude Code against the scripted model."""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from evalgate.config import Settings

EXAMPLE = Path(__file__).parent.parent / "example"

_INTRODUCTION = """\
This demo runs an example plugin in the real Claude Code, with and without the plugin.
The model and the judge are SCRIPTED: no key is used, nothing is spent, and the scores and costs say nothing about a
real model.
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It needs no key and no Docker, and it ignores your credentials and EVALGATE_* variables."


def execute(args: argparse.Namespace) -> int:
    from evalgate.console import evaluate
    from evalgate.scripted import ScriptedApi
    from evalgate.scripted.demo import demo_script

    print(_INTRODUCTION, file=sys.stderr)
    plugin = Path(tempfile.mkdtemp(prefix="evalgate-demo-")) / "safe-migrations"
    # copyfile leaves modes behind, so the copy can be edited even if the package is read-only.
    shutil.copytree(EXAMPLE, plugin, ignore=shutil.ignore_patterns("results"), copy_function=shutil.copyfile)
    with ScriptedApi(demo_script) as api, tempfile.TemporaryDirectory(prefix="evalgate-recordings-") as recordings:
        environ = {
            "PATH": os.environ.get("PATH", os.defpath),
            "ANTHROPIC_API_KEY": "scripted-model-key",
            "ANTHROPIC_BASE_URL": api.url,
        }
        document = evaluate(_settings(plugin, Path(recordings)), environ, scripted=True)
    print(f"\nThe plugin and its suite are yours to copy: {plugin}")
    print("Next, in a plugin of your own: evalgate init")
    assert document is not None
    return document.verdict.exit_code


def _settings(plugin: Path, recordings: Path) -> Settings:
    return Settings(
        target=str(plugin),
        model="claude-sonnet-5",
        judge_model="claude-haiku-4-5",
        threshold=0.8,
        sandbox="process",
        trust_plugin=True,
        scaffold=True,
        allow_tools=("Write",),
        cache_dir=recordings,
        output_dir=plugin.parent / "results",
    )
