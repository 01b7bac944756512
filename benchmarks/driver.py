"""What a model call costs the driver on each executor, and so the most that one driver can serve.

The model is a scripted server. CPU time is the driver's alone, all its threads included, between
the calls at a quarter and at three quarters of an `eval`.
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.scripted import PRICE, Response, Server

CALLS = 4000
WORLD = """
class Environment:
    def __init__(self, steps):
        self.left = steps

    def reset(self):
        return "A corridor."

    def step(self, action):
        self.left -= 1
        return "More of the corridor.", not self.left

    def verify(self):
        return 1
"""
# The executor, calls a rollout, and rollouts in flight.
CASES = [("local", 1, 64), ("ray", 1, 64), ("local", 10, 64), ("ray", 10, 64)]
CASES += [("local", 1, 1000), ("ray", 1, 1000)]


def write_harness(folder, url, steps):
    rows = ({"input": f"Question {n}", "target": "done"} for n in range(CALLS // steps))
    (folder / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
    (folder / "system.md").write_text("Name the topic of the question. " * 30, "utf-8")
    (folder / "world.py").write_text(WORLD, "utf-8")
    world = {"environment": {"python": "world.py", "options": {"steps": steps}}}
    settings = {
        "model": {"name": "openai/m", "api_base": url, "price": PRICE, "max_tokens": 16},
        "suites": [{"path": "tasks.jsonl", **(world if steps > 1 else {})}],
        "budget": {"max_cost": 1000},
    }
    (folder / "harness.yaml").write_text(json.dumps(settings), "utf-8")


def measure(folder, server, executor, steps, in_flight):
    numbers, marks = itertools.count(1), []

    def reply(_):
        if next(numbers) in (1, CALLS // 4, 3 * CALLS // 4):
            family = driver.children(recursive=True)
            workers = [one for one in family if "ray::Actor" in "".join(one.cmdline())]
            memory = [one.memory_info().rss / 2**20 for one in (driver, *workers)]
            marks.append((time.monotonic(), sum(driver.cpu_times()[:2]), memory))
        return Response(tool_calls=[("act", {"action": "go"})]) if steps > 1 else "done"

    server.script, server.delay = reply, in_flight / 1000  # the ideal is 1,000 calls a second
    write_harness(folder, server.url, steps)
    line = [sys.executable, "-m", "harnessopt", "eval", folder, "--json", "--executor", executor]
    began, env = time.monotonic(), os.environ | {"XDG_CACHE_HOME": str(folder / ".cache")}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    driver = psutil.Popen([*line, "--concurrency", str(in_flight)], env=env, **pipes)
    result = json.loads(driver.communicate()[0])
    if (result.get("score"), result.get("calls")) != (1, CALLS):
        raise SystemExit(f"{executor}: {result.get('error') or result['first_error']}")
    (first, _, _), (start, cpu_before, _), (end, cpu_after, memory) = marks
    cpu = (cpu_after - cpu_before) / (CALLS / 2)
    figures = first - began, CALLS / 2 / (end - start), 1000 * cpu, 1 / cpu, memory[0]
    return *figures, max(memory[1:], default=0)


if __name__ == "__main__":
    print("executor  calls  in flight  first call s  calls/s  CPU ms  ceiling/s  MB  worker MB")
    for case in CASES:
        Server.request_queue_size = 2048
        server = Server()
        with tempfile.TemporaryDirectory() as scratch:
            row = *case, *measure(Path(scratch), server, *case)
        server.stop()
        print("{:9}{:6}{:11}{:14.1f}{:9.0f}{:8.2f}{:11.0f}{:4.0f}{:11.0f}".format(*row), flush=True)
