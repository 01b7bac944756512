"""`check`: what was found, and what would go wrong, with no model call."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harnessopt.core.config import CONFIG_NAME
from harnessopt.core.errors import HarnessoptError
from harnessopt.core.nouns import COMPONENTS, SPLITS
from harnessopt.harness.content import split_frontmatter
from harnessopt.harness.snapshot import Harness, component_files
from harnessopt.operations import measuring
from harnessopt.operations.project import Project
from harnessopt.operations.run import DEFAULT_ROUNDS, build_proposers, proposer_roles
from harnessopt.search.leaks import unquoted
from harnessopt.search.plan import make_plan


def check(
    directory: Path, runtime: str | None = None, suites: list[Path] | None = None
) -> dict[str, Any]:
    project = Project(directory, suites=suites, runtime=runtime)
    harness, loaded = project.working_harness(), project.suites
    project.runtime.load(harness)
    everything = loaded.tasks + loaded.regression
    described = [
        {
            "path": suite.config.path,
            "tasks": len(tasks := [task for task in everything if task.suite == number]),
            "scorer": suite.config.scorer.kind,
            "regression": suite.regression,
            "splits": {}
            if suite.regression
            else {s: sum(t.split == s for t in tasks) for s in SPLITS},
        }
        for number, suite in enumerate(loaded.each)
    ]
    return {
        "runtime": project.runtime_name,
        "model": project.config.model.name,
        "components": {name: harness.paths(name) for name in COMPONENTS},
        "suites": described,
        "warnings": [*_file_warnings(project, harness), *_run_warnings(project, harness)],
    }


def _file_warnings(project: Project, harness: Harness) -> Iterator[str]:
    def some(paths: list[str]) -> str:
        return ", ".join(paths[:5]) + (f" and {len(paths) - 5} more" if len(paths) > 5 else "")

    if not (project.root / CONFIG_NAME).exists():
        yield f"there is no {CONFIG_NAME}; `harnessopt init` writes one"
    if not harness.files:
        yield "the harness has no component files, such as system.md"
    if ignored := sorted({*component_files(project.root, project.layout)} - {*harness.files}):
        yield f"ignored by git or in a submodule, so not part of the harness: {some(ignored)}"
    if unread := sorted({*harness.files} - {*project.runtime.reads(harness)}):
        yield f"the {project.runtime_name} runtime does not read {some(unread)}"
    for path in harness.paths("skills"):
        if os.path.basename(path) == "SKILL.md" and not split_frontmatter(harness.text(path))[
            0
        ].get("description"):
            yield f"{path}:1: the skill has no description in its frontmatter"
    for name in COMPONENTS:
        if harness.size(name) > project.config.size_limit(name):
            yield f"{name} is past its size limit, so no edit may grow it (size_limits)"


def _run_warnings(project: Project, harness: Harness) -> Iterator[str]:
    config, suites = project.config, project.suites
    if not suites.tasks:
        yield "there is no suite to measure with"
        return
    held_out = [task for task in suites.tasks if task.split != "train"]
    if quoted := len(held_out) - len(unquoted(held_out, harness)):
        yield f"the harness already quotes {quoted} validation or test task(s)"
    try:
        build_proposers(project, "auto")
    except HarnessoptError as error:
        if error.exit_status == 2:
            raise
        yield str(error)
    try:
        models = measuring.models_for(project, proposer_roles(project))
        caps = measuring.caps_for(project, None, models)[0]
        agent = project.runtime.load(harness)
        yield from make_plan(config, suites, agent, models, caps, DEFAULT_ROUNDS)["warnings"]
        for model in models.values():
            if not model.name.startswith("local/"):  # that would download it
                model.prepare()
    except HarnessoptError as error:
        yield str(error)
