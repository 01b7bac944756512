"""How long the command line takes to refuse input past each limit, in 1 GB of address space."""

import compileall
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.oversized import LARGE, SMALL, prepared

# It caps and measures itself, since a child's peak memory would start from its parent's.
CAPPED = """
import atexit, os, resource, runpy, sys
resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))
peak = lambda: open("/proc/self/status").read().split("VmHWM:")[1].split()[0]
atexit.register(lambda: print(sum(os.times()[:4]), peak(), file=sys.stderr))
runpy.run_module("harnessopt", run_name="__main__")
"""


def measure(reader, name, content, said):
    with tempfile.TemporaryDirectory() as folder:
        line = [sys.executable, "-c", CAPPED, *prepared(Path(folder), reader, name, content)]
        began = time.monotonic()
        done = subprocess.run(line, capture_output=True, text=True)
        seconds = time.monotonic() - began
    error = json.loads(done.stdout or "{}").get("error", done.stderr)
    cpu, peak = map(float, done.stderr.split()[-2:])
    refused = done.returncode == 2 and said in error
    return seconds, cpu, peak / 1024, "yes" if refused else f"NO: {error[-200:]}"


if __name__ == "__main__":
    compileall.compile_dir(Path(__file__).parents[1] / "harnessopt", quiet=1)  # as pip does
    print(f"{'input':26}seconds   CPU    MB  refused")
    for title, case in (SMALL | LARGE).items():
        if any(word in title for word in sys.argv[1:] or [""]):
            print("{:26}{:7.2f}{:6.2f}{:6.0f}  {}".format(title, *measure(*case)), flush=True)
