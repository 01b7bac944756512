"""Reading `harness.yaml`: the engine's settings, features' sections, and the `guidance` file."""

import os
import re
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import create_model

from harnessopt.core.config import CONFIG_NAME, Config
from harnessopt.core.errors import InputError
from harnessopt.core.files import read_text
from harnessopt.core.limits import MEGABYTE
from harnessopt.core.metrics import WITH_CHECKS
from harnessopt.core.nouns import COMPONENTS
from harnessopt.core.settings import parse_settings
from harnessopt.engine.feature import features

_MOST_GUIDANCE_BYTES = 64_000
_FILE_NAME = re.compile(r"\S+\.(md|txt|rst)", re.IGNORECASE)


@cache
def whole_file() -> type[Config]:
    """The model of all that the file may hold."""
    sections: dict[str, Any] = {
        key: (kind, kind()) for one in features() for key, kind in one.sections().items()
    }
    return create_model("Config", __base__=Config, **sections)


def parse_config(text: str, name: str) -> Config:
    parsed = parse_settings(whole_file(), text, name)
    # As a plain `Config`, since a class that is made at run time cannot be sent to a Ray worker.
    return Config.model_construct(parsed.model_fields_set, **dict(parsed))


def load_config(root: Path) -> Config:
    """The harness's settings; the defaults where it has no `harness.yaml`."""
    path = root / CONFIG_NAME
    if path.exists():
        config = parse_config(read_text(path, MEGABYTE), str(path))
        for suite in (*config.suites, *config.regression_suites):
            if root.resolve().is_relative_to(os.path.realpath(root / suite.path)):
                raise InputError(  # all of it would be hidden from the agent
                    f"{path}: the suite '{suite.path}' holds the harness; name the suite's file"
                )
        return config
    for other in root.glob("[hH]*"):  # Notepad adds .txt
        if other.name.lower().removesuffix(".txt") in (CONFIG_NAME, "harness.yml"):
            raise InputError(f"{other}: rename it to {CONFIG_NAME}")
    return Config()


def with_implied_settings(config: Config) -> Config:
    """The settings, with the defaults that their suites call for."""
    implied: dict[str, Any] = {}
    if any(suite.checks for suite in config.suites):
        implied["objective"] = WITH_CHECKS
    if {suite.scorer.kind for suite in config.suites} == {"skills"}:  # nothing measures the rest
        implied["frozen"] = [name for name in COMPONENTS if name != "skills"]
    unset = {key: value for key, value in implied.items() if key not in config.model_fields_set}
    return config.model_copy(update=unset)


def guidance_file(given: str | None, folder: Path) -> Path | None:
    """The file that `guidance` names, or None if it is the text itself."""
    named = given and (_FILE_NAME.fullmatch(given) or os.path.isfile(folder / given))
    return folder / given if given and named else None


def read_guidance(given: str | None, folder: Path) -> str:
    """What the user wants and forbids, which every proposer is told."""
    if not (path := guidance_file(given, folder)):
        return given or ""
    if not path.is_file():
        raise InputError(f"guidance: there is no file {path}")
    return read_text(path, _MOST_GUIDANCE_BYTES).strip()
