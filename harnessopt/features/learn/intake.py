"""Taking logs in: only what is new, without secrets, and without held-out tasks."""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harnessopt.core.errors import InputError
from harnessopt.core.journal.store import Journal
from harnessopt.core.secrets import redact
from harnessopt.features.learn.drafts import Drafts
from harnessopt.features.learn.evidence import HeldOut
from harnessopt.features.learn.importers.base import Trace
from harnessopt.features.learn.importers.failures import Failure, find_failures
from harnessopt.features.learn.importers.reading import read_bytes, read_trace
from harnessopt.features.learn.pending import FAILURE, OWNER, VERSION, stored


@dataclass
class Intake:
    new_logs: int = 0  # new, or grown
    known_logs: int = 0
    failures: int = 0
    withheld: int = 0
    drafted: int = 0
    drafts: str | None = None
    warnings: list[str] = field(default_factory=list)


def take_in(
    journal: Journal,
    files: Sequence[Path],
    required: Collection[Path],
    held_out: HeldOut,
    drafts: Drafts,
) -> Intake:
    """A log counts as read only once all that it gave is stored."""
    intake = Intake()
    for path in files:
        try:
            data = read_bytes(path)
            if journal.find(content := f"log {hashlib.sha256(data).hexdigest()}"):
                intake.known_logs += 1
                continue
            trace = read_trace(path, data)
        except InputError as error:
            if path in required:
                raise
            intake.warnings.append(redact(f"skipped {error}"))
            continue
        for failure, hidden in _failures(trace, held_out):
            if journal.find(failure.key):
                continue
            if hidden or held_out.within(kept := stored(failure, path.name)):
                journal.append(OWNER, "log_withheld", {"version": VERSION}, failure.key)
                intake.withheld += 1
                continue
            intake.drafted += drafts.add(failure, kept)
            journal.append(OWNER, FAILURE, kept, failure.key)
            intake.failures += 1
        journal.append(OWNER, "log_read", {"version": VERSION, "format": trace.format}, content)
        intake.new_logs += 1
        intake.warnings += trace.warnings
    intake.drafts = str(drafts.path) if intake.drafted else None
    return intake


def _failures(trace: Trace, held_out: HeldOut) -> Iterator[tuple[Failure, bool]]:
    """Once a held-out task has been asked, anything in its conversation could give it away."""
    for conversation in trace.conversations:
        failures = list(find_failures(conversation))
        prompts = [step.text for step in conversation.steps if step.kind == "prompt"]
        hidden = bool(failures) and held_out.within(prompts)
        yield from ((failure, hidden) for failure in failures)
