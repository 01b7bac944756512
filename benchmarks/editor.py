"""Training an editor on this machine, and what it is worth on suites that it never saw.

    python benchmarks/editor.py DATA FOLDER history pipeline report

`history` runs the mined proposer on each training suite. `pipeline` times the commands from
export to a run. `report` compares the editors. FOLDER keeps what each part leaves for the next.
"""

import json
import random
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

import psutil
from editor_suites import PROMOTION, REPORTED, TRAINED, make

from harnessopt.core import stats
from harnessopt.core.config import Caps
from harnessopt.engine.project import measuring
from harnessopt.engine.search import reflect
from harnessopt.features.train.editor.comparison import Contender, figures
from harnessopt.features.train.editor.promote import contender_model, editor_settings, problems
from harnessopt.features.train.job import TrainingJob, TrainOptions, use_settings, versions_of
from harnessopt.features.train.settings import SMALL_EDITOR
from harnessopt.models.budget import Budget
from harnessopt.models.meter import Meter
from harnessopt.propose.editor import Editor
from harnessopt.propose.mined import Mined
from harnessopt.propose.reflector import effect_named

HOME, FRESH = TRAINED[0], "clinc-meta-2"
MAX_TOKENS, SEARCHES, ROUNDS = 96, 4, 2


def timed(*words):
    """The command's result. Memory is the peak of the sum over its processes."""
    line = [sys.executable, "-m", "harnessopt", *map(str, words), "--json"]
    began, peak = time.monotonic(), 0
    with psutil.Popen(line, stdout=subprocess.PIPE) as running:
        while True:
            with suppress(psutil.Error):
                family = [running, *running.children(recursive=True)]
                peak = max(peak, sum(one.memory_info().rss for one in family))
            with suppress(subprocess.TimeoutExpired):
                result = json.loads(running.communicate(timeout=0.25)[0])
                break
    if "error" in result:
        raise SystemExit(result["error"])
    name = " ".join(word for word in words[:2] if isinstance(word, str))
    print(f"| {name} | {(time.monotonic() - began) / 60:.1f} min | {peak / 1e9:.1f} GB |")
    return result


def configure(folder, **settings):
    path = folder / "harness.yaml"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | settings), "utf-8")


def history(data, folder):
    for name in TRAINED:
        make(folder / name, data, name)
        timed("run", folder / name, "--rounds", 2)


def pipeline(data, folder):
    for name in (*PROMOTION, FRESH):
        make(folder / name, data, name)
    train = {"also": [f"../{name}" for name in TRAINED[1:]], "max_tokens": MAX_TOKENS}
    train["held_out"] = [f"../{name}" for name in PROMOTION]
    untrained = {"name": SMALL_EDITOR, "max_tokens": MAX_TOKENS}
    configure(home := folder / HOME, train=train, proposer_model=untrained)
    began = time.monotonic()
    print(timed("train", "export", "-C", home, "--out", folder / "data")["rows"])
    timed("train", "sft", "-C", home)
    timed("train", "grpo", "-C", home)
    print(json.dumps(contest := timed("train", "promote", "-C", home)))
    model = home / contest["model"].removeprefix("local/")
    configure(folder / FRESH, proposer_model=f"local/{model}")
    run = timed("run", folder / FRESH, "--rounds", 2)
    print([(one["proposer"], one["verdict"]) for one in run["candidates"]])
    print(run["test"], f"\nIn all: {(time.monotonic() - began) / 60:.1f} min")


class FirstOffer(Mined):
    """One edit a round, as an editor makes."""

    siblings = 1


class AnyOffer(Editor):
    """What an editor would be worth that had learnt the form of a reply, and nothing else."""

    chance = random.Random(0)

    def propose(self, evidence, meter):
        offers = list(Mined().offers(evidence))
        return self.chance.choice(offers) if offers else None


def report(data, folder):
    for name in REPORTED:
        if not (folder / name).exists():
            make(folder / name, data, name)
    with TrainingJob(folder / HOME, "promote", TrainOptions(), None) as job:
        use_settings(job.project, {"held_out": [f"../{name}" for name in REPORTED]})
        job.budget = Budget(Caps(), job.journal(job.project), "report")
        versions = versions_of(job.project, "editor")
        names = {"untrained": SMALL_EDITOR} | {
            versions.card(one).method: versions.model(one) for one in versions.names
        }
        models = {n: contender_model(job, editor_settings(job, one)) for n, one in names.items()}
        job.enter_context(measuring.ready(models))
        editors = [Contender(n, Editor(trained=n != "untrained"), m) for n, m in models.items()]
        baselines = [Contender("any ready edit", AnyOffer(trained=True), models["sft"])]
        baselines += [Contender("first ready edit", FirstOffer(), None)]
        trials = proposing(job, editors + baselines)
        reflecting(job, editors, trials)


def proposing(job, contenders):
    """Returns each distinct edit that a Reflector was shown, with what the search measured."""
    trials, on, found, original = {}, problems(job), {}, reflect._trial

    def keeping(context, candidate, size):
        trial = original(context, candidate, size)
        trials[str(trial.messages())] = trial, reflect.measured_effect(candidate)
        return trial

    for one in contenders:
        with patch.object(reflect, "_trial", keeping):
            found[one.name] = searches = [
                one.search(problem, own, seed, ROUNDS, "report")
                for problem, own in on
                for seed in range(SEARCHES)
            ]
        rates = [search.rate * 1e4 for search in searches]
        print(one.name, figures(searches).to_json())
        print("  points per 100 rollouts:", interval(rates))
        for number, (problem, _) in enumerate(on):
            print(f"  {problem.name}: {fmean(rates[number * SEARCHES :][:SEARCHES]):.1f}")
        for name, earlier in list(found.items())[:-1]:
            pairs = zip(earlier, searches, strict=True)
            print(f"  less {name}:", interval([(b.rate - a.rate) * 1e4 for a, b in pairs]))
    return [one for one in trials.values() if one[0].pairs]


def interval(values, draws=10_000):
    """A 95% bootstrap interval, over searches."""
    chance = random.Random(0)
    means = sorted(fmean(chance.choices(values, k=len(values))) for _ in range(draws))
    return f"{fmean(values):.1f} ({means[draws // 40]:.1f} to {means[-draws // 40]:.1f})"


def reflecting(job, editors, trials):
    """Every editor reads the same edits."""
    measured = [effect for _, effect in trials]
    print(f"{len(trials)} edits:", Counter(measured))
    guesses = {"the commonest verdict": [Counter(measured).most_common(1)[0][0]] * len(trials)}
    guesses["the sign of the cases shown"] = [
        effect_named(sum(new.score - old.score for old, new in trial.shown)) for trial, _ in trials
    ]
    for one in editors:
        meter = Meter({"proposer": one.model}, job.budget, f"report/reads/{one.name}")
        said = (reflect.reflection_on(t, meter, not one.proposer.trained) for t, _ in trials)
        guesses[one.name] = [reflection.expect for reflection in said]
    for name, guessed in guesses.items():
        right = [float(a == b) for a, b in zip(guessed, measured, strict=True)]
        low, high = stats.mean_interval(right)
        print(f"| {name} | {fmean(right):.0%} ({low:.0%} to {high:.0%}) |", Counter(guessed))


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    for part in sys.argv[3:]:
        parts = {"history": history, "pipeline": pipeline, "report": report}
        parts[part](Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve())
