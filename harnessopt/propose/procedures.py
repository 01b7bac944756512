"""Finds the sequences of tool calls that passed tasks, and generalizes them into rules."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from harnessopt.core.nouns import Rollout
from harnessopt.core.text import words
from harnessopt.propose.recipes.procedures import SLOT, call_for

Rule = dict[str, Any]  # in this `task`, `after` this result, call `name` with `arguments`
_LONGEST, _LONGEST_VALUE, _MOST_SLOTS = 600, 60, 9


@dataclass(frozen=True)
class Move:
    """One tool call of the agent's, with its result."""

    after: str  # the last valid call's result; empty at the start
    name: str
    arguments: dict[str, Any]
    observation: str
    invalid: bool


def situation(rollout: Rollout) -> str:
    """The task as the agent first saw it."""
    seen = (event.get("observation") for event in rollout.trace if event.get("kind") == "input")
    return "\n".join(filter(None, [rollout.task.text, next(seen, None)]))


def moves(rollout: Rollout) -> list[Move]:
    """The agent's own tool calls, without its subagents'."""
    found, last = [], ""
    for event in rollout.trace:
        if event.get("kind") == "tool" and not event.get("agent"):
            seen, invalid = str(event.get("observation") or ""), bool(event.get("invalid"))
            arguments = event["arguments"] if isinstance(event.get("arguments"), dict) else {}
            invalid |= bool(event.get("denied"))
            found.append(Move(last, str(event.get("name")), arguments, seen, invalid))
            last = last if invalid else seen
    return found


def direct_route(rollout: Rollout) -> list[Move]:
    """The agent's calls, without invalid ones or detours that came back to an earlier result."""
    route: list[Move] = []
    for move in (move for move in moves(rollout) if not move.invalid):
        again = [n for n, earlier in enumerate(route) if earlier.after == move.after]
        route = [*route[: again[0] if again else None], move]
    return route


class Procedures:
    """The shortest passing route for each kind of task, with names and numbers made into slots."""

    def __init__(self, rollouts: Sequence[Rollout]) -> None:
        self._failures = [one for one in rollouts if one.score != 1]
        # Whatever has been an argument is a particular: a name, a place, a number.
        valid = (move for one in rollouts for move in moves(one) if not move.invalid)
        values = {v for move in valid for v in move.arguments.values() if isinstance(v, str)}
        short = sorted((v for v in values if 0 < len(v) <= _LONGEST_VALUE), key=len, reverse=True)
        self._particular = re.compile(
            rf"(?<!\w)(?:{'|'.join(map(re.escape, short)) or '$^'})(?!\w)"
        )
        passed = (list(self._rules(one)) for one in rollouts if one.score == 1)
        self.routes: dict[str, list[Rule]] = {}  # the shortest for each kind of task
        for route in sorted(filter(None, passed), key=len):
            self.routes.setdefault(route[0]["task"], route)

    def missed(self) -> list[tuple[Rule, list[Rollout]]]:
        """Each rule that failed episodes departed from, with those episodes."""
        rules = (rule for route in self.routes.values() for rule in route)
        cited = ((rule, [one for one in self._failures if _departs(one, rule)]) for rule in rules)
        return [(rule, failures) for rule, failures in cited if failures]

    def _rules(self, rollout: Rollout) -> Iterator[Rule]:
        task = situation(rollout)
        for move in direct_route(rollout):
            texts = [task, move.after, *move.arguments.values()]
            if not all(isinstance(t, str) and len(t) <= _LONGEST for t in texts):
                return
            particulars = list(dict.fromkeys(self._particular.findall(f"{task}\n{move.after}")))
            if len(particulars) > _MOST_SLOTS or any(map(SLOT.search, texts)):
                return
            general, after, *values = (self._masked(text, particulars) for text in texts)
            # A rule for one task alone, or with a value that came from nowhere, is memorized.
            quotes = len(words(rollout.task.text)) > 3 and rollout.task.text in general
            if general != task and not quotes and all(map(SLOT.search, values)):
                arguments = dict(zip(move.arguments, values, strict=True))
                yield {"task": general, "after": after, "name": move.name, "arguments": arguments}

    def _masked(self, text: str, particulars: list[str]) -> str:
        slots = {value: f"<{number}>" for number, value in enumerate(particulars, 1)}
        return self._particular.sub(lambda found: slots.get(found[0], found[0]), text)


def _departs(rollout: Rollout, rule: Rule) -> bool:
    """Whether the rollout met the rule's situation and made another call."""
    task = situation(rollout)
    wanted = ((move, call_for(rule, task, move.after)) for move in moves(rollout))
    return any(call and call != {"name": m.name, "arguments": m.arguments} for m, call in wanted)
