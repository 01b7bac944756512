"""An OpenAI Evals registry file, which names the samples and their grader."""

import os
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from harnessopt.core.errors import InputError
from harnessopt.core.files import YamlFile
from harnessopt.core.nouns import Task, as_text
from harnessopt.suites.formats.reading import Reading
from harnessopt.suites.formats.records import read_records
from harnessopt.suites.readers import rows_as_written

_SCORERS: dict[str, dict[str, Any]] = {
    "evals.elsuite.basic.match:Match": {"type": "prefix"},
    "evals.elsuite.basic.includes:Includes": {
        "type": "contains",
        "ignore_case": False,
        "whole_words": False,
    },
    "evals.elsuite.basic.fuzzy_match:FuzzyMatch": {"type": "fuzzy"},
    "evals.elsuite.basic.json_match:JsonMatch": {"type": "json_match"},
}


def is_registry(data: object) -> bool:
    entries = data.values() if isinstance(data, dict) else ()
    return any(isinstance(one, dict) and "class" in one for one in entries)


def read_registry(reading: Reading, file: YamlFile) -> None:
    name = _chosen(reading, file)
    grader, where = str(file.data[name]["class"]), f"{file.name}:{file.line([name])}"
    args = args if isinstance(args := file.data[name].get("args"), dict) else {}
    registry, obstacles = reading.path, []
    samples = _data_file(reading, args, "samples_jsonl", where)
    if scorer := _SCORERS.get(grader):
        if str(args.get("ignore_case")).lower() == "true":
            scorer = scorer | {"ignore_case": True}
        reading.imply_scorer(f"for the class {grader}", **scorer)
    elif not reading.chose("scorer"):
        obstacles = [f"the grader {grader[:100]} (a `scorer` in harness.yaml can stand in)"]
    if reading.chose("scorer") and scorer != reading.settings.scorer.model_dump(exclude_unset=True):
        reading.notes.append(f"the scorer {reading.settings.scorer.kind} stands in for {grader}")
    shots = _examples(reading, args, where)
    rows = ((line, _with_examples(row, shots)) for line, row in rows_as_written(samples, "input"))
    reading.path = samples
    reading.imply(input="input", target="ideal")
    read_records(reading, rows, obstacles)
    reading.path = registry
    if reading.settings.scorer.kind == "json":
        reading.rows = [(_with_one_ideal(task), line, split) for task, line, split in reading.rows]


def _with_one_ideal(task: Task) -> Task:
    """Unwrap a list of ideal answers, which the json scorer would take for the answer."""
    if not isinstance(task.target, list) or not task.target:
        return task
    several = ["a JsonMatch row with several `ideal` answers"] * (len(task.target) > 1)
    return replace(task, target=task.target[0], obstacles=(*task.obstacles, *several))


def _chosen(reading: Reading, file: YamlFile) -> str:
    """The entry that `eval:` or else the first name leads to."""
    entries = {name: one for name, one in file.data.items() if isinstance(one, dict)}
    evals = [name for name, one in entries.items() if "class" in one]
    name = first = reading.settings.eval or next(iter(entries))
    for _ in entries:  # aliases may go in a circle
        name = name if name in evals else as_text(entries.get(name, {}).get("id"))
    if name not in evals:
        raise InputError(f"{file.name}:1: no eval '{first}'; it has: {', '.join(evals)[:300]}")
    if not reading.settings.eval and (others := [one for one in evals if one != name]):
        reading.notes.append(f"read {name}; `eval: NAME` takes one of {', '.join(others)[:300]}")
    return name


def _data_file(reading: Reading, args: dict[str, Any], key: str, where: str) -> Path:
    if not isinstance(name := args.get(key), str):
        raise InputError(f"{where}: this eval has no args.{key}, so only its own code can run it")
    folder = reading.path.parent
    places = [folder.parent / "data" / name, folder / "data" / name, folder / name]
    if not (found := next(filter(os.path.isfile, places), None)):
        raise InputError(f"{where}: {key}: {places[0]} is not there")
    reading.files.append(found := found.resolve())
    return found


def _examples(reading: Reading, args: dict[str, Any], where: str) -> list[Any]:
    if not (count := str(args.get("num_few_shot") or 0)).isdecimal() or len(count) > 6:
        raise InputError(f"{where}: num_few_shot is a whole number, not '{count[:60]}'")
    if not int(count):
        return []
    path, messages = _data_file(reading, args, "few_shot_jsonl", where), []
    for line, row in islice(rows_as_written(path, "sample"), int(count)):
        if not isinstance(row, dict) or not isinstance(row.get("sample"), list):
            raise InputError(f"{path}:{line}: an example has messages under 'sample'")
        messages += row["sample"]
    return messages


def _with_examples(row: Any, examples: list[Any]) -> Any:
    """The row with the examples added, and with real roles for `example_user` and the like."""
    if not isinstance(row, dict) or not isinstance(given := row.get("input"), list) or not given:
        return row
    roles = {"example_user": "user", "example_assistant": "assistant"}
    messages = [
        one | {"role": roles.get(str(one.get("name")), one.get("role"))}
        if isinstance(one, dict)
        else one
        for one in (*given[:-1], *examples, given[-1])
    ]
    return row | {"input": messages}
