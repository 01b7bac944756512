"""The parts that many commands' results share: what was spent, and what was measured."""

from dataclasses import fields
from typing import Any

from pydantic import model_validator

from harnessopt.core.journal.events import Played
from harnessopt.core.journal.store import Journal
from harnessopt.core.nouns import Effect
from harnessopt.core.result import Result
from harnessopt.core.stats import MAX_UNSCORED
from harnessopt.models.budget import Budget


class SpendTotals(Result):
    """What a command has spent."""

    cost: float
    cost_estimated: bool = False  # whether some dollars are guesses, as on a subscription
    calls: int
    rollouts: int


class SpendSummary(SpendTotals):
    """What a command has spent, with its tokens."""

    input_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0

    @staticmethod
    def of(budget: Budget) -> "SpendSummary":
        spent = budget.spent
        return SpendSummary(
            cost=spent.cost,
            cost_estimated=budget.estimated,
            calls=int(spent.calls),
            rollouts=int(spent.rollouts),
            **budget.tokens,
        )


class WithEffect(Result):
    """A result whose JSON has the keys of its `effect` among its own, or else `gain: null`."""

    effect: Effect | None

    @model_validator(mode="before")
    @classmethod
    def _gathered(cls, given: Any) -> Any:
        if not isinstance(given, dict) or "effect" in given:
            return given
        effect = {one.name: given.get(one.name) for one in fields(Effect)}
        return given | {"effect": None if effect["gain"] is None else effect}

    def _arranged(self, fields: dict[str, Any]) -> dict[str, Any]:
        effect: dict[str, Any] = fields.pop("effect") or {"gain": None}
        return super()._arranged(fields) | effect


def outage(journal: Journal, run: str) -> str | None:
    """The result's `error`, if over a fifth of the rollouts that `run` played are unscored."""
    played = [one.event.error for one in journal.stream(Played, run=run)]
    errors = list(filter(None, played))
    if len(errors) <= MAX_UNSCORED * len(played):
        return None
    return (
        f"{len(errors)} of {len(played)} rollouts could not be scored: {errors[0]}\n"
        "Those that were scored are saved, so the same command goes on from there."
    )
