"""Putting commits on the user's branch without losing anything of theirs."""

import fcntl
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from harnessopt.core.errors import HarnessChanged, HarnessoptError, InputError
from harnessopt.core.journal.event import Event
from harnessopt.core.journal.events import BranchMove, Landing, Note, NotLanded
from harnessopt.core.journal.store import Journal
from harnessopt.core.secrets import without_keys
from harnessopt.core.text import one_line
from harnessopt.harness.git import LOCK_SECONDS, await_lock
from harnessopt.harness.keys import require_no_new_key
from harnessopt.harness.layout import Layout
from harnessopt.harness.repository import Entries, Repository, differing
from harnessopt.harness.seals import MOVES, with_seal

_UNFINISHED = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")
_TRIES = 5  # while others commit to the same branch


def message(subject: str, body: str, trailers: list[tuple[str, str]]) -> str:
    """A commit's message with our trailers, and without any key."""
    subject, body = without_keys(subject), without_keys(body)
    # Indented, so that a proposer's text is never read as a trailer.
    quoted = "\n".join(f"  {line}".rstrip() for line in body.strip().splitlines())
    ending = "\n".join(f"Harnessopt-{name}: {value}" for name, value in trailers)
    return "\n\n".join(filter(None, (" ".join(subject.split()), quoted, ending))) + "\n"


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C back until the branch, the files and the journal agree again."""
    caught: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) * (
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
    """The user's branch. Each move is journalled first, so a kill loses nothing."""

    def __init__(self, repository: Repository, journal: Journal, ref: str) -> None:
        self.repository, self.ref, self._journal = repository, ref, journal
        self.name = ref.removeprefix("refs/heads/")

    @property
    def checked_out(self) -> bool:
        return self.repository.current_ref() == self.ref

    @property
    def tip(self) -> str | None:
        return self.repository.tip(self.ref)

    def require_writable(self) -> None:
        """Raise unless it is safe to commit: no merge, rebase or other work tree is in the way."""
        repository = self.repository
        repository.require_faithful_work_tree()
        if not self.checked_out:
            if self.ref == "HEAD":
                raise HarnessChanged("HEAD was detached, and now a branch is checked out")
            if f"branch {self.ref}" in repository.text("worktree", "list", "--porcelain").split(
                "\n"
            ):
                raise InputError(f"{self.name} is checked out in another work tree")
            for place in ("rebase-*/head-name", "worktrees/*/rebase-*/head-name"):
                names = (path.read_bytes().strip() for path in repository.common_dir.glob(place))
                if os.fsencode(self.ref) in names:
                    raise HarnessoptError(
                        f"a rebase of {self.name} is in progress; finish it first"
                    )
            return
        own = repository.git_dir
        if any((own / name).exists() for name in _UNFINISHED):
            raise HarnessoptError("a merge, rebase or cherry-pick is in progress; finish it first")
        if self.ref == "HEAD" and (own / "BISECT_LOG").exists():
            raise HarnessoptError("a bisection is in progress; end it with `git bisect reset`")
        await_lock(own / "index.lock")

    def require_unchanged(self, commit: str) -> None:
        """Raises `HarnessChanged` unless the harness is still as it is in `commit`."""
        repository = self.repository
        expected = repository.entries(commit)
        states = [repository.entries(self.tip)]
        if self.checked_out:
            states += [repository.working_entries(), repository.staged_entries()]
        for state in states:
            if changed := differing(expected, state):
                raise HarnessChanged(f"{', '.join(changed[:5])} changed since {commit[:10]}")

    @_uninterrupted()
    def commit_baseline(self, run: str, what: str = "the harness") -> tuple[str, list[str]]:
        """Commit the user's uncommitted harness. Returns the commit and the files that were."""
        repository, tip = self.repository, self.tip
        self.require_writable()
        if tip and not self.checked_out:
            return tip, []
        parent = tip or repository.resolve("HEAD")
        require_no_new_key(repository, parent)
        committed, working = repository.entries(parent), repository.working_entries()
        staged = repository.staged_entries()
        if self.checked_out and set(differing(staged, working)) & set(differing(staged, committed)):
            # A staged version that is in neither the last commit nor the files would be lost.
            kept = repository.commit(parent, staged, "Keep the harness as it was staged\n")
            repository.git("update-ref", "--create-reflog", f"refs/harnessopt/{run}/staged", kept)
        changed, baseline = differing(committed, working), parent
        if changed or not baseline:
            text = message(f"Record {what} before optimizing it", "", [("Baseline", run)])
            baseline = self._commit(parent, working, text, run)
        repository.git("update-ref", f"refs/harnessopt/{run}/baseline", baseline)
        # The index goes first: a stop in between then leaves the user's work staged, and no worse.
        stale = differing(staged, working) if self.checked_out else []
        repository.set_index(working, stale)
        try:
            self._move(baseline, tip, "baseline")
        except HarnessoptError:
            with suppress(HarnessoptError):
                repository.set_index(staged, stale if self.tip != baseline else [])
            raise
        return baseline, changed

    @_uninterrupted()
    def advance(
        self,
        entries: Entries,
        text: str,
        run: str,
        event: BranchMove,
        over: str | None = None,
    ) -> str:
        """Commit these entries, and then record the event with the commit filled in.

        They were made from the harness in `over`, which the branch must therefore still hold.
        """
        repository, over, tries = self.repository, over or self.tip, 0
        before = repository.entries(over)
        while True:
            self.require_writable()
            tip, tries = self.tip, tries + 1
            if tip != over and (moved := differing(before, repository.entries(tip))):
                raise HarnessChanged(
                    f"{', '.join(moved[:5])} changed meanwhile, so nothing was changed"
                )
            self._require_clean(before, differing(before, entries))
            commit = self._commit(tip, entries, with_seal(text, repository, self._journal), run)
            landing = Landing(
                ref=self.ref,
                before=tip,
                to=commit,
                then_kind=event.kind,
                then_data={key: one for key, one in event.payload().items() if key != "commit"},
                folder=repository.layout.folder or None,
            )
            # The journal names it, and a detached HEAD or a squash would let it go.
            kept = f"refs/harnessopt/{run or 'reverts'}/landed/{commit[:12]}"
            repository.git("update-ref", kept, commit)
            self._journal.append(run, landing)
            try:
                self._move(commit, tip, event.kind)
                return commit
            except HarnessoptError:
                if self.tip in (tip, commit) or tries == _TRIES:
                    raise
            finally:
                finish_landing(repository, self._journal)

    def _require_clean(self, before: Entries, paths: list[str]) -> None:
        if not self.checked_out:
            return
        repository = self.repository
        dirty = {*differing(before, repository.working_entries())}
        dirty |= {*differing(before, repository.staged_entries())}
        dirty |= {p for p in paths if p not in before and (repository.root / p).is_file()}
        if blocked := sorted(dirty.intersection(paths)):
            raise HarnessChanged(
                f"{', '.join(blocked)} has uncommitted changes, so nothing was changed. "
                "Commit or stash them first."
            )

    def _commit(self, parent: str | None, entries: Entries, text: str, run: str) -> str:
        """Commit, signed if the user signs. If their key is locked, unsigned and with a note."""
        if self.repository.switch("commit.gpgSign"):
            try:
                return self.repository.commit(parent, entries, text, sign=True)
            except HarnessoptError as error:
                said = f"This commit is not signed: {one_line(str(error), 300)}"
                self._journal.append(run, Note(text=said))
        return self.repository.commit(parent, entries, text)

    def _move(self, commit: str, tip: str | None, why: str) -> None:
        with _moving(self._journal) as lock:
            given = ("-m", f"harnessopt: {why}", self.ref, commit, tip or "")
            self.repository.git("update-ref", *given, stdin=lock)


@contextmanager
def _moving(journal: Journal) -> Iterator[BinaryIO]:
    """Lock the moving of branches.

    Git outlives a harnessopt that is killed. Given this file as its input, it keeps the lock.
    """
    deadline = time.monotonic() + LOCK_SECONDS
    with journal.path.with_name("moving.lock").open("a+b") as lock:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if time.monotonic() > deadline:
                raise HarnessoptError("an earlier command's `git update-ref` is still running")
            time.sleep(0.02)
        yield lock


@_uninterrupted()
def finish_landing(repository: Repository, journal: Journal) -> Event | None:
    """Complete the last move of a branch, or drop it if the branch never moved.

    Returns the event that completes it.
    """
    with _moving(journal):
        events = journal.events(Landing, *MOVES, NotLanded)
    if not events or not isinstance(intent := events[-1].event, Landing):
        return None
    run = events[-1].run
    if not repository.succeeds("merge-base", "--is-ancestor", intent.to, intent.ref):
        journal.append(run, NotLanded(commit=intent.to))
        return None
    if repository.current_ref() == intent.ref:
        if folder := "coevolution" if intent.sides else intent.folder:
            repository = Repository(repository.root, Layout.of_folder(folder))
        before, after = repository.entries(intent.before), repository.entries(intent.to)
        # Only paths that are still as we left them: whatever the user has done since wins.
        committed = repository.entries(repository.tip(intent.ref))
        ours = {*differing(before, after)} - {*differing(after, committed)}
        staged, working = repository.staged_entries(), repository.working_entries()
        repository.check_out(after, sorted(ours - {*differing(before, working)}))
        repository.set_index(after, sorted(ours - {*differing(before, staged)}))
    return journal.append_raw(run, intent.then_kind, intent.then_data | {"commit": intent.to}).event
