"""The report's section on trainings."""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from harnessopt.core.journal.event import Stored
from harnessopt.core.journal.store import Journal
from harnessopt.engine.feature import ReportSection
from harnessopt.models.budget import Spend, read_spend

Record = dict[str, Any]
MOST_TRAININGS = 10
_MOST_POINTS = 200


def section(journal: Journal) -> ReportSection:
    found = trainings(journal)
    return ReportSection("training", "Training", {"trainings": found} if found else {})


def trainings(journal: Journal) -> list[Record]:
    """The harness's last ones, newest first. They belong to no one run."""
    begun = {event.run: event for event in journal.events("training")}
    found = [_training(journal, event) for event in list(begun.values())[-MOST_TRAININGS:]]
    found += [{"time": one.time, "demoted": one.data} for one in journal.events("demoted")]
    return sorted(found, key=lambda one: -one["time"])


def _training(journal: Journal, begun: Stored) -> Record:
    stages: dict[str, Record] = {}
    stopped = None
    for event in journal.events("staging", "stepped", "staged", "stopped", run=begun.run):
        data = event.data
        if event.kind == "stopped":
            stopped = data["stopped"] if event.id > begun.id else None
            continue
        stage = stages.setdefault(data["stage"], {"name": data["stage"], "result": None})
        if event.kind == "staged":
            stage["result"] = data["result"]
        elif "loss" in data:  # a step that is taken again after a resumption counts once
            stage.setdefault("steps", {})[data["step"]] = data
    for stage in stages.values():
        steps = list(stage.pop("steps", {}).values())
        # The proposer and the Reflector take turns, and their rewards are on scales of their own.
        roles = dict.fromkeys(step.get("role") for step in steps)
        curves = (_curve([one for one in steps if one.get("role") == role]) for role in roles)
        stage["curves"] = list(filter(None, curves))
    searches = {event.data["run"] for event in journal.events("searching", run=begun.run)}
    spent = sum((read_spend(journal, run) for run in (begun.run, *searches)), Spend())
    return {
        "id": begun.run,
        "time": begun.time,
        "command": begun.data["command"],
        "stopped": stopped,
        "cost": spent.cost,
        "rollouts": spent.rollouts,
        "stages": list(stages.values()),
    }


def _values(steps: Sequence[Mapping[str, Any]]) -> Iterator[tuple[int, float]]:
    for step in steps:
        given = step.get("rewards", [step["loss"]])
        if known := [one for one in given if one is not None and math.isfinite(one)]:
            yield step["step"], fmean(known)


def _curve(steps: Sequence[Mapping[str, Any]]) -> Record | None:
    """The loss, or the mean reward where there is one, on a plot 100 by 100."""
    if not (values := sorted(_values(steps))):
        return None
    size = math.ceil(len(values) / _MOST_POINTS)
    groups = (values[start : start + size] for start in range(0, len(values), size))
    means = [(group[-1][0], fmean(value for _, value in group)) for group in groups]
    low, high = (pick(value for _, value in means) for pick in (min, max))
    first, last = means[0][0], means[-1][0]
    line = (
        f"{100 * (step - first) / (last - first or 1):.1f},"
        f"{100 - 100 * (value - low) / (high - low) if high > low else 50:.1f}"
        for step, value in means
    )
    return {
        "measure": "Mean reward" if "rewards" in steps[0] else "Loss",
        "role": steps[0].get("role"),
        "line": " ".join(line),
        "low": low,
        "high": high,
        "first": values[0],
        "last": values[-1],
        "of": steps[-1]["of"],
    }
