"""The train failures that a run left, by cause, and the rows whose target looks wrong."""

from dataclasses import dataclass

from harnessopt.core.errors import HarnessoptError
from harnessopt.core.journal.events import Doubted
from harnessopt.core.journal.runs import Run
from harnessopt.engine.project import Project
from harnessopt.evaluate.evaluator import rollout_of
from harnessopt.propose.causes import doubtful_targets, group_failures
from harnessopt.suites.suite import load_suites
from harnessopt.views.report.masking import shareable
from harnessopt.views.report.reading import JournalSnapshot


@dataclass(frozen=True)
class Remaining:
    observed: int  # train tasks
    failed: int
    causes: list[tuple[str, list[str]]]  # each with its tasks' ids, the commonest first
    doubts: dict[str, str]  # why, by task
    unlanded: int  # tasks that pass only with edits that were not kept


def remaining(project: Project, journal: JournalSnapshot, run: Run) -> Remaining | None:
    try:
        suites = load_suites(project.config, project.root) if run.seen else None
    except HarnessoptError:  # history must open even if they are broken
        return None
    tasks = {task.id: task for task in suites.tasks if task.split != "test"} if suites else {}
    events = ((journal.get(seen.rollout), tasks.get(name)) for name, seen in run.seen.items())
    rollouts = [rollout_of(event, task) for event, task in events if event and task]
    groups = group_failures(rollouts)
    doubts = {one.task: one.why for one in doubtful_targets(rollouts)}
    doubts |= {one.event.task: one.event.why for one in journal.events(Doubted, run=run.id)}
    if not (groups or doubts):
        return None
    return Remaining(
        observed=len(rollouts),
        failed=sum(len(group.rollouts) for group in groups),
        causes=shareable([[g.title, [one.task.id for one in g.rollouts]] for g in groups]),
        doubts=shareable(doubts),
        unlanded=len({task for edit in run.line for task in edit.fixed}),
    )
