"""A journal's runs, retold as the decisions of an editor.

Whoever made an edit, its prompt is rebuilt from the rollouts that there were at the time, and the
edit is put as the reply that would make it. So every run teaches, though no editor took part, and
an investigator's long conversation is salvaged as the one edit that it came to.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from harnessopt.core.errors import HarnessoptError
from harnessopt.core.journal.candidate import MERGER, PRUNER, Candidate
from harnessopt.core.journal.events import MalformedReply, Settled
from harnessopt.core.journal.run_events import Judged, Proposed, Reflected
from harnessopt.core.journal.runs import Run, replayed
from harnessopt.core.nouns import Briefing, Rollout
from harnessopt.core.text import one_line
from harnessopt.engine.search.context import Context
from harnessopt.engine.search.division import rows_of
from harnessopt.engine.search.observe import BATCH, evidence_of, latest
from harnessopt.engine.search.reflect import measured_effect
from harnessopt.features.train.data.rewards import FORESIGHT, UNUSABLE
from harnessopt.features.train.data.rollout_index import RolloutIndex
from harnessopt.features.train.data.source import Decision, HistorySource, RatedAnswer
from harnessopt.features.train.events import GroupMeasured
from harnessopt.features.train.settings import TrainConfig
from harnessopt.harness.landed import landed_edits
from harnessopt.harness.snapshot import Harness
from harnessopt.propose.editor import Brief
from harnessopt.propose.reflector import EditTrial, advice_in
from harnessopt.propose.reply import Malformed

_CHARACTERS_A_TOKEN = 3
_MOST_PAIRS = 48


@dataclass
class EditOutcome:
    """An edit, and what became of it."""

    candidate: Candidate
    trial: EditTrial
    events: list[int]  # those that proposed and judged it
    effect: str | None = None  # None if the checks refused it
    gain: float = 0  # on train, over its own parent
    regressed: bool = False
    good: bool = False

    @property
    def directive(self) -> str:
        name = self.candidate.strategy
        return f"Use {name}." if name else one_line(self.candidate.rationale, 200)


class EditHistory:
    """The edits of one harness's runs, and the decisions that an editor can learn from them."""

    def __init__(self, source: HistorySource, settings: TrainConfig, size: Briefing) -> None:
        self.source, self._settings, self._size = source, settings, size
        self.left_out = Counter[str]()  # edits, by the reason
        self._journal, self._runs = source.evaluator.journal, dict[str, Run]()
        self._events = defaultdict[str, list[int]](list)  # by candidate
        self._judged: dict[str, int] = {}
        for run, stored in replayed(self._journal):
            self._runs[run.id] = run
            if isinstance(event := stored.event, Proposed | Judged | Reflected):
                self._events[event.id].append(stored.id)
            if isinstance(event, Judged):
                self._judged[event.id] = stored.id
        self._runs = {n: run for n, run in self._runs.items() if run.objective == "quality"}
        edits = (one for run in self._runs.values() for one in run.candidates)
        self.vetoed = {one.harness for one in edits if one.stage == "regression"}
        for run in list(self._runs.values()):
            teachers = {row for one in run.candidates for row in one.teachers}
            if teachers and teachers & rows_of(source.evaluator.suites.held_out):
                self.left_out["validation rows taught its run"] += len(run.candidates)
                del self._runs[run.id]

    @cached_property
    def rollout_index(self) -> RolloutIndex:
        return RolloutIndex(self.source.evaluator, self.source.fresh.leaks)

    @cached_property
    def outcomes(self) -> dict[str, EditOutcome]:
        found = {}
        for run in self._runs.values():
            context, undone = self.source.context(run), self._undone(run)
            for one in run.candidates:
                if one.proposer in (MERGER, PRUNER) or one.id not in self._judged:
                    continue
                try:
                    if outcome := self._outcome(context, one, one.id in undone):
                        found[one.id] = outcome
                except HarnessoptError:
                    self.left_out["git no longer has it"] += 1
        return found

    def decisions(self) -> Iterator[Decision]:
        yield from self._proposals()
        yield from (self._reflection(one) for one in self.outcomes.values() if one.effect)
        for stored in self._journal.stream(GroupMeasured):
            if (group := stored.event).briefing == self._size:
                answers = [RatedAnswer(**dict(one), written_by="model") for one in group.answers]
                told = group.role, self.source.name, stored.run, group.messages
                yield Decision(*told, [stored.id], answers)

    def siblings(self, brief: Brief) -> list[str]:
        """The edits that were made to the brief's harness, kept or not, each as a reply to it."""
        parent = brief.evidence.harness.hash
        made = (one for one in self.outcomes.values() if one.trial.before.hash == parent)
        return list(dict.fromkeys(filter(None, (self._reply(brief, one) for one in made))))

    def _undone(self, run: Run) -> set[str]:
        repository = self.source.repository
        tip = repository.resolve(run.settings.ref) or repository.resolve("HEAD")
        edits = landed_edits(repository, tip) if any(c.landed for c in run.candidates) else []
        return {edit.candidate for edit in edits if edit.run == run.id and not edit.in_force}

    def _outcome(self, context: Context, one: Candidate, undone: bool) -> EditOutcome | None:
        run, effect = context.run, measured_effect(one)
        if not effect and (one.stage != "checks" or one.reason.startswith(("leak", "the same"))):
            self.left_out["it was never measured"] += 1
            return None
        parent = run.candidate(one.parent) if one.builds_on else None
        before = context.harness(parent.commit if parent else one.written[0])
        after, until = context.harness(one.written[1]), self._judged[one.id]
        pairs = self._pairs(context, before, after, until)
        trial = EditTrial(before, after, one.strategy or one.rationale, pairs, self._size)
        if not effect:
            return EditOutcome(one, trial, self._events[one.id])
        if not pairs:
            self.left_out["its tasks are no longer in train"] += 1
            return None
        own, below = (c.gain if c else 0 for c in (one, parent))
        used = any(map(trial.took_part, pairs))
        starts = {context.harness(one.written[0]).hash, before.hash}
        regressed = one.harness in self.vetoed or run.rolled_back
        regressed |= any(self.rollout_index.regressed(start, after.hash, until) for start in starts)
        # A gain on train that the gate could neither prove nor refute is still worth imitating.
        gained = one.verdict == "accepted" or (one.joined and not one.out and own > below)
        good = gained and used and not (regressed or one.declined or undone)
        gain = own - below if used else min(own - below, 0)
        return EditOutcome(one, trial, self._events[one.id], effect, gain, regressed, good)

    def _pairs(
        self, context: Context, before: Harness, after: Harness, until: int
    ) -> list[tuple[Rollout, Rollout]]:
        news = list(self.rollout_index.rollouts(after.hash, context.fair_train(after), until))
        return [
            (old, new)
            for new in news[:_MOST_PAIRS]
            for old in self.rollout_index.rollouts(before.hash, [new.task], until)
        ]

    def _proposals(self) -> Iterator[Decision]:
        """The Proposer's decisions. The edits of one round share the prompt of the first."""
        asked: dict[tuple[str, int, str], tuple[Brief, list[RatedAnswer]] | None] = {}
        for run, stored in replayed(self._journal, MalformedReply):
            event = stored.event
            outcome = self.outcomes.get(event.id) if isinstance(event, Proposed) else None
            if run.id not in self._runs or not (outcome or isinstance(event, MalformedReply)):
                continue
            parent = outcome.candidate.parent if outcome else run.incumbent_id
            if (key := (run.id, run.rounds, parent)) not in asked:
                brief = self._brief(run, parent, stored.id)
                asked[key] = (brief, []) if brief else None
            if (found := asked[key]) and (
                answer := self._edit(found[0], outcome)
                if outcome
                else self._fault(found[0], stored.id)
            ):
                found[1].append(answer)
        for (name, _, _), found in asked.items():
            if found and found[1]:
                brief, answers = found
                shown = [one.id for one in brief.shown]
                yield Decision("proposer", self.source.name, name, brief.messages(), shown, answers)

    def _brief(self, run: Run, parent: str, until: int) -> Brief | None:
        """Rebuild the prompt that a proposer would have had. `run` is as it was at `until`."""
        context, tree = self.source.context(run), parent != run.incumbent_id
        later = self._runs[run.id].candidates
        cited = {n for one in later if one.round == run.rounds + 1 for n in one.evidence}
        try:
            harness = context.harness(run.candidate(parent).commit) if tree else context.incumbent
            if not (seen := latest(context)):  # 0.3.0 did not record what it had observed
                seen = list(
                    self.rollout_index.rollouts(harness.hash, context.fair_train(harness), until)
                )
                last = max((n for n, one in enumerate(seen) if one.id in cited), default=BATCH)
                seen = seen[: (last // BATCH + 1) * BATCH]
            evidence = evidence_of(context, harness, seen)
        except HarnessoptError:
            return None
        ran = [one for c in run.entrants if (one := self.outcomes.get(c.id)) and one.effect]
        said = [(one.trial.read(self._best(one).text), one.trial.name) for one in ran]
        advice = evidence.advice or [advice_in(*one) for one in said]
        brief = Brief(replace(evidence, advice=advice), self._size)
        return brief if brief.open else None

    def _edit(self, brief: Brief, outcome: EditOutcome) -> RatedAnswer | None:
        if not (text := self._reply(brief, outcome)):
            self.left_out["no reply of train.max_tokens could make it"] += 1
            return None
        usable = outcome.effect and not outcome.regressed
        reward = max(outcome.gain, UNUSABLE) if usable else UNUSABLE
        return RatedAnswer(text, reward, outcome.events, outcome.candidate.proposer, outcome.good)

    def _reply(self, brief: Brief, outcome: EditOutcome) -> str | None:
        one, most = outcome.candidate, self._settings.max_tokens * _CHARACTERS_A_TOKEN
        text = brief.reply_for(outcome.trial.after, one.strategy, one.rationale)
        return text if text and len(text) <= most else None

    def _fault(self, brief: Brief, malformed: int) -> RatedAnswer | None:
        """The unusable reply of a `MalformedReply`, whose call was settled just before it."""
        stored = self._journal.get(malformed - 1)
        if not (stored and isinstance(stored.event, Settled) and stored.event.reply):
            return None
        try:
            brief.read(text := stored.event.reply["text"])
        except Malformed:
            return RatedAnswer(text, UNUSABLE, [stored.id, malformed], "model")
        return None

    def _reflection(self, outcome: EditOutcome) -> Decision:
        trial, best, said = outcome.trial, self._best(outcome), outcome.candidate.reflection
        others = [one for one in self._advices(outcome) if one.text != best.text]
        wrong = ("same", "revise") if outcome.effect == "better" else ("better", "keep")
        others += [RatedAnswer(trial.reply_for(*wrong), 0, outcome.events, "hindsight")]
        if said and said.reply is not None and said.expect != outcome.effect:
            reward = UNUSABLE * (said.fault is not None)
            others += [RatedAnswer(said.reply, reward, outcome.events, "model")]
        shown = [one.id for pair in trial.shown for one in pair]
        answers = [best, *(replace(one, good=False) for one in others)]
        told = "reflector", self.source.name, outcome.candidate.run, trial.messages()
        return Decision(*told, shown, answers)

    def _best(self, outcome: EditOutcome) -> RatedAnswer:
        return max((one for one in self._advices(outcome) if one.good), key=lambda one: one.reward)

    def _advices(self, outcome: EditOutcome) -> Iterator[RatedAnswer]:
        """Advice in hindsight. Each names a measured edit, in this one's place or on top of it."""
        own, effect = outcome.candidate, outcome.effect
        assert effect
        stands = effect == "better" and not outcome.regressed
        plain = outcome.trial.reply_for(effect, "keep" if stands else "revise")
        yield RatedAnswer(plain, FORESIGHT, outcome.events, "hindsight", good=True)
        for other in self._by_parent[own.run, own.parent] + self._by_parent[own.run, own.id]:
            if other is outcome:
                continue
            on_top = other.candidate.parent == own.id
            action, gain = (
                ("combine", other.gain) if on_top else ("revise", other.gain - outcome.gain)
            )
            text = outcome.trial.reply_for(effect, action, other.directive)
            reward = UNUSABLE if other.regressed else gain + FORESIGHT
            good = other.good and (stands or not on_top)
            yield RatedAnswer(text, reward, outcome.events + other.events, "hindsight", good)

    @cached_property
    def _by_parent(self) -> dict[tuple[str, str], list[EditOutcome]]:
        found = defaultdict[tuple[str, str], list[EditOutcome]](list)
        for one in self.outcomes.values():
            found[one.candidate.run, one.candidate.parent] += [one] * bool(one.effect)
        return found
