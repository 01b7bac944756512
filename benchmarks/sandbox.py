"""What each sandbox adds to the time of `sh -c true`, taken in turns with a bare subprocess."""

import socket
import statistics
import subprocess
import time
from functools import partial

from harnessopt.core.files import scratch_folder
from harnessopt.sandbox.base import Grants, run_sandboxed
from harnessopt.sandbox.choose import BACKENDS
from harnessopt.sandbox.selftest import self_test

TURNS = 60


def timed(work):
    began = time.perf_counter()
    result = work()
    return result, (time.perf_counter() - began) * 1000


def confined(sandbox, folder, grants):
    if failure := run_sandboxed(sandbox, "true", folder, grants).failure:
        raise SystemExit(f"{sandbox.name}: {failure}")


def cases(folder, port):
    yield "bare", partial(subprocess.run, ["/bin/sh", "-c", "true"], capture_output=True)
    for name, backend in BACKENDS.items():
        fault, took = timed(partial(self_test, sandbox := backend()))
        print(f"{name}: {fault or f'first use, with its self-test, {took:.0f} ms'}")
        if fault:
            continue
        yield name, partial(confined, sandbox, folder, Grants())
        if "addresses" in sandbox.enforces:
            yield f"{name} + gateway", partial(confined, sandbox, folder, Grants(ports=(port,)))


if __name__ == "__main__":
    with scratch_folder() as folder, socket.create_server(("127.0.0.1", 0)) as gateway:
        works = dict(cases(folder, gateway.getsockname()[1]))
        turns = [{name: timed(work)[1] for name, work in works.items()} for _ in range(TURNS)]
    bare = statistics.median(turn["bare"] for turn in turns)
    print(f"\n{'ms':22}{'median':>8}{'p90':>8}{'over bare':>11}")
    for name in works:
        tenths = statistics.quantiles([turn[name] for turn in turns], n=10)
        print(f"{name:22}{tenths[4]:8.1f}{tenths[8]:8.1f}{tenths[4] - bare:11.1f}")
