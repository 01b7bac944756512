"""A harness whose agent is the judge, whose prompt is the rubric, and whose tasks are labels."""

import json
from pathlib import Path
from typing import Any

import yaml

from harnessopt.core.config import CONFIG_NAME
from harnessopt.core.errors import InputError
from harnessopt.core.files import replace_text
from harnessopt.core.result import CommandResult
from harnessopt.engine.project import Project
from harnessopt.features.judge.agreement import labels_in, located, rubric_of
from harnessopt.harness.ignoring import ignore_like
from harnessopt.suites.labelled_outputs import Label
from harnessopt.suites.scorers.judge import case_of

_RUBRIC, _TASKS = "rubric.md", "tasks.jsonl"
_GUIDANCE = (
    "The prompt is a rubric by which a model grades outputs. Make it agree with the labels by "
    "saying in general terms what passes and what fails. Leave the form of the reply alone."
)


class RubricHarness(CommandResult):
    directory: str
    rubric: str  # the path of its file
    tasks: int


def write(directory: Path, path: Path, rubric: str | None, out: Path) -> RubricHarness:
    project = Project(directory)
    text, path = rubric_of(project, rubric), located(path, project)
    # The suite's proposers read the rubric, so it must not be learnt from its held-out tasks.
    labels = labels_in(project, path, with_held_out=False)
    files = {
        _RUBRIC: f"{text}\n",
        _TASKS: "".join(json.dumps(_task(label)) + "\n" for label in labels),
        CONFIG_NAME: yaml.safe_dump(_settings(project), sort_keys=False, allow_unicode=True),
    }
    if taken := [name for name in files if (out / name).exists()]:
        raise InputError(f"{out / taken[0]} exists already; give --out a new folder")
    try:
        out.mkdir(parents=True, exist_ok=True)
        ignore_like(out, out / _TASKS, [path, *project.suites.files])
        for name, content in files.items():
            replace_text(out / name, content)
    except OSError as error:
        raise InputError(f"{out}: cannot write there ({error.strerror})") from None
    return RubricHarness(directory=str(out), rubric=str(out / _RUBRIC), tasks=len(labels))


def _task(label: Label) -> dict[str, Any]:
    return {
        "id": f"line-{label.line}",
        "input": case_of(label.task, label.output),
        "target": "pass" if label.good else "fail",
        "why": label.why,
    }


def _settings(project: Project) -> dict[str, Any]:
    """The project's models and caps, with its judge as the agent. Only the rubric can change."""
    config = project.config
    given = config.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    usual = {"name": config.model.name} | given.get("model", {})
    usual = {key: value for key, value in usual.items() if key not in ("max_tokens", "temperature")}
    return {
        "model": given.get("judge_model", usual),
        "proposer_model": given.get("proposer_model", {**usual}),
        "components": {"system_prompt": [_RUBRIC]},
        "suites": [{"path": _TASKS, "scorer": "grade"}],
        "proposers": ["reflective"],
        "guidance": _GUIDANCE,
        **({"budget": given["budget"]} if "budget" in given else {}),
    }
