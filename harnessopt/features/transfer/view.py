"""The results of `transfer`, for people."""

from collections.abc import Iterator
from pathlib import Path

from rich.text import Text

from harnessopt.features.transfer.export import ExportedHarness
from harnessopt.features.transfer.measure import TransferResult
from harnessopt.views import wording
from harnessopt.views.wording import command, count, line


def transfer(result: TransferResult, directory: Path) -> Iterator[Text]:
    yield line(f"From the harness in {result.before[:10]} to the one that you have now:")
    for row in result.results:
        measured = wording.effect(row.effect) if row.effect else "not measured"
        yield line((row.model, "bold"), f" on {row.suite}: {measured}")
    if result.split != "test":
        yield line(
            "Edits were chosen on a suite's train and validation tasks, which flatters them."
        )
    yield from wording.spent(
        result, result.stopped, "so some tasks were left; run it again to go on"
    )


def export(result: ExportedHarness, directory: Path) -> Iterator[Text]:
    written = count(len({one.to for one in result.carried}), "file")
    yield line((f"Wrote {written} for {result.runtime}", "bold"), f" in {result.out}")
    if result.not_carried:
        yield line(("What does not carry over:", "bold yellow"))
    for one in result.not_carried:
        yield line(f"  {one.path}: {one.reason}")
    init = command(f"init --runtime {result.runtime}", Path(result.out))
    yield line("It is unmeasured there. Next: ", (init, "cyan"))
