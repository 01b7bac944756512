"""A run's division of a small suite, given what earlier runs have shown to proposers."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from harnessopt.core.config import Config
from harnessopt.core.errors import HarnessoptError
from harnessopt.core.journal.run_events import Divided, Folds, Started
from harnessopt.core.journal.store import Journal
from harnessopt.core.nouns import digest
from harnessopt.core.small_suite import SmallSuiteConfig
from harnessopt.engine.feature import trained_proposer
from harnessopt.engine.project import Project
from harnessopt.engine.project.draft_file import read_drafts
from harnessopt.engine.search.candidates import TEACHERS
from harnessopt.engine.search.context import Context
from harnessopt.engine.search.division import (
    FOLDS,
    MOST_ROWS,
    Admission,
    Division,
    advice_on_folds,
    divide,
    folds_may_help,
    is_small,
    judges,
    rows_of,
)
from harnessopt.engine.search.leaks import unquoted
from harnessopt.harness.landed import landed_edits
from harnessopt.suites.suite import Suites

Shown = Mapping[str, set[str]]  # the rows that each run's proposers could read


class Arrangement(NamedTuple):
    """A suite's division for the next run, and what the user is told of it."""

    division: Division
    suites: Suites  # as the first round has them
    notes: list[str]
    advice: list[str]


def identity(config: Config) -> dict[str, str]:
    """The part of a run's identity that these settings make.

    It is empty without them, so that a run begun without them still resumes.
    """
    given = config.small_suite
    return {"small_suite": digest(given.folds, given.train_rows)} if given.moves_rows else {}


def begin(project: Project, journal: Journal, settings: Started) -> None:
    """Add to a new run's settings how it divides the suite, and what the user is told of that."""
    shown = _shown(project, journal)
    made = _arranged(project, shown, settings.baseline, settings.seed, _plain(settings))
    settings.notes, settings.advice = settings.notes + made.notes, made.advice
    if folds := made.division.folds:
        settings.division = Folds(folds=folds, fewest_judges=made.division.fewest_judges)
    elif is_small(project.suites):
        settings.teachers = sorted(rows_of(project.suites.split("train")))


def applied(context: Context, project: Project) -> Context:
    """The context of a run, new or resumed, under the division that it began with."""
    settings = context.run.settings
    division = Division.recorded(settings, read_drafts(project) if _plain(settings) else ())
    if not division.fewest_judges:
        return replace(context, division=division)
    # Lessons come from other runs and folds, whose teachers judge here.
    return replace(context, lessons=None, division=division)


def for_next_run(project: Project, seed: int = 0) -> Arrangement:
    """How a run that started now would divide the suite."""
    shown: Shown = {}
    if is_small(project.suites) and project.journal_path.exists():
        with suppress(HarnessoptError), project.journal() as journal:  # a run would report it
            shown = _shown(project, journal)
    tip = project.repository.resolve("HEAD") if project.repository else None
    return _arranged(project, shown, tip, seed)


def _plain(settings: Started) -> bool:
    """Whether it is a plain `run`. Others bring in logs or tasks that may hold any train row."""
    return settings.command == "run" and not (settings.learned or settings.prune == "all")


def _arranged(
    project: Project, shown: Shown, tip: str | None, seed: int, plain: bool = True
) -> Arrangement:
    def divided(by: SmallSuiteConfig) -> tuple[Division, set[str]]:
        moving = by.moves_rows and is_small(suites)
        spent = _behind_edits(project, shown, tip, moving)
        spent |= _held_otherwise(project) if moving else set()
        return divide(suites, by, spent, seed), spent

    suites, settings = project.suites, project.config.small_suite if plain else SmallSuiteConfig()
    division, spent = divided(settings)
    division = replace(division, drafts=read_drafts(project) if plain else ())
    notes = [*_on_division(suites, settings, division, spent)]
    notes += _on_exposure(suites, division, shown)
    notes += _on_drafts(suites, division)
    if project.config.small_suite.moves_rows and not plain:
        notes.append("small_suite applies to `run` alone, so the suite's own splits are used.")
    advised, sizes = [], (suites.size(name) for name in ("train", "validation"))
    if plain and not settings.moves_rows and folds_may_help(*sizes):
        folded = divided(SmallSuiteConfig(folds=FOLDS))[0]
        if folded.fewest_judges:
            advised = advice_on_folds(_most_judges(suites, folded), folded.fewest_judges)
    first = division.suites(suites, next(iter(division.folds), ()))
    return Arrangement(division, first, notes, advised)


def _most_judges(suites: Suites, division: Division) -> int:
    return max(judges(suites, fold) for fold in division.folds)


def _shown(project: Project, journal: Journal) -> Shown:
    """The rows that each run showed. One that recorded none is taken to have had today's train."""
    if not is_small(project.suites):
        return {}
    shown, train = dict[str, set[str]](), rows_of(project.suites.split("train"))
    for stored in journal.events(Started, Divided):
        rows = shown.setdefault(stored.run, set())
        match stored.event:
            case Started(teachers=None, division=None):
                rows |= train
            case Started(teachers=teachers) | Divided(teachers=teachers):
                rows.update(teachers or ())
    return shown


def _behind_edits(project: Project, shown: Shown, tip: str | None, moving: bool) -> set[str]:
    """The rows that taught the edits in force. Only if rows are `moving` do plain runs' matter."""
    if not (tip and (repository := project.repository)):
        return set()
    rows, train = set[str](), rows_of(project.suites.split("train")) if moving else set()
    for edit in landed_edits(repository, tip):
        if edit.in_force:
            listed = set(edit.trailers.get(TEACHERS, "").split())
            rows |= listed or (shown.get(edit.run, train) if moving else set())
    return rows


def _held_otherwise(project: Project) -> set[str]:
    """Train rows that the harness quotes, or that a trained proposer learned from."""
    train, model = project.suites.split("train"), trained_proposer(project)
    quoted = rows_of(train) - rows_of(unquoted(train, project.working_harness()))
    return quoted.union(model.rows if model else ())


def _on_division(
    suites: Suites, settings: SmallSuiteConfig, division: Division, spent: set[str]
) -> Iterator[str]:
    wanted = suites.split("validation") + suites.split("train") * settings.moves_rows
    if barred := spent and spent & rows_of(wanted):
        yield f"{len(barred)} task(s) have shaped the harness already, so they do not judge here."
    if division.fewest_judges:
        most = _most_judges(suites, division)
        how = f"{len(division.folds)} folds teach in turn"
        how = how if len(division.folds) > 1 else f"{len(division.folds[0])} real rows teach"
        yield (
            f"Small suite: {how}, and up to {most} tasks judge an edit in place of "
            f"{division.fewest_judges}. Lessons are not used."
        )
    elif settings.moves_rows and not is_small(suites):
        yield f"small_suite moves no rows among more than {MOST_ROWS:,}; the suite's splits stand."
    elif settings.moves_rows:
        yield "small_suite would give the gate no more tasks here, so the suite's splits stand."


def _on_exposure(suites: Suites, division: Division, shown: Shown) -> Iterator[str]:
    if not shown:
        return
    teaching = [*map(set, division.folds)] or [rows_of(suites.split("train"))]
    judging = rows_of(suites.tasks) - set.intersection(*teaching)
    if runs := [run for run, rows in shown.items() if rows & judging]:
        seen = judging & set[str]().union(*shown.values())
        yield (
            f"{len(seen)} task(s) that may judge here were open to the proposers of an earlier "
            f"run, the last being {runs[-1]}. If the harness was changed by hand from what they "
            "showed, its scores on them flatter it."
        )


def _on_drafts(suites: Suites, division: Division) -> Iterator[str]:
    if not (drafts := division.drafts):
        return
    plain = replace(division, drafts=())
    used = {
        draft.task.id
        for fold in division.folds or [()]
        for draft in Admission(plain.suites(suites, fold)).admitted(drafts)
    }
    left = len(drafts) - len(used)
    why = f" {left} are left out: repeats, near a held-out task, or from a row that does not teach."
    yield f"{len(used)} model-written case(s) join the train tasks." + why * bool(left)
