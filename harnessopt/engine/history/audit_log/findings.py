"""What a verification has to say."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from harnessopt.core.result import Result
from harnessopt.harness.seals import Entry


class Problem(Result):
    """Something that does not agree."""

    kind: str
    text: str
    event: int | None
    commit: str | None


class Caveat(Result):
    """Something that could not be checked."""

    kind: str
    text: str
    commit: str | None


@dataclass
class Findings:
    problems: list[Problem] = field(default_factory=list)
    limits: list[Caveat] = field(default_factory=list)

    def problem(
        self, kind: str, text: str, event: int | None = None, commit: str | None = None
    ) -> None:
        self.problems.append(Problem(kind=kind, text=text, event=event, commit=commit))

    def limit(self, kind: str, text: str, commit: str | None = None) -> None:
        self.limits.append(Caveat(kind=kind, text=text, commit=commit))


def named(entry: Entry) -> str:
    about = " ".join(filter(None, [entry["kind"], str(entry.get("id", ""))]))
    return f"event {entry['event']} ({about}{', run ' * bool(entry['run'])}{entry['run']})"


def some(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
