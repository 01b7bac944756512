"""The embedded model's techniques, each on and off. DATA is a folder with banking77/test.csv."""

import argparse
import csv
import random
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from harnessopt.core.config import EMBEDDED_MODEL
from harnessopt.core.limits import MEGABYTE
from harnessopt.models.base import Request
from harnessopt.models.embedded.model import Engine, Tuning

CALLS, OUTPUT_TOKENS, CANDIDATES = 24, 6, 4
SETTINGS = {
    "All on": Tuning(),
    "No batches": Tuning(batches=False),
    "One replica": Tuning(replicas=1),
    "Freed memory given back": Tuning(keeps_memory=False),
}


def workloads(data):
    with (data / "banking77" / "test.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    random.Random(0).shuffle(rows)
    labels = ", ".join(sorted({row["category"] for row in rows}))

    def request(row, candidate=0):
        prompt = f"Prompt {candidate}. Reply with the message's intent, one of: {labels}."
        turns = ("system", prompt), ("user", row["text"])
        return Request([{"role": role, "content": text} for role, text in turns], shared=1)

    race = [request(row, n) for row in rows[:2] for n in range(CANDIDATES)]
    return [request(row) for row in rows[:CALLS]], race


def measure(tuning, warm_up, requests, in_flight):
    engine = Engine(EMBEDDED_MODEL.removeprefix("local/"), tuning)
    engine.load()

    def ask(request):
        return engine.generate(request, OUTPUT_TOKENS, 0, 600).text

    for request in warm_up:
        ask(request)
    wall, cpu = time.perf_counter(), time.process_time()
    with ThreadPoolExecutor(in_flight) as pool:
        replies = list(pool.map(ask, requests))
    spent = time.perf_counter() - wall, time.process_time() - cpu
    engine.close()
    return [seconds / len(requests) for seconds in spent], replies


def report(name, *arguments, expected=None):
    # The allocator's settings last as long as the process, so each row has its own.
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as process:
        (wall, cpu), replies = process.submit(measure, *arguments).result()
    same = sum(a == b for a, b in zip(replies, expected or replies, strict=False))
    print(f"| {name} | {wall:.2f} | {cpu:.2f} | {same} of {len(replies)} |", flush=True)
    return replies


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    requests, race = workloads(parser.parse_args().data)
    print("| Setting | Seconds a call | CPU seconds a call | Same replies |\n|---|---|---|---|")
    expected = None
    for name, tuning in SETTINGS.items():
        replies = report(name, tuning, requests[:1], requests, CALLS, expected=expected)
        expected = expected or replies
    no_reuse = Tuning(reuses_prefixes=False)
    report("No prefix reuse", no_reuse, [], requests[:4], CALLS, expected=expected)
    expected = report("Four prompts in turn", Tuning(), [], race, 1)
    small = Tuning(prefix_bytes=400 * MEGABYTE)
    report("Four prompts in turn, 400 MB for prefixes", small, [], race, 1, expected=expected)


if __name__ == "__main__":
    main()
