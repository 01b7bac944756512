"""`lessons`: reading, removing and moving what runs have learned."""

import json
from pathlib import Path
from typing import Literal

from pydantic import Field

from harnessopt.core.config import CONFIG_NAME
from harnessopt.core.errors import InputError
from harnessopt.core.limits import MEGABYTE
from harnessopt.core.result import CommandResult, Result
from harnessopt.core.settings import Settings
from harnessopt.engine.project import Project
from harnessopt.engine.search.leaks import LeakCheck
from harnessopt.propose.lessons.lesson import Addition, Citation, Id, Lesson, Situation
from harnessopt.propose.lessons.library import Library, read_stored

MAX_BYTES = 64 * MEGABYTE


class _Bundle(Settings):
    version: Literal[1]
    lessons: list[Lesson] = Field(max_length=2000)
    harnesses: dict[Id, dict[str, str]] = Field({})


class LessonSummary(Result):
    """A lesson with its record. `Lesson` explains the fields that it has too."""

    version: int
    id: str
    text: str
    situation: Situation
    strategy: str
    additions: list[Addition]
    harness: str | None
    evidence: list[Citation]
    merged: list[str]
    helped: int
    failed: int
    standing: float
    retired: bool


class LessonList(CommandResult):
    library: str
    lessons: list[LessonSummary]


class LessonShown(CommandResult, LessonSummary):
    """Its `harness` is the folder of the harness that was adopted, if that was kept."""


class LessonRemoved(CommandResult):
    removed: str
    library: str


class LessonsExported(CommandResult):
    exported: int
    file: str


class LessonsImported(CommandResult):
    imported: int  # new or changed
    read: int
    refused: list[str]  # for quoting a held-out task


def _library(directory: Path, measuring: bool = False) -> Library:
    project = Project(directory, measuring=measuring)
    if not (folder := project.lessons_folder):
        raise InputError(f"{project.root / CONFIG_NAME}: lessons are off")
    return Library(folder, LeakCheck.of(project.suites).quotes_held_out)


def _described(lesson: Lesson) -> LessonSummary:
    return LessonSummary(
        **dict(lesson),
        helped=lesson.count("helped"),
        failed=lesson.count("failed"),
        standing=lesson.standing,
        retired=lesson.retired,
    )


def list_lessons(directory: Path) -> LessonList:
    library = _library(directory)
    lessons = sorted(library.lessons(), key=lambda lesson: -lesson.standing)
    return LessonList(library=str(library.folder), lessons=list(map(_described, lessons)))


def show_lesson(directory: Path, name: str) -> LessonShown:
    library = _library(directory)
    lesson = library.get(name)
    kept = library.folder / "harnesses" / (lesson.harness or "-")
    return LessonShown(**dict(_described(lesson), harness=str(kept) if kept.is_dir() else None))


def remove_lesson(directory: Path, name: str) -> LessonRemoved:
    library = _library(directory)
    return LessonRemoved(removed=library.remove(name).id, library=str(library.folder))


def export_lessons(directory: Path, file: Path) -> LessonsExported:
    library = _library(directory, measuring=True)
    lessons = list(filter(library.admits, library.lessons()))
    harnesses = {one.harness: library.harness(one.harness) for one in lessons if one.harness}
    if file.exists():  # an earlier export may be replaced, and nothing else
        try:
            read_stored(_Bundle, file, MAX_BYTES)
        except InputError:
            raise InputError(f"{file} already exists; nothing was written") from None
    bundle = _Bundle(version=1, lessons=lessons, harnesses=harnesses).model_dump()
    file.write_bytes(json.dumps(bundle, indent=1).encode() + b"\n")
    return LessonsExported(exported=len(lessons), file=str(file))


def import_lessons(directory: Path, file: Path) -> LessonsImported:
    bundle, library = read_stored(_Bundle, file, MAX_BYTES), _library(directory, measuring=True)
    refused = [lesson.id for lesson in bundle.lessons if not library.admits(lesson)]
    changed = library.add("Import lessons", bundle.lessons, bundle.harnesses)
    return LessonsImported(imported=len(changed), read=len(bundle.lessons), refused=refused)
