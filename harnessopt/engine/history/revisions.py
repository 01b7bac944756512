"""The names that a user may give for a commit: a candidate, a run, `baseline` or `verified`."""

import re

from harnessopt.core.errors import HarnessoptError, InputError
from harnessopt.core.journal.result_events import Tested
from harnessopt.core.journal.runs import Run, read_runs
from harnessopt.core.journal.store import Journal
from harnessopt.harness.landed import landed_edits
from harnessopt.harness.repository import Repository


def last_run(runs: list[Run]) -> Run:
    if not runs:
        raise HarnessoptError("this harness has had no run yet")
    return runs[-1]


def resolve(repository: Repository, journal: Journal, revision: str) -> str:
    """The commit of a candidate id, a run id, `baseline`, `verified` or a git revision."""
    runs = read_runs(journal)
    named = {one.id: one.commit for run in runs for one in run.candidates}
    named |= {run.id: run.incumbent for run in runs}
    if revision == "baseline":
        return last_run(runs).baseline
    if revision == "verified":
        for tested in reversed(journal.events(Tested)):
            if tested.event.verified:
                return tested.event.commit
        raise HarnessoptError("the test split has verified no state yet; try `--to baseline`")
    if commit := repository.resolve(named.get(revision, revision)):
        return commit
    cut = "; this clone is shallow, so fetch more" * (repository.common_dir / "shallow").exists()
    raise InputError(f"'{revision}' is not a candidate, a run or a git revision{cut}")


def committed_as(repository: Repository, runs: list[Run], name: str) -> str | None:
    """The id of the candidate whose commit has this hash, as we made it or since a rebase."""
    if not re.fullmatch("[0-9a-f]{4,}", name) or any(
        one.id == name for run in runs for one in run.candidates
    ):
        return None
    commits = {(one.run, one.id): one.commit for run in runs for one in run.candidates}
    edits = landed_edits(repository, repository.resolve("HEAD"))
    copies = (((e.run, e.candidate), e.commit) for e in edits if (e.run, e.candidate) in commits)
    pairs = (*commits.items(), *copies)
    return next((key[1] for key, commit in pairs if commit.startswith(name)), None)
