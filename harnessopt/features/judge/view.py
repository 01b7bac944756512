"""The results of `judge`, for people."""

from collections.abc import Iterator
from pathlib import Path

from rich.text import Text

from harnessopt.core.text import one_line
from harnessopt.features.judge.agreement import AgreementResult
from harnessopt.features.judge.rubric_harness import RubricHarness
from harnessopt.views import wording
from harnessopt.views.wording import command, count, line, warning

_LISTED = 40


def agreement(result: AgreementResult, directory: Path) -> Iterator[Text]:
    for one in result.disagreements[:_LISTED]:
        given = "gave no grade" if one.score is None else f"gave {one.score:g}"
        said = f"you said {one.label}, and the judge {given}: {one_line(one.output, 80)!r}"
        yield line((f"line {one.line} ", "red"), said)
        for who, why in (("you", one.why), ("judge", one.feedback)):
            if why:
                yield line((f"  {who}: {one_line(why, 160)}", "dim"))
    if (more := len(result.disagreements) - _LISTED) > 0:
        yield line(f"and {more:,} more, which --json lists")
    if result.interval and result.constant:
        low, high = result.interval
        yield line(
            (f"Agreement {result.agreement:.1%}", "bold"),
            f" (95% interval {low:.1%} to {high:.1%}) on {result.compared:,} of "
            f"{count(result.labels, 'label')}. The judge passed {result.wrongly_passed:,} that you "
            f"failed, and failed {result.wrongly_failed:,} that you passed.",
        )
        if low <= result.constant:
            yield warning(f"one grade for every output would agree on {result.constant:.1%}")
    yield from wording.spent(result, result.stopped, "so not every label was compared")


def written(result: RubricHarness, directory: Path) -> Iterator[Text]:
    yield line(f"Wrote a harness of {count(result.tasks, 'task')} in {result.directory}.")
    yield line("To improve the rubric: ", (command("run", Path(result.directory)), "cyan"))
    yield line(f"Then give the suite's `judge` the path of {result.rubric}.")
