"""How long report.html takes to write and to open. It needs `chromium` on PATH, and no Claude Code.

Replies, tool results and diffs are random stretches of the manual, so that no two are the same.
"""

import argparse
import random
import shutil
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from evalgate.reports.registry import render
from evalgate.results.document import Arms, CaseResult, FileChange, GraderResult, ResultDocument, Run, Step
from evalgate.verdict.conclusion import conclude

MANUAL = "".join(page.read_text(encoding="utf-8") for page in sorted(Path(__file__).parents[1].glob("docs/*.md")))
CHANCE = random.Random(1)


def excerpt(length: int) -> str:
    start = CHANCE.randrange(len(MANUAL) - length)
    return MANUAL[start : start + length]


def made_up_run(passed: bool) -> Run:
    return Run(
        score=passed,
        passed=passed,
        graders=[GraderResult(name="quality", passed=passed, explanation=excerpt(100))],
        transcript=[Step(kind="tool_result", text=excerpt(500)), Step(kind="text", text=excerpt(900))],
        changes=[FileChange(path="notes.md", kind="created", diff="+" + excerpt(200).replace("\n", "\n+"))],
    )


def made_up_case(name: str) -> CaseResult:
    ours, theirs = ([made_up_run(CHANCE.random() < rate) for _ in range(3)] for rate in (0.95, 0.2))
    return CaseResult(name=name, dir=name, prompt_markdown=excerpt(300), arms=Arms(with_=ours, without=theirs))


def seconds_to_open(report: Path) -> float:
    """The processor time of the page's main thread."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})
        page.goto(report.as_uri())
        metrics = session.send("Performance.getMetrics")["metrics"]
        return float(next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1000)
    document = ResultDocument(cases=[made_up_case(f"case-{number}") for number in range(parser.parse_args().cases)])
    conclude(document, None)
    started = time.process_time()
    page = render(document, "html").encode()
    print(f"{len(page) / 1e6:.1f} MB, written in {time.process_time() - started:.1f} s of processor time")
    with tempfile.TemporaryDirectory() as folder:
        (report := Path(folder, "report.html")).write_bytes(page)
        print(f"opened in {seconds_to_open(report):.2f} s of Chromium's main thread")


if __name__ == "__main__":
    main()
