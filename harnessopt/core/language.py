"""Whether a text is in English, so that our own English sentences may be added to it."""

import re

_ENGLISH = re.compile(
    r"(?i)\b(?:the|of|and|you|your|with|that|this|what|which|are|it|from|each|how|be|or)\b"
)
# A word in another script, an accented one that is no name, or a common one of another language.
_FOREIGN = re.compile(
    r"[^\W\x00-\u024f\u0370-\u03ff]+|[\u0370-\u03ff]{2,}|\b[a-z]*[\xdf-\xf6\xf8-\u024f]\w*|"
    r"\b(?:[Dd]e[rmn]|[Dd]as|[Dd]u|Sie|und|ist|"
    r"bist|eine?[mnr]?|mit|nur|oder|[Ll]es?|[Ll]a|une?|est|vous|[Tt]u|avec|et|ou|de|[Ee]l|los|"
    r"las|una|[Ee]res|que|con|por|para|uma?|[Ii]l|di|che|[Ss]ei|della|het|een|van|bent|jest|nie|"
    r"bir|yang|dan|dengan|adalah|och|og|ett|ja)\b(?![-.]\w)"
)
_LONGEST = 20_000  # characters that are read


def is_english(text: str) -> bool:
    """Whether the text has no more signs of another language than of English."""
    return len(_FOREIGN.findall(text[:_LONGEST])) <= len(_ENGLISH.findall(text[:_LONGEST]))
