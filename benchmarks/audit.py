"""`evalgate audit`: what a mutant of a skill's body costs on the field suite, and the free audit's time."""

import json
import tempfile
from pathlib import Path
from statistics import median

from benchmarks import field
from benchmarks.comparison import warm_up
from benchmarks.programs import EVALGATE, MODELS, Failure, clean_environment, provider, run_evalgate, run_peer, timed
from benchmarks.suites import HOUSE_RULE, REFERENCE, SKILLS
from benchmarks.table import Table
from evalgate.scripted import ScriptedApi

PARTS = ("mutants", "free-audit")
_MOST_OF_A_PEER_RUN = 1 / 15
_CASES, _MOST_SECONDS = 1000, 3


def measure(parts: list[str], folder: Path) -> Table:
    table = Table("The audit", ("Measure", "Value", "Target"))
    if "mutants" in parts:
        warm_up(folder)
        with ScriptedApi(field.FieldAgent()) as api:
            peer = run_peer(field.write_plugin(folder / "peer"), api, *field.FLAGS).dollars
            table.add("A run of the field suite in `claude plugin eval`", f"${peer:.3f}", "")
            _add_mutants(table, api, peer, folder)
    if "free-audit" in parts:
        _add_free_audit(table, folder / "large")
    return table


def _add_mutants(table: Table, api: ScriptedApi, peer_dollars: float, folder: Path) -> None:
    """Each skill gets two headings: the case needs the first section, and not the second."""
    plugin, earlier = field.write_plugin(folder / "plugin"), field.write_plugin(folder / "earlier")
    bodies = tuple(f"skills/topic-{number}/SKILL.md" for number in range(SKILLS))
    field.Edit(bodies, f"## Rule\n\n{HOUSE_RULE}\n\n## Background", HOUSE_RULE)(plugin)
    recordings, output = folder / "recordings", folder / "audit.json"
    run_evalgate(plugin, api, "docker", recordings, *field.FLAGS, seconds_ago=86_400)
    api.reset()
    # Only the bodies differ from the earlier version, so only they are mutated.
    command = [*EVALGATE, "audit", plugin, "--mutants", "--against", earlier, "--json", output, *field.FLAGS]
    command += ["--sandbox", "docker", "--cache-dir", recordings, "--max-cost-usd", "50", *MODELS]
    timed(command, clean_environment() | provider(api))
    mutants = json.loads(output.read_bytes())["mutants"]
    found = [(mutant["section"], mutant["status"]) for mutant in mutants]
    if found != [("Rule", "caught"), ("Background", "survived")] * SKILLS:
        raise Failure(f"The audit found {found}.")
    each = api.bill / len(mutants)
    shown = f"${each:.3f}, or {each / peer_dollars:.3f} of that"
    name = f"A mutant of a skill's body, a day after the suite ran: the mean of {len(mutants)}"
    table.add(name, shown, "1/15", met=each <= _MOST_OF_A_PEER_RUN * peer_dollars)


def _add_free_audit(table: Table, folder: Path) -> None:
    """The result has one real case's six runs for each case."""
    plugin, output = REFERENCE.write(folder / "plugin", _CASES), folder / "audit.json"
    with ScriptedApi(REFERENCE.script) as api, tempfile.TemporaryDirectory() as scratch:
        command = [*EVALGATE, "run", REFERENCE.write(Path(scratch, "plugin"), 1), "--json", folder / "one.json"]
        flags = ["--sandbox", "process", "--trust-plugin", "--cache-dir", Path(scratch, "recordings"), *MODELS]
        timed([*command, *flags], clean_environment() | provider(api))
    result = json.loads((folder / "one.json").read_bytes())
    [case] = result["cases"]
    prompts = ((f"evals/topic-{number}", (plugin / f"evals/topic-{number}/prompt.md")) for number in range(_CASES))
    result["cases"] = [
        case | {"dir": name, "promptMarkdown": file.read_text().rpartition("---")[2].strip()} for name, file in prompts
    ]
    (latest := plugin / "evals/results/latest/aggregate-result.json").parent.mkdir(parents=True)
    latest.write_text(json.dumps(result))
    seconds = median(timed([*EVALGATE, "audit", plugin, "--json", output], clean_environment()) for _ in range(3))
    audit = json.loads(output.read_bytes())
    if (audit["casesWithRuns"], len(audit["graders"])) != (_CASES, _CASES):
        raise Failure(f"The audit read {audit['casesWithRuns']} cases, and found {len(audit['graders'])} graders.")
    name = f"The free audit of {_CASES:,} cases, from a result of {latest.stat().st_size / 1e6:.0f} MB"
    table.add(name, f"{seconds:.1f} s", f"{_MOST_SECONDS} s", met=seconds < _MOST_SECONDS)
