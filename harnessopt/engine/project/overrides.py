"""What replaces settings of `harness.yaml`: the Python API's arguments, and the column flags."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path

from harnessopt.core.config import Config, ScorerConfig, SuiteConfig
from harnessopt.envs.box import Confinement
from harnessopt.runtimes.base import Runtime
from harnessopt.suites.obstacles import Guarded
from harnessopt.suites.scorers import Scorer
from harnessopt.suites.suite import Suites

# A scorer that asks nothing of a task, and is replaced before it could run.
_STAND_IN = ScorerConfig(command="false")


@dataclass(frozen=True)
class ApiOverrides:
    """What a Python program gives in place of settings, and its way to stop the work."""

    runtime: Callable[[Confinement], Runtime] | None = None
    scorer: Scorer | ScorerConfig | None = None
    tasks: Path | None = None  # a suite in place of the listed ones
    plain_fields: bool = False  # whether its fields are `input` and `target`, whatever theirs are
    # Digests of the functions among these. A run is not resumed under other code, and no
    # rollout is reused under another state or version.
    code: str | None = None
    state: str | None = None
    version: str | None = None
    cancelled: threading.Event | None = None

    def applied_to(self, config: Config, suite_at: Callable[[Path], SuiteConfig]) -> Config:
        suites = [suite_at(self.tasks)] if self.tasks else config.suites
        if self.plain_fields:
            kept = suites[0].model_fields_set & {"path", "scorer", "environment"}
            suites = [SuiteConfig(**{name: getattr(suites[0], name) for name in kept})]
        if self.scorer:
            scorer = self.scorer if isinstance(self.scorer, ScorerConfig) else _STAND_IN
            suites = [suite.model_copy(update={"scorer": scorer}) for suite in suites]
        changes: dict[str, object] = {"suites": suites} if self.tasks or self.scorer else {}
        if self.runtime:  # no sandbox surrounds it, so no proposer may write code for it
            changes["frozen"] = list(dict.fromkeys([*config.frozen, "scripts", "plugins"]))
        return config.model_copy(update=changes)

    def scoring(self, suites: Suites) -> Suites:
        """The suites with the caller's scorer. Regression suites keep their own."""
        if not (scorer := self.scorer) or isinstance(scorer, ScorerConfig):
            return suites
        guarded = Guarded(scorer)
        each = [one if one.regression else replace(one, scorer=guarded) for one in suites.each]
        return replace(suites, each=each)


# Every `Project` that is opened in the context takes it, so operations need not pass it on.
OVERRIDES: ContextVar[ApiOverrides | None] = ContextVar("overrides", default=None)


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
    """Apply `--input-column` and `--target-column` to any `Project` that is opened inside.

    Yields the `suites` to give that project: None where they are applied here too.
    """
    if not (names := column_settings(input_column, target_column)):
        yield suites
        return
    token = OVERRIDES.set(_Columns(paths=tuple(suites or ()), names=names))
    try:
        yield None
    finally:
        OVERRIDES.reset(token)
