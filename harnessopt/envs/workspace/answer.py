"""The code in a model's reply."""

import re
import textwrap
import warnings
from collections.abc import Iterator

_BLOCK = re.compile(r"(?ms)^( *)(`{3,}|~{3,})[^\n`]*\n(.*?)(?:^ *\2|\2\s*\Z|\Z)")
_COMPILED_CHARACTERS = 200_000


def answer_code(reply: str, prefix: str, path: str) -> str:
    """The code to test: `prefix`, then the longest fenced block or else the whole reply."""
    blocks = [re.sub(f"(?m)^{indent}", "", code) for indent, _, code in _BLOCK.findall(reply)]
    blocks.sort(key=lambda code: (not re.search(r"\b(def|return)\b", code), -len(code)))
    code = (blocks[0] if blocks else reply).strip("\n")
    start = f"{prefix.rstrip()}\n" if prefix else ""
    if path.endswith(".py") and prefix and len(code) < _COMPILED_CHARACTERS:
        code = next((way for way in _indentations(code, prefix) if _compiles(start + way)), code)
    return f"{start}{code}\n"


def _indentations(code: str, prefix: str) -> Iterator[str]:
    """A function's body may come as it is, with its first line stripped, or flush left."""
    last = prefix.rstrip().rpartition("\n")[2]
    indent = last[: len(last) - len(last.lstrip())] + "    " * last.endswith(":")
    yield from (code, indent + code.lstrip(), textwrap.indent(textwrap.dedent(code), indent))


def _compiles(source: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(source, "answer", "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True
