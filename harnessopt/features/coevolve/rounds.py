"""The rounds: the sides move, the harness answers through the one loop, and both are checked."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import chain, zip_longest
from typing import Any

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
from harnessopt.features.coevolve.folder import SIDES_LAYOUT
from harnessopt.features.coevolve.rigging.case import from_the_start
from harnessopt.features.coevolve.settings import FOLDER, CoevolveConfig
from harnessopt.features.coevolve.side import Move, Side, Stage, Turn
from harnessopt.features.coevolve.state import CoevolutionState, Round
from harnessopt.harness.branch import Branch, message
from harnessopt.harness.repository import Repository, differing
from harnessopt.models.budget import Spend
from harnessopt.propose.base import Proposer
from harnessopt.suites.suite import Suites

# Of a round's share of the cap: the most that the sides may take, and the checks after the search.
_SIDES_SHARE, _CHECKS_SHARE = 0.5, 0.25
MOST_WATCHED = 100


@dataclass(frozen=True)
class Cast:
    """Who takes part beside the harness."""

    sides: Sequence[Side]
    switches: Mapping[str, str]  # `on` or `plateau`, by side
    settings: CoevolveConfig
    writes: bool
    held_out: Suites | None  # the suites under their held-out evaluators
    checked: bool = True  # whether each round is measured, and can raise an alarm


def sampler_of(evaluator: Evaluator) -> Evaluator:
    return evaluator.played_by("sampled", "sampled") if "sampled" in evaluator.models else evaluator


def watched(context: Context, story: CoevolutionState) -> list[Task]:
    """The validation tasks that every round is measured on. No side or proposer sees them."""
    count = story.start["tasks"] if story.start else 0
    return context.shuffled("validation")[: count or _affordable(context)]


def _affordable(context: Context) -> int:
    """So many that measuring them at the start and in every round fits the checks' share."""
    evaluator, reports = context.evaluator, context.run.settings.rounds + 1
    typical = evaluator.typical_spend(context.incumbent)
    each = (typical[0] if typical else Spend(rollouts=1)) * evaluator.trials
    share = context.budget.limit * (_CHECKS_SHARE / reports)
    return int(max(min(share.times(each), MOST_WATCHED), 1))


def learn_from(context: Context, latest: Sequence[Rollout], earlier: Sequence[Rollout]) -> None:
    """An earlier harness's successes still show the way, but its failures may be mended."""
    episodes = [*(one for one in earlier if one.score == 1), *latest]
    context.trajectories = list(map(from_the_start, episodes))


def _less_private(context: Context, turn: Turn, move: Move) -> Move:
    """A file of rows loses the private ones. Other files need each other, so none is kept."""
    clean = context.privacy.cleaned(turn.files, Edit(move.files, move.summary))
    cut = [path for path, data in move.files.items() if clean.files.get(path) != data]
    if not cut:
        return replace(move, summary=clean.reason)
    whole = all(path.endswith(".jsonl") for path in cut)
    files = {
        path: data
        for path, data in clean.files.items()
        if data is not None and (whole or path.endswith(".jsonl"))
    }
    return replace(move, summary=clean.reason, files=files)


class Rounds:
    """It works from the journal, so a resumed run goes on from the last thing that it did."""

    def __init__(self, context: Context, proposers: Sequence[Proposer], cast: Cast) -> None:
        self._context, self._run, self._budget = context, context.run, context.budget
        self._proposers, self._cast, self._search = proposers, cast, context.search
        self._sampler = sampler_of(context.evaluator)
        self._repository = Repository(context.repository.root, SIDES_LAYOUT)
        self._branch = Branch(self._repository, context.journal, context.branch.ref)

    @property
    def _story(self) -> CoevolutionState:
        return CoevolutionState.read(self._context.journal, self._run.id)

    def _turn(self, number: int) -> Turn:
        files = self._repository.harness(self._branch.tip)
        return Turn(self._context, files, number, self._sampler, self._cast.writes)

    def run(self) -> str:
        """Returns why it stopped."""
        self._commit_own_files()
        if not self._story.start:
            sealed.set_aside(self._context, self._context.incumbent)
            with suppress(CapReached):
                if self._cast.checked:  # first, or the report's rollouts would be paid twice
                    measure_noise(self._context)
            self._report(Round(0, {}), "")
        while True:
            story = self._story
            if halt := self._heed(story):
                return halt
            if not (round_ := self._next(story)):
                return "cap" if story.reports and story.reports[-1]["search"] == "cap" else "rounds"
            if self._play(round_) == "review":
                return "review"

    def _next(self, story: CoevolutionState) -> Round | None:
        settings, done = self._run.settings, len(story.reports)
        if done < settings.rounds:
            return story.rounds[done] if done < len(story.rounds) else self._begin(story)
        if not done or done != settings.rounds or done != len(story.rounds):
            return None
        # The last round's search goes on, if a cap stopped it and the caps have since changed.
        last = story.reports[-1]
        recapped = last["search"] == "cap" and last.get("caps") != settings.caps.model_dump()
        return story.rounds[-1] if recapped else None

    def _commit_own_files(self) -> None:
        """What the user wrote by hand takes part, so it must be in the history."""
        require_untouched(self._context)
        repository = self._repository
        if not differing(repository.entries(self._branch.tip), repository.working_entries()):
            return
        if self._branch.checked_out:
            _, paths = self._branch.commit_baseline(f"{self._run.id}-sides", f"{FOLDER}/")
            self._context.note(f"Committed your changes to {', '.join(paths[:5])}.")
        elif repository.working_entries():
            self._context.note(f"{FOLDER}/ is read from {self._branch.name}, and not your files.")

    def _begin(self, story: CoevolutionState) -> Round:
        patience, run = self._cast.settings.patience, self._run
        recent = story.reports[-patience:]
        plateau = len(recent) == patience and not any(report["kept"] for report in recent)
        awake = [name for name, switch in self._cast.switches.items() if switch == "on" or plateau]
        begun = {"round": len(story.rounds) + 1, "awake": awake, "plateau": plateau}
        begun |= {"of": run.settings.rounds, "searches": run.rounds}
        self._context.record("turned", **begun, candidates=len(run.candidates))
        return self._story.rounds[-1]

    def _play(self, round_: Round) -> str:
        context, budget, number = self._context, self._budget, round_.number
        sealed.set_aside(context, context.incumbent)
        share = budget.left * (1 / (self._run.settings.rounds - number + 1))
        began, edits = budget.spent, self._cast.settings.edits
        awake = [side for side in self._cast.sides if side.name in round_.begun["awake"]]
        for_sides = share * (_SIDES_SHARE if edits else 1 - _CHECKS_SHARE)
        for place, side in enumerate(awake):
            if side.name not in round_.moves:
                rest = for_sides - (budget.spent - began)
                spenders = max(sum(one.spends for one in awake[place:]), 1)
                self._move(side, number, rest * (1 / spenders))
        proposers = self._stage(self._story.rounds[-1])
        checks = share * _CHECKS_SHARE if self._cast.checked else Spend()
        if typical := context.evaluator.typical_spend(context.incumbent):
            rollouts = 2 * len(watched(context, self._story))
            checks = checks.within(typical[0] * rollouts + Spend(typical[1]))
        with budget.only(share - (budget.spent - began) - checks):
            later = self._run.settings.rounds - number
            stopped = search(context, proposers, round_.begun["searches"] + edits, later)
        if stopped != "review":
            self._report(self._story.rounds[-1], stopped)
        return stopped

    def _move(self, side: Side, number: int, share: Spend) -> None:
        context, budget, tip = self._context, self._budget, self._branch.tip
        turn = self._turn(number)
        require_untouched(context)
        context.record(Phase(phase="side", side=side.name))
        before = budget.spent
        try:
            with budget.only(share):
                move = side.move(turn)
        except CapReached as cap:
            move = Move(f"Its share of the cap on {cap} was too small")
        require_service(context)
        move = _less_private(context, turn, move)
        data: dict[str, Any] = {"round": number, "side": side.name, "summary": move.summary}
        data |= {"made": move.made, "details": move.details, "files": sorted(move.files)}
        data["trajectories"] = [[one.id, one.task.plain.id] for one in move.trajectories]
        data["spent"] = asdict(budget.spent - before)
        edited = turn.files.edited(Edit(move.files, move.summary))
        if not edited.changed_from(turn.files) or not tip:
            context.record("moved", **data, commit=None)
            return
        trailers = [("Run", self._run.id), ("Round", str(number)), ("Side", side.name)]
        text = message(move.summary, "", trailers)
        entries = self._repository.store(edited, tip)
        self._branch.advance(entries, text, self._run.id, Moved(**data), tip)

    def _stage(self, round_: Round) -> list[Proposer]:
        """Give the search the train tasks and the episodes that the sides have made."""
        context, turn = self._context, self._turn(round_.number)
        added = [t for side in self._cast.sides for t in side.tasks(turn.files, context.suites)]
        turn.random("order").shuffle(added)
        own = context.shuffled("train")
        mixed = chain.from_iterable(zip_longest(own[::2], own[1::2], added))
        stage = Stage(list(filter(None, mixed)), list(self._proposers), self._search)
        for side in self._cast.sides:
            side.prepare(turn, stage, side.name in round_.begun["awake"])
        context.train_on(stage.tasks)
        context.search, by_id = stage.search, {task.id: task for task in own}
        moves = (move["trajectories"] for move in self._story.moves() if move["trajectories"])
        played = [[context.evaluator.stored(n, by_id[name]) for n, name in rows] for rows in moves]
        learn_from(context, played.pop() if played else [], list(chain.from_iterable(played)))
        if any(move["commit"] or move["trajectories"] for move in round_.moves.values()):
            context.stale = round_.begun["candidates"]
        return stage.proposers

    def _report(self, round_: Round, stopped: str) -> None:
        context, run, story = self._context, self._run, self._story
        context.record(Phase(phase="check"))
        tasks = watched(context, story) if self._cast.checked else []
        report = measured(context.evaluator, context.arm(context.incumbent, "incumbent"), tasks)
        require_service(context)
        spent = sum((Spend(**move["spent"]) for move in round_.moves.values()), Spend())
        earlier = {name for one in story.reports[: round_.number - 1] for name in one["kept"]}
        raised = []
        if round_.number and self._cast.checked:
            turn, held_out = self._turn(round_.number), self._cast.held_out
            raised = alarms.raised(alarms.examine(turn, self._cast.sides, held_out, tasks, story))
        context.record(
            "reported",
            round=round_.number,
            **report,
            generation_cost=spent.cost,
            generation={"calls": round(spent.calls), "rollouts": round(spent.rollouts)},
            kept=[one.id for one in run.candidates if one.landed and one.id not in earlier],
            awake=round_.begun.get("awake", []),
            plateau=round_.begun.get("plateau", False),
            search=stopped,
            alarms=raised,
            harness=run.incumbent,
            sides=self._branch.tip,
            spent=asdict(self._budget.spent),
            caps=run.settings.caps.model_dump(),
        )

    def _heed(self, story: CoevolutionState) -> str | None:
        """Each kind of alarm pauses a run once: to resume it is to have seen the alarm."""
        context = self._context
        pauses = context.journal.events("paused", run=self._run.id)
        seen = {kind for event in pauses for kind in event.data["kinds"]}
        new = [one for report in story.reports for one in report["alarms"]]
        if not (new := [one for one in new if one["kind"] not in seen]):
            return None
        if self._cast.settings.on_alarm == "pause":
            context.record("paused", kinds=[alarm["kind"] for alarm in new])
            return "review"
        self._roll_back(story, "\n".join(alarm["detail"] for alarm in new))
        return "alarm"

    def _roll_back(self, story: CoevolutionState, why: str) -> None:
        """To where the run began: no later state has been through the sealed test."""
        context, run, tip = self._context, self._run, self._branch.tip
        if not run.rolled_back:
            require_untouched(context)  # or one half would be rolled back without the other
        start = story.start["sides"] if story.start else None
        wanted = Span(FOLDER, self._repository, start, tip, run.id, story.written).restored(tip)
        if wanted != self._repository.entries(tip):
            text = message(f"Roll back {FOLDER}/ of run {run.id}", why, [("Run", run.id)])
            self._branch.advance(wanted, text, run.id, Moved(), tip)
        if run.incumbent != run.baseline and not run.rolled_back:
            sealed.roll_back(context, why)
        if context.repository.harness(self._branch.tip).hash != context.harness(run.baseline).hash:
            raise HarnessoptError(f"the rollback did not restore {run.baseline[:10]}")
