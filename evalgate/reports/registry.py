"""Lists the report formats, and renders a result document in any of them."""

from dataclasses import dataclass
from pkgutil import resolve_name

from evalgate.errors import UserError
from evalgate.reports.links import Links
from evalgate.reports.models import as_one_suite, with_distinct_names
from evalgate.results.document import ResultDocument


@dataclass(frozen=True)
class Format:
    """A report format. Its function is given by name, so that its libraries load only when it is asked for."""

    # As "module:function" in this package. The function takes a ResultDocument and Links, and returns the text.
    function: str
    # The file name endings for which `evalgate report --output` chooses this format.
    suffixes: tuple[str, ...] = ()
    # It shows nothing else by which to tell two cases of one name apart.
    needs_distinct_names: bool = False


FORMATS = {
    "table": Format("table:render_table", needs_distinct_names=True),
    "comment": Format("markdown:render_comment", needs_distinct_names=True),
    "summary": Format("markdown:render_summary", suffixes=(".md",), needs_distinct_names=True),
    "html": Format("page:render_page", suffixes=(".html", ".htm")),
    "junit": Format("junit:render_junit", suffixes=(".xml",)),
    "annotations": Format("annotations:render_annotations"),
}


def render(document: ResultDocument, format: str, links: Links | None = None) -> str:
    """The report, which ends with a newline unless it is empty."""
    if format not in FORMATS:
        raise UserError(f"There is no report format {format!r}. Give one of {', '.join(FORMATS)}.")
    shown = as_one_suite(document)
    shown = with_distinct_names(shown) if FORMATS[format].needs_distinct_names else shown
    report: str = resolve_name(f"evalgate.reports.{FORMATS[format].function}")(shown, links or Links())
    return report
