"""Builds result documents as the runner hands them over."""

from evalgate.results.document import Arms, CaseResult, ResultDocument, Run, SuiteInfo
from evalgate.verdict.conclusion import conclude
from evalgate.verdict.gates import plan_confirmation


def run(score, **fields):
    return Run(score=score, passed=score == 1, **fields)


def unscored(reason="provider_error"):
    return Run(status="unscored", unscored_reason=reason, error="no answer")


def unstarted():
    return Run(score=0, status="failed_to_start", error="scaffold failed")


def runs(items):
    return None if items is None else [item if isinstance(item, Run) else run(item) for item in items]


def case(with_plugin, without=None, name="a", threshold=0.8, **fields):
    arms = Arms(with_=runs(with_plugin), without=runs(without))
    return CaseResult(name=name, dir=f"evals/{name}", threshold=threshold, arms=arms, **fields)


def document(*cases, **fields):
    """Each field goes to the suite's info if it has one of that name, or else to the document."""
    suite = {name: fields.pop(name) for name in list(fields) if name in SuiteInfo.model_fields}
    return ResultDocument(suite=SuiteInfo(**suite), cases=list(cases), **fields)


def concluded(*cases, base=None, **fields):
    result = document(*cases, **fields)
    conclude(result, base)
    return result


def confirm(result, with_plugin, without=(), base=None):
    """Serves confirmation runs from these scores until none is wanted, concludes, and returns each round's plan."""
    with_plugin, without, plans = iter(with_plugin), iter(without), []
    while plan := plan_confirmation(result, base):
        plans.append(plan)
        for item in result.cases:
            if item.dir in plan:
                extra = item.confirmation_runs = item.confirmation_runs or Arms(without=[])
                extra.with_ += runs([next(with_plugin) for _ in range(plan[item.dir][0])])
                extra.without += runs([next(without) for _ in range(plan[item.dir][1])])
    conclude(result, base)
    return plans


def gates(item):
    """The failed gates of a case, or of the suite as a whole."""
    return [failure.gate for failure in item.verdict.failures]
