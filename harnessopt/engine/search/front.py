"""Score against cost, for each harness that has met the gate. It decides nothing."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from harnessopt.core.journal.runs import Run
from harnessopt.core.nouns import Task
from harnessopt.engine.search.context import Context
from harnessopt.engine.search.objective import Expense
from harnessopt.evaluate.evaluator import Arm, mean_score

START = "baseline"


def weigh(context: Context, arms: Mapping[str, Arm], tasks: Sequence[Task]) -> None:
    """From the rollouts that the gate has paid for. Each keeps its widest measurement."""
    cost, steps = (Expense(name, context.evaluator.models["agent"]) for name in ("cost", "steps"))
    weighed = {}
    for name, arm in arms.items():
        name = START if name == context.run.baseline else name
        found = list(filter(None, (context.evaluator.recall(arm, task) for task in tasks)))
        if len(found) > context.run.weighed.get(name, {}).get("tasks", 0):
            measures = {"score": mean_score, "cost": cost.mean, "steps": steps.mean}
            means = {key: fmean(of(one) or 0 for one in found) for key, of in measures.items()}
            weighed[name] = {**means, "tasks": len(found), "unit": cost.unit}
    if weighed:
        context.record("weighed", harnesses=weighed)


def front_of(run: Run) -> list[dict[str, Any]]:
    """The cheapest first, each scoring more than the last, and the incumbent wherever it falls."""
    barred = {one.id for one in run.candidates if one.barred}  # no option, however cheap
    measure = "steps" if run.objective == "steps" else "cost"
    points = [{"id": name, **one} for name, one in run.weighed.items() if name not in barred]
    current = START if run.incumbent == run.baseline or run.rolled_back else run.incumbent_id
    front: list[dict[str, Any]] = []
    for point in sorted(points, key=lambda one: (one[measure], -one["score"])):
        if point["id"] == current or all(point["score"] > one["score"] for one in front):
            front.append(point | {"current": point["id"] == current})
    return front
