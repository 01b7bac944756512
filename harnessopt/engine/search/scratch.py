"""A search of the one loop that leaves the user's branch and runs alone.

Its commits and verdicts go to a scratch repository. Its rollouts and its spend go to the real
journal, so to repeat it after an interruption costs nothing.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import get_args

from harnessopt.core.config import Config, Hold
from harnessopt.core.errors import HarnessoptError
from harnessopt.core.files import scratch_folder
from harnessopt.core.journal.runs import Run
from harnessopt.core.journal.store import Journal
from harnessopt.engine.search.context import Context
from harnessopt.evaluate.evaluator import Evaluator
from harnessopt.harness.branch import Branch
from harnessopt.harness.git import run_git
from harnessopt.harness.repository import Repository
from harnessopt.harness.snapshot import Harness

_REF = "refs/heads/apart"


@contextmanager
def apart(
    evaluator: Evaluator, config: Config, harness: Harness, name: str, seed: int
) -> Iterator[Context]:
    """Its suites must have no test split: the search would set a share of the cap aside for it."""
    assert not evaluator.suites.split("test")
    # Nobody could approve an edit here, and none reaches the user's harness.
    # Private rows still stay out, since what it finds may be kept under the run's refs.
    kinds = [kind for kind in get_args(Hold) if kind != "private_data"]
    config = config.model_copy(update={"auto_approve": kinds + config.auto_approve})
    with scratch_folder() as folder:
        status, _, error = run_git(folder, "init", "-q")
        if status:
            raise HarnessoptError(f"git init failed: {error.strip()}")
        repository = Repository(folder, harness.layout)
        repository.git("config", "commit.gpgSign", "false")
        start = repository.commit(None, repository.store(harness, ""), "Start\n")
        repository.git("update-ref", _REF, start)
        run = Run(name, {"seed": seed, "review": False, "checked_out": False}, start, start, start)
        with closing(Journal(folder / ".git" / "journal.db")) as journal:
            journal.listeners.append(run.apply)
            context = Context(run, config, evaluator, Branch(repository, journal, _REF))
            context.journal = journal
            yield context
