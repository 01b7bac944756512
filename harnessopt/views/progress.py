"""Progress, read from the journal's events: a live view on a terminal, plain lines elsewhere."""

import time
from collections.abc import Iterator
from typing import Self

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from harnessopt.core.config import Caps
from harnessopt.core.journal.candidate import LINE, PROBE, PRUNER
from harnessopt.core.journal.event import Event, Stored
from harnessopt.core.journal.events import (
    EditLanded,
    Executed,
    Measuring,
    Note,
    Opened,
    Phase,
    Played,
    Reserved,
    Settled,
    Stopped,
    WithNotes,
)
from harnessopt.core.journal.run_events import (
    Divided,
    Entered,
    Gating,
    Judged,
    Planned,
    Proposed,
    Reflected,
    Skipped,
)
from harnessopt.engine.feature import feature_phases, features
from harnessopt.engine.results import SpendSummary
from harnessopt.views import wording
from harnessopt.views.plan import plan
from harnessopt.views.wording import line

_PHASES = {
    "observe": "reading failures on train",
    "propose": "proposing",
    PROBE: "probing on train",
    "sweep": "checking the line on train",
    "gate": "at the gate on validation",
    "regression": "on the regression suites",
    "prune": "pruning",
    "test": "opening the sealed test",
}
_QUIET_SECONDS = 30


class ProgressView:
    """Listens to the journal, and draws on the console."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._live: Live | None = None
        self._caps: dict[str, float | None] = {}
        self._used = dict.fromkeys(("cost", "calls", "rollouts", "minutes"), 0.0)
        self._estimated = False  # whether the dollars are, as on a subscription
        self._expected = self._rounds = self._round = self._done = 0
        self._queue: list[str] = []  # the round's edits, or those at the gate
        self._candidate, self._phase, self._score = "", "measuring", ""
        self._turn, self._step = "", "Round"  # a feature may have rounds of its own
        self._began = self._last_line = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def watch(self, stored: Stored) -> None:
        event = stored.event
        self._count(event)
        texts = [
            *map(line, stored.read(WithNotes).notes),
            *self._follow_run(event),
            *self._follow_edit(event),
            *self._follow_features(stored),
        ]
        if (
            not texts
            and not self._live
            and time.monotonic() - self._last_line > _QUIET_SECONDS
            and self._caps
        ):
            spent = wording.spend(
                SpendSummary.model_validate({**self._used, "cost_estimated": self._estimated})
            )
            texts = [line((f"  ... {self._status()}; {spent}", "dim"))]
        for text in texts:
            self._last_line = time.monotonic()
            self._console.print(text)

    def _count(self, event: Event) -> None:
        match event:
            case Opened():
                self._used["rollouts"] += 1
            case Reserved():
                self._used["calls"] += 1
                self._used["rollouts"] += event.opens_rollout
            case Settled():
                self._used["cost"] += event.cost
                self._estimated |= bool(event.estimated)
            case Played() | Executed():
                self._done += 1

    def _follow_run(self, event: Event) -> Iterator[Text]:
        match event:
            case Measuring():
                self._begin(event.caps, event.rollouts)
            case Planned():
                self._used, self._rounds = dict(event.spent), event.rounds
                yield from plan(event, event.advice, event.sides)
                self._begin(event.caps, event.estimate.rollouts)
            case Note():
                yield line(event.text)
            case Phase():
                own = feature_phases().get(event.phase)
                self._phase = own.doing if own else _PHASES[event.phase]
                self._round = self._round if event.round is None else event.round
                if own or event.phase in ("observe", "prune", "test"):
                    self._candidate = event.side or ""
            case Divided() if event.folds > 1:
                teach, judge = event.tasks["train"], event.tasks["validation"]
                fold = f"Fold {event.fold + 1} of {event.folds}"
                yield line((f"{fold}: {teach} tasks teach, and {judge} judge", "dim"))
            case Stopped() if self._live:  # `learn --watch` goes on, and may begin another run
                self._live.stop()
                self._live = None

    def _follow_features(self, stored: Stored) -> Iterator[Text]:
        for shown in (one for feature in features() for one in feature.progress(stored)):
            if isinstance(shown, Text):
                yield shown
            elif shown.round:
                self._turn, self._step = shown.round, "Edits"
            elif shown.doing:
                self._phase, self._round, self._score, self._candidate = shown.doing, 0, "", ""
                self._caps, self._used = dict(shown.caps or {}), dict(shown.spent or {})

    def _follow_edit(self, event: Event) -> Iterator[Text]:
        match event:
            case Proposed():
                self._candidate, self._queue = event.id, [event.id]
                if event.proposer == PRUNER:  # the rest of its reason lists every piece
                    brief = event.rationale.partition("\n")[0].strip()
                    yield line("Pruning: ") + wording.heading(event, brief)
                else:
                    yield line(f"{self._step} {event.round}: ") + wording.heading(event)
            case Entered():
                self._queue, self._candidate = event.ids, ", ".join(event.ids)
            case Gating():
                self._queue, self._candidate = event.ids, ", ".join(event.ids[-3:])
            case Judged() if event.stage == LINE:
                yield line(f"  {event.id} ", ("looks good", "cyan"), f": {event.reason}")
            case Judged() if event.stage == "gate" and event.id in self._queue[:-1]:
                pass  # the line's verdict is given once, with its last edit
            case Skipped():
                yield line(
                    f"{self._step} {self._round}: ",
                    ("skipped", "yellow"),
                    f" ({event.proposer}) {event.reason}",
                )
            case Judged():
                named = self._queue if event.stage == "gate" else [event.id]
                whose = f"{', '.join(named)} " * (self._queue != [event.id])
                verdict = wording.verdict(event.outcome, event.reason, event.effect)
                yield line(f"  {whose}") + verdict
                if event.effect and event.stage == "gate":
                    kept = event.outcome == "accepted"
                    self._score = f"{event.effect.after if kept else event.effect.before:.0%}"
            case Reflected():
                yield _reflected(event)
            case EditLanded():
                yield line((f"  committed as {event.commit[:10]}", "dim"))

    def _begin(self, caps: Caps, expected: int) -> None:
        self._caps, self._expected, self._began = dict(caps), expected, time.monotonic()
        if self._console.is_terminal and not self._live:
            self._live = Live(console=self._console, get_renderable=self._view, transient=True)
            self._live.start()

    def _status(self) -> str:
        parts = [f"round {self._round} of {self._rounds}"] if self._round else []
        parts = [self._turn] if self._turn else parts
        parts += [f"{self._candidate} {self._phase}".strip()]
        parts += [f"validation score {self._score}"] if self._score else []
        return ", ".join(parts)

    def _view(self) -> RenderableType:
        elapsed = (time.monotonic() - self._began) / 60
        used = {**self._used, "minutes": self._used["minutes"] + elapsed}
        grid = Table.grid(padding=(0, 2))
        for name, amount in used.items():
            cap = self._caps[f"max_{name}"]
            if cap is not None or name == "rollouts":
                shown = {"cost": wording.dollars, "minutes": "{:.1f}".format}.get(
                    name, "{:,.0f}".format
                )
                whole = f"about {self._expected:,}" if cap is None else shown(cap)
                bar = ProgressBar(self._expected if cap is None else cap, amount, width=30)
                label = "cost (estimated)" if name == "cost" and self._estimated else name
                grid.add_row(label, bar, f"{shown(amount)} of {whole}")
        left = ""
        if self._done >= 8:
            minutes = max(self._expected - used["rollouts"], 1) * elapsed / self._done
            if (cap := self._caps["max_minutes"]) is not None:
                minutes = min(minutes, cap - used["minutes"])
            left = f", about {minutes:.0f} min left" if minutes >= 1 else ", under a minute left"
        view = Table.grid()
        view.add_row(line((self._status(), "bold cyan"), left))
        view.add_row(grid)
        return view


def _reflected(said: Reflected) -> Text:
    if said.fault is not None:
        return line((f"  The Reflector gave no advice on {said.id}: {said.fault}", "dim"))
    expected = f"expected {said.expect}, measured {said.measured}"
    advice = " ".join(filter(None, [f"{said.advice}.", said.cause, said.next]))
    return line(f"  Reflector on {said.id} ", (f"({expected})", "dim"), f": {advice}")
