"""A JSON object of someone else's format, read key by key so that whatever is left over can be named."""

import re
from typing import Any, TypeVar, cast

from pydantic import ConfigDict, TypeAdapter, ValidationError

from evalgate.suite.problems import Unreadable, quoted

T = TypeVar("T")

_NOUNS = {str: "text", bool: "true or false", int: "a whole number", float: "a number"}
_ADAPTERS: dict[type, TypeAdapter[Any]] = {
    kind: TypeAdapter(kind, config=ConfigDict(coerce_numbers_to_str=True)) for kind in _NOUNS
}


class Fields:
    """The keys of one object that have not been read yet. `shouldTrigger` and `Should-Trigger` are `should_trigger`."""

    def __init__(self, data: dict[str, Any]) -> None:
        self._unread = dict(data)

    def has(self, *names: str) -> bool:
        return any(snake_case(key) in names for key in self._unread)

    def peek(self, name: str) -> Any:
        return next((value for key, value in self._unread.items() if snake_case(key) == name), None)

    def take_all(self, *names: str) -> dict[str, Any]:
        """By the keys as they are written, in the file's order. A null counts as absent."""
        taken = {key: self._unread.pop(key) for key in list(self._unread) if snake_case(key) in names}
        return {key: value for key, value in taken.items() if value is not None}

    def take(self, kind: type[T], *names: str) -> T | None:
        """The value under the first of these names that has one. Any other stays unread."""
        for name in names:
            values = [checked(kind, key, value) for key, value in self.take_all(name).items()]
            if any(value != values[0] for value in values):
                raise Unreadable(f"{quoted(name)} is given in two spellings, with different values.", "Keep one.")
            if values:
                return values[0]
        return None

    def take_texts(self, *names: str) -> list[str]:
        """The items under all of these names, each of which holds one text or a list."""
        return [checked(str, key, item) for key, value in self.take_all(*names).items() for item in as_list(value)]

    def unread(self) -> list[str]:
        """Without the keys that hold nothing."""
        return [key for key, value in self._unread.items() if value not in (None, "", [], {})]

    def put(self, key: str, value: Any) -> None:
        self._unread[key] = value


def snake_case(text: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\s-]+", "_", text.strip()).lower()


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def checked(kind: type[T], key: str, value: Any) -> T:
    """Accepts what people type for it, such as "yes" for true and 3 for "3"."""
    try:
        return cast(T, _ADAPTERS[kind].validate_python(value))
    except ValidationError as error:
        message = f"{quoted(key)} holds {quoted(value)}, where {_NOUNS[kind]} is expected."
        raise Unreadable(message, "Correct it.") from error
