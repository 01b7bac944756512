"""The frozen control: the same search from the same start, with every other side held still."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from statistics import fmean
from typing import Any

from harnessopt.coevolve.apart import apart
from harnessopt.coevolve.episodes import mean_steps, within_cap
from harnessopt.coevolve.rigging.rigger import choose, observe
from harnessopt.coevolve.rigging.skills import Distiller
from harnessopt.coevolve.rounds import learn_from, sampler_of
from harnessopt.coevolve.side import Turn
from harnessopt.coevolve.story import Story
from harnessopt.core import stats
from harnessopt.core.errors import CapReached
from harnessopt.core.nouns import Rollout, Split, digest
from harnessopt.evaluate.evaluator import Evaluator, mean_score
from harnessopt.harness.branch import message
from harnessopt.harness.snapshot import Harness
from harnessopt.propose.base import Proposer
from harnessopt.search import sealed
from harnessopt.search.context import Context
from harnessopt.search.judge import measure_noise
from harnessopt.search.loop import search
from harnessopt.suites.suite import Suites

_MORE_ROUNDS = 3  # times the run's own, which the control may go on to while its budget lasts


def frozen_search(
    turn: Turn, evaluator: Evaluator, proposers: Sequence[Proposer], story: Story
) -> tuple[Harness, str]:
    """Its last harness, and why it stopped. `evaluator` has the control's own budget.

    What rigging spent, it spends on sampling the tasks as they are. Otherwise the comparison would
    credit the wrappers with all that more episodes give.
    """
    audited, suites = turn.context, evaluator.suites
    unsealed = Suites(
        suites.each, [t for t in suites.tasks if t.split != "test"], suites.regression, []
    )
    evaluator, run = replace(evaluator, suites=unsealed, reuse=False), audited.run
    settings, edits = audited.config.rig, max(run.settings.get("edits", 0), 1)
    start, done, earlier = audited.harness(run.baseline), set[str](), list[Rollout]()
    proposers = [*proposers, *[Distiller(turn.writes)] * bool(story.moves("rigging"))]
    with apart(
        evaluator, audited.config, start, evaluator.budget.run, run.settings["seed"]
    ) as context:
        context.leaks, stopped = audited.leaks, "cap"
        with suppress(CapReached):
            measure_noise(context)
            for round_ in story.rounds:
                spent = round_.moves.get("rigging", {}).get("spent", {}).get("rollouts", 0)
                if count := int(spent // settings.rollouts):
                    own = Turn(
                        context, turn.files, round_.number, sampler_of(evaluator), turn.writes
                    )
                    tasks = choose(own, count, done, settings.tasks)
                    latest = [
                        one for case in observe(own, tasks, settings) for one in case.baseline
                    ]
                    learn_from(context, latest, earlier)
                    earlier, done = earlier + latest, done | {task.id for task in tasks}
                    context.stale = len(context.run.candidates)
                search(context, proposers, context.run.rounds + edits)
            stopped = search(context, proposers, _MORE_ROUNDS * edits * len(story.rounds))
        return context.incumbent, stopped


def keep(context: Context, harness: Harness) -> str:
    """Commit it under the run's refs, where `diff` and `compare` can find it."""
    repository, run = context.repository, context.run
    text = message(f"The frozen control of run {run.id}", "", [])
    commit = repository.commit(run.baseline, repository.store(harness, run.baseline), text)
    repository.git("update-ref", f"refs/harnessopt/{run.id}/control", commit)
    return commit


def _note_look(context: Context, control: Harness) -> None:
    """Once for each pair: to audit again reads the same rollouts, and is no new chance."""
    budget = context.budget
    key = digest(context.run.id, "compared", control.hash, context.incumbent.hash)
    if not budget.journal.find(key):
        sealed.note_look(budget, context.shuffled("test"))
        budget.journal.append(budget.run, "compared", {}, key)


def against(context: Context, control: Harness, equal_budget: bool) -> dict[str, Any]:
    """The control is `before` and the run's harness `after`.

    The test stays sealed while either search can still go on, lest it steer what happens next.
    """
    evaluator, run = context.evaluator, context.run
    opens = equal_budget and run.searched and not run.needs_test and context.suites.split("test")
    split: Split = "test" if opens else "validation"
    tasks = context.shuffled(split)
    arms = [context.arm(harness, "test") for harness in (control, context.incumbent)]
    if opens:
        _note_look(context, control)
    sealed.pairs_within_cap(evaluator, arms[0], arms[1], tasks)  # in turns, so a cap hits both
    both = [
        pair
        for pair in zip(*(within_cap(evaluator, arm, tasks) for arm in arms), strict=True)
        if all(pair)
    ]
    if not (effect := stats.effect_of([(mean_score(a), mean_score(b)) for a, b in both])):
        return {"measured": False, "reason": "no task was scored for both within the cap"}
    steps = [(mean_steps(a) or 0, mean_steps(b) or 0) for a, b in both]
    low, high = stats.difference_interval([after - before for before, after in steps])
    before, after = map(fmean, zip(*steps, strict=True))
    better = effect.low > 0 and equal_budget  # to beat a control that was cut short shows nothing
    return {
        "measured": True,
        "split": split,
        "frozen": effect.before,
        "coevolved": effect.after,
        "effect": asdict(effect),
        "steps": {"frozen": before, "coevolved": after, "low": low, "high": high},
        "verdict": "better" if better else "worse" if effect.high < 0 else "not shown",
    }
