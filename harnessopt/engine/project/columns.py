"""`--input-column` and `--target-column`, laid over the suites that a command opens."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from harnessopt.core.config import Config, SuiteConfig
from harnessopt.engine.project.overrides import SUPPLIED, ApiOverrides


def column_settings(input_column: str | None, target_column: str | None) -> dict[str, str]:
    named = {"input": input_column, "target": target_column}
    return {role: name for role, name in named.items() if name}


@dataclass(frozen=True)
class _Columns(ApiOverrides):
    paths: tuple[Path, ...] = ()
    names: dict[str, str] = field(default_factory=dict)

    def applied_to(self, config: Config, suite_at: Callable[[Path], SuiteConfig]) -> Config:
        suites = [*map(suite_at, self.paths)] or config.suites
        named = [suite.model_copy(update=self.names) for suite in suites]
        regression = [] if self.paths else config.regression_suites
        return config.model_copy(update={"suites": named, "regression_suites": regression})


@contextmanager
def named_columns(
    suites: list[Path] | None, input_column: str | None, target_column: str | None
) -> Iterator[list[Path] | None]:
    """Yields what is left of `suites` to give a `Project` that is opened inside."""
    if not (names := column_settings(input_column, target_column)):
        yield suites
        return
    token = SUPPLIED.set(_Columns(paths=tuple(suites or ()), names=names))
    try:
        yield None
    finally:
        SUPPLIED.reset(token)
