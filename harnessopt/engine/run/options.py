"""What the user asks of a run, by flags or arguments."""

from dataclasses import dataclass, field

from harnessopt.core.config import Caps, Config, Objective
from harnessopt.core.journal.run_events import Pruning, Started
from harnessopt.evaluate.executor import Placement

DEFAULT_ROUNDS = 8  # of `train`, and of `learn` with no suite
MOST_ROUNDS = 50  # without `--rounds`, a run ends sooner if its gains dry up


@dataclass(frozen=True)
class RunOptions:
    """None leaves a setting as the resumed run had it, or else at its default."""

    rounds: int | None = None
    caps: Caps = field(default_factory=Caps)
    concurrency: int | None = None
    seed: int | None = None
    resume: bool = False
    review: bool | None = None
    branch: str | None = None
    sandbox: str = "auto"
    prune: Pruning | None = "added"
    margin: float | None = None
    placement: Placement | None = None
    objective: Objective | None = None
    siblings: int | None = None
    guidance: str | None = None  # text, or the path of a file

    @property
    def most_rounds(self) -> int:
        """The rounds that a new run may take."""
        return MOST_ROUNDS if self.rounds is None else self.rounds


def with_flags(config: Config, flags: RunOptions | Started) -> Config:
    """The settings of harness.yaml, with those replaced that a flag has given."""
    search = config.search.model_copy(update={"siblings": flags.siblings or config.search.siblings})
    margin, objective = flags.margin or config.margin, flags.objective or config.objective
    return config.model_copy(update={"margin": margin, "objective": objective, "search": search})
