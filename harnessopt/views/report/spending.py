"""Where a run's money and rollouts went, and how much was gone at each verdict."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from harnessopt.core.journal.candidate import PROBE
from harnessopt.core.journal.events import Opened, Phase, Reserved, Settled
from harnessopt.core.journal.result_events import Tested
from harnessopt.core.journal.run_events import Judged
from harnessopt.core.journal.store import Journal
from harnessopt.engine.feature import feature_phases

_PHASES = {
    "observe": "Finding failures",
    "propose": "Proposing edits",
    PROBE: "Probing on train tasks",
    "sweep": "Checking the line on train tasks",
    "gate": "The gate",
    "regression": "Regression suites",
    "prune": "Pruning",
}
_KINDS = (Opened, Reserved, Settled, Phase, Judged, Tested)
TEST = "test"


@dataclass
class Tally:
    cost: float = 0
    calls: int = 0
    rollouts: int = 0
    input_tokens: int = 0
    output_tokens: int = 0


@dataclass
class Spending:
    total: Tally = field(default_factory=Tally)
    roles: dict[tuple[str, str], Tally] = field(default_factory=lambda: defaultdict(Tally))
    phases: dict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    searched: Tally | None = None  # the total before the test, if that is how it ended
    until: dict[str, Tally] = field(default_factory=dict)  # by candidate, and for the test
    doing: str = ""  # the phase that it reached


def read_spending(journal: Journal, run: str) -> Spending:
    """Add up a run's spending. As for the cap, an unsettled call costs what it reserved."""
    headings = _PHASES | {name: one.heading for name, one in feature_phases().items()}
    headings[TEST] = "The sealed test"  # it comes last
    spending, phase = Spending(), headings["observe"]
    pending: dict[int, tuple[float, list[Tally]]] = {}
    for stored in journal.stream(*_KINDS, run=run):
        match event := stored.event:
            case Reserved():
                role = spending.roles[event.role, event.model]
                pending[stored.id] = event.cost, [spending.total, spending.phases[phase], role]
                for one in pending[stored.id][1]:
                    one.cost += event.cost
                    one.calls += 1
                    one.rollouts += event.opens_rollout
            case Settled():
                reserved, shares = pending.pop(event.reservation)
                for one in shares:
                    one.cost = max(round(one.cost + event.cost - reserved, 12), 0)
                    one.input_tokens += event.tokens("input_tokens")
                    one.output_tokens += event.tokens("output_tokens")
            case Opened():
                spending.total.rollouts += 1
                spending.phases[phase].rollouts += 1
            case Phase():
                spending.searched = replace(spending.total) if event.phase == TEST else None
                phase = headings.get(event.phase, event.phase.capitalize())
            case Judged():
                spending.until[event.id] = replace(spending.total)
            case Tested():
                spending.until[TEST] = replace(spending.total)
    order = dict.fromkeys([*headings.values(), *spending.phases])
    spending.phases = {name: spending.phases[name] for name in order if name in spending.phases}
    spending.doing = phase
    return spending
