"""The result of `solve`, for people."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from rich.text import Text

from harnessopt.core.text import one_line
from harnessopt.features.solve.results import Solution, SolvedFile, SolvedTask
from harnessopt.views import wording
from harnessopt.views.wording import command, line


def solve(result: SolvedTask | SolvedFile, directory: Path) -> Iterator[Text]:
    if isinstance(result, SolvedFile):
        solutions = result.results
        for one in solutions:
            said = one.error or one_line(one.output or "(nothing)", 100)
            yield line((one.id, "bold"), f": {said}", (f" ({_source(one)})", "dim"))
    else:
        solutions = [result]
        yield from _solution(result, directory)
    if any(one.harness for one in solutions):
        yield line(f"The deliverable and the adopted harness are in {result.out}")
    again = f"to go on, repeat it with --out {shlex.quote(result.out)}"
    yield from wording.spent(result, result.stopped, f"so the last task was not finished; {again}")


def _solution(solution: Solution, directory: Path) -> Iterator[Text]:
    if not solution.harness:
        return
    yield line(solution.output or "")
    yield line()
    yield line((f"That is {_source(solution)}.", "bold"))
    if solution.harness.changes:
        yield line((solution.harness.changes, "dim"))
    for verb, paths in (("Wrote", solution.files), ("Deleted", solution.deleted)):
        if paths:
            yield line(f"{verb} {one_line(', '.join(paths), 300)}.")
    if solution.lesson:
        yield line("Kept a lesson: ", command(f"lessons show {solution.lesson}", directory, "-C"))


def _source(solution: Solution) -> str:
    if not solution.harness:
        return "not attempted"
    edited = ", ".join(solution.harness.components)
    source = f"from a harness with edited {edited}" if edited else "from the unedited harness"
    return source + (", by the judge's choice" if solution.judged else "")
