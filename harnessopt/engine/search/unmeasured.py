"""Moves an edit that no suite has judged onto the harness as it is now, for `approve`.

Such edits are all written on one harness, and the user may approve them in any order.
"""

from dataclasses import replace

from harnessopt.core.config import Config
from harnessopt.core.errors import HarnessChanged
from harnessopt.core.journal.candidate import Candidate
from harnessopt.engine.search.checks import content_fault
from harnessopt.harness.branch import Branch
from harnessopt.harness.merge import reapplied
from harnessopt.runtimes.base import Runtime


def rebased(
    branch: Branch, candidate: Candidate, config: Config, runtime: Runtime
) -> tuple[Candidate, list[str]]:
    """The same change on the harness as it is now, and the files first committed as a baseline."""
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
