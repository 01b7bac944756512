"""`prune`: a run that only removes."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from harnessopt.core.nouns import COMPONENTS
from harnessopt.engine.project import Project, Watcher
from harnessopt.engine.results import outage
from harnessopt.engine.run.options import RunOptions
from harnessopt.engine.run.run import run
from harnessopt.engine.search.prune import find_overlaps
from harnessopt.harness.pieces import pieces_of


def prune(directory: Path, options: RunOptions, watch: Watcher | None = None) -> dict[str, Any]:
    result = run(directory, replace(options, rounds=0, prune="all"), watch).as_json()
    project = Project(directory, measuring=False)
    with project.journal() as journal:
        events = journal.events("removals", "proposed", run=result["run"])
        # An outage must not read as "nothing is idle".
        if not result["candidates"] and (error := outage(journal, result["run"])):
            result.setdefault("error", error)
    found = {b.data["id"]: a.data["pieces"] for a, b in pairwise(events) if b.kind == "proposed"}
    removals = result["candidates"]  # what runs added, and then the user's own
    landed = [one for one in removals if one["landed"]]
    pieces: dict[bool, list[Any]] = {True: [], False: []}
    for removal in removals:
        pieces[removal["landed"]] += found[removal["id"]]
    repository = project.require_repository()
    before = repository.harness(result["baseline"])
    after = repository.harness(landed[-1]["commit"]) if landed else before
    left = find_overlaps(pieces_of(after))
    return result | {
        "removed": pieces[True],
        "not_removed": pieces[False],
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
