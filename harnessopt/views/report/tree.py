"""A run's candidates as a tree: the kept edits are its trunk, and the rest branch off."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from harnessopt.core.journal.runs import Run
from harnessopt.engine.history.summary import CandidateSummary, RunSummary
from harnessopt.views.report.changes import Differ, FileDiff

MOST_ROWS = 200  # of one candidate's diff


@dataclass(frozen=True)
class Node:
    candidate: CandidateSummary
    depth: int  # 0 on the trunk
    standing: str
    changes: list[FileDiff] | None
    withheld: bool


def standing_of(candidate: CandidateSummary) -> str:
    if candidate.landed:
        return "kept" if candidate.in_force else "reverted"
    if candidate.declined:
        return "declined"
    if candidate.stage is None:
        return "pending"
    waits = candidate.verdict == "accepted" or candidate.unmeasured
    return "waiting" if waits else candidate.verdict


def tree(summary: RunSummary, run: Run, differ: Differ, show_test: bool) -> list[Node]:
    """The nodes in reading order: each kept edit, then all that was tried on it and not kept."""
    described = summary.candidates
    names, children = {one.id for one in described}, defaultdict(list)
    for one in described:
        if not one.landed:
            children[one.parent if one.parent in names else None].append(one)

    def branch(first: list[CandidateSummary], depth: int) -> Iterator[tuple[CandidateSummary, int]]:
        waiting = [(one, depth) for one in reversed(first)]
        while waiting:
            yield (found := waiting.pop())
            waiting += [(one, found[1] + 1) for one in reversed(children[found[0].id])]

    def node(one: CandidateSummary, depth: int) -> Node:
        # The check does not say which split was quoted, so it may be the test.
        withheld = not show_test and one.reason.endswith("quotes a held-out task")
        before = run.candidate(one.id).parent_commit
        changes = [] if withheld else differ.changes(before, one.commit, MOST_ROWS)
        blanked = {"rationale": "(withheld)", "reflection": None}
        shown = one.model_copy(update=blanked) if withheld else one
        return Node(shown, depth, standing_of(one), changes, withheld)

    trunk = [one for one in described if one.landed]
    return [node(*placed) for placed in (*branch(children[None], 1), *branch(trunk, 0))]
