"""One task a row: our own suites, any table, and the rows of Inspect and OpenAI Evals."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from statistics import median
from string import ascii_uppercase
from typing import Any

from harnessopt.core.errors import InputError
from harnessopt.core.nouns import as_text
from harnessopt.suites.columns import NoColumn, Role, column_name, likeliest, likeliest_input
from harnessopt.suites.formats.reading import Reading
from harnessopt.suites.readers import BINARY, NoRows, tidied

_SAMPLE = 1000  # rows whose fields show which columns there are
_ASSERTION = re.compile(r"(not-)?(i?contains(-\w+)?|equals|llm-rubric|starts-with):|is-json$")
UNSEEN_CHOICES = (
    "the targets are letters, and the agent is not shown `choices`; set `choices: true` on the "
    "suite to list them after each input"
)
_HUMANEVAL = {
    "answer_file": "solution.py",
    "answer_prefix": "{prompt}",
    "verify": "python check.py",
    "verify_seconds": 20,
    "verify_files": {
        "check.py": 'from solution import *\n{test}\ncheck({entry_point})\nprint("PASS")\n'
    },
}


def read_records(
    reading: Reading, rows: Iterable[tuple[int, Any]], obstacles: Sequence[str] = ()
) -> None:
    """Make a task of each row. `obstacles` are those of every task."""
    path, rows = reading.path, iter(rows)
    if not (first := list(islice(rows, _SAMPLE))):
        return
    if not isinstance(first[0][1], dict):
        raise NoRows(f"{path}:{first[0][0]}: a task is an object with 'input'")
    sample = [row for _, row in first if isinstance(row, dict)]
    guessed = _find_columns(reading, sample, f"{path}:{first[0][0]}")
    # A text file with `input` and `target` has always been read without its choices.
    if guessed or reading.in_folder or path.suffix.lower() in BINARY:
        shows = reading.settings.choices is not False
    else:
        shows = bool(reading.settings.choices)
    letters = 0
    for line, row in chain(first, rows):
        if not isinstance(row, dict):
            raise InputError(f"{path}:{line}: a task is an object with '{reading.settings.input}'")
        letters = max(letters, _add(reading, line, tidied(row, path), list(obstacles), shows))
    if obstacles:
        reading.unscorable = None
    if letters:
        reading.imply(choices=True)
    _note_scoring(reading, letters, guessed)


def _find_columns(reading: Reading, sample: list[dict[Any, Any]], where: str) -> bool:
    """Settle the input and target columns, and return whether any had to be guessed."""
    names = [*dict.fromkeys(str(name) for row in sample for name in row)]
    settings, known, guesses = reading.settings, set(map(column_name, names)), {}

    def guess(role: Role, among: list[str]) -> None:
        wanted = getattr(settings, role)
        rivals = likeliest(among, role) if wanted == role else []
        clear = len(rivals) == 1
        if wanted == role == "input":
            rivals, clear = likeliest_input(among, sample)
        if clear:
            guesses[role] = rivals[0]
        elif role == "input":
            raise NoColumn(where, role, wanted, names, rivals)
        elif scored and among:
            reading.unscorable = NoColumn(where, role, wanted, names, rivals)

    scored = settings.scorer.needs_target and not settings.verified
    aimless = column_name(settings.target) not in known
    if {"prompt", "entry_point", "test"} <= known and aimless and scored:
        environment = {"type": "workspace", "options": _HUMANEVAL}
        reading.imply(input="prompt", scorer=None, environment=environment)
        reading.notes.append("read as HumanEval: each answer is tested in the sandbox")
        return False
    if column_name(settings.input) not in known:
        others = [name for name in names if column_name(name) != column_name(settings.target)]
        guess("input", others + ["target"] * (not aimless))
    if aimless and (scored or (guesses and not settings.verified)):
        taken = column_name(guesses.get("input", settings.input))
        others = [name for name in names if column_name(name) != taken]
        guess("target", others)
    if guesses:
        reading.imply(**guesses)
        used = {*map(column_name, (reading.settings.input, reading.settings.target))}
        unused = [n for n in names if column_name(n) not in {*used, "id", "split", "critical"}]
        taken = " and ".join(f"'{name}' as the {role}" for role, name in guesses.items())
        unseen = f"; the agent is not shown {', '.join(unused)[:200]}" * bool(unused)
        reading.notes.append(f"took {taken} (to change that, set `input:` or `target:`){unseen}")
    return bool(guesses)


def _add(
    reading: Reading, line: int, row: dict[Any, Any], obstacles: list[str], shows: bool
) -> int:
    """Add a row as a task. Returns the number of lettered choices that were added to its input."""
    settings, fields = reading.settings, {column_name(key): key for key in row}

    def take(name: str) -> Any:
        value = row.get(fields.pop(column_name(name), None))
        return value.strip() if isinstance(value, str) else value

    if column_name(settings.input) not in fields:
        raise NoColumn(f"{reading.path}:{line}", "input", settings.input, row, ())
    given, target = take(settings.input), take(settings.target)
    own = {"name": take("id"), "split": take("split"), "critical": take("critical")}
    metadata = {str(key): row[key] for key in fields.values()}
    choices = []
    if not settings.environment:
        obstacles += _inspect_obstacles(metadata) if settings.scorer.needs_target else []
        unseen = _unseen_choices(given, target, metadata.get("choices"))
        if unseen and shows and isinstance(target, list) and len(target) > 1:
            obstacles.append("a question with several right choices")
        elif unseen and shows:
            choices, target = unseen, target[0] if isinstance(target, list) else target
            given = _with_choices(given, choices)
        elif unseen and settings.choices is None and UNSEEN_CHOICES not in reading.notes:
            reading.notes.append(UNSEEN_CHOICES)
    is_eval = column_name(settings.target) == "ideal"
    if is_eval and target in (None, "", []):
        obstacles += ["a row with no `ideal` answer"] * settings.scorer.needs_target
    if is_eval and isinstance(given, list) and given and all(map(_is_system, given)):
        given = [*given[:-1], given[-1] | {"role": "user"}]  # an agent needs something to answer
    if faults := list(_message_obstacles(given, is_eval)):
        given, obstacles = as_text(given)[:2000], obstacles + faults
    reading.add(reading.path, line, given, target, metadata, obstacles=obstacles, **own)
    return len(choices)


def _unseen_choices(given: object, target: object, choices: object) -> list[str]:
    """Inspect's `choices`, where the target is one's letter and the input does not list them."""
    choices = choices.split(",") if isinstance(choices, str) else choices
    if not (given and isinstance(choices, list)):
        return []
    texts = [as_text(choice).strip() for choice in choices]
    right, letters = target if isinstance(target, list) else [target], ascii_uppercase[: len(texts)]
    if not (1 < len(texts) <= 26 and right and all(one in list(letters) for one in right)):
        return []
    lettered = re.search(r"(?s)(\b|\\n)A[).:].+(\b|\\n)B[).:]", as_text(given))
    return [] if lettered or {*texts} <= {*letters} else texts


def _with_choices(given: Any, choices: list[str]) -> Any:
    listed = "\n".join(f"{a}) {b}" for a, b in zip(ascii_uppercase, choices, strict=False))
    asked = f"{listed}\n\nAnswer with the letter of your choice."
    if isinstance(given, list):
        return [*given, {"role": "user", "content": asked}]
    return f"{given}\n\n{asked}"


def _is_system(message: object) -> bool:
    return isinstance(message, dict) and message.get("role") == "system"


def _message_obstacles(given: object, is_eval: bool) -> Iterator[str]:
    """What other tools' messages may hold, and ours may not."""
    messages = [one for one in given if isinstance(one, dict)] if isinstance(given, list) else []
    for message in messages:
        content = message.get("content")
        if message.get("role") in ("tool", "function") or message.get("tool_calls"):
            if message.get("role") != "assistant" or content is None:
                yield "an input with tool calls"
        elif content is None and is_eval:
            yield "a message with no text"
        for part in content if isinstance(content, list) else ():
            if isinstance(part, dict) and part.get("text") is None and part.get("type"):
                yield f"an input with a part of the type {as_text(part['type'])[:40]}"


def _inspect_obstacles(fields: dict[str, Any]) -> Iterator[str]:
    sandbox = fields.get("sandbox")
    if isinstance(sandbox, dict | list) or sandbox in ("docker", "k8s", "local"):
        yield f"Inspect's sandbox {as_text(sandbox)[:80]}"
    if isinstance(files := fields.get("files"), dict) and files:
        yield "a task with `files` and no `environment` to put them in"
    if str(fields.get("setup")).startswith("#!") or str(fields.get("setup")).endswith(".sh"):
        yield "Inspect's `setup` script"


def _are_prose(answers: list[str]) -> bool:
    return median([len(re.findall(r"[.,] \w+ ", one)) for one in answers[:_SAMPLE]] or [0]) >= 3


def _note_scoring(reading: Reading, letters: int, guessed: bool) -> None:
    tasks = [task for task, _, _ in reading.rows]
    answers = [task.target for task in tasks if isinstance(task.target, str)]
    if letters and len(answers) == len(tasks) and {*answers} <= {*ascii_uppercase}:
        choices = list(ascii_uppercase[:letters])
        reading.imply_scorer("since the targets are letters", type="choice", choices=choices)
    elif guessed and answers and all(re.search(r"\n#### [-\d.,]+$", one) for one in answers):
        reading.imply_scorer("since each target ends in `#### NUMBER`", type="numeric")
    elif guessed and any(map(_ASSERTION.match, answers[:_SAMPLE])):
        reading.notes.append(
            "some targets look like promptfoo's assertions; to run them, name the column __expected"
        )
    elif _are_prose(answers) and not (reading.chose("scorer") or reading.settings.environment):
        reading.notes.append(
            "the targets are prose, which no reply will match exactly; have a model grade "
            'them with scorer: {judge: "Agrees with the reference"}'
        )
    if column_name(reading.settings.target) == "ideal":
        if not reading.chose("scorer") and guessed:
            reading.notes.append("the scorer is exact; list its evals/*.yaml to get its own grader")
        inputs = (task.input for task in tasks if isinstance(task.input, list))
        if own := sum(messages[0]["role"] == "system" for messages in inputs):
            reading.notes.append(
                f"{own} task(s) have a system message of their own, which no edit can change"
            )
