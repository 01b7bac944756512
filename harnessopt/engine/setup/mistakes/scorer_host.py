"""Runs in the sandbox, on the standard library alone: gives a user's scorer made-up replies.

It prints one JSON line for each, at once, so that a time limit loses only the rest.
"""

import json
import os
import runpy
import subprocess
import sys
from typing import Any


def main() -> None:
    job = json.load(sys.stdin)
    results = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)  # for a scorer that prints
    os.chdir(job["root"])
    if job["file"]:
        sys.path.insert(0, os.path.dirname(job["file"]))
        function = runpy.run_path(job["file"])[job["function"]]

    def score(task: dict[str, Any], output: str) -> Any:
        if job["file"]:
            return function(output, task)
        given = json.dumps({**task, "output": output})
        done = subprocess.run(["/bin/sh", "-c", job["command"]], input=given, **captured)
        if done.returncode:
            raise RuntimeError(f"exit status {done.returncode}: {done.stderr[-200:]}")
        return done.stdout

    captured: dict[str, Any] = {"capture_output": True, "encoding": "utf-8", "errors": "replace"}
    for task, output in job["replies"]:
        try:
            line = json.dumps({"result": score(task, output)}, default=float)
        except (Exception, SystemExit) as error:
            line = json.dumps({"error": repr(error)[:300]})
        print(line, file=results, flush=True)


if __name__ == "__main__":
    main()
