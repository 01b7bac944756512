"""Lessons: giving a round those of earlier runs, and keeping this run's. No model is called."""

from collections.abc import Iterator
from dataclasses import replace
from difflib import SequenceMatcher

from harnessopt.core.journal.candidate import Candidate
from harnessopt.core.journal.store import Journal
from harnessopt.core.nouns import digest
from harnessopt.engine.search.context import Context
from harnessopt.engine.search.observe import VETOED
from harnessopt.harness.content import EXAMPLES, RETRIEVAL
from harnessopt.harness.pieces import skill_folder
from harnessopt.harness.snapshot import Harness
from harnessopt.propose.base import Evidence
from harnessopt.propose.lessons.lesson import Addition, Citation, Lesson, Situation, relevant
from harnessopt.propose.lessons.library import Library, optional, texts_of
from harnessopt.propose.situation import situation_of

_RETRIEVED, _LONGEST_ADDITION = 24, 8000


def library_of(context: Context) -> Library | None:
    return Library(context.lessons, context.leaks.quotes_held_out) if context.lessons else None


def with_lessons(context: Context, evidence: Evidence) -> Evidence:
    """The evidence, with the lessons that fit its situation."""
    if not (library := library_of(context)):
        return evidence
    found = []
    with optional(context.note, "This round goes without lessons"):
        found = relevant(library.lessons(), situation_of(evidence))[:_RETRIEVED]
    # If this harness once had the edit and has it no longer, its user took it out.
    lessons = [
        lesson.model_copy(update={"additions": []})
        if any(one.origin == origin_of(context.journal) for one in lesson.evidence)
        else lesson
        for lesson in filter(library.admits, found)
    ]
    return replace(evidence, lessons=lessons)


def keep_lessons(context: Context) -> None:
    """Add to the library what this run's verdicts show."""
    if not (library := library_of(context)):
        return
    lessons, verdicts, harnesses = [], [], dict[str, dict[str, str]]()
    for candidate in context.run.candidates:
        if not candidate.situation or not (citation := _citation(context, candidate)):
            continue
        verdicts += [(name, citation) for name in candidate.lessons]
        mined, helped = candidate.proposer == "mined", citation.outcome == "helped"
        if (mined and candidate.lessons) or not (mined or helped):
            continue
        parent, edited = map(context.harness, (candidate.parent_commit, candidate.commit))
        harnesses |= {edited.hash: texts_of(edited)} if helped else {}
        lesson = Lesson(
            id=digest(citation.origin, citation.source)[:8],
            text=candidate.rationale or "No reason was given.",
            situation=Situation(**candidate.situation),
            strategy=candidate.strategy if mined else "",
            additions=[] if mined else list(additions(parent, edited)),
            harness=edited.hash if helped else None,
            evidence=[citation],
        )
        lessons.append(lesson)
    with optional(context.note, "This run's lessons were not kept"):
        library.add(f"Learn from run {context.run.id}", lessons, harnesses, verdicts)


def additions(parent: Harness, edited: Harness) -> Iterator[Addition]:
    """The text that an edit put in. Examples belong to their own tasks, so they are left out."""
    before, after = texts_of(parent), texts_of(edited)
    for path in filter(after.__contains__, edited.changed_from(parent)):
        old, new = before.get(path, "").splitlines(), after[path].splitlines()
        spans = SequenceMatcher(None, old, new, False).get_opcodes()
        text = "\n".join(line for kind, _, _, a, b in spans if kind != "equal" for line in new[a:b])
        name = "/".join(path.split("/")[-2 if skill_folder(path) else -1 :])
        name = "notes.md" if path in edited.layout.parts else name
        whole = name.endswith(".md") or not old  # some lines of code are no use elsewhere
        if (
            whole
            and 0 < len(text.strip()) <= _LONGEST_ADDITION
            and name not in (EXAMPLES, RETRIEVAL)
        ):
            yield Addition(component=edited.layout.component_of(path) or "", name=name, text=text)


def origin_of(journal: Journal) -> str:
    """What a citation calls the harness that this journal belongs to."""
    return digest(journal.path)[:8]


def _citation(context: Context, candidate: Candidate) -> Citation | None:
    """A candidate's verdict as evidence for a lesson. None if it says nothing of its worth."""
    if candidate.verdict == "inconclusive" or candidate.stage == "checks":
        return None
    helped = candidate.verdict == "accepted" and not (context.run.rolled_back or candidate.declined)
    detail = candidate.reason
    if candidate.stage == "regression":  # its reason may name a task
        detail = VETOED
    elif effect := candidate.effect:
        detail += f": {effect.before:.0%} -> {effect.after:.0%} on {effect.tasks} tasks"
    if candidate.verdict == "accepted" and not helped:
        detail += ", and then it was turned down or rolled back"
    return Citation(
        source=f"{candidate.run}/{candidate.id}",
        origin=origin_of(context.journal),
        outcome="helped" if helped else "failed",
        detail=detail,
        events=candidate.evidence,
    )
