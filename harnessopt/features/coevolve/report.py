"""The report's sections on a co-evolution and its audit."""

from collections.abc import Iterable, Iterator
from functools import reduce

from harnessopt.core.journal.runs import Run
from harnessopt.core.journal.store import Journal
from harnessopt.engine.feature import ReportSection
from harnessopt.features.coevolve.events import Alarm, Audited, Checks
from harnessopt.features.coevolve.state import CoevolutionState


def sections(journal: Journal, run: Run | None) -> Iterator[ReportSection]:
    state = CoevolutionState.read(journal, run.id) if run else CoevolutionState()
    reports = state.reports_from_start
    facts = {"rounds": reports, "moves": state.moves()} if reports else {}
    alarms = _pairs(alarm for one in reports for alarm in one.alarms)
    yield ReportSection("rounds", "Co-evolution", facts, alarms)
    audits = [one for one in journal.events(Audited) if run and one.event.run == run.id]
    if not audits:
        yield ReportSection("audit", "Audit")
        return
    audit = reduce(_updated, (one.event for one in audits))
    audit_facts = {"audit": audit, "time": audits[-1].time}
    yield ReportSection("audit", "Audit", audit_facts, _pairs(audit.raised()))


def _pairs(alarms: Iterable[Alarm]) -> list[tuple[str, str]]:
    return [(alarm.kind, alarm.detail) for alarm in alarms]


def _updated(earlier: Audited, later: Audited) -> Audited:
    """The later audit, with the earlier one's findings for the parts that it did not measure."""
    kept = {
        name: getattr(earlier, name)
        for name in ("frozen_control", *Checks.model_fields)
        if getattr(earlier, name).measured and not getattr(later, name).measured
    }
    kept["cross_play"] = later.cross_play or earlier.cross_play
    kept["ablation"] = later.ablation or earlier.ablation
    return later.model_copy(update=kept)
