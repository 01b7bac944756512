"""A round's race on train tasks, and the verdicts of those that do not reach the gate."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, zip_longest

from harnessopt.core import stats
from harnessopt.core.nouns import Rollout, Task, Verdict
from harnessopt.evaluate.evaluator import Arm, Evaluator
from harnessopt.evaluate.sparing import spare
from harnessopt.journal.runs import WAITING, Candidate
from harnessopt.search.context import Context
from harnessopt.search.leaks import unquoted
from harnessopt.search.observe import observe
from harnessopt.search.race import RUNGS, Standing, estimate, race

Results = list[tuple[Rollout, Rollout]]  # the incumbent's and a candidate's, by task
_TRIFLE = 0.02  # a saving that is not worth the gate, however sure


@dataclass
class Screened:
    verdicts: dict[str, Verdict] = field(default_factory=dict)  # of all but the finalist
    train: dict[str, dict[str, object]] = field(default_factory=dict)  # as in `Candidate.train`


def screen(context: Context, queue: Sequence[Candidate]) -> Screened:
    context.record("phase", phase="screen")
    if context.probe:
        track = _Track(context, context.probe, queue)
        screened = track.run()
        if track.scores_vary:
            return screened
        context.note("The probe model scores the same on every task, so the agent's model screens.")
    return _Track(context, context.evaluator, queue).run()


class _Track:
    def __init__(self, context: Context, evaluator: Evaluator, queue: Sequence[Candidate]) -> None:
        self._context, self._evaluator = context, evaluator
        self._queue = {one.id: one for one in queue}
        self._seen = {rollout.task.id: rollout.score for rollout in observe(context)}
        self._tasks = {one.id: self._tasks_for(one) for one in queue}
        self._results: dict[str, Results] = {}

    @property
    def scores_vary(self) -> bool:
        pairs = (pair for results in self._results.values() for pair in _scored(results))
        return len({one.score for pair in pairs for one in pair}) > 1

    def run(self) -> Screened:
        finalist, standings = race(list(self._queue), self._measure)
        screened = Screened()
        for name in self._queue:
            if standing := standings.get(name):
                screened.train[name] = {
                    "gain": standing.gain,
                    "tasks": len(self._results[name]),
                    "changes": self._changes(self._results[name]),
                }
            if name != finalist:
                screened.verdicts[name] = self._verdict(name, standing, finalist)
        return screened

    def _tasks_for(self, candidate: Candidate) -> list[Task]:
        """Two known failures to each known success. A task that it quotes would show nothing."""
        context, seen = self._context, self._seen
        fair = unquoted(context.fair_train(context.incumbent), context.harness(candidate.commit))
        if context.objective:
            return fair[: RUNGS[-1]]
        failed = [task for task in fair if seen.get(task.id, 1) != 1]
        failed.sort(key=lambda task: task.id not in candidate.predicted)
        passed = [task for task in fair if seen.get(task.id) == 1]
        unseen = [task for task in fair if task.id not in seen]
        mixed = chain.from_iterable(zip_longest(failed[::2], failed[1::2], passed))
        order = [*filter(None, mixed), *unseen] if failed else [*unseen, *passed]
        return order[: RUNGS[-1]]

    def _measure(self, names: Sequence[str], size: int) -> dict[str, Standing]:
        heats: dict[tuple[str, ...], list[str]] = {}  # those with the same tasks run side by side
        for name in names:
            heats.setdefault(tuple(task.id for task in self._tasks[name][:size]), []).append(name)
        standings = {}
        for heat in heats.values():
            below = {name: self._unkept_below(self._queue[name]) for name in heat}
            results = self._run({*heat}.union(*below.values()), self._tasks[heat[0]][:size])
            for name in heat:
                self._results[name] = results[name]
                floor = max([0, *(self._standing(results[one]).gain for one in below[name])])
                standings[name] = replace(self._standing(results[name]), floor=floor)
        return standings

    def _unkept_below(self, candidate: Candidate) -> list[str]:
        run = self._context.run
        return [name for name in candidate.builds_on if run.candidate(name).base == candidate.base]

    def _run(self, names: Iterable[str], tasks: Sequence[Task]) -> dict[str, Results]:
        context, before = self._context, Arm(self._context.incumbent)
        arms = {n: Arm(context.harness(context.run.candidate(n).commit)) for n in sorted(names)}
        for after in arms.values() if context.search.skip_unaffected else ():
            spare(self._evaluator, before, after, tasks, 1, bool(context.run.deterministic))
        rows = self._evaluator.rollouts([before, *arms.values()], tasks, trials=1)
        return {name: [(row[0][0], row[n][0]) for row in rows] for n, name in enumerate(arms, 1)}

    def _standing(self, results: Results) -> Standing:
        pairs, scored = [(a.score, b.score) for a, b in results], _scored(results)
        lost = stats.too_many_unscored(pairs) and (
            len(scored) < len(pairs) / 2 or sum(stats.differences(pairs)) <= 0
        )
        gains: dict[bool, list[float]] = {True: [], False: []}
        failed = {name: score != 1 for name, score in self._seen.items()}
        for (before, _), gain in zip(scored, stats.differences(pairs), strict=True):
            gains[failed.setdefault(before.task.id, before.score != 1)].append(gain)
        failing = sum(failed.values()) / max(len(failed), 1)
        score = Standing(*estimate(gains[True], gains[False], failing), out=lost)
        if not (objective := self._context.objective):
            return replace(score, blind=not gains[True])
        saving, error = estimate([], objective.savings(scored), 0)
        return Standing(saving, max(error, _TRIFLE), out=not score.leads_by(-1))

    def _changes(self, results: Results) -> dict[str, float]:
        scored, objective = _scored(results), self._context.objective
        gains = objective.savings(scored) if objective else _gains(scored)
        named = zip((before.task.id for before, _ in scored), gains, strict=True)
        return {name: gain for name, gain in named if abs(gain) > stats.TIE}

    def _verdict(self, name: str, standing: Standing | None, finalist: str | None) -> Verdict:
        if standing is None:
            return Verdict("inconclusive", WAITING, f"not tried, since {finalist} led clearly")
        results = self._results[name]
        gains = _gains(_scored(results))
        if standing.out and stats.too_many_unscored([(a.score, b.score) for a, b in results]):
            error = next(one.error for pair in results for one in pair if one.error)
            lost = f"{len(results) - len(gains)} of {len(results)} train tasks"
            return Verdict("inconclusive", "unscored", f"{lost} could not be scored: {error}")
        better, worse = sum(gain > 0 for gain in gains), sum(gain < 0 for gain in gains)
        said = f"fixed {better} and broke {worse} of {len(gains)} train tasks"
        if objective := self._context.objective:
            said = f"{objective.change(-standing.gain)}, and {said}"
        said += " on the probe model" * (self._evaluator is not self._context.evaluator)
        unfinished = len(results) <= RUNGS[0] and standing.leads_by(0)
        if finalist and (standing.promising or unfinished):
            return Verdict("inconclusive", WAITING, f"{said}; {finalist} led")
        if standing.floor and standing.gain > stats.TIE:
            said += ", which adds nothing to " + " or ".join(self._queue[name].builds_on)
        return Verdict("rejected", "screen", said)


def _scored(results: Results) -> Results:
    return [(a, b) for a, b in results if a.score is not None and b.score is not None]


def _gains(results: Results) -> list[float]:
    return stats.differences([(a.score, b.score) for a, b in results])
