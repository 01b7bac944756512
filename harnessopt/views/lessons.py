"""What the `lessons` command prints."""

from collections.abc import Iterator
from pathlib import Path

from rich.text import Text

from harnessopt.core.text import one_line
from harnessopt.engine.history.lessons import (
    LessonList,
    LessonRemoved,
    LessonsExported,
    LessonShown,
    LessonsImported,
    LessonSummary,
)
from harnessopt.views.wording import count, line


def _heading(lesson: LessonSummary, limit: int) -> Text:
    record = f"helped {lesson.helped}, failed {lesson.failed}"
    record = f" ({record}{'; retired' * lesson.retired}) "
    return line((lesson.id, "bold"), (record, "dim"), one_line(lesson.text, limit))


def listed(result: LessonList, directory: Path) -> Iterator[Text]:
    yield from (_heading(lesson, 110) for lesson in result.lessons)
    yield line((f"{count(len(result.lessons), 'lesson')} in {result.library}", "dim"))


def shown(lesson: LessonShown, directory: Path) -> Iterator[Text]:
    yield _heading(lesson, 2000)
    yield line(("Standing: ", "bold"), f"{lesson.standing:.2f}")
    yield line(("Learned where: ", "bold"), ", ".join(lesson.situation.tags))
    yield from (line(f"  {row}") for row in lesson.situation.cue.splitlines())
    for added in lesson.additions:
        yield line(("Adds to ", "bold"), f"{added.component} ({added.name}):")
        yield from (line((f"  {row}", "green")) for row in added.text.splitlines())
    yield line(("Evidence:", "bold"))
    for one in lesson.evidence:
        events = f" (journal events {', '.join(map(str, one.events[:8]))})" * bool(one.events)
        yield line(f"  {one.source} {one.outcome}: {one.detail}{events}")
    if lesson.harness:
        yield line(("Adopted harness: ", "bold"), lesson.harness)


def removed(result: LessonRemoved, directory: Path) -> Iterator[Text]:
    yield line(f"Removed {result.removed}. It stays in the git history of {result.library}")


def exported(result: LessonsExported, directory: Path) -> Iterator[Text]:
    yield line(f"Wrote {count(result.exported, 'lesson')} to {result.file}.")
    yield line("They quote train tasks and your harness, so read the file before you share it.")


def imported(result: LessonsImported, directory: Path) -> Iterator[Text]:
    yield line(f"Read {count(result.read, 'lesson')}; {result.imported} are new or changed.")
    if result.refused:
        yield line(f"Left out, for quoting a held-out task: {', '.join(result.refused)}")
