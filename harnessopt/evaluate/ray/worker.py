"""A worker process: it plays rollouts, each in a thread, and asks the driver for every reply."""

import secrets
import shutil
import threading
import time
from functools import lru_cache
from pathlib import Path
from typing import Any

import ray

from harnessopt.evaluate.play import play
from harnessopt.evaluate.ray.driver_client import Line, RemoteMeter
from harnessopt.evaluate.ray.messages import Answer, Begin, Failure, Question
from harnessopt.evaluate.ray.project_bundle import ProjectBundle, unpack
from harnessopt.runtimes.base import Agent

HARNESSES_KEPT = 16
CLOSING_SECONDS = 5.0


class Worker:
    """`begin` and `resume` return the rollout's next question, its result, or its failure."""

    def __init__(self, parcel: ProjectBundle) -> None:
        context = ray.get_runtime_context()
        secret = Path(context.get_temp_dir(), context.get_session_name()).resolve()
        self._copies = secret / f"harnessopt-{context.get_job_id()}"
        self._copies.mkdir(0o700, exist_ok=True)
        folder = self._copies / secrets.token_hex(4)
        try:
            self._project = unpack(parcel, folder, secret)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        self._lines: dict[int, Line] = {}
        self._stopping, self._loading = threading.Event(), threading.Lock()
        self._agent = lru_cache(HARNESSES_KEPT)(self._load)

    def begin(self, rollout: int, begin: Begin, harness: list[Any]) -> object:
        """The harness's reference is in a list, or Ray would fetch it for every rollout."""
        line = self._lines[rollout] = Line(self._stopping)
        line.owner = threading.Thread(target=self._play, args=(line, begin, *harness), daemon=True)
        line.owner.start()
        return self.resume(rollout, None)

    def resume(self, rollout: int, answer: Answer | None) -> object:
        if answer:
            self.hear(rollout, answer)
        if not isinstance(message := self._lines[rollout].outgoing.get(), Question):
            del self._lines[rollout]
        return message

    def hear(self, rollout: int, answer: Answer) -> None:
        if line := self._lines.get(rollout):
            line.hear(answer)

    def stop(self) -> None:
        self._stopping.set()

    def close(self) -> None:
        """Rollouts get a moment for their `teardown`."""
        self.stop()
        deadline = time.monotonic() + CLOSING_SECONDS
        for line in list(self._lines.values()):
            if line.owner and line.owner.is_alive():
                line.owner.join(max(deadline - time.monotonic(), 0))

    def clear(self) -> None:
        """Delete this command's copies on this node, those of killed workers included."""
        shutil.rmtree(self._copies, ignore_errors=True)

    def _load(self, harness: Any) -> Agent:
        return self._project.runtime.load(ray.get(harness))

    def _play(self, line: Line, begin: Begin, harness: Any) -> None:
        try:
            with self._loading:
                agent = self._agent(harness)
            suite, meter = self._project.suites.each[begin.task.suite], RemoteMeter(line, begin)
            line.outgoing.put(play(agent, begin.task, suite, meter, self._project.confinement))
        except BaseException as error:
            line.outgoing.put(Failure.of(error))
