"""Deny rules: the part of the guardrails that code enforces."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

import regex
from pydantic import Field, field_validator

from harnessopt.core.nouns import as_text
from harnessopt.core.settings import Settings, parse_settings
from harnessopt.harness.snapshot import Harness

ANSWER = "answer"  # stands for the final reply, where a rule names a tool
_RULES = re.compile(r"\A(\s*---[ \t]*\n)(.*?\n)??(?:---[ \t]*(?:\n|\Z)|\Z)", re.DOTALL)
_MATCH_SECONDS = 1.0


class Rule(Settings):
    shorthand = "tool"
    tool: str = Field("*", min_length=1)
    match: str = ""
    reason: str = "a guardrail forbids it"

    @field_validator("match")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        try:
            regex.compile(pattern)
        except (regex.error, OverflowError, RecursionError) as error:
            raise ValueError(f"not a regular expression ({error})") from None
        return pattern

    def forbids(self, tool: str, values: Iterable[Any]) -> bool:
        named = self.tool == ANSWER if tool == ANSWER else fnmatchcase(tool, self.tool)
        if not named or not self.match:
            return named
        # A script takes a list as the words of its command line.
        texts = (" ".join(map(as_text, v)) if isinstance(v, list) else as_text(v) for v in values)
        try:  # unlike `re`, this engine can be stopped: a model may have written the pattern
            return any(regex.search(self.match, text, timeout=_MATCH_SECONDS) for text in texts)
        except TimeoutError:
            return True


class _Frontmatter(Settings):
    name: str = ""
    description: str = ""
    deny: list[Rule] = Field([])


def _with_rules(text: str) -> re.Match[str] | None:
    found = _RULES.match(text + "\n")
    return (
        found if found and re.search(r"""(?mi)^\s*["']?deny["']?\s*:""", found[2] or "") else None
    )


def without_rules(text: str) -> str:
    return text[found.end() :] if (found := _with_rules(text)) else text


def read_rules(harness: Harness) -> list[Rule]:
    """The guardrails' deny rules.

    A faulty one is an error, since skipped it would forbid nothing.
    """
    rules = []
    for path in harness.paths("guardrails"):
        if found := _with_rules(harness.text(path)):
            in_place = "\n" * found[1].count("\n") + found[2]  # so that errors give the true line
            rules += parse_settings(_Frontmatter, in_place, path).deny
    return rules


def refusal(rules: list[Rule], tool: str, values: list[Any]) -> str | None:
    """The reason of the first rule that forbids this call, if any does."""
    return next((rule.reason for rule in rules if rule.forbids(tool, values)), None)
