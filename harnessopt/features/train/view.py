"""The progress and results of `train`, for people."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rich.text import Text

from harnessopt.core.nouns import Effect
from harnessopt.engine.feature import Status
from harnessopt.engine.history.summary import TestSummary
from harnessopt.engine.results import SpendSummary
from harnessopt.views import wording
from harnessopt.views.run import sealed_test
from harnessopt.views.wording import command, count, line, share

Result = dict[str, Any]
_STAGES = {
    "search": "searching",
    "sft": "learning by imitation (SFT)",
    "grpo": "learning from rewards (GRPO)",
    "promote": "comparing with the old model",
}
_STOPPED = {"done": "is done", "cap": "reached the cap", "interrupted": "was interrupted"}
_SETTING = {"editor": "proposer_model", "worker": "model"}
_LINES = 20  # of progress, in an SFT of any length


def progress(kind: str, data: Mapping[str, Any]) -> Iterator[Text | Status]:
    if kind == "staging":
        doing = _STAGES[data["stage"].partition("-")[0]]
        yield Status(doing=doing, caps=data["caps"], spent=data["spent"])
        yield line((doing[0].upper() + doing[1:], "bold"))
    elif kind == "contended":
        where = f"{data['editor']} editor, {data['suite']}, search {data['search']} of {data['of']}"
        yield line(
            f"  {where}: {data['gain'] * 100:+.0f} points in {count(data['rollouts'], 'rollout')}"
        )
    elif "device" in data:
        where = (
            f"{data['processes']} processes, " * (data["processes"] > 1)
            + f"on the {data['device']}"
        )
        resumed = f", from the checkpoint at step {data['step']}" * bool(data["step"])
        yield line(f"  {count(data['of'], 'step')}, {where}{resumed}")
    elif "rewards" in data:
        rewards = " ".join("none" if one is None else f"{one:+.2f}" for one in data["rewards"])
        yield line(f"  step {data['step']} of {data['of']}, {data['role']}: rewards {rewards}")
    elif data["step"] % -(-data["of"] // _LINES) == 0 or data["step"] in (1, data["of"]):
        yield line(f"  step {data['step']} of {data['of']}: loss {data['loss']:.3f}")


def exported(result: Result, directory: Path) -> Iterator[Text]:
    yield line(f"Wrote to {result['out']}:")
    for name, rows in result["rows"].items():
        yield line(f"  {name + '.jsonl':<28}{count(rows, 'row')}")
    for why, edits in result["left_out"].items():
        yield line((f"Left out {edits}: {why}.", "dim"))
    yield from map(line, result["notes"])
    yield from wording.next_steps([(command("train sft", directory, "-C"), "train an editor here")])


def trained(result: Result, directory: Path) -> Iterator[Text]:
    yield line()
    yield line((f"Training {result['training']}", "bold"), f" {_STOPPED[result['stopped']]}.")
    for stage in result["stages"].values():
        yield from _stage(stage)
    if "reason" in result and not result["version"]:
        yield line(f"No worker was made: {result['reason']}.")
    spent = wording.spend(SpendSummary.model_validate(result))
    yield line(f"Spent {spent}, {result['minutes']:.1f} minutes.")
    if result.get("model") and (result.get("version") or result.get("editor")):
        setting = f"{_SETTING[result.get('role', 'editor')]}: {result['model']}"
        proven = result.get("promoted") or result.get("editor")
        lead = "To use it" if proven else "To use it unpromoted"
        yield line(f"{lead}, put in harness.yaml: ", (setting, "cyan"))
    yield from wording.next_steps(_steps(result, directory))


def _stage(stage: Result) -> Iterator[Text]:
    if "candidates" in stage:
        kept = sum(one["in_force"] for one in stage["candidates"])
        branch = f", on the branch {stage['branch']}" if stage["branch"] else ""
        yield line(
            f"Run {stage['run']} kept {kept} of {count(len(stage['candidates']), 'edit')}{branch}."
        )
        yield from sealed_test(TestSummary.model_validate(stage["test"])) if stage["test"] else ()
    elif "promoted" in stage:
        yield from _contest(stage)
    elif "method" in stage:
        made = f"made {stage['role']} {stage['version']}" if stage["version"] else "changed nothing"
        tied = ", since no group's rewards differed" * bool(stage["steps"] and not stage["version"])
        capped = ", where the cap stopped it" * (stage["stopped"] == "cap")
        yield line(
            f"{stage['method'].upper()} {made} in {count(stage['steps'], 'step')}{capped}{tied}."
        )


def _contest(contest: Result) -> Iterator[Text]:
    state = (
        ("Promoted", "bold green") if contest["promoted"] else ("Did not promote", "bold yellow")
    )
    detail = f" (p = {contest['p']:.2g})" if "p" in contest else ""
    detail += f", {wording.effect(Effect(**contest['effect']))}" if contest.get("effect") else ""
    yield line(state, f" {contest['role']} {contest['version']}: {contest['reason']}{detail}.")
    if "new" in contest:
        yield line(
            ("       well-formed   kept  points per 100 rollouts  Reflector (guessing)", "dim")
        )
        for side in ("old", "new"):
            one = contest[side]
            foresight = f"{share(one['reflector_accuracy'])} ({share(one['commonest_verdict'])})"
            shares = f"{share(one['well_formed']):>13}{share(one['kept']):>7}"
            yield line(f"  {side}{shares}{one['gain_per_rollout'] * 1e4:>25.1f}{foresight:>22}")


def _steps(result: Result, directory: Path) -> Iterator[tuple[str, str]]:
    def train(words: str) -> str:
        return command(f"train {words}", directory, "-C")

    if result["stopped"] != "done":
        higher = ", given a higher cap" * (result["stopped"] == "cap")
        yield train(f"{result['command']} --resume"), f"continue{higher}"
    if result["command"] == "sft" and result.get("version"):
        yield train("grpo"), "reward it for measured gains"
    if result["command"] in ("sft", "grpo") and result.get("version"):
        yield train("promote"), "compare it with the old editor"
    if result.get("promoted") or result.get("editor"):
        yield (
            train("rollback" + " --worker" * (result["command"] == "worker")),
            "undo the promotion",
        )


def versions(result: Result, directory: Path) -> Iterator[Text]:
    for role in ("editor", "worker"):
        for one in result[f"{role}s"]:
            contest = one["contest"]
            state = (
                "not compared"
                if not contest
                else "was promoted"
                if contest["promoted"]
                else "not promoted"
            )
            marked = ("promoted", "bold green") if one["current"] else (state, "dim")
            yield line(
                (f"{role} {one['name']}", "bold"),
                f"  {one['method']}  ",
                marked,
                f"  {one['model']}",
            )
    if not (result["editors"] or result["workers"]):
        yield line(f"Nothing is trained yet. Begin with `{command('train sft', directory, '-C')}`.")


def rolled_back(result: Result, directory: Path) -> Iterator[Text]:
    role, now = result["role"], result["current"]
    yield line(f"The promoted {role} is now {now}." if now else f"No {role} is promoted now.")
    if result["dangling"]:
        yield wording.warning(f"harness.yaml still names it; change {_SETTING[role]} there.")
