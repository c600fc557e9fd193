"""How a run changed a file of its workspace."""

from typing import Literal, NamedTuple


class FileChange(NamedTuple):
    """One file that a run created, edited or deleted."""

    path: str
    kind: Literal["created", "edited", "deleted"]
    # None where there was no file, and for a link, a file that is not UTF-8 text or one that is too large.
    before: str | None
    after: str | None
