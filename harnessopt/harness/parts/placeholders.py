"""The template placeholders in a part, which the user's program fills in and so relies on."""

import re
from collections import Counter
from string import Formatter

_NAME = r"(?:[^\W\d]\w*|\d*)(?:\.\w+|\[[^\]{}\n]*\])*"
_DOLLAR = r"\$\{[^{}\n]*\}"
_MARKED = rf"\{{%.*?%\}}|\{{#.*?#\}}|\{{[%#]|{_DOLLAR}|%\(\w+\)[-#0+ \d.]*[a-zA-Z]"
_ANY = re.compile(rf"{_MARKED}|\{{\{{(?:.*?\}}\}})?|\{{{_NAME}(?:![rsa])?(?::[^{{}}\s]*)?\}}", re.S)
# Beside `{x}`, doubled braces are how a brace is written, unless they hold just a name.
_BESIDE_FIELDS = re.compile(rf"{_MARKED}|\{{\{{\s*\w[\w.]*\s*\}}\}}", re.S)


def _fields(text: str) -> list[tuple[str, str]] | None:
    """What `str.format` would fill in, by name and as written; None if it would fail."""
    try:
        parsed = list(Formatter().parse(re.sub(_DOLLAR, "", text)))
    except ValueError:
        return None
    return [
        (name, f"{{{name}{f'!{how}' if how else ''}{f':{spec}' if spec else ''}}}")
        for _, name, spec, how in parsed
        if name is not None
    ]


def _placeholders(text: str, old: str) -> list[str]:
    """The old text shows which kinds of template it is, and so which lone signs would break it."""
    was = _fields(old)
    if was and all(re.fullmatch(_NAME, name) for name, _ in was):
        fields = _fields(text)
        found = ["a lone brace"] if fields is None else [written for _, written in fields]
        found += _BESIDE_FIELDS.findall(text)
    else:
        found = _ANY.findall(text)
    if re.search(r"%\(\w+\)|(?<![\w%])%[sdr]\b", old):
        found += re.findall(r"%(?!\(\w+\))[a-z]?", text.replace("%%", ""))
    if re.search(_DOLLAR, old):
        found += re.findall(r"\$(?!\{[^{}\n]*\})\w*", text.replace("$$", ""))
    return found


def placeholder_fault(old: str, new: str) -> str | None:
    before, after = _placeholders(old, old), _placeholders(new, old)
    if added := list(Counter(after) - Counter(before)):
        return f"adds {added[0][:60]}, which a template would read as a placeholder"
    if dropped := list(Counter(before) - Counter(after)):
        return f"drops the template placeholder {dropped[0][:60]}"
    ordered = [[one for one in found if re.match(r"\{%|%[a-z]", one)] for found in (before, after)]
    if ordered[0] != ordered[1]:
        return "reorders template placeholders whose order matters"
    return None
