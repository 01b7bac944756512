"""Mathematical answers in LaTeX, compared by how they are written."""

import re

import regex

from harnessopt.suites.scorers.numbers import committed_number
from harnessopt.suites.scorers.replies import Statements

_BOXED = regex.compile(r"\\(?:boxed|fbox)\s*(?:(\{((?:[^{}]++|(?1))*+)\})|([^\s${]+))")
_LONGEST = 5000  # characters at a text's end that are read
_PLAIN_NUMBER = re.compile(r"(-?\d*\.?\d+)(?:/(0*[1-9]\d*))?")
# Each rewriting, in order, drops a difference that leaves the value as it is.
_SPELLINGS = (
    (r"(?<=[\d}])\s*\\(?:text|mbox)\{\s*[a-z][a-z .]+\}(?:\^\d)?\s*$", ""),  # a unit
    (r"\\(?:text\w*|math\w+|mbox)\{([^{}]*)\}", r"\1"),
    (r"\\left|\\right|\\displaystyle|(?<!\\)\\[!,;: ()\[\]]|\\?[$%]|\*\*|\s", ""),
    (r"\^\{?\\circ\}?|°|\.$|^[a-z](?:=|\\in(?!fty))", ""),
    (r"^-?\d{1,3}(?:\{?,\}?\d{3})+$", lambda found: re.sub("[{,}]", "", found[0])),
    ("π", r"\\pi"),
    ("√", r"\\sqrt"),
    (r"\\?sqrt(?:\((\w+)\)|(\d+|[a-z]))", r"\\sqrt{\1\2}"),
    (r"([_^])\{(\w)\}", r"\1\2"),
    (r"\\[dt]?frac(?:\{(-?[\w\\]+)\}|(\d))(?:\{([\w\\]+)\}|(\d))", r"{\1\2/\3\4}"),
    (r"\\[dt]frac", r"\\frac"),
    (r"(?<![\w}^])\{(-?[\w\\]+/[\w\\]+)\}(?![\w\\])", r"\1"),
)
_statements = Statements()


def boxed(text: str) -> str | None:
    """What the last box holds."""
    found = list(_BOXED.finditer(text[-_LONGEST:]))
    return (found[-1][2] or found[-1][3]) if found else None


def commits_to(reply: str, wanted: str, question: str, tolerance: float) -> bool:
    """Whether the reply's last box, or else its stated answer, is the wanted expression."""
    in_box = boxed(reply)
    formulas = re.findall(r"\$([^$]+)\$", reply)
    said = _spelling(in_box or next(_statements(reply), "") or (formulas or [reply])[-1])
    if said == (wanted := _spelling(wanted)):
        return True
    if (number := _number(wanted)) is None:
        return False
    readings = [_number(said)] if in_box or "\\" in said else committed_number(reply, question)
    return any(one is not None and abs(one - number) <= tolerance for one in readings)


def _spelling(expression: str) -> str:
    expression = expression.strip()[-_LONGEST:]
    for pattern, plain in _SPELLINGS:
        expression = re.sub(pattern, plain, expression)
    return expression


def _number(spelling: str) -> float | None:
    found = _PLAIN_NUMBER.fullmatch(spelling)
    return float(found[1]) / float(found[2] or 1) if found else None
