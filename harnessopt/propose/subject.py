"""Makes an edit's reason begin with what changed, since that is the commit's subject."""

import re
from dataclasses import replace

from harnessopt.core.nouns import Edit
from harnessopt.core.text import encodable, one_line, some_of
from harnessopt.harness.snapshot import Harness
from harnessopt.propose.briefing import text_of

_SUBJECT, _REASON = 72, 600  # characters
_NAMES_A_CHANGE = re.compile(
    r"(?:I )?(?:add|ask|chang|clarif|defin|delet|describ|document|drop|explain|extend|forbid|give|"
    r"instruct|list|make|made|map|merg|mov|remov|renam|replac|requir|reword|rewrit|rewrote|say|"
    r"shorten|show|specif|stat|teach|taught|tell|told|tighten|updat|warn|writ|wrote)"
    r"(?:e|ed|es|s|y|ied|ped)?\b",
    re.IGNORECASE,
)


def with_subject(edit: Edit, harness: Harness, summary: str = "") -> Edit:
    """Put `summary` before the reason.

    Without a summary, a reason that names no change gets one written from the diff.
    """
    summary, reason = one_line(summary, 200).rstrip("."), one_line(edit.reason, _REASON)
    if not summary and not _NAMES_A_CHANGE.match(reason):
        summary = _described(harness, harness.edited(edit), list(edit.files))
    if summary and not reason.startswith(summary):
        reason = f"{summary}. {reason}".strip()
    return replace(edit, reason=encodable(reason))


def _described(before: Harness, after: Harness, paths: list[str]) -> str:
    if len(paths) != 1:
        return f"Edit {some_of(sorted(paths), 2) or 'the harness'}"
    path = paths[0]
    old, new = (text_of(harness, path).splitlines() for harness in (before, after))
    added, removed = _only_in(new, old), _only_in(old, new)
    if old and not new:
        return f"Delete {path}"
    if not path.endswith((".md", ".txt")) or not (added or removed):
        return f"{'Edit' if old else 'Add'} {path}"
    form = 'Write "{}" in ' if added and removed else 'Add "{}" to ' if added else 'Cut "{}" from '
    first = one_line((added or removed)[0].lstrip("#-* "), 200).split(". ")[0].rstrip(".")
    room = max(_SUBJECT - len(form) - len(path), 20)
    return form.format(first if len(first) <= room else f"{first[: room - 1]}\u2026") + path


def _only_in(lines: list[str], others: list[str]) -> list[str]:
    known = {*others}
    return [line for line in lines if line.strip("#-* \t") and line not in known]
