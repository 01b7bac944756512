"""Run harnessopt, GEPA and DSPy on the same model, tasks and budget; write a table and plots.

Run it again to resume. See docs/benchmarks.md.
"""

import argparse
import re
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean

import yaml

from benchmarks.peers import jobs
from benchmarks.peers.curves import read_results
from benchmarks.peers.jobs import OURS, SYSTEMS, Job
from benchmarks.peers.suites import SUITES
from benchmarks.peers.table import tables
from harnessopt.core.config import EMBEDDED_MODEL
from harnessopt.core.errors import HarnessoptError

BUDGET = 250
RUN_ONCE = "clinc150"  # nothing was tuned on it


def _parser():
    parser = argparse.ArgumentParser("python -m benchmarks.peers", description=__doc__)
    add = parser.add_argument
    add("data", type=Path, help="a folder with banking77/, bbh/ and clinc150/")
    add("out", type=Path, help="a folder for replies, results, tables and plots")
    add("--suites", nargs="+", choices=SUITES, default=list(SUITES)[:3])
    add("--systems", nargs="*", choices=SYSTEMS, default=list(SYSTEMS), help="none: only report")
    add("--seeds", nargs="+", type=int, help=f"default: 0 1 2, and 0 for {RUN_ONCE}")
    add("--budget", type=int, default=BUDGET, help="rollouts for each job")
    add("--pilot", action="store_true", help="score on tasks outside the test split, for tuning")
    add("--redo", action="store_true", help="run the chosen jobs even if they have results")
    add("--meter", metavar="URL", help="a running meter; by default one is started")
    add("--model", default=EMBEDDED_MODEL, help="the agent's, for a meter that is started")
    add("--proposer", metavar="URL", help="an OpenAI-compatible model for GEPA and `reflective`")
    add("--parallel", type=int, default=2, help="jobs at once")
    add("--label", type=_label, default="", help="gives this harnessopt a row of its own")
    add("--settings", type=_settings, default={}, help="more keys for its harness.yaml, as YAML")
    add("--checkout", type=_checkout, help="its source; by default the one that is imported")
    return parser


def _label(text):
    if not re.fullmatch(r"[\w.-]*", text):
        raise argparse.ArgumentTypeError("use letters, digits, dots and dashes")
    return text


def _settings(text):
    try:
        return dict(yaml.safe_load(text).items())
    except (yaml.YAMLError, AttributeError):
        raise argparse.ArgumentTypeError("give a YAML mapping, such as '{alpha: 0.2}'") from None


def _checkout(text):
    if not Path(text, "harnessopt", "__main__.py").exists():
        raise argparse.ArgumentTypeError(f"{text} is not a checkout of harnessopt")
    return Path(text).resolve()


def _plan(given, folder):
    """Seed by seed, so that a run stopped early has whole comparisons."""
    ours = {"label": given.label, "settings": given.settings, "checkout": given.checkout}
    suites = [SUITES[name](given.data, given.pilot) for name in given.suites]
    planned = [
        Job(
            suite,
            system,
            seed,
            given.budget,
            folder,
            given.proposer,
            **ours if system == OURS else {},
        )
        for suite in suites
        for seed in given.seeds or range(1 if suite.name == RUN_ONCE else 3)
        for system in given.systems
    ]
    planned.sort(key=lambda job: (job.suite.name == RUN_ONCE, job.seed))
    return [job for job in planned if given.redo or not job.done]


@contextmanager
def _meter(given):
    if given.meter:
        yield given.meter.rstrip("/")
        return
    command = [sys.executable, "-m", "benchmarks.peers.meter", given.out, "--model", given.model]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip() or sys.exit("the meter did not start")
        finally:
            process.terminate()


def _run(planned, meter, parallel):
    """Returns how many failed. A process each, so that no library's cache outlives its job."""
    failed, pool = 0, ProcessPoolExecutor(parallel, max_tasks_per_child=1)
    running = {pool.submit(jobs.run, job, meter): job for job in planned}
    try:
        for future in as_completed(running):
            if error := future.exception():
                failed, outcome = failed + 1, f"FAILED: {error}"
            else:
                result = future.result()
                steps = (f"{fmean(at['scores']):.0%} at {at['rollouts']}" for at in result["curve"])
                outcome = f"{', '.join(steps)}; {result['spent']}, {result['seconds']} s"
            print(f"{running[future].name}: {outcome}", file=sys.stderr, flush=True)
    finally:
        pool.shutdown(cancel_futures=True)
    return failed


def _report(folder, ours):
    from benchmarks.peers.plots import plot

    if results := read_results(folder):
        (folder / "table.md").write_text(text := tables(results, ours), "utf-8")
        plot(results, folder)
        print(f"{text}\nThe table and the plots are in {folder}")


def main():
    given = _parser().parse_args()
    folder = given.out.resolve() / f"{'pilot' if given.pilot else 'test'}-{given.budget}"
    failed = 0
    try:
        if planned := _plan(given, folder):
            with _meter(given) as meter:
                failed = _run(planned, meter, given.parallel)
        _report(folder, f"{OURS} {given.label}".strip())
    except HarnessoptError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("Interrupted. The same command resumes.")
    if failed:
        sys.exit(f"{failed} job(s) failed. Their logs are in {folder}")


if __name__ == "__main__":
    main()
