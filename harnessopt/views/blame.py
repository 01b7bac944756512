"""What `blame` prints."""

from collections.abc import Iterator
from pathlib import Path

from rich.text import Text

from harnessopt.core.text import clip, one_line
from harnessopt.engine.history.blame import BlamedEdit, BlamedLine, BlameResult
from harnessopt.views import wording
from harnessopt.views.history import evidence
from harnessopt.views.wording import count, line

_STYLES = {"edit": "green", "person": "", "uncommitted": "yellow", "unknown": "dim"}
_TOTALS = {
    "edit": "by edits",
    "person": "by people",
    "uncommitted": "uncommitted",
    "unknown": "unknown, since the history is shallow or squashed",
}
_CHARACTERS_SHOWN, _EVIDENCE_SHOWN = 160, 3


def blame(result: BlameResult, directory: Path, full: bool) -> Iterator[Text]:
    for file in result.files:
        yield line((file.path, "bold"), (f" ({file.component})", "dim"))
        yield from _lines(file.lines, result, full)
        if file.binary:
            yield line(("  not a text file", "dim"))
        yield line()
    for link, target in result.links.items():
        yield line(f"{link} is a link to {target}.")
    for edit in result.edits.values():
        yield from _edit(edit, full)
        yield line()
    totals = result.totals
    shares = ", ".join(f"{totals[by]:,} {words}" for by, words in _TOTALS.items() if by in totals)
    yield line((count(sum(totals.values()), "line"), "bold"), f": {shares}." if shares else ".")
    if cited := [one for edit in result.edits.values() for one in edit.evidence or ()]:
        yield wording.how_to_open(cited[0].event, directory)


def _lines(lines: list[BlamedLine], result: BlameResult, full: bool) -> Iterator[Text]:
    labels = [_label(one, result) for one in lines]
    width, digits = max(map(len, labels), default=0), len(str(len(lines)))
    for label, one in zip(labels, lines, strict=True):
        text = one.text if full else clip(one.text, _CHARACTERS_SHOWN)
        number = (f"  {one.line:>{digits}} | ", "dim")
        yield line((f"  {label:<{width}}", _STYLES[one.by]), number, text)


def _label(one: BlamedLine, result: BlameResult) -> str:
    if one.edit:
        edit = result.edits[one.edit]
        label = f"{edit.id} of {edit.run}"
    elif one.by == "person" and one.commit:
        commit = result.commits[one.commit]
        label = f"{one.commit[:7]} {commit.author[:20]} {commit.date}"
    else:
        label = one.by
    return label + (f", restored by {one.restored_by[:7]}" if one.restored_by else "")


def _edit(edit: BlamedEdit, full: bool) -> Iterator[Text]:
    facts = ", ".join(filter(None, [edit.proposer, f"commit {edit.commit[:10]}"]))
    reason = one_line(edit.rationale, 10_000 if full else 300)
    yield line((f"{edit.id} of {edit.run}", "bold green"), (f" ({facts}) ", "dim"), reason)
    if edit.verdict:
        yield line("  ") + wording.verdict(edit.verdict, edit.reason or "", edit.effect)
    elif edit.scores:
        yield line(f"  scored {edit.scores}")
    if edit.approved not in (None, "yes"):
        yield line((f"  approved by hand, {edit.approved}", "yellow"))
    if edit.evidence is None:
        yield line(("  Its evidence is in the journal of the clone that made it.", "dim"))
    else:
        most = None if full else _EVIDENCE_SHOWN
        yield from evidence(edit.evidence, most, "--full")
