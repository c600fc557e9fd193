"""Gate Claude Code plugins in CI. `run` and `arun` evaluate a suite from Python."""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from evalgate.api import arun, run
    from evalgate.errors import UserError
    from evalgate.results.document import ResultDocument

__version__ = "1.0.0"
__all__ = ["ResultDocument", "UserError", "arun", "run"]


def __getattr__(name: str) -> object:
    """The engine is imported on first use, so that the command and the action's steps start quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'evalgate' has no attribute {name!r}")
    return getattr(import_module("evalgate.api"), name)
