"""What a suite wants from the repository around it: the workflows, and a line in .gitignore."""

import json
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from evalgate.authoring import terminal
from evalgate.authoring.cases import free_name, slug
from evalgate.authoring.project import Project
from evalgate.config import Settings
from evalgate.formats import yaml12
from evalgate.git import ask_git, repository_of
from evalgate.suite.files import entries_of, real

_GATE = Path(__file__).with_name("workflow.yml")
_NIGHTLY = Path(__file__).with_name("workflow-nightly.yml")
_SCHEDULE = re.compile(r"^\s*schedule:", re.MULTILINE)
_PULL_REQUEST = re.compile(r"^\s*pull_request:", re.MULTILINE)
_USES = re.compile(r"uses:.*/evalgate@")
_PATH_INPUT = re.compile(r"""^\s*path:\s*["']?(.*?)["']?\s*(?:#.*)?$""", re.MULTILINE)


@dataclass(frozen=True)
class _Offer:
    what: str
    carry_out: Callable[[], None]


def offer_set_up(project: Project, settings: Settings, *, yes: bool) -> None:
    top = repository_of(project.root)
    if top is None:
        terminal.say("This is not a git repository, so no workflow is offered. Run this again once it is one.")
        return
    for offer in (*_ignore_offer(top, project), *_workflow_offer(top, project, settings)):
        if not yes and not terminal.is_interactive():
            terminal.say(f"With --yes, this would also add {offer.what}.")
        elif yes or terminal.confirm(f"Add {offer.what}?"):
            try:
                offer.carry_out()
            except OSError as error:
                terminal.warn(f"warning: could not add {offer.what}: {error.strerror}.")


def _ignore_offer(top: Path, project: Project) -> Iterator[_Offer]:
    results, file = (real(project.eval_dir) / "results").relative_to(top).as_posix(), top / ".gitignore"
    line = "/" + re.sub(r"[\\*?[]", r"\\\g<0>", results) + "/"
    if ask_git(top, "check-ignore", "--", f"./{results}/report.html"):
        return
    content = file.read_bytes() if file.is_file() else b""
    if file.is_symlink() or b"\0" in content:
        terminal.warn(f"warning: git reads no link or UTF-16 file as .gitignore. Make it plain text, and add {line}")
    elif os.fsencode(line) not in content.splitlines():
        yield _Offer(f"{line} to {terminal.display_path(file)}", partial(_append, file, line))


def _append(file: Path, line: str) -> None:
    with file.open("a+b") as stream:
        stream.seek(0)
        content = stream.read()
        ending = b"\r\n" if b"\r\n" in content else b"\n"
        stream.write((b"" if not content or content.endswith(b"\n") else ending) + os.fsencode(line) + ending)
    terminal.say(f"Added {line} to {terminal.display_path(file)}.")


def _workflow_offer(top: Path, project: Project, settings: Settings) -> Iterator[_Offer]:
    folder, path = top / ".github/workflows", project.root.relative_to(top).as_posix()
    files = [Path(entry) for entry in entries_of(folder).values() if entry.is_file()]
    texts = {file: file.read_text(encoding="utf-8", errors="replace") for file in files}
    existing = [file for file in files if _evaluates(texts[file], path)]
    scheduled = [file for file in existing if _SCHEDULE.search(texts[file])]
    gates = [file for file in existing if file not in scheduled or _PULL_REQUEST.search(texts[file])]
    for file in gates:
        if file in scheduled:
            terminal.warn(
                f"warning: {terminal.display_path(file)} has a `schedule`, so in a public repository GitHub disables "
                "it after 60 idle days, for pull requests too. Move the schedule to a file of its own: "
                "see docs/workflows.md."
            )
    if gates:
        return
    if not real(folder).is_relative_to(top) or "${{" in path:
        terminal.warn(f"warning: no workflow for {project.root} can be written to {folder}.")
        return
    # Workflows of one name would share a concurrency group, and cancel one another.
    stems = {Path(name).stem for name in entries_of(folder)}
    name = free_name("evalgate" if "evalgate" not in stems else slug(f"evalgate {path}", ""), stems.__contains__)
    fill = partial(_workflow_text, gate=name, branch=_default_branch(top), path=path, settings=settings)
    gate = folder / f"{name}.yml"
    new, what = {gate: fill(_GATE, name)}, f"{terminal.display_path(gate)}, which runs the suite on pull requests"
    if not scheduled:
        nightly = folder / f"{free_name(f'{name}-nightly', stems.__contains__)}.yml"
        new[nightly] = fill(_NIGHTLY, nightly.stem)
        what = f"{terminal.display_path(gate)} and {nightly.name}, which run the suite every night and on pull requests"
    yield _Offer(what, partial(_create, new))


def _evaluates(workflow: str, path: str) -> bool:
    """Whether it runs evalgate on the plugin or on a folder that holds it."""
    if not (found := _USES.search(workflow)):
        return False
    targets = _PATH_INPUT.findall(workflow, found.end()) or ["."]
    return any(Path(path).is_relative_to(target) or "${{" in target for target in targets)


def _workflow_text(template: Path, name: str, *, gate: str, branch: str, path: str, settings: Settings) -> str:
    text = re.sub(r"(?m)^name: .*", f"name: {name}", template.read_text(encoding="utf-8"))
    text = text.replace("group: evalgate-", f"group: {gate}-")
    text = text.replace("branches: [main]", f"branches: [{_scalar(branch)}]")
    inputs = {
        "path": None if path == "." else path,
        "eval-dir": settings.eval_dir,
        "model": settings.model,
        "judge-model": None if settings.judge_model == Settings.judge_model else settings.judge_model,
        "allow-tools": " ".join(settings.allow_tools),
    }
    lines = text.splitlines()
    indent = re.sub(r"\S.*", "", lines[-1])
    for key, value in inputs.items():
        if value:
            at = next((n for n, line in enumerate(lines) if line.startswith(f"{indent}{key}:")), len(lines))
            lines[at : at + 1] = [f"{indent}{key}: {_scalar(value)}"]
    return "\n".join(lines) + "\n"


def _scalar(text: str) -> str:
    plain = re.fullmatch(r"[\w.][\w./-]*", text) and isinstance(yaml12.scalar(text), str)
    return text if plain else json.dumps(text, ensure_ascii=False)


def _create(workflows: dict[Path, str]) -> None:
    for file, text in workflows.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("x", encoding="utf-8", errors="replace") as stream:
            stream.write(text)
    terminal.say(f"Wrote {' and '.join(map(terminal.display_path, workflows))}. Before you push:")
    if any("OWNER/" in text for text in workflows.values()):
        terminal.say("  - replace OWNER with the account that you got evalgate from")
    terminal.say("  - give the repository its key: gh secret set ANTHROPIC_API_KEY")


def _default_branch(top: Path) -> str:
    remote = ask_git(top, "symbolic-ref", "--short", "refs/remotes/origin/HEAD").removeprefix("origin/")
    usual = ask_git(top, "branch", "--list", "--format=%(refname:short)", "main", "master").partition("\n")[0]
    return remote or usual or ask_git(top, "symbolic-ref", "--short", "HEAD") or "main"
