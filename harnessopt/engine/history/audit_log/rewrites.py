"""Finding recorded changes by content, once their commits are squashed, rebased or amended."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from harnessopt.engine.history.audit_log.changes import RecordedChange
from harnessopt.engine.history.audit_log.findings import Findings, some
from harnessopt.harness.deltas import (
    LOG,
    Commit,
    Delta,
    Trailers,
    added,
    ancestry,
    find_within,
    minus,
    mostly_in,
    parse_log,
    read_deltas,
    removed,
)
from harnessopt.harness.repository import Repository
from harnessopt.harness.seals import AS_STORED

Claims = Sequence[tuple[RecordedChange, Trailers]]  # the changes that one commit's trailers name


class Rewrites:
    """Finds changes by content. `sources` has each one's commit, or else its candidate's."""

    def __init__(
        self,
        repository: Repository,
        tips: Collection[str],
        changes: Sequence[RecordedChange],
        sources: Mapping[RecordedChange, str],
    ) -> None:
        self._changes = changes

        def listed(*starts: str) -> list[Commit]:
            since = [f"{first}^@" for first in list(sources.values())[:1]]
            text = "".join(f"{start}\n" for start in starts).encode()
            given = (*LOG, "--stdin", "--not", *since, "--", ".")
            return parse_log(repository.text(*given, stdin=text, **AS_STORED))

        on_branches = {commit.id for commit in listed(*tips)}
        commits = listed(*tips, *sources.values())
        by_id, recorded = {one.id: one for one in commits}, {one.commit for one in changes}
        self.originals = {one: by_id[name] for one, name in sources.items() if name in by_id}
        self._others = [one for one in commits if one.id in on_branches and one.id not in recorded]
        self._precedes = ancestry(commits)
        ours = {path for one in self.originals.values() for path in (*one.before, *one.after)}
        read_deltas(
            repository,
            [*self._others, *self.originals.values()],
            lambda path: path in ours or repository.layout.holds(path),
        )
        # The commits that hold each change.
        self._homes: dict[RecordedChange, list[Commit]] = defaultdict(list)
        self._unfound = {change: commit.delta for change, commit in self.originals.items()}

    def check(
        self, claims: Mapping[str, Claims], missing: Sequence[RecordedChange], found: Findings
    ) -> None:
        """`claims` are by commit. `missing` are the changes whose commits left their branch."""
        for commit in self._others:
            self._check_commit(commit, claims.get(commit.id, ()), found)
        # An edit and its revert leave nothing for a squash to hold.
        lost = minus({}, minus({}, *(self._unfound.get(change, {}) for change in missing)))
        for change in missing:
            self._check_missing(change, lost, found)

    def _check_commit(self, commit: Commit, claims: Claims, found: Findings) -> None:
        named = [change for change, _ in claims]
        others = [c for c in self.originals if c not in named and self._may_be_in(c, commit)]
        rest = minus(commit.delta, *(self.originals[c].delta for c in named if c in self.originals))
        shares, rest = find_within(rest, [self.originals[change].delta for change in others])
        held = {change: share for change, share in zip(others, shares, strict=True) if share}
        # One that only moved lines or changed their spacing is known by its files.
        for change in (one for one in others if not self.originals[one].delta):
            if self.originals[change].after.items() & commit.after.items():
                held[change] = {}
        for change, share in held.items():
            self._unfound[change] = minus(self._unfound[change], share)
        for change, trailers in claims:
            self._unfound.pop(change, None)
            if fault := self._fault(change, commit, trailers, rest):
                text = f"{change.name} was rewritten as {commit.id[:10]}, {fault}"
                found.problem("rewritten", text, change.landing["event"], commit.id)
        if changes := [*named, *held]:
            for change in changes:
                self._homes[change].append(commit)
            alone = len(changes) == 1 and named
            text = f"{commit.id[:10]} holds the change of {some([one.name for one in changes])}"
            text += f", and other changes to {some(sorted(rest))}" * bool(rest)
            found.limit("rebased" if alone else "squashed", f"{text}.", commit.id)

    def _may_be_in(self, change: RecordedChange, commit: Commit) -> bool:
        """Whether the commit may hold the change: it is no older, and follows none that does."""
        own = self.originals[change]
        return not self._precedes(commit.id, own.id) and not any(
            self._precedes(one.id, commit.id) for one in (own, *self._homes[change])
        )

    def _fault(
        self, change: RecordedChange, commit: Commit, trailers: Trailers, rest: Delta
    ) -> str | None:
        """How the commit differs from the change that it names, as no squash or rebase would."""
        if not (original := self.originals.get(change)):
            return None
        if original.id == change.commit:
            if not {*trailers} <= {pair for block in original.blocks for pair in block}:
                return "with other trailers"
            if commit.message == original.message and commit.author != original.author:
                return "with another author"
        if self._may_be_undone(change):
            return None
        lacking = minus({}, rest)
        if any(mostly_in(lines, lacking.get(path, {})) for path, lines in original.delta.items()):
            return "which lacks its change"
        if commit.message == original.message and not _settles_a_conflict(original.delta, rest):
            return f"which has its message, and changes {some(sorted(rest))} as no record does"
        return None

    def _may_be_undone(self, change: RecordedChange) -> bool:
        """Whether a revert came later whose commit git has collected. 0.3.0 kept no ref for one."""
        later = self._changes[self._changes.index(change) :]
        return any(one.kind == "reverted" and one not in self.originals for one in later)

    def _check_missing(self, change: RecordedChange, lost: Delta, found: Findings) -> None:
        unfound = self._unfound.get(change, {})
        is_lost = any(mostly_in(lines, lost.get(path, {})) for path, lines in unfound.items())
        if self._homes[change] and not is_lost:
            return
        if unfound and not is_lost:
            text = f"{change.name} is not on its branch, and other changes had cancelled it out."
            found.limit("squashed", text, change.commit)
        elif self._may_be_undone(change):
            text = f"{change.name} is not on its branch, and git has collected a revert that "
            found.limit("collected", f"{text}might explain that.", change.commit)
        else:
            branch = change.ref.removeprefix("refs/heads/")
            text = f"{change.name} is no longer on {branch}, and no commit there holds its change"
            found.problem("dropped", text, change.landing["event"], change.commit)


def _settles_a_conflict(change: Delta, rest: Delta) -> bool:
    """Whether `rest` says only that the lines which the change replaced had been reworded first."""
    return all(
        added(lines).keys() <= removed(change.get(path, {})).keys()
        and sum(removed(lines).values()) <= sum(added(lines).values())
        and removed(lines).keys().isdisjoint(added(change.get(path, {})))
        for path, lines in rest.items()
    )
