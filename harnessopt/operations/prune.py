"""`prune`: a run that only removes."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from harnessopt.core.nouns import COMPONENTS
from harnessopt.harness.pieces import pieces_of
from harnessopt.operations.project import Project, Watcher
from harnessopt.operations.run import RunOptions, run
from harnessopt.search.overlap import find_overlaps


def prune(directory: Path, options: RunOptions, watch: Watcher | None = None) -> dict[str, Any]:
    result = run(directory, replace(options, rounds=0, prune="all"), watch)
    project = Project(directory, measuring=False)
    with project.journal() as journal:
        found = [event.data["pieces"] for event in journal.events("removals", run=result["run"])]
    removal = next(iter(result["candidates"]), None)
    landed, pieces = bool(removal and removal["landed"]), found[-1] if found and removal else []
    repository = project.require_repository()
    before = repository.harness(result["baseline"])
    after = repository.harness(removal["commit"]) if removal and landed else before
    left = find_overlaps(pieces_of(after))
    return result | {
        "removed": pieces if landed else [],
        "not_removed": [] if landed else pieces,
        "repeats": [[one.place, other.place] for one, other in left.repeats.items()],
        "contradictions": [
            [one.place, other.place]
            for one, others in left.opponents.items()
            for other in others
            if (one.path, one.lines.start) < (other.path, other.lines.start)
        ],
        "sizes": {
            name: {"before": before.size(name), "after": after.size(name)}
            | {"limit": project.config.size_limit(name)}
            for name in COMPONENTS
            if before.size(name)
        },
    }
