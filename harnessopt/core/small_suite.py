"""The section of `harness.yaml` for suites of a few dozen tasks."""

import os
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from harnessopt.core.limits import MEGABYTE
from harnessopt.core.settings import Positive, Settings


class SmallSuiteConfig(Settings):
    """How a small suite's rows are shared between teaching and judging, and its drafts."""

    folds: Annotated[int, Field(ge=2, le=10)] | None = None  # cross-fitting: they teach in turn
    train_rows: Positive | None = None  # so many train rows teach, and the others judge
    drafts: str = "drafts.jsonl"

    @field_validator("drafts")
    @classmethod
    def _a_file_or_off(cls, given: str) -> str:
        if "\0" in given or not (given == "off" or given.endswith(".jsonl")):
            raise ValueError("give a file whose name ends in .jsonl, or off")
        return given

    @model_validator(mode="after")
    def _one_division(self) -> Self:
        if self.folds and self.train_rows:
            raise ValueError("give folds or train_rows, since each decides which rows teach")
        return self

    @property
    def moves_rows(self) -> bool:
        return bool(self.folds or self.train_rows)

    def drafts_in(self, root: Path) -> Path | None:
        """The file of drafted tasks, if there is one.

        A file that the settings do not name, and that holds no draft, is the user's own.
        """
        if self.drafts == "off" or not os.access(path := root / self.drafts, os.R_OK):
            return None
        if "drafts" in self.model_fields_set:
            return path
        start = b""
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(MEGABYTE).replace(b"\0", b"")  # whatever its encoding
        return path if b"source_fingerprint" in start else None
