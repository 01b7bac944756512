"""A prompt that is a template, whose placeholders the native agent would send as they are."""

import re

# Narrower than what guards a part's edits: JSON and prose in braces must raise no alarm.
_PLACEHOLDER = re.compile(
    r"\{\{\s{0,4}([^\W\d][\w. -]{0,60}?)\s{0,4}(?:\|[^{}\n]{0,60})?\}\}"
    r"|(?<![\w\\}])\$?\{([^\W\d][\w.]{0,60})\}|%\((\w{1,60})\)s"
)


def placeholders(text: str) -> dict[str, str]:
    """A prompt's placeholders as they are written, by name."""
    return {found[found.lastindex or 0]: found[0] for found in _PLACEHOLDER.finditer(text)}


def unfilled(path: str, text: str) -> str | None:
    if not (written := list(placeholders(text).values())):
        return None
    return (
        f"{path} has {', '.join(written[:5])}, which the native agent does not fill in: it sends "
        "the prompt as written, and then each task's input as the user's message. To measure the "
        'template as your program fills it, use runtime: {command: "your-program"}'
    )
