"""The method of `solve`: draft edits, run each on the task itself, and compose the best."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from harnessopt.core.nouns import Edit, Task, digest
from harnessopt.evaluate.without_targets import Execution
from harnessopt.features.solve.editors import KINDS, DraftEdit, Editors
from harnessopt.harness.snapshot import Harness
from harnessopt.models.meter import Meter
from harnessopt.propose.base import Evidence, ProposalFailed, failure_of
from harnessopt.propose.subject import with_subject

MODES = ("parallel", "sequential")


@dataclass
class Recursion:
    """One task's drafts and rollouts. They stay in its fields if the cap stops it midway."""

    editors: Editors
    task: Task
    base: Harness
    runs: list[Execution] = field(default_factory=list)  # of the base
    drafts: list[DraftEdit] = field(default_factory=list)  # all that have been run, in order

    @property
    def finals(self) -> list[DraftEdit]:
        return [draft for draft in self.drafts if draft.kind == "compose"]

    def run(self, k: int, mode: str) -> None:
        """Make `k` final harnesses, side by side or each on the last.

        Either mode takes 4k rollouts and 3k editor calls.
        """
        draw = f"{self.editors.scope}/base"
        self.editors.tester.execute(self.task, [self.base] * k, draw, done=self.runs)
        width, rounds = (k, 1) if mode == "parallel" else (1, k)
        for number in range(rounds):
            parent = self.finals[-1].harness if self.finals else self.base
            self._run_all(self.compose(parent, width, str(number)), f"{number}/final")

    def compose(self, parent: Harness, width: int, step: str) -> list[DraftEdit]:
        """DraftEdit `width` candidates of each kind, probe them, and compose as many finals."""
        write = self.editors.write
        drafts = write(KINDS * width, parent, self.runs, list(self.drafts), f"{step}/draft")
        self._run_all(drafts, f"{step}/probe", probing=True)
        return write(["compose"] * width, parent, self.runs, list(self.drafts), f"{step}/compose")

    def _run_all(self, drafts: Sequence[DraftEdit], step: str, probing: bool = False) -> None:
        harnesses, draw = [draft.harness for draft in drafts], f"{self.editors.scope}/{step}"
        done = self.editors.tester.execute(self.task, harnesses, draw, probing=probing)
        self.drafts += [replace(d, execution=e) for d, e in zip(drafts, done, strict=True)]


class RecursionProposer:
    """The `probe` proposer of `run`: one step of the recursion on a failed train task."""

    name = "probe"  # as harness.yaml has it; the search's own probe is another thing

    def propose(self, evidence: Evidence, meter: Meter) -> Edit | None:
        if not (evidence.failures and evidence.room and evidence.tester):
            return None
        failure = evidence.failures[int(digest(meter.scope), 16) % len(evidence.failures)]
        trace = [event for event in failure.trace if event.get("kind") != "verify"]
        seen = Execution(failure.id, evidence.harness, failure.output, trace, {})
        given = evidence.tester, failure.task.text, evidence.room, evidence.lessons
        editors = Editors(*given, meter.scope, evidence.guidance)
        recursion = Recursion(editors, failure.task, evidence.harness, [seen])
        (final,) = recursion.compose(evidence.harness, 1, "0")
        if final.unanswered:
            raise failure_of(final.unanswered)
        if not final.edit.files:
            raise ProposalFailed(final.edit.defect or "the composer kept the harness as it is")
        edit = with_subject(final.edit, evidence.harness)
        return replace(edit, evidence=(failure.id,), predicted=(failure.task.id,))
