"""Reads prompt.md and case.yaml, and merges them key by key. Field names are the keys of the suite format."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from evalgate.errors import UnusableFile
from evalgate.graders.base import Spec
from evalgate.graders.registry import Grader
from evalgate.suite import layout
from evalgate.suite.budget import BUDGET_KEYS
from evalgate.suite.discovery import CaseFolder
from evalgate.suite.documents import Document, parse_markdown, parse_yaml, validate
from evalgate.suite.files import follow, read_text
from evalgate.suite.problems import Place, Problems, quoted_list
from evalgate.suite.scripts import Agent, Step, User
from evalgate.text import quoted

ENV_NAME = "^EVAL_[A-Z0-9_]*$"
_PROMPT_OF_A_SCRIPT = "Go ahead."

Script = TypeVar("Script", User, Agent)


class Identity(Spec):
    """The top-level keys that prompt.md and case.yaml share."""

    schema_version: str = Field(default="1.1", description='The format\'s version, "1.x".')
    name: str = Field(default="", min_length=1, description="What --case matches. By default, the folder's name.")
    description: str = Field(default="", description="For people only.")
    expected_outcome: str = Field(default="", description="For people only.")
    tags: list[str] = Field(default=[], description="What --tag matches.")
    plugins: list[str] = Field(default=[], description="Plugin folders, relative to the case. By default, the nearest.")
    runs: int = Field(default=3, ge=1, le=50, description="Runs per arm.")


class AgentOptions(Spec):
    """The keys that configure the agent: in prompt.md's frontmatter, or under `execution` in case.yaml."""

    model: str = Field(default="", description="The agent's model. --model wins.")
    max_turns: int = Field(default=10, ge=1, le=200)
    timeout_seconds: int = Field(default=300, ge=1, le=3600)
    allowed_tools: list[str] = Field(default=[], description="Tools and scoped rules that the case asks for.")
    disallowed_tools: list[str] = Field(default=[], description="Tools to remove.")
    append_system_prompt: str = ""
    env: dict[str, str] = Field(default={}, json_schema_extra={"propertyNames": {"pattern": ENV_NAME}})
    artifact_publish: Any = Field(default=None, description="Accepted, with no effect.")
    growthbook_overrides: Any = Field(default=None, description="Accepted, with no effect.")


class PromptFrontmatter(AgentOptions, Identity):
    """The frontmatter of prompt.md."""


class Execution(AgentOptions):
    """The `execution` section of case.yaml."""

    prompt: str = Field(default="", description="The prompt, unless prompt.md has one.")


class Context(Spec):
    """The `context` section of case.yaml."""

    scaffold_script: str = Field(default="", description="A Bash script that prepares the empty workspace.")
    history_file: str = Field(default="", description="A Claude Code transcript that the prompt continues.")
    add_dirs: list[str] = Field(default=[], description="Folders of the case that the agent may read.")


class CaseYaml(Identity):
    """case.yaml as the loader validates it."""

    execution: Execution = Execution()
    context: Context = Context()
    # Each is checked against the model of its type.
    graders: list[Any] = Field(default=[])
    # suite/rows.py reads it.
    rows: Any = None
    # Each is checked on its own, since a key that is unknown there is an error.
    user: Any = None
    agent: Any = None


class CaseSchema(CaseYaml):
    """A case of an eval suite: case.yaml."""

    # This docstring is the published schema's description.
    model_config = ConfigDict(title="case.yaml", json_schema_extra={"required": ["schema_version", "name"]})

    graders: list[Grader] = Field(default=[], description="Those in graders/*.md come after these.")
    rows: str | list[dict[str, Any]] = Field(default=[], description="A table or its file. Each row is a case.")
    user: User = Field(default=User(), description="Makes the case a conversation.")
    agent: Agent = Field(default=Agent(steps=[]), description="Scripted steps, in place of the model.")


_YAML_ADVICE = (
    dict.fromkeys(Identity.model_fields, "It has no effect here. Move it to the top level.")
    | dict.fromkeys(
        ["graders", "context", "execution", "user", "agent"], "It has no effect here. Move it to the top level."
    )
    | dict.fromkeys(Execution.model_fields, "It has no effect here. Move it under `execution:`.")
    | dict.fromkeys(Context.model_fields, "It has no effect here. Move it under `context:`.")
    | dict.fromkeys(User.model_fields, "It has no effect here. Move it under `user:`.")
    | dict.fromkeys(Agent.model_fields, "It has no effect here. Move it under `agent:`.")
)
_GATE_ADVICE = dict.fromkeys(
    ["threshold", "min_delta", "ablation", *BUDGET_KEYS], f"Gates belong in {layout.RULES_FILE}."
)
_GATE_ADVICE |= dict.fromkeys(["subject", "workspace"], f"It belongs in {layout.RULES_FILE}.")
_PROMPT_ADVICE = {
    "prompt": "Write the prompt below the frontmatter.",
    "execution": "Its keys are at the top level of prompt.md.",
    "graders": "Put each grader in graders/<name>.md, or the list in case.yaml.",
    **dict.fromkeys(["rows", "user", "agent"], "It belongs at the top level of case.yaml."),
} | dict.fromkeys(["context", *Context.model_fields], "It belongs in case.yaml, under `context:`.")


@dataclass
class CaseDefinition:
    """What a case's own files say, as far as they could be read."""

    folder: CaseFolder
    file: Path
    problems: Problems = field(default_factory=Problems)
    prompt_md: Document | None = None
    case_yaml: Document | None = None
    options: PromptFrontmatter = field(default_factory=PromptFrontmatter)
    context: Context = field(default_factory=Context)
    prompt: str = ""
    user: User | None = None
    steps: tuple[Step, ...] = ()
    # The text of each file that has an error, for --case and --tag to search. "" if there is none to search.
    unparsed: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.options.name or self.folder.shown.name

    @property
    def is_routing(self) -> bool:
        """It stands for a routing.yaml, and not for a case."""
        return layout.is_routing_file(self.file.name)

    def at(self, key: str, *inner: str | int) -> Place:
        """Where the value that counts was written."""
        if self.prompt_md and key == "prompt" and (self.prompt_md.body or not self.prompt):
            return self.prompt_md.at_body()
        if self.prompt_md and key in self.prompt_md.data:
            return self.prompt_md.at(key, *inner)
        if not self.case_yaml:
            return Place(self.file, 1)
        section = ["execution"] if key in Execution.model_fields else ["context"] if key in Context.model_fields else []
        return self.case_yaml.at(*section, key, *inner)


def read_definition(folder: CaseFolder, boundary: Path) -> CaseDefinition:
    files = layout.case_files(folder.entries)
    definition = CaseDefinition(folder, folder.shown / (files.get(layout.PROMPT_FILE) or files[layout.CASE_FILE]).name)
    case_yaml = _document(definition, layout.CASE_FILE, parse_yaml, boundary)
    if case_yaml and (case_yaml.data or layout.PROMPT_FILE not in files):
        _take_case_yaml(definition, case_yaml)
    if prompt_md := _document(definition, layout.PROMPT_FILE, parse_markdown, boundary):
        _take_prompt_md(definition, prompt_md)
    if not re.fullmatch(r"1(\.[0-9]+)*", version := definition.options.schema_version):
        message = f"`schema_version` cannot be {quoted(version)}."
        definition.problems.error(definition.at("schema_version"), message, 'Write `schema_version: "1.1"`.')
    return definition


def _document(
    definition: CaseDefinition, name: str, parse: Callable[[Path, str, Problems], Document], boundary: Path
) -> Document | None:
    entry = layout.case_files(definition.folder.entries).get(name)
    if entry is None:
        return None
    if row := definition.folder.row:
        return row.documents[name]
    file, text = definition.folder.shown / entry.name, ""
    if entry.name != name:
        message = f"{quoted(entry.name)} is read as {name}; `claude plugin eval` would skip it."
        definition.problems.note(Place(file), message, f"Rename it to {name}.")
    try:
        text = read_text(follow(entry, boundary))
        return parse(file, text, definition.problems)
    except UnusableFile as error:
        definition.problems.unreadable(Place(file), error)
        definition.unparsed.append(text)
        return None


def _take_case_yaml(definition: CaseDefinition, document: Document) -> None:
    problems = definition.problems
    for key, example in (("schema_version", '"1.1"'), ("name", definition.name)):
        if key not in document.data:
            problems.incompatible(document.at(), f"{quoted(key)} is missing", f"Add `{key}: {example}`.")
    if spec := validate(CaseYaml, document, problems, unknown="warning", advice=_YAML_ADVICE | _GATE_ADVICE):
        definition.case_yaml, definition.context, definition.prompt = document, spec.context, spec.execution.prompt
        _override(definition, spec, Identity)
        _override(definition, spec.execution, AgentOptions)
        definition.user = _script(User, "user", document, problems)
        if agent := _script(Agent, "agent", document, problems):
            definition.steps, definition.prompt = tuple(agent.steps), definition.prompt or _PROMPT_OF_A_SCRIPT
    else:
        definition.unparsed.append("")


def _script(model: type[Script], key: str, document: Document, problems: Problems) -> Script | None:
    if key not in document.data:
        return None
    if not isinstance(document.data[key], dict):
        fix = f"Put its keys below it, indented: {quoted_list(model.model_fields)}."
        problems.error(document.at(key), f"{quoted(key)} must be a mapping.", fix)
        return None
    # `claude plugin eval` ignores the section, so it refuses nothing in it.
    script = validate(model, document, own := Problems(notes_peer=False), (key,))
    problems.extend(own.found)
    # Faulty values have been dropped, so what is left would only be misjudged.
    for keys, problem in script.mistakes() if script and not own.errors else ():
        problems.add(document.at(key, *keys), problem)
    return script


def _take_prompt_md(definition: CaseDefinition, document: Document) -> None:
    if spec := validate(PromptFrontmatter, document, definition.problems, advice=_PROMPT_ADVICE | _GATE_ADVICE):
        definition.prompt_md = document
        definition.prompt = document.body.strip() or definition.prompt
        _override(definition, spec, PromptFrontmatter)
    else:
        definition.unparsed.append("")


def _override(definition: CaseDefinition, spec: BaseModel, part: type[BaseModel]) -> None:
    given = {key: getattr(spec, key) for key in spec.model_fields_set & part.model_fields.keys()}
    definition.options = definition.options.model_copy(update=given)
