"""`guidance`: what the user wants and forbids, which every proposer is told."""

import os
import re
from pathlib import Path

from harnessopt.core.errors import InputError
from harnessopt.core.files import read_text

_MOST_BYTES = 64_000
_FILE_NAME = re.compile(r"\S+\.(md|txt|rst)", re.IGNORECASE)


def guidance_file(given: str | None, folder: Path) -> Path | None:
    """The file that it names, unless it is the text itself."""
    named = given and (_FILE_NAME.fullmatch(given) or os.path.isfile(folder / given))
    return folder / given if given and named else None


def read_guidance(given: str | None, folder: Path) -> str:
    if not (path := guidance_file(given, folder)):
        return given or ""
    if not path.is_file():
        raise InputError(f"guidance: there is no file {path}")
    return read_text(path, _MOST_BYTES).strip()
