"""Skills from rigged environments, beside skills from unmodified ones and no skills.

HARNESS is a folder whose suite has an environment, such as ALFWorld's. It is copied, and not
changed. The designer rigs some train tasks, chosen at random. The same tasks are also played
unmodified, as often as rigging played each. The designer then distils skills from each set of
episodes in the same way. No gate chooses among them: all go into the prompt, and the three
harnesses play the same unmodified held-out tasks.

Everything is kept in --out, and goes on from there if this is started again. --test and --trials
may then be raised.
"""

import argparse
import json
import random
import shutil
from collections import Counter
from pathlib import Path
from statistics import fmean

import yaml

from harnessopt.core import stats
from harnessopt.core.nouns import Edit
from harnessopt.engine.project import Project, measuring
from harnessopt.engine.run.options import RunOptions
from harnessopt.evaluate.evaluator import Arm, mean_score
from harnessopt.features.coevolve.build_sides import use_rig_settings
from harnessopt.features.coevolve.episodes import mean_steps
from harnessopt.features.coevolve.rigging.case import from_the_start
from harnessopt.features.coevolve.rigging.distiller import skill_files, studies, written_skills
from harnessopt.features.coevolve.rigging.files import riggable
from harnessopt.features.coevolve.rigging.validate import sample
from harnessopt.features.coevolve.rounds import sampler_of
from harnessopt.features.coevolve.run import SideOptions, rig
from harnessopt.features.coevolve.state import CoevolutionState
from harnessopt.models.meter import Meter

NONE, PLAIN, RIGGED = "No skills", "Skills from unmodified tasks", "Skills from rigged tasks"


def make_harness(folder, given):
    """Copy the harness, and point it at the two models. Both are taken to be free."""
    draft = shutil.copytree(
        given.harness,
        folder.with_name("draft"),
        ignore=shutil.ignore_patterns(".git"),
        dirs_exist_ok=True,
    )
    settings = yaml.safe_load((draft / "harness.yaml").read_bytes())

    def model(name, url, **more):
        return {
            "name": f"openai/{name}",
            "api_base": url,
            "price": {"input": 0, "output": 0},
        } | more

    settings |= {
        "model": model(
            given.agent_model, given.agent, max_tokens=given.max_tokens, temperature=0, timeout=3600
        )
        | ({"tool_calls": "text"} if given.text_calls else {}),
        "proposer_model": model(
            given.designer_model, given.designer, max_tokens=4096, timeout=3600
        ),
        "runtime": {"type": "native", "skills": "inline"},
        "limits": settings.get("limits", {}) | ({"steps": given.steps} if given.steps else {}),
        "rig": {key: getattr(given, key) for key in ("rollouts", "fresh", "attempts", "band")},
    }
    (draft / "harness.yaml").write_text(yaml.safe_dump(settings), "utf-8")
    draft.rename(folder)


def kept(path, make):
    if not path.exists():
        path.write_text(json.dumps(make(), indent=1), "utf-8")
    return json.loads(path.read_bytes())


def rig_tasks(folder, given):
    names = sorted(riggable(Project(folder).suites))
    random.Random(given.seed).shuffle(names)
    options = RunOptions(concurrency=given.concurrency, seed=given.seed, resume=True)
    result = rig(folder, options, SideOptions(edits=0, writer="model", tasks=names[: given.tasks]))
    if result.error or not result.rigs:
        raise SystemExit(f"Rigging stopped ({result.error or result.stopped}). Start this again.")
    return result.as_json()


def episodes(evaluator, harness, rigging, given):
    """What rigging gives a proposer, and the same tasks' episodes with no wrapper."""
    (move,) = CoevolutionState.read(evaluator.budget.journal, rigging["run"]).moves()
    train = riggable(evaluator.suites)
    rigged = [from_the_start(evaluator.stored(n, train[name])) for n, name in move.trajectories]
    counts = {
        one.task: given.rollouts + given.fresh * sum(a.rate is not None for a in one.attempts)
        for one in move.rigs
    }
    plain, draw = (
        [],
        f"sampled/{given.seed}",
    )  # rigging's own draw, so its first episodes are reused
    for count in sorted({*counts.values()}):
        tasks = [train[name] for name in counts if counts[name] == count]
        for row in sample(sampler_of(evaluator), harness, tasks, count, draw):
            plain += [from_the_start(one) for one in row if one.score is not None]
    return {PLAIN: plain, RIGGED: rigged}


def distil(evaluator, harness, rigging, given):
    found = {}
    for name, played in episodes(evaluator, harness, rigging, given).items():
        studied = studies(played)
        skills = written_skills(studied, Meter(evaluator.models, evaluator.budget, name), "native")
        if not skills:
            raise SystemExit(f"{name}: the designer wrote none.")
        sides = Counter(len(study) for study in studied)
        found[name] = {"episodes": len(played), "contrasts": sides[2], "skills": skills}
    return found


def compare(evaluator, harness, distilled, given):
    """Play the held-out tasks, and print each harness's score and the paired differences."""
    tasks = sorted(evaluator.suites.split(given.split), key=lambda task: task.id)
    random.Random(given.seed).shuffle(tasks)
    tasks, arms = tasks[: given.test], {NONE: Arm(harness)}
    for name, one in distilled.items():
        arms[name] = Arm(harness.edited(Edit(skill_files(harness, one["skills"]), name)))
    rows = evaluator.rollouts(list(arms.values()), tasks, trials=given.trials)
    played = dict(zip(arms, zip(*rows, strict=True), strict=True))
    scores = {name: list(map(mean_score, column)) for name, column in played.items()}
    print("| Harness | Score | Steps | Tasks scored |\n|---|---|---|---|")
    for name, column in played.items():
        if not (scored := [score for score in scores[name] if score is not None]):
            raise SystemExit(f"{name}: nothing was scored: {column[0][0].error}")
        steps = mean_steps([one for trials in column for one in trials])
        print(f"| {name} | {fmean(scored):.1%} | {steps:.1f} | {len(scored)} of {len(tasks)} |")
    for new, old in ((PLAIN, NONE), (RIGGED, NONE), (RIGGED, PLAIN)):
        pairs = list(zip(scores[old], scores[new], strict=True))
        effect = stats.effect_of(stats.by_group(tasks, pairs))
        gain, low, high = (100 * one for one in (effect.gain, effect.low, effect.high))
        print(f"{new}, against {old.lower()}: {gain:+.1f} points ({low:+.1f} to {high:+.1f})")


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("harness", type=Path)
    add("--out", type=Path, required=True)
    add("--agent", required=True, help="The URL of an OpenAI-compatible server")
    add("--designer", required=True, help="Likewise")
    add("--agent-model", default="agent")
    add("--designer-model", default="designer")
    add("--text-calls", action="store_true", help="The agent's server has no function calling")
    add("--max-tokens", type=int, default=256, help="Of the agent's replies")
    add("--steps", type=int, help="In an episode; by default the harness's own limit")
    add("--tasks", type=int, default=12, help="Train tasks to rig")
    add("--rollouts", type=int, default=5, help="That observe a task")
    add("--fresh", type=int, default=5, help="Rollouts that validate a wrapper")
    add("--attempts", type=int, default=3)
    add("--band", type=float, nargs=2, default=[0.3, 0.7])
    add("--split", choices=["validation", "test"], default="test")
    add("--test", type=int, help="Held-out tasks to play; by default all")
    add("--trials", type=int, default=1)
    add("--concurrency", type=int, default=8)
    add("--seed", type=int, default=0)
    return parser.parse_args()


def main():
    given = arguments()
    if not (folder := given.out.resolve() / "harness").exists():
        make_harness(folder, given)
        Project(folder).create_repository()
    rigging = kept(given.out / "rigging.json", lambda: rig_tasks(folder, given))
    accepted = sum(one["accepted"] for one in rigging["rigs"])
    print(f"Rigged {accepted} of {len(rigging['rigs'])} tasks, in {rigging['calls']} calls.")
    project = Project(folder)
    use_rig_settings(project, {})
    harness, roles = project.working_harness(), ["sampled", "proposer"]
    with measuring.measurement(project, None, None, given.concurrency, 0, roles=roles) as evaluator:
        skills = kept(given.out / "skills.json", lambda: distil(evaluator, harness, rigging, given))
        for name, one in skills.items():
            print(
                f"{name}: {len(one['skills'])}, from {one['episodes']} episodes. "
                f"{one['contrasts']} tasks had both a success and a failure.",
                flush=True,
            )
        compare(evaluator, harness, skills, given)


if __name__ == "__main__":
    main()
