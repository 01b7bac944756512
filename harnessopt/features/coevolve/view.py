"""The results of `rig`, `coevolve` and `audit`, for people."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.text import Text

from harnessopt.core.nouns import Effect
from harnessopt.core.text import one_line
from harnessopt.engine.feature import Status
from harnessopt.engine.history.summary import RunResult
from harnessopt.engine.results import SpendSummary
from harnessopt.views import wording
from harnessopt.views.run import run
from harnessopt.views.wording import command, count, line, share

Result = Mapping[str, Any]
_COLUMNS = (
    "round",
    "held out",
    "steps",
    "invalid actions",
    "verifier failures",
    "generation",
    "kept",
)


def _table(rows: Sequence[Sequence[str]]) -> Iterator[Text]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for number, (first, *rest) in enumerate(rows):
        cells = [first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]
        yield line(("  " + "  ".join(cells), "" if number else "dim"))


def turned(begun: Result) -> Iterator[Text | Status]:
    yield Status(round=f"round {begun['round']} of {begun['of']}")
    awake = (", ".join(begun["awake"]) or "no other side") + " (on a plateau)" * begun["plateau"]
    yield line((f"Round {begun['round']}", "bold"), f": {awake}")


def moved(move: Result) -> Iterator[Text]:
    commit = (f" (committed as {move['commit'][:10]})" if move["commit"] else "", "dim")
    yield line("  ", (move["side"], "bold"), f": {move['summary']}", commit)
    for one in move["details"].get("rigs", ()):
        tried = f", after {count(len(one['attempts']), 'attempt')}" * bool(one["attempts"])
        outcome = (f"{one['reason']}{tried}", "yellow")
        if one["accepted"]:
            outcome = (
                f"{one['aim']} by {one['attempts'][-1]['kind']}: {one['after']:.0%}",
                "green",
            )
        yield line(f"    {one['task']}: passed {one['before']:.0%}; ", outcome)
    for edit in move["details"].get("edits", ()):
        rate = edit["points_per_100_rollouts"]
        where = (
            f" on other suites: {rate['before']:.1f} -> {rate['after']:.1f} points per 100 rollouts"
            if rate
            else ""
        )
        yield line(f"    {edit['reason']} {edit['verdict'].capitalize()}{where}")


def alarm(raised: Result) -> Text:
    return line((f"Alarm, {raised['kind'].replace('_', ' ')}: ", "bold red"), raised["detail"])


def rig(result: dict[str, Any], directory: Path) -> Iterator[Text]:
    yield line()
    kept = [one for one in result["rigs"] if one["accepted"]]
    yield line(
        (f"Rigged {len(kept)} of {count(len(result['rigs']), 'task')}", "bold"),
        ":" if kept else ".",
    )
    for one in kept:
        yield line(f"  {one['file']}: {one['before']:.0%} -> {one['after']:.0%}; {one['weakness']}")
    more = (
        [(command(f"diff {result['commit'][:10]}", directory, "-C"), "read the wrappers")]
        if result["commit"]
        else []
    )
    yield from run(RunResult.model_validate(result), directory, more, result["paused"])


def checked(result: dict[str, Any], directory: Path) -> Iterator[Text]:
    for one in result["checked"]:
        verdict = (
            (one["refusal"], "yellow")
            if one["refusal"]
            else (f"in the band ({one['passed']} of {one['rollouts']} passed)", "green")
        )
        yield line((one["file"], "bold"), f" on {one['task']}: ", verdict)
        for event in one["trace"]:
            if event["kind"] in ("input", "tool") and event.get("observation"):
                call = (
                    " ".join(map(str, [event["name"], *event["arguments"].values()]))
                    if event["kind"] == "tool"
                    else "start"
                )
                yield line(
                    (f"  {one_line(call, 40)}: {one_line(event['observation'], 160)}", "dim")
                )
    if result["stopped"]:
        yield wording.warning("the cap was reached before every rig was checked")
    yield line(f"Spent {wording.spend(SpendSummary.model_validate(result))}.")


def _round_row(report: Result, watched: int) -> list[str]:
    made = wording.dollars(report["generation_cost"])
    made += f", {count(report['generation']['rollouts'], 'rollout')}"
    fewer = f" (of {report['tasks']})" * (report["tasks"] not in (0, watched))
    return [
        str(report["round"] or "start"),
        share(report["held_out"]) + fewer,
        "-" if report["steps"] is None else f"{report['steps']:.1f}",
        str(report["invalid_actions"]),
        str(report["verifier_failures"]),
        made if report["round"] else "",
        " ".join(report["kept"]),
    ]


def coevolve(result: dict[str, Any], directory: Path) -> Iterator[Text]:
    if start := result["start"]:
        rows = (_round_row(one, start["tasks"]) for one in (start, *result["rounds"]))
        yield line()
        yield line(f"On {count(start['tasks'], 'untouched validation task')}:")
        yield from _table([_COLUMNS, *rows])
    yield from map(alarm, {one["kind"]: one for one in result["alarms"]}.values())
    more = [(command("audit", directory, "-C"), "compare with a frozen control")]
    yield from run(
        RunResult.model_validate(result),
        directory,
        more if result["rounds"] else (),
        result["paused"],
    )


def audit(result: dict[str, Any], directory: Path) -> Iterator[Text]:
    yield line()
    yield line((f"Audit of run {result['run']}", "bold"))
    yield from map(wording.warning, result["warnings"])
    yield from _control(result["frozen_control"])
    yield from _cross_play(result["cross_play"]) if result["cross_play"] else ()
    for row in result["ablation"]:
        measured = wording.effect(Effect(**row["effect"])) if row["effect"] else row["reason"]
        yield line((f"Without and with the new {row['component']}: ", "bold"), measured)
    yield from _findings(result["held_out_evaluator"], result["partners"], result["diversity"])
    yield from map(alarm, result["alarms"])
    checks = [result[name]["measured"] for name in ("held_out_evaluator", "partners", "diversity")]
    if any(checks) and not result["alarms"]:
        some = f" from the {sum(checks)} of {len(checks)} checks that were made" * (not all(checks))
        yield line((f"No alarm{some}.", "green"))
    yield line(f"Spent {wording.spend(SpendSummary.model_validate(result))}.")


def _control(frozen: Result) -> Iterator[Text]:
    heading = ("Frozen control -> co-evolved: ", "bold")
    if not frozen["measured"]:
        yield line(heading, f"not measured; {frozen['reason']}")
    else:
        yield from _compared(heading, frozen)
    if not frozen.get("equal_budget", True):
        yield wording.warning(
            "the cap cut the control short. Audit again, and it goes on from there."
        )


def _compared(heading: tuple[str, str], frozen: Result) -> Iterator[Text]:
    steps, spent, equal = frozen["steps"], frozen["spent"]["rollouts"], frozen["budget"]["rollouts"]
    verdict = {
        "better": "Co-evolution did better",
        "worse": "Co-evolution did worse",
        "not shown": "No difference is shown",
    }
    yield line(heading, wording.effect(Effect(**frozen["effect"])))
    yield line(
        f"  {verdict[frozen['verdict']]} on the {frozen['split']} split. "
        f"Steps: {steps['frozen']:.1f} -> {steps['coevolved']:.1f}."
    )
    idle = ", and had nothing more to try" * (frozen["stopped"] == "exhausted")
    yield line(
        f"  The control spent {spent:,.0f} of the run's {equal:,.0f} rollouts{idle}. "
        f"It is {frozen['commit'][:10]}."
    )


def _cross_play(matrix: Result) -> Iterator[Text]:
    yield line(("Cross-play", "bold"), " (tasks in brackets):")
    cells = zip(matrix["harnesses"], matrix["scores"], matrix["tasks"], strict=True)
    rows = (
        [name, *(f"{share(s)} ({n})" for s, n in zip(scores, sizes, strict=True))]
        for name, scores, sizes in cells
    )
    yield from _table([["harness", *matrix["opponents"]], *rows])
    if matrix["forgotten"]:
        yield wording.warning(f"an earlier harness did better on: {', '.join(matrix['forgotten'])}")


def _findings(second: Result, partners: Result, diversity: Result) -> Iterator[Text]:
    said = f"not measured; {second.get('reason')}"
    if second["measured"]:
        own, other = (
            " -> ".join(map(share, second[name].values())) for name in ("own", "held_out")
        )
        said = f"{other} on {count(second['tasks'], 'task')} ({second['evaluator']})"
        said += f"; the suite's own gives {own}"
    yield line(("Held-out evaluator: ", "bold"), said)
    met = (
        f"{row['side']} {share(row['familiar'])} familiar, {share(row['unseen'])} unseen"
        for row in partners.get("partners", ())
    )
    yield line(("Partners: ", "bold"), "; ".join(met) or f"not measured; {partners['reason']}")
    made = (
        f"{one['made']} of {one['kinds']:.1f} kinds, {one['likeness']:.0%} alike"
        if one["made"]
        else "none"
        for one in diversity.get("rounds", ())
    )
    yield line(
        ("Made in each round: ", "bold"), "; ".join(made) or diversity.get("reason", "nothing")
    )
