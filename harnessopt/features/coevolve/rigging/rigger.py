"""The rigging side. Its tasks go through each step together, so that their calls batch."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from harnessopt.core.errors import CapReached
from harnessopt.core.nouns import Rollout, Rules, Task, as_text, digest
from harnessopt.features.coevolve.events import Made, RigAttempt, RiggedTask, RiggingDetails
from harnessopt.features.coevolve.rigging.case import Case, WrapperAttempt, WrapperDraft, Writer
from harnessopt.features.coevolve.rigging.distiller import Distiller
from harnessopt.features.coevolve.rigging.files import (
    entry_of,
    read_rigs,
    rig_files,
    riggable,
    seeded,
)
from harnessopt.features.coevolve.rigging.mined_writer import MinedWriter
from harnessopt.features.coevolve.rigging.model_writer import ModelWriter
from harnessopt.features.coevolve.rigging.validate import refusal, rehearse, sample, text_fault
from harnessopt.features.coevolve.settings import RigConfig
from harnessopt.features.coevolve.side import Partner, SearchInputs, Side, SideMove, Toolkit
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

    def prepare(self, toolkit: Toolkit, inputs: SearchInputs) -> None:
        inputs.proposers.append(Distiller(toolkit.writes))

    def partners(self, toolkit: Toolkit) -> tuple[Partner, Partner] | None:
        suites = toolkit.context.suites
        used = [w for task in self.tasks(toolkit.files, suites) for w in seeded(task.wrappers, 0)]
        if not (known := [w for w in used if isinstance(w, Rules) and w.name in _REWORDED]):
            return None
        familiar = max(known, key=known.count)
        unseen = replace(familiar, options={**familiar.options, **_REWORDED[familiar.name]})

        def under(rules: Rules, task: Task) -> Task:
            if not suites.each[task.suite].world:
                return task
            return task.variant("partner", wrappers=seeded([rules], int(digest(task.id)[:6], 16)))

        return partial(under, familiar), partial(under, unseen)

    def move(self, toolkit: Toolkit) -> SideMove:
        settings, cases = self._settings, list[Case]()
        try:
            state = CoevolutionState.read(toolkit.context.journal, toolkit.context.run.id)
            done = {rig.task for move in state.moves(self.name) for rig in move.rigs}
            room = toolkit.context.budget.left.rollouts / (settings.rollouts + 2 * settings.fresh)
            count = int(max(min(settings.tasks, room), 1))
            tasks = self._chosen or choose(toolkit, count, done, settings.tasks)
            cases += observe(toolkit, tasks, settings)
            for _ in range(settings.attempts):
                self._attempt(toolkit, [case for case in cases if not case.closed])
        except CapReached as cap:
            for case in cases:
                case.closed = case.closed or f"its share of the cap on {cap} ran out"
        return _move(cases)

    def _attempt(self, toolkit: Toolkit, cases: Sequence[Case]) -> None:
        """Write one more wrapper for each open case, and validate them together."""
        context = toolkit.context
        writers: list[Writer] = [ModelWriter(toolkit)] * toolkit.writes + [MinedWriter()]
        # A wave that the cap cut short would decide nothing.
        room = max(min(context.budget.left.rollouts / self._settings.fresh, len(cases)), 1)
        cases = cases[: int(room)]
        drafts = context.evaluator.executor.run(
            [partial(_write, toolkit, case, writers) for case in cases]
        )
        ready = [(c, d, _wrapped(c, d)) for c, d in zip(cases, drafts, strict=True) if d]
        tasks, draw = [task for *_, task in ready], f"{context.run.id}/{toolkit.round}"
        fresh = _sampled(toolkit, tasks, self._settings.fresh, draw)
        for (case, draft, _), rollouts in zip(ready, fresh, strict=True):
            case.attempts.append(WrapperAttempt(draft, rollouts, refusal(rollouts, case.band)))
            if case.accepted:
                case.closed = "accepted"


def choose(toolkit: Toolkit, count: int, done: set[str], usual: int) -> list[Task]:
    """Choose varied tasks to rig: three that the agent fails for each one that it passes."""
    open_to = riggable(toolkit.context.suites).keys() - done
    looked = max(_LOOKED_AT * usual, count) + len(done)
    seen = [one for one in toolkit.observed(looked) if one.task.id in open_to]
    failed, passed = ([r for r in seen if (r.score == 1) == side] for side in (False, True))
    chosen = most_varied(failed, situation, count - min(count // 4, len(passed)))
    chosen += most_varied(passed, situation, count - len(chosen))
    unseen = (task for task in toolkit.train if task.id in open_to)
    return [one.task for one in chosen] or list(unseen)[:count]


def observe(toolkit: Toolkit, tasks: Sequence[Task], settings: RigConfig) -> Iterator[Case]:
    """Sample each task unwrapped, and open a case on it."""
    context, draw = toolkit.context, f"sampled/{toolkit.context.run.settings.seed}"
    seen = _sampled(toolkit, tasks, settings.rollouts, draw)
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


def _sampled(toolkit: Toolkit, tasks: Sequence[Task], count: int, draw: str) -> list[list[Rollout]]:
    """Each task's episodes, as a writer may see them."""
    rows = sample(toolkit.sampler, toolkit.context.incumbent, tasks, count, draw)
    return [list(map(toolkit.context.leaks.shown, row)) for row in rows]


def _wrapped(case: Case, draft: WrapperDraft) -> Task:
    return case.task.variant(digest(draft.wrappers)[:6], wrappers=draft.wrappers)


def _write(toolkit: Toolkit, case: Case, writers: Sequence[Writer]) -> WrapperDraft | None:
    """The next draft that is worth its rollouts. A model's faulty one uses up an attempt."""
    context, tried = toolkit.context, [one.draft.wrappers for one in case.attempts]
    for writer, draft in ((one, draft) for one in writers for draft in one.drafts(case)):
        if case.closed:  # a model skipped the task
            return None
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
            case.attempts.append(WrapperAttempt(replace(draft, fault=fault), [], fault))
            return None
    case.closed = case.closed or "the writer had nothing more to try"
    return None


def trajectories(case: Case) -> list[Rollout]:
    """The episodes that proposers may learn from.

    Those of a refused wrapper count too if it only eased the way, since they are real ones.
    """
    useful = (
        one
        for one in case.attempts
        if not one.refusal
        or all(not isinstance(w, Rules) or w.name == "hint" for w in one.draft.wrappers)
    )
    episodes = chain(case.baseline, *(one.rollouts for one in useful))
    return [one for one in episodes if one.score is not None]


def _move(cases: Sequence[Case]) -> SideMove:
    """Write the accepted wrappers as rigs, and describe every case."""
    move, rigs = SideMove("", trajectories=[r for case in cases for r in trajectories(case)]), []
    for case in cases:
        rigs.append(rigged := _described(case))
        if kept := case.accepted:
            draft, task = kept.draft, case.task
            stem = re.sub(r"[^\w-]+", "-", f"{task.id[:40]}-{draft.kind}", flags=re.ASCII)
            name = f"{stem.strip('-')[:80]}-{digest(task.id, draft.wrappers)[:4]}"
            measured = {"passed_before": case.rate, "passed_after": kept.rate}
            # The search plays it with one seed, which must be one that gave the agent trouble.
            seed = next((n for n, one in enumerate(kept.rollouts) if one.score != 1), 0)
            files = rig_files(name, task, seeded(draft.wrappers, seed), rigged.weakness, measured)
            move.files |= files
            rigged.file = next(iter(files))
            code = (one.code for one in draft.wrappers if isinstance(one, Rules))
            text = " ".join([task.text, as_text(rigged.attempts[-1].wrappers), *code])
            move.made.append(Made(draft.kind, text))
    move.summary = f"Rig {len(move.made)} of {len(cases)} task(s)"
    move.details = RiggingDetails(rigs=rigs)
    return move


def _described(case: Case) -> RiggedTask:
    kept = case.accepted
    attempts = [
        RigAttempt(
            kind=one.draft.kind,
            wrappers=list(map(entry_of, one.draft.wrappers)),
            rate=one.rate,
            refusal=one.refusal or None,
        )
        for one in case.attempts
    ]
    return RiggedTask(
        task=case.task.id,
        before=case.rate,
        aim="easier" if case.too_hard else "harder",
        weakness=(kept and kept.draft.why) or case.weakness,
        attempts=attempts,
        accepted=bool(kept),
        after=kept.rate if kept else None,
        reason=case.closed or "no attempt was accepted",
    )
