"""Three rounds of co-evolution against the frozen control, on the embedded model.

Each seed runs `coevolve` with its default sides on new text-world tasks, and then `audit`'s
control. A greedy reply that was computed before is not computed again; rollouts are counted all
the same. Runs are kept in --out, and go on from there if this is started again.
"""

import argparse
import json
import random
import runpy
from pathlib import Path

from intents import write_jsonl
from lessons import remember_replies

from harnessopt.core.config import Caps
from harnessopt.engine.run.options import RunOptions
from harnessopt.engine.setup.init import init
from harnessopt.features.coevolve.audit import audit_run
from harnessopt.features.coevolve.run import SideOptions, coevolve

SIZES = {"train": 48, "validation": 36, "test": 60}
GENERATOR = Path(__file__).parents[1] / "evals" / "text-world" / "generate.py"


def make_tasks():
    make_task, pick, tasks = runpy.run_path(GENERATOR)["make_task"], random.Random(2026), {}
    while len(tasks) < sum(SIZES.values()):
        task = make_task(pick)
        tasks.setdefault(task["input"], task)
    splits = [name for name, size in SIZES.items() for _ in range(size)]
    return [task | {"split": split} for task, split in zip(tasks.values(), splits, strict=True)]


def measure(folder, seed, rollouts):
    if not folder.exists():
        init(folder, "text-world")
        write_jsonl(folder / "tasks.jsonl", make_tasks())
    options = RunOptions(rounds=3, caps=Caps(max_rollouts=rollouts), seed=seed, resume=True)
    run = coevolve(folder, options, SideOptions())
    control = audit_run(folder, only=["control"]).frozen_control
    return {"seed": seed, "run": run.as_json(), "control": control.as_json()}


def report(results):
    print("| Seed | Start | Frozen | Co-evolved | Difference | Steps | Rollouts |")
    print("|---|---|---|---|---|---|---|")
    for one in results:
        control, test = one["control"], one["run"]["test"]
        effect, steps = control["effect"], control["steps"]
        cells = [
            one["seed"],
            f"{test['before']:.0%}" if test else "-",
            f"{control['frozen']:.0%}",
            f"{control['coevolved']:.0%}",
            "{:+.0f} ({:+.0f} to {:+.0f})".format(
                *(effect[k] * 100 for k in ("gain", "low", "high"))
            ),
            f"{steps['frozen']:.2f}, {steps['coevolved']:.2f}",
            f"{control['spent']['rollouts']:.0f}, {control['budget']['rollouts']:.0f}",
        ]
        print("|", " | ".join(map(str, cells)), "|")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--rollouts", type=int, default=800)
    arguments = parser.parse_args()
    remember_replies()
    results = []
    for seed in arguments.seeds:
        if not (kept := arguments.out / f"{seed}.json").exists():
            result = measure(arguments.out / str(seed), seed, arguments.rollouts)
            kept.write_text(json.dumps(result), encoding="utf-8")
        results.append(json.loads(kept.read_text(encoding="utf-8")))
    report(results)
