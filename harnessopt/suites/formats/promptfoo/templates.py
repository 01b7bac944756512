"""Nunjucks templates, in the part that Jinja shares: no calls, no other files, bounded work."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from jinja2 import ChainableUndefined, Template, TemplateError, Undefined, nodes, pass_context
from jinja2.runtime import LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from harnessopt.core.inputs import MAX_INPUT
from harnessopt.core.limits import MEGABYTE
from harnessopt.suites.columns import column_name
from harnessopt.suites.scorers.assertions.javascript import as_json

MAX_WORK = 4 * MAX_INPUT  # characters handled for one text
MAX_TOTAL = 256 * MEGABYTE  # and for a suite
_STEP = 64  # what handling any value counts as
_ALLOWED = (
    *(nodes.Template, nodes.Output, nodes.TemplateData, nodes.Const, nodes.Name, nodes.Keyword),
    *(nodes.Getattr, nodes.Getitem, nodes.If, nodes.For, nodes.Assign, nodes.Tuple, nodes.List),
    *(nodes.Filter, nodes.Test, nodes.Compare, nodes.Operand, nodes.CondExpr, nodes.Concat),
    *(nodes.And, nodes.Or, nodes.Not, nodes.Add, nodes.Sub, nodes.Neg, nodes.Div),
)
_FILTERS = "capitalize d default first float int last length lower sort title trim truncate upper"


class CannotRun(Exception):
    """A test asks for something that we cannot run. Holds what that is."""


class TooLarge(Exception):
    pass


def shown(value: Any) -> str:
    """As JavaScript would print it, but an object as JSON."""
    if value is None or isinstance(value, Undefined):
        return ""
    if isinstance(value, list) and not any(isinstance(one, dict) for one in value):
        return ",".join(map(shown, value))
    return value if isinstance(value, str) else _dump(value)


def _dump(value: Any, indent: int | None = None) -> str:
    return (
        json.dumps(value, ensure_ascii=False, indent=min(indent, 8)) if indent else as_json(value)
    )


class _Environment(ImmutableSandboxedEnvironment):
    """Only data can be reached: no attribute of a Python object."""

    def getattr(self, obj: Any, attribute: Any) -> Any:
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        if isinstance(obj, list | str) and attribute == "length":
            return len(obj)
        if isinstance(obj, list | str) and attribute in range(len(obj)):
            return obj[attribute]
        if isinstance(obj, LoopContext) and attribute in ("index", "index0", "first", "last"):
            return getattr(obj, attribute)
        return ChainableUndefined()

    getitem = getattr  # type: ignore[assignment]


class _Metered(NodeTransformer):
    """Sends each value that a template reads or makes through the filter that counts it."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        if not isinstance(node, _ALLOWED):
            raise CannotRun(f"a template that uses {type(node).__name__.lower()}")
        node = super().generic_visit(node)
        if isinstance(node, nodes.For):  # a turn of a loop is work, even if it reads nothing
            node.iter = nodes.Filter(node.iter, "_turns", [], [], None, None)
        if isinstance(node, nodes.TemplateData | nodes.Filter | nodes.Const) or (
            isinstance(node, nodes.Name) and node.ctx == "load"
        ):
            return nodes.Filter(node, "_counted", [], [], None, None)
        return node


class Templates:
    def __init__(self) -> None:
        self.undefined: dict[str, None] = {}  # names that were printed and had no value
        self._work = self._total = 0
        self._compiled: dict[str, tuple[Template, set[str], set[str]]] = {}
        self._jinja = jinja = _Environment(
            undefined=ChainableUndefined, finalize=shown, keep_trailing_newline=True
        )
        own: dict[str, Callable[..., Any]] = {
            "load": lambda text: json.loads(text) if isinstance(text, str) else text,
            "dump": _dump,
            "string": shown,
            "safe": lambda value: value,
            "join": self._join,
            "replace": self._replace,
            "_counted": pass_context(lambda _, value: self.count(value)),
            "_turns": pass_context(lambda _, value: self._turns(value)),
        }
        jinja.filters = {name: jinja.filters[name] for name in _FILTERS.split()} | own
        jinja.globals, jinja.tests = {}, {n: jinja.tests[n] for n in ("defined", "undefined")}

    def render(self, text: str, variables: Mapping[str, Any]) -> str:
        self._work = 0
        if not any(mark in text for mark in ("{{", "{%", "{#")):
            return str(self.count(text))
        try:
            template, names, printed = self._compile(text)
            # A spreadsheet's header may differ from the template's name in case or spacing.
            loose = {column_name(name): value for name, value in variables.items()}
            given = {n: variables.get(n, loose.get(column_name(n))) for n in names}
            if reserved := [n for n in ("env", "_conversation") if given.get(n, "") is None]:
                raise CannotRun(f"a template that reads `{reserved[0]}`")
            self.undefined |= dict.fromkeys(sorted(n for n in printed if given[n] is None))
            return template.render({n: one for n, one in given.items() if one is not None})
        except (TemplateError, ValueError, TypeError, ArithmeticError, SyntaxError) as error:
            raise CannotRun(f"a template that fails: {str(error)[:200]}") from None
        except (RecursionError, AttributeError, AssertionError):
            raise CannotRun("a template that nests too deep or misuses a filter") from None

    def substitute(self, value: Any, variables: Mapping[str, Any]) -> Any:
        """A variable may quote another. Its other braces are data."""

        def quoted(found: re.Match[str]) -> str:
            other = variables.get(found[1], value)
            return found[0] if other is value else shown(self.count(other))

        self._work = 0
        if isinstance(self.count(value), str):
            return re.sub(r"\{\{ ?(\w+) ?\}\}", quoted, value)
        return value

    def _compile(self, text: str) -> tuple[Template, set[str], set[str]]:
        if text not in self._compiled:
            tree = self._jinja.parse(text)
            found = list(tree.find_all(nodes.Name))
            names = {one.name for one in found}
            printed = {
                one.name
                for output in tree.find_all(nodes.Output)
                for one in output.nodes
                if isinstance(one, nodes.Name)
            } - {one.name for one in found if one.ctx != "load"}
            tree = _Metered().visit(tree).set_environment(self._jinja).set_lineno(1)
            self._compiled[text] = self._jinja.from_string(tree), names, printed
        return self._compiled[text]

    def count(self, value: Any) -> Any:
        """Raises `TooLarge` once there has been too much."""
        self._spend(_STEP + (len(value) if isinstance(value, str) else 0))
        if isinstance(value, dict | list | tuple):
            for part in (*value, *value.values()) if isinstance(value, dict) else value:
                self.count(part)
        return value

    def _spend(self, amount: int) -> None:
        self._work, self._total = self._work + amount, self._total + amount
        if self._work > MAX_WORK or self._total > MAX_TOTAL:
            raise TooLarge

    def _turns(self, value: Any) -> Any:
        self._spend(_STEP * len(value))
        return value.items() if isinstance(value, dict) else value

    def _join(self, items: Any, between: str = "", key: str | None = None) -> str:
        self._spend(len(items) * len(between))
        return between.join(shown(one.get(key) if key else one) for one in items)

    def _replace(self, text: Any, old: str, new: str) -> str:
        self._spend(shown(text).count(old) * len(new))
        return shown(text).replace(old, new)
