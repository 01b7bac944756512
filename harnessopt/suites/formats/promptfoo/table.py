"""A row of a promptfoo table, as the test that a config would spell out."""

import re
from difflib import get_close_matches
from typing import Any

from harnessopt.suites.columns import is_assertion
from harnessopt.suites.scorers.assertions import RUBRICS
from harnessopt.suites.scorers.assertions.code import LANGUAGES
from harnessopt.suites.scorers.assertions.text import CHECKS

# Those that we do not run. Without this list, `similar: x` would be taken for text to equal.
_OTHERS = (
    "answer-relevance bleu classifier contains-html contains-sql contains-xml cost "
    "context-faithfulness context-recall context-relevance conversation-relevance finish-reason "
    "gleu guardrails is-html is-refusal is-sql is-valid-function-call is-valid-openai-tools-call "
    "is-valid-openai-function-call latency max-score meteor moderation perplexity perplexity-score "
    "pi rouge-n ruby search-rubric select-best similar similar:cosine similar:dot "
    "similar:euclidean tool-call-f1 trace-error-spans trace-span-count trace-span-duration webhook"
)
_SPECIAL = {
    f"__{key.lower()}": key for key in ("description", "metric", "threshold", "providerOutput")
}
_OLDER = {"fn": "javascript", "eval": "javascript", "grade": "llm-rubric"}
_TYPES = sorted([*CHECKS, *RUBRICS, *LANGUAGES, *_OLDER, *_OTHERS.split()], key=len, reverse=True)
_ASSERTION = re.compile(rf"(?s)(not-)?({'|'.join(_TYPES)})(?:\(([\d.]+)\))?(?::(.*))?")


def assertion_in(cell: str) -> dict[str, Any]:
    if cell.startswith("file://"):
        suffix = re.sub(r".*(\.\w+)(:\w+)?$", r"\1", cell)
        kind = next((name for name, ends in LANGUAGES.items() if suffix in ends), "equals")
        return {"type": "javascript" if suffix == ".ts" else kind, "value": cell}
    if not (found := _ASSERTION.fullmatch(cell)):
        return {"type": "equals", "value": cell}
    negation, kind, threshold, value = found.groups("")
    usual = "0.75" if kind == "levenshtein" else None  # in a table, it allows no edit by default
    given = {"value": value.strip() or None, "threshold": threshold or usual}
    return {"type": negation + _OLDER.get(kind, kind), **given}


def _looks_typed(cell: str) -> str | None:
    """The word that makes a cell look like an assertion, as in `Contains: x` or `contians: x`."""
    if not (found := re.match(r"([A-Za-z-]{3,40})(\([\d.]+\))?\s*:", cell)):
        return None
    near = get_close_matches(found[1].lower().removeprefix("not-"), _TYPES, 1, 0.8)
    return found[1] if near or re.fullmatch(r"[a-z]+(-[a-z]+)+", found[1]) else None


def case_in(row: dict[str, str | None], notes: list[str]) -> dict[str, Any]:
    test: dict[str, Any] = {"vars": {}, "assert": [], "metadata": {}, "options": {}}
    settings = []
    for name, written in row.items():
        cell, special = (written or "").strip(), name.lower()
        if not name.startswith("__"):
            test["vars"][name] = cell
        elif not cell:
            continue
        elif is_assertion(name):
            test["assert"].append(one := assertion_in(cell) | {"column": special})
            if one.get("value") == cell and (word := _looks_typed(cell)):
                notes.append(f"`{word}` is no assertion's name, so a reply must equal its cell")
        elif special.startswith("__metadata:"):
            items = [one.strip().replace("\\,", ",") for one in re.split(r"(?<!\\),", cell)]
            key = name.partition(":")[2]
            test["metadata"][key.removesuffix("[]")] = items if key.endswith("[]") else cell
        elif special in ("__prefix", "__suffix"):
            test["options"][special[2:]] = written
        elif special.startswith("__config:"):  # __config:__expected2:threshold
            settings.append((*special.removeprefix("__config:").partition(":")[::2], cell))
        elif special in _SPECIAL:
            test[_SPECIAL[special]] = cell
        else:
            notes.append(f"the column {name[:60]} is not used")
    for column, key, cell in settings:
        for one in test["assert"]:
            one |= {key: cell} if column in ("__expected", one["column"]) else {}
    return test
