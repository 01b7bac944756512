"""From a base model to a new version: the steps that the editor and the worker share."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harnessopt.core.errors import InputError
from harnessopt.core.nouns import Briefing, Task
from harnessopt.engine.search.division import rows_of
from harnessopt.features.train.datasets import Guarded, Row
from harnessopt.features.train.link import Coach
from harnessopt.features.train.steps.job import Job, Result
from harnessopt.features.train.versions import Card, ModelVersions, card_in
from harnessopt.models.convert import Check, source_of, why_not_runnable


def weights_of(model: str, root: Path, check: Check | None = None) -> Path:
    """Its own folder, which a later promotion cannot move."""
    name = os.path.expanduser(model.removeprefix("local/"))
    folder = source_of(str(root / name) if os.path.isdir(root / name) else name, check).resolve()
    if not (folder / "config.json").is_file() or not any(folder.glob("model*.safetensors")):
        raise InputError(f"{model}: a model needs config.json and safetensors weights")
    return folder


def require_runnable(model: str, root: Path) -> None:
    def check(name: str, folder: Path) -> None:
        if reason := why_not_runnable(folder):
            raise InputError(
                f"{model} is not a plain Llama chat model ({reason}), so `local/` could not run it "
                "to measure it. `train sft` and `train grpo` can train it, for you to serve."
            )

    weights_of(model, root, check)


@dataclass
class Fitting:
    job: Job
    shelf: ModelVersions
    base: str
    tasks: Sequence[Task]  # all that it may learn from
    briefing: Briefing | None  # None keeps the base's

    def sft(self, stage: str, rows: Sequence[Row]) -> Result:
        taught = [{key: row[key] for key in ("prompt", "completion")} for row in rows]
        order = {"rows": taught, **self.job.settings.sft.model_dump()}
        return self._fit(stage, "sft", order, None) | {"rows": len(rows)}

    def grpo(self, stage: str, coach: Coach) -> Result:
        guarded = Guarded(coach, self.job.guard)
        return self._fit(stage, "grpo", self.job.settings.grpo.model_dump(), guarded)

    def _fit(
        self, stage: str, method: str, order: Mapping[str, Any], coach: Coach | None
    ) -> Result:
        job, shelf, folder = self.job, self.shelf, weights_of(self.base, self.job.project.root)
        fitted = job.fit(stage, {**order, "method": method, "base": str(folder)}, coach)
        result = {"role": shelf.role, "method": method, "base": self.base, "version": None}
        result |= {
            "steps": fitted["steps"],
            "stopped": "cap" if fitted["stopped"] == "cap" else "done",
        }
        if not fitted["changed"]:
            return result | {"model": self.base, "path": str(folder)}
        earlier = card_in(folder)
        card = Card(
            role=shelf.role,
            method=f"{earlier.method}+{method}" if earlier else method,
            base=self.base,
            training=job.id,
            stage=stage,
            steps=fitted["steps"],
            briefing=self.briefing or (earlier.briefing if earlier else None),
            tasks=sorted(rows_of(self.tasks).union(earlier.tasks if earlier else ())),
        )
        contests = (event.data for event in job.events.events("contested"))
        judged = [one["version"] for one in contests if one["role"] == shelf.role]
        name = self._shelved(card) or shelf.add(fitted["weights"], card, judged)
        return result | {
            "version": name,
            "model": shelf.model(name),
            "path": str(shelf.folder / name),
        }

    def _shelved(self, card: Card) -> str | None:
        """A resumption that took no further step makes no second version."""
        cards = ((name, card_in(self.shelf.folder / name)) for name in self.shelf.versions)
        return next((name for name, other in cards if other == card), None)
