"""The results of `diff`, `log`, `revert` and `approve`, for people."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich.text import Text

from harnessopt.core.nouns import Effect
from harnessopt.core.text import one_line
from harnessopt.engine.results import SpendSummary
from harnessopt.views import wording
from harnessopt.views.wording import command, count, line

Result = dict[str, Any]
_EVIDENCE_SHOWN, _ROWS_SHOWN = 3, 20
_PATCH_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def _doubt(edit: Result) -> str:
    return "unmeasured" if edit["unmeasured"] else "unverified"


def standing(candidate: Result) -> Text:
    text = wording.verdict(
        candidate["verdict"],
        candidate["reason"],
        candidate["effect"] and Effect(**candidate["effect"]),
    )
    if candidate["landed"]:
        state = "in force" if candidate["in_force"] else "reverted"
        state += "" if candidate["verdict"] == "accepted" else f", approved {_doubt(candidate)}"
    elif candidate["declined"]:
        state = "turned down"
    else:
        waits = candidate["verdict"] == "accepted" or candidate["unmeasured"]
        state = "not committed; awaits approve" if waits else ""
        if candidate["held"]:
            state = f"{state or 'would need approve'}, since {candidate['held']}"
    return text + line((f" [{state}]", "bold")) if state else text


def on_train(candidate: Result) -> Iterator[Text]:
    """What it changed on train, and the edits that the gate measured it with."""
    for verb in ("fixed", "broke"):
        if tasks := candidate[verb]:
            yield line((f"{verb} on train: {one_line(', '.join(tasks), 90)}", "dim"))
    if len(together := candidate["line"]) > 1:
        yield line((f"the gate measured these together: {', '.join(together)}", "dim"))


def evidence(traces: list[Result], most: int | None, where: str) -> Iterator[Text]:
    """`where` lists the rest."""
    for cited in traces[:most]:
        why = cited["feedback"] and f"; {one_line(cited['feedback'], 100)}"
        said = f"replied {one_line(cited['output'], 60)!r}{why}"
        yield line((f"  evidence: event {cited['event']}, task {cited['task']} {said}", "dim"))
    if more := len(traces) - len(traces[:most]):
        yield line((f"  evidence: {count(more, 'more trace')} ({where} lists them)", "dim"))


def diff(result: Result, full: bool) -> Iterator[Text]:
    for candidate in result["candidates"]:
        yield wording.heading(candidate)
        yield line("  ") + standing(candidate)
        yield from (line("  ") + text for text in on_train(candidate))
        if candidate["predicted"]:
            yield line(
                (f"  predicted to fix: {one_line(', '.join(candidate['predicted']), 90)}", "dim")
            )
        yield from evidence(candidate["evidence"], _EVIDENCE_SHOWN, f"`show {candidate['id']}`")
    if result["test"]:
        yield from wording.sealed_test(result["test"])
    component = None
    for change in result["changes"]:
        if component != change["component"]:
            component = change["component"]
            yield line((f"\n{component}", "bold underline"))
        yield from patch(change, full)
    if sides := result.get("sides"):
        how = f"diff {result['run']} --component coevolution"
        yield line(f"\nThe other sides changed {count(len(sides), 'file')}: see `{how}`.")
    elif not result["changes"]:
        yield line(f"Run {result['run']} changed nothing here." if result["run"] else "No changes.")


def patch(change: Result, full: bool) -> Iterator[Text]:
    rows = change["patch"].replace("\r\n", "\n").rstrip("\n").split("\n")
    start = next((number for number, row in enumerate(rows) if row.startswith("@@")), 1)
    state = {"new file": " (new)", "deleted ": " (deleted)"}.get(rows[1][:8], "")
    yield line((change["path"] + state, "bold"))
    rows = rows[start:]
    shown = rows if full or not change["path"].endswith(".jsonl") else rows[:_ROWS_SHOWN]
    for row in shown:
        yield line((row, _PATCH_STYLES.get(row[:1], "")))
    if len(shown) < len(rows):
        yield line((f"... {count(len(rows) - len(shown), 'more line')} (--full shows them)", "dim"))


def log(result: Result, directory: Path) -> Iterator[Text]:
    candidates = defaultdict(list)
    for candidate in result["candidates"]:
        candidates[candidate["run"]].append(candidate)
    for run in result["runs"]:
        where = f" on {run['branch']}" if run["branch"] else ""
        facts = f"{where}, from {run['baseline'][:10]}; stopped: {run['stopped'] or 'not yet'}"
        yield line(
            (f"Run {run['run']}", "bold"),
            f"{facts}; {wording.spend(SpendSummary.model_validate(run))}",
        )
        for candidate in candidates[run["run"]]:
            yield line("  ") + wording.heading(candidate)
            yield line("  | ") + standing(candidate)
            yield from (line("  | ") + text for text in on_train(candidate))
        for skipped in run["skipped"]:
            yield line(("  skipped", "yellow"), f" ({skipped['proposer']}) {skipped['reason']}")
        if run["test"]:
            yield from wording.sealed_test(run["test"])
    if not result["runs"]:
        yield line(f"No runs yet. Start one with `{command('run', directory)}`.")


def revert(result: Result, directory: Path) -> Iterator[Text]:
    if not result["commit"]:
        yield line("Nothing to revert.")
        return
    yield line((result["subject"], "bold"), f": {', '.join(result['files'])}")
    yield line(f"Committed as {result['commit'][:10]} on {result['branch']}.")


def approve(result: Result, directory: Path) -> Iterator[Text]:
    if result["commit"]:
        if result["uncommitted"]:
            yield line(f"First committed your own changes to {', '.join(result['uncommitted'])}.")
        mark = f", marked {_doubt(result)}" if result["unverified"] else ""
        if result["with"]:
            yield line(f"Committed {', '.join(result['with'])}, which it was measured with.")
        yield line(
            f"Committed {result['id']} as {result['commit'][:10]} on {result['branch']}{mark}."
        )
    else:
        yield line(f"Turned down {result['id']}.")
    if result["resumable"]:
        again = command(f"{result['command']} --resume", directory)
        yield line(f"`{again}` continues, and ends with the sealed test.")
