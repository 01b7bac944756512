"""Results as step curves of held-out score, by suite and row."""

import json
from collections import defaultdict
from statistics import fmean

from benchmarks.peers.jobs import SYSTEMS
from benchmarks.peers.suites import SUITES
from harnessopt.core.errors import InputError
from harnessopt.core.stats import TIE


def read_results(folder):
    """{suite: {row: {seed: result}}}, in the order that they are shown."""
    found = [json.loads(path.read_bytes()) for path in folder.glob("*.json")]
    suites, systems = list(SUITES), list(SYSTEMS)
    found.sort(key=lambda r: (suites.index(r["suite"]), systems.index(r["system"]), r["row"]))
    results, tasks = defaultdict(lambda: defaultdict(dict)), {}
    for one in found:
        if tasks.setdefault(one["suite"], one["setup"]["tasks"]) != one["setup"]["tasks"]:
            raise InputError(f"{folder}: {one['suite']} changed between jobs; run them all again")
        results[one["suite"]][one["row"]][one["seed"]] = one
    return {
        suite: {row: dict(sorted(seeds.items())) for row, seeds in rows.items()}
        for suite, rows in results.items()
    }


def system_of(row):
    return SYSTEMS[row.partition(" ")[0]]


def title_of(row):
    label = row.partition(" ")[2]
    return system_of(row).title + f" ({label})" * bool(label)


def mean_curve(results, axis="rollouts"):
    """(spent, score) wherever any of these results changes, averaged over them."""

    def score(result, spent):
        return fmean([at for at in result["curve"] if at[axis] <= spent][-1]["scores"])

    changes = sorted({at[axis] for result in results for at in result["curve"]})
    return [(spent, fmean(score(result, spent) for result in results)) for spent in changes]


def first_reaching(curve, wanted):
    """What had been spent by then; None if it never does."""
    return next((spent for spent, score in curve if score >= wanted - TIE), None)


def final_scores(results):
    """Each test task's score at the end, averaged over these results."""
    return list(map(fmean, zip(*(one["curve"][-1]["scores"] for one in results), strict=True)))
