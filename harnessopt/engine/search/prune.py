"""Finding what a harness can do without, on train tasks alone. The gate then has its say."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from harnessopt.core import stats
from harnessopt.core.errors import CapReached
from harnessopt.core.journal.run_events import Removals, RemovedPiece
from harnessopt.core.journal.runs import Run
from harnessopt.core.nouns import Edit
from harnessopt.core.text import one_line, words
from harnessopt.engine.search.checks import content_fault
from harnessopt.engine.search.context import Context
from harnessopt.engine.search.gate import MAX_TASKS
from harnessopt.engine.search.judge import measure_noise
from harnessopt.engine.search.observe import BATCH
from harnessopt.engine.search.overlap import find_overlaps
from harnessopt.evaluate.evaluator import Arm
from harnessopt.harness.content import read_retrieval
from harnessopt.harness.pieces import Piece, pieces_of, removable, removal
from harnessopt.harness.snapshot import Harness
from harnessopt.models.budget import Spend

# Train tasks for each trial of a removal, and trials: in `prune`, and at the end of a run.
_THOROUGH, _BRIEF = (96, 400), (24, 10)
_FEW_EXAMPLES = 16  # more than these are tried in groups, since few tasks retrieve any one
_NOISE = 0.04  # the loss on train that a noisy model is forgiven
_UNMASKING = 40
_OURS_FIRST = "added by runs"  # the strategy of such a removal


def find_removals(context: Context) -> Edit | None:
    """A run prunes only what it added: a suite seldom exercises all that the user wrote."""
    harness, whole = context.incumbent, context.run.prunes_all
    landed = [one for one in context.run.candidates if one.landed]
    if not whole and (len(landed) < 2 or any(len(one.line) > 1 for one in landed)):
        return None  # a lone edit stays as the gate measured it, and a line has lost its idle ones
    pieces = [
        piece
        for piece in removable(harness)
        if harness.layout.component_of(piece.path) not in context.config.frozen
    ]
    if not whole:
        given = {(one.path, one.text) for one in pieces_of(context.harness(context.run.baseline))}
        pool = read_retrieval(harness).policy != "all"
        pieces = [p for p in pieces if (p.path, p.text) not in given]
        pieces = [p for p in pieces if p.kind != "example" or not pool]
    ours = context.authorship.not_users(harness, pieces)
    if not whole:
        return _Pruner(context, ours, *_BRIEF).search() if ours else None
    # What earlier runs added goes first and alone, since the rest will wait for `approve`.
    ours = [one for one in ours if harness.layout.component_of(one.path) != "guardrails"]
    apart = "user_text" not in context.config.auto_approve and 0 < len(ours) < len(pieces)
    first = apart and not context.run.candidates
    if first and (edit := _Pruner(context, ours, *_THOROUGH).search()):
        return replace(edit, strategy=_OURS_FIRST)
    return _Pruner(context, pieces, *_THOROUGH).search() if pieces else None


def more_to_prune(run: Run) -> bool:
    """Whether `prune` has removed what runs added, and has yet to try the user's own text."""
    return any(one.landed and one.strategy == _OURS_FIRST for one in run.candidates[-1:])


class _Pruner:
    def __init__(self, context: Context, pieces: list[Piece], tasks: int, trials: int) -> None:
        self._context, self._pieces, self._trials_left = context, pieces, trials
        self._start, self._overlaps = context.incumbent, find_overlaps(pieces)
        self._tasks = context.fair_train(self._start)[:tasks]
        self._scores: dict[str, float] = {}  # of the harness as it is pruned so far
        self._removed: dict[Piece, str] = {}
        self._allowance = 0.0

    def search(self) -> Edit | None:
        context, held_back = self._context, self._context.budget.set_aside
        if not self._tasks:
            context.note("There is no train task to try removals on.")
            return None
        measure_noise(context)
        self._allowance = 0 if context.run.deterministic else _NOISE * len(self._tasks)
        results = context.evaluator.once(Arm(self._start), self._tasks)
        self._scores = {one.task.id: one.score for one in results if one.score is not None}
        context.budget.set_aside += self._gate_share()
        try:
            self._remove_harmful()
            if any(self._scores.values()):
                self._remove_idle()
            else:  # an agent that is broken would seem to need nothing
                context.note("No train task scores at all, so they cannot show what is idle.")
        except CapReached:
            if not self._removed:
                raise
            context.note("The cap ended the search for more to remove.")
        finally:
            context.budget.set_aside = held_back
        return self._edit() if self._removed else None

    def _gate_share(self) -> Spend:
        suites, evaluator = self._context.suites, self._context.evaluator
        tasks = min(len(suites.split("validation")), MAX_TASKS) + len(suites.regression)
        typical, worst = evaluator.typical_spend(self._start) or (Spend(), 0)
        return typical * (2 * tasks * evaluator.trials) + Spend(worst)

    def _remove_harmful(self) -> None:
        """First, since a rule that another overrules would seem idle, and go with it."""
        for piece, opponents in reversed(self._overlaps.opponents.items()):
            if piece not in self._removed:
                self._try(opponents, f"contradicts {piece.place}", must_gain=True)
        rules = [piece for piece in self._pieces if piece.kind != "example"]
        if self._context.run.prunes_all and self._context.run.deterministic:
            for piece in reversed(rules[-_UNMASKING:]):
                copies = [one for one in rules if words(one.text) == words(piece.text)]
                self._try(copies, "does harm", must_gain=True)

    def _remove_idle(self) -> None:
        """In halves, so that a long stretch of idle rules costs one trial. Later ones go first."""
        rest = [piece for piece in reversed(self._pieces) if piece not in self._removed]
        repeats = [piece for piece in rest if piece in self._overlaps.repeats]
        distinct = [piece for piece in rest if piece not in self._overlaps.repeats]
        examples = [piece for piece in distinct if piece.kind == "example"]
        others = [piece for piece in distinct if piece.kind != "example"]
        smallest = max(len(examples) // 8, 1) if len(examples) > _FEW_EXAMPLES else 1
        for group in (repeats, others, examples):
            waiting = deque([group])
            while waiting and self._trials_left:
                if (some := waiting.popleft()) and not self._try(some, "makes no difference"):
                    half = len(some) // 2
                    if half >= (smallest if group is examples else 1):
                        waiting.extendleft([some[half:], some[:half]])
        for piece, opponents in self._overlaps.opponents.items():
            if piece not in self._removed and {*opponents} - self._removed.keys():
                self._try([piece, *opponents], "cancels out")  # either alone may do harm

    def _try(self, pieces: Sequence[Piece], why: str, must_gain: bool = False) -> bool:
        if not (pieces := [one for one in pieces if one not in self._removed]):
            return False
        context, start = self._context, self._start
        harness = start.edited(removal(start, [*self._removed, *pieces]))
        failing = any(score < 1 for score in self._scores.values())
        if not self._trials_left or (must_gain and not failing) or harness.refused:
            return False
        if content_fault(start, harness, context.config, context.evaluator.runtime):
            return False
        self._trials_left -= 1
        if not (scores := self._measure(harness, must_gain)):
            return False
        self._allowance -= max(sum(self._scores.values()) - sum(scores.values()), 0)
        self._scores = scores
        for piece in pieces:
            repeated = self._overlaps.repeats.get(piece)
            opposed = [p for p in self._overlaps.opponents.get(piece, ()) if p not in pieces]
            found = [f"contradicts {one.place}" for one in opposed if one not in self._removed]
            found += [f"repeats {repeated.place}"] if repeated else []
            self._removed[piece] = next(iter(found), why)
        return True

    def _measure(self, harness: Harness, must_gain: bool) -> dict[str, float] | None:
        """Its scores, unless they fall short. Failed tasks go first, so that shows early."""
        before, scores = self._scores, dict[str, float]()
        tasks = sorted((t for t in self._tasks if t.id in before), key=lambda t: before[t.id])
        needed = stats.TIE + self._allowance if must_gain else -stats.TIE - self._allowance
        for start in range(0, len(tasks), BATCH):
            batch = tasks[start : start + BATCH]
            results = self._context.evaluator.once(Arm(harness), batch)
            scores |= {one.task.id: one.score or 0 for one in results}
            gain = sum(scores[name] - before[name] for name in scores)
            room = sum(1 - before[name] for name in before.keys() - scores.keys())
            if gain + room < needed or (must_gain and gain <= 0 and start >= BATCH):
                return None
        return scores

    def _edit(self) -> Edit:
        removed = [piece for piece in self._pieces if piece in self._removed]
        lines = (
            f"- {one.place} ({self._removed[one]}): {one_line(one.text, 80)}" for one in removed
        )
        reason = f"Remove {len(removed)} piece(s) that the tasks do not need. \n" + "\n".join(lines)
        described = [
            RemovedPiece(
                kind=one.kind,
                path=one.path,
                text=one.text,
                reason=self._removed[one],
                line=one.lines.start + 1 if one.lines else None,
            )
            for one in removed
        ]
        self._context.record(Removals(pieces=described, considered=len(self._pieces)))
        return removal(self._start, removed, reason)
