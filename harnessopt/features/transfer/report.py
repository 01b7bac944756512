"""The report's section on transfers."""

from harnessopt.core.journal.run_events import Started
from harnessopt.core.journal.runs import Run
from harnessopt.core.journal.store import Journal
from harnessopt.engine.feature import ReportSection
from harnessopt.features.transfer.events import Transferred, TransferRow


class ReportRow(TransferRow):
    split: str | None
    start: str  # the commit that the gain is measured from
    other: bool  # whether it is of another harness than the run's last


def section(journal: Journal, run: Run | None, final: str) -> ReportSection:
    rows = _rows(journal, run, final) if run else []
    return ReportSection("transfer", "Transfer", {"transfers": rows} if rows else {})


def _rows(journal: Journal, run: Run, final: str) -> list[ReportRow]:
    """The last measurement of each model and suite.

    A transfer counts if it measured the harness `final`, or came between this run and the next.
    """
    rows: dict[tuple[str | None, ...], ReportRow] = {}
    latest = None
    for stored in journal.events(Started, Transferred):
        if not isinstance(event := stored.event, Transferred):
            latest = stored.run
        elif event.harness == final or latest == run.id:
            for row in event.results:
                key = row.model, row.suite, event.split, event.before
                if row.effect or key not in rows:
                    other = event.harness != final
                    rows[key] = ReportRow(
                        **dict(row), split=event.split, start=event.before, other=other
                    )
    return list(rows.values())
