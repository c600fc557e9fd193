"""Reads evalgate.yaml, which sets gates by case name, tag or model. It cannot give a run any tool or access."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import ConfigDict, Field, WithJsonSchema

from evalgate.config import OPTIONS, Settings, dashed
from evalgate.errors import UnusableFile, UserError
from evalgate.graders.base import Spec
from evalgate.suite import layout, unread_files
from evalgate.suite.budget import BudgetGates
from evalgate.suite.definition import CaseDefinition
from evalgate.suite.documents import Document, parse_yaml, validate
from evalgate.suite.files import Entries, confine, read_text, readable_entries, real
from evalgate.suite.problems import Place, Problems, did_you_mean
from evalgate.suite.selection import has_name, has_tag, matches
from evalgate.suite.targets import EvalDir, Target, link_boundary

# The loader reads a single value as a list of one.
_OneOrMore = Annotated[list[str], WithJsonSchema({"type": ["string", "array"], "items": {"type": "string"}})]


class Gates(BudgetGates):
    """The keys of evalgate.yaml that set a case's gates."""

    threshold: float = Field(default=1.0, ge=0, le=1, description="The score that a case must reach.")
    min_delta: float | None = Field(default=None, ge=-1, le=1, description="The least Δ. null turns the gate off.")
    ablation: Literal["none", "with-without"] | None = Field(default=None, description="none skips the baseline.")
    must_not_trigger: bool | None = Field(default=None, description="Hold the case only to doing no harm.")
    allow_hook_failures: bool = Field(default=False, description="Let the case pass although a hook cannot start.")
    workspace: Literal["empty", "repository"] = Field(
        default="empty", description="With a project under test, repository starts runs from its tracked files."
    )


class Rule(Gates):
    """One item of `rules`: gates for the cases that match its `case`, `tag` and `model`."""

    case: _OneOrMore = Field(default=[], description="Globs for the case's name.")
    tag: _OneOrMore = Field(default=[], description="Any of these tags. With `case`, both must match.")
    model: _OneOrMore = Field(default=[], description="Globs for the model, as --models or the case names it.")

    def holds_for(self, model: str | None) -> bool:
        return not self.model or any(matches(glob, model or "") for glob in self.model)

    def covers(self, definition: CaseDefinition) -> bool:
        return (not self.case or has_name(definition, self.case)) and (not self.tag or has_tag(definition, self.tag))


class SkillGates(Spec):
    """The gates on a skill's routing queries. Both are --threshold by default."""

    min_precision: float = Field(default=1.0, ge=0, le=1, description="The least share of rightly taken queries.")
    min_recall: float = Field(default=1.0, ge=0, le=1, description="The least share of its own queries that it takes.")


class RoutingGates(SkillGates):
    """The key `routing`: gates for every skill, and for some by name."""

    skills: dict[str, SkillGates] = Field(default={}, description="Other gates for some skills, by name.")


class RulesFile(Gates):
    """Gates for a suite's cases. Those at the top level hold for every case."""

    # This docstring is the published schema's description.
    model_config = ConfigDict(title=layout.RULES_FILE, json_schema_extra=None)

    subject: Literal["plugin", "project"] | None = Field(
        default=None,
        description="project tests CLAUDE.md and .claude/. It is the default where there is a CLAUDE.md and no plugin.",
    )
    rules: list[Rule] = Field(default=[], description="Applied in order. A later rule wins, key by key.")
    routing: RoutingGates = Field(default=RoutingGates(), description="Gates for the queries of routing.yaml.")
    coverage: Literal["changed", "all"] | None = Field(
        default=None, description="Fail if no run uses a part of the plugin: one that changed from the base, or any."
    )


_ADVICE = {
    spelling: f"A suite cannot set this. Pass --{dashed(name)} instead."
    for name in OPTIONS.keys() - Rule.model_fields.keys() - RulesFile.model_fields.keys()
    for spelling in (name, dashed(name))
} | dict.fromkeys(["case", "tag"], "Put it in an item of the list `rules:`.")
_ADVICE["subject"] = "It holds for the whole suite. Move it to the top level."
_ADVICE["model"] = "A suite cannot set this. Pass --model instead, or put it in an item of `rules:`."


class _Loaded(NamedTuple):
    spec: RulesFile
    document: Document


class RuleLoader:
    """Reads each eval directory's rules once, and gives each case its gates."""

    def __init__(self, target: Target, settings: Settings, problems: Problems) -> None:
        if settings.rules and not settings.rules.is_file():
            raise UserError(f"--rules: there is no file {settings.rules}. Give the path of an {layout.RULES_FILE}.")
        self.target, self.settings, self.problems = target, settings, problems
        self._loaded: dict[EvalDir | None, _Loaded | None] = {}
        self._top = link_boundary(target.root, target.root)
        self._searched: dict[tuple[EvalDir, Path], bool] = {}

    def gates_for(self, definition: CaseDefinition) -> Gates | None:
        """None if the rules are faulty, since the case's gates are then unknown."""
        folder = definition.folder
        loaded = self._rules_of(folder.eval_dir)
        misplaced = not self.settings.rules and self._find_misplaced(folder.eval_dir, folder.shown, folder.entries)
        if loaded is None or misplaced:
            return None
        chosen = {name: getattr(self.settings, name) for name in ("threshold", "min_delta", "ablation")}
        model = self.settings.model or definition.options.model
        rules = (rule for rule in loaded.spec.rules if rule.covers(definition) and rule.holds_for(model))
        for layer in (loaded.spec, *rules):
            chosen |= {name: getattr(layer, name) for name in layer.model_fields_set & Gates.model_fields.keys()}
        if self.settings.ablation == "none":
            # A rule may turn the baseline off, but not back on: that would spend more than the operator asked for.
            chosen["ablation"] = "none"
        return Gates.model_validate(chosen)

    def subject_of(self, eval_dir: EvalDir) -> str | None:
        """None if the rules do not say, or are faulty."""
        return loaded.spec.subject if (loaded := self._rules_of(eval_dir)) else None

    def coverage_gate(self) -> Literal["changed", "all"] | None:
        """The strictest among the rules that have been read."""
        return min((one.spec.coverage for one in self._loaded.values() if one and one.spec.coverage), default=None)

    def routing_gates(self, definition: CaseDefinition) -> tuple[RoutingGates, Document]:
        """With the file that they are in. For a definition that `gates_for` has given gates."""
        loaded = self._rules_of(definition.folder.eval_dir)
        assert loaded
        return loaded.spec.routing, loaded.document

    def warn_of_unused(self, definitions: Sequence[CaseDefinition]) -> None:
        for key, loaded in self._loaded.items():
            governed = [definition for definition in definitions if self._key(definition.folder.eval_dir) == key]
            for index, rule in enumerate(loaded.spec.rules if loaded else ()):
                if loaded and not any(map(rule.covers, governed)):
                    known = [word for definition in governed for word in (definition.name, *definition.options.tags)]
                    wanted = [*rule.case, *rule.tag]
                    hint = did_you_mean(wanted[0], set(known) - set(wanted))
                    fix = "Correct its `case` or `tag`, or remove it."
                    self.problems.warning(loaded.document.at("rules", index), f"This rule matches no case.{hint}", fix)

    def _find_misplaced(self, eval_dir: EvalDir, folder: Path, entries: Entries | None = None) -> bool:
        """Reports the rules in and above a folder that would not be read, and says whether there are any."""
        if (eval_dir, folder) not in self._searched:
            read = [self._own_file(one) for one in self.target.eval_dirs if one.path == folder]
            found = [file for file in unread_files.rules_files(entries or readable_entries(folder)) if file not in read]
            proper = os.path.relpath(eval_dir.path / layout.RULES_FILE, self.target.root)
            for file in found:
                message = f"These gates would not apply: the suite's gates are read from {proper} alone."
                fix = "Move them there, with `rules:` for some cases only, or pass this file as --rules."
                self.problems.error(Place(file), message, fix)
            is_top = folder in (self._top, folder.parent)
            above = not is_top and self._find_misplaced(eval_dir, folder.parent)
            self._searched[eval_dir, folder] = bool(found) or above
        return self._searched[eval_dir, folder]

    def _key(self, eval_dir: EvalDir) -> EvalDir | None:
        """The file of --rules serves every suite."""
        return None if self.settings.rules else eval_dir

    def _rules_of(self, eval_dir: EvalDir) -> _Loaded | None:
        if (key := self._key(eval_dir)) not in self._loaded:
            self._loaded[key] = self._load(eval_dir)
        return self._loaded[key]

    def _load(self, eval_dir: EvalDir) -> _Loaded | None:
        file = real(self.settings.rules) if self.settings.rules else self._own_file(eval_dir)
        if file is None:
            return _Loaded(RulesFile(), Document(eval_dir.path))
        errors = self.problems.errors
        try:
            text = read_text(file if self.settings.rules else confine(file, self.target.root))
            document = parse_yaml(file, text, self.problems)
        except UnusableFile as error:
            self.problems.unreadable(Place(file), error)
            return None
        own = Problems()
        spec = validate(RulesFile, document, own, advice=_ADVICE)
        # The notes are about `claude plugin eval`, which never reads this file.
        self.problems.extend(problem for problem in own.found if problem.severity != "note")
        for index, rule in enumerate(spec.rules if spec and not own.errors else ()):
            if not (rule.case or rule.tag or rule.model):
                fix = "Give it `case`, `tag` or `model`. Gates for every case go at the top level."
                self.problems.error(document.at("rules", index), "This rule names no cases.", fix)
        return _Loaded(spec, document) if spec and self.problems.errors == errors else None

    def _own_file(self, eval_dir: EvalDir) -> Path | None:
        file = eval_dir.path / layout.RULES_FILE
        return next((path for path in (file, file.with_suffix(".yml")) if path.exists() or path.is_symlink()), None)
