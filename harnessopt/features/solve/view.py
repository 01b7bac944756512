"""The result of `solve`, for people."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich.text import Text

from harnessopt.core.text import one_line
from harnessopt.engine.results import SpendSummary
from harnessopt.views import wording
from harnessopt.views.wording import command, line

Result = dict[str, Any]


def solve(result: Result, directory: Path) -> Iterator[Text]:
    for one in result.get("results", ()):
        said = one.get("error") or one_line(one["output"] or "(nothing)", 100)
        yield line((one["id"], "bold"), f": {said}", (f" ({_choice(one)})", "dim"))
    if "results" not in result and result["harness"]:
        yield line(result["output"])
        yield line()
        yield line((f"That is {_choice(result)}.", "bold"))
        if result["harness"]["changes"]:
            yield line((result["harness"]["changes"], "dim"))
        for verb, paths in (("Wrote", result["files"]), ("Deleted", result["deleted"])):
            yield from [line(f"{verb} {one_line(', '.join(paths), 300)}.")] * bool(paths)
        if result["lesson"]:
            yield line(
                "Kept a lesson: ", command(f"lessons show {result['lesson']}", directory, "-C")
            )
    if any(one["harness"] for one in result.get("results", [result])):
        yield line(f"The deliverable and the adopted harness are in {result['out']}")
    again = f"to go on, repeat it with --out {shlex.quote(result['out'])}"
    yield from wording.spent(
        SpendSummary.model_validate(result),
        result["stopped"],
        f"so the last task was not finished; {again}",
    )


def _choice(result: Result) -> str:
    if not result["harness"]:
        return "not attempted"
    edited = ", ".join(result["harness"]["components"])
    source = f"from a harness with edited {edited}" if edited else "from the unedited harness"
    return source + (", by the judge's choice" if result["judged"] else "")
