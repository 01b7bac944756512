"""What `log --verify` and `gc` print."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from rich.text import Text

from harnessopt.views import wording
from harnessopt.views.wording import count, line

if TYPE_CHECKING:  # each command loads only its own work
    from harnessopt.engine.history.audit_log.changes import ChangeSummary
    from harnessopt.engine.history.audit_log.verify import VerifyResult
    from harnessopt.engine.history.gc import GcResult

_KINDS = {"reverted": "a revert", "rolled_back": "a rollback", "moved": "a move of another side"}
_APPROVALS = {"approved": "approved by", "requested": "asked for by", "automatic": "unattended, as"}
_PROBLEMS_SHOWN = 30


def verification(result: VerifyResult, directory: Path) -> Iterator[Text]:
    for change in result.changes if not result.problems else ():
        yield from _change(change)
    for limit in result.limits:
        yield line(("Note: ", "bold yellow"), limit.text)
    for problem in result.problems[:_PROBLEMS_SHOWN]:
        yield line(("Problem: ", "bold red"), problem.text)
    size = f"{count(result.records, 'record')} and {count(len(result.changes), 'change')}"
    match result.status:
        case "broken":
            more = " --json lists them all." * (len(result.problems) > _PROBLEMS_SHOWN)
            yield line(("Broken", "bold red"), f": {count(len(result.problems), 'problem')}.{more}")
        case "intact":
            yield line(("Intact", "bold green"), f": {size} agree with git.")
        case "partial" if result.records:
            yield line(("Verified in part", "bold yellow"), f": nothing contradicts the {size}.")
        case "partial":
            yield line(("Not verified", "bold yellow"), ": there is no journal or audit log here.")
        case _:
            yield line("Nothing to verify: harnessopt has made no change here.")
    if result.head and not result.problems:
        yield line((f"The log's last seal is {result.head}.", "dim"))


def _change(change: ChangeSummary) -> Iterator[Text]:
    when = datetime.fromtimestamp(change.time).strftime("%Y-%m-%d %H:%M")
    what = change.candidate or _KINDS[change.kind]
    source = f", proposed by {change.proposer}" if change.proposer else ""
    run = f" in {change.run}" if change.run else ""
    yield line((change.commit[:10], "bold"), f" {when} {what}{run}{source}")
    if change.verdict:
        effect = f", {wording.effect(change.effect)}" if change.effect else ""
        yield line(f"  cites {count(len(change.evidence), 'trace')}; {change.verdict}{effect}")
    waited = ", after it was held back" * change.held
    yield line(f"  {_APPROVALS[change.approval]} {change.by or 'an unknown author'}{waited}")


def gc(result: GcResult, directory: Path) -> Iterator[Text]:
    dropped, would = result.dropped, result.dry_run
    if not (dropped.traces or dropped.replies or dropped.files):
        yield line(f"Nothing to drop. The journal takes {_bytes(result.journal_bytes)}.")
    else:
        yield line(("Would drop:" if would else "Dropped:", "bold"))
        for number, what in (
            (
                dropped.traces,
                "traces, whose scores stay; they no longer serve the cache or training",
            ),
            (dropped.replies, "model replies, whose costs and tokens stay"),
            (dropped.files, "saved reports, copies of files and abandoned checkpoints"),
        ):
            if number:
                yield line(f"  {number:,} {what}")
        freed = _bytes(result.freed)
        yield line(
            f"That would free about {freed}. Nothing was changed." if would else f"Freed {freed}."
        )
    whole = f", and all of {', '.join(result.kept_runs)}" if result.kept_runs else ""
    yield line((f"Kept: every commit, verdict and cited trace{whole}.", "dim"))


def _bytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{size / 1e3:,.0f} kB"
