"""Edits that no suite can judge: they pass the checks, wait, and land in any order."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from difflib import SequenceMatcher

from harnessopt.core.config import Config
from harnessopt.core.errors import CapReached, Edited
from harnessopt.core.nouns import Edit, Verdict
from harnessopt.harness.branch import Branch
from harnessopt.harness.snapshot import Harness
from harnessopt.journal.runs import UNMEASURED, Candidate, read_runs
from harnessopt.propose.base import Attempt, Evidence, Proposer
from harnessopt.runtimes.base import Runtime
from harnessopt.search.candidates import take_turn
from harnessopt.search.checks import content_fault, room_in
from harnessopt.search.context import Context

_REASON = "unmeasured, since there is no suite"


def collect(context: Context, proposers: Sequence[Proposer]) -> str:
    """Propose until the rounds, the ideas or the cap run out. Returns which."""
    stopped = "rounds"
    try:
        while context.run.rounds < context.run.settings["rounds"]:
            if not _propose(context, proposers):
                stopped = "exhausted"
                break
    except CapReached:
        stopped = "cap"
    context.record("searched", stopped=stopped)
    return stopped


def _propose(context: Context, proposers: Sequence[Proposer]) -> bool:
    run = context.run
    context.record("phase", phase="propose", round=run.rounds + 1)
    known = len(run.candidates)
    taken = take_turn(context, proposers, _evidence(context))
    for candidate in run.candidates[known:]:
        context.record("judged", id=candidate.id, **asdict(_checked(context, candidate)))
    return taken


def _evidence(context: Context) -> Evidence:
    config, harness = context.config, context.incumbent
    # One that waits is not to be shown as rejected.
    history = [
        Attempt(c.rationale, c.strategy, "accepted" if c.waits else c.verdict, c.reason, "", True)
        for c in context.run.candidates
    ]
    return Evidence(
        harness, [], [], history, room_in(harness, config), config.runtime_settings.type
    )


def _checked(context: Context, candidate: Candidate) -> Verdict:
    parent, edited = context.incumbent, context.harness(candidate.commit)
    twins = (
        f"the same edit as {one.id}"
        for run in read_runs(context.journal)
        for one in run.candidates
        if one.harness == candidate.harness and one.stage == UNMEASURED
    )
    fault = (
        (candidate.defect and f"out of scope: {candidate.defect}")
        or content_fault(parent, edited, context.config, context.evaluator.runtime)
        or context.leaks.fault(parent, edited)
        or next(twins, None)
    )
    if fault:
        return Verdict("rejected", "checks", fault)
    return Verdict("inconclusive", UNMEASURED, _REASON)


def rebased(
    branch: Branch, candidate: Candidate, config: Config, runtime: Runtime
) -> tuple[Candidate, list[str]]:
    """The same change on the harness as it is now, and the files first committed as a baseline."""
    repository = branch.repository
    now = repository.working_harness() if branch.checked_out else repository.harness(branch.tip)
    old, new = map(repository.harness, (candidate.parent_commit, candidate.commit))
    changed = new.changed_from(old)
    files = {path: _merged(path, now, old, new, candidate.id) for path in changed}
    modes = {path: new.files[path].executable for path in changed if path in new.files}
    merged = now.edited(Edit(files, "", executable=modes))
    if fault := merged.refused or content_fault(now, merged, config, runtime):
        raise Edited(f"{candidate.id} no longer fits the harness: {fault}")
    tip, committed = branch.tip, list[str]()
    if not tip or now.hash != repository.harness(tip).hash:
        tip, committed = branch.commit_baseline(candidate.run)
    commit = repository.commit(tip, repository.store(merged, tip), f"Candidate {candidate.id}\n")
    return replace(candidate, parent_commit=tip, commit=commit), committed


def _merged(path: str, now: Harness, old: Harness, new: Harness, name: str) -> bytes | None:
    if now.files.get(path) in (old.files.get(path), new.files.get(path)):
        return new.files[path].data if path in new.files else None
    lines = None
    if path in new.files and path in now.files:
        lines = _reapplied(*(one.text(path).splitlines() for one in (now, old, new)))
    if lines is None:
        raise Edited(
            f"{name} conflicts with a later change to {path}, so nothing was changed. "
            f"`harnessopt diff {name}` shows it, to apply by hand."
        )
    return now.encode(path, "".join(f"{line}\n" for line in lines))


def _reapplied(now: list[str], old: list[str], new: list[str]) -> list[str] | None:
    """Unlike a three-way merge, it lets several edits each add to the end of one file."""
    spans = SequenceMatcher(None, old, new, False).get_opcodes()
    for change, start, end, new_start, new_end in reversed(spans):
        added = new[new_start:new_end]
        if change == "insert" and start == len(old):
            now = now if _places(now, added) else now + added
        elif change != "equal":
            # An insertion is placed by the line that follows it, and any change by its own lines.
            anchor = old[start : end + (change == "insert")]
            if len(places := _places(now, anchor)) != 1:
                return None
            now = now[: places[0]] + added + now[places[0] + end - start :]
    return now


def _places(lines: list[str], wanted: list[str]) -> list[int]:
    return [n for n in range(len(lines)) if lines[n : n + len(wanted)] == wanted]
