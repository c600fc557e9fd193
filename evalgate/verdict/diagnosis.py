"""One line for each thing about a case that its author should look into, the likeliest cause of a failure first.

A line names a cause only where the runs hold evidence of it.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from evalgate.results.document import CaseResult, Finding, GraderResult, Run
from evalgate.results.scores import (
    case_runs,
    graded_scores,
    has_unchecked_min_delta,
    is_scripted,
    is_slash_command,
    reaches,
    runs_without_plugin,
)
from evalgate.text import count, listed, one_line
from evalgate.verdict.rivals import rival_findings

# Runs further apart than this disagree on more than a minor grader.
_UNSTABLE_SPREAD = 0.25
_COSTLY_RATIO = 2.0
_SAME_SCORE = 0.05
_HOSTS_SHOWN = 5
# Claude Code's own errors, from their start, so that a guard's refusal or a red test is never taken for one.
_NOT_GRANTED = re.compile(
    r"(?:<tool_use_error>)?Error: No such tool available: ([\w-]+)\. \1 is disabled"
    r"|Permission to use ([\w-]+) has been denied because Claude Code is running in don't ask mode"
)
_NO_PROGRAM = re.compile(r"Exit code 127\n.*?([^\s:]+): (?:command )?not found$", re.DOTALL | re.MULTILINE)


def diagnose(case: CaseResult) -> list[Finding]:
    """For a case that has its aggregates."""
    runs = [run for run in case_runs(case) if run.status == "graded"]
    lines = [*_unanswered(runs), *_limits(case, runs), *_refused_hosts(runs), *_failed_tools(case, runs)]
    # A broken hook or server explains a score better than anything that could be inferred from it.
    if not any(run.plugin_faults for run in runs):
        lines = [*rival_findings(case), *_firing(case), *lines, *_instability(case), *_delta(case), *_cost(case)]
    if drift := case.drift:
        seen = f"Drift: fresh runs score {drift.after:.2f}, where recent ones scored {drift.before:.2f}."
        lines.insert(0, ("drift", f"{seen} The older runs are retired. Look for a change in the model or provider."))
    if has_unchecked_min_delta(case):
        step = "Run it with ablation with-without, or set its min_delta to null."
        lines.append(("no_baseline", f"The minimum Δ was not checked, as the case has one arm. {step}"))
    return [Finding(kind=kind, message=message) for kind, message in lines]


def _firing(case: CaseResult) -> Iterator[tuple[str, str]]:
    rate, runs = case.aggregates.firing_rate, case.arms.with_
    if rate is None or is_scripted(case) or is_slash_command(case):
        return
    fired = f"fired {sum(bool(run.skills_fired) for run in runs)}/{len(runs)}"
    fired += " planned runs" if case.confirmation_runs else ""
    if case.must_not_trigger:
        # Another skill of the plugin may fire with every right, and then no grader on firing objects.
        if any(run.skills_fired and _objects_to_firing(case, run) for run in runs):
            yield "fired_unwanted", f"The skill {fired} where it must not. Narrow its description."
        return
    # A run that was cut short may not have got as far as choosing a skill.
    silent = [run for run in runs if not (run.skills_fired or run.limit_hit or run.aborted)]
    if not silent:
        return
    if rate > 0:
        yield "sometimes_fired", f"The skill {fired}. Put the words that such a prompt uses into its description."
    elif _firing_graders(case):
        if any(_objects_to_firing(case, run) for run in silent):
            yield "never_fired", f"The skill {fired}, though a grader expects it to. Look at its description."
    # With a positive Δ, the case is about another part of the plugin, such as a hook.
    elif (case.aggregates.delta or 0) <= 0:
        step = "" if all(run.passed for run in silent) else " Look at its description if this prompt should trigger it."
        yield "never_fired", f"The skill {fired}, so the score says nothing of its content.{step}"


def _firing_graders(case: CaseResult) -> set[str]:
    used = (grader for grader in case.graders if grader.type == "tool_used")
    return {grader.name for grader in used if grader.config.get("tool") in ("Skill", "Agent")}


def _objects_to_firing(case: CaseResult, run: Run) -> bool:
    """A grader on firing failed, scored or not. In a case without one, any failure counts."""
    names = _firing_graders(case)
    failed = {result.name for result in run.graders if _has_failed(result)}
    return bool(failed & names) if names else bool(failed) or not run.passed


def _has_failed(result: GraderResult) -> bool:
    return not (result.passed or result.skipped)


def _limits(case: CaseResult, runs: Sequence[Run]) -> Iterator[tuple[str, str]]:
    baseline = runs_without_plugin(case)
    for limit, happened, key in (
        ("timeout", f"timed out after {case.timeout_seconds} s", "timeout_seconds"),
        ("max_turns", f"hit the limit of {count(case.max_turns, 'turn')}", "max_turns"),
    ):
        if not (cut := [run for run in runs if run.limit_hit == limit]):
            continue
        passed = sum(run.passed for run in cut)
        line = f"{len(cut)} of {count(len(runs), 'run')} {happened}"
        notes = (["both arms counted"] if baseline else []) + ([f"{passed} still passed"] if passed else [])
        line += f" ({'; '.join(notes)})" if notes else ""
        if len(cut) == sum(run.limit_hit == limit for run in baseline):
            yield limit, f"{line}, all without the {case.under_test}. Raise {key} if Δ should not reward speed."
        elif any(fault.kind == "hook_timed_out" for run in cut for fault in run.plugin_faults):
            yield limit, f"{line}, and a hook timed out in them. Mend the hook first."
        else:
            yield limit, f"{line}. Raise {key} if the transcript shows work in progress."


def _unanswered(runs: Sequence[Run]) -> Iterator[tuple[str, str]]:
    asked = Counter(question for run in runs if not run.passed for question in run.unanswered or ())
    if questions := [question for question, _ in asked.most_common()]:
        yield "unanswered", f"The user had no answer to {listed(questions)}. If it needs one, add it under `user:`."


def _refused_hosts(runs: Sequence[Run]) -> Iterator[tuple[str, str]]:
    """A run that passed did without the host."""
    if hosts := sorted({host for run in runs if not run.passed for host in run.refused_hosts}):
        shown = ", ".join(one_line(host, 80) for host in hosts[:_HOSTS_SHOWN])
        more = f" and {len(hosts) - _HOSTS_SHOWN} more" if len(hosts) > _HOSTS_SHOWN else ""
        yield "refused_hosts", f"The sandbox refused {shown}{more}. If the case needs a host, add it to --allow-hosts."


def _failed_tools(case: CaseResult, runs: Sequence[Run]) -> Iterator[tuple[str, str]]:
    """Only errors that name their cause, in runs that did not pass."""
    errors = [step.text for run in runs if not run.passed for step in run.transcript if step.is_error]
    refused = {match[1] or match[2] for match in map(_NOT_GRANTED.match, errors) if match}
    if tools := sorted(refused - set(case.grants)):
        yield "tools_failed", f"Calls of {listed(tools)} had no grant. If the case needs them, see --allow-tools."
    if tools := sorted(refused & set(case.grants)):
        reason = "It asks a user before it touches a protected path, such as `.git`, `.claude` or one outside the run."
        yield "tools_failed", f"Claude Code refused calls of {listed(tools)} despite their grant. {reason}"
    if programs := sorted({match[1] for match in map(_NO_PROGRAM.match, errors) if match}):
        yield "tools_failed", f"The shell did not find {listed(programs)}. If the case needs it, add it to the image."


def _instability(case: CaseResult) -> Iterator[tuple[str, str]]:
    runs, scores = case.arms.with_, graded_scores(case.arms.with_)
    if not scores:
        return
    low, high, passed = min(scores), max(scores), sum(run.passed for run in runs)
    if reaches(high - low, _UNSTABLE_SPREAD) or reaches(high, case.threshold) != reaches(low, case.threshold):
        noun = "planned runs" if case.confirmation_runs else "runs"
        how = f"{passed}/{len(runs)} {noun} passed" if passed else f"{noun} scored from {low:.2f} to {high:.2f}"
        yield "unstable", f"Unstable: {how}. Compare the best run with the worst."


def _delta(case: CaseResult) -> Iterator[tuple[str, str]]:
    aggregates = case.aggregates
    if aggregates.delta is None or case.must_not_trigger:
        return
    if aggregates.delta == 0 and reaches(aggregates.score or 0, 1):
        # The graders that --free-only skipped may be the ones that tell the arms apart.
        if not any(result.skipped for run in case.arms.with_ for result in run.graders):
            yield (
                "both_perfect",
                f"Both arms are perfect, so the score does not need the {case.under_test}. Make the case harder.",
            )
    elif aggregates.delta < 0 and (losses := _losses(case)):
        names = list(dict.fromkeys(result.name for result in losses))
        if any(len(set(result.judge_votes or ())) > 1 for result in losses):
            step = "The judge's votes were split, so read its reasons before you edit the skill."
        else:
            step = "Compare the transcripts of the two arms."
        lead = f"The skill fired and Δ is {aggregates.delta:+.2f}"
        yield "negative_delta", f"{lead}: {listed(names)} failed more often with the {case.under_test}. {step}"


def _losses(case: CaseResult) -> list[GraderResult]:
    """The failures, in runs where the skill fired, of scored graders that fail less often without the plugin."""
    runs = (run for run in case.arms.with_ if run.skills_fired and not run.limit_hit)
    ours = [result for run in runs for result in run.graders if result.scored and _has_failed(result)]
    theirs = Counter(result.name for run in case.arms.without or () for result in run.graders if _has_failed(result))
    worse = Counter(result.name for result in ours) - theirs
    return [result for result in ours if result.name in worse]


def _cost(case: CaseResult) -> Iterator[tuple[str, str]]:
    aggregates = case.aggregates
    with_plugin, without = aggregates.with_summary, aggregates.without_summary
    if not (with_plugin and without) or aggregates.delta is None or aggregates.delta > _SAME_SCORE:
        return
    # A baseline that was cut short is cheap for that reason.
    if any(run.limit_hit or run.aborted for run in case.arms.without or ()):
        return
    # Whichever run warms the prompt cache pays several times more, so dollars alone would blame the plugin for that.
    used = [(with_plugin.cost_usd, without.cost_usd), (with_plugin.tokens.total, without.tokens.total)]
    ratios = [ours / theirs for ours, theirs in used if theirs]
    if ratios and reaches(min(ratios), _COSTLY_RATIO):
        yield (
            "costly",
            f"The {case.under_test} costs {ratios[0]:.1f}× as much for no better score. Trim what it loads and does.",
        )
