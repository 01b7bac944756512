"""Reasons to reject an edit before it costs a rollout."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from harnessopt.core.config import Config
from harnessopt.core.errors import InputError
from harnessopt.core.nouns import Edit
from harnessopt.harness.content import split_frontmatter
from harnessopt.harness.snapshot import Harness
from harnessopt.runtimes.base import Runtime

_SETTING = re.compile(r"model|effort|reasoning|thinking|permission|tools|network|sandbox|mcp|hooks")


def scope_fault(edit: Edit, edited: Harness, ignored: Sequence[str]) -> str:
    """What keeps the edit from being committed as written."""
    if edited.refused:
        return edited.refused
    for path in (edited.real(path) or path for path in edit.files):
        if not edited.layout.component_of(path):
            return f"{path} is outside the components"
        if path in ignored:
            return f"{path} is ignored by git, or in a submodule"
    for path in edited.files:
        if any(str(folder) in edited.files for folder in PurePosixPath(path).parents):
            return f"{path} lies under a file"
    return edit.defect


def content_fault(
    parent: Harness, candidate: Harness, config: Config, runtime: Runtime
) -> str | None:
    changed = candidate.changed_from(parent)
    if not changed:
        return "it changes nothing"
    for component in candidate.layout.components_of(changed):
        if component in config.frozen:
            return f"{component} is frozen"
        size, limit = candidate.size(component), config.size_limit(component)
        if size > max(limit, parent.size(component)):
            return f"{component} would be {size:,} bytes, past its size limit of {limit:,}"
    try:
        for path in (path for path in changed if path.endswith(".md")):
            if _settings(parent, path) != _settings(candidate, path):
                return f"{path} changes a model, effort, permission or network setting"
        runtime.load(candidate)
    except InputError as error:
        return f"it does not load: {error}"
    if not {*changed} & {*runtime.reads(parent), *runtime.reads(candidate)}:
        return f"the runtime does not read {changed[0]}, so nothing could change"
    return None


def _settings(harness: Harness, path: str) -> dict[str, object]:
    frontmatter = split_frontmatter(harness.text(path))[0]
    return {key: value for key, value in frontmatter.items() if _SETTING.search(str(key).lower())}
