"""An environment's `options`, typed."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from harnessopt.core.config import CONFIG_NAME, SuiteConfig
from harnessopt.core.errors import InputError
from harnessopt.core.files import YamlFile, read_text
from harnessopt.core.limits import MEGABYTE
from harnessopt.core.settings import S, explain


def read_options(kind: type[S], suite: SuiteConfig, root: Path) -> S:
    """Validate a suite's environment options. An error names the line of `harness.yaml`."""
    assert suite.environment
    try:
        return kind.model_validate(suite.environment.options)
    except ValidationError as invalid:
        where, cause = explain(invalid)
    file = YamlFile(read_text(root / CONFIG_NAME, MEGABYTE), str(root / CONFIG_NAME))
    place = _place(file.data, suite)
    line = file.line([*place, "environment", "options", *where[:1]])
    raise InputError(f"{file.name}:{line}: environment.options: {cause}")


def _place(settings: Any, suite: SuiteConfig) -> list[str | int]:
    for key in ("suites", "regression_suites"):
        several = isinstance(listed := settings.get(key) or [], list)
        for number, given in enumerate(listed if several else [listed]):
            if SuiteConfig.model_validate(given).environment == suite.environment:
                return [key, number] if several else [key]
    return []
