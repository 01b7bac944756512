"""Reading which of some choices a reply commits to."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from harnessopt.suites.scorers import phrases
from harnessopt.suites.scorers.replies import Statements, sentences, without_reason
from harnessopt.suites.scorers.words import INSIDE_NUMBER, WORD

_NOT_BEFORE = re.compile(phrases.NOT_BEFORE, re.IGNORECASE)
_NOT_AFTER = re.compile(phrases.NOT_AFTER, re.IGNORECASE)
_OR = re.compile(rf"\W*(?:/|{phrases.OR})(?:\W|{phrases.MAYBE})*", re.IGNORECASE)
_AND = re.compile(rf"(?:[^\w.:]|{phrases.AND}|{phrases.MAYBE})*", re.IGNORECASE)
_VERB = re.compile(r"\W{0,3}(?:is|was|has|does|would)\b")
_THEREFORE = re.compile(rf"\W*(?:{phrases.THEREFORE})", re.IGNORECASE)
_NONE = re.compile(r"\W*(?:(?i:none|neither|unknown)\b|[A-Z]\W*$)")
# After "A", "I" or "no", a word that shows it to be an ordinary word and no choice.
_GOES_ON = re.compile(
    rf"['\u2019][a-z]| (?!{phrases.BECAUSE}|(?:or|and|is|as|but|for|seems|fits|looks|has|"
    r"it|this|that|the|there|he|she|we|you|they)\b)[a-z]"
)
_OPTION = re.compile(r"(?:^|(?<=\s)\(|^\()([A-Z])[).:] +(.+?)(?= \([A-Z]\) |$)", re.MULTILINE)
_BULLET = re.compile(r"^ *(?:[-*•]|\d+[.)]) ", re.MULTILINE)
_statements = Statements(phrases.LABEL)


@dataclass(frozen=True)
class _Mention:
    choice: str
    start: int
    end: int


def _spelling(label: str) -> str:
    """`PlayMusic`, `play_music` and `Play music` are spelled alike."""
    return "".join(WORD.findall(unicodedata.normalize("NFKC", label).casefold())) or label


class Choices:
    """A set of labels or letters, each known by its `key`."""

    def __init__(self, choices: Sequence[str]) -> None:
        # Where only symbols tell choices apart, as with C++ and C#, they are matched as written.
        written = sorted({_written(choice) for choice in choices}, key=len, reverse=True)
        symbolic = len(written) > len(set(map(_spelling, choices)))
        listed = "|".join(map(re.escape, written))
        self._written = re.compile(rf"(?i)(?<!\w)(?:{listed})(?!\w)") if symbolic else None
        self.key = _written if symbolic else _spelling
        self.keys = set(map(self.key, choices))
        self._longest = max(map(len, self.keys), default=0)

    def chosen(self, reply: str, question: str = "") -> str | None:
        """The key of the choice that the reply commits to. None if it names none, or hedges."""
        if self.key(reply) in self.keys:
            return self.key(reply)
        reply = unicodedata.normalize("NFKC", reply)
        letters = self._options(question)
        texts = Choices(list(letters)) if letters else self
        by_text = {texts.key(text): letter for text, letter in letters.items()}
        for statement in _statements(reply):
            if (alone := by_text.get(texts.key(statement), self.key(statement))) in self.keys:
                return alone
            if named := self._affirmed(statement):
                return None if _is_list(statement, named) else named[0].choice
            if _NONE.match(statement):
                return None
        if by_text and (texts.key(reply) in by_text or not self._affirmed(reply)):
            return by_text.get(texts.chosen(reply) or "")
        return self._unstated(reply)

    def all_chosen(self, reply: str) -> set[str]:
        """The keys of all the choices in the reply's stated answer, or else in the whole of it."""
        reply = unicodedata.normalize("NFKC", reply)
        parts = [reply] if _BULLET.search(reply) else [*_statements(reply), reply]
        named = next(filter(None, map(self._affirmed, parts)), [])
        return {one.choice for one in named}

    def _options(self, question: str) -> dict[str, str]:
        """The letter of each option that the question lists, by the option's text."""
        listed = _OPTION.findall(question) if self._longest == 1 else []
        return {text: self.key(letter) for letter, text in listed}

    def _unstated(self, reply: str) -> str | None:
        """The only choice in the reply, or else in a part of it that is likely to be the answer."""
        said = [(sentence, self._affirmed(sentence)) for sentence in sentences(reply)]
        said = [(sentence, named) for sentence, named in said if named]
        if not said:
            return None
        (first, in_first), (last, in_last) = said[0], said[-1]
        leading = [named[0] for sentence, named in said if _opens_with(sentence, named)]
        at_an_end = _opens_with(first, in_first) or _opens_with(last, in_last)
        parts = (
            [one for _, named in said for one in named],
            self._affirmed(without_reason(last)) if _THEREFORE.match(last) else [],
            leading if at_an_end else [],
            [one for bold in re.findall(r"\*\*(.+?)\*\*", reply) for one in self._affirmed(bold)],
            [one for sentence, _ in said for one in self._affirmed(without_reason(sentence))],
        )
        choices = ({one.choice for one in part} for part in parts)
        return next((found.pop() for found in choices if len(found) == 1), None)

    def _affirmed(self, text: str) -> list[_Mention]:
        """The choices that the text names and does not deny. "Isn't spam" names `not_spam`."""
        affirmed, since, denied = [], 0, False
        for one in self._mentions(text):
            before = text[max(since, one.start - 60) : one.start]
            carried = denied and _OR.fullmatch(before)  # as in "not A or B"
            denied = bool(carried or _NOT_BEFORE.search(before) or _NOT_AFTER.match(text, one.end))
            names = [no + one.choice for no in ("not", "non", "no")] if denied else [one.choice]
            affirmed += [replace(one, choice=name) for name in names if name in self.keys][:1]
            since = one.end
        return affirmed

    def _mentions(self, text: str) -> Iterator[_Mention]:
        """The choices in the text. The longest wins, so `not spam` does not name `spam`."""
        if self._written:
            found = self._written.finditer(text)
            yield from (_Mention(_written(one[0]), *one.span()) for one in found)
            return
        words, taken = list(WORD.finditer(text)), 0
        for place, first in enumerate(words):
            joined, longest = "", None
            for word in words[place : place + self._longest] if first.start() >= taken else ():
                if len(joined := joined + word[0].casefold()) > self._longest:
                    break
                if joined in self.keys:
                    longest = _Mention(joined, first.start(), word.end())
            if longest and not _is_ordinary(text, longest):
                taken = longest.end
                yield longest


def _written(label: str) -> str:
    return unicodedata.normalize("NFKC", label).strip().casefold()


def _is_ordinary(text: str, one: _Mention) -> bool:
    """Whether these letters are a word of the sentence, as in "a dog", "I think" or "no way"."""
    said, before = text[one.start : one.end], text[max(one.start - 12, 0) : one.start]
    if said.isdigit():  # a part of 4.5, or the scale of 4/5
        inside = any(INSIDE_NUMBER.match(text, edge) for edge in (one.start, one.end))
        return inside or bool(re.search(r"\d ?(?:/|out of) ?$", before))
    if one.choice == "other":
        return bool(re.search(r"\b(?:any|each|some) $", before, re.IGNORECASE))
    if len(said) == 1 and said.isascii() and said.islower():
        return not (text.startswith(")", one.end) or before.lower().endswith("option "))
    opens = not re.search(r"\w[ ,]*$", before)
    doubtful = said == "I" or one.choice == "no" or (said == "A" and opens)
    return doubtful and bool(_GOES_ON.match(text, one.end))


def _is_list(text: str, named: Sequence[_Mention]) -> bool:
    """Whether the first choice comes with another, as in "A or B"."""
    for one, following in pairwise(named):
        between = text[one.end : following.start]
        if one.choice != following.choice:
            listed = _AND.fullmatch(between) and not _VERB.match(text, following.end)
            return bool(listed or _OR.fullmatch(between))
    return False


def _opens_with(sentence: str, named: Sequence[_Mention]) -> bool:
    """Whether the sentence begins with a choice that stands by itself, as in "B) the loft"."""
    before, after = sentence[: named[0].start], without_reason(sentence)[named[0].end :]
    alone = not re.search(r"\w", before) and not re.match(r"[*_ ]*[\w?]", after)
    return alone and not _is_list(sentence, named)
