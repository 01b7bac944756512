"""`transfer --to`: writing a harness out for another runtime."""

import os
from pathlib import Path
from typing import Any

from harnessopt.core.config import Config
from harnessopt.core.errors import InputError, did_you_mean
from harnessopt.engine.project import Project
from harnessopt.features.transfer.layouts import Export
from harnessopt.harness.conventions import CONVENTIONS
from harnessopt.harness.instructions import cut_off
from harnessopt.harness.layout import Layout, lineage
from harnessopt.harness.snapshot import Harness


def export(directory: Path, runtime: str, out: Path) -> dict[str, Any]:
    if runtime not in (known := ["native", *CONVENTIONS]):
        raise InputError(f"cannot export to '{runtime}'; {did_you_mean(runtime, known)}")
    project = Project(directory, measuring=False)
    if runtime == project.runtime_name:
        raise InputError(f"the harness is already laid out for {runtime}")
    layout = Layout.of(Config(runtime=runtime), out, [])
    done = Export(project.working_harness(), layout)
    if not (done.files or done.lost):
        raise InputError(f"{project.root}: there is no harness here to export")
    for path in done.files:
        above = (out / folder for folder in lineage(path)[1:])
        if os.path.lexists(out / path) or any(p.is_symlink() or p.is_file() for p in above):
            raise InputError(
                f"{out / path} already exists, or its folder is taken; nothing was written"
            )
    harness = Harness.of(done.files, layout)
    harness.write_to(out)
    cut = [
        {"path": path, "reason": "Codex reads only its first 32 KiB"} for path in cut_off(harness)
    ]
    lost = done.lost + cut
    return {"runtime": runtime, "out": str(out), "carried": done.carried, "not_carried": lost}
