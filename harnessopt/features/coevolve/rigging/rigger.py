"""The rigging side. Its tasks go through each step together, so that their calls batch."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from harnessopt.core.errors import CapReached
from harnessopt.core.nouns import Rollout, Rules, Task, as_text, digest
from harnessopt.features.coevolve.rigging.case import Attempt, Case, Draft, Writer
from harnessopt.features.coevolve.rigging.files import (
    entry_of,
    read_rigs,
    rig_files,
    riggable,
    seeded,
)
from harnessopt.features.coevolve.rigging.mined import MinedWriter
from harnessopt.features.coevolve.rigging.skills import Distiller
from harnessopt.features.coevolve.rigging.validate import refusal, rehearse, sample, text_fault
from harnessopt.features.coevolve.rigging.written import ModelWriter
from harnessopt.features.coevolve.settings import RigConfig
from harnessopt.features.coevolve.side import Move, Partner, Side, Stage, Turn
from harnessopt.features.coevolve.similarity import most_varied
from harnessopt.features.coevolve.state import CoevolutionState
from harnessopt.harness.snapshot import Harness
from harnessopt.propose.procedures import situation
from harnessopt.runtimes.external import ExternalRuntime
from harnessopt.suites.suite import Suites

_LOOKED_AT = 4  # train tasks for each one that is rigged
# The same trouble in words that no writer uses.
_REWORDED: dict[str, dict[str, Any]] = {
    "flaky_tool": {"message": "Temporarily unavailable."},
    "noisy_observation": {"lines": ["Outside, a bus goes by.", "The light flickers."]},
    "banned_shortcut": {"message": "This way is closed today."},
}


class Rigging(Side):
    name = "rigging"

    def __init__(self, settings: RigConfig, chosen: Sequence[Task] = ()) -> None:
        self._settings, self._chosen = settings, chosen

    def tasks(self, files: Harness, suites: Suites) -> list[Task]:
        return [task for rig in read_rigs(files, suites) for task in rig.tasks]

    def prepare(self, turn: Turn, stage: Stage, awake: bool) -> None:
        stage.proposers.append(Distiller(turn.writes))

    def partners(self, turn: Turn) -> tuple[Partner, Partner] | None:
        suites = turn.context.suites
        used = [w for task in self.tasks(turn.files, suites) for w in seeded(task.wrappers, 0)]
        if not (known := [w for w in used if isinstance(w, Rules) and w.name in _REWORDED]):
            return None
        familiar = max(known, key=known.count)
        unseen = replace(familiar, options={**familiar.options, **_REWORDED[familiar.name]})

        def under(rules: Rules, task: Task) -> Task:
            if not suites.each[task.suite].world:
                return task
            return task.variant("partner", wrappers=seeded([rules], int(digest(task.id)[:6], 16)))

        return partial(under, familiar), partial(under, unseen)

    def move(self, turn: Turn) -> Move:
        settings, cases = self._settings, list[Case]()
        try:
            moves = CoevolutionState.read(turn.context.journal, turn.context.run.id).moves(
                self.name
            )
            done = {rig["task"] for move in moves for rig in move["details"].get("rigs", ())}
            room = turn.context.budget.left.rollouts / (settings.rollouts + 2 * settings.fresh)
            count = int(max(min(settings.tasks, room), 1))
            tasks = self._chosen or choose(turn, count, done, settings.tasks)
            cases += observe(turn, tasks, settings)
            for _ in range(settings.attempts):
                self._attempt(turn, [case for case in cases if not case.closed])
        except CapReached as cap:
            for case in cases:
                case.closed = case.closed or f"its share of the cap on {cap} ran out"
        return _move(cases)

    def _attempt(self, turn: Turn, cases: Sequence[Case]) -> None:
        context, ready = turn.context, list[tuple[Case, Draft, Task]]()
        writers: list[Writer] = [ModelWriter(turn)] * turn.writes + [MinedWriter()]
        for case in cases:
            if ready and (len(ready) + 1) * self._settings.fresh > context.budget.left.rollouts:
                break  # a wave that the cap cut short would decide nothing
            if draft := _write(turn, case, writers):
                ready.append((case, draft, _wrapped(case, draft)))
        tasks, draw = [task for *_, task in ready], f"{context.run.id}/{turn.number}"
        fresh = sample(turn.sampler, context.incumbent, tasks, self._settings.fresh, draw)
        for (case, draft, _), rollouts in zip(ready, fresh, strict=True):
            case.attempts.append(Attempt(draft, rollouts, refusal(rollouts, case.band)))
            if case.accepted:
                case.closed = "accepted"


def choose(turn: Turn, count: int, done: set[str], usual: int) -> list[Task]:
    """Unlike tasks that have an environment: three that the agent fails to one that it passes."""
    open_to = riggable(turn.context.suites).keys() - done
    looked = max(_LOOKED_AT * usual, count) + len(done)
    seen = [one for one in turn.observed(looked) if one.task.id in open_to]
    failed, passed = ([r for r in seen if (r.score == 1) == side] for side in (False, True))
    chosen = most_varied(failed, situation, count - min(count // 4, len(passed)))
    chosen += most_varied(passed, situation, count - len(chosen))
    unseen = (task for task in turn.train if task.id in open_to)
    return [one.task for one in chosen] or list(unseen)[:count]


def observe(turn: Turn, tasks: Sequence[Task], settings: RigConfig) -> Iterator[Case]:
    context, draw = turn.context, f"sampled/{turn.context.run.settings.seed}"
    seen = sample(turn.sampler, context.incumbent, tasks, settings.rollouts, draw)
    for task, rollouts in zip(tasks, seen, strict=True):
        case = Case(task, [one for one in rollouts if one.score is not None], settings.band)
        case.setup_only = isinstance(context.evaluator.runtime, ExternalRuntime)
        if len(case.baseline) < len(rollouts):
            case.closed = f"it could not be observed: {refusal(rollouts, case.band)}"
        elif not refusal(rollouts, case.band):
            case.closed = "it is inside the band already"
        else:
            case.tools, case.closed = rehearse(context.evaluator, context.incumbent, task)
        yield case


def _wrapped(case: Case, draft: Draft) -> Task:
    return case.task.variant(digest(draft.wrappers)[:6], wrappers=draft.wrappers)


def _write(turn: Turn, case: Case, writers: Sequence[Writer]) -> Draft | None:
    """The next draft that is worth its rollouts. A model's faulty one uses up an attempt."""
    context, tried = turn.context, [one.draft.wrappers for one in case.attempts]
    for writer, draft in ((one, draft) for one in writers for draft in one.drafts(case)):
        if draft.wrappers in tried and not draft.fault:
            continue
        task = _wrapped(case, draft)
        fault = (
            draft.fault
            or text_fault(task, context.leaks)
            or rehearse(context.evaluator, context.incumbent, task)[1]
        )
        if not fault:
            return draft
        if isinstance(writer, ModelWriter):
            case.attempts.append(Attempt(replace(draft, fault=fault), [], fault))
            return None
    case.closed = "the writer had nothing more to try"
    return None


def trajectories(case: Case) -> list[Rollout]:
    """A refused wrapper's episodes count too if it only eased the way: they are real ones."""
    useful = (
        one
        for one in case.attempts
        if not one.refusal
        or all(not isinstance(w, Rules) or w.name == "hint" for w in one.draft.wrappers)
    )
    episodes = chain(case.baseline, *(one.rollouts for one in useful))
    return [one for one in episodes if one.score is not None]


def _move(cases: Sequence[Case]) -> Move:
    move, rigs = Move("", trajectories=[r for case in cases for r in trajectories(case)]), []
    for case in cases:
        rigs.append(_described(case))
        if kept := case.accepted:
            draft, task = kept.draft, case.task
            stem = re.sub(r"[^\w-]+", "-", f"{task.id[:40]}-{draft.kind}", flags=re.ASCII)
            name = f"{stem.strip('-')[:80]}-{digest(task.id, draft.wrappers)[:4]}"
            measured = {"passed_before": case.rate, "passed_after": kept.rate}
            # The search plays it with one seed, which must be one that gave the agent trouble.
            seed = next((n for n, one in enumerate(kept.rollouts) if one.score != 1), 0)
            files = rig_files(
                name, task, seeded(draft.wrappers, seed), rigs[-1]["weakness"], measured
            )
            move.files |= files
            rigs[-1]["file"] = next(iter(files))
            code = (one.code for one in draft.wrappers if isinstance(one, Rules))
            text = " ".join([task.text, as_text(rigs[-1]["attempts"][-1]["wrappers"]), *code])
            move.made.append((draft.kind, text))
    move.summary = f"Rig {len(move.made)} of {len(cases)} task(s)"
    move.details["rigs"] = rigs
    return move


def _described(case: Case) -> dict[str, Any]:
    kept = case.accepted
    attempts = [
        {"kind": one.draft.kind, "wrappers": list(map(entry_of, one.draft.wrappers))}
        | {"rate": one.rate, "refusal": one.refusal or None}
        for one in case.attempts
    ]
    return {
        "task": case.task.id,
        "before": case.rate,
        "aim": "easier" if case.too_hard else "harder",
        "weakness": (kept and kept.draft.why) or case.weakness,
        "attempts": attempts,
        "accepted": bool(kept),
        "after": kept and kept.rate,
        "reason": case.closed or "no attempt was accepted",
        "file": None,
    }
