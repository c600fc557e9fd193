"""`evalgate report`: renders a result document again."""

import argparse
import sys
from pathlib import Path

from evalgate.errors import UserError
from evalgate.reports.links import links_to_results
from evalgate.reports.registry import FORMATS, render

_FORMAT_OF_SUFFIX = {suffix: name for name, format in FORMATS.items() for suffix in format.suffixes}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="A result of evalgate or of `claude plugin eval`.")
    parser.add_argument(
        "--format",
        choices=FORMATS,
        help=f"By default it follows the output's ending ({', '.join(_FORMAT_OF_SUFFIX)}), or is table.",
    )
    parser.add_argument("-o", "--output", type=Path, metavar="PATH", help="Write here in place of stdout.")


def execute(args: argparse.Namespace) -> int:
    from evalgate.results.storage import read_document

    output: Path | None = None if args.output == Path("-") else args.output
    document = read_document(args.file)
    if output and output.exists() and output.samefile(args.file):
        raise UserError(f"--output {output} is the result document itself. Give another path.")
    format = args.format or _FORMAT_OF_SUFFIX.get(output.suffix.lower() if output else "", "table")
    report = render(document, format, links_to_results(output, args.file.parent) if output else None)
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_bytes(report.encode())
    elif format == "table":
        print(report, end="")
    else:
        sys.stdout.buffer.write(report.encode())
    return 0
