"""Simulation: what each technique of the search saves, and the gate's error rates under racing.

The loop, race, gate and sealed test are the real ones. benchmarks/simulation/world.py says what is
assumed of the agent and the proposers. Money is counted in rollouts of the agent's model.
"""

import argparse
import json
import tempfile
from functools import cache, partial
from pathlib import Path
from statistics import fmean

import numpy as np
from simulation import memory
from simulation.world import Proposer, World

from harnessopt.core import stats
from harnessopt.core.config import SearchConfig
from harnessopt.journal.runs import read_runs
from harnessopt.operations.project import Project
from harnessopt.search.context import Context
from harnessopt.search.loop import optimize

BUDGET, PROBE_PRICE = 1500, 0.1
RUNS_PER_JOURNAL = 4  # so that forecasts have some history
TECHNIQUES = ("parents", "merges", "bandit", "forecast", "skip_unaffected")
EXTRAS = ("probe", "shrink")


@cache
def project(test):
    with tempfile.TemporaryDirectory() as scratch:
        folder, sizes = Path(scratch), {"train": 100, "validation": 100, "test": test}
        rows = (
            json.dumps({"id": f"{split}{n}", "input": f"{split}{n}", "target": "x", "split": split})
            for split, size in sizes.items()
            for n in range(size)
        )
        (folder / "tasks.jsonl").write_text("\n".join(rows), "utf-8")
        (folder / "system.md").write_text("Answer.\n", "utf-8")
        (folder / "harness.yaml").write_text("suites: tasks.jsonl", "utf-8")
        loaded = Project(folder)
        return loaded.config, loaded.suites, loaded.working_harness()


def simulate(search, seed, noisy, journal, proposers, rounds=1000, cap=BUDGET, test=0):
    """The run, and its true score after each unit of money."""
    config, suites, start = project(test)
    world, budget = World(seed, suites.tasks, noisy), memory.Budget(cap, journal)
    settings = {"baseline": start.hash, "seed": seed, "rounds": rounds, "review": False}
    journal.append(f"r{seed}", "started", settings | {"checked_out": True, "caps": {}})
    run, first = read_runs(journal)[-1], world.load(start).true_score
    gains = np.zeros(BUDGET + 1)

    def follow(event):
        run.apply(event)
        if event.kind == "landed":
            gains[round(budget.cost) :] = world.load(context.incumbent).true_score - first

    journal.listeners[:] = [follow]
    evaluator = memory.Evaluator(world, suites, budget, 1)
    probe = memory.Evaluator(world, suites, budget, PROBE_PRICE, True) if search.probe else None
    config = config.model_copy(update={"search": search})
    context = Context(run, config, evaluator, memory.Git(start, journal), None, probe)
    context.leaks = memory.NoLeaks()
    optimize(context, proposers(world))
    journal.listeners.clear()
    return run, gains


def usual_proposers(price, world):
    skills = {"weak": 0.1, "strong": 0.3}
    listed = [Proposer(name, helpful, price, world) for name, helpful in skills.items()]
    return listed[:: 1 if world.seed % 2 else -1]


def curves(search, runs, noisy, price):
    found = []
    for seed in range(runs):
        if seed % RUNS_PER_JOURNAL == 0:
            journal = memory.Journal()
        found.append(simulate(search, seed, noisy, journal, partial(usual_proposers, price))[1])
    return np.array(found) * 100


def variants():
    """The first is the reference."""
    bare = SearchConfig(siblings=1, **dict.fromkeys(TECHNIQUES + EXTRAS, False))
    full = bare.model_copy(update={"siblings": 3, **dict.fromkeys(TECHNIQUES, True)})
    yield "Reference", full
    yield "One edit a round, and nothing else", bare
    changes = [("siblings", 1), ("siblings", 6), *((name, False) for name in TECHNIQUES)]
    for name, value in changes + [(name, True) for name in EXTRAS]:
        yield f"`{name}: {json.dumps(value)}`", full.model_copy(update={name: value})
    yield "The defaults", SearchConfig()


def ablation(runs, only, price):
    print("| Search | Gain, points | Against the reference | Money to match its half-way gain |")
    base = None
    for name, search in variants():
        if base is not None and only and not any(word in name for word in only):
            continue
        gains = np.concatenate([curves(search, runs // 2, noisy, price) for noisy in (False, True)])
        base = gains if base is None else base
        low, high = stats.difference_interval(list(gains[:, -1] - base[:, -1]))
        matched = np.flatnonzero(gains.mean(0) >= base.mean(0)[BUDGET // 2])
        money = f"{matched[0]:,}" if len(matched) else f"over {BUDGET:,}"
        against = f"{(low + high) / 2:+.1f} ({low:+.1f} to {high:+.1f})"
        print(f"| {name} | {gains[:, -1].mean():.1f} | {against} | {money} |", flush=True)


def share(outcomes):
    low, high = stats.mean_interval(outcomes)
    return f"{fmean(outcomes):.1%} ({low:.1%} to {high:.1%})"


def useless_run(search, seed, noisy):
    def idle(world):
        return [Proposer("idle", 0, 0, world, harmful=0)]

    return simulate(search, seed, noisy, memory.Journal(), idle, rounds=8, cap=1e9, test=100)[0]


def error_rates(runs):
    """Every edit is useless, so each one that is kept is an error."""
    print("| Model | Siblings | Finalists | Kept, of those | Runs that claim a verified gain |")
    for noisy in (True, False):
        for siblings in (1, 3, 8):
            kept, claimed = [], []
            for seed in range(runs):
                search = SearchConfig(siblings=siblings, parents=True, merges=True)
                run = useless_run(search, seed, noisy)
                kept += [one.landed for one in run.candidates if one.stage == "gate"]
                claimed.append(bool(run.test and run.test["verified"]))
            model = "Noisy" if noisy else "Deterministic"
            print(
                f"| {model} | {siblings} | {len(kept):,} | {share(kept)} | {share(claimed)} |",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=("ablation", "errors"))
    parser.add_argument("--runs", type=int, default=200, help="for each row")
    parser.add_argument("--only", nargs="*", help="the ablation's rows that hold these words")
    parser.add_argument("--price", type=float, default=3, help="of a proposal, in rollouts")
    arguments = parser.parse_args()
    if arguments.table == "ablation":
        ablation(arguments.runs, arguments.only, arguments.price)
    else:
        error_rates(arguments.runs)


if __name__ == "__main__":
    main()
