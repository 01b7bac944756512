"""Phrases that several views share. All text passes through `line`, and so stays text."""

import math
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.text import Text

from harnessopt.core.escapes import printable
from harnessopt.core.nouns import Effect
from harnessopt.engine.results import SpendSummary, SpendTotals

_RATES = (
    ("per_rollout", 100, "100 rollouts"),
    ("per_dollar", 1, "dollar"),
    ("per_minute", 1, "minute"),
)
_COLOURS = {"accepted": "green", "rejected": "red", "inconclusive": "yellow"}


def line(*parts: str | tuple[str, str]) -> Text:
    """Parts are text, or text and a style. Control characters are spelled out."""
    text = Text()
    for part in parts:
        words, style = (part, "") if isinstance(part, str) else part
        text.append(printable(words), style)
    return text


def count(number: float, noun: str) -> str:
    return f"{int(number):,} {noun}{'' if number == 1 else 's'}"


def share(value: float | None) -> str:
    return "-" if value is None else f"{value:.0%}"


def dollars(amount: float) -> str:
    return f"${amount:.4f}" if 0 < amount < 0.1 else f"${amount:.2f}"


def spend(totals: SpendTotals) -> str:
    calls, rollouts = count(totals.calls, "call"), count(totals.rollouts, "rollout")
    said = f"{dollars(totals.cost)}{' (estimated)' * totals.cost_estimated}, {calls}, {rollouts}"
    if isinstance(totals, SpendSummary) and totals.cached_tokens:
        cached = totals.cached_tokens / (totals.input_tokens or 1)
        return f"{said}, {cached:.0%} of input from the provider's cache"
    return said


def command(words: str, directory: Path, flag: str = "") -> str:
    """A command line to suggest. `flag` is how that command takes its directory."""
    place = [] if directory == Path() else [flag, shlex.quote(str(directory))]
    return " ".join(filter(None, ["harnessopt", words, *place]))


def effect(measured: Effect) -> str:
    unscored = f", {measured.unscored} more unscored" if measured.unscored else ""
    return (
        f"{measured.before:.1%} -> {measured.after:.1%} on {count(measured.tasks, 'task')}"
        f"{unscored} ({measured.gain * 100:+.1f} points, 95% interval "
        f"{measured.low * 100:+.1f} to {measured.high * 100:+.1f})"
    )


def _effect_in(test: Mapping[str, Any]) -> Effect:
    return Effect(**{name: test[name] for name in Effect.__annotations__})


def verdict(outcome: str, reason: str, measured: Effect | None) -> Text:
    detail = f": {reason}" + (f", {effect(measured)}" if measured else "")
    return line((outcome, f"bold {_COLOURS[outcome]}"), detail)


def heading(candidate: Mapping[str, Any]) -> Text:
    parts = ", ".join(candidate["components"]) or "no component"
    source = " of ".join([candidate["proposer"], *candidate.get("merged", ())])
    facts = f" ({source}; {parts}; {candidate['size_change']:+,} bytes) "
    return line((candidate["id"], "bold"), (facts, "dim"), candidate["rationale"])


def sealed_test(test: Mapping[str, Any]) -> Iterator[Text]:
    yield line(("Sealed test: ", "bold"), effect(_effect_in(test)))
    state = ("Verified", "bold green") if test["verified"] else ("Not verified", "bold yellow")
    reused = ", stricter because these test tasks are reused" if test["reused"] else ""
    why = f"p = {test['p']:.2g}, against {test['threshold']:.2g}{reused}"
    if saving := test.get("objective"):
        amounts = " -> ".join(expense(saving[side], saving["unit"]) for side in ("before", "after"))
        yield line(f"  Each rollout: {amounts} ({saving['change']:+.0%})")
        lost, margin = (f"{saving[key] * 100:.1f}" for key in ("loss", "margin"))
        why = f"for the saving, {why}; at most {lost} points are lost, and the margin is {margin}"
        if saving["loss"] > saving["margin"] and (needed := saving.get("tasks_needed")):
            why += f"; that takes about {count(needed, 'test task')}"
    if test["stale"]:
        why = "an edit was committed after this test"
    elif not test["conclusive"]:
        why = "too many tasks could not be scored"
    again = "; the next run tests it again" if test["stale"] or not test["conclusive"] else ""
    yield line("  ", state, f": {why}{again}")
    if (paid := test["tasks"] + test["unscored"]) < test["available"]:
        yield line(f"  The cap paid for {paid} of the {test['available']} test tasks.")


def earlier_tests(result: Mapping[str, Any]) -> Iterator[Text]:
    for one in result.get("earlier", ()):
        yield line(f"The edits that run {one['run']} had left untested:")
        yield from sealed_test(one["test"])
        if one["rolled_back"]:
            yield line("  ", ("Rolled back", "bold red"), ": they tested worse.")


def gains(result: Mapping[str, Any]) -> Iterator[Text]:
    lined = {one["id"] for one in result["candidates"] if len(one["line"]) > 1}
    alone = [one for one in result["contributions"] if one["id"] not in lined]
    for one in alone if len(result["contributions"]) > 1 else ():
        added = (
            effect(Effect(**one["effect"])) if one["effect"] else one.get("note", "not measured")
        )
        yield line(f"Without and with {one['id']}: {added}")
    velocity = result["velocity"]
    rates = (
        f"{float(f'{velocity[key] * 100 * scale:.3g}'):+,.12g} per {unit}"
        for key, scale, unit in _RATES
        if velocity[key] is not None
    )
    yield line(f"Velocity, in {velocity['split']} points: {', '.join(rates)}.")


def expense(amount: float, unit: str) -> str:
    return f"${amount:.6f}" if unit == "dollars" else f"{amount:,.1f} {unit}"


def front(points: Sequence[Mapping[str, Any]], objective: str) -> Iterator[Text]:
    if len(points) < 2:
        return
    steps = objective == "steps"
    yield line(f"Score against {'steps' if steps else 'cost'} for each rollout, on validation:")
    for one in points:
        spent = expense(one["steps"], "steps") if steps else expense(one["cost"], one["unit"])
        tasks = (f"  ({count(one['tasks'], 'task')}{', in force' * one['current']})", "dim")
        yield line(f"  {one['id']:<9}{one['score']:>7.1%}  {spent}", tasks)


def came_true(records: Mapping[str, Mapping[str, int]]) -> Iterator[Text]:
    for name, one in records.items():
        yield line(
            f"{one['came_true']} of {count(one['edits'], 'edit')} from {name} fixed a task that "
            "it named."
        )


def predictions(candidates: Sequence[Mapping[str, Any]]) -> Iterator[Text]:
    if read := [one["reflection"] for one in candidates if one.get("reflection")]:
        right = sum(one.get("expect") == one["measured"] for one in read)
        usual, times = Counter(one["measured"] for one in read).most_common(1)[0]
        yield line(
            f"The Reflector foresaw {right} of {count(len(read), 'effect')}; "
            f"always guessing '{usual}' would have got {times}."
        )


def plan(planned: Mapping[str, Any]) -> Iterator[Text]:
    def points(gain: float | None) -> str:
        return "none" if gain is None else f"{gain * 100:.0f} points"

    tasks, shown, estimate = planned["tasks"], planned["smallest_gain"], planned["estimate"]
    yield line("Tasks: " + ", ".join(f"{n:,} {name}" for name, n in tasks.items() if n))
    regression = f"; smallest regression: {points(planned['smallest_regression'])}"
    yield line(
        f"Smallest detectable gain: {points(shown['validation'])} at the gate, "
        f"{points(shown['test'])} on the test (each found 80% of the time)"
        + (regression if tasks["regression"] else "")
    )
    caps = [
        dollars(cap) if name == "max_cost" else f"{cap:g} {name.removeprefix('max_')}"
        for name, cap in planned["caps"].items()
        if cap is not None
    ]
    sides = " of edits, the other sides" * planned.get("sides", False)
    yield line(
        f"Estimate for {count(estimate['candidates'], 'round')}{sides} and the test: "
        f"{_estimated(estimate)}. Cap: {', '.join(caps) or 'none (the model is free)'}."
    )
    yield from map(warning, planned["warnings"])
    yield from (line((text, "dim")) for text in planned.get("advice", ()))


def _estimated(estimate: Mapping[str, Any]) -> str:
    work = f"{count(estimate['calls'], 'call')}, {count(estimate['rollouts'], 'rollout')}"
    if not estimate["high"]:
        return f"{dollars(0)}, about {work}"
    if not estimate["measured"]:
        low = math.floor(estimate["low"] * 1e4) / 1e4
        return f"{dollars(low)} to {dollars(estimate['high'])}, about {work}"
    return (
        f"about {dollars(estimate['cost'])} (up to {dollars(estimate['high'])}), {work}, "
        f"from {count(estimate['measured'], 'measured rollout')}"
    )


def warning(text: str) -> Text:
    return line(("Warning: ", "bold yellow"), text)


def spent(totals: SpendTotals, stopped: str | None, at_cap: str) -> Iterator[Text]:
    """What was spent, and `at_cap` if the cap stopped the command."""
    yield line(f"Spent {spend(totals)}.")
    if stopped == "cap":
        yield warning(f"the cap was reached, {at_cap}.")
