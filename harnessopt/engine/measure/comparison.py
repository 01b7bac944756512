"""What `compare` says beside its verdict: each task on both sides, and the files that differ."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from harnessopt.core.config import CONFIG_NAME
from harnessopt.core.journal.event import Stored
from harnessopt.core.journal.events import Played
from harnessopt.core.journal.rollouts import note_evaluated
from harnessopt.core.nouns import Rollout, Task
from harnessopt.core.secrets import redacted
from harnessopt.core.stats import TIE
from harnessopt.core.text import clip
from harnessopt.evaluate.evaluator import Arm, Evaluator, mean_score
from harnessopt.harness.repository import Repository

Json = dict[str, Any]
CAPPED = "the cap was reached first"
_CHARACTERS = 500


def settings_differ(repository: Repository, commits: Sequence[str]) -> bool:
    """Whether either side has other settings than the work tree's, with which both are run."""
    changed = ("diff", "--name-only", "--diff-filter=M")
    return any(repository.text(*changed, commit, "--", CONFIG_NAME) for commit in commits)


class Comparison:
    """Made before the rollouts, since those that fail cannot be recalled afterwards."""

    def __init__(self, evaluator: Evaluator, before: Arm, after: Arm) -> None:
        self._evaluator = evaluator
        self._arms = {"A": before, "B": after}
        self._traces: dict[str, list[int]] = {"A": [], "B": []}
        self._errors: dict[str, str] = {}  # by task
        evaluator.journal.listeners.append(self._note)

    def _note(self, stored: Stored) -> None:
        if isinstance(played := stored.event, Played) and played.error:
            self._errors[played.task] = played.error
            for side, arm in self._arms.items():
                self._traces[side] += [stored.id] * (arm.harness.hash == played.harness)

    def described(self, tasks: Sequence[Task], guards: Sequence[Task]) -> Json:
        rows = [self._row(task, task.split) for task in tasks]
        rows += [self._row(task, "regression") for task in guards]
        note_evaluated(self._evaluator.journal, self._evaluator.budget.run, self._traces)
        paired = [row for row in rows if row["change"] != "unscored"]
        costs = paired and {
            side: fmean(row[side]["cost"] for row in paired) for side in ("before", "after")
        }
        return {
            "stopped": "cap" if any(row["error"] == CAPPED for row in rows) else None,
            **{
                name: [r["id"] for r in rows if r["change"] == name] for name in ("fixed", "broken")
            },
            "rollout_cost": costs or None,
            "changed": self._changed(),
            "results": rows,
        }

    def _row(self, task: Task, split: str) -> Json:
        before, after = (self._side(side, task) for side in self._arms)
        change, error = "unscored", self._safe(self._errors.get(task.id, CAPPED))
        if before and after:
            gain, error = after["score"] - before["score"], ""
            change = "fixed" if gain > TIE else "broken" if gain < -TIE else "same"
        row = {"id": task.id, "split": split, "critical": task.critical, "change": change}
        row |= {"input": self._open(task, task.text), "before": before, "after": after}
        return row | {"error": error or None}

    def _side(self, side: str, task: Task) -> Json | None:
        """The mean of its trials, and the worst of them."""
        trials: list[Rollout] = self._evaluator.recall(self._arms[side], task)
        self._traces[side] += [one.id for one in trials]
        if not trials:
            return None
        worst = min(trials, key=lambda one: one.score or 0)
        return {
            "score": mean_score(trials),
            "cost": fmean(one.cost for one in trials),
            "trace": worst.id,
            "output": self._open(task, worst.output),
            "feedback": self._open(task, worst.feedback),
        }

    def _open(self, task: Task, text: str) -> str | None:
        """A sealed task's text stays out of what is posted for all to read."""
        return None if task.split == "test" else self._safe(text)

    def _safe(self, text: str) -> str:
        return clip(redacted(text), _CHARACTERS)

    def _changed(self) -> list[Json]:
        old, new = (arm.harness for arm in self._arms.values())
        changes = []
        for path in new.changed_from(old):
            was, now = old.files.get(path), new.files.get(path)
            changes.append(
                {
                    "path": path,
                    "component": new.layout.component_of(path),
                    "state": "changed" if was and now else "new" if now else "deleted",
                    "size_change": len(now.data if now else b"") - len(was.data if was else b""),
                }
            )
        return changes
