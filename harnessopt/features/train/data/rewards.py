"""What an edit earns: its gain where it took part, less what it breaks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from harnessopt.core import stats
from harnessopt.core.nouns import Rollout, Task
from harnessopt.engine.search.context import Context
from harnessopt.evaluate.evaluator import Arm
from harnessopt.evaluate.reuse import spare
from harnessopt.harness.snapshot import Harness
from harnessopt.propose.edit_usage import hunks, where_used

UNUSABLE = -0.5  # a malformed reply, or an edit that the checks or a regression suite refuse
FORESIGHT = 0.1  # the Reflector's, for a right prediction; without it GRPO would unlearn them
Pairs = list[tuple[Rollout, Rollout]]


@dataclass(frozen=True)
class EditReward:
    pairs: Pairs  # those that both sides scored
    gain: float
    reward: float

    @property
    def events(self) -> list[int]:
        return [one.id for pair in self.pairs for one in pair]


def scored(before: Harness, after: Harness, pairs: Pairs) -> EditReward:
    """The reward of an edit, from pairs of rollouts without and with it.

    A loss always counts. With one suite it is in the gain already, and is not taken twice.
    """
    changes, by_suite = hunks(before, after), defaultdict[int, list[float]](list)
    for old, new in pairs:
        gain = (new.score or 0) - (old.score or 0)
        earned = gain <= 0 or where_used(changes, after, old, new)
        by_suite[new.task.suite].append(gain if earned else 0)
    means = [fmean(gains) for gains in by_suite.values()]
    lost = -sum(min(mean, 0) for mean in means) * (len(means) > 1)
    return EditReward(pairs, fmean(means), fmean(means) - lost)


def measure(
    context: Context, before: Harness, afters: Sequence[Harness], most: int
) -> list[EditReward | None]:
    """Measure edits on the same train tasks, which none quotes: at `most` so many of each suite.

    An edit has None if too few were scored.
    """
    fair = [{task.id for task in context.fair_train(one)} for one in (before, *afters)]
    common = _from_each_suite(context.train, set.intersection(*fair), most)
    results = []
    for after, own in zip(afters, fair[1:], strict=True):
        # Only on a tiny suite can the siblings quote every task between them.
        tasks = common or _from_each_suite(context.train, own & fair[0], most)
        spare(context.evaluator, Arm(before), Arm(after), tasks, 1, deterministic=False)
        rows = context.evaluator.rollouts([Arm(before), Arm(after)], tasks, trials=1)
        shown = context.leaks.shown
        pairs = [(shown(a), shown(b)) for (a,), (b,) in rows if None not in (a.score, b.score)]
        lost = not pairs or stats.too_many_unscored([(a.score, b.score) for (a,), (b,) in rows])
        results.append(None if lost else scored(before, after, pairs))
    return results


def _from_each_suite(tasks: Sequence[Task], allowed: set[str], most: int) -> list[Task]:
    by_suite = defaultdict[int, list[Task]](list)
    for task in tasks:
        if task.id in allowed:
            by_suite[task.suite].append(task)
    return [task for listed in by_suite.values() for task in listed[:most]]
