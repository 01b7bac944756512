"""`solve` at K = 1 on the embedded model, beside the base harness and best-of-N at equal cost.

The tasks are SNIPS queries (DATA as for intents.py), and are graded only after all have chosen.
The model is free, so cost is tokens in and out. Best-of-N samples the base harness until it has
used as many as `solve` did, and then takes the commonest answer.
"""

import argparse
import json
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from intents import make_harness, report, write_jsonl

from harnessopt.core import stats
from harnessopt.core.config import EMBEDDED_MODEL, ScorerConfig
from harnessopt.engine.measure.evaluate import evaluate
from harnessopt.engine.project import Project
from harnessopt.features.solve.solver import SolveOptions, solve
from harnessopt.suites.scorers.matching import Choice


class Tally:
    def __init__(self):
        self.tokens = self.calls = 0

    def __call__(self, event):
        if reply := event.kind == "settled" and event.data.get("reply"):
            self.tokens += reply["input_tokens"] + reply["output_tokens"]
            self.calls += 1
        elif event.kind == "solved":
            print(f"{event.data['task']}: {event.data['output']!r}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tasks", type=int, default=50)
    parser.add_argument("--editor", default=EMBEDDED_MODEL, help="The editors' and judge's model")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        make_harness(folder, arguments.data, "snips", lessons="off")
        project = Project(folder)
        project.create_repository()
        tasks = project.suites.split("test")[: arguments.tasks]
        write_jsonl(folder / "blind.jsonl", ({"id": t.id, "input": t.input} for t in tasks))
        settings = json.loads((folder / "harness.yaml").read_bytes())
        brief = {"name": arguments.editor, "max_tokens": 96}
        settings |= {"proposer_model": brief, "judge_model": brief | {"max_tokens": 24}}
        (folder / "harness.yaml").write_text(json.dumps(settings), "utf-8")
        results = solve(folder, folder / "blind.jsonl", SolveOptions(), spent := Tally()).results

        write_jsonl(folder / "tasks.jsonl", (task.as_dict() for task in tasks))
        evaluate(folder, watch=(once := Tally()))
        settings["model"]["temperature"] = 0.7
        (folder / "harness.yaml").write_text(json.dumps(settings), "utf-8")
        samples, votes = round(spent.tokens / once.tokens), defaultdict(Counter)
        for one in evaluate(folder, trials=samples).results:
            votes[one.id][one.output] += 1

    scorer = Choice(ScorerConfig(type="choice"), folder, project.suites.tasks)

    def graded(outputs):
        return [float(scorer.matches(t.target, o)) for t, o in zip(tasks, outputs, strict=True)]

    base = graded(one.base[0] for one in results)
    report("The base harness", base)
    for name, scores in {
        f"Best of {samples}": graded(votes[task.id].most_common(1)[0][0] for task in tasks),
        "solve": graded(one.output for one in results),
        "Its final, with no judge": graded(one.candidates[-1].output for one in results),
    }.items():
        report(name, scores)
        print(stats.effect_of(list(zip(base, scores, strict=True))))
    drafts = [draft for one in results for draft in one.candidates]
    ever = [graded(one.candidates[n].output for one in results) for n in range(3)]
    report("The best of its four runs, by the labels", list(map(max, base, *ever)))
    print(f"{sum(bool(d.changes) for d in drafts)} of {len(drafts)} drafts changed something.")
    print("Faults:", Counter(d.fault[:40] for d in drafts if d.fault).most_common(5))
    print(f"A task took {spent.calls / len(tasks):.1f} calls, {spent.tokens // len(tasks)} tokens.")


if __name__ == "__main__":
    main()
