"""A small house in text: quick to run, and within a small model's reach."""

from collections.abc import Sequence
from pathlib import Path

from harnessopt.core.config import SuiteConfig
from harnessopt.core.nouns import Score, Task
from harnessopt.core.text import words
from harnessopt.envs.base import Action, Step, Tool
from harnessopt.envs.box import Box

CARRIED = "you"
_FILLER = {"the", "a", "an", "to", "into", "up"}
_TOOLS = (
    Tool("go", "walk to a room", {"room": "Its name"}),
    Tool("take", "pick up a thing in your room", {"thing": "Its name"}),
    Tool("drop", "put down a thing that you carry", {"thing": "Its name"}),
    Tool("open", "open a container in your room", {"container": "Its name"}),
)


class TextWorld:
    """A task gives `start` (a room), `places` (each thing's room or container) and `goal`."""

    files: Sequence[Path] = ()
    identity = "1"  # raise it with any change to the rules or their words
    runs_code = False

    def __init__(self, suite: SuiteConfig, root: Path, tasks: Sequence[Task]) -> None:
        pass

    def check(self, task: Task) -> None:
        start, places, goal = map(task.metadata.get, ("start", "places", "goal"))
        if not (isinstance(start, str) and _is_map(places) and _is_map(goal)):
            raise ValueError(
                'a text-world task needs fields like "start": "hall", '
                '"places": {"key": "attic"}, "goal": {"key": "hall"}'
            )
        house = _House(task)
        for thing, place in house.places.items():
            if house.places.get(place) in house.places:
                raise ValueError(f"the {thing} is in a container that is in another")
        for thing, place in house.goal.items():
            if thing not in house.places or thing in house.closed or place in house.places:
                raise ValueError(
                    f"the goal for '{thing}' must move a loose thing to a room or 'you'"
                )
        if house.verify("").value:
            raise ValueError("the goal is met at the start")

    def open(self, task: Task, box: Box) -> "_House":
        return _House(task)


def _is_map(given: object) -> bool:
    return isinstance(given, dict) and all(isinstance(value, str) for value in given.values())


def _name(text: object) -> str:
    return " ".join(word for word in words(str(text)) if word not in _FILLER)


class _House:
    tools = _TOOLS

    def __init__(self, task: Task) -> None:
        self._fields = task.metadata
        self.reset()

    def reset(self) -> str:
        self.room = _name(self._fields["start"])
        self.places, self.goal = (
            {_name(thing): _name(place) for thing, place in self._fields[key].items()}
            for key in ("places", "goal")
        )
        self.closed = self.places.keys() & set(self.places.values())
        named = {self.room, *self.places.values(), *self.goal.values()}
        self._rooms = sorted(named - self.closed - {CARRIED})
        return self.observe()

    def observe(self) -> str:
        opened = sorted((self.places.keys() & set(self.places.values())) - self.closed)
        facts = [*map(self._where, self.places), *(f"The {one} is open." for one in opened)]
        return " ".join([*facts, f"You are in the {self.room}."])

    def step(self, action: Action) -> Step:
        name = _name(next(iter(action.arguments.values())))
        try:
            seen = getattr(self, f"_{action.name}")(name)
        except ValueError as refusal:
            return Step(str(refusal), invalid=True)
        return Step(seen, done=bool(self.verify("").value))

    def verify(self, answer: str) -> Score:
        wrong = [thing for thing, place in self.goal.items() if self.places[thing] != place]
        return Score(float(not wrong), "the goal was not reached" if wrong else "")

    def close(self) -> None:
        """It holds nothing."""

    def _go(self, room: str) -> str:
        if room == self.room:
            raise ValueError(f"You are already in the {room}.")
        if room not in self._rooms:
            raise ValueError(f"That is no room. The rooms are: {', '.join(self._rooms)}.")
        self.room = room
        here = [f"the {thing}" for thing, place in self.places.items() if place == room]
        return f"You are in the {room}." + f" You see {' and '.join(here)}." * bool(here)

    def _take(self, thing: str) -> str:
        self._require_at_hand(thing)
        if thing in self.closed or thing in self.places.values():
            raise ValueError(f"The {thing} is too heavy.")
        self.places[thing] = CARRIED
        return f"You have the {thing}."

    def _drop(self, thing: str) -> str:
        if self.places.get(thing) != CARRIED:
            raise ValueError("You do not have that.")
        self.places[thing] = self.room
        return f"You leave the {thing} in the {self.room}."

    def _open(self, container: str) -> str:
        self._require_at_hand(container)
        if container not in self.closed:
            raise ValueError("That does not open.")
        self.closed.remove(container)
        inside = [f"the {thing}" for thing, place in self.places.items() if place == container]
        return f"The {container} is open. You see {' and '.join(inside)}."

    def _require_at_hand(self, thing: str) -> None:
        if not (place := self.places.get(thing)):
            raise ValueError("There is no such thing.")
        if place == CARRIED:
            raise ValueError(f"You already have the {thing}.")
        if self.places.get(place, place) != self.room:
            raise ValueError(f"The {thing} is not here.")
        if place in self.closed:
            raise ValueError(f"The {place} is closed.")

    def _where(self, thing: str) -> str:
        place = self.places[thing]
        return f"You have the {thing}." if place == CARRIED else f"The {thing} is in the {place}."
