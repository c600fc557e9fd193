"""Makes a case of each row of a case's table, under a name that does not depend on the other rows."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from unicodedata import normalize

from evalgate.digests import digest
from evalgate.errors import UnusableFile
from evalgate.formats import limits, yaml12
from evalgate.suite import layout
from evalgate.suite.definition import CaseDefinition, read_definition
from evalgate.suite.documents import Document, parse_markdown, parse_yaml
from evalgate.suite.files import follow, locate, read_text
from evalgate.suite.problems import Place, Problems
from evalgate.suite.table import Row, columns_in, csv_rows, yaml_rows
from evalgate.text import one_line, quoted

_PLAIN_NAME = re.compile(r"\w[\w.-]{0,59}")
# What they hold changes no run.
_NOT_INPUTS = ("graders", "description", "expected_outcome", "tags", "runs", "name")


def has_table(definition: CaseDefinition) -> bool:
    """False for the definition of one row."""
    return bool(definition.case_yaml and "rows" in definition.case_yaml.data)


def with_rows(definition: CaseDefinition, boundary: Path) -> list[CaseDefinition]:
    """One definition for each row, in order of name. A case with no table, or with a faulty one, stays one."""
    if not (definition.case_yaml and has_table(definition)) or definition.unparsed:
        return [definition]
    place, problems = definition.case_yaml.at("rows"), Problems()
    try:
        templates = _templates(definition, boundary, problems)
        inputs = _input_columns(templates)
        if not inputs:
            raise UnusableFile("Every row would run the same prompt.", "Put a column into it, as in `{{row.country}}`.")
        if isinstance(written := templates[layout.CASE_FILE].data["rows"], str):
            place = Place(locate(written, definition.folder.path, boundary, "file"))
        named = _named(_read(place, templates[layout.CASE_FILE], inputs, problems), inputs)
    except UnusableFile as error:
        problems.unreadable(place, error)
        # What else was found may only be a placeholder where a number is due.
        return [replace(definition, problems=problems, unparsed=[""])]
    fix = "Run this case with evalgate only."
    problems.note(definition.case_yaml.at("rows"), "`claude plugin eval` ignores `rows`, and fills nothing in.", fix)
    case_yaml = templates[layout.CASE_FILE]
    case_yaml.data.pop("rows")
    case_yaml.parsed.lines = {keys: line for keys, line in case_yaml.parsed.lines.items() if keys[0] != "rows"}
    case_yaml.parsed.spellings = {keys: text for keys, text in case_yaml.parsed.spellings.items() if keys[0] != "rows"}
    return [_definition_of(named[name], name, definition, templates, boundary, problems) for name in sorted(named)]


def _templates(definition: CaseDefinition, boundary: Path, problems: Problems) -> dict[str, Document]:
    """The case's files as they were written. Validation has dropped the values that are not filled in yet."""
    parsers = {layout.PROMPT_FILE: parse_markdown, layout.CASE_FILE: parse_yaml}
    files = layout.case_files(definition.folder.entries)
    return {
        name: parse(definition.folder.shown / files[name].name, read_text(follow(files[name], boundary)), problems)
        for name, parse in parsers.items()
        if name in files
    }


def _input_columns(templates: Mapping[str, Document]) -> list[str]:
    """The columns that a run depends on, those of the prompt first."""
    parts = [
        [document.body, *(value for key, value in document.data.items() if key not in (*_NOT_INPUTS, "rows"))]
        for document in templates.values()
    ]
    execution = templates[layout.CASE_FILE].data.get("execution")
    return list(dict.fromkeys(columns_in([isinstance(execution, dict) and execution.get("prompt"), parts])))


def _read(place: Place, case_yaml: Document, inputs: Sequence[str], problems: Problems) -> list[Row]:
    file = place.file
    assert file
    if not isinstance(case_yaml.data["rows"], str):
        found = yaml_rows(file, case_yaml.parsed, ("rows",))
    elif file.suffix.lower() in (".yaml", ".yml", ".json"):
        parsed = yaml12.parse(read_text(file))
        for line, message, fix in parsed.warnings:
            problems.warning(Place(file, line), message, fix)
        found = yaml_rows(file, parsed, ("rows",) if isinstance(parsed.value, dict) and "rows" in parsed.value else ())
    elif file.suffix.lower() in (".csv", ".tsv", ".txt"):
        found = csv_rows(file, read_text(file), inputs)
    else:
        raise UnusableFile("A table is a .csv, .tsv, .yaml or .json file.", "Save it as CSV, in UTF-8.")
    rows = list(islice(found, limits.TABLE_ROWS + 1))
    if not rows:
        raise UnusableFile("The table has no rows.", "Add one, or remove `rows`.")
    if len(rows) > limits.TABLE_ROWS:
        raise UnusableFile(f"The table is over the limit of {limits.TABLE_ROWS:,} rows.", "Split it between cases.")
    return rows


def _named(rows: Sequence[Row], inputs: Sequence[str]) -> dict[str, Row]:
    named: dict[str, tuple[str, Row]] = {}
    for row in rows:
        name = _name(row, inputs)
        # Names become folders, and a Mac does not tell upper from lower case.
        _, first = named.setdefault(name.casefold(), (name, row))
        if first is not row:
            same = f"the `id` {quoted(name)}" if _id_of(row) else "the same inputs"
            message = f"This row and the one in line {first.place.line} have {same}."
            raise UnusableFile(message, "Remove one, or give each an `id` of its own.", row.place.line)
    return dict(named.values())


def _name(row: Row, inputs: Sequence[str]) -> str:
    """Without an `id`, only the inputs count, so that a row whose expected answer is edited keeps its recordings."""
    if _PLAIN_NAME.fullmatch(given := _id_of(row)):
        return given
    texts = {column: normalize("NFC", row.cells[column].text) for column in inputs if column in row.cells}
    words = "-".join(re.findall(r"\w+", (given or " ".join(texts.values())).lower()))
    return f"{words[:32].rstrip('-') or 'row'}-{digest(given or sorted(texts.items()))[:6]}"


def _id_of(row: Row) -> str:
    return normalize("NFC", one_line(row.cells["id"].text)) if "id" in row.cells else ""


def _definition_of(
    row: Row, name: str, whole: CaseDefinition, templates: Mapping[str, Document], boundary: Path, shared: Problems
) -> CaseDefinition:
    # `claude plugin eval` knows no rows, and a cell of CSV is text even where a number is due.
    problems = Problems(notes_peer=False)
    row = replace(row, name=name, documents=dict(_filled(row, templates, problems)))
    definition = read_definition(replace(whole.folder, row=row), boundary)
    own = [problem for problem in definition.problems.found if problem.severity != "note"]
    definition.problems = problems
    problems.extend([*own, *shared.found])
    definition.options = definition.options.model_copy(update={"name": f"{definition.name}/{name}"})
    return definition


def _filled(row: Row, templates: Mapping[str, Document], problems: Problems) -> Iterator[tuple[str, Document]]:
    for name, template in templates.items():
        document = row.fill(template, problems)
        document.body = row.text(template.body, template.at_body(), problems)
        yield name, document
