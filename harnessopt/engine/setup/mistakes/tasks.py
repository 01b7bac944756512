"""Tasks that repeat or contradict each other, and suites too small to show a gain."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from harnessopt.core.config import Config
from harnessopt.core.journal.run_events import RunPlan
from harnessopt.core.nouns import as_text, digest
from harnessopt.core.result import Result
from harnessopt.core.text import canonical, one_line
from harnessopt.engine.search.gate import MAX_TASKS, gain_found_by_gate
from harnessopt.suites.suite import Suites

_MOST_LISTED = 100
_AIM = 0.10  # the gain that a suite had best be able to show
_TOO_COARSE = 0.35  # a suite that can show only larger gains gets a warning
_VALIDATION_SHARE = 0.3


class RepeatedInput(Result):
    """Tasks that share an input."""

    ids: list[str]
    input: str
    targets: list[str]


def repeats(suites: Suites) -> tuple[list[RepeatedInput], list[RepeatedInput]]:
    """The duplicates, whose tasks have one target, and the conflicts, whose tasks have several."""
    groups = defaultdict(list)
    for task in suites.tasks:
        groups[task.suite, canonical(task.text)].append(task)
    duplicates, conflicts = list[RepeatedInput](), list[RepeatedInput]()
    for tasks in (group for group in groups.values() if len(group) > 1):
        targets = {digest(task.target): one_line(as_text(task.target), 60) for task in tasks}
        if len(targets) == 1 and len({digest(task.metadata) for task in tasks}) > 1:
            continue  # other fields, such as an environment's, set them apart
        ids, given = [task.id for task in tasks], one_line(tasks[0].text, 80)
        repeated = RepeatedInput(ids=ids, input=given, targets=list(targets.values()))
        (conflicts if len(targets) > 1 else duplicates).append(repeated)
    return duplicates[:_MOST_LISTED], conflicts[:_MOST_LISTED]


def size_advice(config: Config, plan: RunPlan, on_folds: Sequence[str]) -> Iterator[str]:
    """How many tasks would do, if the gate can see only large gains. `on_folds` comes last."""
    gain = plan.smallest_gain["validation"]
    if gain is not None and gain <= _TOO_COARSE:
        return
    shows = ((n, gain_found_by_gate(n, config.alpha, config.trials)) for n in range(MAX_TASKS))
    needed = next((n for n, least in shows if least and least <= _AIM), MAX_TASKS)
    needed = round(needed, -1) or needed
    seen = "no gain" if gain is None else f"only gains of about {gain * 100:.0f} points or more"
    yield (
        f"The suite is small: the gate can see {seen}. To keep four in five gains of "
        f"{_AIM * 100:.0f} points it needs about {needed} validation tasks, or "
        f"{round(needed / _VALIDATION_SHARE, -1):.0f} in all. docs/suites.md shows how to "
        "get the most from the ones you have."
    )
    yield from on_folds
