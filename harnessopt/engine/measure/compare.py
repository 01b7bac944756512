"""`compare`: two versions of the harness on the same tasks, and whether the second is worse."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean

from harnessopt.core import stats
from harnessopt.core.config import CONFIG_NAME, Caps, Config
from harnessopt.core.journal.event import Stored
from harnessopt.core.journal.events import Played
from harnessopt.core.journal.rollouts import note_evaluated
from harnessopt.core.metrics import WithMetrics
from harnessopt.core.nouns import Task, Verdict
from harnessopt.core.result import REGRESSION, CommandResult, Result
from harnessopt.core.secrets import redacted
from harnessopt.core.text import clip
from harnessopt.engine.history.revisions import resolve
from harnessopt.engine.measure.evaluate import open_tasks
from harnessopt.engine.project import Project, Watcher, measuring
from harnessopt.engine.results import SpendSummary, WithEffect
from harnessopt.engine.search import sealed
from harnessopt.engine.search.aim import Aim, aim_of
from harnessopt.engine.search.harm import Guard, broken
from harnessopt.engine.search.verdicts import regression_verdict
from harnessopt.evaluate.evaluator import Arm, Evaluator, mean_score
from harnessopt.evaluate.executor import Placement
from harnessopt.evaluate.metrics import Metrics, Row, compared, scored
from harnessopt.harness.repository import Repository
from harnessopt.harness.revisions import with_own_imports
from harnessopt.harness.snapshot import Harness
from harnessopt.suites.obstacles import obstacle_notes

_CAPPED = "the cap was reached first"
_CHARACTERS = 500


class TaskOutcome(Result):
    """One harness on one task: the means of its trials, and the text of the worst."""

    score: float
    cost: float
    trace: int
    output: str | None  # None for a test task, as is its `input`
    feedback: str | None


class ComparedTask(Result):
    id: str
    split: str  # or "regression"
    critical: bool
    change: str  # fixed, broken, same or unscored
    input: str | None
    before: TaskOutcome | None
    after: TaskOutcome | None
    error: str | None  # why a side has no outcome

    @property
    def pair(self) -> tuple[TaskOutcome, TaskOutcome] | None:
        """Both outcomes, if both sides were scored."""
        return (self.before, self.after) if self.before and self.after else None


class ChangedFile(Result):
    path: str
    component: str | None
    state: str  # new, changed or deleted
    size_change: int


class RolloutCosts(Result):
    """The mean dollars for a rollout."""

    before: float
    after: float


class CompareResult(CommandResult, SpendSummary, WithEffect, WithMetrics):
    optional = ("markdown", "junit", "metric")
    run: str
    a: str
    b: str | None  # None for the work tree
    verdict: str  # on B
    reason: str
    stage: str
    metric: str | None = None  # what the effect is of, if not the score
    reused_test: bool  # whether a gain faced a stricter threshold, for test tasks used before
    cannot_run: list[str]  # notes on tasks that were left out
    stopped: str | None  # "cap", if that came before the last task
    fixed: list[str]
    broken: list[str]
    rollout_cost: RolloutCosts | None
    changed: list[ChangedFile]
    results: list[ComparedTask]
    settings_differ: bool
    markdown: str | None = None  # the files that were written for CI
    junit: str | None = None

    @property
    def exit_status(self) -> int:
        return super().exit_status or (REGRESSION if self.verdict == "rejected" else 0)


def compare(
    directory: Path,
    a: str,
    b: str | None = None,
    *,
    split: str | None = None,
    concurrency: int | None = None,
    cache: bool = True,
    sandbox: str = "auto",
    caps: Caps | None = None,
    watch: Watcher | None = None,
    placement: Placement | None = None,
) -> CompareResult:
    """Measure revision `b`, or else the work tree, against revision `a`."""
    project = Project(directory, sandbox=sandbox)
    repository = project.require_repository()
    with project.journal() as journal:
        commits = [resolve(repository, journal, name) for name in ([a, b] if b else [a])]
    before = with_own_imports(repository, commits[0])
    after = with_own_imports(repository, commits[1]) if b else project.working_harness()
    tasks, guards = open_tasks(project, split, [before, after]), project.suites.regression
    scores = 2 * (len(tasks) + len(guards))
    with measuring.measurement(
        project, watch, caps, concurrency, scores, cache=cache, placement=placement
    ) as evaluator:
        table = _Table(evaluator, Arm(before), Arm(after))
        guarded = table.pairs(guards)
        pairs = table.pairs(tasks)
        threshold = sealed.note_look(evaluator.budget, tasks)
        evaluator.ungraded.require_few()
        rows = table.rows(tasks, guards)
        metrics, config = Metrics(project.suites, evaluator.models.get("agent")), project.config
        found = ([evaluator.recall(Arm(one), task) for one in (before, after)] for task in tasks)
        tallied = metrics.rows(tasks, found)
    effect = stats.effect_of(measured := stats.by_group(tasks, pairs))
    aim = aim_of(config.objective, metrics)
    aim = aim if aim and aim.effect(tallied) else None  # these tasks may not bear on it
    if aim:
        effect, measured = aim.effect(tallied), aim.pairs(tallied)
    vetoes = [
        # Under another objective, the score may fall. Critical tasks still answer to it.
        regression_verdict("the suites", tasks, pairs, 0 if aim else sealed.THRESHOLD),
        regression_verdict("the regression suites", guards, guarded, sealed.THRESHOLD),
        *(Verdict("rejected", "regression", why) for why in _harms(metrics, config, aim, tallied)),
    ]
    verdict = max(filter(None, vetoes), key=lambda one: one.outcome == "rejected", default=None)
    if not verdict:
        better = stats.p_of_gain(measured) <= threshold
        reason = "B is better than A" if better else "no difference beyond chance"
        verdict = Verdict("accepted" if better else "inconclusive", "gate", reason)
    result = CompareResult(
        run=evaluator.budget.run,
        a=a,
        b=b,
        verdict=verdict.outcome,
        reason=verdict.reason,
        stage=verdict.stage,
        effect=effect,
        metric=aim.name if aim else None,
        **dict(compared(tallied, config.require)),
        reused_test=threshold < sealed.THRESHOLD,
        **dict(SpendSummary.of(evaluator.budget)),
        cannot_run=list(obstacle_notes(project.suites.everything)),
        stopped="cap" if any(row.error == _CAPPED for row in rows) else None,
        fixed=[row.id for row in rows if row.change == "fixed"],
        broken=[row.id for row in rows if row.change == "broken"],
        rollout_cost=_rollout_costs(rows),
        changed=_changed_files(before, after),
        results=rows,
        settings_differ=_settings_differ(repository, commits),
    )
    result.error = _failure(result)
    return result


def _harms(metrics: Metrics, config: Config, aim: Aim | None, rows: list[Row]) -> Iterator[str]:
    """What B costs beside the score: in the objective, a limit, a label or a slice."""
    losses = [-gain for gain in stats.differences(aim.pairs(rows))] if aim else []
    if aim and stats.p_value(losses) <= sealed.THRESHOLD:
        yield f"worse by {aim.name}"
    yield from broken(config.require, rows)
    guard = Guard(metrics, config, config.objective, [row.task for row in rows], sealed.THRESHOLD)
    if harm := guard.harm(scored(rows)):
        yield harm.why


def _failure(result: CompareResult) -> str | None:
    """The command's error, if too few tasks were scored for a verdict."""
    unscored = [row.error for row in result.results if not row.pair]
    if not result.effect:
        return f"no task could be scored on both sides: {unscored[0]}"
    if result.stage == "unscored":
        amount = f"{len(unscored)} of {len(result.results)} tasks"
        return f"{amount} could not be scored on both sides: {unscored[0]}"
    return None


def _rollout_costs(rows: Sequence[ComparedTask]) -> RolloutCosts | None:
    if not (pairs := [row.pair for row in rows if row.pair]):
        return None
    before, after = (fmean(one.cost for one in side) for side in zip(*pairs, strict=True))
    return RolloutCosts(before=before, after=after)


def _changed_files(old: Harness, new: Harness) -> list[ChangedFile]:
    def changed(path: str) -> ChangedFile:
        was, now = old.files.get(path), new.files.get(path)
        return ChangedFile(
            path=path,
            component=new.layout.component_of(path),
            state="changed" if was and now else "new" if now else "deleted",
            size_change=len(now.data if now else b"") - len(was.data if was else b""),
        )

    return list(map(changed, new.changed_from(old)))


def _settings_differ(repository: Repository, commits: Sequence[str]) -> bool:
    """Whether either side has other settings than the work tree's, with which both are run."""
    changed = ("diff", "--name-only", "--diff-filter=M")
    return any(repository.text(*changed, commit, "--", CONFIG_NAME) for commit in commits)


class _Table:
    """Each task on both sides. Make it before the rollouts: a failed one is not in the cache."""

    def __init__(self, evaluator: Evaluator, before: Arm, after: Arm) -> None:
        self._evaluator = evaluator
        self._arms = {"A": before, "B": after}
        self._traces: dict[str, list[int]] = {"A": [], "B": []}
        self._errors: dict[str, str] = {}  # by task
        evaluator.journal.listeners.append(self._note)

    def _note(self, stored: Stored) -> None:
        if isinstance(played := stored.event, Played) and played.error:
            self._errors[played.task] = played.error
            for side, arm in self._arms.items():
                self._traces[side] += [stored.id] * (arm.harness.hash == played.harness)

    def pairs(self, tasks: Sequence[Task]) -> list[stats.Pair]:
        """Play both sides. A task past the cap is unscored."""
        paid, pairs = sealed.pairs_within_cap(
            self._evaluator, self._arms["A"], self._arms["B"], tasks
        )
        found = {task.id: pair for task, pair in zip(paid, pairs, strict=True)}
        return [found.get(task.id, (None, None)) for task in tasks]

    def rows(self, tasks: Sequence[Task], guards: Sequence[Task]) -> list[ComparedTask]:
        """The rows, whose rollouts are listed in the journal for `show` and `export`."""
        rows = [self._row(task, task.split) for task in tasks]
        rows += [self._row(task, "regression") for task in guards]
        note_evaluated(self._evaluator.journal, self._evaluator.budget.run, self._traces)
        return rows

    def _row(self, task: Task, split: str) -> ComparedTask:
        before, after = (self._outcome(side, task) for side in self._arms)
        change, error = "unscored", None
        if before and after:
            gain = after.score - before.score
            change = "fixed" if gain > stats.TIE else "broken" if gain < -stats.TIE else "same"
        else:
            error = _masked(self._errors.get(task.id, _CAPPED))
        return ComparedTask(
            id=task.id,
            split=split,
            critical=task.critical,
            change=change,
            input=_unless_sealed(task, task.text),
            before=before,
            after=after,
            error=error,
        )

    def _outcome(self, side: str, task: Task) -> TaskOutcome | None:
        trials = self._evaluator.recall(self._arms[side], task)
        self._traces[side] += [one.id for one in trials]
        if not trials:
            return None
        worst = min(trials, key=lambda one: one.score or 0)
        return TaskOutcome(
            score=mean_score(trials) or 0,
            cost=fmean(one.cost for one in trials),
            trace=worst.id,
            output=_unless_sealed(task, worst.output),
            feedback=_unless_sealed(task, worst.feedback),
        )


def _unless_sealed(task: Task, text: str) -> str | None:
    """The text, masked. A test task's is left out, since a comparison is posted for all to read."""
    return None if task.split == "test" else _masked(text)


def _masked(text: str) -> str:
    return clip(redacted(text), _CHARACTERS)
