"""Moving a run from fold to fold. engine/search/division.py says why that is sound."""

from collections.abc import Iterator

from harnessopt.core.journal.run_events import Divided
from harnessopt.engine.search.context import Context


def turns(context: Context) -> Iterator[None]:
    """Let each fold teach the coming round, until the caller has found edits to try."""
    run, division = context.run, context.division
    if not division.folds or run.line:  # a line's edits must all come from one fold
        yield
        return
    number, last = run.rounds + 1, run.divided
    # A round that was cut off goes on with the fold that it had.
    first = last.fold + (last.round != number) if last else 0
    for fold, teachers in division.turns(context.evaluator.suites, run.spent_rows, first):
        context.teach_from(teachers)
        sizes = {split: len(context.suites.split(split)) for split in ("train", "validation")}
        count = len(division.folds)
        context.record(
            Divided(round=number, fold=fold, folds=count, teachers=teachers, tasks=sizes)
        )
        yield


def settle(context: Context) -> None:
    """Outside a round, only the rows behind the kept edits teach; before any, the first fold."""
    folds = context.division.folds
    context.teach_from(context.run.spent_rows or (folds[0] if folds else ()))
