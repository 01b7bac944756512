"""A candidate's two commits: one under refs/harnessopt/, and one on the branch if it is kept."""

from dataclasses import replace

from harnessopt.core.config import Config
from harnessopt.core.errors import HarnessChanged
from harnessopt.core.journal.candidate import PRUNER, UNMEASURED, Candidate
from harnessopt.core.journal.events import EditLanded
from harnessopt.core.journal.run_events import Proposed
from harnessopt.core.journal.runs import Run
from harnessopt.core.nouns import Edit, Effect
from harnessopt.core.secrets import without_keys
from harnessopt.core.text import one_line
from harnessopt.engine.search.checks import content_fault, scope_fault
from harnessopt.engine.search.context import Context
from harnessopt.engine.search.user_text import keeping_user_text
from harnessopt.harness.branch import Branch, message
from harnessopt.harness.layout import lineage
from harnessopt.harness.merge import reapplied
from harnessopt.harness.repository import differing
from harnessopt.harness.snapshot import Harness
from harnessopt.propose.lessons.lesson import Situation
from harnessopt.runtimes.base import Runtime

TEACHERS = "Teachers"  # a trailer's name


def _subject(rationale: str) -> str:
    sentence = one_line(rationale, 600).split(". ")[0].rstrip(".")
    return sentence if len(sentence) <= 72 else f"{sentence[:69]}..."


def amended(context: Context, parent: Harness, edit: Edit) -> Edit:
    """A proposer's edit with private data taken out, and the user's text put back."""
    return keeping_user_text(context, parent, context.privacy.cleaned(parent, edit))


def commit_candidate(
    context: Context, name: str, reason: str, harness: Harness, parent: str, ref: str
) -> str:
    """Commit the harness under the run's refs, apart from the user's branch."""
    repository = context.repository
    text = message(f"Candidate {name}: {_subject(reason)}", reason, [("Proposal", name)])
    commit = repository.commit(parent, repository.store(harness, parent), text)
    repository.git("update-ref", f"refs/harnessopt/{context.run.id}/{ref}", commit)
    return commit


def register(
    context: Context,
    edit: Edit,
    proposer: str,
    turn: int,
    situation: Situation | None = None,
    *,
    sibling: bool = False,
) -> None:
    """Commit an edit, and record it as a candidate.

    A `sibling` edits the end of the line. Any other edits the current harness, alone in its round.
    """
    run = context.run
    line = run.line if sibling else []
    parent = line[-1].id if line else run.incumbent_id
    parent_commit = run.tip if sibling else run.incumbent
    start = context.harness(parent_commit)
    if proposer != PRUNER:
        edit = amended(context, start, edit)
    reason = without_keys(edit.reason)
    name = f"c{len(context.journal.events(Proposed)) + 1}"
    edited = start.edited(edit)
    changed = edited.changed_from(start)
    whole = [path for path in changed if path not in start.layout.parts]
    proposed = Proposed(
        id=name,
        round=run.rounds + 1,
        turn=turn,
        parent=parent,
        base=parent if sibling else "",
        parent_commit=parent_commit,
        defect=scope_fault(edit, edited, context.repository.ignored(whole)),
        commit=commit_candidate(context, name, reason, edited, parent_commit, name),
        harness=edited.hash,
        proposer=proposer,
        strategy=edit.strategy,
        rationale=reason,
        components=start.layout.components_of(changed),
        size_change=edited.size() - start.size(),
        evidence=list(edit.evidence),
        predicted=list(edit.predicted),
        situation=situation and situation.model_dump(),
        lessons=list(edit.lessons),
        teachers=context.teachers or None,
    )
    context.record(proposed)


def in_turn(run: Run, count: int) -> list[int]:
    """The places in the list of proposers, beginning after the one that was asked last."""
    return [(run.last_proposer + step) % count for step in range(1, count + 1)]


def scores_trailer(effect: Effect) -> str:
    return f"{effect.before:.3f} -> {effect.after:.3f} on {effect.tasks} validation tasks"


def land(branch: Branch, candidate: Candidate, cost: float, approved: bool = False) -> str:
    """Commit a candidate to the user's branch, with trailers that say how it was measured."""
    repository = branch.repository
    parent = repository.entries(candidate.parent_commit)
    if moved := differing(parent, repository.entries(branch.tip)):
        raise HarnessChanged(
            f"{', '.join(moved[:5])} changed since {candidate.id} was measured, so its verdict "
            "no longer holds. Nothing was changed."
        )
    trailers = [("Run", candidate.run), ("Candidate", candidate.id)]
    trailers += [("Components", ", ".join(candidate.components))]
    entries, layout = repository.entries(candidate.commit), repository.layout
    trailers += [  # so that a clone can revert them, whatever becomes of the import or link
        ("File", f"{layout.component_of(path)} {path}")
        for path in differing(parent, entries)
        if any(above in layout.found or f"{above}/" in layout.found for above in lineage(path))
    ]
    if effect := candidate.effect:
        trailers += [("Scores", scores_trailer(effect))]
    if len(candidate.line) > 1:  # the scores are of these edits together
        trailers += [("Line", " ".join(candidate.line))]
    trailers += [("Cost", f"${cost:.4f}")]
    # So that no later run, in any clone, has these rows judge what was built on them.
    trailers += [(TEACHERS, " ".join(candidate.teachers))] * bool(candidate.teachers)
    trailers += [("Pruned", "yes")] * candidate.prunes
    if approved:
        doubt = UNMEASURED if candidate.stage == UNMEASURED else "unverified"
        trailers += [("Approved", "yes" if candidate.verdict == "accepted" else doubt)]
    subject = _subject(candidate.rationale)
    text = message(subject, candidate.rationale.removeprefix(subject).lstrip(". "), trailers)
    landed = EditLanded(
        id=candidate.id,
        parent=candidate.parent_commit,
        approved=approved,
        measured=candidate.commit,
    )
    return branch.advance(entries, text, candidate.run, landed, candidate.parent_commit)


def require_untouched(context: Context) -> None:
    """Raise `HarnessChanged` if the user has edited the harness or left the branch."""
    if context.run.settings.checked_out and not context.branch.checked_out:
        raise HarnessChanged(f"{context.branch.name} is no longer checked out")
    context.branch.require_unchanged(context.run.incumbent)


def rebased(
    branch: Branch, candidate: Candidate, config: Config, runtime: Runtime
) -> tuple[Candidate, list[str]]:
    """Make an unmeasured edit again on the harness as it is now, for `approve`.

    Such edits are all written on one harness, and the user may approve them in any order. Returns
    the moved candidate, and the user's files that were first committed as a baseline.
    """
    repository = branch.repository
    now = repository.working_harness() if branch.checked_out else repository.harness(branch.tip)
    old, new = map(repository.harness, (candidate.parent_commit, candidate.commit))
    merged = now.edited(reapplied(now, old, new, candidate.id))
    if fault := merged.refused or content_fault(now, merged, config, runtime):
        raise HarnessChanged(f"{candidate.id} no longer fits the harness: {fault}")
    tip, committed = branch.tip, list[str]()
    if not tip or now.hash != repository.harness(tip).hash:
        tip, committed = branch.commit_baseline(candidate.run)
    commit = repository.commit(tip, repository.store(merged, tip), f"Candidate {candidate.id}\n")
    return replace(candidate, parent_commit=tip, commit=commit), committed
