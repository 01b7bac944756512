"""A lesson, its record of helping, and how well it fits a situation."""

from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import Field

from harnessopt.core.config import Component
from harnessopt.core.settings import Settings
from harnessopt.core.text import words
from harnessopt.runtimes.retrieval import similarity

FORMAT_VERSION = 1
RELEVANT = 0.4
_RETIRE_AT = 3  # more failures than successes
Id = Annotated[str, Field(pattern=r"^[a-z0-9]{1,40}$")]


class Situation(Settings):
    cue: str = ""  # what the agent is for, and how it was failing
    tags: list[str] = Field([])  # the kind of agent and of task

    def likeness(self, other: "Situation") -> float:
        mine, theirs, cues = {*self.tags}, {*other.tags}, similarity(self.cue, other.cue)
        return (len(mine & theirs) / len(mine | theirs) + cues) / 2 if mine and theirs else cues


class Citation(Settings):
    """One use of a lesson, and its outcome. Of held-out tasks it holds only totals."""

    source: str  # a run and its candidate, or a `solve` and its task
    origin: str = ""  # stands for the harness whose journal holds the events
    outcome: Literal["helped", "failed", "unmeasured"]
    detail: str = ""
    events: list[int] = Field([])


class Addition(Settings):
    """Text that an edit added to a file."""

    component: Component
    name: str
    text: str


class Lesson(Settings):
    """An edit that helped in an earlier run, and when it applies."""

    version: Literal[1] = 1
    id: Id
    text: str = Field(min_length=1)
    situation: Situation = Situation()
    strategy: str = ""  # of the mined proposer, which can apply it to any tasks
    additions: list[Addition] = Field([])  # else what the edit wrote
    harness: Id | None = None  # the one that was adopted
    evidence: list[Citation] = Field([])
    merged: list[Id] = Field([])  # lessons that said the same

    def count(self, outcome: str) -> int:
        return sum(citation.outcome == outcome for citation in self.evidence)

    @property
    def standing(self) -> float:
        """The chance that it helps next time, by the rule of succession."""
        return (self.count("helped") + 1) / (self.count("helped") + self.count("failed") + 2)

    @property
    def retired(self) -> bool:
        return self.count("failed") - self.count("helped") >= _RETIRE_AT

    def quotes(self, text: str) -> bool:
        said = " ".join(words(" ".join([self.text, *(one.text for one in self.additions)])))
        return f" {' '.join(words(text))} " in f" {said} "

    def says_the_same(self, other: "Lesson") -> bool:
        if self.id in (other.id, *other.merged) or other.id in self.merged:
            return True
        if self.strategy or other.strategy:
            return (self.strategy, self.situation.tags) == (other.strategy, other.situation.tags)
        if self.additions or other.additions:
            mine, theirs = (" ".join(a.text for a in one.additions) for one in (self, other))
            return similarity(mine, theirs) > 0.9
        return similarity(self.text, other.text) > 0.8

    def citing(self, more: Iterable[Citation]) -> "Lesson":
        """A copy with more citations. Each counts once, however often it is recorded."""
        cited = {(one.origin, one.source): one for one in (*self.evidence, *more)}
        return self.model_copy(update={"evidence": list(cited.values())})

    def merging(self, other: "Lesson") -> "Lesson":
        merged = sorted({*self.merged, *other.merged, other.id} - {self.id})
        better = other if other.count("helped") and not self.count("helped") else self
        update = {"merged": merged, "text": better.text, "harness": other.harness or self.harness}
        return self.citing(other.evidence).model_copy(update=update)


def relevant(lessons: Iterable[Lesson], situation: Situation) -> list[Lesson]:
    """The lessons that fit a situation, the best first. Retired ones are included."""
    fits = [(lesson.situation.likeness(situation), lesson) for lesson in lessons]
    fits.sort(key=lambda fit: (-fit[0] * fit[1].standing, fit[1].id))
    return [
        lesson
        for likeness, lesson in fits
        if likeness >= (RELEVANT if lesson.situation.tags and situation.tags else RELEVANT / 2)
    ]
