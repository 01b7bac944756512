"""What a run has spent, added up once and kept in the journal, so that `log` reads no rollout."""

from contextlib import suppress

from harnessopt.core.errors import HarnessoptError
from harnessopt.core.journal.events import Opened, Played, Reserved, Settled, Stopped, Totals
from harnessopt.core.journal.store import Journal
from harnessopt.models.budget import Spend, read_spend

_VERSION = 1
_COUNTED = (Opened, Reserved, Settled, Stopped, Played)


def read_totals(journal: Journal, run: str) -> tuple[Spend, int]:
    """The spend, and the number of unscored rollouts. Only for show: caps count every call."""
    latest = [event.id for kind in _COUNTED if (event := journal.latest(kind, run))]
    through, kept = max(latest, default=0), journal.latest(Totals, run)
    if kept and (kept.event.version, kept.event.through) == (_VERSION, through):
        return Spend(**dict(kept.event.spent)), kept.event.errors
    spent = read_spend(journal, run)
    errors = sum(bool(one.event.error) for one in journal.stream(Played, run=run))
    totals = Totals(version=_VERSION, through=through, spent=spent.recorded(), errors=errors)
    with suppress(HarnessoptError):  # a journal that cannot be written can still be read
        journal.append(run, totals)
    return spent, errors
