"""Runs a case's scaffold script, with its fixtures beside it for only as long as it runs."""

from pathlib import Path

from evalgate.errors import UserError
from evalgate.runner.invocation import proxy_environment, shell_environment
from evalgate.runner.machine import Place
from evalgate.runner.plan import CasePlan
from evalgate.runner.services import Services
from evalgate.runner.stopwatch import run_timed
from evalgate.sandbox.archive import pack
from evalgate.sandbox.box import Box
from evalgate.text import one_line

_SECONDS = 120


async def run_scaffold(
    plan: CasePlan, script: Path, box: Box, place: Place, services: Services, commit_time: int
) -> None:
    name = f"suite/{services.files.name(script)}"
    contents: dict[str, str | Path] = {}
    for folder, files in plan.scaffold_files.items():
        contents |= files.under("suite" if folder == "." else f"suite/{folder}")
    # As an editor on Windows may have saved it.
    contents[name] = script.read_text(encoding="utf-8-sig", errors="surrogateescape")
    await box.unpack(pack(contents), box.layout.root)
    dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), f"{commit_time} +0000")
    env = shell_environment(box.layout) | proxy_environment(box, services) | dates | {"TERM": "dumb"}
    code, output = await run_timed(box, place, _SECONDS, ["bash", str(box.layout.root / name)], env)
    if code != 0:
        ending = f"it ran longer than {_SECONDS} s" if code is None else f"exit {code}"
        raise UserError(f"scaffold failed ({ending}): {one_line(services.secrets.redact(output)[-400:], 400)}")
    await box.run(["rm", "-rf", "suite"], cwd=box.layout.root, alone=False)
