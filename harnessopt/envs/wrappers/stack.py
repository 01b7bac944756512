"""A task's wrappers around its environment. The score comes from below them all."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from statistics import fmean
from typing import Any

from harnessopt.core.errors import Unscored, did_you_mean
from harnessopt.core.nouns import Rules, Score, Setup, Task, Wrapper
from harnessopt.envs.base import Action, Environment, Step, Tool, World
from harnessopt.envs.box import Box
from harnessopt.envs.wrappers.layers import NEXT_TASK, Layer, LinkLayer, RulesLayer, SetupLayer
from harnessopt.sandbox.hooks import HookFailed

FAULT = "wrapper_fault"  # the kind of its event in a trace
Judge = Callable[[Environment, Task, str], Score]


class _Leg:
    """One task's own environment, as the lowest layer. It is judged once, as it ends."""

    def __init__(
        self, world: World, task: Task, box: Box, judge: Judge, before: "_Leg | None" = None
    ) -> None:
        self._world, self._task, self._box, self._judge = world, task.plain, box, judge
        self._before = before
        self.environment = None if before else world.open(self._task, box)
        self.score: Score | None = None
        self.begun = False
        self._seen: list[str] = []

    @property
    def tools(self) -> Sequence[Tool]:
        return self.environment.tools if self.environment else ()

    def reset(self) -> str:
        if self._before:
            self._before.close()
            self._box.clear()
            self.environment = self._world.open(self._task, self._box)
        assert self.environment
        if not self.begun:  # as it has for an agent that readies its own workspace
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
            self.score = self._judge(self.environment, self._task, answer)

    def close(self) -> None:
        if environment := self.environment:
            self.environment = None
            environment.close()


class Wrapped:
    """An environment inside its task's wrappers.

    A wrapper's fault is written to the trace, and leaves the rollout unscored.
    """

    def __init__(
        self, world: World, task: Task, box: Box, trace: list[dict[str, Any]], judge: Judge
    ) -> None:
        self._world, self._box, self._trace, self._judge = world, box, trace, judge
        self._legs = [_Leg(world, task, box, judge)]
        self._top: Layer = self._legs[0]
        self._wrappers = task.wrappers
        self.linked: list[str] = []  # each later task that has begun, as the agent was shown it
        for wrapper in task.wrappers:
            self._top = self._over(self._top, wrapper)

    def _over(self, below: Layer, wrapper: Wrapper) -> Layer:
        if isinstance(wrapper, Setup):
            return SetupLayer(below, wrapper, self._record)
        if isinstance(wrapper, Rules):
            return RulesLayer(below, wrapper, self._box, self._record)
        leg = _Leg(self._world, wrapper.task, self._box, self._judge, before=self._legs[-1])
        self._legs.append(leg)
        return LinkLayer(below, leg, wrapper.task.text, self._record)

    @property
    def tools(self) -> Sequence[Tool]:
        return self._top.tools

    def reset(self) -> str:
        with self._faults():
            seen = self._top.reset()
            if self._legs[0].score is not None:
                raise HookFailed("its setup actions end the first task")
            return seen

    def reset_by(self, furnish: Callable[[Environment], None]) -> None:
        """Reset for an agent with its own tools: `furnish` fills the workspace, then Setups run."""
        first = self._legs[0]
        with self._faults():
            if not all(isinstance(wrapper, Setup) for wrapper in self._wrappers):
                raise HookFailed("only a Setup applies to an agent that brings its own tools")
        assert first.environment
        furnish(first.environment)
        first.begun = True
        self.reset()
        self._box.set_up()  # the agent's clock starts after the Setups

    def step(self, action: Action) -> Step:
        with self._faults():
            step = self._top.step(action)
        self._note_link(step.observation)
        return step

    @property
    def goes_on(self) -> bool:
        """Whether another task follows this one."""
        return not self._legs[-1].begun

    def answered(self, answer: str) -> str:
        """End a task after which the episode `goes_on`, and show the next."""
        with self._faults():
            following = self._top.answered(answer) or ""
        self._note_link(following)
        return following

    def verify(self, answer: str) -> Score:
        """Score by each task's own verifier, below all wrappers. A chain scores their mean."""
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

    def _note_link(self, shown: str) -> None:
        if sum(leg.begun for leg in self._legs[1:]) > len(self.linked):
            self.linked.append(shown.rpartition(NEXT_TASK)[2])

    def _record(self, kind: str, **data: Any) -> None:
        self._trace.append({"kind": kind, **data})

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except HookFailed as fault:
            self._record(FAULT, reason=str(fault))
            raise Unscored(f"a wrapper failed: {fault}") from None
