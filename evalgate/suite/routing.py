"""Reads routing.yaml, which lists prompts with the skill, command or agent that should take each."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from pydantic import ConfigDict, Field

from evalgate.digests import digest
from evalgate.errors import UnusableFile
from evalgate.formats.skill_choices import slash_command_of
from evalgate.graders.base import Spec, unwritten_text_problems
from evalgate.graders.choice import ChoiceGrader
from evalgate.graders.registry import Grader
from evalgate.suite import layout
from evalgate.suite.cases import CaseBuilder, check_line_endings
from evalgate.suite.definition import CaseDefinition, PromptFrontmatter
from evalgate.suite.discovery import CaseFolder
from evalgate.suite.documents import Document, parse_yaml, validate
from evalgate.suite.files import confine, is_folder, locate, read_text, readable_entries, real
from evalgate.suite.model import Case, Component, Plugin, Query, RoutedSkill, Rules, components_by_name, listed_names
from evalgate.suite.plugins import load_together
from evalgate.suite.problems import Place, Problems, did_you_mean, quoted_list
from evalgate.suite.project import starts_from_repository
from evalgate.suite.targets import Target, link_boundary
from evalgate.text import listed, quoted

# What --case and --tag call the queries.
NAME = "routing"
_ALWAYS_ALLOWED = ("Read", "Glob", "Grep", "Skill", "Agent")


class QuerySpec(Spec):
    """One item of `queries`."""

    prompt: str = Field(description="What a user would type.")
    skill: str | list[str] | None = Field(
        default=None, description="What should take it. With a list, any will do. null means none of the plugin's."
    )
    not_skill: str | list[str] = Field(default=[], description="In place of `skill`: what must not take it.")


class RoutingFile(Spec):
    """routing.yaml as the loader validates it."""

    # Each is checked by itself, so that all faulty ones are reported at once.
    queries: list[Any]
    plugins: list[str] = Field(default=[], description="Other plugins to install too, relative to this file.")
    scaffold_script: str = Field(default="", description="A Bash script that prepares each query's workspace.")
    look_around_turns: int = Field(default=2, ge=0, le=50, description="Turns that may pass before the choice.")
    runs: int = Field(default=1, ge=1, le=50, description="Runs per query, before a miss is confirmed. --runs wins.")
    model: str = Field(default="", description="The agent's model. --model wins.")
    timeout_seconds: int = Field(default=120, ge=1, le=3600)
    allowed_tools: list[str] = Field(default=[], description="Tools beyond those that read, as in a case.")


class RoutingSchema(RoutingFile):
    """Prompts, each with the skill, command or agent that should take it."""

    # This docstring is the published schema's description.
    model_config = ConfigDict(title=layout.ROUTING_FILE, json_schema_extra=None)

    queries: list[QuerySpec] = Field(min_length=1)


_FILE_ADVICE = dict.fromkeys(
    ["min_precision", "min_recall", "threshold"], f"Gates belong in {layout.RULES_FILE}, under `routing:`."
) | {"max_turns": "Set `look_around_turns`.", "context": "Put `scaffold_script` at the top level."}
_QUERY_ADVICE = {
    **dict.fromkeys(["query", "text"], "Call it `prompt`."),
    **dict.fromkeys(["agent", "command", "expected", "expected_skill"], "Call it `skill`, whatever its kind."),
    "should_trigger": "Name the skill under `skill`, or write `skill: null`. `evalgate init --from` converts a list.",
}


def find_routing_files(target: Target, problems: Problems) -> list[CaseDefinition]:
    """Each as the definition of a case called "routing", so that filters and rules treat it like one."""
    found = []
    for eval_dir in target.eval_dirs:
        entries = readable_entries(eval_dir.path)
        files = [eval_dir.path / name for name in entries if layout.is_routing_file(name)]
        for file in files[1:]:
            problems.error(Place(file), f"Only {files[0].name} is read, and not this file.", "Merge the two.")
        if files and target.only in (None, files[0]):
            mocks = (entries["mocks"],) if "mocks" in entries and is_folder(entries["mocks"]) else ()
            folder = CaseFolder(eval_dir, eval_dir.path, real(eval_dir.path), entries, mocks)
            found.append(CaseDefinition(folder, files[0], options=PromptFrontmatter(name=NAME, tags=[NAME])))
    return found


def load_routing(
    definitions: Sequence[CaseDefinition], builder: CaseBuilder, problems: Problems
) -> tuple[list[Query], list[RoutedSkill]]:
    """The queries of the files that have no error, and the skills that they test."""
    queries: list[Query] = []
    skills: dict[str, RoutedSkill] = {}
    for definition in definitions:
        reader = _Reader(definition, builder)
        try:
            reader.read()
        except UnusableFile as error:
            reader.problems.unreadable(Place(definition.file), error)
        # The notes are about `claude plugin eval`, which never reads this file.
        problems.extend(problem for problem in reader.problems.found if problem.severity != "note")
        if not reader.problems.errors:
            queries += reader.queries
            skills = {skill.name: skill for skill in reader.skills} | skills
    expected = Counter(query.accepted[0] for query in queries if query.accepted)
    if untested := [name for name in skills if not any(name in query.accepted for query in queries)]:
        message = f"No routing query expects {listed(untested, 10)}, so nothing checks that it fires."
        problems.note(Place(definitions[0].file), message, "Add some, or have `evalgate init` propose them.")
    return queries, [replace(skill, queries_found=expected[name]) for name, skill in skills.items()]


@dataclass(frozen=True)
class _Expectation:
    """What one prompt is listed with."""

    accepted: tuple[str, ...]
    not_skills: tuple[str, ...]
    line: int | None


class _Reader:
    """Reads one routing.yaml into `queries` and `skills`."""

    def __init__(self, definition: CaseDefinition, builder: CaseBuilder) -> None:
        self.problems = Problems()
        self.queries: list[Query] = []
        self.skills: list[RoutedSkill] = []
        self._definition, self._builder, self._root = definition, builder, builder.target.root
        self._document = Document(definition.file)
        self._own: tuple[Plugin, ...] = ()
        self._names: dict[str, str] = {}
        self._parts: dict[str, Component] = {}

    def read(self) -> None:
        """Raises UnusableFile."""
        definition, builder, file = self._definition, self._builder, self._definition.file
        self._document = parse_yaml(file, read_text(confine(file, self._root)), self.problems)
        spec = validate(RoutingFile, self._document, self.problems, advice=_FILE_ADVICE)
        own = [builder.plugins.load(folder) for folder in builder.plugins.detect(definition.folder.eval_dir)]
        if not own:
            raise UnusableFile("No plugin was found for these queries.", "Move the file into a plugin's suite.")
        if spec is None:
            return
        if not spec.queries:
            raise UnusableFile("`queries` is empty.", "Add a `prompt` and its `skill`, or remove the file.")
        loaded = dict.fromkeys([*own, *map(self._other_plugin, spec.plugins)])
        plugins = tuple(filter(None, loaded))
        gates = builder.rules.gates_for(definition)
        mocks = () if builder.mocks_off else builder.mocks.load(definition.folder.mock_layers, plugins)
        # Whatever is missing here has had its error reported.
        if None in loaded or gates is None or mocks is None:
            return
        load_together(plugins, self.problems, self._document.at("plugins"))
        self._names = listed_names(plugins)
        self._parts = components_by_name(plugins)
        self._own = tuple(filter(None, own))
        self.skills = list(self._routed_skills(gates.threshold))
        script = self._scaffold_script(spec.scaffold_script)
        shared = Case(
            name=NAME,
            dir=file.relative_to(self._root).as_posix(),
            path=script.parent if script else definition.folder.path,
            file=file,
            eval_dir=definition.folder.path,
            source="case_yaml",
            prompt="",
            graders=(),
            rules=Rules(two_arms=False, allow_hook_failures=gates.allow_hook_failures),
            plugins=plugins,
            mocks=mocks,
            runs=builder.runs or spec.runs,
            model=builder.models.model or spec.model or None,
            max_turns=spec.look_around_turns + 1,
            timeout_seconds=spec.timeout_seconds,
            allowed_tools=tuple(dict.fromkeys([*_ALWAYS_ALLOWED, *spec.allowed_tools])),
            scaffold_script=script,
            from_repository=starts_from_repository(gates.workspace, plugins, file, self.problems),
        )
        self.queries = [self._query(shared, *item) for item in self._expectations(len(spec.queries)).items()]

    def _other_plugin(self, written: str) -> Plugin | None:
        """It may be anywhere in the marketplace or repository, which a plugin's own links can reach too."""
        try:
            folder = locate(written, self._definition.folder.shown, link_boundary(self._root, self._root), "folder")
        except UnusableFile as error:
            self.problems.unreadable(self._document.at("plugins"), error)
            return None
        plugin = self._builder.plugins.load(folder)
        if plugin and not (plugin.components or layout.is_plugin(folder)):
            fix = "Give the folder that holds .claude-plugin/, skills/ or SKILL.md."
            self.problems.error(self._document.at("plugins"), f"{quoted(written)} is not a plugin.", fix)
        return plugin

    def _scaffold_script(self, written: str) -> Path | None:
        if not written:
            return None
        try:
            script = locate(written, self._definition.folder.path, self._root, "file")
            check_line_endings(script, self.problems)
        except UnusableFile as error:
            self.problems.unreadable(self._document.at("scaffold_script"), error)
            return None
        return script

    def _routed_skills(self, threshold: float) -> Iterator[RoutedSkill]:
        gates, document = self._builder.rules.routing_gates(self._definition)
        by_name = {self._names.get(name): each for name, each in gates.skills.items()}
        # One file of rules may serve several plugins.
        for name in () if self._builder.rules.settings.rules else gates.skills.keys() - self._names.keys():
            message = f"There is no skill {quoted(name)}, so these gates apply to nothing."
            self.problems.warning(document.at("routing", "skills", name), message + self._hint(name), "Correct it.")
        parts = {plugin.listed_name(part): part for plugin in self._own for part in plugin.components if part.automatic}
        for name, part in parts.items():
            bars = {"min_precision": threshold, "min_recall": threshold}
            for layer in filter(None, [gates, by_name.get(name)]):
                bars |= {key: getattr(layer, key) for key in layer.model_fields_set & bars.keys()}
            yield RoutedSkill(name, part, bars["min_precision"], bars["min_recall"])

    def _expectations(self, length: int) -> dict[str, _Expectation]:
        """By prompt. Lists for several skills often share a prompt, so those that agree are joined."""
        found: dict[str, _Expectation] = {}
        for index in range(length):
            if not (entry := self._entry(index)):
                continue
            prompt, new = entry
            old = found.setdefault(prompt, new)
            if old is not new:
                found[prompt] = self._joined(old, new)
        return found

    def _joined(self, old: _Expectation, new: _Expectation) -> _Expectation:
        if old.not_skills and new.not_skills:
            return replace(old, not_skills=tuple(dict.fromkeys(old.not_skills + new.not_skills)))
        exact, other = (new, old) if old.not_skills else (old, new)
        place, lead = Place(self._document.file, new.line), f"Line {old.line} has the same prompt"
        if set(exact.accepted) & set(other.not_skills) or not (other.not_skills or old.accepted == new.accepted):
            self.problems.error(place, f"{lead}, and expects something else of it.", "Keep one of the two.")
        elif not other.not_skills:
            self.problems.warning(place, f"{lead}, so it counts once.", "Remove one. `runs` repeats queries.")
        return exact

    def _entry(self, index: int) -> tuple[str, _Expectation] | None:
        keys, problems, errors = ("queries", index), self.problems, self.problems.errors
        place = self._document.at(*keys)
        if not isinstance(self._document.get(keys), dict):
            problems.error(place, "This query has no keys.", "Write `- prompt: ...`, and `skill: ...` below it.")
            return None
        spec = validate(QuerySpec, self._document, problems, keys, advice=_QUERY_ADVICE)
        if spec is None or problems.errors > errors:
            return None
        prompt = spec.prompt.strip()
        for problem in unwritten_text_problems("prompt", prompt, "prompt"):
            problems.add(place, problem)
        if slash_command_of(prompt) in self._names:
            message = "A slash command is expanded before the model can choose anything."
            problems.error(place, message, "Ask in plain words, or test the command in a case.")
        if ("skill" in spec.model_fields_set) == bool(spec.not_skill):
            fix = "Name what should take the prompt under `skill`, or write `skill: null` if nothing should."
            problems.error(place, "A query needs either `skill` or `not_skill`.", fix)
        if self._document.parsed.spellings.get((*keys, "skill")) == "":
            problems.error(place, "`skill` has no value.", "Name a skill, or write `skill: null` for none.")
        accepted = self._resolved(spec.skill, self._document.at(*keys, "skill"))
        not_skills = self._resolved(spec.not_skill, self._document.at(*keys, "not_skill"))
        return None if problems.errors > errors else (prompt, _Expectation(accepted, not_skills, place.line))

    def _resolved(self, written: str | list[str] | None, place: Place) -> tuple[str, ...]:
        names = []
        for name in [written] if isinstance(written, str) else written or ():
            full = self._names.get(name.strip().removeprefix("/"))
            if full and self._parts[full].automatic:
                names.append(full)
            elif full:
                message = f"The model cannot choose {quoted(name)}: it has no description, or only people may start it."
                self.problems.error(place, message, "Let the model invoke it, or remove the query.")
            elif str(written).lower() != "none":
                choices = quoted_list([skill.component.name for skill in self.skills][:20])
                message = f"There is no skill, command or agent {quoted(name)}.{self._hint(name)}"
                self.problems.error(place, message, f"Choose from {choices or 'those in `plugins`'}, or write `null`.")
        return tuple(dict.fromkeys(names))

    def _hint(self, name: str) -> str:
        return did_you_mean(name, self._names)

    def _query(self, shared: Case, prompt: str, expected: _Expectation) -> Query:
        unwanted = frozenset(expected.not_skills or {skill.name for skill in self.skills} - set(expected.accepted))
        grader = ChoiceGrader.model_construct(accepted=expected.accepted, unwanted=unwanted, listed_names=self._names)
        # Named after its prompt, a query keeps its recordings when others are added or moved.
        own = digest(prompt)[:10]
        case = replace(
            shared, name=f"{NAME}/{own}", dir=f"{shared.dir}/{own}", prompt=prompt, graders=(cast(Grader, grader),)
        )
        return Query(case, self._own, expected.accepted, expected.not_skills, expected.line)
