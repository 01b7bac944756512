"""Failing a command whose figures rest on too few scored rollouts."""

from harnessopt.core.journal.store import Journal
from harnessopt.core.stats import MAX_UNSCORED


def outage(journal: Journal, run: str) -> dict[str, str]:
    """The result's `error`, if over a fifth of the rollouts that `run` played are unscored."""
    played = [event.data["error"] for event in journal.stream("rollout", run=run)]
    errors = list(filter(None, played))
    if len(errors) <= MAX_UNSCORED * len(played):
        return {}
    return {
        "error": f"{len(errors)} of {len(played)} rollouts could not be scored: {errors[0]}\n"
        "Those that were scored are saved, so the same command goes on from there."
    }
