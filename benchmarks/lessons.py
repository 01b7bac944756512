"""Lessons from one suite against a cold start on a related one, on the embedded model.

Both suites are short text-world errands, with different rooms and things. For each seed,
the second suite is searched with an empty library and with the first run's, until an edit is kept.
The model is deterministic, so a reply that was computed before is not computed again; rollouts
are counted all the same.
"""

import argparse
import json
import random
import shutil
import tempfile
from pathlib import Path
from statistics import fmean

from intents import write_jsonl

from harnessopt.core.nouns import digest
from harnessopt.engine.run.options import RunOptions
from harnessopt.engine.run.run import run
from harnessopt.engine.setup.init import init
from harnessopt.models.embedded.model import Engine

HOUSE = (
    "apple book candle coin drum glove hammer hat kettle lamp map mirror",
    "kitchen garden attic cellar study garage",
)
OFFICE = (
    "badge cable folder jacket ladder marker mug printer ruler stapler ticket wrench",
    "office lobby workshop canteen archive basement",
)
SUITES = {
    "first": ("Get the {} from the {}.", *HOUSE),
    "related": ("Get the {} from the {}.", *OFFICE),
    "reworded": ("Fetch the {} that is in the {}.", *OFFICE),
}
SIZES = {"train": 24, "validation": 20, "test": 20}


def remember_replies():
    generate, known = Engine.generate, {}

    def remembered(engine, request, limit, temperature, seconds):
        if temperature:
            return generate(engine, request, limit, temperature, seconds)
        if (key := digest(request.messages, limit)) not in known:
            known[key] = generate(engine, request, limit, temperature, seconds)
        return known[key]

    Engine.generate = remembered


def search(folder, suite, library, seed):
    wording, things, rooms = SUITES[suite]
    pick, splits = random.Random(0), [name for name, size in SIZES.items() for _ in range(size)]
    errands = pick.sample([(t, r) for t in things.split() for r in rooms.split()], len(splits))
    init(folder, "text-world")
    write_jsonl(
        folder / "tasks.jsonl",
        (
            {"input": wording.format(thing, room), "split": split, "goal": {thing: "you"}}
            | {"places": {thing: room}, "start": pick.choice(sorted({*rooms.split()} - {room}))}
            for (thing, room), split in zip(errands, splits, strict=True)
        ),
    )
    settings = (folder / "harness.yaml").read_text("utf-8").replace("steps: 6", "steps: 3")
    settings += f"lessons: {json.dumps(str(library))}\n"
    (folder / "harness.yaml").write_text(settings, "utf-8")
    searched = []

    def watch(event):
        searched.extend([event.kind] * (event.kind in ("opened", "searched")))

    for rounds in range(1, 6):
        result = run(folder, RunOptions(rounds, seed=seed, resume=True, prune=None), watch)
        if result.test or result.stopped != "rounds":
            break
    rollouts = searched[: len(searched) - searched[::-1].index("searched")].count("opened")
    tried = ", ".join(f"{'+'.join(one.components)} {one.verdict}" for one in result.candidates)
    test = result.test or {"before": float("nan"), "after": float("nan")}
    tested = f"test {test['before']:.0%} -> {test['after']:.0%}"
    print(f"{folder.name}: {rollouts} rollouts, {tested}; {tried}", flush=True)
    return rollouts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--suite", choices=["related", "reworded"], default="related")
    seeds, suite = (arguments := parser.parse_args()).seeds, arguments.suite
    remember_replies()
    with tempfile.TemporaryDirectory() as name:
        scratch, cold, warm = Path(name), [], []
        search(scratch / "first", "first", scratch / "learned", 0)
        for seed in range(seeds):
            cold.append(search(scratch / f"cold-{seed}", suite, scratch / f"empty-{seed}", seed))
            library = shutil.copytree(scratch / "learned", scratch / f"library-{seed}")
            warm.append(search(scratch / f"warm-{seed}", suite, library, seed))
    print(f"With lessons: {1 - fmean(warm) / fmean(cold):.0%} fewer rollouts")


if __name__ == "__main__":
    main()
