"""The reflective proposer on SmolLM2-1.7B: how many edits are well-formed, and how many kept.

It edits the SNIPS harness of intents.py, whose agent is the 360M model.
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

from intents import make_harness

from harnessopt.operations.history import diff
from harnessopt.operations.run import RunOptions, run

PROPOSER = "local/HuggingFaceTB/SmolLM2-1.7B-Instruct"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rounds", type=int, default=12)
    arguments = parser.parse_args()
    counts, faults = Counter(), []

    def watch(event):
        data = event.data
        if event.kind == "settled" and "reply" in data and data["reply"]["output_tokens"] > 20:
            print("reply:", repr(data["reply"]["text"]), flush=True)
        if event.kind == "malformed":
            faults.append(data["fault"])
            print("malformed:", data["fault"], flush=True)
        elif event.kind in ("proposed", "skipped"):
            outcome = "well-formed when asked again" if faults else "well-formed at once"
            counts[outcome if event.kind == "proposed" else "skipped"] += 1
            faults.clear()
        elif event.kind == "judged":
            counts[f"{data['outcome']} at {data['stage']}"] += 1
            print(data["id"], data["outcome"], data["reason"], data["effect"], flush=True)

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        make_harness(
            folder, arguments.data, "snips", proposer_model=PROPOSER, proposers=["reflective"]
        )
        result = run(folder, RunOptions(rounds=arguments.rounds), watch)
        print(*(change["patch"] for change in diff(folder)["changes"]))
    print(dict(counts), f"{result['rollouts']} rollouts, {result['minutes']:.0f} minutes")
    print("Sealed test:", result["test"])


if __name__ == "__main__":
    main()
