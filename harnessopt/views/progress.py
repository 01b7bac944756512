"""Progress, read from the journal's events: a live view on a terminal, plain lines elsewhere."""

import time
from collections.abc import Iterator
from typing import Any, Self

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from harnessopt.core.journal.event import Stored
from harnessopt.core.journal.runs import LINE, PRUNER
from harnessopt.core.nouns import Effect
from harnessopt.engine.feature import features
from harnessopt.engine.results import SpendSummary
from harnessopt.views import wording
from harnessopt.views.wording import line

_PHASES = {
    "observe": "reading failures on train",
    "propose": "proposing",
    "screen": "probing on train",
    "sweep": "checking the line on train",
    "gate": "at the gate on validation",
    "regression": "on the regression suites",
    "prune": "pruning",
    "test": "opening the sealed test",
    "side": "moving",
    "check": "measuring on untouched tasks",
    "control": "searching with the other sides frozen",
}
_QUIET_SECONDS = 30


class Progress:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._live: Live | None = None
        self._caps: dict[str, Any] = {}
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

    def watch(self, event: Stored) -> None:
        kind, data = event.kind, event.data
        self._count(kind, data)
        texts = [
            *self._follow_run(kind, data),
            *self._follow_edit(kind, data),
            *self._follow_features(event),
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

    def _count(self, kind: str, data: dict[str, Any]) -> None:
        match kind:
            case "opened":
                self._used["rollouts"] += 1
            case "reserved":
                self._used["calls"] += 1
                self._used["rollouts"] += data["opens_rollout"]
            case "settled":
                self._used["cost"] += data["cost"]
                self._estimated |= data.get("estimated", False)
            case "rollout" | "executed":
                self._done += 1

    def _follow_run(self, kind: str, data: dict[str, Any]) -> Iterator[Text]:
        yield from map(line, data.get("notes", ()))
        match kind:
            case "measuring":
                self._begin(data["caps"], data["rollouts"])
            case "plan":
                self._used, self._rounds = dict(data["spent"]), data["rounds"]
                yield from wording.plan(data)
                self._begin(data["caps"], data["estimate"]["rollouts"])
            case "note":
                yield line(data["text"])
            case "phase":
                self._phase, self._round = _PHASES[data["phase"]], data.get("round", self._round)
                if data["phase"] in ("observe", "prune", "test", "side", "check"):
                    self._candidate = data.get("side", "")
            case "divided" if data["folds"] > 1:
                teach, judge = data["tasks"]["train"], data["tasks"]["validation"]
                fold = f"Fold {data['fold'] + 1} of {data['folds']}"
                yield line((f"{fold}: {teach} tasks teach, and {judge} judge", "dim"))
            case "stopped" if self._live:  # `learn --watch` goes on, and may begin another run
                self._live.stop()
                self._live = None

    def _follow_features(self, event: Stored) -> Iterator[Text]:
        for shown in (one for feature in features() for one in feature.progress(event)):
            if isinstance(shown, Text):
                yield shown
            elif shown.round:
                self._turn, self._step = shown.round, "Edits"
            elif shown.doing:
                self._phase, self._round, self._score, self._candidate = shown.doing, 0, "", ""
                self._caps, self._used = dict(shown.caps or {}), dict(shown.spent or {})

    def _follow_edit(self, kind: str, data: dict[str, Any]) -> Iterator[Text]:
        match kind:
            case "proposed":
                self._candidate, self._queue = data["id"], [data["id"]]
                if data["proposer"] == PRUNER:  # the rest of its reason lists every piece
                    brief = data | {"rationale": data["rationale"].partition("\n")[0].strip()}
                    yield line("Pruning: ") + wording.heading(brief)
                else:
                    yield line(f"{self._step} {data['round']}: ") + wording.heading(data)
            case "entered":
                self._queue, self._candidate = data["ids"], ", ".join(data["ids"])
            case "gating":
                self._queue, self._candidate = data["ids"], ", ".join(data["ids"][-3:])
            case "judged" if data["stage"] == LINE:
                yield line(f"  {data['id']} ", ("looks good", "cyan"), f": {data['reason']}")
            case "judged" if data["stage"] == "gate" and data["id"] in self._queue[:-1]:
                pass  # the line's verdict is given once, with its last edit
            case "skipped":
                yield line(
                    f"{self._step} {self._round}: ",
                    ("skipped", "yellow"),
                    f" ({data['proposer']}) {data['reason']}",
                )
            case "judged":
                named = self._queue if data["stage"] == "gate" else [data["id"]]
                whose = f"{', '.join(named)} " * (self._queue != [data["id"]])
                yield line(f"  {whose}") + wording.verdict(
                    data["outcome"], data["reason"], data["effect"] and Effect(**data["effect"])
                )
                if data["effect"] and data["stage"] == "gate":
                    standing = "after" if data["outcome"] == "accepted" else "before"
                    self._score = f"{data['effect'][standing]:.0%}"
            case "reflected":
                yield _reflected(data)
            case "landed":
                yield line((f"  committed as {data['commit'][:10]}", "dim"))

    def _begin(self, caps: dict[str, Any], expected: int) -> None:
        self._caps, self._expected, self._began = caps, expected, time.monotonic()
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


def _reflected(said: dict[str, Any]) -> Text:
    if "fault" in said:
        return line((f"  The Reflector gave no advice on {said['id']}: {said['fault']}", "dim"))
    expected = f"expected {said['expect']}, measured {said['measured']}"
    advice = " ".join(filter(None, [f"{said['advice']}.", said["cause"], said["next"]]))
    return line(f"  Reflector on {said['id']} ", (f"({expected})", "dim"), f": {advice}")
