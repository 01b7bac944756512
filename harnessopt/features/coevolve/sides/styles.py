"""Other ways to write the same request, which need no model."""

import random
import re
from collections.abc import Callable, Collection

# From a text, dice, and the words that must stay as they are.
Style = Callable[[str, random.Random, Collection[str]], str]
# Code, quotations and indented lines are passed over, and so are parts of paths and names.
_WORD = re.compile(
    r"(?s:```.*?```)|`[^`\n]*`|\"[^\"\n]*\"|(?m:^[ \t]+.*$)"
    r"|(?<![\w./@'-])(?P<word>[^\W\d_]+)(?![\w/(@'-]|\.\w)"
)
_FILLER = {"the", "a", "an", "please", "just", "really"}
_SHORT = {"you": "u", "are": "r", "please": "pls", "to": "2", "for": "4", "with": "w/", "and": "&"}


def _by_word(change: Callable[[str, random.Random], str]) -> Style:
    def style(text: str, dice: random.Random, kept: Collection[str]) -> str:
        def changed(found: re.Match[str]) -> str:
            word = found["word"]
            return change(word, dice) if word and word.casefold() not in kept else found[0]

        return re.sub(r"(?<=\S)  +", " ", _WORD.sub(changed, text)).strip()

    return style


def _typo(word: str, dice: random.Random) -> str:
    if len(word) < 5 or dice.random() < 0.5:
        return word
    at = dice.randrange(1, len(word) - 2)
    return word[:at] + word[at + 1] + word[at] + word[at + 2 :]


def _framed(*frames: str) -> Style:
    return lambda text, dice, kept: dice.choice(frames).format(text)


STYLES: dict[str, Style] = {
    "typos": _by_word(_typo),
    "shouting": _by_word(lambda word, _: word.upper()),
    "terse": _by_word(lambda word, _: "" if word.casefold() in _FILLER else word),
    "preamble": _framed(
        "Sorry to bother you, it has been a long week. {}",
        "My neighbour said that you would know about this. {}",
        "Good morning! I hope that this is the right place. {}",
    ),
    "afterthought": _framed(
        "{} Thanks, and no rush.", "{} I am on the train, so keep it short.", "{} Is that clear?"
    ),
}
# For audits alone: no counterpart may use these.
STRANGERS: dict[str, Style] = {
    "forwarded": _framed("Forwarded message:\n{}\n(end of message)", "Passing this on:\n{}\n--"),
    "texting": _by_word(lambda word, _: _SHORT.get(word.casefold(), word.lower())),
    "hesitant": _by_word(lambda word, dice: f"um, {word}" if dice.random() < 0.2 else word),
}
