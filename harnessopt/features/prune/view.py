"""The results of `ablate` and `prune`, for people."""

from collections.abc import Iterator
from pathlib import Path

from rich.text import Text

from harnessopt.core.text import one_line
from harnessopt.features.prune.ablation import AblateResult
from harnessopt.features.prune.removal import PruneResult
from harnessopt.views import wording
from harnessopt.views.run import earlier_tests
from harnessopt.views.wording import command, count, line

_COLOURS = {"helps": "green", "hurts": "red", "needed": "green"}
_LISTED = 40


def ablate(result: AblateResult, directory: Path) -> Iterator[Text]:
    if result.score is not None:
        yield line((f"Score {result.score:.1%}", "bold"), f" on {count(result.tasks, 'task')}.")
        yield line("Each line goes from without the file to with it.")
    for one in result.files:
        verdict = (one.verdict, f"bold {_COLOURS.get(one.verdict, 'yellow')}")
        measured = wording.effect(one.score) if one.score else one.reason
        yield line((one.path, "bold"), f" ({one.bytes:,} bytes) ", verdict, f": {measured}")
        if (cost := one.cost) and (cost.before or cost.after):
            before, after, low, high = (
                n * 1000 for n in (cost.before, cost.after, cost.low, cost.high)
            )
            change = f"95% interval of the change {low:+.3f} to {high:+.3f}"
            yield line((f"  1,000 rollouts cost ${before:.3f} -> ${after:.3f} ({change})", "dim"))
    for skill in result.skills:
        how = f"loaded in {skill.loaded:,} of {count(skill.rollouts, 'rollout')}"
        yield line(
            ("Skill ", "bold"), f"{skill.path}: {'always in the prompt' if skill.always else how}"
        )
    left = f"with {len(result.unmeasured)} left; run it again to go on"
    yield from wording.spent(result, result.stopped, left)


def prune(result: PruneResult, directory: Path) -> Iterator[Text]:
    pieces = result.not_removed or result.removed
    yield line()
    yield from earlier_tests(result)
    yield line((f"Removed {count(len(result.removed), 'piece')}.", "bold"))
    if result.not_removed:
        reason = result.candidates[-1].reason
        yield line(f"{len(pieces)} seemed needless on train: {reason}.")
    for one in pieces[:_LISTED]:
        place = f"{one.path}:{one.line}" if one.line else one.path
        yield line(f"  {place} ", (f"({one.reason}) ", "dim"), one_line(one.text, 70))
    if len(pieces) > _LISTED:
        yield line(f"  and {len(pieces) - _LISTED:,} more")
    for pairs, verb in ((result.repeats, "repeat"), (result.contradictions, "contradict")):
        for first, second in pairs[:10] if not result.not_removed else ():
            yield line(f"Still there: {first} seems to {verb} {second}")
    for name, size in result.sizes.items():
        over = (" (past its size limit)", "yellow") if size.after > size.limit else ""
        yield line(f"{name}: {size.before:,} -> {size.after:,} bytes of {size.limit:,}", over)
    yield from wording.spent(
        result,
        result.stopped,
        f"and `{command('run --resume', directory)}` goes on with a higher one",
    )
    if result.stopped == "interrupted":
        yield line("Interrupted. To go on: ", (command("run --resume", directory), "cyan"))
    elif result.removed and not result.offer:
        yield line(
            "These tasks do not need them, though other work may. Read ",
            (command("diff", directory, "-C"), "cyan"),
            "; undo with ",
            (command("revert", directory, "-C"), "cyan"),
            ".",
        )
    elif result.offer:
        yield line(
            "To remove them: " if result.stopped == "review" else "To remove them all the same: ",
            (command(f"approve {result.offer}", directory, "-C"), "cyan"),
        )
