"""Simulation: many small gains, found by `harnessopt run` and by GEPA with as many rollouts.

benchmarks/simulation/topics.py says what is assumed of the agent and the proposer. `gains` runs the
command line, with git, the journal and a sandboxed proposer, against a server on loopback, and
needs `pip install gepa==0.1.4`. `errors`, and `gains --in-memory`, run the same search on stand-ins
for those, which is ten times as quick.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import fmean

from simulation import memory, topics
from simulation.topics import START, WORLDS

from harnessopt.core import stats
from harnessopt.core.nouns import Edit

ROWS = [(world, budget) for world in ("plain", "fickle", "harsh") for budget in (1000, 3000)]
USELESS_EDITS = 20
# Sixty small slices and six large ones, and floors a little below the start.
GUARDED = """
suites: {path: tasks.jsonl, group: customer, slices: [topic, area]}
require: {score: 0.45, slice.area=0: 0.3}
"""


@contextmanager
def served(world, seed):
    chance = random.Random(seed)

    class Agent(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            prompt, question = (one["content"] for one in request["messages"])
            said = "right" if world.passes(prompt, question, chance) else "wrong"
            choice = {"message": {"role": "assistant", "content": said}, "finish_reason": "stop"}
            usage = {"prompt_tokens": 1, "completion_tokens": 1}
            body = json.dumps({"choices": [choice], "usage": usage}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            """The journal is the log."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Agent) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()


def by_command(name, budget, seed):
    with tempfile.TemporaryDirectory() as scratch, served(WORLDS[name], seed) as url:
        folder = Path(scratch)
        config = {
            "model": {"name": "openai/agent", "api_base": url, "price": {"input": 0, "output": 0}},
            "suites": "tasks.jsonl",
            "proposers": {"command": f"{sys.executable} -S {topics.__file__} {name} {seed}"},
            "lessons": "off",
        }
        (folder / "harness.yaml").write_text(json.dumps(config), "utf-8")
        (folder / "system.md").write_text(START, "utf-8")
        (folder / "tasks.jsonl").write_text("\n".join(map(json.dumps, topics.rows(seed))), "utf-8")
        flags = f"--max-rollouts {budget} --seed {seed} --concurrency 1 --json".split()
        command = [sys.executable, "-m", "harnessopt", "run", scratch, *flags]
        done = subprocess.run(command, capture_output=True, text=True)
        assert not done.returncode, done.stdout + done.stderr
        spent = json.loads(done.stdout)["rollouts"]
        return WORLDS[name].score((folder / "system.md").read_text("utf-8")), spent


class InMemory:
    """The runtime and the proposer."""

    name, paid = "topics", False

    def __init__(self, world, seed):
        self._world, self._seed, self._chance = world, seed, random.Random(seed)

    def reads(self, harness):
        return list(harness.files)

    def load(self, harness):
        prompt = harness.text("system.md").strip()
        return lambda task: float(self._world.passes(prompt, task.input, self._chance))

    def propose(self, evidence, meter):
        if failed := [one.task.input for one in evidence.failures]:
            line, named = self._world.edit(failed, f"{self._seed} {len(evidence.history)}")
            prompt = (evidence.harness.text("system.md") + line).encode()
            return Edit({"system.md": prompt}, line, (), tuple(one.split()[1] for one in named))


def with_columns(rows):
    """Each customer asks two questions."""
    for number, row in enumerate(rows):
        topic = topics.topic_of(row["input"])
        yield row | {"topic": topic, "area": topic % 6, "customer": number // 2}


def simulated(name, budget, seed, rounds=None, guarded=False):
    world, rows = InMemory(WORLDS[name], seed), topics.rows(seed)
    rows, settings = (list(with_columns(rows)), GUARDED) if guarded else (rows, memory.DEFAULTS)
    return memory.run(rows, START, world, [world], seed, budget, rounds, settings=settings)


def in_memory(name, budget, seed, guarded=False):
    context = simulated(name, budget, seed, guarded=guarded)
    final = context.harness(context.branch.tip)
    return WORLDS[name].score(final.text("system.md")), context.budget.spent.rollouts


def by_gepa(name, budget, seed):
    """With its default search. It has no test to pay for, and may overshoot."""
    import gepa

    world, chance, spent = WORLDS[name], random.Random(seed), []

    class Adapter:
        def evaluate(self, batch, candidate, capture_traces=False):
            spent.extend(batch)
            scores = [float(world.passes(candidate["prompt"], one, chance)) for one in batch]
            return gepa.EvaluationBatch(scores, scores, batch if capture_traces else None)

        def make_reflective_dataset(self, candidate, played, components):
            failed = zip(played.trajectories, played.scores, strict=True)
            return {"prompt": [{"failed": one} for one, score in failed if not score]}

        def propose_new_texts(self, candidate, dataset, components):
            line, _ = world.edit([one["failed"] for one in dataset["prompt"]], chance.random())
            return {"prompt": candidate["prompt"] + line}

    class Quiet:
        def log(self, message):
            """It would print every step."""

    train, validation = (
        [row["input"] for row in topics.rows(seed) if row["split"] == split]
        for split in ("train", "validation")
    )
    given = {"adapter": Adapter(), "max_metric_calls": budget, "seed": seed, "logger": Quiet()}
    found = gepa.optimize({"prompt": START}, train, validation, **given)
    return world.score(found.best_candidate["prompt"]), len(spent)


def landed(name, seed, guarded):
    run = simulated(name, None, seed, USELESS_EDITS, guarded).run
    return any(one.landed for one in run.candidates), bool(run.test and run.test.verified)


def gains(each, seeds, ours):
    print("| World | Start | Rollouts | harnessopt | It used | GEPA |")
    for name, budget in ROWS:
        cells = [name, f"{WORLDS[name].score(START):.3f}", f"{budget:,}"]
        for system in (ours, by_gepa):
            scores, spent = zip(*each(partial(system, name, budget), range(seeds)), strict=True)
            low, high = stats.difference_interval(scores)
            cells += [f"{fmean(scores):.3f} ({low:.3f} to {high:.3f})"]
            cells += [f"{fmean(spent):,.0f}"] * (system is ours)
        print(f"| {' | '.join(cells)} |", flush=True)


def guards(each, seeds, cap):
    """What groups, slices and floors cost, on the same seeds."""
    every = []
    print("| World | Rollouts | Without | With | Change, points |")
    for name, budget in (row for row in ROWS if cap in (None, row[1])):
        without, guarded = (
            [score for score, _ in each(partial(in_memory, name, budget, guarded=on), range(seeds))]
            for on in (False, True)
        )
        changes = [100 * (b - a) for a, b in zip(without, guarded, strict=True)]
        every += changes
        scores = f"{fmean(without):.3f} | {fmean(guarded):.3f}"
        print(f"| {name} | {budget:,} | {scores} | {mean_change(changes)} |", flush=True)
    print(f"| all | | | | {mean_change(every)} |")


def mean_change(changes):
    low, high = stats.difference_interval(changes)
    return f"{fmean(changes):+.1f} ({low:+.1f} to {high:+.1f})"


def errors(each, seeds, guarded):
    print("| World | Runs that land anything | Runs that claim a verified gain |")
    for name in ("useless", "useless-fickle", "memorizing"):
        outcomes = zip(*each(partial(landed, name, guarded=guarded), range(seeds)), strict=True)
        print(f"| {name} | {' | '.join(map(memory.share, outcomes))} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=("gains", "errors", "guards"))
    parser.add_argument("--seeds", type=int, help="default: 500 for errors, and else 10")
    parser.add_argument("--in-memory", action="store_true")
    parser.add_argument("--guarded", action="store_true", help="errors with groups and floors")
    parser.add_argument("--rollouts", type=int, choices=(1000, 3000), help="one cap, for guards")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    given = parser.parse_args()
    with ProcessPoolExecutor(given.processes) as pool:
        if given.table == "gains":
            gains(pool.map, given.seeds or 10, in_memory if given.in_memory else by_command)
        elif given.table == "guards":
            guards(pool.map, given.seeds or 10, given.rollouts)
        else:
            errors(pool.map, given.seeds or 500, given.guarded)


if __name__ == "__main__":
    main()
