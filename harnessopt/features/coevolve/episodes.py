"""Playing tasks within the cap, and the figures of their rollouts."""

from collections.abc import Sequence
from contextlib import suppress
from statistics import fmean

from harnessopt.core import stats
from harnessopt.core.errors import CapReached, HarnessoptError
from harnessopt.core.journal.events import Played
from harnessopt.core.nouns import Rollout, Task, count_trace
from harnessopt.engine.search.context import Context
from harnessopt.evaluate.evaluator import Arm, Evaluator, mean_score
from harnessopt.features.coevolve.events import Figures


def within_cap(evaluator: Evaluator, arm: Arm, tasks: Sequence[Task]) -> list[list[Rollout]]:
    """Each task's scored trials: none where the cap did not pay for them."""
    with suppress(CapReached):
        evaluator.reduced(arm, tasks, lambda rollout: None)
    return [evaluator.recall(arm, task) for task in tasks]


def require_service(context: Context) -> None:
    """Raise in an outage, so that what it spoiled is not recorded, and is played on resuming."""
    last = context.journal.latest(Played, context.run.id)
    if not last or last.event.score is not None:
        return
    arm, tasks = Arm(context.incumbent, f"{context.run.id}/{last.id}"), context.shuffled("train")
    with suppress(CapReached):
        if error := context.evaluator.outage(arm, tasks[:2]):
            raise HarnessoptError(f"rollouts can no longer be scored: {error}")


def mean_steps(trials: Sequence[Rollout]) -> float | None:
    return fmean(count_trace(one.trace)["steps"] for one in trials) if trials else None


def measured(evaluator: Evaluator, arm: Arm, tasks: Sequence[Task]) -> Figures:
    """Play the tasks as far as the cap allows, and sum up their rollouts."""
    played = list(filter(None, within_cap(evaluator, arm, tasks)))
    scores = [mean_score(trials) or 0 for trials in played]
    rollouts = [one for trials in played for one in trials]
    counts = [count_trace(one.trace) for one in rollouts]
    return Figures(
        held_out=fmean(scores) if scores else None,
        interval=stats.mean_interval(scores, [one[0].task for one in played]) if scores else None,
        tasks=len(scores),
        steps=mean_steps(rollouts),
        invalid_actions=sum(count["invalid_actions"] for count in counts),
        verifier_failures=sum(count["verifier_failures"] for count in counts),
    )
