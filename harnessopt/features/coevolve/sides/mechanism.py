"""The optimizer as a harness: its prompt and settings, improved by its own loop.

Its train tasks are searches on some suites, and its gate has searches on others.
"""

from collections.abc import Sequence

from harnessopt.core.config import Config, SearchConfig
from harnessopt.core.journal.candidate import PROBE, SWEEP, Candidate
from harnessopt.core.nouns import Task
from harnessopt.engine.search.loop import search
from harnessopt.engine.search.scratch import SearchProblem, scratch_search
from harnessopt.features.coevolve.events import MechanismDetails, MechanismEdit
from harnessopt.features.coevolve.settings import MechanismConfig
from harnessopt.features.coevolve.side import SearchInputs, Side, SideMove, Toolkit
from harnessopt.features.coevolve.sides.searches import SearchRuntime, in_points
from harnessopt.features.coevolve.sides.tuning import (
    FOLDER,
    OptimizerTuning,
    SettingsProposer,
    harness_in,
)
from harnessopt.features.coevolve.state import CoevolutionState
from harnessopt.harness.snapshot import Harness
from harnessopt.propose.base import Proposer
from harnessopt.propose.reflective import Reflective
from harnessopt.suites.suite import Suites

_EDITS = 2  # rounds of edits to the mechanism, in a round


class Mechanism(Side):
    name = "mechanism"

    def __init__(self, settings: MechanismConfig, problems: Sequence[SearchProblem]) -> None:
        self._settings, self._problems = settings, problems

    def tasks(self, files: Harness, suites: Suites) -> list[Task]:
        OptimizerTuning.of(harness_in(files), FOLDER)
        return []

    def prepare(self, toolkit: Toolkit, inputs: SearchInputs, awake: bool) -> None:
        tuning = OptimizerTuning.of(harness_in(toolkit.files))
        inputs.search = tuning.search(inputs.search)
        inputs.proposers = tuning.proposers(inputs.proposers)

    def move(self, toolkit: Toolkit) -> SideMove:
        outer, start = toolkit.context, harness_in(toolkit.files)
        searches = SearchRuntime(outer.evaluator, self._problems, self._settings)
        earlier = CoevolutionState.read(outer.journal, outer.run.id).moves(self.name)
        edits = (edit for move in earlier for edit in move.mechanism_edits)
        decided = {edit.strategy for edit in edits if edit.stage in (PROBE, SWEEP, "gate")}
        proposers: list[Proposer] = [SettingsProposer(self._problems[0].config.search, decided)]
        proposers += [Reflective()] if toolkit.writes and searches.reflects else []
        config = Config(alpha=outer.config.alpha, search=SearchConfig(skip_unaffected=False))
        name = f"{outer.run.id}-mechanism"
        with scratch_search(searches.evaluator, config, start, name, toolkit.round) as context:
            stopped = search(context, proposers, _EDITS)
            tuned, tried = context.incumbent, context.run.candidates
        if stopped == "cap" and not tried:
            return SideMove("Its share of the cap was too small for its searches")
        kept = sum(one.landed for one in tried)
        files = {FOLDER + path: file.data for path, file in tuned.files.items() if kept}
        details = MechanismDetails(
            edits=list(map(_described, tried)),
            stopped=stopped,
            tuned_on=self._settings.tune,
            checked_on=self._settings.check,
        )
        return SideMove(
            f"Keep {kept} of {len(tried)} edit(s) to the optimizer", files, details=details
        )


def _described(edit: Candidate) -> MechanismEdit:
    return MechanismEdit(
        reason=edit.rationale,
        strategy=edit.strategy,
        verdict=edit.verdict,
        stage=edit.stage,
        points_per_100_rollouts=in_points(edit.effect) if edit.effect else None,
    )
