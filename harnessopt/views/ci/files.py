"""Writing `--markdown` and `--junit`, whether the comparison succeeds or fails."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from harnessopt.core.errors import HarnessoptError
from harnessopt.core.result import CommandResult
from harnessopt.engine.history.destination import check_outputs, writing
from harnessopt.engine.measure.compare import CompareResult
from harnessopt.views.ci import junit, pull_request
from harnessopt.views.report.masking import shareable


class _File(NamedTuple):
    path: Path
    render: Callable[[CommandResult], str]
    sign: str  # by which a file that we wrote earlier is known

    def write(self, result: CommandResult) -> None:
        masked = result.model_validate(shareable(result.as_json()))
        with writing(self.path) as file:
            file.write(self.render(masked))

    def is_ours(self) -> bool:
        return self.path.is_file() and self.sign.encode() in self.path.read_bytes()


def compare_and_write(
    compare: Callable[[], CompareResult], directory: Path, markdown: Path | None, xml: Path | None
) -> CompareResult:
    """Run the comparison and write its files.

    A failure is written too, or CI would post the last verdict as this one.
    """
    files = [_File(markdown, pull_request.comment, pull_request.MARKER)] if markdown else []
    files += [_File(xml, junit.report, junit.MARKER)] if xml else []
    try:
        if files:
            check_outputs(directory, [file.path for file in files])
    except HarnessoptError as error:
        for file in files:  # the paths are unchecked, so nobody else's file is touched
            with suppress(OSError):
                if file.is_ours():
                    file.write(CommandResult(error=str(error)))
        raise
    try:
        result = compare()
    except (Exception, KeyboardInterrupt) as error:
        for file in files:
            file.write(CommandResult(error=str(error) or "interrupted"))
        raise
    for file in files:
        file.write(result)
    result.markdown, result.junit = (str(path) if path else None for path in (markdown, xml))
    return result
