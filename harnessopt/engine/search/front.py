"""Score against cost, for each harness that has met the gate. It decides nothing."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from harnessopt.core.journal.run_events import ScoreAndCost, Weighed
from harnessopt.core.journal.runs import Run
from harnessopt.core.nouns import Task
from harnessopt.engine.search.context import Context
from harnessopt.engine.search.objective import Expense
from harnessopt.evaluate.evaluator import Arm, mean_score

START = "baseline"


class FrontPoint(ScoreAndCost):
    id: str
    current: bool  # whether it is the current harness


def weigh(context: Context, arms: Mapping[str, Arm], tasks: Sequence[Task]) -> None:
    """From the rollouts that the gate has paid for. Each keeps its widest measurement."""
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


def front_of(run: Run) -> list[FrontPoint]:
    """The cheapest first, each scoring more than the last, and the incumbent wherever it falls."""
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
