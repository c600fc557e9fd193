"""Turns a definition into a case that can run, or says everything that keeps it from running."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Literal

from evalgate.config import ModelSettings
from evalgate.errors import UnusableFile
from evalgate.graders.base import unwritten_text_problems
from evalgate.graders.evidence import ReplyTarget
from evalgate.graders.registry import Grader, ToolUsedGrader
from evalgate.suite import layout, unread_files
from evalgate.suite.definition import ENV_NAME, CaseDefinition
from evalgate.suite.files import locate, real
from evalgate.suite.grader_files import DeclaredGrader, read_graders
from evalgate.suite.known_baseline import is_with_only, known_score, known_verdict
from evalgate.suite.lint import check_against_plugins, check_created_files, check_grader, check_history
from evalgate.suite.mock_files import MockLoader
from evalgate.suite.model import Case, MockServer, Plugin, Rules
from evalgate.suite.plugins import PluginLoader, load_together
from evalgate.suite.problems import Place, Problems
from evalgate.suite.project import starts_from_repository, under_test
from evalgate.suite.rows import has_table
from evalgate.suite.rules import Gates, RuleLoader
from evalgate.suite.scripts import as_list
from evalgate.suite.table import PLACEHOLDER
from evalgate.suite.targets import Target
from evalgate.text import quoted


class CaseBuilder:
    """Builds cases from their definitions, with the operator's settings applied.

    A case's own problems go to its definition. Those of plugins, mocks and rules go to `shared`.
    """

    def __init__(
        self,
        target: Target,
        plugins: PluginLoader,
        rules: RuleLoader,
        shared: Problems,
        *,
        models: ModelSettings,
        runs: int | None,
        mocks_off: bool,
    ) -> None:
        self.target, self.plugins, self.rules, self.shared = target, plugins, rules, shared
        self.models, self.runs, self.mocks_off = models, runs, mocks_off
        self.mocks = MockLoader(target.root, shared)
        self._real_eval_dirs = {eval_dir: real(eval_dir.path) for eval_dir in target.eval_dirs}

    def build(self, definition: CaseDefinition) -> Case | None:
        """None if the case, or something that it depends on, has an error."""
        options, context, folder = definition.options, definition.context, definition.folder
        graders = self._graders(definition)
        _check_options(definition)
        self._check_scripts(definition, graders)
        plugins = self._plugins(definition)
        mocks = self._mocks(definition, plugins or (), graders)
        scaffold_script = self._scaffold_script(definition)
        if history_file := self._path(definition, "history_file", context.history_file, "file"):
            check_history(history_file, definition.problems)
        add_dirs = self._add_dirs(definition)
        used = [path for path in (scaffold_script, history_file, *add_dirs) if path]
        if not definition.unparsed:
            unread_files.check_case(folder.shown, folder.entries, used, definition.problems)
        gates = self.rules.gates_for(definition)
        if plugins is None or mocks is None or gates is None:
            return None
        two_arms = self._two_arms(definition, plugins, gates)
        _check_slash_command(definition, plugins, graders, two_arms)
        from_repository = starts_from_repository(gates.workspace, plugins, definition.file, definition.problems)
        if definition.problems.errors:
            return None
        for declared in graders:
            check_against_plugins(declared, plugins, definition.problems)
            if scaffold_script:
                check_created_files(declared, scaffold_script, definition.problems)
        specs = tuple(declared.grader for declared in graders)
        must_not_trigger = _forbids_skills(specs) if gates.must_not_trigger is None else gates.must_not_trigger
        min_delta = None if definition.steps else gates.min_delta
        rules = Rules(gates.threshold, min_delta, two_arms, gates.allow_hook_failures, gates.budget())
        if two_arms and not must_not_trigger:
            rules = self._without_known_baseline(rules, definition, graders, plugins, mocks)
        return Case(
            name=definition.name,
            dir=folder.shown.relative_to(self.target.root).as_posix(),
            path=folder.path,
            file=definition.file,
            eval_dir=self._real_eval_dirs[folder.eval_dir],
            source=_source(definition, graders),
            prompt=definition.prompt,
            graders=specs,
            rules=rules,
            plugins=plugins,
            mocks=mocks,
            description=options.description or None,
            tags=tuple(options.tags),
            runs=1 if definition.steps else self.runs or options.runs,
            model=self.models.model or options.model or None,
            max_turns=_max_turns(definition),
            timeout_seconds=options.timeout_seconds,
            allowed_tools=tuple(options.allowed_tools),
            disallowed_tools=tuple(options.disallowed_tools),
            append_system_prompt=options.append_system_prompt or None,
            env=dict(options.env),
            scaffold_script=scaffold_script,
            history_file=history_file,
            add_dirs=add_dirs,
            from_repository=from_repository,
            must_not_trigger=must_not_trigger,
            user=definition.user,
            steps=definition.steps,
        )

    def _graders(self, definition: CaseDefinition) -> list[DeclaredGrader]:
        problems, errors = definition.problems, definition.problems.errors
        graders = read_graders(definition.folder, definition.case_yaml, self.target.root, problems)
        if not graders and problems.errors == errors and not definition.unparsed:
            fix = "Add graders/<name>.md, or a `graders` list in case.yaml."
            problems.error(definition.at("graders"), "The case has no grader.", fix)
        for declared in graders:
            check_grader(declared, definition.folder.path, self.target.root, problems)
        return graders

    def _check_scripts(self, definition: CaseDefinition, graders: list[DeclaredGrader]) -> None:
        user, problems, suite = definition.user, definition.problems, Place(definition.folder.eval_dir.path)
        if user:
            message = "`claude plugin eval` ignores `user`: it sends only the prompt, and answers no question."
            self.shared.note(suite, message, "Run such cases with evalgate.")
        if definition.steps:
            message = "`claude plugin eval` ignores `agent`: it gives the prompt to the real model."
            self.shared.note(suite, message, "Run such cases with evalgate.")
        if definition.steps and user and user.persona:
            message = "A scripted agent cannot react to a persona."
            problems.error(definition.at("user", "persona"), message, "Use `replies` and `answers`, or remove `agent`.")
        if definition.steps and "runs" in definition.options.model_fields_set and definition.options.runs > 1:
            problems.note(definition.at("runs"), "A scripted case runs once, whatever `runs` says.", "Remove it.")
        turns = 1 + (len(as_list(user.replies)) + (user.max_replies if user.persona else 0) if user else 0)
        for declared in graders:
            if isinstance(target := declared.grader.graded_target, ReplyTarget) and target.turn > turns:
                message = f"This grader can never pass: it reads turn {target.turn}, of at most {turns}."
                problems.error(declared.at(), message, "Add to `user.replies`, or name an earlier turn.")

    def _path(self, definition: CaseDefinition, key: str, written: str, kind: Literal["file", "folder"]) -> Path | None:
        if not written:
            return None
        if key in ("scaffold_script", "history_file") and written.startswith(("../", "/")):
            fix = "Move it into the case's folder, or link to it from there."
            definition.problems.incompatible(definition.at(key), f"{quoted(key)} is outside the case's folder", fix)
        try:
            start = definition.folder.shown if key == "plugins" else definition.folder.path
            return locate(written, start, self.target.root, kind)
        except UnusableFile as error:
            definition.problems.unreadable(definition.at(key), error)
            return None

    def _plugins(self, definition: CaseDefinition) -> tuple[Plugin, ...] | None:
        named = [self._path(definition, "plugins", written or ".", "folder") for written in definition.options.plugins]
        folders = dict.fromkeys(named or self.plugins.detect(definition.folder.eval_dir))
        loaded = [self.plugins.load(folder) if folder else None for folder in folders]
        plugins = tuple(plugin for plugin in loaded if plugin)
        if len(plugins) < len(loaded):
            return None
        if named:
            return plugins if load_together(plugins, definition.problems, definition.at("plugins")) else None
        return plugins if load_together(plugins, self.shared) else None

    def _mocks(
        self, definition: CaseDefinition, plugins: tuple[Plugin, ...], graders: list[DeclaredGrader]
    ) -> tuple[MockServer, ...] | None:
        off = self.mocks_off
        mocks = () if off else self.mocks.load(definition.folder.mock_layers, plugins)
        for declared in graders:
            if mocks == () and declared.grader.graded_target == "mock_calls":
                report = definition.problems.warning if off else definition.problems.error
                fix = "Run without `--mocks off`." if off else "Add mocks/<server>/<tool>.md, or grade the `trace`."
                report(declared.at(), "This grader can never pass: it reads `mock_calls`, and no mock is active.", fix)
        return mocks

    def _scaffold_script(self, definition: CaseDefinition) -> Path | None:
        script = self._path(definition, "scaffold_script", definition.context.scaffold_script, "file")
        if script:
            check_line_endings(script, definition.problems)
        return script

    def _add_dirs(self, definition: CaseDefinition) -> tuple[Path, ...]:
        found, case = [], definition.folder.path
        for written in definition.context.add_dirs:
            if path := self._path(definition, "add_dirs", written or ".", "folder"):
                found.append(path)
                if case.is_relative_to(path) or not _is_fixture(written, case):
                    message = f"{quoted(written)} is not a folder of fixtures inside the case."
                    fix = "Put what the agent may read in a folder of its own, or link to it, and name that."
                    definition.problems.error(definition.at("add_dirs"), message, fix)
        return tuple(found)

    def _two_arms(self, definition: CaseDefinition, plugins: tuple[Plugin, ...], gates: Gates) -> bool:
        if definition.steps:
            return False
        if not plugins:
            fix = "Name its folder under `plugins`, relative to the case, or move the cases into the plugin's suite."
            if gates.ablation == "with-without":
                definition.problems.error(definition.at("plugins"), "There is no plugin to compare against.", fix)
            else:
                message = "No plugin was found for these cases, so they run without one and have no Δ."
                self.shared.warning(Place(definition.folder.eval_dir.path), message, fix)
            return False
        if gates.ablation:
            return gates.ablation == "with-without"
        return self.target.installed or not definition.context.history_file

    def _without_known_baseline(
        self,
        rules: Rules,
        definition: CaseDefinition,
        graders: list[DeclaredGrader],
        plugins: tuple[Plugin, ...],
        mocks: tuple[MockServer, ...],
    ) -> Rules:
        """A baseline whose score the graders alone decide is not run: its Δ would measure nothing."""
        running = [one.grader for one in graders if not (self.models.free_only and one.grader.calls_a_judge)]
        known = known_score(running, plugins, mocks)
        if known is None:
            _note_graders_that_inflate_delta(graders, plugins, mocks, definition.problems)
            return rules
        message = f"A case whose graders only check that the {under_test(plugins)} was used has no baseline and no Δ."
        self.shared.note(Place(definition.folder.eval_dir.path), message, "To measure a Δ, also grade the result.")
        # With the baseline's score known, a minimum Δ becomes a minimum score.
        least = 0.0 if rules.min_delta is None else min(1.0, known + rules.min_delta)
        return replace(rules, two_arms=False, min_delta=None, threshold=max(rules.threshold, least))


def check_line_endings(script: Path, problems: Problems) -> None:
    with script.open("rb") as stream:
        first_line = stream.readline(10_000)
    if first_line.endswith(b"\r\n"):
        fix = "Save it with LF line endings, and add `*.sh text eol=lf` to .gitattributes."
        problems.warning(Place(script, 1), "Bash misreads a script with CRLF line endings.", fix)


def _note_graders_that_inflate_delta(
    graders: list[DeclaredGrader], plugins: tuple[Plugin, ...], mocks: tuple[MockServer, ...], problems: Problems
) -> None:
    for declared in graders:
        grader = declared.grader
        if not is_with_only(grader, mocks) and known_verdict(grader, plugins, mocks) is False:
            cause = f"This grader cannot pass without the {under_test(plugins)}"
            message = f"{cause}, so it raises Δ however good or bad the result is."
            problems.note(declared.at(), message, "Give it `arm: with-only` to show it without scoring it.")


def _max_turns(definition: CaseDefinition) -> int:
    """The default leaves a script its usual number of turns beyond its steps, for what Stop hooks ask."""
    options = definition.options
    return options.max_turns + (0 if "max_turns" in options.model_fields_set else len(definition.steps))


def _is_fixture(written: str, case: Path) -> bool:
    top = os.path.relpath(case / written, case).partition("/")[0]
    return top not in (".", "..", "graders", "mocks")


def _check_options(definition: CaseDefinition) -> None:
    problems = definition.problems
    if not definition.unparsed:
        for problem in unwritten_text_problems("prompt", definition.prompt, "prompt"):
            problems.add(definition.at("prompt"), problem)
    if not definition.folder.row and not has_table(definition) and (found := PLACEHOLDER.search(definition.prompt)):
        message = f"{quoted(found[0])} is sent as it is, since the case has no table."
        problems.warning(definition.at("prompt"), message, "To fill it in, add `rows` to case.yaml.")
    if re.search("[\ud800-\udfff]", str(definition.folder.shown)):
        problems.error(Place(definition.file), "The case's path is not UTF-8.", "Rename the folder.")
    options = definition.options
    for key in options.model_fields_set & {"model", "append_system_prompt", "env", "allowed_tools", "disallowed_tools"}:
        value = getattr(options, key)
        if "\0" in "".join(value.values() if key == "env" else value):
            problems.error(
                definition.at(key), f"{quoted(key)} holds a NUL character.", "Use single quotes around `\\0`."
            )
    for name in options.env:
        if not re.fullmatch(ENV_NAME, name):
            meant = "EVAL_" + re.sub("[^A-Z0-9_]", "_", name.upper()).removeprefix("EVAL_")
            message = f"A case can set only variables named `EVAL_*`, in capitals, and not {quoted(name)}."
            problems.error(definition.at("env", name), message, f"Rename it to {quoted(meant)}.")


def _check_slash_command(
    definition: CaseDefinition, plugins: tuple[Plugin, ...], graders: list[DeclaredGrader], two_arms: bool
) -> None:
    command = re.match(r"/(\S+)", definition.prompt)
    if not command or not any(
        command[1] in plugin.skills or command[1].startswith(f"{plugin.name}:") for plugin in plugins
    ):
        return
    if two_arms:
        cause = f"{quoted(command[0])} does not exist without the {under_test(plugins)}"
        message = f"{cause}, so the baseline gets it as plain text."
        rule = f"rules: [{{case: {definition.name!r}, ablation: none}}]"
        definition.problems.warning(definition.at("prompt"), message, f"Skip it in {layout.RULES_FILE}: `{rule}`.")
    for declared in graders:
        if _is_skill_check(declared.grader) and declared.document.get(declared.keys).get("min") != 0:
            message = "A slash command is expanded with no Skill call, so this grader does not see it."
            definition.problems.warning(declared.at("tool"), message, "Grade the result, or ask in plain words.")


def _is_skill_check(grader: Grader) -> bool:
    return isinstance(grader, ToolUsedGrader) and grader.tool == "Skill"


def _forbids_skills(graders: tuple[Grader, ...]) -> bool:
    """A case that forbids one skill and expects another is not a must-not-trigger case."""
    used = (grader for grader in graders if isinstance(grader, ToolUsedGrader))
    # Forbidding every subagent says nothing of the plugin; forbidding one by name does.
    checks = [grader for grader in used if grader.tool == "Skill" or (grader.tool == "Agent" and grader.input_match)]
    return any(check.max == 0 for check in checks) and all(check.min == 0 for check in checks)


def _source(definition: CaseDefinition, graders: list[DeclaredGrader]) -> Literal["prose", "mixed", "case_yaml"]:
    if not definition.case_yaml:
        return "prose"
    only_yaml = not definition.prompt_md and all(declared.keys for declared in graders)
    return "case_yaml" if only_yaml else "mixed"
