"""Training weights: the *editor*, which proposes edits, and the *worker*, which is the agent.

A command is a `TrainingJob` (job.py): stages under one cap, of which a resumption skips those that
are done. A stage searches, or makes a version by SFT or GRPO, or decides whether to promote one.

editor/, worker/    The commands of each role, and what it alone learns from. Start here.
data/               Past runs, retold as rows to learn from. `projects.py` opens their harnesses.
fitting.py          A stage of learning. It starts fit/ through `trainer.py` and `channel.py`.
fit/                The separate process that holds the weights. Only it imports torch.
versions.py         Trained models on disk. `promotions.py` moves and lists the promoted one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING

from harnessopt.engine.feature import Feature, InUse, ReportSection, Status, TrainedProposer
from harnessopt.features.train import commands
from harnessopt.views.options import IMPROVE

if TYPE_CHECKING:
    from rich.text import Text
    from typer import Typer

    from harnessopt.core.journal.event import Stored
    from harnessopt.core.journal.runs import Run
    from harnessopt.core.journal.store import Journal
    from harnessopt.core.settings import Settings
    from harnessopt.engine.project import Project
    from harnessopt.propose.base import Proposer


class TrainFeature(Feature):
    def add_commands(self, app: Typer) -> None:
        app.add_typer(commands.app, name="train", rich_help_panel=IMPROVE)

    def sections(self) -> Mapping[str, type[Settings]]:
        from harnessopt.features.train.settings import TrainConfig

        return {"train": TrainConfig}

    def proposers(self, project: Project) -> Mapping[str, Callable[[], Proposer]]:
        from harnessopt.features.train.settings import TrainConfig
        from harnessopt.features.train.versions import briefing_of
        from harnessopt.models.roles import settings_for
        from harnessopt.propose.editor import Editor

        trained = briefing_of(settings_for(project.config, "proposer").name, project.root)
        briefing = trained or project.config.section(TrainConfig).briefing
        return {Editor.name: lambda: Editor(briefing, trained=bool(trained))}

    def trained_proposer(self, project: Project) -> TrainedProposer | None:
        from harnessopt.features.train.versions import card_of
        from harnessopt.models.roles import settings_for

        card = card_of(settings_for(project.config, "proposer").name, project.root)
        return TrainedProposer(bool(card.briefing), card.tasks) if card else None

    def in_use(self, journal: Journal) -> InUse:
        from harnessopt.features.train.job import checkpoints_in, unfinished_trainings

        runs = {one.run for one in unfinished_trainings(journal).values()}
        spare = [path for path in checkpoints_in(journal).glob("*") if path.name not in runs]
        return InUse(unfinished=runs, spare_files=spare)

    def progress(self, event: Stored) -> Iterable[Text | Status]:
        if event.kind in (
            "staging",
            "stepped",
            "contended",
        ):  # so that no other command loads the view
            from harnessopt.features.train.view import progress

            yield from progress(event.event)

    def report(self, journal: Journal, run: Run | None, final: str) -> Iterable[ReportSection]:
        from harnessopt.features.train.report import section

        yield section(journal)


FEATURE = TrainFeature()
