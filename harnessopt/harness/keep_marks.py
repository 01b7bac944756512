"""Lines that the user has marked, which no edit may change."""

import re

from harnessopt.core.text import one_line

_OPENS = re.compile(r"<!--\s*keep\s*-->", re.IGNORECASE)
_CLOSES = re.compile(r"<!--\s*/keep\s*-->", re.IGNORECASE)


def marked_lines(text: str) -> list[range]:
    """Line numbers, from 0.

    Beside words, `<!-- keep -->` marks its line. Alone, it marks all up to `<!-- /keep -->`, or
    else to the end.
    """
    lines = text.rstrip().split("\n")
    found: list[range] = []
    for number, line in enumerate(lines):
        if not _OPENS.search(line) or (found and number in found[-1]):
            continue
        last = number
        if not re.search(r"\w", _OPENS.sub("", line)):
            closing = (n for n in range(number, len(lines)) if _CLOSES.search(lines[n]))
            last = next(closing, len(lines) - 1)
        found.append(range(number, last + 1))
    return found


def marked_fault(old: str, new: str) -> str | None:
    """How the new text breaks the old one's marks, if it does."""
    lines, left = old.split("\n"), f"\n{new}\n"
    for numbers in marked_lines(old):
        block = "\n".join(lines[numbers.start : numbers.stop])
        if f"\n{block}\n" not in left:
            return f"changes what is marked to keep ({one_line(_OPENS.sub('', block), 80)})"
        left = left.replace(f"\n{block}\n", "\n", 1)
    if _OPENS.search(left) or len(_CLOSES.findall(new)) > len(_CLOSES.findall(old)):
        return "adds a mark to keep, which only the user may do"
    return None
