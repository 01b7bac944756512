"""A critic, rewarded only when the agent passes with its advice and fails again without."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from statistics import fmean

from harnessopt.coevolve.files import path_of, read_rows, with_rows
from harnessopt.coevolve.side import MATERIAL, Move, Side, Stage, Turn
from harnessopt.coevolve.sides.league import (
    HEAT,
    Counterpart,
    Example,
    contest,
    league_file,
    read_league,
)
from harnessopt.core.errors import CapReached, InputError
from harnessopt.core.nouns import Edit, Rollout, Task, as_messages, digest
from harnessopt.core.text import clip, one_line, words
from harnessopt.harness.snapshot import Harness
from harnessopt.models.meter import Meter
from harnessopt.propose import briefing
from harnessopt.propose.base import SIBLINGS, Evidence, appended, citing
from harnessopt.propose.procedures import situation
from harnessopt.search.leaks import Haystack
from harnessopt.suites.scorers import targets
from harnessopt.suites.suite import Suites

LEAGUE, ADVICE = path_of("critic.yaml"), path_of("advice.jsonl")
_FIRST = Counterpart(prompt="Say what the agent should do differently.")
_FORM = f"""

You are shown a task that an AI agent failed, and what it did. Reply with one sentence of advice \
that would hold for other tasks too. Do not give the answer. {MATERIAL}"""
_COACH = """\
You direct a critic, whose one sentence of advice should make an AI agent pass a task that it \
failed. You are shown its instructions, and advice that did and did not help. Reply with \
{"prompt": "better instructions for the critic"}."""
_OBSERVED, _FAILURES, _REMATCH = 32, 16, 3


def _advice(files: Harness) -> list[str]:
    found = []
    for where, row in read_rows(files, ADVICE):
        if not isinstance(said := row.get("advice"), str):
            raise InputError(f"{where}: no 'advice'")
        found.append(one_line(said, 600))
    return found


class Critic(Side):
    name = "critic"

    def tasks(self, files: Harness, suites: Suites) -> list[Task]:
        read_league(files, LEAGUE)
        _advice(files)
        return []

    def prepare(self, turn: Turn, stage: Stage, awake: bool) -> None:
        stage.proposers.append(_Advised(_advice(turn.files)))

    def move(self, turn: Turn) -> Move:
        league, match = read_league(turn.files, LEAGUE) or [_FIRST], _Match(turn)
        failures = [one for one in turn.observed(_OBSERVED) if one.score != 1][:_FAILURES]
        winner, record = None, dict[str, object]()
        with suppress(CapReached):  # the advice that has helped by then is kept
            if failures:  # a past critic may suit today's failures better than the newest
                recent = reversed(league[-_REMATCH:])
                best = max(
                    recent, key=lambda c: fmean(r or 0 for r in match.reward(c, failures[:HEAT]))
                )
                winner, record = contest(
                    turn, league[-1], match.challengers(best), failures, match.reward
                )
        known = _advice(turn.files)
        helped = [
            one
            for one in dict.fromkeys(e.output for e, good in match.given if good)
            if one not in known
        ]
        files = with_rows(turn.files, ADVICE, ({"advice": one} for one in helped))
        files |= {LEAGUE: league_file([*league, winner])} if winner else {}
        summary = (
            f"Keep {len(helped)} piece(s) of advice that helped"
            + ", and a better critic" * bool(winner)
        )
        details = {"given": len(match.given), "league": len(league) + bool(winner), **record}
        return Move(summary, files, details=details)


class _Match:
    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._given: dict[str, tuple[Example, bool]] = {}

    @property
    def given(self) -> list[tuple[Example, bool]]:
        """Each piece of advice, and whether it helped."""
        return list(self._given.values())

    def reward(self, critic: Counterpart, failures: Sequence[Rollout]) -> list[float | None]:
        turn, context = self._turn, self._turn.context
        advice = context.evaluator.executor.run(
            [partial(self._advise, critic, f) for f in failures]
        )
        draw = context.arm(context.incumbent, f"retry/{turn.number}").draw
        without = turn.played([one.task for one in failures], draw)
        retried = turn.played(
            [_told(f.task, a) for f, a in zip(failures, advice, strict=True)], draw
        )
        rewards: list[float | None] = []
        for failure, said, plain, advised in zip(failures, advice, without, retried, strict=True):
            unscored = plain.score is None or advised.score is None
            rewards.append(None if unscored else max((advised.score or 0) - (plain.score or 0), 0))
            if said:
                self._given[advised.task.id] = (
                    Example(input=_case(failure), output=said),
                    bool(rewards[-1]),
                )
        return rewards

    def challengers(self, best: Counterpart) -> list[Counterpart]:
        taught = best.taught([example for example, helped in self.given if helped])
        shown = (f"{'Helped' if good else 'Did not help'}: {e.output}" for e, good in self.given)
        given = "\n".join([f"Instructions: {best.prompt}", *shown])
        prompt = self._turn.ask_json("critic/coach", _COACH, given).get("prompt")
        if not (isinstance(prompt, str) and prompt.strip()):
            return [taught]
        return [taught, taught.model_copy(update={"prompt": clip(prompt.strip(), 2000)})]

    def _advise(self, critic: Counterpart, failure: Rollout) -> str:
        """It is shown neither the target nor the feedback, and earns nothing by guessing them."""
        scope = f"critic/{digest(critic, failure.task.id)}"
        said = one_line(
            self._turn.ask(scope, critic.prompt + _FORM, critic.turns(_case(failure))), 600
        )
        tells = any(Haystack([said]).holds(words(target)) for target in targets(failure.task))
        return "" if tells or self._turn.context.leaks.quotes_held_out(said) else said


def _case(failure: Rollout) -> str:
    task, replied = (
        f"Task: {clip(situation(failure), 1500)}",
        f"It replied: {clip(failure.output, 600)}",
    )
    return "\n".join([task, *briefing.steps(failure.trace), replied])


def _told(task: Task, advice: str) -> Task:
    if not advice:
        return task
    messages = as_messages(task.input)
    first = next(n for n, message in enumerate(messages) if message["role"] == "user")
    told = {"role": "user", "content": f"Advice: {advice}\n\n{messages[first]['content']}"}
    given = [*messages[:first], told, *messages[first + 1 :]]
    return task.variant(digest(advice)[:6], input=told["content"] if len(given) == 1 else given)


class _Advised:
    """Offers each piece of advice that helped as a note for the harness's memory."""

    name, siblings = "critic", SIBLINGS

    def __init__(self, advice: Sequence[str]) -> None:
        self._advice = advice

    def propose(self, evidence: Evidence, meter: Meter) -> Edit | None:
        return next(self.offers(evidence), None)

    def offers(self, evidence: Evidence) -> Iterator[Edit]:
        harness, tried = evidence.harness, {one.strategy for one in evidence.history}
        places = (
            harness.layout.file_for(c, "advice.md")
            for c in ("memory", "system_prompt")
            if c in evidence.room
        )
        if not (path := next(filter(None, places), None)) or not evidence.failures:
            return
        for advice in reversed(self._advice):
            if (
                strategy := f"advice {digest(advice)[:6]}"
            ) not in tried and advice not in harness.text(path):
                files = {path: harness.encode(path, appended(harness.text(path), f"- {advice}"))}
                edit = citing(files, f"Follow the critic's advice. {advice}", evidence.failures)
                yield replace(edit, strategy=strategy)
