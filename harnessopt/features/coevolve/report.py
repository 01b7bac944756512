"""The report's sections on a co-evolution and its audit."""

from collections.abc import Iterator, Sequence
from typing import Any

from harnessopt.core.journal.runs import Run
from harnessopt.core.journal.store import Journal
from harnessopt.engine.feature import ReportSection
from harnessopt.features.coevolve.alarms import raised
from harnessopt.features.coevolve.state import CoevolutionState

Record = dict[str, Any]
_ALARMS = {
    "held_out_evaluator": "evaluator_exploitation",
    "partners": "partner_overfitting",
    "diversity": "diversity_collapse",
}


def sections(journal: Journal, run: Run | None) -> Iterator[ReportSection]:
    state = CoevolutionState.read(journal, run.id) if run else CoevolutionState()
    rounds = [one for one in (state.start, *state.reports) if one]
    moves = [
        (r.number, side, move["summary"]) for r in state.rounds for side, move in r.moves.items()
    ]
    facts = {"rounds": rounds, "moves": moves} if rounds else {}
    yield ReportSection("rounds", "Co-evolution", facts, _alarms(rounds))
    audits = [audit] if run and (audit := audit_of(journal, run)) else []
    yield ReportSection("audit", "Audit", {"audit": audits[0]} if audits else {}, _alarms(audits))


def _alarms(reports: Sequence[Record]) -> list[tuple[str, str]]:
    return [(alarm["kind"], alarm["detail"]) for one in reports for alarm in one["alarms"]]


def audit_of(journal: Journal, run: Run) -> Record | None:
    """The last audit. A part that it did not measure comes from the last one that did."""
    merged: Record = {}
    for event in journal.events("audited"):
        if event.data["run"] != run.id:
            continue
        found: Record = event.data | {"time": event.time}
        for name in ("frozen_control", *_ALARMS):
            if merged and merged[name]["measured"] and not found[name]["measured"]:
                found[name] = merged[name]
        tables = {name: found[name] or merged.get(name) for name in ("cross_play", "ablation")}
        alarms = raised({kind: found[name] for name, kind in _ALARMS.items()})
        merged = found | tables | {"alarms": alarms}
    return merged or None
