"""The time of `harnessopt --help`, beside a bare import of typer, taken in turns."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

COMMANDS = {
    "import typer": [sys.executable, "-c", "import typer"],
    "harnessopt --help": [str(Path(sys.executable).with_name("harnessopt")), "--help"],
}

if __name__ == "__main__":
    seconds = {name: [] for name in COMMANDS}
    for _ in range(30):
        for name, command in COMMANDS.items():
            began = time.perf_counter()
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            seconds[name].append(time.perf_counter() - began)
    bare, ours = map(statistics.median, seconds.values())
    print(
        f"import typer {bare * 1000:.0f} ms, --help {ours * 1000:.0f} ms: {ours / bare:.1f} times"
    )
