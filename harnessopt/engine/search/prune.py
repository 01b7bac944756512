"""Pruning: finding on train what a harness can do without, and taking that removal to the gate."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from harnessopt.core import stats
from harnessopt.core.errors import CapReached
from harnessopt.core.journal.candidate import PRUNER, Candidate
from harnessopt.core.journal.events import Phase
from harnessopt.core.journal.result_events import Pruned, Removals, RemovedPiece
from harnessopt.core.journal.run_events import Judged
from harnessopt.core.journal.runs import Run
from harnessopt.core.nouns import Edit
from harnessopt.core.text import one_line, words
from harnessopt.engine.search import sealed
from harnessopt.engine.search.approval import must_wait
from harnessopt.engine.search.candidates import land, register, require_untouched
from harnessopt.engine.search.checks import content_fault
from harnessopt.engine.search.context import Context
from harnessopt.engine.search.figures import contributions
from harnessopt.engine.search.gate import MAX_TASKS
from harnessopt.engine.search.observe import BATCH
from harnessopt.engine.search.verdicts import (
    CAPPED,
    at_gate,
    check,
    measure_noise,
    raise_if_outage,
    vetoed,
)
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
_NEGATIONS = {"not", "never", "no", "avoid", "without", "t", "dont", "cannot", "nothing"}
_FILLER = {"always", "do", "don", "must", "should", "please", "you", "the", "a", "an", "to", "be"}
_FILLER |= {"make", "sure", "remember", "that", "is", "are", "in", "of", "your", "all"}
_ALIKE = 0.75


def prune_after_search(context: Context, stopped: str) -> str:
    """Prune, and measure what each kept edit contributes, as far as the cap allows.

    Returns why the run stopped: `stopped`, unless pruning has a reason of its own.
    """
    run = context.run
    wanted = run.prunes_all or (run.settings.prune and run.incumbent != run.baseline)
    # Pruning looks at the score alone, and would take out what was added to save money.
    wanted = wanted and not run.line  # or the edits on offer would no longer fit
    if (
        not wanted
        or run.objective != "quality"
        or (run.pruned and run.pruned.commit == run.incumbent)
    ):
        return stopped
    require_untouched(context)
    context.record(Phase(phase="prune"))
    context.settle_folds()
    sealed.set_aside(context, context.incumbent)
    try:
        if _advance_removal(context, may_search=stopped != "cap") == "review":
            return "review"
    except CapReached as cap:
        context.note(f"The cap on {cap} left too little to finish pruning.")
        if run.prunes_all:
            return "cap"
    try:
        context.record(Pruned(commit=run.incumbent, contributions=contributions(context)))
    except CapReached as cap:
        context.note(f"The cap on {cap} left too little to measure what each edit contributes.")
    return stopped


def _advance_removal(context: Context, may_search: bool) -> str | None:
    """Take one removal as far as it can go, from wherever a stop left it."""
    run = context.run
    begun = any(one.prunes for one in run.candidates[-1:]) and not _more_to_prune(run)
    if may_search and not begun and (edit := _find_removals(context)):
        register(context, edit, PRUNER, run.last_proposer)
    for candidate in (one for one in run.candidates[-1:] if one.prunes):
        if candidate.awaits_verdict:
            _judge_removal(context, candidate)
        if candidate.awaits_landing:
            if must_wait(context, candidate):
                return "review"
            require_untouched(context)
            land(context.branch, candidate, context.budget.spent.cost)
            if _more_to_prune(run):
                return _advance_removal(context, may_search)
    return None


def _judge_removal(context: Context, candidate: Candidate) -> None:
    try:
        verdict = check(context, candidate) or at_gate(context, candidate, context.config.alpha)
        if verdict.outcome != "rejected" and verdict.stage == "gate":
            verdict = veto.verdict if (veto := vetoed(context, candidate)) else verdict
    except CapReached:
        context.record(Judged.of(candidate.id, CAPPED))
        raise
    raise_if_outage(context, {candidate.id: verdict})
    context.record(Judged.of(candidate.id, verdict))


def _find_removals(context: Context) -> Edit | None:
    """The removal to try, if there is one.

    A run prunes only what it added, since a suite seldom exercises all that the user wrote.
    """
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


def _more_to_prune(run: Run) -> bool:
    """Whether `prune` has removed what runs added, and has yet to try the user's own text."""
    return any(one.landed and one.strategy == _OURS_FIRST for one in run.candidates[-1:])


class _Pruner:
    """Removes pieces for as long as the train score holds."""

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
        """Remove rules that do harm. This is first, or one that they overrule would seem idle."""
        for piece, opponents in reversed(self._overlaps.opponents.items()):
            if piece not in self._removed:
                self._try(opponents, f"contradicts {piece.place}", must_gain=True)
        rules = [piece for piece in self._pieces if piece.kind != "example"]
        if self._context.run.prunes_all and self._context.run.deterministic:
            for piece in reversed(rules[-_UNMASKING:]):
                copies = [one for one in rules if words(one.text) == words(piece.text)]
                self._try(copies, "does harm", must_gain=True)

    def _remove_idle(self) -> None:
        """Remove pieces by halves, later ones first, so that many idle rules cost one trial."""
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
        """The harness's scores, unless they fall short. Failed tasks go first, to show it early."""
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


@dataclass
class Overlaps:
    """Rules that seem to repeat or contradict each other. Only rollouts say which may go."""

    repeats: dict[Piece, Piece] = field(default_factory=dict)  # the earlier piece that it repeats
    opponents: dict[Piece, list[Piece]] = field(default_factory=lambda: defaultdict(list))


def _gist(piece: Piece) -> tuple[frozenset[str], bool]:
    """A piece's telling words, and whether it forbids."""
    tokens = words(piece.text.lstrip().lstrip("0123456789") if piece.kind == "rule" else piece.text)
    telling = frozenset(token.removesuffix("s") for token in {*tokens} - _NEGATIONS - _FILLER)
    return telling, sum(token in _NEGATIONS for token in tokens) % 2 == 1


def find_overlaps(pieces: Sequence[Piece]) -> Overlaps:
    found, first = Overlaps(), dict[str, Piece]()
    rules = [(piece, *_gist(piece)) for piece in pieces if piece.kind == "rule"]
    for piece in pieces:
        if (earlier := first.setdefault(" ".join(words(piece.text)), piece)) is not piece:
            found.repeats[piece] = earlier
    for number, (piece, gist, forbids) in enumerate(rules):
        for other, other_gist, other_forbids in rules[:number]:
            if not gist or len(gist & other_gist) < _ALIKE * max(len(gist), len(other_gist)):
                continue
            if forbids != other_forbids:
                found.opponents[piece].append(other)
                found.opponents[other].append(piece)
            elif gist <= other_gist:
                found.repeats.setdefault(piece, other)
    return found
