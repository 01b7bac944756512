"""Starting the process that holds the weights, and answering it.

Every rollout is played here, so one budget holds however many processes train. The weights' memory
is returned when they end, and a crash of theirs costs only the steps since a checkpoint.
"""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from harnessopt.core.errors import CapReached, HarnessoptError
from harnessopt.core.extras import missing_extra
from harnessopt.core.files import scratch_folder
from harnessopt.core.nouns import Message
from harnessopt.core.stats import TIE
from harnessopt.features.train.channel import (
    Channel,
    FitDone,
    Generate,
    Generated,
    GroupPlayed,
    GroupSource,
    GroupWanted,
    Order,
    PolicyTurn,
    Sample,
    StepAnswer,
    StepReport,
)
from harnessopt.features.train.events import Stepped
from harnessopt.models.budget import Budget, Spend
from harnessopt.models.embedded.devices import wants_gpu
from harnessopt.sandbox.reaper_client import reaped_process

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


def differ(samples: list[Sample]) -> bool:
    rewards = [one.reward for one in samples if one.reward is not None]
    return bool(rewards) and max(rewards) - min(rewards) > TIE


@dataclass
class Trainer:
    """Runs one SFT or GRPO in a child process."""

    stage: str
    budget: Budget
    processes: int
    report: Callable[[Stepped], object]  # is told of each step
    groups: GroupSource | None = None
    capped: bool = False  # whether the cap stopped it
    # Of the last group, for the report of its step.
    _role: str | None = None
    _rewards: list[float | None] | None = None

    def fit(self, order: Order) -> FitDone:
        """Carry out the order, from the last checkpoint in its folder if there is one.

        It stops early enough to save. If a step overruns the minutes all the same, it is killed.
        """
        log = Path(order.folder, "log.txt")
        log.parent.mkdir(parents=True, exist_ok=True)
        budget, saving = self.budget, Spend(minutes=_SAVING_SECONDS / 60)
        deadline = time.monotonic() + (budget.limit.minutes - budget.spent.minutes) * 60 - 1
        try:
            with self._started(log, deadline) as channel, budget.only(budget.left - saving):
                channel.send(order)
                return self._serve(channel)
        except TimeoutError:
            raise CapReached("minutes") from None
        except ConnectionError:
            lines = log.read_text("utf-8", "replace").strip().splitlines()
            cause = next((one for one in reversed(lines) if "Error: " in one), None)
            cause = cause or "it was killed, perhaps for want of memory"
            raise HarnessoptError(f"training failed: {cause.strip()[:400]} (see {log})") from None

    def _serve(self, channel: Channel) -> FitDone:
        began = time.monotonic()
        while True:
            match message := channel.receive(GroupWanted, StepReport, FitDone):
                case GroupWanted():
                    channel.send(GroupPlayed(samples=self._next_group(channel, message)))
                case StepReport():
                    self._report(message)
                    took, began = time.monotonic() - began, time.monotonic()
                    if message.loss is not None:
                        channel.send(
                            StepAnswer(stop=message.step < message.of and self._late(took))
                        )
                case FitDone():
                    return message

    def _report(self, step: StepReport) -> None:
        stepped = Stepped(
            stage=self.stage,
            **dict(step),
            role=self._role,
            rewards=self._rewards,
            minutes=self.budget.spent.minutes,
        )
        self.report(stepped)

    def _late(self, step_seconds: float) -> bool:
        try:
            self.capped = self.budget.seconds_left() < 1.5 * step_seconds
        except CapReached:
            self.capped = True
        return self.capped

    def _next_group(self, channel: Channel, wanted: GroupWanted) -> list[Sample] | None:
        def policy(
            prompts: list[list[Message]], limit: int, frozen: bool = False
        ) -> list[PolicyTurn]:
            seconds = self.budget.seconds_left()
            channel.send(Generate(prompts=prompts, limit=limit, frozen=frozen, seconds=seconds))
            replies = channel.receive(Generated).replies
            self.budget.seconds_left()  # a reply that the clock cut off must earn no penalty
            return [
                PolicyTurn(asked, *reply) for asked, reply in zip(prompts, replies, strict=True)
            ]

        assert self.groups
        try:
            for _ in range(_DRAWS):
                role, samples = self.groups.group(wanted.step, wanted.size, policy)
                if differ(samples):
                    break
        except CapReached:
            self.capped = True
            return None
        self._role, self._rewards = role, [one.reward for one in samples]
        return samples

    @contextmanager
    def _started(self, log_path: Path, deadline: float) -> Iterator[Channel]:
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
            socket.socket(socket.AF_UNIX) as listener,
            log_path.open("wb") as log,
        ):
            listener.bind(address := str(scratch / "link"))
            listener.listen()
            listener.settimeout(0.2)
            env = {**_QUIET, **os.environ}
            with reaped_process([*line, address], scratch, env, log) as child:
                try:
                    with closing(_accept(listener, child, deadline)) as channel:
                        try:
                            yield channel
                        except ConnectionError:
                            with suppress(subprocess.TimeoutExpired):
                                child.wait(10)  # for the rest of its traceback
                            raise
                finally:
                    _end(child)


def _accept(listener: socket.socket, child: "subprocess.Popen[bytes]", deadline: float) -> Channel:
    while child.poll() is None:
        with suppress(TimeoutError):
            return Channel(listener.accept()[0], deadline)
        if time.monotonic() > deadline:
            raise TimeoutError
    raise ConnectionError


def _end(child: "subprocess.Popen[bytes]") -> None:
    """Stop the child, gently first: torch's launcher must pass the signal on to its own."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        if child.poll() is None:
            os.killpg(child.pid, number)
        with suppress(subprocess.TimeoutExpired):
            child.wait(10)
