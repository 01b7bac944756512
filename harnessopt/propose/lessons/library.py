"""The library: a git repository of lessons, and of the harnesses that they came from."""

import json
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from harnessopt.core.errors import HarnessoptError, InputError, did_you_mean
from harnessopt.core.files import json_records, read_text
from harnessopt.core.limits import MEGABYTE
from harnessopt.core.locks import locked
from harnessopt.core.secrets import redact, redacted
from harnessopt.harness.git import run_git
from harnessopt.harness.layout import STAGING_NAME, is_inside
from harnessopt.harness.snapshot import Harness
from harnessopt.propose.lessons.lesson import FORMAT_VERSION, Citation, Lesson

M = TypeVar("M", bound=BaseModel)
Texts = Mapping[str, str]
_IDENTITY = ("-c", "user.name=harnessopt", "-c", "user.email=harnessopt@localhost")
_UNHOOKED = ("-c", "core.hooksPath=/dev/null", "-c", "commit.gpgSign=false")
_OWN = ("--git-dir=.git",)  # were it damaged, git would look upwards and find the user's


def read_stored(kind: type[M], path: Path, limit: int) -> M:
    """Read a file of one JSON value as `kind`. An error names the file and line."""
    records = json_records(read_text(path, limit), str(path))
    if not (first := next(records, None)):
        raise InputError(f"{path}:1: the file is empty")
    if second := next(records, None):
        raise InputError(f"{path}:{second[0]}: a second JSON value; the file must hold one")
    line, data = first
    version = data.get("version") if isinstance(data, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(f"{path}:{line}: version {version} needs a newer harnessopt")
    try:
        return kind.model_validate(data)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        where = ".".join(map(str, error["loc"]))
        raise InputError(f"{path}:{line}: {where or 'not lessons'}: {error['msg']}") from None


@contextmanager
def optional(note: Callable[[str], object], outcome: str) -> Iterator[None]:
    """Turn a failure of the library into a note, so that it cannot fail paid work."""
    try:
        yield
    except (HarnessoptError, OSError) as error:
        note(f"{outcome}: {error}")


def texts_of(harness: Harness) -> dict[str, str]:
    texts = {}
    for path in harness.files.keys() - harness.links.keys():
        with suppress(InputError):
            texts[path] = harness.text(path)
    return texts


@dataclass
class Library:
    """Reads and writes lessons.

    Nothing goes in that holds a secret, and nothing goes in or out that is `held_out`.
    """

    folder: Path
    held_out: Callable[[str], bool] = lambda _: False

    def lessons(self) -> list[Lesson]:
        paths = sorted(self.folder.glob("lessons/*.json"))
        return [read_stored(Lesson, path, 16 * MEGABYTE) for path in paths]

    def get(self, name: str) -> Lesson:
        lessons = self.lessons()
        for lesson in lessons:
            if name in (lesson.id, *lesson.merged):
                return lesson
        hint = f"; {did_you_mean(name, [one.id for one in lessons[:20]])}" if lessons else ""
        raise InputError(f"there is no lesson '{name}'{hint}")

    def admits(self, lesson: Lesson) -> bool:
        texts = [lesson.text, lesson.situation.cue, *(one.detail for one in lesson.evidence)]
        return not any(map(self.held_out, texts + [one.text for one in lesson.additions]))

    def harness(self, name: str | None) -> dict[str, str]:
        folder = self.folder / "harnesses" / (name or "-")
        files = (p for p in sorted(folder.rglob("*")) if p.is_file() and not p.is_symlink())
        texts = {p.relative_to(folder).as_posix(): read_text(p, 64 * MEGABYTE) for p in files}
        return {path: text for path, text in texts.items() if not self.held_out(text)}

    def add(
        self,
        subject: str,
        lessons: Iterable[Lesson],
        harnesses: Mapping[str, Texts],
        verdicts: Iterable[tuple[str, Citation]] = (),
    ) -> list[Lesson]:
        """Merge in the lessons, and cite verdicts on earlier ones. Returns those that changed."""
        clean = (Lesson.model_validate(redacted(lesson.model_dump())) for lesson in lessons)
        admitted, verdicts = list(filter(self.admits, clean)), list(verdicts)
        if not admitted and not verdicts:
            return []
        with self._changing(subject):
            before = {lesson.id: lesson for lesson in self.lessons()}
            known = dict(before)
            for lesson in admitted:
                same = next((one for one in known.values() if one.says_the_same(lesson)), None)
                known[(same or lesson).id] = same.merging(lesson) if same else lesson
            for name, citation in verdicts:
                known |= {name: known[name].citing([citation])} if name in known else {}
            changed = [lesson for name, lesson in known.items() if lesson != before.get(name)]
            for lesson in changed:
                self._keep_harness(lesson.harness or "", harnesses)
                text = json.dumps(lesson.model_dump(), indent=1, ensure_ascii=False)
                self._write(f"lessons/{lesson.id}.json", text + "\n")
        return changed

    def remove(self, name: str) -> Lesson:
        lesson = self.get(name)
        with self._changing(f"Remove the lesson {lesson.id}"):
            (self.folder / "lessons" / f"{lesson.id}.json").unlink(missing_ok=True)
        return lesson

    def _keep_harness(self, name: str, harnesses: Mapping[str, Texts]) -> None:
        for path, text in harnesses.get(name, {}).items():
            if is_inside(path) and not self.held_out(text):
                with suppress(FileExistsError, NotADirectoryError, IsADirectoryError, UnicodeError):
                    self._write(f"harnesses/{name}/{path}", redact(text))

    def _write(self, path: str, text: str) -> None:
        (target := self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        (staged := self.folder / ".git" / STAGING_NAME).write_bytes(text.encode("utf-8", "replace"))
        staged.replace(target)

    @contextmanager
    def _changing(self, subject: str) -> Iterator[None]:
        """Lock the library, and commit what was changed meanwhile."""
        marker = self.folder / ".git" / "harnessopt-lessons"  # also the lock
        if not marker.exists():
            self._create(marker)
        with locked(marker):
            used = self._harnesses_in_use()
            yield
            for name in used - self._harnesses_in_use():  # it stays in the history
                shutil.rmtree(self.folder / "harnesses" / name, ignore_errors=True)
            self._git("add", "--all", "--force", ".")
            if run_git(self.folder, *_OWN, "diff", "--cached", "--quiet")[0]:
                self._git("commit", "-qm", subject)

    def _harnesses_in_use(self) -> set[str]:
        return {lesson.harness for lesson in self.lessons() if lesson.harness}

    def _create(self, marker: Path) -> None:
        self.folder.mkdir(0o700, parents=True, exist_ok=True)  # lessons quote the user's tasks
        if {path.name for path in self.folder.iterdir()} - {".git", "lessons", "harnesses"}:
            raise InputError(f"{self.folder} holds other files; give lessons a folder of their own")
        self._git("init", "-q", place=())
        marker.touch()

    def _git(self, *arguments: str, place: tuple[str, ...] = _OWN) -> None:
        status, _, error = run_git(self.folder, *place, *_IDENTITY, *_UNHOOKED, *arguments)
        if status:
            raise HarnessoptError(f"{self.folder}: git {arguments[0]} failed: {error.strip()}")
