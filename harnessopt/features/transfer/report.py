"""The report's section on transfers."""

from typing import Any

from harnessopt.core.journal.runs import Run
from harnessopt.core.journal.store import Journal
from harnessopt.engine.feature import ReportSection

Record = dict[str, Any]


def section(journal: Journal, run: Run | None, final: str) -> ReportSection:
    rows = transfers_of(journal, run, final) if run else []
    return ReportSection("transfer", "Transfer", {"transfers": rows} if rows else {})


def transfers_of(journal: Journal, run: Run, final: str) -> list[Record]:
    """The last measurement of each model and suite: of `final`, or made before the next run."""
    rows: dict[tuple[str, ...], Record] = {}
    latest = None
    for event in journal.events("started", "transferred"):
        data = event.data
        if event.kind == "started":
            latest = event.run
        elif data["harness"] == final or latest == run.id:
            facts = {"split": data["split"], "start": data["before"]}
            for row in data["results"]:
                key = row["model"], row["suite"], data["split"], data["before"]
                if row["gain"] is not None or key not in rows:
                    rows[key] = row | facts | {"other": data["harness"] != final}
    return list(rows.values())
