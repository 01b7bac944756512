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
from harnessopt.evaluate.ray.driver_client import DriverLink, RemoteMeter
from harnessopt.evaluate.ray.messages import Begin, DriverAnswer, SentError, WorkerQuestion
from harnessopt.evaluate.ray.project_bundle import ProjectBundle, unpack
from harnessopt.runtimes.base import Agent

HARNESSES_KEPT = 16
CLOSING_SECONDS = 5.0


class RayWorker:
    """Plays rollouts. `begin` and `resume` return one's next question, result or error."""

    def __init__(self, bundle: ProjectBundle) -> None:
        context = ray.get_runtime_context()
        secret = Path(context.get_temp_dir(), context.get_session_name()).resolve()
        self._copies = secret / f"harnessopt-{context.get_job_id()}"
        self._copies.mkdir(0o700, exist_ok=True)
        folder = self._copies / secrets.token_hex(4)
        try:
            self._project = unpack(bundle, folder, secret)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        self._links: dict[int, DriverLink] = {}
        self._stopping, self._loading = threading.Event(), threading.Lock()
        self._agent = lru_cache(HARNESSES_KEPT)(self._load)

    def begin(self, rollout: int, begin: Begin, harness: list[Any]) -> object:
        """Start a rollout. The harness comes in a list, or Ray would fetch it every time."""
        link = self._links[rollout] = DriverLink(self._stopping)
        link.owner = threading.Thread(target=self._play, args=(link, begin, *harness), daemon=True)
        link.owner.start()
        return self.resume(rollout, None)

    def resume(self, rollout: int, answer: DriverAnswer | None) -> object:
        if answer:
            self.hear(rollout, answer)
        if not isinstance(message := self._links[rollout].outgoing.get(), WorkerQuestion):
            del self._links[rollout]
        return message

    def hear(self, rollout: int, answer: DriverAnswer) -> None:
        if link := self._links.get(rollout):
            link.hear(answer)

    def stop(self) -> None:
        self._stopping.set()

    def close(self) -> None:
        """Stop, and give rollouts a moment for their `teardown`."""
        self.stop()
        deadline = time.monotonic() + CLOSING_SECONDS
        for link in list(self._links.values()):
            if link.owner and link.owner.is_alive():
                link.owner.join(max(deadline - time.monotonic(), 0))

    def clear(self) -> None:
        """Delete this command's copies on this node, those of killed workers included."""
        shutil.rmtree(self._copies, ignore_errors=True)

    def _load(self, harness: Any) -> Agent:
        return self._project.runtime.load(ray.get(harness))

    def _play(self, link: DriverLink, begin: Begin, harness: Any) -> None:
        try:
            with self._loading:
                agent = self._agent(harness)
            suite, meter = self._project.suites.each[begin.task.suite], RemoteMeter(link, begin)
            link.outgoing.put(play(agent, begin.task, suite, meter, self._project.confinement))
        except BaseException as error:
            link.outgoing.put(SentError.of(error))
