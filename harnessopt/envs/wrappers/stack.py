"""A task's wrappers around its environment. The score comes from below them all."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from statistics import fmean
from typing import Any

from harnessopt.core.errors import Unscored, did_you_mean
from harnessopt.core.nouns import Rules, Score, Setup, Task, Wrapper
from harnessopt.envs.base import Action, Environment, Step, Tool, World
from harnessopt.envs.box import Box
from harnessopt.envs.wrappers.layers import Layer, LinkLayer, RulesLayer, SetupLayer
from harnessopt.sandbox.hooks import HookFailed

Judge = Callable[[Environment, Task, str], Score]


def by_verifier(environment: Environment, task: Task, answer: str) -> Score:
    return environment.verify(answer)


class _Leg:
    """One task's own environment, as the lowest layer. It is judged once, as it ends."""

    def __init__(self, world: World, task: Task, box: Box, judge: Judge, first: bool) -> None:
        self._world, self.task, self._box, self._judge = world, task, box, judge
        self.environment = world.open(task, box) if first else None
        self.score: Score | None = None
        self.begun = False
        self._seen: list[str] = []
        self.before: _Leg | None = None

    @property
    def tools(self) -> Sequence[Tool]:
        return self.environment.tools if self.environment else ()

    def reset(self) -> str:
        if self.before:
            self.before.close()
            self._box.clear()
        self.environment = self.environment or self._world.open(self.task, self._box)
        if not self.begun:
            self._seen = [self.environment.reset()]
            self._box.set_up()  # a Setup's actions may need what the user's `setup` starts
        self.begun = True
        return "".join(self._seen[:1])

    def observe(self) -> str:
        return str(getattr(self.environment, "observe", str)() or "\n".join(self._seen).strip())

    def step(self, action: Action) -> Step:
        assert self.environment
        tools = {tool.name: tool for tool in self.tools}
        if not (tool := tools.get(action.name)):  # a wrapper may have written it
            hint = did_you_mean(action.name, tools)
            return Step(f"There is no tool '{action.name[:40]}'; {hint}", invalid=True)
        names = tool.parameters.keys()
        if not names - tool.optional <= action.arguments.keys() <= names:
            return Step(f"{tool.name} takes: {', '.join(names) or 'nothing'}.", invalid=True)
        step = self.environment.step(action)
        self._seen.append(step.observation)
        return step

    def answered(self, answer: str) -> None:
        if self.score is None and self.environment:
            self.score = self._judge(self.environment, self.task, answer)

    def close(self) -> None:
        if environment := self.environment:
            self.environment = None
            environment.close()


class Wrapped:
    """An environment. A wrapper's fault is written to the trace, and leaves it unscored."""

    def __init__(
        self,
        world: World,
        task: Task,
        box: Box,
        trace: list[dict[str, Any]],
        judge: Judge = by_verifier,
    ) -> None:
        self._world, self._box, self._trace, self._judge = world, box, trace, judge
        self._legs = [_Leg(world, task.plain, box, judge, first=True)]
        self._top: Layer = self._legs[0]
        self._wrappers = task.wrappers
        for wrapper in task.wrappers:
            self._top = self._over(self._top, wrapper)

    def _over(self, below: Layer, wrapper: Wrapper) -> Layer:
        if isinstance(wrapper, Setup):
            return SetupLayer(below, wrapper, self._record)
        if isinstance(wrapper, Rules):
            return RulesLayer(below, wrapper, self._box, self._record)
        leg = _Leg(self._world, wrapper.task.plain, self._box, self._judge, first=False)
        leg.before = self._legs[-1]
        self._legs.append(leg)
        return LinkLayer(below, leg, wrapper.task.text, self._record)

    @property
    def tools(self) -> Sequence[Tool]:
        return self._top.tools

    def reset(self) -> str:
        with self._faults():
            seen = self._top.reset()
            if self._legs[0].score:
                raise HookFailed("its setup actions end the first task")
            return seen

    def reset_by(self, furnish: Callable[[Environment], None]) -> None:
        """For an agent that brings its own tools: it readies the workspace, and Setups follow."""
        first = self._legs[0]
        with self._faults():
            if not all(isinstance(wrapper, Setup) for wrapper in self._wrappers):
                raise HookFailed("only a Setup applies to an agent that brings its own tools")
        assert first.environment
        furnish(first.environment)
        first.begun = True
        self.reset()

    def step(self, action: Action) -> Step:
        with self._faults():
            return self._top.step(action)

    def answered(self, answer: str) -> str | None:
        with self._faults():
            return None if self._legs[-1].begun else self._top.answered(answer)

    def verify(self, answer: str) -> Score:
        """Each task's own verifier is asked directly. A chain scores their mean."""
        for leg in self._legs:
            leg.answered(answer)
        scores = [leg.score or Score(0.0, "it was never reached") for leg in self._legs]
        if len(scores) == 1:
            return scores[0]
        said = (f"task {n}: {one.feedback}" for n, one in enumerate(scores, 1) if one.value < 1)
        return Score(fmean(one.value for one in scores), "; ".join(said))

    def close(self) -> None:
        for leg in self._legs:
            leg.close()

    def _record(self, kind: str, **data: Any) -> None:
        self._trace.append({"kind": kind, **data})

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except HookFailed as fault:
            self._record("wrapper_fault", reason=str(fault))
            raise Unscored(f"a wrapper failed: {fault}") from None
