"""Gymnasium environments that can be seen and driven as text."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from harnessopt.core.config import CONFIG_NAME, SuiteConfig
from harnessopt.core.errors import InputError, Unscored
from harnessopt.core.nouns import Score, Task, digest
from harnessopt.core.settings import Settings
from harnessopt.core.user_code import UserCode
from harnessopt.envs.adapter import ACT, Worker, typed
from harnessopt.envs.base import Action, Step, Tool
from harnessopt.envs.box import Box
from harnessopt.envs.options import read_options

_SUCCESS_KEYS = ("success", "is_success", "won")


class _Options(Settings):
    make: dict[str, Any] = Field({})  # arguments of `gymnasium.make`
    actions: list[str] = Field([])  # names for a discrete space's numbers
    max_reward: Annotated[float, Field(gt=0)] = 1


class Gym:
    runs_code = False

    def __init__(self, suite: SuiteConfig, root: Path, tasks: Sequence[Task]) -> None:
        assert suite.environment and suite.environment.gymnasium
        self.name, self.path = suite.environment.gymnasium, root / CONFIG_NAME
        try:
            import gymnasium
        except ImportError:
            raise InputError(f"{self.path}: this suite needs `pip install gymnasium`") from None
        self.options = read_options(_Options, suite, root)
        self.files: Sequence[Path] = ()
        self.identity = gymnasium.__version__
        file, _, name = self.name.partition(":")
        if file.endswith(".py"):  # it registers the environment
            code = UserCode(root / file, "environment")
            self.name, self.path, self.files = name, code.path, code.files
            self.identity += code.identity
        try:
            with self.make() as probe:
                space = probe.action_space
        except Exception as error:
            raise InputError(f"{self.path}: cannot make {self.name} ({error})") from None
        self.choices: dict[str, int] = {}
        if isinstance(space, gymnasium.spaces.Discrete):
            numbers = range(int(space.start), int(space.start + space.n))
            names = self.options.actions or list(map(str, numbers))
            if len(names) != len(numbers):
                raise InputError(f"{root / CONFIG_NAME}: {self.name} has {len(numbers)} actions")
            self.choices = dict(zip(map(str.casefold, names), numbers, strict=True))
        elif isinstance(space, gymnasium.spaces.Box | gymnasium.spaces.MultiDiscrete):
            raise InputError(f"{self.path}: {self.name} takes numbers ({space}), and not text")

    def make(self) -> Any:
        import gymnasium

        arguments = {"disable_env_checker": True, **typed(self.options.make)}
        environment = gymnasium.make(self.name, **arguments)
        if "ansi" in environment.metadata.get("render_modes", ()):
            environment.close()
            return gymnasium.make(self.name, **{"render_mode": "ansi", **arguments})
        return environment

    def check(self, task: Task) -> None:
        if not isinstance(_seed(task), int) or _seed(task) < 0:
            raise ValueError("the seed must be a whole number")

    def open(self, task: Task, box: Box) -> "_Episode":
        return _Episode(self, task, Worker(box, self.path))


def _seed(task: Task) -> Any:
    given = task.metadata.get("seed")
    return int(digest(task.id)[:7], 16) if given is None else typed(given)


class _Episode:
    def __init__(self, gym: Gym, task: Task, worker: Worker) -> None:
        self._gym, self._task, self._worker = gym, task, worker
        self._environment: Any = None
        self._reward, self._won = 0.0, None
        choice = f"Do one of: {', '.join(gym.choices)}."
        self.tools = [Tool(ACT.name, choice, ACT.parameters) if gym.choices else ACT]

    def reset(self) -> str:
        def start() -> str:
            self._environment, options = self._gym.make(), self._task.metadata.get("options")
            return self._text(self._environment.reset(seed=_seed(self._task), options=options)[0])

        return self._worker.call("reset", start)

    def step(self, action: Action) -> Step:
        text, choices = action.arguments["action"].strip(), self._gym.choices
        if choices and text.casefold() not in choices:
            return Step(self.tools[0].description, invalid=True)

        def advance() -> Step:
            given = choices.get(text.casefold(), text)
            seen, reward, terminated, truncated, info = self._environment.step(given)
            self._reward += float(reward)
            self._won = next((info[key] for key in _SUCCESS_KEYS if key in info), self._won)
            return Step(self._text(seen), bool(terminated or truncated))

        return self._worker.call("step", advance)

    def verify(self, answer: str) -> Score:
        share = self._reward / self._gym.options.max_reward if self._won is None else self._won
        if share != share:
            raise Unscored(f"{self._gym.name} gave a reward that is not a number")
        return Score(min(max(float(share), 0), 1), f"the total reward was {self._reward:g}")

    def close(self) -> None:
        self._worker.close(lambda: self._environment and self._environment.close())

    def _text(self, seen: Any) -> str:
        if isinstance(seen, str):
            return seen
        if self._environment.render_mode == "ansi":
            # A colour marks the agent's place, which a model would not see.
            marked = re.sub(r"\x1b\[[\d;]*m(.)\x1b\[0m", r"[\1]", self._environment.render())
            return re.sub(r"\x1b\[[\d;]*m", "", marked).strip()
        if isinstance(seen, Mapping):
            return "\n".join(f"{key}: {value}" for key, value in seen.items())
        return str(seen)
