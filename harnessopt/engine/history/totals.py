"""What a run has spent, added up once and kept in the journal, so that `log` reads no rollout."""

from contextlib import suppress
from dataclasses import asdict

from harnessopt.core.errors import HarnessoptError
from harnessopt.core.journal.store import Journal
from harnessopt.models.budget import Spend, read_spend

_VERSION = 1
_COUNTED = ("opened", "reserved", "settled", "stopped", "rollout")


def read_totals(journal: Journal, run: str) -> tuple[Spend, int]:
    """The spend, and the number of unscored rollouts. Only for show: caps count every call."""
    latest = [event.id for kind in _COUNTED if (event := journal.latest(kind, run))]
    stamp = {"version": _VERSION, "through": max(latest, default=0)}
    if (kept := journal.latest("totals", run)) and stamp.items() <= kept.data.items():
        return Spend(**kept.data["spent"]), kept.data["errors"]
    spent = read_spend(journal, run)
    errors = sum(bool(event.data["error"]) for event in journal.stream("rollout", run=run))
    with suppress(HarnessoptError):  # a journal that cannot be written can still be read
        journal.append(run, "totals", {**stamp, "spent": asdict(spent), "errors": errors})
    return spent, errors
