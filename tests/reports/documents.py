"""Builds result documents from runs, and lets the real verdict code fill in the rest."""

from itertools import count

from evalgate.results.document import (
    Arms,
    CaseResult,
    CreatedFile,
    FileChange,
    GraderDefinition,
    GraderResult,
    Loosening,
    PluginFault,
    PluginInfo,
    ProblemInfo,
    ResultDocument,
    Run,
    Step,
    SuiteInfo,
    TrendPoint,
)
from evalgate.results.scores import case_runs
from evalgate.verdict.conclusion import conclude

REASON = "The notes never mention the breaking change."
_samples = count()


def run(passed, reason=REASON, **fields):
    vote, reason = ("PASS", "It covers every change.") if passed else ("FAIL", reason)
    judged = GraderResult(
        name="quality",
        passed=bool(passed),
        explanation=f"judge votes: {vote} {vote}. {reason}",
        judge_votes=[bool(passed)] * 2,
        judge_reasons=[reason] * 2,
        evidence="## 2.0.0\n- Added exports",
    )
    usual = {
        "score": float(passed),
        "passed": bool(passed),
        "graders": [judged],
        "turns": 3,
        "duration_seconds": 8,
        "cost_usd": 0.05,
        "judge_cost_usd": 0.01,
        "live_agent_cost_usd": 0.04,
        "live_judge_cost_usd": 0.01,
        "sample": str(next(_samples)),
        "served_models": ["claude-sonnet-5"],
        "skills_fired": ["notes:write"],
        "trace_path": "traces/run.jsonl",
        "transcript": [
            Step(kind="thinking", text="The log will show what changed."),
            Step(kind="tool_call", tool="Bash", text='{"command":"git log --oneline"}'),
            Step(kind="tool_result", tool="Bash", text="a1b2c3d Drop Python 3.9\n4e5f6a7 Add exports"),
            Step(kind="text", text="## 2.0.0\n- Added exports"),
        ],
        "files": [CreatedFile(path="NOTES.md", size=24, preview="Release notes for 2.0.0")],
    }
    return Run(**usual | fields)


def fault(kind="hook_not_started", name="PreToolUse:Bash", **fields):
    usual = {"exit_code": 127, "stderr": "/bin/sh: 1: ruby: not found\n", "fix": "Install ruby in the image."}
    return PluginFault(kind=kind, name=name, **usual | fields)


def unscored(reason="provider_error", **fields):
    return Run(status="unscored", unscored_reason=reason, **fields)


def runs(outcomes, **fields):
    return [each if isinstance(each, Run) else run(each, **fields) for each in outcomes]


def case(name, with_=(1, 1, 1), without=(0, 0, 0), **fields):
    baseline = None if without is None else runs(without, skills_fired=[], turns=1)
    grader = GraderDefinition(
        name="quality", type="llm", config={"criteria": "Lists every change."}, file=f"evals/{name}/case.yaml", line=9
    )
    usual = {
        "dir": f"evals/{name}",
        "file": f"evals/{name}/prompt.md",
        "prompt_markdown": "Write the release notes for 2.0.0.",
        "graders": [grader],
        "arms": Arms(with_=runs(with_), without=baseline),
        "threshold": 0.8,
        "has_skills": True,
        "fingerprint": "unedited",
    }
    return CaseResult(name=name, **usual | fields)


def document(*cases, suite=None, against=None, **fields):
    settings = {"threshold": 0.8, "max_runs": 15, "plugins": [PluginInfo(name="notes", path=".")]} | (suite or {})
    spent = sum(each.cost_usd for one in cases for each in case_runs(one))
    usual = {"cost_usd": spent, "evalgate_version": "0", "started_at": "2027-01-02T06:45:55Z", "commit": "c0ffee1" * 5}
    made = ResultDocument(cases=list(cases), suite=SuiteInfo(**settings), **usual | fields)
    conclude(made, against)
    return made


def varied():
    """A failing suite with a little of everything."""
    slow = run(1, limit_hit="timeout", error="timed out after 5s", tool_calls=4, failed_tool_calls=2)
    suite = {"path": "plugins/notes", "max_cost_usd": 20}
    base = document(*map(case, ["helps", "broken", "borderline", "slow", "gone"]), suite=suite)
    made = document(
        case("helps", tags=["smoke", "two words"]),
        case("broken", runs([0, 0, 0], skills_fired=[]), (1, 0, 0), tags=["smoke"]),
        case("borderline", (1, 1, 0), (1, 0, 0), confirmation_runs=Arms(with_=runs([1] * 6))),
        case("slow", (1, 1, slow)),
        case("stays-quiet", runs([1, 1, 1], skills_fired=[]), (1, 1, 1), must_not_trigger=True),
        suite=suite,
        problems=[ProblemInfo(severity="warning", message="No model is pinned.", fix="Give `--model`.")],
        against=base,
    )
    made.trend = [
        TrendPoint(started_at=f"2026-12-{day:02}T03:00:00Z", commit=f"abc{day:04}", score=score, delta=score - 0.3)
        for day, score in enumerate([0.8, 0.87, 0.93, 0.9, 1, 0.73], 20)
    ]
    return made


def with_every_string(text):
    """A failing, partial document in which each free string, at any depth, is `text`."""
    made = varied()
    aborted = run(0, aborted={"server": "", "tool": "", "reason": ""}, refused_hosts=[""], graders=[])
    aborted.plugin_faults = [fault(), fault("server_not_started")]
    aborted.changes = [FileChange(path="", kind="edited", diff="", is_cut=True)]
    made.cases[1].arms.with_[1:] = [aborted, unscored(error="")]
    made.problems.append(ProblemInfo(severity="error", message="", file="", line=3, fix=""))
    made.verdict.failures = made.cases[1].verdict.failures
    made.partial, made.partial_reason, made.partial_message = True, "provider_error", ""
    made.base.loosened = made.cases[0].base.loosened = [Loosening(what="", old="", new="")]
    made.cases[0].base.edited_graders = [""]
    made.base.status, made.base.reason = "not_comparable", ""
    made.suite = made.suite.model_copy(update={"grants": [""], "case_filters": [""], "cases_found": 9})
    _overwrite(made, text)
    return made


def _overwrite(part, text):
    for name, field in type(part).model_fields.items():
        value = getattr(part, name)
        if field.annotation in (str, str | None):
            setattr(part, name, text)
        elif field.annotation in (list[str], list[str] | None):
            setattr(part, name, [text] * len(value or []))
        elif name == "config":
            part.config = {text: text, "nested": [text]}
        for child in value if isinstance(value, list) else [value]:
            if hasattr(child, "model_fields_set"):
                _overwrite(child, text)


HOSTILE = [
    "a | b \\| c \\\\| d",
    "`a` ``b`` ``` c\n```\n# heading",
    "</summary></details></td></table></code></pre><h1>x</h1>",
    "<script>document.title='owned'</script><img src=x onerror=alert(1)>",
    "\"><svg onload=alert(1)>' onmouseover=alert(1) x='",
    "<!-- evalgate --> <!-- open",
    "[x](https://example.invalid) ![x](https://example.invalid/a.png) [^1] <https://example.invalid>",
    "https://example.invalid www.example.invalid a@example.invalid",
    "@octocat @org/team `@octocat` &#64;octocat #12 owner/repo#3 GH-4 :shipit:",
    "$\\href{x}{y}$ $$x$$ **b** _i_ __b__ ~~s~~",
    "\n::error::forged\r::stop-commands::x ##[error]forged %0A::error::forged",
    "\x1b[2J\x00\x07\u202eevil\ud800\ufffe\uffff ]]>",
    "--help",
    "1. item",
    "+ item",
    "> [!CAUTION]",
    "javascript:alert(1)",
    "../../outside",
    "{{ 7*7 }} 日本語 🎉",
]
