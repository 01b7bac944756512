"""The loop of rounds: the sides move, the search answers, and the result is checked."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, zip_longest

from harnessopt.core.errors import CapReached, HarnessoptError
from harnessopt.core.journal.events import Moved, Phase
from harnessopt.core.nouns import Edit, Rollout, Task
from harnessopt.engine.history.folders import Span
from harnessopt.engine.search import sealed
from harnessopt.engine.search.candidates import require_untouched
from harnessopt.engine.search.context import Context
from harnessopt.engine.search.loop import search
from harnessopt.engine.search.verdicts import measure_noise
from harnessopt.evaluate.evaluator import Evaluator
from harnessopt.features.coevolve import alarms
from harnessopt.features.coevolve.episodes import measured, require_service
from harnessopt.features.coevolve.events import (
    AlarmPaused,
    Generation,
    RoundBegun,
    RoundReported,
    SideMoved,
    SideSettings,
)
from harnessopt.features.coevolve.folder import SIDES_LAYOUT
from harnessopt.features.coevolve.rigging.case import from_the_start
from harnessopt.features.coevolve.settings import FOLDER
from harnessopt.features.coevolve.side import SearchInputs, Side, SideMove, Toolkit
from harnessopt.features.coevolve.state import CoevolutionState, RoundState
from harnessopt.harness.branch import Branch, message
from harnessopt.harness.repository import Repository, differing
from harnessopt.models.budget import Spend
from harnessopt.propose.base import Proposer
from harnessopt.suites.suite import Suites

# Of a round's share of the cap: the most that the sides may take, and the checks after the search.
_SIDES_SHARE, _CHECKS_SHARE = 0.5, 0.25
MOST_WATCHED = 100


@dataclass(frozen=True)
class RoundPlan:
    """Which sides take part in a run's rounds, and on what terms."""

    sides: Sequence[Side]
    settings: SideSettings
    held_out: Suites | None  # the suites under their held-out evaluators
    checked: bool  # whether each round is measured, and can raise an alarm


def sampler_of(evaluator: Evaluator) -> Evaluator:
    """The evaluator with the agent at a temperature above zero, if a side asked for that."""
    return evaluator.played_by("sampled", "sampled") if "sampled" in evaluator.models else evaluator


def watched(context: Context, state: CoevolutionState) -> list[Task]:
    """The validation tasks that every round is measured on. No side or proposer sees them."""
    count = state.start.tasks if state.start else 0
    return context.shuffled("validation")[: count or _affordable(context)]


def _affordable(context: Context) -> int:
    """How many tasks the checks' share of the cap can measure, at the start and in every round."""
    evaluator, reports = context.evaluator, context.run.settings.rounds + 1
    typical = evaluator.typical_spend(context.incumbent)
    each = (typical[0] if typical else Spend(rollouts=1)) * evaluator.trials
    share = context.budget.limit * (_CHECKS_SHARE / reports)
    return int(max(min(share.times(each), MOST_WATCHED), 1))


def learn_from(context: Context, latest: Sequence[Rollout], earlier: Sequence[Rollout]) -> None:
    """Give proposers the latest episodes, and the earlier ones that passed.

    An earlier harness's successes still show the way, but its failures may have been mended.
    """
    episodes = [*(one for one in earlier if one.score == 1), *latest]
    context.trajectories = [from_the_start(context.leaks.shown(one)) for one in episodes]


def _without_private_data(context: Context, toolkit: Toolkit, move: SideMove) -> SideMove:
    """Take private data out of a move. Its files need each other, so all are kept or none."""
    clean = context.privacy.cleaned(toolkit.files, Edit(move.files, move.summary))
    whole = all(clean.files.get(path) == data for path, data in move.files.items())
    return replace(move, summary=clean.reason, files=move.files if whole else {})


class Rounds:
    """Plays a run's rounds. It works from the journal, so a resumed run goes on where it was."""

    def __init__(self, context: Context, proposers: Sequence[Proposer], plan: RoundPlan) -> None:
        self._context, self._run, self._budget = context, context.run, context.budget
        self._proposers, self._plan = proposers, plan
        self._sampler = sampler_of(context.evaluator)
        self._repository = Repository(context.repository.root, SIDES_LAYOUT)
        self._branch = Branch(self._repository, context.journal, context.branch.ref)

    @property
    def _state(self) -> CoevolutionState:
        return CoevolutionState.read(self._context.journal, self._run.id)

    def _toolkit(self, number: int) -> Toolkit:
        files = self._repository.harness(self._branch.tip)
        return Toolkit(self._context, files, number, self._sampler, self._plan.settings.writes)

    def run(self) -> str:
        """Play the rounds that are left, and return why it stopped."""
        self._commit_own_files()
        if not self._state.start:
            sealed.set_aside(self._context, self._context.incumbent)
            with suppress(CapReached):
                if self._plan.checked:  # first, or the report's rollouts would be paid twice
                    measure_noise(self._context)
            self._report(None, "")
        while True:
            state = self._state
            if halt := self._act_on_alarms(state):
                return halt
            if not (round_ := self._next(state)):
                return "cap" if state.reports and state.reports[-1].search == "cap" else "rounds"
            if self._play(round_) == "review":
                return "review"

    def _next(self, state: CoevolutionState) -> RoundState | None:
        """The round to play now, or None at the end."""
        settings, done = self._run.settings, len(state.reports)
        if done < settings.rounds:
            return state.rounds[done] if done < len(state.rounds) else self._begin(state)
        if not done or done != settings.rounds or done != len(state.rounds):
            return None
        # The last round's search goes on, if a cap stopped it and the caps have since changed.
        last = state.reports[-1]
        recapped = last.search == "cap" and last.caps != settings.caps
        return state.rounds[-1] if recapped else None

    def _commit_own_files(self) -> None:
        """Commit what the user wrote in the folder: it takes part, so the history must have it."""
        require_untouched(self._context)
        repository = self._repository
        if not differing(repository.entries(self._branch.tip), repository.working_entries()):
            return
        if self._branch.checked_out:
            _, paths = self._branch.commit_baseline(f"{self._run.id}-sides", f"{FOLDER}/")
            self._context.note(f"Committed your changes to {', '.join(paths[:5])}.")
        elif repository.working_entries():
            self._context.note(f"{FOLDER}/ is read from {self._branch.name}, and not your files.")

    def _begin(self, state: CoevolutionState) -> RoundState:
        run = self._run
        begun = RoundBegun(
            round=len(state.rounds) + 1,
            of=run.settings.rounds,
            awake=list(self._plan.settings.sides),
            searches=run.rounds,
            candidates=len(run.candidates),
        )
        self._context.record(begun)
        return self._state.rounds[-1]

    def _play(self, round_: RoundState) -> str:
        """Let the sides move, search, and report. Returns why the search stopped."""
        context, budget, number = self._context, self._budget, round_.number
        sealed.set_aside(context, context.incumbent)
        share = budget.left * (1 / (self._run.settings.rounds - number + 1))
        began, edits = budget.spent, self._plan.settings.edits
        for_sides = share * (_SIDES_SHARE if edits else 1 - _CHECKS_SHARE)
        for place, side in enumerate(self._plan.sides):
            if side.name not in round_.moves:
                rest = for_sides - (budget.spent - began)
                spenders = max(sum(one.spends for one in self._plan.sides[place:]), 1)
                self._move(side, number, rest * (1 / spenders))
        proposers = self._prepare_search(self._state.rounds[-1])
        checks = share * _CHECKS_SHARE if self._plan.checked else Spend()
        if typical := context.evaluator.typical_spend(context.incumbent):
            rollouts = 2 * len(watched(context, self._state))
            checks = checks.within(typical[0] * rollouts + Spend(typical[1]))
        with budget.only(share - (budget.spent - began) - checks):
            later = self._run.settings.rounds - number
            stopped = search(context, proposers, round_.begun.searches + edits, later)
        if stopped != "review":
            self._report(self._state.rounds[-1], stopped)
        return stopped

    def _move(self, side: Side, number: int, share: Spend) -> None:
        context, budget, tip = self._context, self._budget, self._branch.tip
        toolkit = self._toolkit(number)
        require_untouched(context)
        context.record(Phase(phase="side", side=side.name))
        before = budget.spent
        try:
            with budget.only(share):
                move = side.move(toolkit)
        except CapReached as cap:
            move = SideMove(f"Its share of the cap on {cap} was too small")
        require_service(context)
        move = _without_private_data(context, toolkit, move)
        moved = SideMoved(
            round=number,
            side=side.name,
            summary=move.summary,
            made=move.made,
            details=move.details,
            files=sorted(move.files),
            trajectories=[(one.id, one.task.plain.id) for one in move.trajectories],
            spent=(budget.spent - before).recorded(),
        )
        edited = toolkit.files.edited(Edit(move.files, move.summary))
        if not edited.changed_from(toolkit.files) or not tip:
            context.record(moved)
            return
        trailers = [("Run", self._run.id), ("Round", str(number)), ("Side", side.name)]
        text = message(move.summary, "", trailers)
        entries = self._repository.store(edited, tip)
        self._branch.advance(entries, text, self._run.id, moved, tip)

    def _prepare_search(self, round_: RoundState) -> list[Proposer]:
        """Give the search the train tasks and the episodes that the sides have made."""
        context, toolkit = self._context, self._toolkit(round_.number)
        added = [t for side in self._plan.sides for t in side.tasks(toolkit.files, context.suites)]
        toolkit.random("order").shuffle(added)
        own = context.shuffled("train")
        mixed = chain.from_iterable(zip_longest(own[::2], own[1::2], added))
        inputs = SearchInputs(list(filter(None, mixed)), list(self._proposers))
        for side in self._plan.sides:
            side.prepare(toolkit, inputs)
        context.train_on(inputs.tasks)
        by_id = {task.id: task for task in own}
        moves = (move.trajectories for move in self._state.moves() if move.trajectories)
        played = [[context.evaluator.stored(n, by_id[name]) for n, name in rows] for rows in moves]
        learn_from(context, played.pop() if played else [], list(chain.from_iterable(played)))
        if any(move.commit or move.trajectories for move in round_.moves.values()):
            context.stale = round_.begun.candidates
        return inputs.proposers

    def _report(self, round_: RoundState | None, stopped: str) -> None:
        """Measure and check the current harness after a round, or, with None, at the start."""
        context, run, state, plan = self._context, self._run, self._state, self._plan
        context.record(Phase(phase="check"))
        tasks = watched(context, state) if plan.checked else []
        figures = measured(context.evaluator, context.arm(context.incumbent, "incumbent"), tasks)
        require_service(context)
        number, moves = (round_.number, list(round_.moves.values())) if round_ else (0, [])
        spent = sum((Spend(**dict(move.spent)) for move in moves), Spend())
        earlier = {name for one in state.reports[: number - 1] for name in one.kept}
        raised = []
        if round_ and plan.checked:
            toolkit = self._toolkit(number)
            raised = alarms.examine(toolkit, plan.sides, plan.held_out, tasks, state).raised()
        report = RoundReported(
            round=number,
            **dict(figures),
            generation_cost=spent.cost,
            generation=Generation(calls=round(spent.calls), rollouts=round(spent.rollouts)),
            kept=[one.id for one in run.candidates if one.landed and one.id not in earlier],
            awake=round_.begun.awake if round_ else [],
            search=stopped,
            alarms=raised,
            harness=run.incumbent,
            sides=self._branch.tip,
            spent=self._budget.spent.recorded(),
            caps=run.settings.caps,
        )
        context.record(report)

    def _act_on_alarms(self, state: CoevolutionState) -> str | None:
        """Pause or roll back on a new alarm, and return why the run stops.

        Each kind of alarm pauses a run only once: a user who resumes has seen it.
        """
        context = self._context
        pauses = context.journal.events(AlarmPaused, run=self._run.id)
        seen = {kind for one in pauses for kind in one.event.kinds}
        new = [one for report in state.reports for one in report.alarms]
        if not (new := [one for one in new if one.kind not in seen]):
            return None
        if self._plan.settings.on_alarm == "pause":
            context.record(AlarmPaused(kinds=[alarm.kind for alarm in new]))
            return "review"
        self._roll_back(state, "\n".join(alarm.detail for alarm in new))
        return "alarm"

    def _roll_back(self, state: CoevolutionState, why: str) -> None:
        """Restore the harness and the folder to the start. No later state has had a sealed test."""
        context, run, tip = self._context, self._run, self._branch.tip
        if not run.rolled_back:
            require_untouched(context)  # or one half would be rolled back without the other
        start = state.start.sides if state.start else None
        wanted = Span(FOLDER, self._repository, start, tip, run.id, state.written).restored(tip)
        if wanted != self._repository.entries(tip):
            text = message(f"Roll back {FOLDER}/ of run {run.id}", why, [("Run", run.id)])
            self._branch.advance(wanted, text, run.id, Moved(), tip)
        if run.incumbent != run.baseline and not run.rolled_back:
            sealed.roll_back(context, why)
        if context.repository.harness(self._branch.tip).hash != context.harness(run.baseline).hash:
            raise HarnessoptError(f"the rollback did not restore {run.baseline[:10]}")
