"""Whole runs with 30% of attempts failing, against the same run with none.

The model is a deterministic script and the faults are simulated: this shows mechanics alone.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from harnessopt.models import meter
from tests.conftest import Workspace
from tests.support.faulty import FAILURES, AtRandom, FaultyServer
from tests.support.faulty_run import ROUTES, outcome, set_up

SHARE, SIZES, ROUNDS = 0.3, (24, 40, 20), 5
TIMEOUT = 1  # so that a hang is over soon


def run(folder, route, faults):
    server = FaultyServer()
    server.fault = faults
    ws = Workspace(folder, server)
    ws.git("init", "-q", "-b", "main")
    set_up(ws, route, SIZES, TIMEOUT)
    result = ws("run", "--rounds", ROUNDS, "--seed", 1)
    server.stop()
    return outcome(ws, result), result, server


def measure(scratch, route, seeds, kinds):
    expected, _, _ = run(scratch / route, route, lambda _: None)
    same = unscored = wrong = attempts = failed = uncovered = 0
    for seed in seeds:
        got, result, server = run(scratch / f"{route}-{seed}", route, AtRandom(SHARE, seed, kinds))
        right = {(harness, task): rest for harness, task, *rest in expected["scores"]}
        scored = [one for one in got["scores"] if one[-1] is not None]
        wrong += sum(right.get((harness, task), rest) != rest for harness, task, *rest in scored)
        same, unscored = same + (got == expected), unscored + got["errors"]
        attempts, failed = attempts + len(server.faults), failed + sum(map(bool, server.faults))
        uncovered += result["cost"] < server.spent - 1e-9
    verdicts = "".join(verdict[1][0] for verdict in expected["verdicts"])
    return (
        route,
        verdicts,
        len(seeds),
        same,
        attempts,
        failed / attempts,
        unscored,
        wrong,
        uncovered,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(10))
    parser.add_argument("--route", choices=ROUTES, action="append")
    parser.add_argument("--fault", choices=FAILURES, action="append", help="default: all")
    given = parser.parse_args()
    meter.FIRST_BACKOFF = 0.01
    print("route    verdicts  runs  same  attempts  failed  unscored  misscored  undercharged")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        for route in given.route or ROUTES:
            row = measure(Path(scratch), route, given.seeds, tuple(given.fault or FAILURES))
            print("{:9}{:8}{:6}{:6}{:10}{:8.1%}{:10}{:11}{:14}".format(*row), flush=True)
