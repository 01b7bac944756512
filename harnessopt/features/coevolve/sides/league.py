"""A counterpart's harness, the league of its past versions, and how a new one gets in."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, Field

from harnessopt.core.errors import did_you_mean
from harnessopt.core.nouns import Message, Rollout, Task
from harnessopt.core.settings import Settings
from harnessopt.core.stats import Pair
from harnessopt.core.text import clip
from harnessopt.engine.search.gate import gate
from harnessopt.features.coevolve.files import Stored, as_yaml, read_yaml
from harnessopt.features.coevolve.side import Turn
from harnessopt.features.coevolve.sides.styles import STYLES
from harnessopt.harness.snapshot import Harness

T = TypeVar("T")
_HEAT = 4  # cases on which challengers race; the gate has the others
_MOST_EXAMPLES, _RESULTS = 6, 16


def _style(name: str) -> str:
    if name not in STYLES:
        raise ValueError(f"unknown style '{name}'; {did_you_mean(name, STYLES)}")
    return name


class Example(Settings):
    input: str
    output: str


class Counterpart(Settings):
    prompt: str = ""
    examples: list[Example] = []
    styles: list[Annotated[str, AfterValidator(_style)]] = []

    def turns(self, given: str) -> list[Message]:
        shown = (
            pair for e in self.examples for pair in (("user", e.input), ("assistant", e.output))
        )
        return [{"role": role, "content": text} for role, text in (*shown, ("user", given))]

    def taught(self, examples: Sequence[Example]) -> "Counterpart":
        return self.model_copy(update={"examples": [*self.examples, *examples][-_MOST_EXAMPLES:]})


Reward = Callable[[Counterpart, Sequence[T]], list[float | None]]


class _League(Stored):
    league: Annotated[list[Counterpart], Field(max_length=1000)] = []  # the newest last


def read_league(files: Harness, path: str) -> list[Counterpart]:
    return read_yaml(files, path, _League).league


def league_file(league: Sequence[Counterpart]) -> bytes:
    return as_yaml({"league": [one.model_dump(exclude_defaults=True) for one in league]})


def replayed(turn: Turn, tasks: Sequence[Task]) -> list[Rollout]:
    """The cases were chosen by one rollout each, so a noisy agent's luck there must not count."""
    context = turn.context
    return turn.played(tasks, context.arm(context.incumbent, f"contest/{turn.number}").draw)


def coached(
    turn: Turn, counterpart: Counterpart, instructions: str, results: Iterable[str]
) -> Counterpart | None:
    """With the prompt that a model writes after reading how it has fared."""
    shown = "\n".join([f"Now: {counterpart.prompt or '(nothing)'}", *list(results)[-_RESULTS:]])
    prompt = turn.ask_json("coach", instructions, shown).get("prompt")
    if not (isinstance(prompt, str) and prompt.strip()):
        return None
    return counterpart.model_copy(update={"prompt": clip(prompt.strip(), 2000)})


def leader(entrants: Iterable[Counterpart], cases: Sequence[T], reward: Reward[T]) -> Counterpart:
    """The first of those that do best in the heat."""
    return max(entrants, key=lambda one: sum(r or 0 for r in reward(one, cases[:_HEAT])))


def contest(
    turn: Turn,
    holder: Counterpart,
    challengers: Sequence[Counterpart],
    cases: Sequence[T],
    reward: Reward[T],
) -> tuple[Counterpart | None, dict[str, Any]]:
    """The leader of a race on some cases, if it then beats the holder at the gate on the rest."""
    rest = cases[_HEAT:]
    if not (challengers := [one for one in challengers if one != holder]) or not rest:
        return None, {"verdict": "inconclusive", "effect": None}
    best = leader(challengers, cases, reward)

    def measure(batch: Sequence[T]) -> list[Pair]:
        return list(zip(reward(holder, batch), reward(best, batch), strict=True))

    context = turn.context
    verdict = gate(rest, measure, context.config.alpha, context.seed("contest", turn.number))
    record = {"verdict": verdict.outcome, "effect": verdict.effect and asdict(verdict.effect)}
    return best if verdict.outcome == "accepted" else None, record
