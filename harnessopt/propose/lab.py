"""What a proposer may use to try an edit out before it offers one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from harnessopt.core.nouns import Edit, Task
from harnessopt.envs.base import World
from harnessopt.evaluate.blind import Execution, execute
from harnessopt.evaluate.evaluator import Evaluator
from harnessopt.harness.snapshot import Harness
from harnessopt.models.meter import Meter


@dataclass(frozen=True)
class Lab:
    evaluator: Evaluator
    world_of: Callable[[Task], World | None]
    fault: Callable[[Harness, Edit], str | None]  # why the edit could not be run or kept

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
