"""The templates' filters, which write numbers and text for the page."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from markupsafe import Markup

from harnessopt.core.escapes import printable
from harnessopt.core.journal.candidate import LINE, OVERTAKEN, PROBE, SWEEP
from harnessopt.core.nouns import Effect

_FATES: dict[str | None, str] = {
    "checks": "failed a check",
    PROBE: "fell on train",
    OVERTAKEN: "overtaken by another edit",
    LINE: "good on train, never gated",
    SWEEP: "taken off the line",
    "gate": "stopped at the gate",
    "regression": "vetoed",
    "cap": "cut by the cap",
    "outage": "cut by an outage",
}
_MINUS = str.maketrans("-", "\u2212")


def spelled(value: Any) -> Any:
    """Escape each character that could hide or disguise text."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(value.replace("\r\n", "\n"))
    return value


def share(value: float | None) -> str:
    return "\u2013" if value is None else f"{value:.1%}"


def points(gain: float) -> str:
    return f"{gain * 100:+z.1f}".translate(_MINUS)


def signed(number: int) -> str:
    return f"{number:+,}".translate(_MINUS)


def whole(number: float) -> str:
    return f"{number:,.0f}"


def counted(number: float, noun: str) -> str:
    return f"{whole(number)} {noun}{'s' * (number != 1)}"


def money(amount: float, like: float | None = None) -> str:
    """Dollars, to two significant digits at least. `like` sets the digits for a whole column."""
    like = amount if like is None else like
    places = next((n for n in (2, 3, 4, 5) if like >= 10 ** (1 - n) or not like), 6)
    return f"${amount:,.{places}f}"


def expense(amount: float, unit: str) -> str:
    return money(amount) if unit == "dollars" else f"{amount:,.1f} {unit}"


def duration(minutes: float) -> str:
    if minutes < 1:
        return counted(round(minutes * 60), "second")
    return f"{minutes:.1f} minutes" if minutes < 120 else f"{minutes / 60:.1f} hours"


def moment(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M} UTC"


def plain(name: str) -> str:
    return name.replace("_", " ")


def fate(stage: str | None) -> str:
    """What became of an edit that was not kept, by the stage that it reached."""
    return _FATES.get(stage, stage or "")


def pieces(text: str) -> list[str]:
    """Split at backticks into prose and code by turns. An unclosed backtick is prose."""
    found = text.split("`")
    return found if len(found) % 2 else [*found[:-2], "`".join(found[-2:])]


def reach(effects: Iterable[Effect | None]) -> float:
    """The half-width of the narrowest round scale that holds these effects' intervals."""
    ends = (end for one in effects if one for end in (one.low, one.gain, one.high))
    widest = max(map(abs, ends), default=1)
    return next((one for one in (0.1, 0.25, 0.5) if widest <= one), 1)


FILTERS = {
    one.__name__: one
    for one in (share, points, signed, whole, counted, money, expense, duration, moment, plain)
} | {"fate": fate, "pieces": pieces, "reach": reach}
