"""How often the tasks that each proposer names are really fixed by its edits."""

from collections import defaultdict

from harnessopt.core.journal.runs import Run
from harnessopt.core.result import Result

_FEWEST, _RELIABLE = 3, 0.4


class PredictionRecord(Result):
    edits: int = 0  # that named tasks, and were probed
    came_true: int = 0  # those that fixed at least one of them


def predictions(run: Run) -> dict[str, PredictionRecord]:
    """By proposer."""
    records = defaultdict[str, PredictionRecord](PredictionRecord)
    for edit in run.candidates:
        if edit.predicted and edit.train and run.objective == "quality":
            records[edit.proposer].edits += 1
            records[edit.proposer].came_true += not {*edit.predicted}.isdisjoint(edit.fixed)
    return dict(records)


def trusted(run: Run, proposer: str) -> bool:
    """Whether an edit of theirs that fixes none of the tasks it names can be given up at once."""
    record = predictions(run).get(proposer, PredictionRecord())
    return record.edits < _FEWEST or record.came_true >= _RELIABLE * record.edits
