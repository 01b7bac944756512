"""The Rules that come with us. They are our own code, so they need no sandbox."""

import random
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from harnessopt.core.nouns import digest
from harnessopt.core.settings import Settings

Event = Mapping[str, Any]
Changes = dict[str, Any]
Chance = Annotated[float, Field(gt=0, le=1)]
Said = Annotated[str, Field(min_length=1, max_length=2000)]


class Stock(Settings):
    """A built-in Rules. Its fields are the options, and its hooks get a file's hooks' events."""

    def filter_action(self, event: Event) -> Changes:
        return {}

    def modify_transition(self, event: Event) -> Changes:
        return {}

    def filter_observation(self, event: Event) -> Changes:
        return {}


def _dice(event: Event) -> random.Random:
    return random.Random(digest(event["seed"], event["step"]))


class FlakyTool(Stock):
    """Makes a tool fail by chance, but never twice in a row, so a retry gets through."""

    tool: str | None = None
    chance: Chance = 0.5
    message: Said = "That did not work this time."

    def filter_action(self, event: Event) -> Changes:
        state = event["state"]
        if self.tool not in (None, event["name"]) or state.pop("failed", False):
            return {}
        state["failed"] = _dice(event).random() < self.chance
        return {"block": self.message} if state["failed"] else {}


class NoisyObservation(Stock):
    """Adds an irrelevant line to observations."""

    chance: Chance = 1
    lines: Annotated[list[Said], Field(min_length=1, max_length=100)] = [
        "A door slams somewhere.",
        "It has started to rain.",
        "Someone left a note about Tuesday.",
        "A clock is ticking.",
    ]

    def filter_observation(self, event: Event) -> Changes:
        if (dice := _dice(event)).random() >= self.chance:
            return {}
        return {"observation": f"{event['observation']} {dice.choice(self.lines)}".strip()}


class BannedShortcut(Stock):
    """Refuses the calls of one tool that contain some text."""

    tool: str
    containing: str = ""
    message: Said = "That is not allowed here. Find another way."

    def filter_action(self, event: Event) -> Changes:
        given = " ".join(map(str, event["arguments"].values())).casefold()
        banned = event["name"] == self.tool and self.containing.casefold() in given
        return {"block": self.message} if banned else {}


class Hint(Stock):
    text: Said
    when: Literal["start", "refused"] = "refused"

    def modify_transition(self, event: Event) -> Changes:
        return self._added(event) if self.when == "refused" and event["invalid"] else {}

    def filter_observation(self, event: Event) -> Changes:
        return self._added(event) if self.when == "start" and not event["step"] else {}

    def _added(self, event: Event) -> Changes:
        return {"observation": f"{event['observation']} {self.text}".strip()}


STOCK: dict[str, type[Stock]] = {
    "flaky_tool": FlakyTool,
    "noisy_observation": NoisyObservation,
    "banned_shortcut": BannedShortcut,
    "hint": Hint,
}
