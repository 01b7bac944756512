"""A job is one system on one suite with one seed. Its result is one JSON file."""

import importlib
import json
import time
import traceback
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.peers.calculator import episode
from benchmarks.peers.client import Client, at_once
from benchmarks.peers.suites import Suite

FORMAT_VERSION = 1
OURS = "harnessopt"
TRAIN_SCORED = 50


@dataclass(frozen=True)
class System:
    title: str
    function: str  # in this package; it takes the job and its account, and returns checkpoints
    searches: bool = False
    uses_model: bool = True


SYSTEMS = {
    "commonest": System("No model: commonest answer", "no_model.commonest", uses_model=False),
    "words": System("No model: nearest by TF-IDF", "no_model.by_words", uses_model=False),
    "meaning": System("No model: nearest by MiniLM", "no_model.by_meaning", uses_model=False),
    "labeled": System("DSPy LabeledFewShot", "with_dspy.labeled"),
    "knn": System("DSPy KNNFewShot", "with_dspy.knn"),
    "random-search": System("DSPy random search", "with_dspy.random_search", searches=True),
    "gepa": System("GEPA", "with_gepa.search", searches=True),
    OURS: System(OURS, "with_harnessopt.search", searches=True),
}
NOTHING = {"rollouts": 0, "proposals": 0, "tokens": 0}


@dataclass(frozen=True)
class Checkpoint:
    """What a system would hand over if it were stopped, having spent so much."""

    spent: dict
    note: str
    answer: Callable  # from an account and tasks to outputs


@dataclass(frozen=True)
class Job:
    suite: Suite
    system: str
    seed: int
    budget: int
    folder: Path
    proposer: str | None = None  # the URL of a model that proposes, in place of the agent's
    # For harnessopt only:
    label: str = ""
    settings: dict = field(default_factory=dict)
    checkout: Path | None = None

    @property
    def row(self):
        return f"{self.system} {self.label}".strip()

    @property
    def name(self):
        return f"{self.suite.name}-{self.seed}-{self.row.replace(' ', '-')}"

    @property
    def result(self):
        return self.folder / f"{self.name}.json"

    @property
    def setup(self):
        terms = {"version": FORMAT_VERSION, "budget": self.budget, "settings": self.settings}
        return terms | {"tasks": self.suite.identity}

    @property
    def done(self):
        return self.result.exists() and json.loads(self.result.read_bytes())["setup"] == self.setup


def play(suite, instruction, client, tasks):
    """Each task's answer and transcript, under a system prompt and nothing else."""
    prompt = suite.prompt(instruction)

    def one(task):
        if suite.calculator:
            return episode(client, prompt, task.input)
        messages = [{"role": "system", "content": prompt}, {"role": "user", "content": task.input}]
        return (client.ask("agent", messages),) * 2

    return at_once(one, tasks)


def prompted(suite, spent=NOTHING, instruction=None):
    """The checkpoint that is a system prompt; by default, the start."""

    def answer(client, tasks):
        return [output for output, _ in play(suite, instruction, client, tasks)]

    return Checkpoint(spent, "the start" if instruction is None else instruction, answer)


def run(job, meter):
    """From the beginning, even after an interruption: the meter replays what it has answered."""
    job.folder.mkdir(parents=True, exist_ok=True)
    log = (job.folder / f"{job.name}.log").open("w", buffering=1, encoding="utf-8")
    with log, redirect_stdout(log), redirect_stderr(log):
        try:
            result = _result(job, meter)
        except Exception as error:
            traceback.print_exc()
            raise RuntimeError(repr(error)) from None  # a peer's own may not cross processes
    draft = job.result.with_suffix(".part")
    draft.write_text(json.dumps(result), "utf-8")
    draft.replace(job.result)
    return result


def _result(job, meter):
    began, suite = time.monotonic(), job.suite
    module, _, function = SYSTEMS[job.system].function.partition(".")
    system = getattr(importlib.import_module(f"{__package__}.{module}"), function)
    client = Client(meter, job.budget, suite.max_tokens, job.seed, suite.openings)
    found, more = system(job, client), {}
    if job.proposer:  # with a larger agent, scoring every step would take longer than the search
        halfway = [one for one in found if one.spent["rollouts"] <= job.budget / 2][-1]
        shown = found[0], halfway if job.system == OURS else None, found[-1]
        found = [one for one in found if any(one is other for other in shown)]
        train = _scored(found[-1], suite, suite.train[:TRAIN_SCORED], meter)["scores"]
        more = {"train": train, "proposer_tokens": client.proposer_tokens}
    curve = [_scored(one, suite, suite.test, meter) for one in found]
    return more | {
        "suite": suite.name,
        "system": job.system,
        "row": job.row,
        "seed": job.seed,
        "setup": job.setup,
        "spent": client.spent(),
        "seconds": round(time.monotonic() - began),
        "curve": curve,
    }


def _scored(checkpoint, suite, tasks, meter):
    client = Client(meter, None, suite.max_tokens)
    outputs = checkpoint.answer(client, tasks)
    return checkpoint.spent | {
        "note": checkpoint.note,
        "scores": suite.scores(tasks, outputs),
        "outputs": outputs,
        "tokens_a_task": client.spent()["tokens"] / len(outputs),
    }
