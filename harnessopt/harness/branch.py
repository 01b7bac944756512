"""Putting commits on the user's branch without losing anything of theirs."""

import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from harnessopt.core.errors import Edited, HarnessoptError, InputError
from harnessopt.harness.layout import SIDES_LAYOUT
from harnessopt.harness.repository import Entries, Repository, differing
from harnessopt.journal.store import Journal

_UNFINISHED = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")


def message(subject: str, body: str, trailers: list[tuple[str, str]]) -> str:
    # Indented, so that a proposer's text is never read as a trailer.
    quoted = "\n".join(f"  {line}".rstrip() for line in body.strip().splitlines())
    ending = "\n".join(f"Harnessopt-{name}: {value}" for name, value in trailers)
    return "\n\n".join(filter(None, (" ".join(subject.split()), quoted, ending))) + "\n"


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ctrl-C waits until the branch, the files and the journal agree again."""
    caught: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) * (
        threading.current_thread() is threading.main_thread()
    )
    handlers = {n: signal.signal(n, lambda number, _: caught.append(number)) for n in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if caught:
        signal.raise_signal(caught[0])


class Branch:
    def __init__(self, repository: Repository, journal: Journal, ref: str) -> None:
        self.repository, self.ref, self._journal = repository, ref, journal
        self.name = ref.removeprefix("refs/heads/")

    @property
    def checked_out(self) -> bool:
        return self.repository.current_ref() == self.ref

    @property
    def tip(self) -> str | None:
        return self.repository.resolve(self.ref)

    def require_writable(self) -> None:
        repository = self.repository
        repository.require_faithful_work_tree()
        if not self.checked_out:
            if self.ref == "HEAD":
                raise Edited("HEAD was detached, and now a branch is checked out")
            if f"branch {self.ref}" in repository.text("worktree", "list", "--porcelain").split(
                "\n"
            ):
                raise InputError(f"{self.name} is checked out in another work tree")
        elif any(repository.git_path(name).exists() for name in _UNFINISHED):
            raise HarnessoptError("a merge, rebase or cherry-pick is in progress; finish it first")
        elif (lock := repository.git_path("index.lock")).exists():
            raise HarnessoptError(f"{lock} exists. If no git command is running, remove it.")

    def require_unchanged(self, commit: str) -> None:
        """Raises `Edited` unless the harness is still as it is in `commit`."""
        repository = self.repository
        expected = repository.entries(commit)
        states = [repository.entries(self.tip)]
        if self.checked_out:
            states += [repository.working_entries(), repository.staged_entries()]
        for state in states:
            if changed := differing(expected, state):
                raise Edited(f"{', '.join(changed[:5])} changed since {commit[:10]}")

    @_uninterrupted()
    def commit_baseline(self, run: str, what: str = "the harness") -> tuple[str, list[str]]:
        """The commit to start from, and the uncommitted files that went into it."""
        repository, tip = self.repository, self.tip
        self.require_writable()
        if tip and not self.checked_out:
            return tip, []
        parent = tip or repository.resolve("HEAD")
        committed, working = repository.entries(parent), repository.working_entries()
        staged = repository.staged_entries()
        if self.checked_out and set(differing(staged, working)) & set(differing(staged, committed)):
            # A staged version that is in neither the last commit nor the files would be lost.
            kept = repository.commit(parent, staged, "Keep the harness as it was staged\n")
            repository.git("update-ref", f"refs/harnessopt/{run}/staged", kept)
        changed, baseline = differing(committed, working), parent
        if changed or not baseline:
            text = message(f"Record {what} before optimizing it", "", [("Baseline", run)])
            baseline = repository.commit(parent, working, text)
        repository.git("update-ref", f"refs/harnessopt/{run}/baseline", baseline)
        repository.git("update-ref", "-m", "harnessopt: baseline", self.ref, baseline, tip or "")
        if self.checked_out and (stale := differing(staged, working)):
            repository.set_index(working, stale)
        return baseline, changed

    @_uninterrupted()
    def advance(
        self, entries: Entries, text: str, run: str, kind: str, data: Mapping[str, Any]
    ) -> str:
        """Commit these entries, and then record an event of this kind with the commit."""
        repository, tip = self.repository, self.tip
        self.require_writable()
        before = repository.entries(tip)
        changed = differing(before, entries)
        if self.checked_out:
            dirty = {*differing(before, repository.working_entries())}
            dirty |= {*differing(before, repository.staged_entries())}
            dirty |= {p for p in changed if p not in before and (repository.root / p).is_file()}
            if blocked := sorted(dirty.intersection(changed)):
                raise Edited(
                    f"{', '.join(blocked)} has uncommitted changes, so nothing was changed. "
                    "Commit or stash them first."
                )
        commit = repository.commit(tip, entries, text)
        intent: dict[str, Any] = {
            "ref": self.ref,
            "from": tip,
            "to": commit,
            "kind": kind,
            "data": dict(data),
        }
        if repository.layout.paths == SIDES_LAYOUT.paths:
            intent["sides"] = True
        self._journal.append(run, "landing", intent)
        try:
            repository.git("update-ref", "-m", f"harnessopt: {kind}", self.ref, commit, tip or "")
        finally:
            finish_landing(repository, self._journal)
        return commit


def finish_landing(repository: Repository, journal: Journal) -> None:
    """Complete the last move of a branch, or drop it if the branch never moved."""
    events = journal.events("landing", "landed", "rolled_back", "reverted", "moved", "not_landed")
    if not events or events[-1].kind != "landing":
        return
    run, intent = events[-1].run, events[-1].data
    if not repository.succeeds("merge-base", "--is-ancestor", intent["to"], intent["ref"]):
        journal.append(run, "not_landed", {"commit": intent["to"]})
        return
    if repository.current_ref() == intent["ref"]:
        repository = Repository(repository.root, SIDES_LAYOUT) if "sides" in intent else repository
        before, after = repository.entries(intent["from"]), repository.entries(intent["to"])
        # Only paths that are still as we left them: whatever the user has done since wins.
        ours = {*differing(before, after)} - {*differing(after, repository.entries("HEAD"))}
        staged, working = repository.staged_entries(), repository.working_entries()
        repository.check_out(after, sorted(ours - {*differing(before, working)}))
        repository.set_index(after, sorted(ours - {*differing(before, staged)}))
    journal.append(run, intent["kind"], {**intent["data"], "commit": intent["to"]})
