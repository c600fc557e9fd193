"""`init --from`: turns a file of evals into cases and queries that check the same things, and names what it omits."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from evalgate.authoring import assertions, terminal
from evalgate.authoring.cases import (
    READ_ONLY_TOOLS,
    NewCase,
    case_texts,
    free_name,
    load_alone,
    numbered,
    slug,
    write_case,
)
from evalgate.authoring.eval_files import Eval, EvalsFile, read_entry, read_evals
from evalgate.authoring.owner import find_owner
from evalgate.authoring.project import Project, Skill
from evalgate.authoring.regex_dialect import escape
from evalgate.authoring.repository import offer_set_up
from evalgate.authoring.routing_file import NewQuery, RoutingFile
from evalgate.config import Settings
from evalgate.errors import UnusableFile, UserError
from evalgate.graders.registry import Grader, ToolUsedGrader
from evalgate.suite import layout
from evalgate.suite.documents import parse_markdown
from evalgate.suite.files import confine, locate, read_text, real
from evalgate.suite.problems import Problems, did_you_mean, quoted_list
from evalgate.text import count, quoted

# skill-creator runs a task with every tool, and for as long as it takes.
_TASK_OPTIONS = {"max_turns": 30, "timeout_seconds": 600, "allowed_tools": [*READ_ONLY_TOOLS, "Write", "Edit", "Bash"]}
_TRIGGER_OPTIONS = {"allowed_tools": list(READ_ONLY_TOOLS)}
_SLASH_COMMAND = re.compile(r"/[\w:-]+(\s|$)")
_DIFFERS = "The case was converted before and now has other graders than the file gives. Delete it to convert it anew"


def convert(file: Path, settings: Settings, *, skill_name: str | None, yes: bool) -> int:
    source, folder = read_evals(file), real(file.parent)
    expected = _expected_skills(source)
    owner = find_owner(folder, settings, chosen=skill_name, declared=source.skill_name)
    if not (owner.skill or owner.project.plugins) and len(expected) == 1:
        owner = find_owner(folder, settings, chosen=None, declared=min(expected))
    settings, project, skill = owner.settings, owner.project, owner.skill
    project.raise_load_errors()
    # A run from further up would otherwise give these cases the enclosing plugin.
    plugins = (
        {"plugins": [os.path.relpath(project.root, project.eval_dir / "case")]} if owner.is_skill_left_out() else {}
    )
    converter = _Converter(project, project.skills(), skill, folder, plugins)
    # Every entry is read before any is written, so that a fault of the whole file leaves nothing behind.
    converted, notes = converter.convert(source, file)
    cases = {number: one for number, one in converted.items() if isinstance(one, NewCase)}
    queries = [one for one in converted.values() if isinstance(one, NewQuery)]
    added = RoutingFile(project).add(queries) if queries else 0
    placed, written = set[Path](), 0
    for number, case in cases.items():
        path, is_new = _write_unless_present(case, project.eval_dir, placed)
        written += is_new
        if not is_new and not _has_graders(path, case):
            notes[_DIFFERS].append(number)
    present, failed = len(converted) - written - added, len(source.entries) - len(converted)
    kinds = [count(written, "case")] * bool(cases or not queries) + [count(added, "routing query")] * bool(queries)
    terminal.say(
        f"Wrote {' and '.join(kinds)} to {terminal.display_path(project.eval_dir)}."
        + (f" Left alone, as converted before: {present:,}." if present else "")
        + (f" Not converted: {failed:,}. Correct those entries and run this again." if failed else "")
    )
    if source.unread:
        terminal.warn(f"warning: these keys of {file} were not used: {quoted_list(source.unread)}.")
    for note, numbers in notes.items():
        terminal.warn(f"warning: {_entries(numbers)}: {note}.")
    if skill and source.skill_name and not skill_name and not project.find_skill(source.skill_name) and project.plugins:
        terminal.warn(
            f"warning: there is no skill {quoted(source.skill_name)}, so the cases test {quoted(skill.name)}."
        )
    if not project.plugins:
        terminal.warn(f"warning: {project.root} holds no plugin or skill, so these cases would run without one.")
    if converted:
        offer_set_up(project, settings, yes=yes)
        terminal.say(f"Next: {terminal.run_command(settings)}")
    return int(failed > 0)


def _expected_skills(source: EvalsFile) -> set[str]:
    names = set[str]()
    for entry in source.entries:
        with suppress(UnusableFile):
            names.update(read_entry(entry).expected_skills or ())
    return names


def _entries(numbers: list[int]) -> str:
    shown = ", ".join(map(str, numbers[:10])) + (f" and {len(numbers) - 10:,} more" if numbers[10:] else "")
    return f"{'entries' if numbers[1:] else 'entry'} {shown}"


@dataclass(frozen=True)
class _Converter:
    """Turns the entries of one file into cases and routing queries."""

    project: Project
    skills: list[Skill]
    skill: Skill | None
    # The one that holds the file.
    folder: Path
    # Frontmatter for every case.
    options: dict[str, Any]

    def convert(self, source: EvalsFile, file: Path) -> tuple[dict[int, NewCase | NewQuery], dict[str, list[int]]]:
        """What each entry becomes, by its number, and the numbers of the entries that each note is about."""
        converted, names, numbers = dict[int, NewCase | NewQuery](), set[str](), defaultdict[str, list[int]](list)
        for number, written in enumerate(source.entries, 1):
            place, notes = f"entry {number}", list[str]()
            try:
                entry = read_entry(written)
                converter = self._for_entry(entry, notes)
                names.add(name := free_name(converter._name(entry, number), names.__contains__))
                place += f" ({name})"
                converted[number] = converter._query(entry, notes) or converter._case(entry, name, notes)
            except UnusableFile as error:
                terminal.warn(f"{file}: error: {place} was not converted. {error} {error.fix}".rstrip())
                continue
            for note in dict.fromkeys([*(f"The key {quoted(key)} was not used" for key in entry.unread), *notes]):
                numbers[note].append(number)
        return converted, numbers

    def _name(self, entry: Eval, number: int) -> str:
        prefix = slug(self.skill.name if self.skill else "", "eval")
        kind = {None: "", True: "trigger-", False: "no-trigger-"}[entry.should_trigger]
        return f"{prefix}-{slug(entry.name, kind + slug(entry.id, str(number)))}"

    def _query(self, entry: Eval, notes: list[str]) -> NewQuery | None:
        """None unless the entry only asks which of the plugin's skills takes its prompt."""
        asks_more = entry.files or entry.options.keys() - {"description"} or _result_graders(entry, (), [])
        if asks_more or self.options or not entry.prompt or _SLASH_COMMAND.match(entry.prompt):
            return None
        unwanted = self.skill if entry.should_trigger is False or entry.expected_skills == [] else None
        wanted = [skill for skill in map(self._named, entry.expected_skills or ()) if skill != unwanted]
        if entry.should_trigger and entry.expected_skills is None and self.skill:
            wanted = [self.skill]
        choosable = [skill for skill in self.skills if not skill.manual]
        if len(wanted) == 1:
            wanted += [self.project.find_skill(name) or Skill((name,)) for name in entry.acceptable_skills]
        elif wanted or entry.should_trigger or not (unwanted or entry.expected_skills == []):
            return None
        if not choosable or any(skill not in choosable for skill in (*wanted, *filter(None, [unwanted]))):
            return None
        unused = {
            "tags": entry.tags,
            "description": entry.options,
            "acceptable_skills": not wanted and entry.acceptable_skills,
        }
        notes += [f"The key {quoted(key)} was not used" for key, value in unused.items() if value]
        # That one skill must stay out says nothing of its neighbours.
        only_one = self.project.short_name(unwanted) if unwanted and choosable[1:] and not wanted else None
        return NewQuery(entry.prompt, tuple(dict.fromkeys(map(self.project.short_name, wanted))), only_one)

    def _case(self, entry: Eval, name: str, notes: list[str]) -> NewCase:
        inputs = self._inputs(entry)
        unnamed = [path for path in inputs if path not in entry.prompt]
        prompt = entry.prompt + (f"\n\nInput files: {', '.join(unnamed)}" if unnamed and entry.prompt else "")
        checks = _result_graders(entry, inputs, notes)
        if not checks and entry.should_trigger is None and entry.expected_skills is None:
            found = f" These keys mean nothing here: {quoted_list(entry.unread)}." if entry.unread else ""
            raise UnusableFile(f"It has nothing to grade by.{found}", "Add `expectations` or `expected_output`.")
        graders = (*checks, *self._trigger_graders(entry, notes))
        if not graders:
            raise UnusableFile("It checks only that a skill fires, which a slash command does unseen.", "Remove it.")
        tags = [
            *([slug(self.skill.name, "skill")] if self.skill else []),
            *entry.tags,
            *([] if checks else ["trigger"]),
        ]
        options: dict[str, Any] = {
            "expected_outcome": entry.expected_output or entry.ground_truth,
            "tags": list(dict.fromkeys(tags)),
        }
        options = {key: value for key, value in options.items() if value}
        options |= (_TASK_OPTIONS if checks else _TRIGGER_OPTIONS) | entry.options
        for problem in load_alone(NewCase(name, prompt, graders, options)).problems:
            if problem.severity == "error":
                raise UnusableFile(problem.message, "Correct the entry.")
        return NewCase(name, prompt, graders, options | self.options, inputs)

    def _for_entry(self, entry: Eval, notes: list[str]) -> "_Converter":
        """An entry may name its own skill under test."""
        if not (name := entry.skill_name):
            return self
        if self.skill and not any(skill.is_called(name) for skill in self.skills):
            notes.append(f"There is no skill {quoted(name)}, so the case tests {quoted(self.skill.name)}")
            return self
        return replace(self, skill=self._named(name))

    def _named(self, name: str) -> Skill:
        if found := next((skill for skill in self.skills if skill.is_called(name)), None):
            return found
        if not self.project.plugins:
            return Skill((name,))
        hint = did_you_mean(name, [skill.name for skill in self.skills])
        raise UnusableFile(f"The plugin has no skill {quoted(name)}.{hint}", "Correct the name.")

    def _trigger_graders(self, entry: Eval, notes: list[str]) -> Iterator[Grader]:
        wanted = [self._named(name) for name in entry.expected_skills or ()]
        if entry.expected_skills == [] and entry.should_trigger:
            raise UnusableFile("It should trigger a skill, and yet expects none.", "Keep the key that you mean.")
        if entry.should_trigger is False or entry.expected_skills == []:
            # Beside a skill that must not trigger, an expected one is the skill that takes the request instead.
            unwanted = self.skill or _any_of(wanted or self._all_skills(entry))
            wanted = [skill for skill in wanted if skill.name not in unwanted.names]
            yield unwanted.trigger_grader(should_trigger=False)
        elif not wanted and (self.skill or entry.should_trigger):
            wanted = [self.skill or _any_of(self._all_skills(entry))]
        others = [Skill((name.rpartition(":")[2],)) for name in entry.acceptable_skills]
        if others and not wanted:
            notes.append("The key `acceptable_skills` was not used")
        for number, skill in enumerate(wanted, 1):
            # A slash command is expanded with no Skill call.
            if not skill.manual and not _SLASH_COMMAND.match(entry.prompt):
                grader = _any_of([skill, *others]).trigger_grader(should_trigger=True)
                yield grader.model_copy(update={"name": f"{grader.name}-{number}"}) if wanted[1:] else grader
            elif entry.should_trigger or entry.expected_skills:
                notes.append("No grader checks that the skill fired, since a slash command starts it unseen")

    def _all_skills(self, entry: Eval) -> list[Skill]:
        """With no skill under test, `"expected_skill": null` is about them all. `should_trigger` needs one."""
        skills = [skill for skill in self.skills if skill.kind != "agent"]
        if entry.expected_skills is None or not skills:
            raise UserError("The file does not say which skill its queries are for. Name it with --skill.")
        return skills

    def _inputs(self, entry: Eval) -> dict[str, Path | str]:
        inputs: dict[str, Path | str] = {}
        for written, content in entry.files:
            path = written.replace("\\", "/")
            for name, source in self._copies(path) if content is None else [(_inline_path(path), content)]:
                if inputs.setdefault(name, source) != source:
                    raise UnusableFile(f"Two input files would both be {quoted(name)}.", "Rename one.")
        if clash := [str(parent) for name in inputs for parent in PurePosixPath(name).parents if str(parent) in inputs]:
            raise UnusableFile(f"The input {quoted(clash[0])} would be both a file and a folder.", "Rename one.")
        return inputs

    def _copies(self, written: str) -> Iterator[tuple[str, Path | str]]:
        """skill-creator's paths start at the skill's folder. People also start them at the file's own, or the top."""
        own = [self.skill.file.parent] if self.skill and self.skill.file else []
        starts = [*own, self.folder.parent, self.folder, self.project.root]
        start = next((start for start in starts if os.path.lexists(start / written)), starts[0])
        beside = self.folder.parent if self.folder.name == layout.DEFAULT_EVAL_DIR else self.folder
        boundary = self.project.root if start.is_relative_to(self.project.root) else beside
        is_folder = os.path.isdir(start / written)  # noqa: PTH112 - Path.is_dir raises on a name that is too long.
        path = locate(written, start, boundary, "folder" if is_folder else "file")
        if real(self.project.eval_dir).is_relative_to(path):
            raise UnusableFile(f"{quoted(written)} holds the suite itself.", "List the input files one by one.")
        relative = Path(os.path.relpath(start / written, start))
        name = Path(*(part for part in relative.parts if part != ".."))
        for each in sorted(path.rglob("*")) if is_folder else [path]:
            if each.is_file():
                yield (name / each.relative_to(path)).as_posix(), confine(each, boundary)


def _any_of(skills: list[Skill]) -> Skill:
    return replace(skills[0], names=tuple(dict.fromkeys(name for skill in skills for name in skill.names)))


def _inline_path(written: str) -> str:
    path = PurePosixPath(written)
    unfit = not written.isprintable() or any(part == ".." or len(part.encode()) > 255 for part in path.parts)
    if unfit or path.is_absolute() or not path.parts:
        raise UnusableFile(f"{quoted(written)} is no path inside the workspace.", "Give a relative path.")
    return str(path)


def _result_graders(entry: Eval, inputs: Collection[str], notes: list[str]) -> list[Grader]:
    """Raises UnusableFile if an assertion has no grader: a case without it would pass runs that the entry fails."""
    graders, faults = list[Grader](), list[str]()
    items = (item for assertion in entry.assertions for item in assertions.split(assertion))
    for number, item in enumerate(items, 1):
        try:
            if (
                item is not None
                and str(item).strip()
                and (new := assertions.to_grader(item, inputs, notes)) not in graders
            ):
                graders.append(new)
        except UnusableFile as error:
            faults.append(f"\n  Assertion {number}, {quoted(item)}: {error} {error.fix}")
    if faults:
        raise UnusableFile(f"{count(len(faults), 'assertion')} cannot be carried over.{''.join(faults)}", "")
    width = len(str(len(graders)))
    names = (f"{n:0{width}}-{slug(' '.join(one.name.split()[:6]), 'expectation')}" for n, one in enumerate(graders, 1))
    named: dict[str, Grader] = dict(zip(names, graders, strict=True))
    described = {"expected-output": "" if graders else entry.expected_output, "ground-truth": entry.ground_truth}
    for name, text in described.items():
        if text:
            named[name] = assertions.to_grader(f"The outcome agrees with this description:\n\n{text}", inputs, notes)
    for path in entry.scripts:
        script = PurePosixPath(path.strip()).name
        named[free_name(slug(f"runs {script}", ""), named.__contains__)] = ToolUsedGrader(
            name=script, tool="Bash", input_match=escape(script)
        )
    return [grader.model_copy(update={"name": name}) for name, grader in named.items()]


def _write_unless_present(case: NewCase, eval_dir: Path, placed: set[Path]) -> tuple[Path, bool]:
    """The case's folder, and False if an earlier conversion wrote it. Adds the folder to `placed`."""
    names = numbered(case.name)
    while os.path.lexists(folder := eval_dir / next(names)):
        if folder not in placed and _prompt_in(folder) == case.prompt.split():
            placed.add(folder)
            return folder, False
    placed.add(folder)
    return write_case(replace(case, name=folder.name), eval_dir), True


def _prompt_in(folder: Path) -> list[str] | None:
    file = folder / layout.PROMPT_FILE
    try:
        return parse_markdown(file, read_text(file), Problems()).body.split()
    except UnusableFile:
        return None


def _has_graders(folder: Path, case: NewCase) -> bool:
    texts = {name: text for name, text in case_texts(case).items() if name.startswith("graders/")}
    try:
        return all(read_text(folder / name) == text for name, text in texts.items())
    except UnusableFile:
        return False
