"""Starting the process that holds the weights, and answering it.

Every rollout is played here, so one budget holds however many processes train. The weights'
memory is returned when they end, and a crash of theirs costs only the steps since a checkpoint.
"""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from harnessopt.core.errors import CapReached, HarnessoptError
from harnessopt.core.extras import missing_extra
from harnessopt.core.files import scratch_folder
from harnessopt.core.nouns import Message
from harnessopt.core.stats import TIE
from harnessopt.features.train.link import Coach, Link, Sibling, Turn
from harnessopt.models.budget import Budget, Spend
from harnessopt.models.devices import wants_gpu
from harnessopt.sandbox.reaper_client import kept_process

_NEEDED = ("torch", "transformers", "trl", "peft", "accelerate", "datasets")
_DRAWS = 3  # of a group, until its rewards differ: one whose rewards are equal teaches nothing
_SAVING_SECONDS = 20
_QUIET = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "TRL_EXPERIMENTAL_SILENCE": "1",
}


def require_extra() -> None:
    if not all(map(find_spec, _NEEDED)):
        raise missing_extra("train", "training, unlike `harnessopt train export`,")


def gpus() -> int:
    import ctranslate2

    return int(ctranslate2.get_cuda_device_count()) if wants_gpu() else 0


def differ(siblings: list[Sibling]) -> bool:
    rewards = [one.reward for one in siblings if one.reward is not None]
    return bool(rewards) and max(rewards) - min(rewards) > TIE


@dataclass
class Trainer:
    """`folder` holds the checkpoints, the log and in the end `weights`. It resumes from there."""

    folder: Path
    budget: Budget
    processes: int
    report: Callable[[dict[str, Any]], None]  # is told of each step
    coach: Coach | None = None
    _group: dict[str, Any] = field(default_factory=dict)
    _capped: bool = False

    def fit(self, order: dict[str, Any]) -> dict[str, Any]:
        """How many steps it has taken, and whether the cap stopped it.

        It stops early enough to save. If a step overruns the minutes all the same, it is killed.
        """
        self.folder.mkdir(parents=True, exist_ok=True)
        budget, saving = self.budget, Spend(minutes=_SAVING_SECONDS / 60)
        deadline = time.monotonic() + (budget.limit.minutes - budget.spent.minutes) * 60 - 1
        try:
            with self._started(deadline) as link, budget.only(budget.left - saving):
                link.send(**order, folder=str(self.folder))
                return self._serve(link) | {"stopped": "cap" if self._capped else "steps"}
        except TimeoutError:
            raise CapReached("minutes") from None
        except ConnectionError:
            log = self.folder / "log.txt"
            lines = log.read_text("utf-8", "replace").strip().splitlines()
            cause = next((one for one in reversed(lines) if "Error: " in one), None)
            cause = cause or "it was killed, perhaps for want of memory"
            raise HarnessoptError(f"training failed: {cause.strip()[:400]} (see {log})") from None

    def _serve(self, link: Link) -> dict[str, Any]:
        began = time.monotonic()
        while (message := link.receive())["kind"] != "done":
            kind = message.pop("kind")
            if kind == "group":
                link.send(**self._next_group(link, message["step"], message["size"]))
            elif kind == "step":
                self.report({**message, **self._group})
                took, began = time.monotonic() - began, time.monotonic()
                link.send(stop=message["step"] < message["of"] and self._late(took))
            elif kind == "ready":
                self.report(message)
                began = time.monotonic()
        return {"steps": message["steps"], "changed": message["changed"]}

    def _late(self, step_seconds: float) -> bool:
        try:
            self._capped = self.budget.seconds_left() < 1.5 * step_seconds
        except CapReached:
            self._capped = True
        return self._capped

    def _next_group(self, link: Link, step: int, size: int) -> dict[str, Any]:
        def policy(prompts: list[list[Message]], limit: int, frozen: bool = False) -> list[Turn]:
            seconds = self.budget.seconds_left()
            link.send(generate=prompts, limit=limit, frozen=frozen, seconds=seconds)
            replies = link.receive()["replies"]
            self.budget.seconds_left()  # a reply that the clock cut off must earn no penalty
            return [Turn(asked, *reply) for asked, reply in zip(prompts, replies, strict=True)]

        assert self.coach
        try:
            for _ in range(_DRAWS):
                role, siblings = self.coach.group(step, size, policy)
                if differ(siblings):
                    break
        except CapReached:
            self._capped = True
            return {"siblings": None}
        self._group = {"role": role, "rewards": [one.reward for one in siblings]}
        return {"siblings": list(map(asdict, siblings))}

    @contextmanager
    def _started(self, deadline: float) -> Iterator[Link]:
        several = ["-m", "torch.distributed.run", "--standalone"]
        several += [f"--nproc-per-node={self.processes}"]
        line = [
            sys.executable,
            "-P",
            *several * (self.processes > 1),
            "-m",
            "harnessopt.features.train.fit",
        ]
        with (
            scratch_folder() as scratch,
            socket.socket(socket.AF_UNIX) as door,
            (self.folder / "log.txt").open("wb") as log,
        ):
            door.bind(address := str(scratch / "link"))
            door.listen()
            door.settimeout(0.2)
            env = {**_QUIET, **os.environ}
            with kept_process([*line, address], scratch, env, log) as child:
                try:
                    with closing(_accept(door, child, deadline)) as link:
                        try:
                            yield link
                        except ConnectionError:
                            with suppress(subprocess.TimeoutExpired):
                                child.wait(10)  # for the rest of its traceback
                            raise
                finally:
                    _end(child)


def _accept(door: socket.socket, child: "subprocess.Popen[bytes]", deadline: float) -> Link:
    while child.poll() is None:
        with suppress(TimeoutError):
            return Link(door.accept()[0], deadline)
        if time.monotonic() > deadline:
            raise TimeoutError
    raise ConnectionError


def _end(child: "subprocess.Popen[bytes]") -> None:
    """Gently first: torch's launcher must pass the signal on to its own."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        if child.poll() is None:
            os.killpg(child.pid, number)
        with suppress(subprocess.TimeoutExpired):
            child.wait(10)
