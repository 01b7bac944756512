"""A function of the caller's as the scorer."""

import json
import time
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any

from harnessopt.api.calling import CallingProgram, Raised
from harnessopt.core.config import ScorerConfig
from harnessopt.core.errors import Unscored
from harnessopt.core.nouns import Score, Task
from harnessopt.core.user_code import to_score
from harnessopt.models.meter import Meter
from harnessopt.suites.scorers.custom import CustomScorer

Scored = float | tuple[float, str] | Mapping[str, Any]
ScorerFunction = Callable[[str, dict[str, Any]], Scored | Awaitable[Scored]]


class FunctionScorer(CustomScorer):
    def __init__(self, function: ScorerFunction, host: CallingProgram) -> None:
        super().__init__(ScorerConfig(type="function"), Path(), ())
        self._function, self._host = function, host

    def score(self, task: Task, output: str, meter: Meter) -> Score:
        deadline = time.monotonic() + self.config.timeout

        def check() -> None:
            meter.budget.seconds_left()
            if time.monotonic() > deadline:
                raise Unscored(f"the scorer took over {self.config.timeout:g} seconds")

        arguments = output, json.loads(json.dumps(task.as_dict()))
        try:
            return to_score(self._host.call(self._function, arguments, check))
        except Raised as raised:
            raise Unscored(f"the scorer raised {raised}") from None
