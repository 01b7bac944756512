"""`revert`'s refusals to report success for an edit that it could not find."""

from collections.abc import Sequence
from contextlib import suppress

from harnessopt.core.errors import HarnessoptError
from harnessopt.core.journal.candidate import Candidate
from harnessopt.core.journal.runs import Run
from harnessopt.harness.branch import Branch
from harnessopt.harness.landed import Landed
from harnessopt.harness.snapshot import File, Harness
from harnessopt.harness.undo import undo


def unfound_edits(
    runs: Sequence[Run],
    found: Sequence[Landed],
    revision: str | None,
    component: str | None,
    undone: Sequence[Landed],
) -> list[Candidate]:
    """The edits that were committed and may be meant, of which the branch shows no sign."""
    meant = [run for run in runs if revision in (None, run.id) and not run.rolled_back]
    landed = {f"{one.run}/{one.id}": one for run in meant for one in run.candidates if one.landed}
    names = list(landed)
    if undone and not revision:  # the last edit was asked for, so only a later one matters
        names = names[names.index(undone[0].name) :] if undone[0].name in landed else []
    known = {edit.name for edit in found}
    unfound = (landed[name] for name in names if name not in known)
    return [one for one in unfound if component in (None, *one.components)]


def require_absent(branch: Branch, edits: Sequence[Candidate], harness: Harness) -> None:
    """Raises unless `harness` is plainly without each of these edits, which come oldest first."""
    repository = branch.repository
    earlier: dict[str, list[File | None]] = {}  # each file as it was before the edits so far
    for edit in edits:
        if repository.resolve(edit.commit) and repository.resolve(edit.parent_commit):
            before, after = map(repository.harness, (edit.parent_commit, edit.commit))
            for path in (paths := after.changed_from(before)):
                earlier.setdefault(path, []).append(before.files.get(path))
            paths = [path for path in paths if harness.files.get(path) not in earlier[path]]
            with suppress(HarnessoptError):  # a conflict
                if not undo(harness, before, after, paths, edit.id).changed_from(harness):
                    continue
        raise HarnessoptError(
            f"no commit on {branch.name} holds {edit.id} as it was made, yet the files may have "
            f"some of it. Nothing was changed. `harnessopt diff {edit.id}` shows the edit, and "
            f"`revert --to {edit.parent_commit[:10]}` restores the harness as it was before. "
            "To undo another edit, name it."
        )


def require_some_record(branch: Branch) -> None:
    """With no journal and no trailers, any commit but the first may be a squash of edits."""
    if len(branch.repository.about_harness("rev-list", "-2", branch.ref).split()) > 1:
        raise HarnessoptError(
            f"no commit on {branch.name} is known as an edit of harnessopt's, so nothing was "
            "changed. If edits were squashed, name the commit, as in `revert HEAD`, or first run "
            "`git fetch origin 'refs/harnessopt/*:refs/harnessopt/*'`."
        )
