"""Failures that the user sees as a message, and the signals that stop work."""

from collections.abc import Iterable
from difflib import get_close_matches


class HarnessoptError(Exception):
    """The command failed for a reason that the message explains."""

    exit_status = 1


class InputError(HarnessoptError):
    """A flag or a file is wrong."""

    exit_status = 2


class Unscored(Exception):
    """A provider or scorer failed, which says nothing about the harness."""


class CapReached(Exception):
    """The next call or rollout can never fit in the budget. Holds the measure's name."""


class Interrupted(Exception):
    """The user asked to stop, so a worker starts nothing new."""


class AgentFailed(Exception):
    """The agent crashed or ran out of time. The rollout scores zero, and the run goes on."""

    def __init__(self, *args: object, output: str = "") -> None:
        super().__init__(*args)
        self.output = output  # such as a traceback


class Paused(HarnessoptError):
    """A subscription cannot be used for now. The work goes on once it can."""


class HarnessChanged(HarnessoptError):
    """The harness or its branch changed under us. The user's change wins."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """The closest choice as a suggestion, or else all of them."""
    known = list(choices)
    close = get_close_matches(word.lower(), known, n=1)
    return f"did you mean '{close[0]}'?" if close else f"choose from {', '.join(known)}"
