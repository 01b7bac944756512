"""Taking logs in: only what is new, without secrets, and without held-out tasks."""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from harnessopt.core.errors import InputError
from harnessopt.core.journal.store import Journal
from harnessopt.core.secrets import redact
from harnessopt.features.learn.drafts import Drafts
from harnessopt.features.learn.events import OWNER, LogRead, LogWithheld
from harnessopt.features.learn.failures import as_event
from harnessopt.features.learn.held_out import HeldOut
from harnessopt.features.learn.importers.base import Trace
from harnessopt.features.learn.importers.detect import FoundFailure, find_failures
from harnessopt.features.learn.importers.reading import read_bytes, read_trace
from harnessopt.features.learn.results import Intake


def take_in(
    journal: Journal,
    files: Sequence[Path],
    required: Collection[Path],
    held_out: HeldOut,
    drafts: Drafts,
) -> Intake:
    """Store the new failures of these logs, and draft tasks from them.

    A log counts as read only once all that it gave is stored. A file that is not `required` is
    skipped if it is no log.
    """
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
            if hidden or held_out.within((kept := as_event(failure, path.name)).payload()):
                journal.append(OWNER, LogWithheld(), key=failure.key)
                intake.withheld += 1
                continue
            intake.drafted += drafts.add(failure, kept)
            journal.append(OWNER, kept, key=failure.key)
            intake.failures += 1
        journal.append(OWNER, LogRead(format=trace.format), key=content)
        intake.new_logs += 1
        intake.warnings += trace.warnings
    intake.drafts = str(drafts.path) if intake.drafted else None
    return intake


def _failures(trace: Trace, held_out: HeldOut) -> Iterator[tuple[FoundFailure, bool]]:
    """Each failure, and whether to withhold it.

    Once a held-out task has been asked, anything in its conversation could give it away.
    """
    for conversation in trace.conversations:
        failures = list(find_failures(conversation))
        prompts = [step.text for step in conversation.steps if step.kind == "prompt"]
        hidden = bool(failures) and held_out.within(prompts)
        yield from ((failure, hidden) for failure in failures)
