"""`--sandbox none`: the limits and the clean environment, and nothing else."""

from collections.abc import Sequence
from pathlib import Path


class Unconfined:
    name = "none"
    enforces: frozenset[str] = frozenset()

    def wrap(
        self, argv: list[str], writable: Sequence[Path], readable: Sequence[Path]
    ) -> list[str]:
        return argv
