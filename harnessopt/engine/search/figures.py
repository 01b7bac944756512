"""Figures that are reported and decide nothing: score against cost, and what each edit adds."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from harnessopt.core import stats
from harnessopt.core.errors import HarnessoptError
from harnessopt.core.journal.candidate import Candidate
from harnessopt.core.journal.result_events import Contribution
from harnessopt.core.journal.run_events import ScoreAndCost, Weighed
from harnessopt.core.journal.runs import Run
from harnessopt.core.metrics import EXPENSES, SCORE, WithMetrics
from harnessopt.core.nouns import Task
from harnessopt.engine.search.context import Context
from harnessopt.engine.search.objective import Expense
from harnessopt.evaluate.evaluator import Arm, mean_score
from harnessopt.evaluate.metrics import Row, compared
from harnessopt.harness.pieces import pieces_of, removal
from harnessopt.harness.snapshot import Harness
from harnessopt.harness.undo import undo

START = "baseline"
_CONTRIBUTION_TASKS = 60


class FrontPoint(ScoreAndCost):
    id: str
    current: bool  # whether it is the current harness


def weigh(context: Context, arms: Mapping[str, Arm], tasks: Sequence[Task]) -> None:
    """Record each arm's score and cost, from rollouts that the gate has paid for.

    A harness keeps the measurement that has the most tasks.
    """
    cost, steps = (Expense(name, context.evaluator.models["agent"]) for name in ("cost", "steps"))
    weighed = {}
    for name, arm in arms.items():
        name = START if name == context.run.baseline else name
        found = list(filter(None, (context.evaluator.recall(arm, task) for task in tasks)))
        known = context.run.weighed.get(name)
        if len(found) > (known.tasks if known else 0):
            measures = {"score": mean_score, "cost": cost.mean, "steps": steps.mean}
            means = {key: fmean(of(one) or 0 for one in found) for key, of in measures.items()}
            weighed[name] = ScoreAndCost(**means, tasks=len(found), unit=cost.unit)
    if weighed:
        context.record(Weighed(harnesses=weighed))


def reported(context: Context, rows: Sequence[Row]) -> WithMetrics:
    """The metrics of a run's comparison, unless there are only the score and expenses.

    Latency is given only if it matters to the run, since one side's rollouts may be old.
    """
    limits = context.config.require
    found = compared(rows, limits)
    names = found.metrics or {}
    if "latency" not in (context.run.objective, *limits):
        names.pop("latency", None)
    return found if limits or names.keys() - {SCORE, *EXPENSES} else WithMetrics()


def front_of(run: Run) -> list[FrontPoint]:
    """The best trades of score for cost, cheapest first, and the current harness among them."""
    barred = {one.id for one in run.candidates if one.barred}  # no option, however cheap
    current = START if run.incumbent == run.baseline or run.rolled_back else run.incumbent_id
    points = [
        FrontPoint(id=name, current=name == current, **dict(one))
        for name, one in run.weighed.items()
        if name not in barred
    ]
    points.sort(key=lambda one: (one.steps if run.objective == "steps" else one.cost, -one.score))
    front: list[FrontPoint] = []
    for point in points:
        if point.current or all(point.score > one.score for one in front):
            front.append(point)
    return front


def contributions(context: Context) -> list[Contribution]:
    """Measure the final harness against itself without each kept edit, on validation tasks."""
    landed = [one for one in context.run.candidates if one.landed]
    kept = [one for one in landed if not one.prunes]
    if len(landed) == 1:  # the gate has measured just that
        return [Contribution(id=one.id, effect=one.effect) for one in kept]
    return [_contribution(context, one) for one in kept]


def _undone(final: Harness, before: Harness, after: Harness, name: str) -> Harness:
    """The final harness without the edit from `before` to `after`."""
    try:
        return undo(final, before, after, after.changed_from(before), name)
    except HarnessoptError:  # pruning may have taken some of it
        old, new = ({(p.path, p.text) for p in pieces_of(one)} for one in (before, after))
        if old - new or not new - old:
            raise
        left = [piece for piece in pieces_of(final) if (piece.path, piece.text) in new - old]
        return final.edited(removal(final, left))


def _contribution(context: Context, edit: Candidate) -> Contribution:
    if len(edit.line) > 1:
        return Contribution(id=edit.id, effect=None, note="it was measured with its line")
    final = context.incumbent
    before, after = context.harness(edit.parent_commit), context.harness(edit.commit)
    try:
        rest = _undone(final, before, after, edit.id)
        context.evaluator.runtime.load(rest)
    except HarnessoptError:
        return Contribution(id=edit.id, effect=None, note="later edits build on it")
    if rest.hash == final.hash:
        return Contribution(id=edit.id, effect=None, note="nothing of it is left")
    without, whole = (context.arm(harness, "incumbent") for harness in (rest, final))
    tasks = context.shuffled("validation")[:_CONTRIBUTION_TASKS]
    effect = stats.effect_of(stats.by_group(tasks, context.evaluator.pairs(without, whole, tasks)))
    return Contribution(id=edit.id, effect=effect)
