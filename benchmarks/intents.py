"""Intent tasks and a starting harness, for the other benchmarks.

DATA is a folder with snips/{train,validate}.jsonl or banking77/{train,test}.csv. The sealed test
is a sample of the published held-out file; train and validation are samples of the train file.
"""

import json
import random

from harnessopt.core import stats
from harnessopt.core.config import EMBEDDED_MODEL, SuiteConfig
from harnessopt.suites.tasks import read_tasks

DATASETS = {
    "snips": ("train.jsonl", "validate.jsonl", {}),
    "banking77": ("train.csv", "test.csv", {"input": "text", "target": "category"}),
}
SIZES = {"train": 1000, "validation": 200, "test": 210}


def write_jsonl(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


def draw(pool, held_out):
    """Train with validation, and test."""
    chance = random.Random(0)
    searched = chance.sample(pool, SIZES["train"] + SIZES["validation"])
    return searched, chance.sample(held_out, SIZES["test"])


def make_harness(folder, data, dataset, **settings):
    *files, columns = DATASETS[dataset]
    pool, held_out = (
        [row[0] for row in read_tasks(data / dataset / name, SuiteConfig(path=name, **columns), 0)]
        for name in files
    )
    searched, test = draw(pool, held_out)
    splits = [split for split, size in SIZES.items() for _ in range(size)]
    rows = zip(searched + test, splits, strict=True)
    write_jsonl(
        folder / "tasks.jsonl",
        ({"input": t.input, "target": t.target, "split": s} for t, s in rows),
    )
    labels = ", ".join(sorted({task.target for task in pool}))
    prompt = f"Classify the user's message by its intent. The labels are: {labels}.\n"
    (folder / "system.md").write_text(prompt + "Reply with one label and nothing else.\n", "utf-8")
    config = {"model": {"name": EMBEDDED_MODEL, "max_tokens": 20}, "suites": ["tasks.jsonl"]}
    (folder / "harness.yaml").write_text(json.dumps(config | settings), "utf-8")


def report(name, scores):
    low, high = stats.mean_interval(scores)
    print(f"| {name} | {sum(scores) / len(scores):.1%} | {low:.1%} to {high:.1%} |", flush=True)
