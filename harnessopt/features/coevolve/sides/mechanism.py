"""The optimizer as a harness: its prompt and settings, improved by its own loop.

Its train tasks are searches on some suites, and its gate has searches on others.
"""

from collections.abc import Sequence
from typing import Any

from harnessopt.core.config import Config, SearchConfig
from harnessopt.core.journal.candidate import PROBE, SWEEP, Candidate
from harnessopt.core.nouns import Task
from harnessopt.engine.search.loop import search
from harnessopt.engine.search.scratch import Bench, scratch_search
from harnessopt.features.coevolve.settings import MechanismConfig
from harnessopt.features.coevolve.side import Move, Side, Stage, Turn
from harnessopt.features.coevolve.sides.searches import Searches, in_points
from harnessopt.features.coevolve.sides.tuning import FOLDER, Knobs, Tuning, harness_in
from harnessopt.features.coevolve.state import CoevolutionState
from harnessopt.harness.snapshot import Harness
from harnessopt.propose.base import Proposer
from harnessopt.propose.reflective import Reflective
from harnessopt.suites.suite import Suites

_EDITS = 2  # rounds of edits to the mechanism, in a round


class Mechanism(Side):
    name = "mechanism"

    def __init__(self, settings: MechanismConfig, benches: Sequence[Bench]) -> None:
        self._settings, self._benches = settings, benches

    def tasks(self, files: Harness, suites: Suites) -> list[Task]:
        Tuning.of(harness_in(files), FOLDER)
        return []

    def prepare(self, turn: Turn, stage: Stage, awake: bool) -> None:
        tuning = Tuning.of(harness_in(turn.files))
        stage.search = tuning.search(stage.search)
        stage.proposers = tuning.proposers(stage.proposers)

    def move(self, turn: Turn) -> Move:
        outer, start = turn.context, harness_in(turn.files)
        searches = Searches(outer.evaluator, self._benches, self._settings)
        earlier = CoevolutionState.read(outer.journal, outer.run.id).moves(self.name)
        edits = (edit for move in earlier for edit in move["details"].get("edits", ()))
        decided = {edit["strategy"] for edit in edits if edit["stage"] in (PROBE, SWEEP, "gate")}
        proposers: list[Proposer] = [Knobs(self._benches[0].config.search, decided)]
        proposers += [Reflective()] if turn.writes and searches.reflects else []
        config = Config(alpha=outer.config.alpha, search=SearchConfig(skip_unaffected=False))
        name = f"{outer.run.id}-mechanism"
        with scratch_search(searches.evaluator, config, start, name, turn.number) as context:
            stopped = search(context, proposers, _EDITS)
            tuned, tried = context.incumbent, context.run.candidates
        if stopped == "cap" and not tried:
            return Move("Its share of the cap was too small for its searches")
        kept = sum(one.landed for one in tried)
        files = {FOLDER + path: file.data for path, file in tuned.files.items() if kept}
        details = {"edits": list(map(_described, tried)), "stopped": stopped}
        details |= {"tuned_on": self._settings.tune, "checked_on": self._settings.check}
        return Move(f"Keep {kept} of {len(tried)} edit(s) to the optimizer", files, details=details)


def _described(edit: Candidate) -> dict[str, Any]:
    named = {name: getattr(edit, name) for name in ("strategy", "verdict", "stage")}
    return {"reason": edit.rationale, **named, "points_per_100_rollouts": in_points(edit.effect)}
