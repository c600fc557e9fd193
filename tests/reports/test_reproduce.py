import json
import shlex
import subprocess
from fnmatch import fnmatchcase

import pytest

from evalgate.cli.main import Parser
from evalgate.cli.options import add_settings, add_target, settings_from
from evalgate.config import Settings
from evalgate.reports.reproduce import reproduce_command
from evalgate.verdict.gates import max_runs_for
from tests.reports.documents import case, document


def command_for(one, **suite):
    return reproduce_command(document(one, suite=suite), one)


def settings_of(words):
    parser = Parser()
    add_target(parser)
    add_settings(parser)
    assert words[:2] == ["evalgate", "run"]
    return settings_from(parser.parse_args(words[2:]))


def test_the_usual_command_is_short():
    assert command_for(case("a"), threshold=1, judge_model="haiku") == "evalgate run --case a"


def test_the_command_restores_the_settings_of_the_run():
    suite = {
        "path": "my plugins/notes",
        "eval_dir": "quality",
        "model_override": "opus[1m]",
        "judge_model": "sonnet",
        "ablation": "none",
        "free_only": True,
        "min_delta": -0.1,
        "grants": ["Bash(npm test *)", "Write", "host:example.test", "deny:WebFetch", "real-servers", "mocks-off"],
    }
    settings = settings_of(shlex.split(command_for(case("a"), **suite)))
    assert (settings.target, settings.eval_dir, settings.case) == ("./my plugins/notes", "quality", ("a",))
    assert (settings.model, settings.judge_model, settings.ablation) == ("opus[1m]", "sonnet", "none")
    assert (settings.threshold, settings.min_delta, settings.free_only) == (0.8, -0.1, True)
    assert (settings.allow_tools, settings.allow_hosts) == (("Bash(npm test *)", "Write"), ("example.test",))
    assert settings.disallow_tools == ("WebFetch",)
    assert (settings.allow_real_servers, settings.mocks, settings.trust_plugin) == (True, "off", False)


@pytest.mark.parametrize(("runs", "max_runs"), [(None, None), (5, None), (5, 9), (None, 15)])
def test_runs_and_confirmation_come_out_the_same(runs, max_runs):
    limit = max_runs_for(Settings(runs=runs, max_runs=max_runs))
    command = command_for(case("a"), runs=runs, max_runs=limit, max_runs_given=max_runs is not None)
    settings = settings_of(shlex.split(command))
    assert (settings.runs, settings.max_runs) == (runs, max_runs)


@pytest.mark.parametrize(
    "name", ['it\'s "x"', "$(echo a) `echo b` $HOME; c", "--help", "a\nb\x1b", "日本 *", "x" * 900]
)
def test_a_real_shell_passes_the_name_on_as_one_matching_word(name):
    print_words = """evalgate() { python3 -c 'import json, sys; print(json.dumps(sys.argv[1:]))' evalgate "$@"; }; """
    output = subprocess.run(["bash", "-c", print_words + command_for(case(name))], capture_output=True, check=True)
    (glob,) = settings_of(json.loads(output.stdout)).case
    assert fnmatchcase(name, glob)


@pytest.mark.parametrize("model", ["a\nb", "\u202eb", "<!-- x -->", "##[error]"])
def test_a_command_that_could_mislead_is_not_offered(model):
    assert command_for(case("a"), model_override=model) is None
