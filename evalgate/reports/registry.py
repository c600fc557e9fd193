"""Renders a result document in any format. Each format's libraries load only when it is asked for."""

from typing import TYPE_CHECKING

from evalgate.errors import UserError
from evalgate.reports.links import Links

if TYPE_CHECKING:
    from evalgate.results.document import ResultDocument

FORMATS = ("table", "comment", "summary", "html", "junit", "annotations")


def render(document: "ResultDocument", format: str, links: Links | None = None) -> str:
    """The report, which ends with a newline unless it is empty."""
    links = links or Links()
    match format:
        case "table":
            from evalgate.reports.table import render_table

            return render_table(document)
        case "comment" | "summary":
            from evalgate.reports.markdown import render_comment, render_summary

            return (render_comment if format == "comment" else render_summary)(document, links)
        case "html":
            from evalgate.reports.page import render_page

            return render_page(document, links)
        case "junit":
            from evalgate.reports.junit import render_junit

            return render_junit(document)
        case "annotations":
            from evalgate.reports.annotations import render_annotations

            return render_annotations(document)
    raise UserError(f"There is no report format {format!r}. Give one of {', '.join(FORMATS)}.")
