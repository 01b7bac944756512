"""Intent classification on the embedded model: a run, beside baselines from the same train split.

DATA is a folder with snips/{train,validate}.jsonl or banking77/{train,test}.csv. The sealed test
is a sample of the published held-out file; train and validation are samples of the train file.
"""

import argparse
import json
import random
import tempfile
from collections import Counter
from pathlib import Path

from harnessopt.core import stats
from harnessopt.core.config import EMBEDDED_MODEL, Caps, ScorerConfig, SuiteConfig
from harnessopt.operations.evaluate import evaluate
from harnessopt.operations.project import Project
from harnessopt.operations.run import RunOptions, run
from harnessopt.runtimes.retrieval import Index
from harnessopt.suites.scorers import Choice
from harnessopt.suites.tasks import read_tasks

DATASETS = {
    "snips": ("train.jsonl", "validate.jsonl", {}),
    "banking77": ("train.csv", "test.csv", {"input": "text", "target": "category"}),
}
SIZES = {"train": 1000, "validation": 200, "test": 210}
SEARCH_ROLLOUTS = 600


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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("dataset", choices=DATASETS)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        make_harness(folder, arguments.data, arguments.dataset)
        project = Project(folder)
        project.create_repository()
        train, test = (project.suites.split(split) for split in ("train", "test"))
        print(f"{arguments.dataset}: {len(train)} train, {len(test)} test")

        def on_test():
            results = {one["id"]: one for one in evaluate(folder, split="test")["results"]}
            return [results[task.id] for task in test]

        start = on_test()
        lenient = Choice(ScorerConfig(type="choice"), folder, project.suites.tasks)
        report("Start", [one["score"] for one in start])
        pairs = zip(test, start, strict=True)
        report("Start, lenient", [lenient.matches(t.target, one["output"]) for t, one in pairs])

        index = Index([task.text for task in train])
        neighbours = {}
        for k in (1, 5):
            votes = (Counter(train[n].target for n in index.nearest(t.text, k)) for t in test)
            pairs = zip(test, votes, strict=True)
            neighbours[k] = [float(vote.most_common(1)[0][0] == t.target) for t, vote in pairs]
            report(f"Nearest neighbours, k={k}, no model", neighbours[k])

        examples = folder / "memory" / "examples.jsonl"
        for seed in range(2):
            chosen = random.Random(seed).sample(train, 14)
            write_jsonl(examples, ({"input": t.input, "output": t.target} for t in chosen))
            report(f"14 random examples, draw {seed + 1}", [one["score"] for one in on_test()])
        examples.unlink()

        searched = []

        def watch(event):
            if event.kind == "reserved" and "ended" not in searched:
                searched.append(event.id)
            elif event.kind == "searched":
                searched.append("ended")

        caps = Caps(max_rollouts=SEARCH_ROLLOUTS + 2 * len(test))
        result = run(folder, RunOptions(caps=caps), watch)
        for one in result["candidates"]:
            print(f"{one['id']} {one['rationale']} -> {one['verdict']}: {one['reason']}")
        print(
            f"{len(searched) - 1} search rollouts, stopped: {result['stopped']}; {result['test']}"
        )
        final = [one["score"] for one in on_test()]
        report("harnessopt run", final)
        for k, scores in neighbours.items():
            print(f"Against k={k}:", stats.effect_of(list(zip(scores, final, strict=True))))


if __name__ == "__main__":
    main()
