"""A test's assertions, made ready to run: files read, templates filled in, values checked."""

import math
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from harnessopt.core.errors import InputError
from harnessopt.core.files import YamlFile
from harnessopt.suites.columns import column_name
from harnessopt.suites.formats.promptfoo.documents import PREFIX, Documents
from harnessopt.suites.formats.promptfoo.templates import CannotRun, Templates
from harnessopt.suites.scorers.assertions import RUBRICS, Assertion
from harnessopt.suites.scorers.assertions.code import LANGUAGES, Code, Graders
from harnessopt.suites.scorers.assertions.text import CHECKS, listed_values

OWN_JUDGE = "rubrics are graded by `judge_model`, with our own prompt"
_PROGRAMS = (".js", ".cjs", ".mjs", ".ts", ".py", ".rb", ".sh")
_LITERAL = ("equals", "contains", "icontains", "starts-with", "contains-all", "icontains-all")


def names_program(reference: str) -> bool:
    return os.path.splitext(reference)[1].partition(":")[0].lower() in _PROGRAMS


def expected_texts(listed: list[Assertion]) -> Iterator[Any]:
    """What a right answer holds, which no edit may copy from a held-out task."""
    for one in listed:
        if one["type"] in _LITERAL and not one.get("not"):
            many = one["type"].endswith("-all")
            yield from listed_values(one["value"]) if many else [one["value"]]


def quoted_answers(given: list[Any]) -> Iterator[str]:
    """The variables that are an assertion's whole value, as in `equals: {{answer}}`."""
    for one in given:
        if isinstance(one, dict) and not str(one.get("type")).startswith("not-"):
            found = re.fullmatch(r"\{\{\s*(\w+)\s*\}\}", str(one.get("value")).strip())
            yield from [column_name(found[1])] if found else []


@dataclass
class Preparer:
    """Prepares the assertions of one test, and notes those that cannot be run."""

    documents: Documents
    templates: Templates
    graders: Graders
    variables: Mapping[str, Any]
    where: str
    notes: list[str]
    obstacles: list[str] = field(default_factory=list)

    def group(self, given: Mapping[str, Any]) -> Assertion:
        """A test's or a set's `assert`, with its threshold and transform."""
        listed = [one for raw in given.get("assert") or [] for one in self._each(raw)]
        if not listed and not self.obstacles:
            self.obstacles.append("a test with no assertion, which anything would pass")
        return {"assert": listed, **self._common(given)}

    def _common(self, given: Mapping[str, Any]) -> Assertion:
        ready: Assertion = {}
        if given.get("threshold") is not None:
            ready["threshold"] = self._number(given, "threshold")
        if transform := given.get("transform"):
            python = ".py" in str(transform) and str(transform).startswith(PREFIX)
            ready["transform"] = self._code("python" if python else "javascript", transform, True)
        return ready

    def _each(self, given: Any) -> Iterator[Assertion]:
        if not isinstance(given, dict) or not isinstance(name := given.get("type"), str):
            raise InputError(f"{self.where}: each assertion needs a `type`")
        kind = name.removeprefix("not-")
        ready: Assertion = {"type": kind} | ({"not": True} if kind != name else {})
        if given.get("weight") is not None:
            ready["weight"] = self._number(given, "weight")
        if ready.get("weight") == 0:
            self.notes.append(f"a `{name[:60]}` assertion has weight 0, and is not run")
            return
        try:
            if name == "assert-set":
                if not isinstance(given.get("assert"), list):
                    raise ValueError("it needs a list under `assert`")
                yield ready | self.group(given)
            elif kind in LANGUAGES:
                ready["code"] = self._code(kind, given.get("value"))
                inline = {"value": ready["code"]["text"]} if "text" in ready["code"] else {}
                yield ready | self._common(given) | inline | {"config": given.get("config") or {}}
            elif kind in CHECKS or kind in RUBRICS:
                yield ready | self._common(given) | self._valued(kind, given)
            else:
                raise CannotRun(f"the assertion `{name[:60]}`")
        except CannotRun as error:
            self.obstacles.append(str(error))
        except NotImplementedError as error:
            self.obstacles.append(f"the assertion `{name}` with {error}")
        except ValueError as error:
            raise InputError(f"{self.where}: the assertion `{name}`: {error}") from None

    def _valued(self, kind: str, given: Mapping[str, Any]) -> Assertion:
        value = self._value(given.get("value"))
        if kind.endswith("-json") and isinstance(value, str):
            value = YamlFile(value, self.where, typed=True).data
        if kind in CHECKS:
            CHECKS[kind]("", value, None)
        elif not value:
            raise ValueError("it has no value to grade by")
        elif given.get("provider") or given.get("rubricPrompt"):
            self.notes.append(OWN_JUDGE)
        ready = {} if value is None else {"value": value}
        if (form := given.get("normalizeUnicode")) and kind in ("equals", "contains"):
            if form not in (True, "NFC", "NFD", "NFKC", "NFKD"):
                raise ValueError("normalizeUnicode is true, or a form such as NFKC")
            ready["normalize"] = "NFC" if form is True else form
        return ready

    def _value(self, given: Any) -> Any:
        if isinstance(given, list):
            return [self._value(one) if isinstance(one, str) else one for one in given]
        if not isinstance(given, str):
            return self.templates.count(given)
        if given.startswith("package:") or (given.startswith(PREFIX) and names_program(given)):
            raise CannotRun(f"a value that {given[:100]} computes")
        if given.startswith(PREFIX):
            found = self.documents.find(given, self.documents.base, self.where)
            return self.templates.count(self.documents.content(found[0]))
        return self.templates.render(given, self.variables)

    def _code(self, language: str, given: Any, transform: bool = False) -> Code:
        if not isinstance(given, str) or not given.strip():
            raise InputError(f"{self.where}: a {language} assertion needs code as its value")
        self.obstacles += filter(None, [self.graders.obstacle(language)])
        if given.startswith("package:"):
            raise CannotRun(f"the code in {given[:100]}")
        if not given.startswith(PREFIX):
            text = given if transform else self.templates.render(given, self.variables)
            return {"language": language, "text": text if language == "python" else text.strip()}
        name, _, function = given.removeprefix(PREFIX).partition(":")
        path = self.documents.find(name, self.documents.base, self.where)[0]
        if path.suffix not in LANGUAGES[language]:
            raise CannotRun(f"the code in {name[:100]}")
        self.graders.add(path)
        usual = ("get_transform" if transform else "get_assert") * (language == "python")
        file = os.path.relpath(path, self.documents.base)
        return {"language": language, "file": file, "function": function or usual}

    def _number(self, given: Mapping[str, Any], name: str) -> float:
        try:
            if 0 <= (number := float(given[name])) < math.inf:
                return number
        except (TypeError, ValueError):
            pass
        raise InputError(f"{self.where}: {name} is a number like 0.5, not '{given[name]}'")
