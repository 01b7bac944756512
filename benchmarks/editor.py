"""Training an editor on a capable investigator's journals, and its worth on suites it never saw.

    python benchmarks/editor.py DATA FOLDER teach mine train compare report --teacher URL

`teach` has the investigator make one edit on each taught suite, and `mine` runs `mined` on suites
of intents. `train` makes two editors from those journals, of which one is a Reflector too.
`compare` lets each contender search the unseen suites, and `report` prints the table. FOLDER keeps
what each part leaves for the next, and a part that was cut off can be run again.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from functools import partial
from multiprocessing import SimpleQueue
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from editor_suites import MINED, TAUGHT, UNSEEN, make

from harnessopt.core.config import Caps, SearchConfig
from harnessopt.engine.project import Project, measuring
from harnessopt.engine.run.options import RunOptions
from harnessopt.engine.run.run import run
from harnessopt.features.train.editor.comparison import Contender, EditorSearch, figures
from harnessopt.features.train.editor.promote import contender_model, editor_settings, problems
from harnessopt.features.train.job import TrainingJob, TrainOptions, use_settings, versions_of
from harnessopt.models.budget import Budget
from harnessopt.propose.editor import Editor
from harnessopt.propose.mined import Mined

TRAIN = {
    "briefing": "short",
    "max_tokens": 512,
    "sft": {"epochs": 2, "batch": 1},
    "grpo": {"steps": 8, "tasks": 8},
}
ROUNDS = 2


class Entry(NamedTuple):
    home: str | None = None  # the harness whose editor it is
    version: str = ""
    reflects: bool = False


CONTENDERS = {
    "mined": Entry(),
    "untrained": Entry(),
    "sft": Entry("proposer", "v1"),
    "sft+grpo": Entry("proposer", "v2"),
    "both-roles": Entry("both", "v2"),
    "both-roles+reflector": Entry("both", "v2", reflects=True),
}
DIFFERENCES = [
    ("sft", "untrained"),
    ("sft+grpo", "sft"),
    ("sft+grpo", "untrained"),
    ("sft", "mined"),
    ("sft+grpo", "mined"),
    ("both-roles+reflector", "both-roles"),
    ("both-roles+reflector", "sft+grpo"),
]


def _pin(free):
    os.sched_setaffinity(0, {free.get()})


def on_each_core(work, items):
    """Each process gets a core of its own, or every small model would reach for them all."""
    free, cores = SimpleQueue(), os.sched_getaffinity(0)
    for core in cores:
        free.put(core)
    with ProcessPoolExecutor(len(cores), initializer=_pin, initargs=(free,)) as pool:
        for said in pool.map(work, items):
            print(said)


def made(given, kind, name, **settings):
    if not (folder := given.folder / kind / name).exists():
        make(folder, given.data, name, **settings)
    return folder


def _run(given, kind, rounds, settings, name):
    options = RunOptions(rounds=rounds, prune=None, resume=True)
    result = run(made(given, kind, name, **settings), options).as_json()
    return name, result.get("error"), [one["verdict"] for one in result["candidates"]]


def teach(given):
    teacher = {"name": "openai/teacher", "api_base": given.teacher, "timeout": 3600}
    teacher |= {"price": {"input": 0, "output": 0}, "tool_calls": "text", "context_window": 100_000}
    settings = {"proposers": ["reflective"], "proposer_model": teacher, "search": {"siblings": 1}}
    on_each_core(partial(_run, given, "taught", 1, settings), TAUGHT)


def mine(given):
    on_each_core(partial(_run, given, "mined", ROUNDS, {"proposers": ["mined"]}), MINED)


def train(given):
    journals = [path for kind in ("taught", "mined") for path in given.folder.glob(f"{kind}/*")]
    settings = TRAIN | {"also": sorted(f"../../{one.parent.name}/{one.name}" for one in journals)}
    for home in dict.fromkeys(filter(None, (CONTENDERS[name].home for name in given.only))):
        folder = made(given, home, TAUGHT[0], train=settings, search={"reflect": home == "both"})
        subprocess.run(["git", "init", "-q", folder], check=True)
        stages = [["sft", "--model", given.model], ["grpo", *given.grpo.split()]]
        for stage in stages[len(versions_of(Project(folder), "editor").names) :]:
            line = [sys.executable, "-m", "harnessopt", "train", *stage, "-C", folder, "--resume"]
            began = time.monotonic()
            subprocess.run(line, check=True)
            print(f"{home}: {stage[0]} took {(time.monotonic() - began) / 60:.1f} minutes")


def _search(given, item):
    name, suite, seed = item
    entry, folder, path = CONTENDERS[name], given.folder / "unseen" / suite, _kept(given, *item)
    with TrainingJob(folder, "promote", TrainOptions(), None) as job:
        search = SearchConfig(reflect=entry.reflects)
        job.project.config = job.project.config.model_copy(update={"search": search})
        use_settings(job.project, TRAIN | {"held_out": ["."]})
        job.budget = Budget(Caps(), job.journal(job.project), f"{name}/{seed}")
        proposer, model = Editor(TRAIN["briefing"], trained=bool(entry.home)), given.model
        if entry.home:
            versions = versions_of(Project(given.folder / entry.home / TAUGHT[0]), "editor")
            model = f"local/{versions.folder / entry.version}"
        if name == "mined":
            contender = Contender(name, Mined(), None)
        else:  # with and without the Reflector, an editor's first edit is the same reply
            model = contender_model(job, editor_settings(job, model))
            job.enter_context(measuring.ready({"proposer": model}))
            contender = Contender(name.removesuffix("+reflector"), proposer, model)
        ((problem, evaluator),) = problems(job)
        found = contender.search(problem, evaluator, seed, ROUNDS, "compare")
    path.write_text(json.dumps(asdict(found)), "utf-8")
    return *item, found


def _kept(given, name, suite, seed):
    return given.folder / "searches" / f"{name} {suite} {seed}"


def compare(given):
    suites = [made(given, "unseen", name).name for names in UNSEEN.values() for name in names]
    (given.folder / "searches").mkdir(exist_ok=True)
    items = [(n, s, seed) for seed in range(given.seeds) for n in given.only for s in suites]
    on_each_core(partial(_search, given), [i for i in items if not _kept(given, *i).exists()])


def interval(by_suite, draws=10_000):
    """The mean with a 95% bootstrap interval, over suites: one suite's searches are alike."""
    values, chance = [fmean(own) for own in by_suite.values()], random.Random(0)
    means = sorted(fmean(chance.choices(values, k=len(values))) for _ in range(draws))
    return f"{fmean(values):.1f} ({means[draws // 40]:.1f} to {means[-draws // 40]:.1f})"


def _columns(points):
    """The points of each (suite, seed), over all suites and then over each kind."""
    for suites in (None, *UNSEEN.values()):
        by_suite = defaultdict(list)
        for (suite, _), value in sorted(points.items()):
            if not suites or suite in suites:
                by_suite[suite].append(value)
        yield interval(by_suite) if by_suite else ""


def report(given):
    found = defaultdict(dict)
    for path in (given.folder / "searches").iterdir():
        name, suite, seed = path.name.split()
        found[name][suite, seed] = EditorSearch(**json.loads(path.read_bytes()))
    print("| Contender | Searches | Well-formed | Rollouts | Gain |", " | ".join(UNSEEN))
    for name in filter(found.get, CONTENDERS):
        whole = figures(searches := list(found[name].values()))
        row = [name, whole.searches, f"{whole.well_formed or 0:.0%}", round(whole.rollouts)]
        print("", *row, *_columns({k: 100 * s.gain for k, s in found[name].items()}), sep=" | ")
        if said := [pair for one in searches for pair in one.predictions]:
            print(f"Its Reflector was right on {whole.reflector_accuracy:.0%} of {len(said)}:")
            print(Counter(map(tuple, said)))
    for new, old in DIFFERENCES:
        both = found[new].keys() & found[old].keys()
        lead = {key: 100 * (found[new][key].gain - found[old][key].gain) for key in both}
        print("", f"{new} less {old}", len(both), "", "", *_columns(lead), sep=" | ")


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    parts = {part.__name__: part for part in (teach, mine, train, compare, report)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda given: Path(given).resolve())
    parser.add_argument("folder", type=lambda given: Path(given).resolve())
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--teacher", help="the URL of a capable model's OpenAI-compatible API")
    parser.add_argument("--model", default="local/HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--grpo", default="", help="more flags for `train grpo`")
    parser.add_argument("--seeds", type=int, default=2, help="searches on each unseen suite")
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments)
