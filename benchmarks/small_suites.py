"""Simulation: what trials, cross-fitting and drafts add on 40 rows. No model is involved.

The division of the rows, the gate and, for whole runs, the loop are the product's own.
benchmarks/simulation/small.py says what is assumed of the agent, the drafts and the proposers.
"""

import argparse
from dataclasses import dataclass, replace
from functools import cache
from statistics import fmean
from unittest import mock

from simulation import memory
from simulation.memory import share
from simulation.small import Agent, Proposer, World

from harnessopt.core import stats
from harnessopt.core.journal.runs import Run
from harnessopt.core.nouns import digest
from harnessopt.core.small_suite import SmallSuiteConfig
from harnessopt.engine.search.division import Division, Draft, divide
from harnessopt.engine.search.gate import gate
from harnessopt.suites.tasks import fingerprint

ALPHA, ROUNDS, GAINS = 0.10, 8, (0, 0.1, 0.2, 0.3)
AGENTS = {"Deterministic": False, "Noisy": True}


@dataclass(frozen=True)
class Design:
    name: str
    trials: int = 1
    folds: int | None = None
    train_rows: int | None = None
    drafts: int = 0  # for each train row


DESIGNS = (
    Design("The usual split"),
    Design("`trials: 3`", trials=3),
    Design("`folds: 4`", folds=4),
    Design("Drafts", drafts=2),
    Design("`train_rows: 6`", train_rows=6),
    Design("`train_rows: 6`, drafts", train_rows=6, drafts=2),
    Design("`folds: 4`, `trials: 3`, drafts", trials=3, folds=4, drafts=2),
)


PROMPT = "Answer.\n"
ROWS = [
    {"id": f"row{n}", "input": digest(n)[:10], "target": "x", "split": split}
    for n, split in enumerate(["train"] * 16 + ["validation"] * 12 + ["test"] * 12)
]


@cache
def forty_rows():
    return memory.opened(ROWS, PROMPT)[1]


class Remembered(Division):
    """Every run has the same rows under other meanings, so each division is made once."""

    def suites(self, own, teachers):
        made = self.__dict__.setdefault("made", {})
        if (key := tuple(teachers)) not in made:
            made[key] = super().suites(own, teachers)
        return made[key]


@cache
def division_for(design):
    suites = forty_rows()
    settings = SmallSuiteConfig(folds=design.folds, train_rows=design.train_rows)
    drafts = [
        Draft(replace(task, id=f"{task.id}~{n}", input=digest(task.id, n)[:10]), fingerprint(task))
        for task in suites.split("train")
        for n in range(design.drafts)
    ]
    return Remembered(**divide(suites, settings, (), 0).record, drafts=drafts)


def world_for(design, seed, noisy):
    drafts = {one.task.id: one.task.id.partition("~")[0] for one in division_for(design).drafts}
    return World(seed, noisy, forty_rows().tasks, drafts)


def pairs_of(world, change, tasks, trials):
    before, after = Agent(world, [], "before"), Agent(world, [change], str(change))
    return [
        tuple(fmean(agent(task) for _ in range(trials)) for agent in (before, after))
        for task in tasks
    ]


def one_edit(design, seed, noisy, gain):
    """Whether the gate keeps it, and the rollouts of both sides."""
    world, division = world_for(design, seed, noisy), division_for(design)
    judges = division.suites(forty_rows(), next(iter(division.folds), ())).split("validation")
    change = world.lifting(gain)
    verdict = gate(judges, lambda some: pairs_of(world, change, some, design.trials), ALPHA, seed)
    return verdict.outcome == "accepted", 2 * verdict.effect.tasks * design.trials


def power(repeats):
    """Drafts never reach the gate. `gains` shows what they add to the search."""
    print(
        "| Agent | Design | " + " | ".join(f"Gain {g * 100:.0f}" for g in GAINS) + " | Rollouts |"
    )
    for agent, noisy in AGENTS.items():
        for design in (one for one in DESIGNS if not (one.train_rows and one.drafts)):
            found = [[one_edit(design, n, noisy, g) for n in range(repeats)] for g in GAINS]
            kept = (share([kept for kept, _ in edits]) for edits in found)
            spent = fmean(spent for edits in found for _, spent in edits)
            print(f"| {agent} | {design.name} | {' | '.join(kept)} | {spent:.0f} |", flush=True)


def pooled(seed, noisy, graded):
    """The textbook way: each half judges an edit made from the other, and one test reads both."""
    world, suites = world_for(DESIGNS[0], seed, noisy), forty_rows()
    rows = suites.split("train") + suites.split("validation")
    for name, row in world.rows.items():  # one trait, so both halves lean on the same
        world.rows[name] = replace(row, traits=row.traits[:1] * len(row.traits))
    pairs = []
    for teachers, judges in ((rows[::2], rows[1::2]), (rows[1::2], rows[::2])):
        change = world.leaning(teachers)
        if graded:  # a rubric's score moves up to 20 points, the way that the task's trait points
            moves = (change.lean[1] * world.rows[task.id].traits[0] for task in judges)
            pairs += [(0.5, 0.5 + move * world.chance.uniform(0, 0.2)) for move in moves]
        else:
            pairs += pairs_of(world, change, judges, 1)
    alone = gate(pairs[: len(pairs) // 2], list, ALPHA, seed)
    return gate(pairs, list, ALPHA, seed).outcome == "accepted", alone.outcome == "accepted"


def dependence(repeats):
    print("| Scores | Both folds pooled | One fold's edit, judged by the other |")
    kinds = {"Deterministic": (False, False), "Noisy": (True, False), "Graded": (False, True)}
    for name, kind in kinds.items():
        together, alone = zip(*(pooled(seed, *kind) for seed in range(repeats)), strict=True)
        print(f"| {name} | {share(together)} | {share(alone)} |", flush=True)


def whole_run(design, seed, noisy, kind):
    """The run, its true gain and its rollouts."""
    world = world_for(design, seed, noisy)
    given = {"rounds": ROUNDS, "trials": design.trials, "division": division_for(design)}
    context = memory.run(ROWS, PROMPT, world, [Proposer(kind, world)], seed, **given)
    final = world.load(context.harness(context.branch.tip))
    return context.run, final.true_gain, context.budget.spent.rollouts


def errors(runs):
    """Every edit is useless, so each one that is kept is an error."""

    def row(kind, design):
        made = [whole_run(design, seed, bool(seed % 2), kind)[0] for seed in range(runs)]
        keeps = share([run.incumbent != run.baseline for run in made])
        cells = kind, design.name, keeps, share(verified(made))
        print(f"| {' | '.join(cells)} |", flush=True)

    print("| Edits | Design | Runs that keep one | Runs verified |")
    for kind in ("memorizing", "overfit"):
        for design in (DESIGNS[0], DESIGNS[2], *DESIGNS[-2:]):
            row(kind, design)
    with mock.patch.object(Run, "recalls", lambda run, candidate: True):
        row("memorizing", Design("Control: `folds: 4`, showing other folds' edits", folds=4))


def verified(runs):
    return [bool(run.test and run.test.verified) for run in runs]


def points(gains, sign=""):
    low, high = stats.difference_interval([gain * 100 for gain in gains])
    return f"{(low + high) / 2:{sign}.1f} ({low:{sign}.1f} to {high:{sign}.1f})"


def gains(runs):
    """The usual split's true gain, and what each design adds to it with the same rows and seed."""
    print("| Agent | Design | General edits | Topical edits | Runs verified | Rollouts |")
    for agent, noisy in AGENTS.items():
        usual = {}
        for design in (one for one in DESIGNS if noisy or one.trials == 1):  # else they are copies
            cells, every = [], []
            for kind in ("general", "topical"):
                every += (made := [whole_run(design, seed, noisy, kind) for seed in range(runs)])
                own = [gain for _, gain, _ in made]
                added = [a - b for a, b in zip(own, usual.setdefault(kind, own), strict=True)]
                cells.append(points(own) if design == DESIGNS[0] else points(added, "+"))
            cells += [share(verified(run for run, *_ in every))]
            cells += [f"{fmean(cost for *_, cost in every):.0f}"]
            print(f"| {agent} | {design.name} | {' | '.join(cells)} |", flush=True)


TABLES = {power: 1000, dependence: 2000, errors: 200, gains: 100}  # with the repeats for each cell


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=[table.__name__ for table in TABLES])
    parser.add_argument("--scale", type=float, default=1, help="of the number of repeats")
    arguments = parser.parse_args()
    for table, repeats in TABLES.items():
        if arguments.only in (None, table.__name__):
            print(f"\n{table.__name__}")
            table(max(round(repeats * arguments.scale), 2))


if __name__ == "__main__":
    main()
