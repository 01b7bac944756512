"""The logs' changes against the commits that git has."""

import re
from collections.abc import Sequence

from harnessopt.core.nouns import Effect
from harnessopt.engine.history.audit_log.changes import RecordedChange
from harnessopt.engine.history.audit_log.findings import Findings, named, some
from harnessopt.engine.history.audit_log.records import Log
from harnessopt.engine.history.audit_log.rewrites import Claims, Rewrites
from harnessopt.engine.search.candidates import scores_trailer
from harnessopt.harness.deltas import LOG, Commit, parse_log
from harnessopt.harness.repository import Repository
from harnessopt.harness.seals import AS_STORED, TRAILER, content_of

_OBJECT = re.compile(r"[0-9a-f]{40,64}")


class Commits:
    """Checks that every recorded change is in git, and that every commit of ours is recorded."""

    def __init__(
        self, repository: Repository, logs: Sequence[Log], changes: Sequence[RecordedChange]
    ) -> None:
        self._repository, self._logs = repository, logs
        self._changes = sorted(changes, key=lambda change: change.landing["time"])
        self._tips = {ref: repository.resolve(ref) for ref in {"HEAD", *(c.ref for c in changes)}}
        self._on = {tip: self._ours_on(tip) for tip in {*self._tips.values()} if tip}
        self.ours = {name: one for found in self._on.values() for name, one in found.items()}
        self._seals = {seal.commit: log for log in logs for seal in log.seals}

    def _ours_on(self, tip: str) -> dict[str, Commit]:
        """The commits with our trailers, and the reverts that an earlier version left bare."""
        wanted = ("-E", "--grep=^( *Harnessopt-|Revert |Restore )", tip, "--", ".")
        commits = parse_log(self._repository.text(*LOG, *wanted, stdin=b"", **AS_STORED))
        return {commit.id: commit for commit in commits}

    def check(self, found: Findings) -> None:
        claims, missing = self._claims(found), []
        claimed = {change for each in claims.values() for change, _ in each}
        for change in self._changes:
            if not change.done:
                text = f"{change.name} was being made when its command ended"
                found.limit("unfinished", f"{text}; the next one completes or drops it.")
            elif change not in claimed and change.log.own and self._has_left(change, found):
                missing.append(change)
        if claims or missing:
            rewrites = Rewrites(self._repository, self._on, self._changes, self._sources())
            rewrites.check(claims, missing, found)
            self.ours |= {commit.id: commit for commit in rewrites.originals.values()}
        for log in self._logs:
            doubtful = {entry["event"] for entry in log.unvouched}
            for change in (c for c in self._changes if c.log is log and c.commit in self.ours):
                self._check_seal(change, found)
                if change.kind == "landed" and change.judged.get("event", 0) in (0, *doubtful):
                    self._check_unsealed(change, found)
            if log.own:
                self._check_candidates(log, found)

    def _claims(self, found: Findings) -> dict[str, Claims]:
        """For each commit that has our trailers and is in no log, the changes that they name."""
        recorded = {change.commit for change in self._changes}
        runs = {entry["run"] for log in self._logs if log.own for entry in log.entries}
        claims: dict[str, Claims] = {}
        unknown = []
        for name, commit in self.ours.items():
            for block in commit.blocks if name not in recorded else ():
                if not (trailers := dict(block)).keys() & {"Run", "Reverts", "Side", TRAILER}:
                    continue
                log = self._seals.get(trailers.get(TRAILER, ""))
                if original := self._original(name, trailers):
                    claims[name] = [*claims.get(name, ()), (original, block)]
                elif trailers.get("Run") in runs or (log and log.own):
                    text = f"commit {name[:10]} says that it was made here, and no record has it"
                    found.problem("unrecorded", text, commit=name)
                elif name[:10] not in unknown:
                    unknown.append(name[:10])
        if unknown:
            found.limit(
                "no_log",
                f"No log here has {some(unknown)}, so only their trailers speak for them. They "
                "were made in another clone, or by a journal that is gone. "
                "`git fetch origin 'refs/harnessopt/*:refs/harnessopt/*'` brings a clone's log.",
            )
        return claims

    def _original(self, name: str, trailers: dict[str, str]) -> RecordedChange | None:
        """The change that these trailers of a commit name. Each follows a seal of its own."""
        log = self._seals.get(trailers.get(TRAILER, ""))
        if log and "Candidate" not in trailers:
            seal = next(one for one in log.seals if one.commit == trailers[TRAILER])
            through = max((entry["event"] for entry in seal.entries), default=0)
            later = (c for c in self._changes if c.log is log and c.landing["event"] > through)
            return next(later, None)
        whose = trailers.get("Run", ""), trailers.get("Candidate")
        alike = [c for c in self._changes if (c.landing["run"], c.candidate) == whose]
        if "Candidate" in trailers or not alike:
            return next(iter(alike), None)
        content = content_of(self._repository, name)
        return next((change for change in alike if self._content(change) == content), None)

    def _sources(self) -> dict[RecordedChange, str]:
        """Each change's own commit or, where git has collected that, its candidate's."""
        held = (
            (change, self._held(change.commit) or self._held(change.proposed.get("commit")))
            for change in self._changes
        )
        return {change: commit for change, commit in held if commit}

    def _content(self, change: RecordedChange) -> str | None:
        if sealed := change.landing.get("content"):
            return str(sealed)
        return self._held(change.commit) and content_of(self._repository, change.commit)

    def _held(self, commit: object) -> str | None:
        """The commit, if that is what it is and git has it. A record may hold anything."""
        return self._repository.resolve(str(commit)) if _OBJECT.fullmatch(str(commit)) else None

    def _reaches(self, ref: str, commit: str) -> bool:
        if not (tip := self._tips[ref]) or commit in self._on[tip]:
            return bool(tip)
        if not self._held(commit):
            return False
        beyond = ("rev-list", "-1", commit, f"^{tip}")
        return not self._repository.text(*beyond, stdin=b"", **AS_STORED)

    def _has_left(self, change: RecordedChange, found: Findings) -> bool:
        """Whether its commit is off a branch that still exists."""
        if self._reaches(change.ref, change.commit) or self._reaches("HEAD", change.commit):
            return False
        if change.ref != "HEAD" and self._tips[change.ref]:
            return True
        branch = change.ref.removeprefix("refs/heads/")
        where = "on a detached HEAD" if change.ref == "HEAD" else f"on {branch}, which is gone"
        found.limit("branch_gone", f"{change.name} was made {where}.", change.commit)
        return False

    def _check_seal(self, change: RecordedChange, found: Findings) -> None:
        seal = self.ours[change.commit].trailers.get(TRAILER)
        if seal and seal not in self._seals:
            text = f"{change.name} follows the seal {seal[:10]}, which the audit log no longer has"
            found.problem("log_rewritten", text, commit=change.commit)

    def _check_unsealed(self, change: RecordedChange, found: Findings) -> None:
        """Check records that had no seal against what their commit's trailers and files say."""
        trailers, repository = self.ours[change.commit].trailers, self._repository
        effect, outcome = change.judged.get("effect"), change.judged.get("outcome")
        approval = trailers.get("Approved", "yes")
        agreed = {
            "candidate": trailers.get("Candidate") == change.candidate,
            "components": trailers.get("Components", "").split(", ")
            == change.proposed.get("components"),
            "verdict": outcome == ("accepted" if approval == "yes" else "inconclusive")
            or (outcome == "accepted" and "Line" in trailers),  # part of a line is unverified
            "scores": trailers.get("Scores") == _scores(effect),
        }
        commit = (change.done or {}).get("measured") or change.proposed.get("commit")
        if approval != "unmeasured" and (measured := self._held(commit)):
            made, tried = (content_of(repository, one, "") for one in (change.commit, measured))
            agreed["files"] = made == tried or bool(repository.layout.parts)
        if differing := [name for name, same in agreed.items() if not same]:
            text = f"{change.name} and its records differ in the {', '.join(differing)}"
            found.problem("contradicted", text, change.judged.get("event"), change.commit)

    def _check_candidates(self, log: Log, found: Findings) -> None:
        listed = ("for-each-ref", "--format=%(refname) %(objectname)", "refs/harnessopt/")
        refs = dict(row.split() for row in self._repository.text(*listed).splitlines())
        missing = []
        for entry in (one for one in log.entries if one["kind"] == "proposed"):
            ref = f"refs/harnessopt/{entry['run']}/{entry.get('id')}"
            if ref not in refs:
                missing.append(str(entry.get("id")))
            elif refs[ref] != entry.get("commit"):
                text = f"{ref} is not the commit that {named(entry)} records"
                found.problem("rewritten", text, entry["event"], refs[ref])
        if missing:
            found.limit("refs_gone", f"refs/harnessopt/ no longer has {some(missing)}.")


def _scores(effect: object) -> str | None:
    try:
        return scores_trailer(Effect(**effect)) if isinstance(effect, dict) else None
    except (KeyError, TypeError, ValueError):
        return "unreadable"
