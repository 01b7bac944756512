"""The ready rubrics, and what the setting `judge` names."""

import re
from pathlib import Path

from harnessopt.core.errors import InputError
from harnessopt.core.files import read_text

RUBRICS = {
    "faithfulness": (
        "Check each claim of the output against the context or, if there is none, against the "
        "material in the input. Score 1 if that supports every claim, and 0 if the output "
        "contradicts it or adds a fact that it lacks, even a true one. Saying that the material "
        "does not hold the answer is faithful if it does not."
    ),
    "correctness": (
        "Score 1 if the answer that the output commits to agrees with the reference on every point "
        "that matters, however it is worded. Score 0 if it contradicts the reference, leaves out "
        "such a point, or hedges between answers. Length and style do not count."
    ),
    "relevance": (
        "Score 1 if the output addresses all that the input asks, and 0 if it evades the question, "
        "answers another, or is mostly about something else. Whether it is true does not count."
    ),
    "instructions": (
        "Score 1 if the output obeys every explicit instruction in the input, such as those on "
        "format, length, language and what to leave out. Score 0 if it breaks any."
    ),
}
_FILE_NAME = re.compile(r"\S+\.(md|txt)", re.IGNORECASE)
_MOST_BYTES = 64_000


def rubric_file(given: str | None, root: Path) -> Path | None:
    """The file that `judge` names, or None if it is the rubric itself or a ready one's name."""
    return (root / given).resolve() if given and _FILE_NAME.fullmatch(given) else None


def read_rubric(given: str, root: Path) -> str:
    if not (path := rubric_file(given, root)):
        return RUBRICS.get(given, given)
    if not path.is_file():
        raise InputError(f"judge: there is no file {path}")
    if not (rubric := read_text(path, _MOST_BYTES).strip()):
        raise InputError(f"{path}:1: the rubric is empty")
    return rubric
