"""The Python API: `evalgate.run` and `evalgate.arun`. docs/python.md is its manual."""

import asyncio
import logging
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from difflib import get_close_matches
from functools import partial
from typing import Any, Literal, TypedDict, Unpack

from evalgate import values
from evalgate.config import OPTIONS, STDOUT, Settings, parse_text, read_variables
from evalgate.engine.evaluation import Evaluation
from evalgate.engine.events import Event, Notice, ProblemsFound, Retrying, RunFinished
from evalgate.errors import UserError
from evalgate.outputs import write_outputs
from evalgate.results.document import ResultDocument
from evalgate.tasks import in_thread
from evalgate.text import one_line

_log = logging.getLogger("evalgate")
# Without a handler, Python would print warnings on stderr.
_log.addHandler(logging.NullHandler())

PathLike = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """The flags of `evalgate run`, with underscores. None is the same as leaving one out."""

    case: str | Sequence[str] | None
    tag: str | Sequence[str] | None
    eval_dir: PathLike | None
    shard: str | tuple[int, int] | None
    model: str | None
    models: str | Sequence[str] | None
    judge_model: str | None
    free_only: bool | None
    runs: int | None
    ablation: Literal["none", "with-without"] | None
    threshold: float | None
    max_runs: int | None
    min_delta: float | None
    base: PathLike | None
    against: PathLike | None
    against_missing: PathLike | None
    margin: float | None
    judge_ties: bool | None
    fail_on_regression: bool | None
    report_only: bool | None
    rules: PathLike | None
    max_cost_usd: float | None
    price: str | Sequence[str] | Mapping[str, Sequence[float]] | None
    concurrency: int | None
    outage_seconds: float | None
    deadline_minutes: float | None
    cache: Literal["use", "extend", "refresh", "only", "off"] | None
    cache_dir: PathLike | None
    cache_days: float | None
    cache_mb: int | None
    cache_public: bool | None
    sandbox: Literal["auto", "docker", "process"] | None
    image: str | None
    dockerfile: PathLike | None
    claude: PathLike | None
    trust_plugin: bool | None
    scaffold: bool | None
    allow_tools: str | Sequence[str] | None
    disallow_tools: str | Sequence[str] | None
    allow_hosts: str | Sequence[str] | None
    mocks: Literal["record", "off"] | None
    allow_real_servers: bool | None
    user_config: str | Sequence[str] | Mapping[str, object] | None
    json: PathLike | None
    junit: PathLike | None
    report: PathLike | None
    history: PathLike | None
    history_read_only: bool | None
    output_dir: PathLike | None
    traces: Literal["all", "offline", "none"] | None
    keep_temp: bool | None


def run(
    target: PathLike = ".", *, environ: Mapping[str, str] | None = None, **options: Unpack[Options]
) -> ResultDocument:
    """Runs a suite as `evalgate run` does, prints nothing, and returns its result document.

    `environ` takes the place of os.environ, for credentials and EVALGATE_* variables. A failed gate or a partial result
    is in the document's `verdict`. Raises UserError for a bad option, or a set-up that cannot start.
    """
    evaluate = partial(asyncio.run, arun(target, environ=environ, **options))
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        # This thread has an event loop already, as in a notebook.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(evaluate).result()
    return evaluate()


async def arun(
    target: PathLike = ".", *, environ: Mapping[str, str] | None = None, **options: Unpack[Options]
) -> ResultDocument:
    """`run` for asyncio. Cancelling it ends its sandboxes. The turns that it has paid for stay recorded."""
    environ = dict(os.environ if environ is None else environ)
    given = {name: _parsed(name, value) for name, value in options.items() if _is_given(name, value)}
    variables = read_variables(environ, Options.__annotations__.keys() - given.keys())
    settings = Settings(target=os.fspath(target), **variables, **given)
    evaluation = await in_thread(partial(Evaluation, settings, environ, _log_event))
    document = await evaluation.run()
    if report := await in_thread(partial(write_outputs, document, evaluation.folder, settings, _log.warning)):
        _log.info("Report: %s", report)
    return document


def _is_given(name: str, value: object) -> bool:
    if name in OPTIONS and name not in Options.__annotations__:
        raise UserError(f"{name} only changes what the command prints, so `evalgate.run` does not take it.")
    if name not in OPTIONS:
        close = get_close_matches(name, Options.__annotations__, n=1)
        raise UserError(
            f"{name} is not an option. " + (f"Did you mean {close[0]}?" if close else "See docs/python.md.")
        )
    return value is not None


def _parsed(name: str, value: object) -> Any:
    """Goes through the text that the flag would have, so that both are checked by the same code."""
    option = OPTIONS[name]
    if option.many and isinstance(value, Mapping):
        value = [f"{key}={_joined(item, ',')}" for key, item in value.items()]
    if option.many and isinstance(value, list | tuple | set | frozenset):
        return tuple(values.parse(option.parse, str(item), name) for item in value)
    if name == "shard":
        value = _joined(value, "/")
    if not isinstance(value, str | int | float | os.PathLike) or (name, value) == ("json", STDOUT):
        wanted = "a text or a list of texts" if option.many else "one value, as for its flag"
        raise UserError(f"{name}: cannot use this {type(value).__name__}. Give {wanted}.")
    if isinstance(value, bool) and option.parse is not values.boolean:
        raise UserError(f"{name}: cannot use {value}, since it is not a switch. Give a value, as for its flag.")
    return parse_text(name, os.fspath(value) if isinstance(value, os.PathLike) else str(value), name)


def _joined(value: object, separator: str) -> str:
    return separator.join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _log_event(event: Event) -> None:
    match event:
        case Notice():
            _log.log(logging.WARNING if event.is_warning else logging.INFO, "%s", event.text)
        case ProblemsFound():
            for problem in event.problems:
                level = {"error": logging.ERROR, "warning": logging.WARNING, "note": logging.INFO}[problem.severity]
                _log.log(level, "%s", " ".join(filter(None, [problem.file, problem.message, problem.fix])))
        case Retrying():
            _log.debug("Trying again: %s", one_line(event.cause))
        case RunFinished():
            run = event.run
            _log.info("%s %s: %s", one_line(event.case), event.label, one_line(str(run.error or run.score)))
