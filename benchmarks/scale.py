"""How the command line's time and memory grow with tasks and with candidates.

python benchmarks/scale.py eval 1000 10000 100000
python benchmarks/scale.py run 1000 10000 100000
python benchmarks/scale.py history 10 1000
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import random
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from long_history import lengthen

QUEUES = ("billing", "shipping", "returns", "accounts", "security", "hardware", "sales", "legal")
TURNS = 5
_random = random.Random(0)
WORDS = ["".join(_random.choices("etaoinshrdlucm", k=_random.randint(2, 9))) for _ in range(5000)]
ZIPF = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))


def prose(words):
    return " ".join(_random.choices(WORDS, cum_weights=ZIPF, k=words))


async def _converse(reader, writer):
    """Names the right queue, but half the time in a sentence, until the prompt sets a format."""
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while head := await reader.readuntil(b"\r\n\r\n"):
            body = await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
            queue = re.findall(rb"It concerns (\w+)", body)[-1].decode()
            terse = b"Reply with" in body or queue in QUEUES[::2]
            message = {"role": "assistant", "content": queue if terse else f"That is {queue}."}
            tokens = {"prompt_tokens": len(body) // 4, "completion_tokens": 4}
            choice = {"index": 0, "message": message, "finish_reason": "stop"}
            reply = json.dumps({"id": "1", "model": "m", "choices": [choice], "usage": tokens})
            writer.write(
                "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n"
                f"Content-Length: {len(reply)}\r\n\r\n{reply}".encode()
            )
    writer.close()


def _serve(listener):
    async def forever():
        await (await asyncio.start_server(_converse, sock=listener)).serve_forever()

    asyncio.run(forever())


@contextmanager
def scripted_server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = multiprocessing.Process(target=_serve, args=(listener,), daemon=True)
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        finally:
            process.terminate()


def make_harness(root, url, tasks):
    """A prompt of 3 kB, and tasks of about 400 bytes."""
    root.mkdir()
    rules = "".join(f"- {queue}: {prose(55)}.\n" for queue in QUEUES)
    (root / "system.md").write_text(f"Route each ticket to one queue.\n\n{rules}")
    model = {"name": "openai/m", "api_base": url, "max_tokens": 16}
    model["price"] = {"input": 0.01, "output": 0.01}
    settings = {"model": model, "suites": ["tasks.jsonl"], "proposers": ["mined"]}
    (root / "harness.yaml").write_text(json.dumps(settings))
    with (root / "tasks.jsonl").open("w") as file:
        for number in range(tasks):
            queue = _random.choice(QUEUES)
            text = (
                f"Hello, I have a question about order {number}. {prose(45)}. It concerns {queue}."
            )
            print(json.dumps({"id": f"t{number}", "input": text, "target": queue}), file=file)
    subprocess.run(["git", "init", "-q", "-b", "main"], cwd=root, check=True)
    return root


class Measured(NamedTuple):
    wall: float
    cpu: float  # git's included
    megabytes: float
    output: bytes


def measure(*arguments):
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        began = time.perf_counter()
        line = [sys.executable, "-m", "harnessopt", *map(str, arguments)]
        process = subprocess.Popen(line, stdout=output, stderr=errors)
        _, status, used = os.wait4(process.pid, 0)
        wall, process.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            raise SystemExit(errors.read().decode())
        peak = used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        return Measured(wall, used.ru_utime + used.ru_stime, peak, output.read())


def show(name, tasks, took):
    print(
        f"{name:14}{tasks:9,} tasks{took.wall:8.1f} s{took.cpu:8.1f} s of CPU"
        f"{took.cpu / tasks * 1000:7.2f} ms a task{took.megabytes:6.0f} MB",
        flush=True,
    )


def evaluations(folder, url, sizes):
    for tasks in sizes:
        root = make_harness(folder / str(tasks), url, tasks)
        for name, calls in (("eval", tasks), ("eval, cached", 0)):
            took = measure("eval", root, "--json")
            result = json.loads(took.output)
            assert (result["scored"], result["calls"]) == (tasks, calls)
            show(name, tasks, took)


def runs(folder, url, sizes):
    """The cap holds the rollouts level, so what grows is the work on the suite."""
    for tasks in sizes:
        root = make_harness(folder / str(tasks), url, tasks)
        took = measure("run", root, "--rounds", 1, "--max-rollouts", 400, "--json")
        assert any(one["landed"] for one in json.loads(took.output)["candidates"])
        show("run", tasks, took)


def histories(folder, url, sizes):
    shapes = [(sizes[0], 1)] + [(n, runs) for n in sizes[1:] for runs in (1, n // sizes[0])]
    roots = [make_harness(folder / f"{n}-{runs}", url, 200) for n, runs in shapes]
    for root, (candidates, runs) in zip(roots, shapes, strict=True):
        measure("run", root, "--rounds", 1, "--no-prune")
        events = lengthen(root, candidates, runs)
        first = measure("log", "-C", root, "--json")
        assert len(json.loads(first.output)["candidates"]) == candidates
        print(
            f"{candidates:,} candidates in {runs} run(s), {events:,} events: the first log, "
            f"which adds up each run as `run` does when it ends, took {first.wall:.2f} s"
        )
    print(f"{'wall, CPU':16}" + "".join(f"{f'{n:,} in {runs} run(s)':>30}" for n, runs in shapes))
    for command in ("log", "log --json", "diff", "diff --json", "diff c5"):
        turns = [[measure(*command.split(), "-C", root) for root in roots] for _ in range(TURNS)]
        medians = [
            (statistics.median(t.wall for t in column), statistics.median(t.cpu for t in column))
            for column in zip(*turns, strict=True)
        ]
        cells = (
            f"{wall:.2f} s ({wall / medians[0][0]:.2f}x), {cpu:.2f} ({cpu / medians[0][1]:.2f}x)"
            for wall, cpu in medians
        )
        print(f"{command:16}" + "".join(f"{cell:>30}" for cell in cells), flush=True)


if __name__ == "__main__":
    parts = {"eval": evaluations, "run": runs, "history": histories}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("sizes", nargs="+", type=int, help="tasks, or for history candidates")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, scripted_server() as address:
        parts[options.part](Path(scratch), address, sorted(options.sizes))
