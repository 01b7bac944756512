"""The result of `compare`: in the terminal, and in the files that CI takes."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rich.text import Text

from harnessopt.core.errors import HarnessoptError
from harnessopt.core.text import one_line
from harnessopt.engine.history.destination import check_outputs, writing
from harnessopt.views import junit, pull_request, wording
from harnessopt.views import results as views
from harnessopt.views.report.masking import shareable
from harnessopt.views.wording import count, line

Result = dict[str, Any]
_WRITERS = {"markdown": pull_request.comment, "junit": junit.report}
_SIGNS = {"markdown": pull_request.MARKER, "junit": f'<testsuites name="{junit.NAME}"'}


def comparison(result: Result, directory: Path) -> Iterator[Text]:
    yield from views.comparison(result, directory)
    for change, colour in (("broken", "red"), ("fixed", "green")):
        if named := result[change]:
            listed = one_line(", ".join(named[:5]), 200) + ", ..." * (len(named) > 5)
            yield line((f"{count(len(named), 'task')} {change}", colour), f": {listed}")
    if result["stopped"]:
        yield wording.warning("the cap was reached, so some tasks were not compared")
    if result["settings_differ"]:
        yield wording.warning(pull_request.SAME_SETTINGS)
    if written := [result[name] for name in _WRITERS if name in result]:
        yield line(f"Wrote {' and '.join(written)}.")


class Files:
    def __init__(self, directory: Path, markdown: Path | None, xml: Path | None) -> None:
        self._directory = directory
        self._paths = {name: p for name, p in zip(_WRITERS, (markdown, xml), strict=True) if p}

    @contextmanager
    def kept_current(self) -> Iterator[None]:
        """A failure is written too, or CI would post the last verdict as this one."""
        try:
            if self._paths:
                check_outputs(self._directory, list(self._paths.values()))
        except HarnessoptError as error:
            self._replace_our_own(str(error))
            raise
        try:
            yield
        except (Exception, KeyboardInterrupt) as error:
            self.write({"error": str(error) or "interrupted"})
            raise

    def _replace_our_own(self, error: str) -> None:
        """The paths are unchecked, so only a file that an earlier comparison wrote is touched."""
        for name, path in self._paths.items():
            with suppress(OSError):
                if path.is_file() and _SIGNS[name].encode() in path.read_bytes():
                    with writing(path) as file:
                        file.write(_WRITERS[name](shareable({"error": error})))

    def write(self, result: Result) -> Result:
        for name, path in self._paths.items():
            with writing(path) as file:
                file.write(_WRITERS[name](shareable(result)))
        return {name: str(path) for name, path in self._paths.items()}
