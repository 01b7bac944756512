"""A harness directory to learn from, and the decisions that its history holds."""

from dataclasses import dataclass
from functools import cached_property

from harnessopt.core.config import Config
from harnessopt.core.journal.run_events import Started
from harnessopt.core.journal.runs import Run
from harnessopt.core.nouns import Message
from harnessopt.engine.search.context import Context
from harnessopt.evaluate.evaluator import Evaluator
from harnessopt.harness.branch import Branch
from harnessopt.harness.repository import Repository
from harnessopt.harness.snapshot import Harness


@dataclass
class HistorySource:
    name: str  # its path from the harness that is trained for
    config: Config
    harness: Harness  # as it is now
    repository: Repository
    evaluator: Evaluator

    def context(self, run: Run) -> Context:
        branch = Branch(self.repository, self.evaluator.journal, run.settings.ref)
        config = self.config.model_copy(update={"objective": "quality"})
        return Context(run, config, self.evaluator, branch)

    @cached_property
    def fresh(self) -> Context:
        """The context of a new run with the default seed, whose rollouts may be cached."""
        return self.context(Run("training", Started(baseline="")))


@dataclass(frozen=True)
class RatedAnswer:
    text: str
    reward: float
    events: list[int]  # in the source's journal
    written_by: str  # the model, a proposer whose edit was put in its words, or hindsight
    good: bool = False  # whether it may be imitated


@dataclass(frozen=True)
class Decision:
    """One prompt of one role, with every answer to it whose worth is known."""

    role: str
    source: str
    run: str
    messages: list[Message]
    events: list[int]  # of the rollouts that the prompt shows
    answers: list[RatedAnswer]
