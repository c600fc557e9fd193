"""Checks values against users' JSON Schemas. The library is slow to import, so import this module only to use it."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

import orjson
from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from jsonschema.exceptions import best_match
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from evalgate.formats.javascript import regex_error
from evalgate.text import quoted, shorten

Schema = dict[str, Any]
# Whether a JavaScript regex, with its flags, is found in a text.
Search = Callable[[str, str, str], bool]

_MOST_VIOLATIONS = 20
_ANNOTATIONS = {"title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly", "definitions"}
# The library checks these as part of another keyword.
_DEPENDENT = {"then", "else", "minContains", "maxContains", "required", "exclusiveMinimum", "exclusiveMaximum"}
_OTHER = {"id", "contentEncoding", "contentMediaType", "contentSchema"}


class InvalidSchema(Exception):
    """A schema cannot be used. The message says why."""


def violations(schema: Schema, value: Any, search: Search) -> list[str]:
    """The first ways in which a value breaks a schema that `keywords_unchecked` has accepted."""

    def pattern(validator: Any, regex: str, instance: Any, _: Schema) -> Iterator[ValidationError]:
        if validator.is_type(instance, "string") and not search(regex, _flags(regex), instance):
            yield ValidationError(f"{instance!r} does not match {regex!r}")

    # With `$schema`, a reference to the root would go back to the library's own `pattern`.
    root = {key: item for key, item in schema.items() if key != "$schema"}
    # An empty registry fetches nothing, unlike the default one.
    validator = validators.extend(_dialect(schema), {"pattern": pattern})(root, registry=Registry())
    errors = (best_match([error]) for error in islice(validator.iter_errors(value), _MOST_VIOLATIONS))
    return [f"{error.json_path}: {_message(error)}" for error in errors]


def keywords_unchecked(schema: Schema) -> tuple[list[str], list[str]]:
    """The schema's keywords that check nothing, and all that would. Raises InvalidSchema."""
    try:
        return _inspect(orjson.dumps(schema))
    except (orjson.JSONEncodeError, RecursionError) as error:
        raise InvalidSchema("it is nested too deeply or holds too large a number") from error


# Many cases can share one schema, and checking it takes milliseconds.
@lru_cache(maxsize=256)
def _inspect(text: bytes) -> tuple[list[str], list[str]]:
    schema = orjson.loads(text)
    dialect = _dialect(schema)
    used = [key for part in _parts(schema, dialect) for key in part]
    known = ({*dialect.VALIDATORS} | _ANNOTATIONS | _DEPENDENT | _OTHER) - {"format"}
    unchecked = [key for key in dict.fromkeys(used) if key not in known and not key.startswith(("$", "x-"))]
    return unchecked, sorted(known)


def _parts(schema: Schema, dialect: Any) -> Iterator[Schema]:
    """The schema, those inside it and those that they refer to, each once it has proved usable."""
    specification = specification_with(dialect.ID_OF(dialect.META_SCHEMA))
    _check_shape(schema, dialect)
    pending, seen = [(schema, Registry().resolver_with_root(specification.create_resource(schema)))], set()
    while pending:
        part, resolver = pending.pop()
        if not isinstance(part, dict) or id(part) in seen:
            continue
        seen.add(id(part))
        _check_regexes(part)
        yield part
        for reference in filter(None, map(part.get, ("$ref", "$dynamicRef"))):
            try:
                found = resolver.lookup(reference)
            except (Unresolvable, ValueError, TypeError) as error:
                raise InvalidSchema(f"{quoted(reference)} is not inside the schema, and nothing is fetched") from error
            # It may lie under a keyword that the draft does not know, and so has not checked.
            _check_shape(found.contents, dialect)
            pending.append((found.contents, found.resolver))
        inside = specification.create_resource(part).subresources()
        pending += [(inner.contents, resolver.in_subresource(inner)) for inner in inside]


def _check_shape(schema: Any, dialect: Any) -> None:
    try:
        dialect.check_schema(schema, format_checker=None)
    except SchemaError as error:
        cause = error.context[0] if error.context else error
        raise InvalidSchema(f"at {cause.json_path}, {_message(cause)}") from error


def _check_regexes(part: Schema) -> None:
    if "pattern" in part and (reason := regex_error(part["pattern"], _flags(part["pattern"]))):
        raise InvalidSchema(f"{quoted(part['pattern'])} is not a JavaScript regex: {reason}")
    for name in part.get("patternProperties", ()):
        try:
            re.compile(name)
        except re.error as error:
            raise InvalidSchema(f"{quoted(name)} in `patternProperties` is not a Python regex: {error}") from error


def _dialect(schema: Schema) -> Any:
    if "$schema" not in schema:
        return Draft202012Validator
    # Each draft has one proper address, and people write both.
    address = str(schema["$schema"]).partition("://")[2]
    found = (validators.validator_for({"$schema": f"{scheme}://{address}"}, None) for scheme in ("https", "http"))
    if dialect := next(filter(None, found), None):
        return dialect
    raise InvalidSchema(f"{quoted(schema['$schema'])} is no draft of JSON Schema")


def _flags(regex: str) -> str:
    """The specification asks for `u`, under which common escapes such as `\\-` are errors."""
    return "" if regex_error(regex, "u") else "u"


def _message(error: Any) -> str:
    """Messages start with the whole value, which could push out the reason."""
    value = repr(error.instance)
    return shorten(error.message.replace(value, shorten(value, 80), 1), 300)
