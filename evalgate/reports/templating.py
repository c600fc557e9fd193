"""What the Markdown and HTML templates have in common."""

from collections.abc import Callable
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from evalgate import text
from evalgate.reports import cases, comparison, figures, links, models, overview
from evalgate.reports.plugin_faults import summarize_faults
from evalgate.reports.reproduce import reproduce_command
from evalgate.reports.routing import routing_reports

TEMPLATES = Path(__file__).parent / "templates"


def environment(*, autoescape: bool, finalize: Callable[[object], object] | None = None) -> Environment:
    made = Environment(
        loader=FileSystemLoader(TEMPLATES),
        autoescape=autoescape,
        finalize=finalize,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    made.globals.update(
        cases=cases,
        comparison=comparison,
        figures=figures,
        models=models,
        repository_path=links.repository_path,
        place=links.place,
        overview=overview,
        count=text.count,
        reproduce_command=reproduce_command,
        routing_reports=routing_reports,
        summarize_faults=summarize_faults,
    )
    return made
