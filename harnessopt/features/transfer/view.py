"""The results of `transfer`, for people."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich.text import Text

from harnessopt.core.nouns import Effect
from harnessopt.engine.results import SpendSummary
from harnessopt.views import wording
from harnessopt.views.wording import command, count, line

Result = dict[str, Any]


def transfer(result: Result, directory: Path) -> Iterator[Text]:
    yield line(f"From the harness in {result['before'][:10]} to the one that you have now:")
    for one in result["results"]:
        measured = (
            "not measured"
            if one["gain"] is None
            else wording.effect(Effect(**{k: one[k] for k in Effect.__annotations__}))
        )
        yield line((one["model"], "bold"), f" on {one['suite']}: {measured}")
    if result["split"] != "test":
        yield line(
            "Edits were chosen on a suite's train and validation tasks, which flatters them."
        )
    yield from wording.spent(
        SpendSummary.model_validate(result),
        result["stopped"],
        "so some tasks were left; run it again to go on",
    )


def export(result: Result, directory: Path) -> Iterator[Text]:
    written = {one["to"] for one in result["carried"]}
    yield line(
        (f"Wrote {count(len(written), 'file')} for {result['runtime']}", "bold"),
        f" in {result['out']}",
    )
    if result["not_carried"]:
        yield line(("What does not carry over:", "bold yellow"))
    for one in result["not_carried"]:
        yield line(f"  {one['path']}: {one['reason']}")
    init = command(f"init --runtime {result['runtime']}", Path(result["out"]))
    yield line("It is unmeasured there. Next: ", (init, "cyan"))
