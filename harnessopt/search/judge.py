"""A candidate's way to a verdict, cheapest step first: checks, screen, gate, regression."""

from collections.abc import Sequence

from harnessopt.core import stats
from harnessopt.core.nouns import Task, Verdict
from harnessopt.evaluate.evaluator import Arm, mean_score
from harnessopt.harness.snapshot import Harness
from harnessopt.journal.runs import Candidate
from harnessopt.search.checks import content_fault
from harnessopt.search.context import Context
from harnessopt.search.gate import MAX_TASKS, gate
from harnessopt.search.leaks import unquoted
from harnessopt.search.observe import BATCH, observe
from harnessopt.search.sealed import set_aside

SCREEN_TASKS = 12
_SCREEN_FAILURES = 8
_USUAL_MARGIN, _WIDEST_MARGIN = 0.05, 0.25


def judge(context: Context, candidate: Candidate) -> Verdict:
    harness = context.harness(candidate.commit)
    if fault := _fault(context, candidate, harness):
        return Verdict("rejected", "checks", fault)
    if candidate.prunes:
        return _judge_removal(context, candidate, harness)
    context.record("phase", phase="screen")
    if refusal := _screen(context, candidate, harness):
        return refusal
    context.record("phase", phase="gate")
    set_aside(context, harness)  # if this one is kept, it is the one to be tested
    measure_noise(context)
    # The incumbent's draw is not the one that it won with.
    before = context.arm(context.incumbent, "incumbent")
    after = context.arm(harness, candidate.id)
    verdict = gate(
        context.shuffled("validation"),
        lambda tasks: context.evaluator.pairs(before, after, tasks),
        context.config.alpha,
        context.seed("gate", candidate.round),
    )
    # An inconclusive edit may be offered for approval, so it faces the regression suites too.
    if verdict.outcome != "rejected" and verdict.stage == "gate":
        return _veto(context, before, after) or verdict
    return verdict


def _margin_for(context: Context, tasks: int) -> float:
    """The loss that a removal may hide. Unless it is set, the least that these tasks can show."""
    least = stats.largest_loss([0] * tasks, context.config.alpha)
    return context.config.margin or min(max(least, _USUAL_MARGIN), _WIDEST_MARGIN)


def _judge_removal(context: Context, candidate: Candidate, harness: Harness) -> Verdict:
    """No worse, within the margin, than the incumbent and than the run's start."""
    context.record("phase", phase="gate")
    tasks = unquoted(context.shuffled("validation"), context.incumbent)[:MAX_TASKS]
    margin, after = _margin_for(context, len(tasks)), context.arm(harness, candidate.id)
    arms = [
        context.arm(context.harness(c), "incumbent")
        for c in (context.run.baseline, context.run.incumbent)
    ]
    against = [context.evaluator.pairs(before, after, tasks) for before in arms]
    effect, alpha = stats.effect_of(against[-1]), context.config.alpha
    if any(map(stats.too_many_unscored, against)):
        return Verdict("inconclusive", "unscored", "validation tasks could not be scored", effect)
    loss = max(
        stats.largest_loss(stats.differences(pairs) + stats.dropped_out(pairs), alpha)
        for pairs in against
    )
    bound = f"at most {loss * 100:.1f} points are lost, and the margin is {margin * 100:.1f}"
    if loss <= margin + stats.TIE:
        verdict = Verdict("accepted", "gate", f"smaller and no worse: {bound}", effect)
    elif effect and effect.gain < -stats.TIE:
        return Verdict("rejected", "gate", "worse on validation", effect)
    else:
        verdict = Verdict("inconclusive", "gate", f"not shown to be no worse: {bound}", effect)
    return _veto(context, arms[-1], after) or verdict


def outage(context: Context, candidate: Candidate) -> str | None:
    """The error, if even the incumbent can no longer be scored: then the edit is not at fault."""
    tasks = [rollout.task for rollout in observe(context)[:2]]
    arm = Arm(context.incumbent, f"{context.run.id}/{candidate.id}/{context.budget.spent.calls}")
    errors = [one.error for ((one,),) in context.evaluator.rollouts([arm], tasks, trials=1)]
    return errors[0] if errors and all(errors) else None


def _fault(context: Context, candidate: Candidate, harness: Harness) -> str | None:
    if candidate.defect:
        return f"out of scope: {candidate.defect}"
    parent = context.incumbent
    fault = content_fault(parent, harness, context.config, context.evaluator.runtime)
    if fault := fault or context.leaks.fault(parent, harness):
        return fault
    for earlier in context.run.candidates:
        repeated = earlier is not candidate and earlier.harness == candidate.harness
        repeated &= not (candidate.prunes and earlier.landed)  # it may lead back to a kept one
        if repeated and not earlier.defect and earlier.stage != "unscored":
            return f"the same edit as {earlier.id}"  # each retry would be a new chance at luck
    return None


def _screen(context: Context, candidate: Candidate, harness: Harness) -> Verdict | None:
    """A few train tasks, most of them failures: an edit that fixes none is not worth the gate."""
    scores = {rollout.task.id: rollout.score for rollout in observe(context)}
    fair = unquoted(unquoted(context.train, context.incumbent), harness)
    failed = [task for task in fair if scores.get(task.id, 1) != 1]
    failed.sort(key=lambda task: task.id not in candidate.predicted)
    others = [task for task in fair if scores.get(task.id, 1) == 1]
    tasks = (failed[:_SCREEN_FAILURES] + others)[:SCREEN_TASKS]
    results = context.evaluator.rollouts([Arm(context.incumbent), Arm(harness)], tasks, trials=1)
    pairs = [(mean_score(before), mean_score(after)) for before, after in results]
    gains = stats.differences(pairs)
    if stats.too_many_unscored(pairs) and (len(gains) < len(pairs) / 2 or sum(gains) <= 0):
        error = next(one.error for sides in results for (one,) in sides if one.error)
        reason = (
            f"{len(pairs) - len(gains)} of {len(pairs)} train tasks could not be scored: {error}"
        )
        return Verdict("inconclusive", "unscored", reason)
    fixable = any(before not in (None, 1) for before, _ in pairs)
    if sum(gains) > stats.TIE or (not fixable and sum(gains) > -stats.TIE):
        return None
    better, worse = sum(gain > 0 for gain in gains), sum(gain < 0 for gain in gains)
    return Verdict(
        "rejected", "screen", f"fixed {better} and broke {worse} of {len(gains)} train tasks"
    )


def measure_noise(context: Context) -> None:
    if context.run.deterministic is not None:
        return
    harness = context.incumbent
    tasks = unquoted(context.train, harness)[:BATCH]
    results = context.evaluator.rollouts(
        [Arm(harness), Arm(harness, f"{context.run.id}/noise")], tasks, trials=1
    )
    same = [
        a.output == b.output and a.score == b.score
        for (a,), (b,) in results
        if not (a.error or b.error)
    ]
    context.record(
        "noise", deterministic=len(same) >= 4 and all(same), tasks=len(same), same=sum(same)
    )


def _veto(context: Context, incumbent: Arm, candidate: Arm) -> Verdict | None:
    suites = context.suites
    groups = {
        f"the regression suite {suite.config.path}": [t for t in suites.regression if t.suite == n]
        for n, suite in enumerate(suites.each)
        if suite.regression
    }
    groups["validation"] = [task for task in suites.split("validation") if task.critical]
    # The start counts too, or small losses could add up unseen.
    start = context.arm(context.harness(context.run.baseline), "incumbent")
    for name, tasks in groups.items():
        if tasks:
            context.record("phase", phase="regression")
        for before in (incumbent, start)[: 1 + (start.harness.hash != incumbent.harness.hash)]:
            pairs = context.evaluator.pairs(before, candidate, tasks)
            if verdict := regression_verdict(name, tasks, pairs, context.config.alpha):
                return verdict
    return None


def regression_verdict(
    name: str, tasks: Sequence[Task], pairs: Sequence[stats.Pair], alpha: float
) -> Verdict | None:
    effect = stats.effect_of(pairs)
    critical = [(task, *pair) for task, pair in zip(tasks, pairs, strict=True) if task.critical]
    for task, before, after in critical:
        if before is not None and after is not None and after < before - stats.TIE:
            return Verdict("rejected", "regression", f"broke the critical task {task.id}", effect)
    if stats.p_value([-gain for gain in stats.differences(pairs)]) <= alpha:
        return Verdict("rejected", "regression", f"worse on {name}", effect)
    if stats.too_many_unscored(pairs) or any(None in scores for _, *scores in critical):
        return Verdict("inconclusive", "unscored", f"tasks of {name} could not be scored", effect)
    return None
