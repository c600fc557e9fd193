"""The `json_schema` grader, from its file to its verdict."""

import socket

import pytest

from evalgate.formats import regex_pool
from evalgate.graders.registry import JsonSchemaGrader
from tests.graders.support import evidence, grade, says
from tests.suite.conftest import plugin, tree
from tests.suite.support import assert_one, grader

__all__ = ["plugin", "tree"]

SCHEMA = {
    "$schema": "https://json-schema.org/draft-07/schema",
    "required": ["id"],
    "properties": {"id": {"$ref": "#/definitions/id"}, "next": {"$ref": "#"}},
    "definitions": {"id": {"type": "string", "pattern": r"^\p{Lu}\d$"}},
    "type": "object",
}


def graded(reply="", schema=SCHEMA, **files):
    target = {"source": "file", "path": next(iter(files))} if files else "last_message"
    return grade(JsonSchemaGrader(name="g", schema=schema, target=target), evidence(says(reply), files=files))


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        ('{"id": "É1"}', "fits the schema"),
        ('Draft:\n```json\n{}\n```\nFinal:\n```JSON\r\n{"id": "A1"}\r\n```\n```sh\nls\n```', "fits the schema"),
        ('```\n{"id": "A1"}\n```', "fits the schema"),
        ('{"id": "A1", "next": {"id": "A1\\n"}}', "does not fit the schema at $.next.id: 'A1\\n' does not match"),
        ("[" + "1," * 999 + "1]", "is not of type 'object'"),
        ('Here: {"id": "A1"}', "is not JSON"),
        ('{"id": "A1", "n": NaN}', "NaN is no JSON value"),
        ("[" * 200_000, "nested too deeply"),
    ],
    ids=range(8),
)
def test_a_reply(reply, outcome):
    result = graded(reply)
    assert (result.passed, outcome in result.explanation) == (outcome == "fits the schema", True), result.explanation


def test_a_file_is_json_or_yaml_by_its_name():
    files = {"a.json": b'\xef\xbb\xbf{"id": "A1"}', "a.yml": b"id: A1", "b.json": b"id: A1", "b.yml": b"id: ["}
    assert [graded(**{name: content}).passed for name, content in files.items()] == [True, True, False, False]


def test_a_runaway_pattern_is_stopped(monkeypatch):
    monkeypatch.setattr(regex_pool, "LIMIT_SECONDS", 0.05)
    assert "was stopped" in graded(f'"{"a" * 50}!"', {"pattern": "^(a+)+$"}).explanation


@pytest.mark.parametrize(
    "text",
    [
        grader("type: json_schema\nschema: {type: array}"),
        grader("type: json_schema\nschema: s.json"),
        grader("type: json_schema", '```json\n{\n\t"type": "array"\n}\n```'),
        grader("type: json_schema", "type: array"),
    ],
)
def test_a_schema_is_given_in_place_in_a_file_or_as_the_body(plugin, text):
    plugin.case(grader=text)
    plugin.write("evals/a/s.json", '{"type": "array"}')
    assert plugin.only_case().graders[0].config() == {"schema": {"type": "array"}, "target": "last_message"}
    assert_one(plugin.load(), "note", "`claude plugin eval` would refuse")


@pytest.mark.parametrize(
    ("keys", "severity", "part"),
    [
        ("schema: {type: strng}", "error", "at $.type, 'strng' is not one of"),
        ("schema: {items: {$ref: other.json}}", "error", "nothing is fetched"),
        ("schema: {$ref: '#/$defs/none'}", "error", "not inside the schema"),
        ("schema: {$schema: mine}", "error", "no draft"),
        ("schema: {pattern: '('}", "error", "not a JavaScript regex"),
        ("schema: none.json", "error", "There is no file"),
        ("schema: {type: object, requird: [a]}", "warning", "Did you mean `required`"),
        ("schema: {type: string, format: date}", "warning", "Add a `pattern`"),
        ("schema: {type: array}\nschemas: 1", "error", "Did you mean `schema`"),
    ],
)
def test_validate_finds_a_faulty_schema(plugin, keys, severity, part):
    plugin.case(grader=grader(f"type: json_schema\n{keys}"))
    assert_one(plugin.load(), severity, part)


@pytest.mark.parametrize("outer", ["items", "x-hidden"])
def test_a_reference_is_never_fetched(outer):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        reference = {"$ref": f"http://127.0.0.1:{server.getsockname()[1]}/s.json"}
        check = JsonSchemaGrader(name="g", schema={"$ref": f"#/{outer}", outer: reference})
        assert [problem.severity for problem in check.problems()] == ["error"]
        with pytest.raises(BlockingIOError):
            server.accept()
