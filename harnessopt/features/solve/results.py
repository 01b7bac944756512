"""What `solve` returns, and stores in each task's `result.json`."""

from harnessopt.core.result import CommandResult, Result
from harnessopt.engine.results import SpendSummary

RESULT_VERSION = 1


class TriedEdit(Result):
    """One candidate, and what the agent replied with it."""

    kind: str  # general, domain or compose
    reason: str
    fault: str | None  # why its editor gave no usable edit
    changes: str
    output: str | None


class AdoptedHarness(Result):
    """The harness that gave the chosen deliverable."""

    path: str
    components: list[str]  # those that were edited
    changes: str


class Solution(Result):
    """One task's result."""

    optional = ("error",)
    version: int = RESULT_VERSION
    key: str  # a digest of the task and the settings, to know it again
    id: str
    base: list[str]  # the replies of the unedited harness
    candidates: list[TriedEdit]
    judged: bool  # whether the judge chose the deliverable
    lesson: str | None  # the id of the lesson that was kept
    output: str | None = None
    files: list[str] = []
    deleted: list[str] = []
    harness: AdoptedHarness | None = None  # None if nothing was delivered
    error: str | None = None
    complete: bool = False  # if not, the same command goes on with it


class SolveSummary(CommandResult, SpendSummary):
    """What `solve` reports, however many tasks it was given."""

    stopped: str | None
    k: int
    mode: str
    out: str


class SolvedTask(SolveSummary, Solution):
    """The result for a task that was given in words."""


class SolvedFile(SolveSummary):
    """The result for a file of tasks. Those that the cap left out have no entry."""

    tasks: int
    output: list[str | None]
    results: list[Solution]
