"""Two parts of an audit: cross-play of past harnesses and tasks, and ablation."""

from collections.abc import Sequence
from statistics import fmean

from harnessopt.core import stats
from harnessopt.core.errors import InputError
from harnessopt.core.nouns import Task
from harnessopt.engine.search.context import Context
from harnessopt.engine.search.leaks import unquoted
from harnessopt.evaluate.evaluator import mean_score
from harnessopt.features.coevolve.episodes import within_cap
from harnessopt.features.coevolve.events import ComponentEffect, CrossPlay
from harnessopt.features.coevolve.folder import SIDES_LAYOUT
from harnessopt.features.coevolve.side import Side
from harnessopt.features.coevolve.state import CoevolutionState
from harnessopt.harness.repository import Repository
from harnessopt.harness.snapshot import Harness

_CELL = 20  # tasks, at most


def _scores(context: Context, harness: Harness, tasks: Sequence[Task]) -> list[float | None]:
    arm = context.arm(harness, "incumbent")
    return list(map(mean_score, within_cap(context.evaluator, arm, tasks)))


def _versions(context: Context, state: CoevolutionState) -> dict[str, str]:
    """The commit of each harness that was in force, by its name."""
    run, named = context.run, {context.run.baseline: "start"}
    for report in state.reports:
        named.setdefault(report.harness, f"round {report.round}")
    for one in () if state.rounds else run.candidates:
        named |= {one.commit: one.id} if one.landed else {}
    named.setdefault(run.incumbent, "last")
    return {name: commit for commit, name in named.items()}


def _opponents(
    context: Context, sides: Sequence[Side], state: CoevolutionState
) -> dict[str, list[Task]]:
    """The tasks that each side brought in each round."""
    repository, known = Repository(context.repository.root, SIDES_LAYOUT), set[str]()
    found: dict[str, list[Task]] = {}
    for report in state.reports_from_start:
        files = repository.harness(report.sides)
        for side in sides:
            try:
                new = [t for t in side.tasks(files, context.suites) if t.id not in known]
            except InputError:  # the suite has changed under them
                continue
            known.update(task.id for task in new)
            found |= {f"{side.name} {report.round}": new} if new else {}
    return found


def cross_play(
    context: Context, sides: Sequence[Side], state: CoevolutionState, untouched: Sequence[Task]
) -> CrossPlay:
    """Play each of the run's harnesses on the tasks that each side made in each round."""
    versions = _versions(context, state)
    opponents = {"untouched": list(untouched), **_opponents(context, sides, state)}
    size = int(max(min(context.budget.left.rollouts / len(versions) / len(opponents), _CELL), 1))
    played = {
        name: [
            _scores(context, context.harness(commit), tasks[:size]) for tasks in opponents.values()
        ]
        for name, commit in versions.items()
    }
    final, forgotten = context.incumbent, []
    for column, opponent in enumerate(opponents):
        *earlier, last = (row[column] for row in played.values())
        losses = (stats.differences(list(zip(last, one, strict=True))) for one in earlier)
        if any(stats.p_value(loss) <= 0.05 for loss in losses):
            forgotten.append(opponent)
    cells = [[[s for s in cell if s is not None] for cell in row] for row in played.values()]
    return CrossPlay(
        harnesses=list(versions),
        commits=list(versions.values()),
        opponents=list(opponents),
        scores=[[fmean(cell) if cell else None for cell in row] for row in cells],
        tasks=[list(map(len, row)) for row in cells],
        quoted=[len(t[:size]) - len(unquoted(t[:size], final)) for t in opponents.values()],
        forgotten=forgotten,
    )


def ablation(context: Context, tasks: Sequence[Task]) -> list[ComponentEffect]:
    """Put each changed component back alone, to measure what its change adds."""
    start, final = context.harness(context.run.baseline), context.incumbent
    rows = []
    changed, layout = final.changed_from(start), final.layout
    components = layout.components_of(changed)
    tasks = tasks[: int(min(context.budget.left.rollouts / (len(components) + 1), len(tasks)))]
    for component in components:
        paths = {path for path in changed if layout.component_of(path) == component}
        files = {path: file for path, file in final.files.items() if path not in paths}
        without = final.with_files(files | {p: start.files[p] for p in paths & start.files.keys()})
        try:
            sides = [_scores(context, harness, tasks) for harness in (without, final)]
        except InputError as error:
            needed = f"it is needed: {error}"
            rows.append(ComponentEffect(component=component, effect=None, reason=needed))
            continue
        pairs = [(None, None) if None in pair else pair for pair in zip(*sides, strict=True)]
        effect = stats.effect_of(stats.by_group(tasks, pairs))
        reason = None if effect else "no validation task was scored within the cap"
        rows.append(ComponentEffect(component=component, effect=effect, reason=reason))
    return rows
