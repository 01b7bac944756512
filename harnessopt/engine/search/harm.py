"""What a gain may not cost: clear harm to a label or a slice, or a limit of `require`.

A *part* is the tasks of one label or one slice. Testing many parts would veto good edits by chance,
so the parts share one error rate, and only those that are large enough to show harm take a share.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from statistics import fmean
from typing import NamedTuple

from harnessopt.core import stats
from harnessopt.core.config import Config
from harnessopt.core.errors import CapReached
from harnessopt.core.metrics import MACROS, SCORE, Limit, shown
from harnessopt.core.nouns import Task, groups_of
from harnessopt.engine.search.aim import Aim, aim_of
from harnessopt.engine.search.objective import margin_of
from harnessopt.evaluate.metrics import Metrics, Row, Tally, both_sides, values
from harnessopt.suites.labels import NO_LABEL

FALSE_VETOES = 0.1  # the most often that chance shows harm in any part of a harmless edit
_TRADED = 0.2  # the F1 that one label may give up, where the objective itself weighs the labels
_GLANCE, _ALL_GLANCES = 6, 48  # tasks of one part, and of all, that are run to look for a loss
_SUSPECTS, _FOLLOWED = 3, 40  # the parts in which a loss is followed up, and for how many tasks
_FEW = 5
_ALARMING = 4  # times the p-value of clear harm, which is two more lost tasks away


@dataclass(frozen=True)
class Part:
    metric: str  # a label's recall, a slice's score, or the whole score
    tasks: list[Task]
    label: str | None = None

    @cached_property
    def least_p(self) -> float:
        """The p-value if every one of its groups were harmed."""
        return 0.5 ** len(groups_of(self.tasks))


class Harm(NamedTuple):
    why: str
    rows: Sequence[Row]  # of the tasks that it was done to


class Guard:
    """Finds harm among these tasks, and says which of them must be run to find it."""

    def __init__(
        self,
        metrics: Metrics,
        config: Config,
        objective: str,
        tasks: Sequence[Task],
        alpha: float = FALSE_VETOES,
    ) -> None:
        self._metrics, self._limits, self.tasks = metrics, config.require, tasks
        self._margin = margin_of(config)
        self._f1_margin = max(self._margin, _TRADED * (objective in MACROS))
        self._labels = Counter(filter(None, map(metrics.label, tasks)))
        parts = self._all_parts(aim_of(objective, metrics))
        # Tarone's correction: the fewest shares of `alpha` that leave one for each part that could
        # use it.
        shares = next(
            count
            for count in range(1, len(parts) + 2)
            if sum(part.least_p <= alpha / count for part in parts) <= count
        )
        self._level = alpha / shares
        self.parts = [part for part in parts if part.least_p <= self._level]

    def _all_parts(self, aim: Aim | None) -> list[Part]:
        """The largest first. A part with a floor of the user's answers to that alone."""
        members, labels = defaultdict[str, list[Task]](list), {}
        for task in self.tasks:
            own = list(self._metrics.slices(task))
            if label := self._metrics.label(task):
                own += [f"recall.{label}"] * (f"f1.{label}" not in self._limits)
                labels[f"recall.{label}"] = label
            for name in own + [SCORE] * bool(aim and aim.is_mean):
                members[name].append(task)
        parts = (Part(name, own, labels.get(name)) for name, own in members.items())
        free = (part for part in parts if part.metric not in self._limits)
        return sorted(free, key=lambda part: -len(part.tasks))

    def usual_tasks(self, measured: int) -> int:
        """About how many tasks the glances take at the least, once so many have been measured."""
        share = min(measured / max(len(self.tasks), 1), 1)
        short = sum(
            max(self._half_glance(part) - len(part.tasks) * share, 0) for part in self.parts
        )
        return int(min(short, _ALL_GLANCES))

    def _glance(self, part: Part) -> int:
        usual = min(max(_ALL_GLANCES // len(self.parts), 1), _GLANCE)
        return _FOLLOWED // 2 if part.metric == SCORE else usual

    def _half_glance(self, part: Part) -> int:
        return math.ceil(self._glance(part) / 2)

    def examine(
        self, known: Iterable[Row], measure: Callable[[Sequence[Task]], list[Row]]
    ) -> list[Row]:
        """The known rows, and as few more as it takes to see harm that they would miss.

        Each part gets a glance, and only those that look worse get more. At the cap, the rows
        so far must do, unless they hold a loss that is alarming and not yet clear.
        """
        rows = {row.task.id: row for row in known}

        def missing(tasks: Sequence[Task], wanted: int) -> list[Task]:
            """One task from each of enough groups, since a second would add no evidence."""
            groups = groups_of(tasks)
            unseen = [group[0] for group in groups if not any(t.id in rows for t in group)]
            return unseen[: max(wanted - (len(groups) - len(unseen)), 0)]

        def run(tasks: Iterable[Task]) -> None:
            if distinct := list({task.id: task for task in tasks}.values()):
                rows.update((row.task.id, row) for row in measure(distinct))

        def loss(part: Part) -> float:
            """In standard errors."""
            gains = stats.differences(_pairs(part, rows))
            return -sum(gains) / math.sqrt(sum(gain**2 for gain in gains) or 1)

        try:
            run(missing(self.tasks, _FEW * bool(self._labels)))
            if only := _only_answer(both_sides(rows.values())[1]):
                others = [t for t in self.tasks if self._metrics.label(t) not in (only, None)]
                run(missing(others, _GLANCE))
            most = len(rows) + _ALL_GLANCES
            halves = (missing(part.tasks, self._half_glance(part)) for part in self.parts)
            run(islice(chain(*halves), _ALL_GLANCES))
            # Where the edit has passed every task so far, half a glance is enough.
            failing = (one for one in self.parts if any(b != 1 for _, b in _pairs(one, rows)))
            rests = (missing(part.tasks, self._glance(part)) for part in failing)
            run(islice(chain(*rests), most - len(rows)))
            for part in sorted(self.parts, key=loss, reverse=True)[:_SUSPECTS]:
                while loss(part) >= 1 - stats.TIE and (more := missing(part.tasks, _FOLLOWED)):
                    run(more[:_GLANCE])
        except CapReached:
            losses = ([-g for g in stats.differences(_pairs(one, rows))] for one in self.parts)
            alarming = any(stats.p_value(one) <= _ALARMING * self._level for one in losses)
            if alarming and not self.harm(list(rows.values())):
                raise
        return list(rows.values())

    def harm(self, rows: Sequence[Row]) -> Harm | None:
        """What the second side clearly harms, if anything."""
        old, new = both_sides(rows)
        only = _only_answer(new)
        if only and only != _only_answer(old) and sum(t.label not in (only, None) for t in new) > 1:
            return Harm(f"it answers '{only}' to every task", rows)
        by_id = {row.task.id: row for row in rows}
        for part in self.parts:
            pairs = _pairs(part, by_id)
            # It cannot hide a loss by leaving the part unscored.
            losses = [-gain for gain in stats.differences(pairs) + stats.dropped_out(pairs)]
            if not losses or fmean(losses) <= self._margin or stats.p_value(losses) > self._level:
                continue
            # A label that was given to everything had perfect recall, and no use.
            label = part.label
            if not label or self._f1(label, old) - self._f1(label, new) > self._f1_margin:
                before = fmean(score for score, _ in pairs if score is not None)
                fall = f"from {before:.0%} to {before - fmean(losses):.0%}"
                own = [by_id[task.id] for task in part.tasks if task.id in by_id]
                return Harm(f"{part.metric} fell {fall}, on {len(losses)} tasks", own)
        return None

    def _f1(self, label: str, tallies: Sequence[Tally]) -> float:
        """The label's F1 over all the tasks, from a sample that may hold too many of its own."""
        own, others = (
            fmean(
                [t.given.get(label, 0) for t in tallies if t.label and (t.label == label) == same]
                or [0]
            )
            for same in (True, False)
        )
        size = self._labels[label]
        return 2 * own * size / (own * size + size + others * (self._labels.total() - size))


def _pairs(part: Part, rows: dict[str, Row]) -> list[stats.Pair]:
    def value(tally: Tally | None) -> float | None:
        return tally.ratios[part.metric].value if tally else None

    known = [task for task in part.tasks if task.id in rows]
    return stats.by_group(
        known, [(value(rows[t.id].before), value(rows[t.id].after)) for t in known]
    )


def _only_answer(tallies: Iterable[Tally]) -> str | None:
    """The label that every reply gives, if there is one."""
    given = {label for tally in tallies for label in tally.given}
    return given.pop() if len(given) == 1 and NO_LABEL not in given else None


def broken(limits: dict[str, Limit], rows: Sequence[Row]) -> Iterator[str]:
    """The limits that the second side breaks: it misses them, and by more than the first does."""
    before, after = map(values, both_sides(rows))
    for name, limit in limits.items():
        if name in after and limit.missed_by(after[name]) > stats.TIE + (
            limit.missed_by(before[name]) if name in before else 0
        ):
            yield missed(name, after[name], limit)


def missed(name: str, value: float, limit: Limit) -> str:
    return f"{name} is {shown(name, value)}, and must be {limit.worded(name)}"
