"""report.html: one file that asks for nothing else, and that can be read without its script."""

import base64
import hashlib
from dataclasses import dataclass
from functools import cache

from jinja2 import Template
from markupsafe import Markup

from evalgate.reports import cases, page_cases, page_text
from evalgate.reports.figures import within
from evalgate.reports.links import Links
from evalgate.reports.templating import TEMPLATES, environment
from evalgate.reports.tool_input import tool_input
from evalgate.results.document import ResultDocument, TrendPoint
from evalgate.text import inert


@dataclass(frozen=True)
class Scale:
    """A chart's axis. It gives a value's position as a percentage."""

    low: float
    high: float
    ticks: tuple[float, ...]

    def across(self, value: float) -> str:
        return f"{within(value, self.low, self.high):.1%}"

    def down(self, value: float) -> str:
        return f"{1 - within(value, self.low, self.high):.1%}"


DELTA = Scale(-1, 1, (-1, -0.5, 0, 0.5, 1))
SCORE = Scale(0, 1, (0, 0.5, 1))


@dataclass(frozen=True)
class Mark:
    """A result's position in the trend chart."""

    x: str
    y: str
    point: TrendPoint


def render_page(document: ResultDocument, links: Links) -> str:
    style, script = ((TEMPLATES / name).read_text(encoding="utf-8") for name in ("report.css", "report.js"))
    # A case at a time, so that a large page is not copied whole at each step.
    pieces = _template("report.html.j2").generate(
        document=document, links=links, shown=page_cases.page_cases(document.cases)
    )
    policy = f"default-src 'none'; style-src '{_hash(style)}'; script-src '{_hash(script)}'; base-uri 'none'"
    return _template("frame.html.j2").render(
        document=document, policy=Markup(policy), style=Markup(style), script=Markup(script), body=map(_inert, pieces)
    )


def trend_scale(points: list[TrendPoint]) -> Scale:
    """From 0, unless the plugin once did harm."""
    return Scale(-1, 1, (-1, 0, 1)) if any((point.delta or 0) < 0 for point in points) else SCORE


def trend_marks(points: list[TrendPoint], field: str) -> list[Mark]:
    """The marks of "score" or of "delta", for two points or more."""
    scale = trend_scale(points)
    return [
        Mark(f"{index / (len(points) - 1):.1%}", scale.down(value), point)
        for index, point in enumerate(points)
        if (value := getattr(point, field)) is not None
    ]


@cache
def _template(name: str) -> Template:
    html = environment(autoescape=True)
    html.globals.update(
        DELTA=DELTA,
        SCORE=SCORE,
        trend_scale=trend_scale,
        trend_marks=trend_marks,
        options=page_cases.options,
        judge_votes=cases.judge_votes,
        remark=cases.remark,
    )
    html.filters.update(
        clip=page_text.clip,
        prose=page_text.prose,
        output=page_text.output,
        markdown=page_text.markdown,
        diff=page_text.diff,
        tool_input=tool_input,
    )
    html.tests.update(traceback=page_text.is_traceback)
    return html.get_template(name)


def _inert(html: str) -> Markup:
    # As character references, workflow commands do nothing in a log and still read as they were written.
    return Markup(inert(str(html).replace("::", ":&#58;").replace("##[", "##&#91;")))


def _hash(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
