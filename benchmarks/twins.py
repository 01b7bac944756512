"""Twins: how many rows of public suites count as one, and the gate's error rate among twins.

The second part is a simulation. A useless edit redraws which questions pass, and a question's five
rows pass or fail together. No model is involved.
"""

import argparse
import random
from pathlib import Path

from harnessopt.core.config import Config
from harnessopt.core.nouns import Task, groups_of
from harnessopt.engine.search.gate import gate, gate_groups
from harnessopt.suites.suite import load_suites

COLUMNS = {
    "banking77": {"input": "text", "target": "category"},
    "humaneval": {"input": "prompt", "target": "canonical_solution"},
}
QUESTIONS, COPIES, EDITS, ALPHA = 18, 5, 1000, 0.1


def merged(data):
    for path in sorted([*data.glob("*/*.jsonl"), *data.glob("*/*.csv")]):
        config = Config(suites=[{"path": str(path), **COLUMNS.get(path.parent.name, {})}])
        suites = load_suites(config, data)
        tasks, groups = suites.tasks, groups_of(suites.tasks)
        print(
            f"{path.relative_to(data)}: {len(tasks)} rows, {len(tasks) - len(groups)} merged, "
            f"at most {max(map(len, groups))} in a group"
        )


def keeps_useless(test, seed):
    chance = random.Random(seed)
    pairs = {f"q{n}": (chance.randrange(2), chance.randrange(2)) for n in range(QUESTIONS)}
    tasks = [Task(f"{name}-{n}", "", group=name) for name in pairs for n in range(COPIES)]
    verdict = test(tasks, lambda some: [pairs[task.group] for task in some], ALPHA, seed)
    return verdict.outcome == "accepted"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with a folder for each public set")
    merged(parser.parse_args().data.resolve())
    for name, test in (("each row", gate), ("each group", gate_groups)):
        kept = sum(keeps_useless(test, seed) for seed in range(EDITS))
        print(f"Counting {name}, the gate keeps {kept / EDITS:.1%} of useless edits")
