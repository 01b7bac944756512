"""What may be edited in the optimizer. The gate, the cap, the sandbox and the test are not here."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import Field, model_validator

from harnessopt.core.config import SearchConfig
from harnessopt.core.nouns import Edit
from harnessopt.core.result import Result
from harnessopt.core.settings import parse_settings
from harnessopt.features.coevolve.folder import VersionedFile, as_yaml, path_of
from harnessopt.harness.layout import Layout
from harnessopt.harness.snapshot import File, Harness
from harnessopt.models.meter import Meter
from harnessopt.propose.base import SIBLINGS, Evidence, Proposer, citing
from harnessopt.propose.mined import Mined
from harnessopt.propose.reflective import Reflective
from harnessopt.propose.reflective.prompts import APPROACH

FOLDER, PROMPT, SETTINGS = path_of("mechanism/"), "approach.md", "settings.yaml"
_LAYOUT = Layout({"system_prompt": [PROMPT], "memory": [SETTINGS]})


class _Settings(VersionedFile):
    """The optimizer's settings. Any other key is refused, from a person and an edit alike."""

    siblings: Annotated[int, Field(ge=1, le=16)] | None = None
    skip: list[str] = []  # strategies that `mined` leaves out

    @model_validator(mode="before")
    @classmethod
    def _as_stored(cls, given: Any) -> Any:
        """Pass over the options of 0.3.0's search, which that version wrote here."""
        gone = ("bandit", "parents", "merges", "shrink")
        return (
            {k: v for k, v in given.items() if k not in gone} if isinstance(given, dict) else given
        )


def harness_in(files: Harness) -> Harness:
    """The mechanism's two files, with ours in place of any that is missing."""
    given = {PROMPT: f"{APPROACH}\n".encode(), SETTINGS: as_yaml({})}
    return Harness(
        {n: files.files.get(FOLDER + n, File(data)) for n, data in given.items()}, _LAYOUT
    )


@dataclass(frozen=True)
class OptimizerTuning:
    """The optimizer's prompt and settings, to apply to a search and its proposers."""

    approach: str
    settings: _Settings

    @classmethod
    def of(cls, harness: Harness, folder: str = "") -> "OptimizerTuning":
        settings = parse_settings(_Settings, harness.text(SETTINGS), folder + SETTINGS)
        return cls(harness.text(PROMPT).strip() or APPROACH, settings)

    def search(self, given: SearchConfig) -> SearchConfig:
        chosen = self.settings.model_dump(exclude={"version", "skip"}, exclude_none=True)
        return given.model_copy(update=chosen)

    def proposers(self, given: Sequence[Proposer]) -> list[Proposer]:
        own: dict[type, Proposer] = {
            Reflective: Reflective(self.approach),
            Mined: _MinedWithout(self.settings.skip),
        }
        return [own.get(type(one), one) for one in given]


class SearchedEdit(Result):
    strategy: str
    kept: bool
    why: str


class SearchOutput(Result):
    """What one search under a tuning did. As JSON, it is the output of that rollout."""

    gain: float
    rollouts: int
    edits: list[SearchedEdit]


class _MinedWithout(Mined):
    """The mined proposer, less some of its strategies."""

    def __init__(self, skipped: Sequence[str]) -> None:
        self._skipped = skipped

    def offers(self, evidence: Evidence) -> Iterator[Edit]:
        return (edit for edit in super().offers(evidence) if edit.strategy not in self._skipped)


class SettingsProposer:
    """Proposes one change of a setting at a time, with no model."""

    name, siblings = "knobs", SIBLINGS

    def __init__(self, untuned: SearchConfig, decided: set[str]) -> None:
        self._untuned, self._decided = untuned, decided  # in earlier rounds

    def propose(self, evidence: Evidence, meter: Meter) -> Edit | None:
        return next(self.offers(evidence), None)

    def offers(self, evidence: Evidence) -> Iterator[Edit]:
        now = OptimizerTuning.of(evidence.harness).settings
        tried = {one.strategy for one in evidence.history}
        for change, reason in _changes(
            now, OptimizerTuning("", now).search(self._untuned), evidence
        ):
            if (strategy := json.dumps(change)) not in tried | self._decided:
                written = as_yaml(
                    now.model_dump(exclude={"version"}, exclude_defaults=True) | change
                )
                yield replace(
                    citing({SETTINGS: written}, reason, evidence.failures), strategy=strategy
                )


def _changes(
    now: _Settings, usual: SearchConfig, evidence: Evidence
) -> Iterator[tuple[dict[str, Any], str]]:
    outputs = (SearchOutput.model_validate(json.loads(one.output)) for one in evidence.rollouts)
    edits = [edit for output in outputs for edit in output.edits]
    kept = {edit.strategy for edit in edits if edit.kept}
    tried = Counter(edit.strategy for edit in edits if edit.strategy)
    if idle := [name for name, count in tried.items() if count > 1 and name not in kept]:
        yield {"skip": [*now.skip, *idle]}, f"Skip {', '.join(idle)}, which no search kept."
    for count in (1, SIBLINGS + 2, SIBLINGS):
        if count != (usual.siblings or SIBLINGS):
            yield {"siblings": count}, f"Try {count} edit(s) in each round."
