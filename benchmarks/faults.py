"""Commands struck at random points and resumed, which must end as unbroken ones do.

The model is a scripted server, so this tests mechanics alone. `full` fills real file systems, which
it mounts for itself: run it under `unshare -Urm`. Linux only.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from random import Random

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support import ordeals
from tests.support.scripted import Server
from tests.support.striking import PROGRAM

SANDBOXES = ("none", "bubblewrap", "landlock")
OTHERS = "own_agent one_edit capped side_branch rollback review revert prune coevolve rig learn"
STORIES = {f"search-{name}": (ordeals.search, {"sandbox": name}) for name in SANDBOXES}
STORIES |= {name: (getattr(ordeals, name), {}) for name in OTHERS.split()}


def small_disk(folder, stack):
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=48m", "small", folder], check=True)
    stack.callback(subprocess.run, ["umount", "--lazy", folder])
    return folder


def strike(given, job):
    """This job's share of the stories and faults. Returns the strikes, and whether each passed."""
    with ExitStack() as stack:
        home = scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        disks = [small_disk(home / name, stack) for name in "ab" if given.fault == "full"]
        home, scratch = disks or (home, scratch)
        tempfile.tempdir = str(scratch)
        os.environ |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        os.environ |= {"TMPDIR": str(scratch), "XDG_CACHE_HOME": str(scratch / "cache")}
        server, prepared, strikes, passed = Server(), {}, [], []
        for name in itertools.cycle((given.story or [*STORIES])[job :: given.jobs]):
            if len(strikes) >= given.count / given.jobs or passed.count(False) >= 5:
                break
            if name not in prepared:
                story, options = STORIES[name]
                prepared[name] = ordeals.Ordeal(story, home / name, server, **options)
            print(f"job {job}: {len(strikes)} faults so far; now {name}", file=sys.stderr)
            random = Random(f"{given.seed} {job} {len(passed)}")
            plan = prepared[name].at_random(given.fault, random, given.most, disks)
            try:
                strikes += prepared[name].play(plan)
                passed.append(True)
            except AssertionError as error:
                passed.append(False)
                print(f"FAILED {name}: {plan}\n{error}\n", flush=True)
    return strikes, passed


def main(given):
    with get_context("fork").Pool(given.jobs, maxtasksperchild=1) as pool:
        results = pool.map(partial(strike, given), range(given.jobs), chunksize=1)
    strikes, passed = ([*itertools.chain(*column)] for column in zip(*results, strict=True))
    print(f"{len(strikes)} faults in {len(passed)} stories, of which {passed.count(False)} failed")
    print("by command:", dict(Counter(one.command for one in strikes)))
    print("between a commit and its record:", sum(one.mid_commit for one in strikes))
    print("as a proposer or agent ran:", sum(one.fault.step == PROGRAM for one in strikes))
    print("at a random moment after a step:", sum(one.fault.delay > 0 for one in strikes))
    print("CPU seconds:", round(sum(os.times()[:4])))
    return not all(passed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fault", choices=("kill", "interrupt", "full"))
    parser.add_argument("--count", type=int, default=200, help="faults that must strike")
    parser.add_argument("--most", type=int, default=3, help="faults for one command")
    parser.add_argument("--story", action="append", choices=STORIES)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    sys.exit(main(parser.parse_args()))
