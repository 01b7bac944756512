"""Where words begin and end, in scripts with spaces and without."""
# ruff: noqa: RUF001

import unicodedata

import regex

# Korean has spaces, but joins its particles to the word.
_UNSPACED = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
)
_LETTER = rf"(?:(?!{_UNSPACED})[\p{{L}}\p{{M}}\p{{N}}])"
WORD = regex.compile(rf"{_UNSPACED}|{_LETTER}+")  # of a script without spaces, one character
_INSIDE_WORD = regex.compile(rf"(?<={_LETTER}_?){_LETTER}|(?<={_LETTER})_{_LETTER}")
# Zeros after a point leave the number as it is.
INSIDE_NUMBER = regex.compile(
    r"(?<=\d\.?)\d|(?<=\d)(?:\.(?!0+(?!\.?\d))\d|,\d{3}(?!\d))|(?<=\d,)\d{3}(?!\d)"
)
# Arabic and Hebrew join "and", "in", "the" and the like to the front of a word.
_AFTER_PREFIX = regex.compile(r"(?<=\b(?:[وف]?[بكل]?(?:ال|ل)?|ו?ש?[בכלמ]?ה?))")


def holds_words(text: str, wanted: str) -> bool:
    """Whether the text holds this, and not just as a part of a longer word or number."""
    text, wanted = (" ".join(unicodedata.normalize("NFC", one).split()) for one in (text, wanted))
    is_number = regex.fullmatch(r"\W?\d[\d.,]*", wanted)  # which a unit may follow, as in 5kg
    for found in regex.finditer(regex.escape(wanted), text, overlapped=True):
        start, end = found.span()
        if INSIDE_NUMBER.match(text, start) or INSIDE_NUMBER.match(text, end):
            continue
        begins = not _INSIDE_WORD.match(text, start) or _AFTER_PREFIX.match(text, start)
        if begins and (is_number or not _INSIDE_WORD.match(text, end)):
            return True
    return False
