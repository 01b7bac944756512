"""What a verification has to say."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from harnessopt.harness.seals import Entry


@dataclass
class Findings:
    problems: list[dict[str, Any]] = field(default_factory=list)  # what does not agree
    limits: list[dict[str, Any]] = field(default_factory=list)  # what could not be checked

    def problem(
        self, kind: str, text: str, event: int | None = None, commit: str | None = None
    ) -> None:
        self.problems.append({"kind": kind, "text": text, "event": event, "commit": commit})

    def limit(self, kind: str, text: str, commit: str | None = None) -> None:
        self.limits.append({"kind": kind, "text": text, "commit": commit})


def named(entry: Entry) -> str:
    about = " ".join(filter(None, [entry["kind"], str(entry.get("id", ""))]))
    return f"event {entry['event']} ({about}{', run ' * bool(entry['run'])}{entry['run']})"


def some(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
