"""Following what a coding agent prints, while it runs."""

import contextlib
import json
import shlex
from collections.abc import Iterator
from pathlib import Path

from harnessopt.core.errors import AgentFailed
from harnessopt.core.limits import MEGABYTE
from harnessopt.runtimes.clis.base import AgentReport, Cli

MAX_BYTES = 64 * MEGABYTE  # it repeats every tool's output, so the sandbox's limit is too low
_LOG_CHARACTERS = 2000


class _Growing:
    """A file that is opened before the agent starts, and so cannot be swapped for a link."""

    def __init__(self, path: Path, stack: contextlib.ExitStack) -> None:
        self.path, self._file = path, stack.enter_context(path.open("x+b", buffering=0))
        self._unfinished = b""

    def lines(self, last: bool) -> Iterator[str]:
        while chunk := self._file.read(MEGABYTE):
            if self._file.tell() > MAX_BYTES:
                raise AgentFailed("it passed its limit on output")
            *whole, self._unfinished = (self._unfinished + chunk).split(b"\n")
            yield from (line.decode("utf-8", "replace") for line in whole)
        if last and self._unfinished:
            yield self._unfinished.decode("utf-8", "replace")


class OutputReader(contextlib.ExitStack):
    """Reads a coding agent's output as it grows, and tells `report` of each event."""

    def __init__(self, cli: Cli, folder: Path, report: AgentReport) -> None:
        super().__init__()
        self._cli, self.report = cli, report
        self._output, self._errors = (_Growing(folder / name, self) for name in ("out", "err"))
        self.log = ""  # the end of all that was not an event

    @property
    def redirection(self) -> str:
        return f">>{shlex.quote(str(self._output.path))} 2>>{shlex.quote(str(self._errors.path))}"

    def catch_up(self, *, last: bool = False) -> None:
        for line in self._errors.lines(last):
            self._log(line)
        for line in self._output.lines(last):
            try:
                record = json.loads(line)
            except (ValueError, RecursionError):
                self._log(line)
            else:
                self._follow(record)
                if isinstance(record, dict) and "error" in str(record.get("type")):
                    self._log(line)

    def _log(self, line: str) -> None:
        self.log = f"{self.log}\n{line}"[-_LOG_CHARACTERS:]
        self._follow({"log": line[:_LOG_CHARACTERS]})

    def _follow(self, record: object) -> None:
        if isinstance(record, dict):  # its versions differ, so an odd line is passed over
            with contextlib.suppress(LookupError, TypeError, AttributeError):
                self._cli.follow(record, self.report)
