"""How often the scorers agree with a careful reading of real models' replies.

    python -m benchmarks.scorers collect CLONES DATA RESULTS > replies.jsonl
    python benchmarks/scorers.py score replies.jsonl

CLONES holds clones of the three repositories below, each under its own name. RESULTS is where
`benchmarks.peers` wrote its runs. The readings in `scorer_labels.json` are model-labelled, and are
filed by a digest of the target and the reply. `score` also runs on older releases.
"""

import argparse
import json
import re
import subprocess
from collections import defaultdict
from pathlib import Path

from harnessopt.core.config import ScorerConfig
from harnessopt.core.nouns import Task, digest
from harnessopt.core.stats import mean_interval
from harnessopt.suites.suite import SCORERS

LABELS = Path(__file__).with_name("scorer_labels.json")
HALVES = "tuning", "fresh"
COMMITS = {
    "grade-school-math": "3101c7d5072418e28b9008a6636bde82a006892c",  # openai
    "zero_shot_cot": "5ef330fcdeec0cd26aee27943504f91f8ec1c33c",  # kojima-takeshi188
    "BIG-Bench-Hard": "9ee07bd481feebf959a6b59d61ea57bdcf30964d",  # suzgunmirac
}
# The first reply of each problem, before the prompt that asks for the number alone.
_LOGGED = re.compile(
    r"^Q: (.*?)\nA: Let's think step by step\.(.*?)\nTherefore, the answer \(arabic.*?^GT : (\S+)",
    re.DOTALL | re.MULTILINE,
)


def git(clones, name, command, path=""):
    line = ["git", "-C", clones / name, *command.split(), f"{COMMITS[name]}:{path}"]
    return subprocess.run(line, capture_output=True, check=True).stdout.decode()


def reply(scorer, question, target, output, choices=()):
    given = {"scorer": scorer, "input": question, "target": target, "output": output.strip()}
    return given | {"id": digest(target, output.strip())[:12], "choices": sorted(choices)}


def tuned_gpt3(clones):
    path = "grade_school_math/data/example_model_solutions.jsonl"
    for row in map(json.loads, git(clones, "grade-school-math", "show", path).splitlines()):
        question, target = row.pop("question"), row.pop("ground_truth").rpartition("A: ")[2]
        yield from (reply("numeric", question, target, one["solution"]) for one in row.values())


def zero_shot(clones):
    log = git(clones, "zero_shot_cot", "show", "log/gsm8k_zero_shot_cot.log")
    for question, output, target in _LOGGED.findall(log):
        yield reply("numeric", question, target, output)


def codex(clones):
    folder = "code-davinci-002-outputs/code-davinci-002-cot"
    for name in git(clones, "BIG-Bench-Hard", "ls-tree --name-only", folder).split():
        if not name.endswith(".json"):
            continue
        rows = json.loads(git(clones, "BIG-Bench-Hard", "show", f"{folder}/{name}"))["outputs"]
        targets = {row["target"] for row in rows}
        numbers = all(target.lstrip("-").isdigit() for target in targets)
        scorer = "numeric" if numbers else "choice" if len(targets) < 30 else "contains"
        for row in rows:
            question = row["input"].rpartition("\nQ: ")[2].rpartition("\nA: ")[0]
            choices = targets if scorer == "choice" else ()
            yield reply(scorer, question, row["target"], row["prediction"], choices)


def small_model(data, results, name, scorer):
    from benchmarks.peers.suites import SUITES

    tasks = SUITES[name](data, False).test
    choices = {task.target for task in tasks} if scorer == "choice" else ()
    for file in sorted(results.glob(f"{name}-*.json")):
        for point in json.loads(file.read_text("utf-8"))["curve"]:
            for task, output in zip(tasks, point["outputs"], strict=True):
                yield reply(scorer, task.text, task.target, output, choices)


def collect(clones, data, results):
    """Print the labelled replies or, with no labels yet, a sample in the order of their digests."""
    labels = json.loads(LABELS.read_text("utf-8")) if LABELS.exists() else {}
    sources = {  # with the number of replies in each half
        "GSM8K, fine-tuned GPT-3": (25, tuned_gpt3(clones)),
        "GSM8K, text-davinci-002": (50, zero_shot(clones)),
        "BBH, code-davinci-002": (50, codex(clones)),
        "BBH counting, SmolLM2-1.7B": (35, small_model(data, results, "tallying", "numeric")),
        "CLINC150, SmolLM2-1.7B": (40, small_model(data, results, "desks", "choice")),
    }
    for source, (size, replies) in sources.items():
        found = dict(sorted({one["id"]: one for one in replies}.items()))
        for turn, half in enumerate(HALVES):
            for name in labels.get(half) or list(found)[turn : 2 * size : 2]:
                if name in found:
                    print(json.dumps({"source": source, "half": half, **found[name]}))


def score(replies, halves):
    labels = json.loads(LABELS.read_text("utf-8"))
    rows = [json.loads(line) for line in replies.read_text("utf-8").splitlines()]
    for half in halves:
        agreed = defaultdict(list)
        for row in (row for row in rows if row["half"] == half):
            task = Task(row["id"], row["input"], row["target"])
            config = ScorerConfig(type=row["scorer"], choices=row["choices"])
            given = SCORERS[config.kind](config, Path(), [task]).score(task, row["output"], None)
            if not (agrees := given.value == labels[half][task.id]):
                print(f"  {task.id}: scored {given.value:g} for {task.target!r}")
            agreed[row["source"]].append(agrees)
        agreed["all"] = [one for source in agreed.values() for one in source]
        for source, each in agreed.items():
            low, high = mean_interval(each)
            print(f"{half}, {source}: {sum(each)} of {len(each)} ({low:.1%} to {high:.1%})")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    collecting, scoring = commands.add_parser("collect"), commands.add_parser("score")
    for name in ("clones", "data", "results"):
        collecting.add_argument(name, type=Path)
    scoring.add_argument("replies", type=Path)
    scoring.add_argument("--halves", nargs="+", choices=HALVES, default=HALVES)
    collecting.set_defaults(work=collect)
    scoring.set_defaults(work=score)
    given = vars(parser.parse_args())
    given.pop("work")(**given)


if __name__ == "__main__":
    main()
