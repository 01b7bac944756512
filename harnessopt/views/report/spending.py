"""Where a run's money and rollouts went, and how much was gone at each verdict."""

from collections import defaultdict
from dataclasses import dataclass, field

from harnessopt.core.journal.store import Journal

_PHASES = {
    "observe": "Finding failures",
    "propose": "Proposing edits",
    "screen": "Probing on train tasks",
    "sweep": "Checking the line on train tasks",
    "gate": "The gate",
    "regression": "Regression suites",
    "prune": "Pruning",
    "side": "The other sides",
    "check": "Checks between rounds",
    "test": "The sealed test",
}
_KINDS = ("opened", "reserved", "settled", "phase", "judged", "tested")
TEST = "test"


@dataclass
class Share:
    cost: float = 0
    calls: int = 0
    rollouts: int = 0
    input_tokens: int = 0
    output_tokens: int = 0


@dataclass
class Spending:
    total: Share = field(default_factory=Share)
    roles: dict[tuple[str, str], Share] = field(default_factory=lambda: defaultdict(Share))
    phases: dict[str, Share] = field(default_factory=lambda: defaultdict(Share))
    searched: Share | None = None  # the total before the test, if that is how it ended
    until: dict[str, Share] = field(default_factory=dict)  # by candidate, and for the test
    doing: str = ""  # the phase that it reached


def read_spending(journal: Journal, run: str) -> Spending:
    """As for the cap, a call that never settled stays charged at its reservation."""
    spending, phase = Spending(), _PHASES["observe"]
    pending: dict[int, tuple[float, list[Share]]] = {}
    for event in journal.stream(*_KINDS, run=run):
        data = event.data
        if event.kind == "reserved":
            role = spending.roles[data["role"], data["model"]]
            pending[event.id] = data["cost"], [spending.total, spending.phases[phase], role]
            for one in pending[event.id][1]:
                one.cost += data["cost"]
                one.calls += 1
                one.rollouts += data["opens_rollout"]
        elif event.kind == "settled":
            (reserved, shares), reply = pending.pop(data["reservation"]), data.get("reply", {})
            for one in shares:
                one.cost = max(round(one.cost + data["cost"] - reserved, 12), 0)
                one.input_tokens += reply.get("input_tokens") or 0
                one.output_tokens += reply.get("output_tokens") or 0
        elif event.kind == "opened":
            spending.total.rollouts += 1
            spending.phases[phase].rollouts += 1
        elif event.kind == "phase":
            spending.searched = Share(**vars(spending.total)) if data["phase"] == TEST else None
            phase = _PHASES.get(data["phase"], data["phase"].capitalize())
        else:
            spending.until[data.get("id", TEST)] = Share(**vars(spending.total))
    order = dict.fromkeys([*_PHASES.values(), *spending.phases])
    spending.phases = {name: spending.phases[name] for name in order if name in spending.phases}
    spending.doing = phase
    return spending
