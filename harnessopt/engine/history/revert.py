"""`revert`: taking edits back, always by adding a commit."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from harnessopt.core.errors import HarnessChanged, HarnessoptError, InputError
from harnessopt.core.journal.candidate import Candidate
from harnessopt.core.journal.events import Reverted
from harnessopt.core.journal.runs import Run, read_runs
from harnessopt.core.journal.store import Journal
from harnessopt.core.result import CommandResult
from harnessopt.engine.history.folders import (
    Span,
    check_component,
    folder_names,
    span_of,
    spans_of_run,
)
from harnessopt.engine.history.revisions import resolve
from harnessopt.engine.project import Project, Watcher
from harnessopt.harness.branch import Branch, message
from harnessopt.harness.landed import Landed, landed_edits
from harnessopt.harness.repository import Repository, differing
from harnessopt.harness.snapshot import File, Harness
from harnessopt.harness.undo import undo, without_residue

Trailers = list[tuple[str, str]]


class RevertResult(CommandResult):
    commit: str | None  # None if there was nothing to revert
    subject: str | None
    files: list[str]
    branch: str


class _Reversal(NamedTuple):
    """The harness to commit, and that commit's message."""

    harness: Harness
    subject: str
    trailers: Trailers


def revert(
    directory: Path,
    revision: str | None = None,
    component: str | None = None,
    to: str | None = None,
    watch: Watcher | None = None,
) -> RevertResult:
    """Undo `revision`, by default the last edit, or else go back to the state `to`."""
    check_component(component)
    if revision and to:
        raise InputError("give either REV, to undo it, or --to REV, to go back to it")
    if revision in ("baseline", "verified"):
        raise InputError(f"to go back to that state, use `revert --to {revision}`")
    project = Project(directory, measuring=False)
    repository = project.require_repository()
    with project.exclusive_journal(watch) as journal:
        asked, done = None if to else [revision, component], project.completed
        # The same request was killed, and has just been finished. A second edit must not go too.
        if asked and isinstance(done, Reverted) and done.asked == asked:
            return RevertResult(**dict(done))
        runs = read_runs(journal)
        branch = Branch(repository, journal, _ref(repository, runs, to or revision))
        if not (tip := branch.tip):
            raise HarnessoptError(f"{branch.name} has no commits, so there is nothing to revert")
        if to and component in folder_names():
            raise InputError(f"for {component}, name the run or the commit to undo, without --to")
        if not to and (span := span_of(project, journal, revision, component)):
            return _undo_folder(Branch(span.repository, journal, branch.ref), span, tip)
        if to:
            harness, subject, trailers = _going_back(project, journal, tip, runs, to, component)
        else:
            harness, subject, trailers = _undoing(branch, tip, runs, revision, component)
        changed, commit = harness.changed_from(repository.harness(tip)), None
        if changed:
            text = message(subject, "", trailers)
            event = Reverted(subject=subject, files=changed, branch=branch.name, asked=asked)
            commit = branch.advance(repository.store(harness, tip), text, "", event, tip)
        elif to and branch.checked_out and (dirty := _uncommitted(repository, tip, component)):
            raise HarnessoptError(f"{dirty} has uncommitted changes, so nothing was changed")
        if to == "baseline" and not component and runs[-1].command != "run":
            for span in spans_of_run(project, journal, runs[-1].id):
                last, paths = _restore_folder(Branch(span.repository, journal, branch.ref), span)
                commit, changed = last or commit, changed + paths
    return _result(branch, commit, subject, changed)


def _result(branch: Branch, commit: str | None, subject: str, files: list[str]) -> RevertResult:
    return RevertResult(commit=commit, subject=commit and subject, files=files, branch=branch.name)


def _going_back(
    project: Project, journal: Journal, tip: str, runs: list[Run], to: str, component: str | None
) -> _Reversal:
    repository = project.require_repository()
    edits, current = landed_edits(repository, tip), repository.harness(tip)
    target = resolve(repository, journal, to)
    paths = repository.harness(target).changed_from(current)
    if to == "baseline":  # that undoes the last run, and not the user's other files
        touched = _paths_touched(repository, runs[-1])
        paths = [path for path in paths if path in touched]
    paths = [path for path in paths if component in (None, project.layout.component_of(path))]
    harness, trailers = _restore(repository, current, target, paths, edits)
    return _Reversal(harness, f"Restore {component or 'the harness'} to {to}", trailers)


def _undoing(
    branch: Branch, tip: str, runs: list[Run], revision: str | None, component: str | None
) -> _Reversal:
    """Undo the edits that are meant. Raises if one of them may still be in the files."""
    repository = branch.repository
    edits, current = landed_edits(repository, tip), repository.harness(tip)
    chosen = _choose(repository, edits, runs, revision, component)
    every = bool(revision)
    harness, trailers, names = _undo_all(repository, current, chosen, component, every, edits)
    gone = (e for e in edits if chosen and e.run == chosen[0].run and e.in_force != {*e.components})
    earlier = (repository.harness(repository.resolve(f"{edit.commit}^")) for edit in gone)
    harness = without_residue(harness, harness.changed_from(current), earlier)
    undone = chosen[: len(names)] if harness.changed_from(current) else []
    unfound = _unfound_edits(runs, edits, revision, component, undone)
    _require_absent(branch, unfound, harness if revision else current)
    if not undone and branch.checked_out:  # as after `git reset --soft`
        _require_absent(branch, unfound, repository.working_harness())
    if not (revision or runs or edits):
        _require_some_record(branch)
    subject = f"Revert {', '.join(names)}" + (f" in {component}" if component else "")
    return _Reversal(harness, subject, trailers)


def _undo_folder(branch: Branch, span: Span, tip: str) -> RevertResult:
    repository, name = span.repository, span.run or (span.after or "")[:10]
    start = span.before or (span.after and repository.parent(span.after))
    current, before, after = map(repository.harness, (tip, start, span.after))
    result = undo(current, before, after, paths := span.paths, name)
    result = without_residue(result, paths, [before])
    subject, changed, commit = f"Revert {name} in {span.folder}", result.changed_from(current), None
    if changed:
        text = message(subject, "", [("Side", "reverted")])
        commit = branch.advance(repository.store(result, tip), text, "", Reverted(), tip)
    return _result(branch, commit, subject, changed)


def _restore_folder(branch: Branch, span: Span) -> tuple[str | None, list[str]]:
    """Put back the files that a run wrote in a feature's folder. Returns the commit and paths."""
    wanted = span.restored(tip := branch.tip)
    if not (paths := differing(span.repository.entries(tip), wanted)):
        return None, []
    text = message(f"Restore {span.folder} to baseline", "", [("Side", "reverted")])
    try:
        return branch.advance(wanted, text, "", Reverted(), tip), paths
    except HarnessChanged as change:
        raise HarnessoptError(f"the harness is restored, but in {span.folder}: {change}") from None


def _uncommitted(repository: Repository, tip: str, component: str | None) -> str:
    paths = differing(repository.entries(tip), repository.working_entries())
    return ", ".join(p for p in paths if component in (None, repository.layout.component_of(p)))


def _ref(repository: Repository, runs: list[Run], named: str | None) -> str:
    """The current branch, unless the run in question was sent to another and is only there."""
    owners = [run for run in runs if named in (run.id, *(one.id for one in run.candidates))]
    run = next(reversed(owners or (runs if named in (None, "baseline", "verified") else [])), None)
    elsewhere = run and not run.settings.checked_out and run.incumbent != run.baseline
    if run and not (elsewhere or run.settings.checked_out or run.command == "run"):
        # Its sides may have committed there, though no edit was kept.
        elsewhere = not repository.succeeds("merge-base", "--is-ancestor", run.settings.ref, "HEAD")
    if run and elsewhere and repository.resolve(run.settings.ref):
        here = landed_edits(repository, repository.resolve("HEAD"))
        if all(edit.run != run.id for edit in here):
            return run.settings.ref
    return repository.current_ref()


def _paths_touched(repository: Repository, run: Run) -> set[str]:
    start = repository.harness(run.baseline)
    landed = (repository.harness(one.commit) for one in run.candidates if one.landed)
    return {path for harness in landed for path in harness.changed_from(start)}


def _restore(
    repository: Repository, current: Harness, target: str, paths: list[str], edits: list[Landed]
) -> tuple[Harness, Trailers]:
    wanted = repository.harness(target).files
    files = {path: file for path, file in current.files.items() if path not in paths}
    files |= {path: wanted[path] for path in paths if path in wanted}
    then = {edit.name: edit.in_force for edit in landed_edits(repository, target)}
    trailers = [
        ("Reverts" if name in edit.in_force else "Restores", f"{edit.name} {name}")
        for edit in edits
        for name in current.layout.components_of(paths)
        if (name in edit.in_force) != (name in then.get(edit.name, ()))
    ]
    return current.with_files(files), trailers


def _choose(
    repository: Repository,
    edits: list[Landed],
    runs: list[Run],
    revision: str | None,
    component: str | None,
) -> list[Landed]:
    """The edits that may be undone, newest first."""
    if revision:
        owners = [run for run in runs if revision in (one.id for one in run.candidates)]
        by_name = [
            e for e in edits if e.candidate == revision and (not owners or e.run == owners[0].id)
        ]
        if not (named := by_name[-1:] or [edit for edit in edits if edit.run == revision]):
            if owners and not owners[0].candidate(revision).landed:
                raise HarnessoptError(f"{revision} was never committed to this branch")
            if owners:
                raise HarnessoptError(
                    f"{revision} was never committed to this branch, or a rewrite has changed or "
                    f"dropped it. Nothing was changed; `harnessopt diff {revision}` shows the edit."
                )
            if any(run.id == revision for run in runs):
                return []
            if not (commit := repository.resolve(revision)):
                raise InputError(f"'{revision}' is not a candidate, a run or a git revision")
            # Any commit's change to the harness can be undone.
            parts = list(repository.layout.paths)
            if repository.entries(commit) == repository.entries(repository.parent(commit)):
                raise HarnessoptError(f"{revision} changes no file of the harness")
            named = [e for e in edits if e.commit == commit] or [
                Landed(commit, "", commit[:10], parts, {*parts})
            ]
        later = edits[edits.index(named[-1]) + 1 :] if named[-1] in edits else []
        edits = named + [
            edit
            for edit in later
            if edit.tidies and edit.run == named[-1].run and edit.in_force & named[-1].in_force
        ]
    return [
        edit
        for edit in reversed(edits)
        if component in edit.in_force or (edit.in_force and not component)
    ]


def _undo_all(
    repository: Repository,
    current: Harness,
    edits: list[Landed],
    component: str | None,
    every: bool,
    known: list[Landed],
) -> tuple[Harness, Trailers, list[str]]:
    """Undo all of the edits, or only as far as the first that still makes a difference."""
    result, trailers, names, owner = current, [], [], current.layout.component_of
    undone: set[tuple[str, str]] = set()
    for edit in edits:
        together = [one for one in known if one.commit == edit.commit and one.in_force]
        if len(together) > 1 and not (every and all(one in edits for one in together)):
            raise HarnessoptError(
                f"{', '.join(one.candidate for one in together)} were squashed into "
                f"{edit.commit[:10]}, and this clone cannot tell them apart. Nothing was changed. "
                f"`revert {edit.commit[:10]}` undoes that whole commit; to undo one edit, first "
                "run `git fetch origin 'refs/harnessopt/*:refs/harnessopt/*'`."
            )
        parts = sorted({component} if component else edit.in_force)
        before = repository.harness(repository.parent(edit.commit))
        after = repository.harness(edit.commit)
        changed = after.changed_from(before)
        # An amended commit may hold the user's changes to other components.
        amended = edit.delta and not edit.delta.keys() >= {*changed}
        if not edit.run or amended or {*parts} != {*edit.components}:
            changed = [p for p in changed if edit.found.get(p, owner(p)) in parts]
        changed = [path for path in changed if (edit.commit, path) not in undone]
        undone |= {(edit.commit, path) for path in changed}
        result = undo(result, before, after, changed, edit.candidate)
        trailers += [("Reverts", f"{edit.name} {part}") for part in parts if edit.run]
        names.append(edit.candidate)
        if not (every or edit.tidies) and result.changed_from(current):
            break
    return result, trailers, names


def _unfound_edits(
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


def _require_absent(branch: Branch, edits: Sequence[Candidate], harness: Harness) -> None:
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


def _require_some_record(branch: Branch) -> None:
    """Raise if edits may be hidden: with no journal or trailers, any commit may be a squash."""
    if len(branch.repository.about_harness("rev-list", "-2", branch.ref).split()) > 1:
        raise HarnessoptError(
            f"no commit on {branch.name} is known as an edit of harnessopt's, so nothing was "
            "changed. If edits were squashed, name the commit, as in `revert HEAD`, or first run "
            "`git fetch origin 'refs/harnessopt/*:refs/harnessopt/*'`."
        )
