"""report.html: one file that asks for nothing else, and that can be read without its script."""

import base64
import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import zip_longest

from jinja2 import Template
from markupsafe import Markup, escape

from evalgate.reports.cases import arm_runs, worst_first
from evalgate.reports.figures import within
from evalgate.reports.gfm import CODE_SPAN
from evalgate.reports.links import Links
from evalgate.reports.templating import TEMPLATES, environment
from evalgate.results.document import Arm, CaseResult, GraderDefinition, ResultDocument, Run, TrendPoint
from evalgate.results.scores import runs_of_all_sides
from evalgate.text import inert

# Transcripts, evidence and previews go to the worst cases first, until the page would be slow to open.
DETAIL_CHARACTERS = 10_000_000
_LONGEST_TEXT = 8000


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
    ranked = worst_first(document.cases)
    style, script = ((TEMPLATES / name).read_text(encoding="utf-8") for name in ("report.css", "report.js"))
    # A case at a time, so that a large page is not copied whole at each step.
    pieces = _template("report.html.j2").generate(
        document=document, links=links, ranked=ranked, detailed=list(_within_budget(ranked))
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
        run_pairs=_run_pairs,
        grader_tally=_grader_tally,
        options=_options,
    )
    html.filters.update(clip=_clip, prose=_prose, tool_input=_tool_input)
    return html.get_template(name)


def _inert(html: str) -> Markup:
    # As character references, workflow commands do nothing in a log and still read as they were written.
    return Markup(inert(str(html).replace("::", ":&#58;").replace("##[", "##&#91;")))


def _hash(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def _within_budget(ranked: list[CaseResult]) -> Iterator[bool]:
    left = DETAIL_CHARACTERS
    for case in ranked:
        yield left > 0
        for run in runs_of_all_sides(case):
            texts = [step.text for step in run.transcript] + [file.preview for file in run.files]
            texts += [result.evidence for result in run.graders]
            left -= sum(min(len(text), _LONGEST_TEXT) for text in texts if text)


def _clip(text: str) -> str:
    if len(text) <= _LONGEST_TEXT:
        return text
    half = _LONGEST_TEXT // 2
    return f"{text[:half]}\n[… {len(text) - _LONGEST_TEXT:,} characters left out …]\n{text[-half:]}"


def _prose(text: str) -> Markup:
    """Sets what stands between backticks as code."""
    return Markup(CODE_SPAN.sub(r"<code>\1</code>", str(escape(_clip(text)))))


def _tool_input(text: str) -> str:
    """A tool's JSON input as a line for each argument, so that a command or a file reads as it was written."""
    try:
        arguments = json.loads(text)
    except (ValueError, RecursionError):
        # Long inputs are cut in the document.
        return text
    if not isinstance(arguments, dict):
        return text
    return "\n".join(f"{key}: {_plain(value)}" for key, value in arguments.items())


def _plain(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _run_pairs(case: CaseResult) -> list[tuple[Run | None, Run | None]]:
    return list(zip_longest(arm_runs(case, "with"), arm_runs(case, "without")))


def _grader_tally(case: CaseResult, name: str, arm: Arm) -> tuple[int, int]:
    """In how many of an arm's runs a grader passed, and in how many it gave a verdict."""
    results = [result for run in arm_runs(case, arm) if run.status == "graded" for result in run.graders]
    verdicts = [result.passed for result in results if result.name == name and not result.skipped]
    return sum(verdicts), len(verdicts)


def _options(grader: GraderDefinition) -> dict[str, str]:
    options = {"criteria": grader.grader_markdown} | grader.config
    return {key: _plain(value) for key, value in options.items() if value not in (None, "")}
