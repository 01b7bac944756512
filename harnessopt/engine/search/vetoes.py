"""Running the tasks that show whether a line harms a label or a slice, or breaks a limit."""

from collections.abc import Sequence
from functools import partial

from harnessopt.core import stats
from harnessopt.core.nouns import Task, Verdict
from harnessopt.engine.search.context import Context
from harnessopt.engine.search.gate import MAX_TASKS
from harnessopt.engine.search.harm import Guard, broken
from harnessopt.engine.search.leaks import unquoted
from harnessopt.evaluate.evaluator import Arm
from harnessopt.evaluate.metrics import scored, values

_FEWEST = 20  # tasks that a limit is checked on, however tight the cap


def harm_verdict(context: Context, before: Arm, after: Arm) -> Verdict | None:
    """A veto, if the second side clearly harms a label or a slice.

    Train tasks count too, since validation may hold few of a rare label. The edit was
    fitted to them, so harm on them is real.
    """
    if not (context.metrics.has_parts or context.aim):
        return None
    guard = context.guard
    fair = unquoted(unquoted(guard.tasks, before.harness), after.harness)
    if len(fair) < len(guard.tasks):
        guard = Guard(context.metrics, context.config, context.run.objective, fair)
    gated = [t for t in context.suites.split("validation") if context.evaluator.recall(after, t)]
    known = scored(context.recalled(before, after, gated))
    rows = guard.examine(known, partial(context.rows, before, after))
    if why := guard.harm(scored(rows)):
        return Verdict("rejected", "regression", why)
    if guard.harm(rows):  # if what it left unscored had failed
        return Verdict("inconclusive", "unscored", "tasks of a label or slice could not be scored")
    return None


def limit_verdict(context: Context, before: Arm, after: Arm) -> Verdict | None:
    """A veto, if the second side breaks a limit of `require`. The first runs only if it misses."""
    limits, evaluator = context.config.require, context.evaluator
    bearing = {name: unquoted(_bearing_on(context, name), after.harness) for name in limits}
    paid = {name: _paid_for(context, after, tasks) for name, tasks in bearing.items()}
    for name, tasks in paid.items():
        limit = limits[name]
        tallies = [context.metrics.tally(evaluator.recall(after, task)) for task in tasks]
        if tallies.count(None) > stats.MAX_UNSCORED * len(tallies):
            return Verdict("inconclusive", "unscored", f"the tasks of {name} could not be scored")
        if limit.missed_by(values(filter(None, tallies)).get(name, limit.min or 0)):
            for why in broken({name: limit}, context.rows(before, after, tasks)):
                return Verdict("rejected", "regression", why)
    return None


def _paid_for(context: Context, arm: Arm, tasks: Sequence[Task]) -> list[Task]:
    """Run the tasks, or as many as the cap allows, and return them. Raises if those are too few."""
    evaluator = context.evaluator
    new = [task for task in tasks if not evaluator.recall(arm, task)]
    room = (context.budget.left - context.reservation).times(context.rollout * evaluator.trials)
    # What the other limits need at the least is left for them.
    room -= _FEWEST * (len(context.config.require) - 1)
    count = int(min(max(room, _FEWEST - (len(tasks) - len(new)), 0), len(new)))
    evaluator.rollouts([arm], new[:count])
    unpaid = {task.id for task in new[count:]}
    return [task for task in tasks if task.id not in unpaid]


def fewest_rollouts(context: Context, gated: int) -> int:
    """About the least that both verdicts take, for each trial, after a gate of so many tasks."""
    seen = min(gated / max(len(context.suites.split("validation")), 1), 1)
    sizes = (len(_bearing_on(context, name)) for name in context.config.require)
    limited = sum(max(min(size, _FEWEST) - size * seen, 0) for size in sizes)
    guarded = context.guard.usual_tasks(gated) if context.metrics.has_parts or context.aim else 0
    return 2 * guarded + int(limited)


def _bearing_on(context: Context, metric: str) -> Sequence[Task]:
    """The validation tasks that a limit is checked on. Train stands in if there are none."""
    found = (
        [task for task in context.shuffled(split) if context.metrics.bears_on(metric, task)]
        for split in ("validation", "train")
    )
    return next(filter(None, found), [])[:MAX_TASKS]
