"""The progress and results of `train`, for people."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rich.text import Text

from harnessopt.core.journal.event import Event
from harnessopt.engine.feature import Status
from harnessopt.features.train.events import (
    Contest,
    EditorSearched,
    Fitted,
    Promotion,
    SearchOutcome,
    StageBegun,
    StageOutcome,
    Stepped,
)
from harnessopt.features.train.results import (
    ExportedDatasets,
    LoopOutcome,
    NoWorker,
    PromotionUndone,
    TrainResult,
    VersionList,
)
from harnessopt.features.train.versions import Role
from harnessopt.views import wording
from harnessopt.views.run import sealed_test
from harnessopt.views.wording import command, count, line, share

_STAGES = {
    "search": "searching",
    "sft": "learning by imitation (SFT)",
    "grpo": "learning from rewards (GRPO)",
    "promote": "comparing with the old model",
}
_STOPPED = {"done": "is done", "cap": "reached the cap", "interrupted": "was interrupted"}
_SETTING = {"editor": "proposer_model", "worker": "model"}
_LINES = 20  # of progress, in an SFT of any length


def progress(event: Event) -> Iterator[Text | Status]:
    match event:
        case StageBegun():
            doing = _STAGES[event.stage.partition("-")[0]]
            yield Status(doing=doing, caps=dict(event.caps), spent=dict(event.spent))
            yield line((doing[0].upper() + doing[1:], "bold"))
        case EditorSearched():
            where = f"{event.editor} editor, {event.suite}, search {event.search} of {event.of}"
            gained = f"{event.gain * 100:+.0f} points in {count(event.rollouts, 'rollout')}"
            yield line(f"  {where}: {gained}")
        case Stepped():
            yield from _stepped(event)


def _stepped(event: Stepped) -> Iterator[Text]:
    step, of = event.step, event.of
    if event.device:
        several = f"{event.processes} processes, " * (event.processes != 1)
        resumed = f", from the checkpoint at step {step}" * bool(step)
        yield line(f"  {count(of, 'step')}, {several}on the {event.device}{resumed}")
    elif event.rewards is not None:
        rewards = " ".join("none" if one is None else f"{one:+.2f}" for one in event.rewards)
        yield line(f"  step {step} of {of}, {event.role}: rewards {rewards}")
    elif step % -(-of // _LINES) == 0 or step in (1, of):
        yield line(f"  step {step} of {of}: loss {event.loss:.3f}")


def exported(result: ExportedDatasets, directory: Path) -> Iterator[Text]:
    yield line(f"Wrote to {result.out}:")
    for name, rows in result.rows.items():
        yield line(f"  {name + '.jsonl':<28}{count(rows, 'row')}")
    for why, edits in result.left_out.items():
        yield line((f"Left out {edits}: {why}.", "dim"))
    yield from map(line, result.notes)
    yield from wording.next_steps([(command("train sft", directory, "-C"), "train an editor here")])


def trained(result: TrainResult, directory: Path) -> Iterator[Text]:
    yield line()
    yield line((f"Training {result.training}", "bold"), f" {_STOPPED[result.stopped]}.")
    for stage in result.stages.values():
        yield from _stage(stage)
    if isinstance(result.outcome, NoWorker):
        yield line(f"No worker was made: {result.outcome.reason}.")
    yield line(f"Spent {wording.spend(result)}, {result.minutes:.1f} minutes.")
    if made := _new_model(result.outcome):
        lead = "To use it" if made.promoted else "To use it unpromoted"
        setting = f"{_SETTING[made.role]}: {made.model}"
        yield line(f"{lead}, put in harness.yaml: ", (setting, "cyan"))
    yield from wording.next_steps(_steps(result, made, directory))


class _NewModel(NamedTuple):
    role: Role
    model: str
    promoted: bool


def _new_model(outcome: StageOutcome | None) -> _NewModel | None:
    """The model that a training leaves for the user to use."""
    match outcome:
        case Fitted() if outcome.version:
            return _NewModel(outcome.role, outcome.model, False)
        case Promotion():
            return _NewModel(outcome.role, outcome.model, outcome.promoted)
        case LoopOutcome() if outcome.model:
            return _NewModel("editor", outcome.model, True)
    return None


def _stage(stage: StageOutcome) -> Iterator[Text]:
    match stage:
        case SearchOutcome():
            kept, tried = sum(one.in_force for one in stage.candidates), len(stage.candidates)
            branch = f", on the branch {stage.branch}" if stage.branch else ""
            yield line(f"Run {stage.run} kept {kept} of {count(tried, 'edit')}{branch}.")
            yield from sealed_test(stage.test) if stage.test else ()
        case Promotion():
            yield from _contest(stage)
        case Fitted():
            made = f"made {stage.role} {stage.version}" if stage.version else "changed nothing"
            tied = ", since no group's rewards differed" * bool(stage.steps and not stage.version)
            capped = ", where the cap stopped it" * stage.capped
            steps = count(stage.steps, "step")
            yield line(f"{stage.method.upper()} {made} in {steps}{capped}{tied}.")


def _contest(contest: Contest) -> Iterator[Text]:
    state = ("Promoted", "bold green") if contest.promoted else ("Did not promote", "bold yellow")
    detail = "" if contest.p is None else f" (p = {contest.p:.2g})"
    detail += f", {wording.effect(contest.effect)}" if contest.effect else ""
    yield line(state, f" {contest.role} {contest.version}: {contest.reason}{detail}.")
    if contest.old and contest.new:
        heads = "       well-formed   kept  points per 100 rollouts  Reflector (guessing)"
        yield line((heads, "dim"))
        for side, one in (("old", contest.old), ("new", contest.new)):
            foresight = f"{share(one.reflector_accuracy)} ({share(one.commonest_verdict)})"
            shares = f"{share(one.well_formed):>13}{share(one.kept):>7}"
            yield line(f"  {side}{shares}{one.gain_per_rollout * 1e4:>25.1f}{foresight:>22}")


def _steps(
    result: TrainResult, made: _NewModel | None, directory: Path
) -> Iterator[tuple[str, str]]:
    def train(words: str) -> str:
        return command(f"train {words}", directory, "-C")

    if result.stopped != "done":
        higher = ", given a higher cap" * (result.stopped == "cap")
        yield train(f"{result.command} --resume"), f"continue{higher}"
    if made and result.command == "sft":
        yield train("grpo"), "reward it for measured gains"
    if made and result.command in ("sft", "grpo"):
        yield train("promote"), "compare it with the old editor"
    if made and made.promoted:
        yield train("rollback" + " --worker" * (result.command == "worker")), "undo the promotion"


def versions(result: VersionList, directory: Path) -> Iterator[Text]:
    for one in (*result.editors, *result.workers):
        state = "not compared"
        if one.contest:
            state = "was promoted" if one.contest.promoted else "not promoted"
        marked = ("promoted", "bold green") if one.current else (state, "dim")
        name = (f"{one.role} {one.name}", "bold")
        yield line(name, f"  {one.method}  ", marked, f"  {one.model}")
    if not (result.editors or result.workers):
        yield line(f"Nothing is trained yet. Begin with `{command('train sft', directory, '-C')}`.")


def rolled_back(result: PromotionUndone, directory: Path) -> Iterator[Text]:
    role, now = result.role, result.current
    yield line(f"The promoted {role} is now {now}." if now else f"No {role} is promoted now.")
    if result.dangling:
        yield wording.warning(f"harness.yaml still names it; change {_SETTING[role]} there.")
