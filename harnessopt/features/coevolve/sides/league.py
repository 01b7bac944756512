"""A counterpart (the simulated user or the critic), its past versions, and how one is added."""

from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, TypeVar

from pydantic import AfterValidator, Field

from harnessopt.core.errors import did_you_mean
from harnessopt.core.nouns import Message, Rollout, Task
from harnessopt.core.settings import Settings
from harnessopt.core.stats import Pair
from harnessopt.core.text import clip
from harnessopt.engine.search.gate import gate
from harnessopt.features.coevolve.events import ContestDetails, GateDetails, LeagueDetails
from harnessopt.features.coevolve.folder import VersionedFile, as_yaml, read_yaml
from harnessopt.features.coevolve.side import Toolkit
from harnessopt.features.coevolve.sides.styles import STYLES
from harnessopt.harness.snapshot import Harness

T = TypeVar("T")
_FIRST_CASES = 4  # on which the best challenger is picked; the gate has the others
_MOST_EXAMPLES, _RESULTS = 6, 16


def _style(name: str) -> str:
    if name not in STYLES:
        raise ValueError(f"unknown style '{name}'; {did_you_mean(name, STYLES)}")
    return name


class Example(Settings):
    """A worked example for a counterpart. The class's name is in the digests of cached calls."""

    input: str
    output: str


class Counterpart(Settings):
    """A counterpart's own small harness."""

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


class _League(VersionedFile):
    league: Annotated[list[Counterpart], Field(max_length=1000)] = []  # the newest last


def read_league(files: Harness, path: str) -> list[Counterpart]:
    return read_yaml(files, path, _League).league


def league_file(league: Sequence[Counterpart]) -> bytes:
    return as_yaml({"league": [one.model_dump(exclude_defaults=True) for one in league]})


def replayed(toolkit: Toolkit, tasks: Sequence[Task]) -> list[Rollout]:
    """Play the tasks afresh. One rollout chose each, and a noisy agent's luck must not count."""
    context = toolkit.context
    return toolkit.played(tasks, context.arm(context.incumbent, f"contest/{toolkit.round}").draw)


def with_revised_prompt(
    toolkit: Toolkit, counterpart: Counterpart, instructions: str, results: Iterable[str]
) -> Counterpart | None:
    """The counterpart with a new prompt, which a model writes after reading how it has fared."""
    shown = "\n".join([f"Now: {counterpart.prompt or '(nothing)'}", *list(results)[-_RESULTS:]])
    # The scope is in the keys of cached calls, so it keeps its old name.
    prompt = toolkit.ask_json("coach", instructions, shown).get("prompt")
    if not (isinstance(prompt, str) and prompt.strip()):
        return None
    return counterpart.model_copy(update={"prompt": clip(prompt.strip(), 2000)})


def leader(entrants: Iterable[Counterpart], cases: Sequence[T], reward: Reward[T]) -> Counterpart:
    """The entrant that does best on the first few cases. The earlier one wins a tie."""
    return max(entrants, key=lambda one: sum(r or 0 for r in reward(one, cases[:_FIRST_CASES])))


def contest(
    toolkit: Toolkit,
    holder: Counterpart,
    challengers: Sequence[Counterpart],
    cases: Sequence[T],
    reward: Reward[T],
) -> tuple[Counterpart | None, GateDetails]:
    """Pick the best challenger on a few cases, and gate it against the holder on the rest.

    Returns the challenger if it won, and the gate's verdict.
    """
    rest = cases[_FIRST_CASES:]
    if not (challengers := [one for one in challengers if one != holder]) or not rest:
        return None, GateDetails(verdict="inconclusive", effect=None)
    best = leader(challengers, cases, reward)

    def measure(batch: Sequence[T]) -> list[Pair]:
        return list(zip(reward(holder, batch), reward(best, batch), strict=True))

    context = toolkit.context
    verdict = gate(rest, measure, context.config.alpha, context.seed("contest", toolkit.round))
    record = GateDetails(verdict=verdict.outcome, effect=verdict.effect)
    return best if verdict.outcome == "accepted" else None, record


def league_details(league: Sequence[Counterpart], record: GateDetails | None) -> LeagueDetails:
    """`record` is the contest's verdict, if it reached one."""
    size = len(league)
    return ContestDetails(league=size, **dict(record)) if record else LeagueDetails(league=size)
