"""Standard output and error that never stop a command, whatever becomes of their reader."""

import errno
import io
import os
import sys
from typing import Any


class _Forgiving(io.FileIO):
    """Drops what is written once `head` has had enough, or the terminal has closed."""

    terminal = False  # remembered, since a closed one denies it

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            hung_up = error.errno == errno.EIO and self.terminal
            if not (hung_up or isinstance(error, ConnectionError)):
                raise
            return len(data)


def outlast_readers() -> None:
    """Make stdout and stderr ignore a reader that has gone, so that the command still finishes."""
    for number, name in ((1, "stdout"), (2, "stderr")):
        if (old := getattr(sys, name)) is None:  # closed, as by `>&-`; no file may take its number
            os.dup2(os.open(os.devnull, os.O_WRONLY), number)
        raw = _Forgiving(number, "w", closefd=False)
        raw.terminal = raw.isatty()
        # "replace", since a character that cannot be shown must not end a run either.
        encoding, buffer = old.encoding if old else "utf-8", io.BufferedWriter(raw)
        setattr(sys, name, io.TextIOWrapper(buffer, encoding, "replace", line_buffering=True))
