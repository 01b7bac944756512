"""What a proposer may use to try an edit out before it offers one."""

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from harnessopt.core.nouns import Edit, Rollout, Task
from harnessopt.envs.base import World
from harnessopt.evaluate.evaluator import Arm, Evaluator
from harnessopt.evaluate.without_targets import Execution, execute
from harnessopt.harness.snapshot import Harness
from harnessopt.models.meter import Meter


@dataclass(frozen=True)
class EditTester:
    evaluator: Evaluator
    world_of: Callable[[Task], World | None]
    fault: Callable[[Harness, Edit], str | None]  # why the edit could not be run or kept
    # Proposers that work at once take turns here, so that no rollout is paid for twice.
    _turn: threading.Lock = field(default_factory=threading.Lock, compare=False, repr=False)

    def mendable_fault(self, harness: Harness, edit: Edit) -> str | None:
        """As `fault`, but silent on held-out text, which a proposer could else find by guessing."""
        with self._turn:
            fault = self.fault(harness, edit)
        return None if fault and fault.startswith("leak") and "held-out" in fault else fault

    def runnable(self, tasks: Iterable[Task]) -> list[Task]:
        """Those that are train tasks of the suites, or variants of one."""
        train = {task.id for task in self.evaluator.suites.split("train")}
        return [task for task in tasks if not train.isdisjoint((task.id, task.origin))]

    def score(self, harness: Harness, tasks: Sequence[Task]) -> list[Rollout]:
        """One rollout of each. The search reuses them if it measures this very harness."""
        with self._turn:
            return self.evaluator.once(Arm(harness), tasks)

    def execute(
        self,
        task: Task,
        harnesses: Sequence[Harness],
        draw: str,
        *,
        probing: bool = False,
        done: list[Execution] | None = None,
    ) -> list[Execution]:
        role = "probe" if probing and "probe" in self.evaluator.models else "agent"
        return execute(self.evaluator, task, self.world_of(task), harnesses, draw, role, done)

    def meter(self, scope: str) -> Meter:
        return Meter(self.evaluator.models, self.evaluator.budget, scope)
