"""Whether the folder that the sides write in is theirs, or was the project's own before them."""

import os
from pathlib import Path

from harnessopt.core.config import Config
from harnessopt.features.coevolve.settings import FOLDER
from harnessopt.harness.layout import Layout

SIDES_LAYOUT = Layout.of_folder(FOLDER)
_TELLTALE = {"rigs", "mechanism", "curriculum.yaml", "user.yaml", "critic.yaml"}
_TELLTALE |= {"phrasings.jsonl", "advice.jsonl"}
_ORDINARY = {"tasks.jsonl", "labels.jsonl", "rubric.md", "tests", "README.md"}  # may be anyone's


def belongs_to_project(root: Path, config: Config) -> bool:
    """If it holds a suite or a component, or holds other files and none that a side writes."""
    listed = [suite.path for suite in (*config.suites, *config.regression_suites)]
    listed += [path for paths in (config.components or {}).values() for path in paths]
    folder = root / FOLDER
    if any(Path(os.path.normpath(root / path)).is_relative_to(folder) for path in listed):
        return True
    if folder.is_symlink() or folder.is_file():
        return True
    names = {path.name for path in folder.glob("[!.]*")}
    return bool(names - _ORDINARY) and not names & _TELLTALE
