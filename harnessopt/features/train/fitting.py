"""A stage of learning, from a base model to a new version, for the editor and the worker."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harnessopt.core.errors import InputError
from harnessopt.core.nouns import Briefing, Task, digest
from harnessopt.engine.search.division import rows_of
from harnessopt.features.train.channel import GroupSource, Order
from harnessopt.features.train.data.datasets import GuardedGroups, Row
from harnessopt.features.train.events import Contested, Fitted
from harnessopt.features.train.job import TrainingJob
from harnessopt.features.train.settings import GrpoConfig, SftConfig
from harnessopt.features.train.trainer import Trainer, gpus
from harnessopt.features.train.versions import Card, ModelVersions, card_in
from harnessopt.models.embedded.convert import Check, source_of, why_not_runnable


def weights_of(model: str, root: Path, check: Check | None = None) -> Path:
    """The folder of a model's weights, with links resolved so that no promotion can move it."""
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
    job: TrainingJob
    versions: ModelVersions
    base: str
    tasks: Sequence[Task]  # all that it may learn from
    briefing: Briefing | None  # None keeps the base's

    def sft(self, stage: str, rows: Sequence[Row]) -> Fitted:
        taught = [{key: row[key] for key in ("prompt", "completion")} for row in rows]
        fitted = self._fit(stage, self.job.settings.sft, rows=taught)
        fitted.rows = len(rows)
        return fitted

    def grpo(self, stage: str, groups: GroupSource) -> Fitted:
        guarded = GuardedGroups(groups, self.job.guard)
        return self._fit(stage, self.job.settings.grpo, groups=guarded)

    def _fit(
        self,
        stage: str,
        settings: SftConfig | GrpoConfig,
        rows: Sequence[Row] = (),
        groups: GroupSource | None = None,
    ) -> Fitted:
        job, rank = self.job, self.job.settings.rank
        base = weights_of(self.base, job.project.root)
        job.budget.seconds_left()  # raises if there are none
        # A checkpoint holds only an adapter, which would fit no other base or rank.
        folder = job.folder / f"{stage}-{digest(str(base), rank)[:8]}"
        order = Order(
            folder=str(folder),
            base=str(base),
            rank=rank,
            seed=job.arguments.seed,
            settings=settings,
            rows=list(rows),
        )
        processes = job.options.processes or max(gpus(), 1)
        trainer = Trainer(stage, job.budget, processes, job.record, groups)
        done = trainer.fit(order)
        fitted = Fitted(
            role=self.versions.role,
            method="sft" if isinstance(settings, SftConfig) else "grpo",
            base=self.base,
            steps=done.steps,
            stopped="cap" if trainer.capped else "done",
            model=self.base,
            path=str(base),
        )
        if done.changed:
            fitted.version = name = self._add_version(stage, fitted, folder / "weights")
            fitted.model, fitted.path = self.versions.model(name), str(self.versions.folder / name)
        return fitted

    def _add_version(self, stage: str, fitted: Fitted, weights: Path) -> str:
        earlier = card_in(Path(fitted.path))
        card = Card(
            role=fitted.role,
            method=f"{earlier.method}+{fitted.method}" if earlier else fitted.method,
            base=self.base,
            training=self.job.id,
            stage=stage,
            steps=fitted.steps,
            briefing=self.briefing or (earlier.briefing if earlier else None),
            tasks=sorted(rows_of(self.tasks).union(earlier.tasks if earlier else ())),
        )
        contests = (one.event for one in self.job.own_journal.events(Contested))
        judged = [one.version for one in contests if one.role == fitted.role]
        return self._existing(card) or self.versions.add(weights, card, judged)

    def _existing(self, card: Card) -> str | None:
        """The version with this card: a resumption that took no step makes no second one."""
        cards = ((name, card_in(self.versions.folder / name)) for name in self.versions.names)
        return next((name for name, other in cards if other == card), None)
