"""The scorers that compare an output with its target."""

import json
import re
import string
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harnessopt.core.config import ScorerConfig
from harnessopt.core.nouns import Score, Task
from harnessopt.core.text import find_json, one_line, unfence, words
from harnessopt.models.meter import Meter
from harnessopt.suites.scorers import targets

_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_NUMBER = re.compile(
    r"(?<![A-Za-z\d_^])(?<!\^[{-])[-\u2212]?[$€£]?"  # not part of a name, nor a unit's power
    r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?<!\.)(?=\.\d))(?:\.\d+)?(?:[eE][-+]?\d+|/0*[1-9]\d*)?"
)


class TargetScorer:
    """Passes an output that matches any of the task's targets."""

    files: Sequence[Path] = ()
    ignores_case = False
    expectation = "expected"

    def __init__(self, config: ScorerConfig, root: Path, tasks: Sequence[Task]) -> None:
        self.config = config
        if config.ignore_case is not None:
            self.ignores_case = config.ignore_case

    def check(self, task: Task) -> None:
        if not targets(task):
            others = f" (other fields: {', '.join(task.metadata)})" if task.metadata else ""
            raise ValueError(f"no target{others}, which the {self.config.kind} scorer needs")
        for target in targets(task):
            self.matches(target, "")

    def answer(self, task: Task) -> str | None:
        return next(iter(targets(task)), None)

    def score(self, task: Task, output: str, meter: Meter) -> Score:
        if any(self.matches(target, output) for target in targets(task)):
            return Score(1.0)
        return Score(0.0, f"{self.expectation} {one_line(' or '.join(targets(task)), 300)}")

    def matches(self, target: str, output: str) -> bool:
        raise NotImplementedError

    def fold(self, text: str) -> str:
        return text.strip().casefold() if self.ignores_case else text.strip()


class Exact(TargetScorer):
    expectation = "expected exactly"

    def matches(self, target: str, output: str) -> bool:
        return self.fold(target) == self.fold(output)


class Contains(TargetScorer):
    ignores_case = True
    expectation = "expected the reply to contain"

    def matches(self, target: str, output: str) -> bool:
        return self.fold(target) in self.fold(output)


class Prefix(TargetScorer):
    expectation = "expected the reply to start with"

    def matches(self, target: str, output: str) -> bool:
        return self.fold(output).startswith(self.fold(target))


class Fuzzy(TargetScorer):
    """Passes if either text holds the other, without case, punctuation and articles."""

    expectation = "expected about"

    def matches(self, target: str, output: str) -> bool:
        bare = (text.lower().translate(_NO_PUNCTUATION).split() for text in (target, output))
        wanted, got = (" ".join(w for w in one if w not in ("a", "an", "the")) for one in bare)
        return wanted in got or got in wanted if wanted and got else wanted == got


class Regex(TargetScorer):
    expectation = "expected a match for"

    def answer(self, task: Task) -> None:
        return None

    def matches(self, target: str, output: str) -> bool:
        try:
            return bool(re.search(target, output, re.IGNORECASE if self.ignores_case else 0))
        except (re.error, OverflowError) as error:
            raise ValueError(f"the target is not a regular expression ({error})") from None


def last_number(text: str) -> float | None:
    if not (found := _numbers(text)):
        return None
    top, _, bottom = re.sub("[,$€£]", "", found[-1]).replace("\u2212", "-").partition("/")
    return float(top) / float(bottom or 1)


def _numbers(text: str) -> list[str]:
    plain = text.translate(_FULL_WIDTH).replace("{,}", ",")
    return _NUMBER.findall(re.sub(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}", r"\1/\2", plain))


class Numeric(TargetScorer):
    expectation = "expected the last number to be"

    def matches(self, target: str, output: str) -> bool:
        wanted, got = last_number(target), last_number(output)
        if wanted is None:
            raise ValueError(f"the target '{one_line(target, 60)}' holds no number")
        if not re.search(r"[^\W\d_eE]", target) and len(_numbers(target)) > 1:
            raise ValueError(f"the target '{target}' is ambiguous; write it like 1234.5")
        return got is not None and abs(got - wanted) <= self.config.tolerance


def _spelling(label: str) -> str:
    """`PlayMusic`, `play_music` and `Play music` are spelled alike."""
    return "".join(words(label.replace("_", " "))) or label


class Choice(TargetScorer):
    """Passes an output that names the target and no other choice."""

    expectation = "expected the one choice"

    def __init__(self, config: ScorerConfig, root: Path, tasks: Sequence[Task]) -> None:
        super().__init__(config, root, tasks)
        choices = config.choices or [target for task in tasks for target in targets(task)]
        self._choices = set(map(_spelling, choices))
        self._longest = max(map(len, self._choices), default=0)
        # Where only symbols tell choices apart, as with C++ and C#, they are matched as written.
        written = sorted({choice.casefold() for choice in choices}, key=len, reverse=True)
        listed = "|".join(map(re.escape, written))
        symbolic = len(written) > len(self._choices)
        self._written = re.compile(rf"(?<!\w)(?:{listed})(?!\w)") if symbolic else None

    def matches(self, target: str, output: str) -> bool:
        if _spelling(target) not in self._choices:
            raise ValueError(f"the target '{one_line(target, 60)}' is not among the choices")
        if self._written:
            return set(self._written.findall(output.casefold())) == {target.casefold()}
        if _spelling(output) in self._choices:
            return _spelling(output) == _spelling(target)
        stated = re.split(r"(?i)\banswer\b\W{0,3}(?:is\b|:)", output)[-1]
        if self._longest == 1:  # letters: "a" and "A dog" are words, not choices
            marked = re.findall(
                r"\b(?:[B-Z\d]\b|A\b(?! (?!or\b|and\b|is\b|because\b)[a-z]))", stated
            )
            stated = " ".join(marked + re.findall(r"\(([a-z])\)", stated))
        return self._named(words(stated.replace("_", " "))) == {_spelling(target)}

    def _named(self, tokens: list[str]) -> set[str]:
        """The choices in the text. The longest wins, so `not spam` does not name `spam`."""
        named, start = set(), 0
        while start < len(tokens):
            joined, found, following = "", None, start + 1
            for end in range(start, len(tokens)):
                if len(joined := joined + tokens[end]) > self._longest:
                    break
                if joined in self._choices:
                    found, following = joined, end + 1
            named |= {found} if found else set()
            start = following
        return named


class Json(TargetScorer):
    """Passes an output whose JSON equals the target, in any key order."""

    def check(self, task: Task) -> None:
        if task.target is None:
            raise ValueError("no target, which the json scorer needs")
        self._wanted(task)

    def answer(self, task: Task) -> str:
        return json.dumps(self._wanted(task), ensure_ascii=False)

    def score(self, task: Task, output: str, meter: Meter) -> Score:
        try:
            got = json.loads(unfence(output))
        except (ValueError, RecursionError):
            if (got := find_json(output)) is None:
                return Score(0.0, "the reply holds no valid JSON")
        faults = self._faults(self._wanted(task), got, "$")
        return Score(float(not faults), "; ".join(faults[:5]))

    def _wanted(self, task: Task) -> Any:
        try:
            return json.loads(task.target) if isinstance(task.target, str) else task.target
        except (ValueError, RecursionError) as error:
            raise ValueError(f"the target is not valid JSON ({error})") from None

    def _faults(self, wanted: Any, got: Any, at: str) -> list[str]:
        if isinstance(wanted, dict) and isinstance(got, dict):
            faults = [f"{at}.{key} is missing" for key in wanted if key not in got]
            faults += [f"{at}.{key} is not expected" for key in got if key not in wanted]
            shared = [key for key in wanted if key in got]
            return faults + [
                f for k in shared for f in self._faults(wanted[k], got[k], f"{at}.{k}")
            ]
        if isinstance(wanted, list) and isinstance(got, list) and len(wanted) == len(got):
            pairs = enumerate(zip(wanted, got, strict=True))
            return [fault for i, (a, b) in pairs for fault in self._faults(a, b, f"{at}[{i}]")]
        if isinstance(wanted, str) and isinstance(got, str):
            same = self.fold(wanted) == self.fold(got)
        else:
            same = wanted == got and isinstance(wanted, bool) == isinstance(got, bool)
        return [] if same else [f"{at} should be {one_line(json.dumps(wanted), 200)}"]
