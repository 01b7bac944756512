"""Splitting text in any language into sentences, finding them again, and putting them back.

A sentence is the same if only its spacing, line breaks or list marker differ. A list's item must
also stay under its heading, which may be what forbids it.
"""

import json
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import accumulate, groupby, pairwise

import regex

from harnessopt.harness.keep_marks import marked_lines

_MARKER = regex.compile(r"\s*(?:(?:[-*+•>]|\d+[.)]|#{1,6})\s+)*")
_HEADING = regex.compile(r"\s*#{1,6}\s|.*[:\uff1a][*_]*$")
_BREAK = regex.compile(
    r"""(?<=\p{Sentence_Terminal}["'\p{Pf}\p{Pe}*_]{0,3})(?=\s)"""
    r"|(?<=[\u3002\uff01\uff1f])(?![\p{Pf}\p{Pe}])|(?=<!--)|(?<=-->)"
)
_ENDED = regex.compile(r"""(?:\p{Sentence_Terminal}["'\p{Pf}\p{Pe}*_]*|[:>|])$""")
_COMMENT = regex.compile(r"<!--.*?-->|^<!--.*", regex.DOTALL | regex.MULTILINE)
_FENCED = regex.compile(r"^[ \t]*(`{3,}|~{3,})[^`\n]*\n.*?^[ \t]*\1", regex.DOTALL | regex.M)
_WRAPPED_AT = 60  # a shorter line was ended on purpose


@dataclass(frozen=True)
class Fragment:
    """A sentence, or as much of one as is on one line."""

    start: int  # with its indent and list marker, if it begins the line
    end: int
    key: str  # what is compared
    commented: bool = False  # some agents are not shown comments
    under: str = ""  # in a list: the key of the heading, or the "Never:", that leads it


def fragments(text: str, rows: bool = False) -> list[Fragment]:
    """Split a text into fragments. With `rows`, each line is one JSON value, and stays whole."""
    comments = [] if rows else [found.span() for found in _COMMENT.finditer(text)]
    found, heading = list[Fragment](), ""
    for line in regex.finditer(r"(?m)^[^\S\n]*\S(?:.*\S)?", text):
        if rows:
            found.append(Fragment(*line.span(), _row_key(line[0])))
            continue
        marker = _MARKER.match(line[0])
        first = line.start() + (marker.end() if marker else 0)
        in_list = line[0][0].isspace() or (first > line.start() and line[0][0] != "#")
        breaks = (first + one.start() for one in _BREAK.finditer(text[first : line.end()]))
        for start, end in pairwise([first, *breaks, line.end()]):
            if key := "".join((said := text[start:end]).split()):
                begins = line.start() if start == first else end - len(said.lstrip())
                commented = any(a <= start + said.index(key[0]) < b for a, b in comments)
                ends = start + len(said.rstrip())
                found.append(Fragment(begins, ends, key, commented, heading * in_list))
        if not in_list:
            heading = found[-1].key if found and _HEADING.match(line[0]) else ""
    return found


def _row_key(line: str) -> str:
    with suppress(ValueError, RecursionError):
        return json.dumps(json.loads(line), sort_keys=True)
    return line.strip()


class Passage:
    """A text and its sentences. A code block or a marked block is one sentence."""

    def __init__(self, text: str, leaving_out: Counter[str], rows: bool = False) -> None:
        """Fragments with the keys in `leaving_out` are in no sentence, unless they are marked."""
        self.text, self._rows, self.fragments = text, rows, fragments(text, rows)
        starts = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
        marked = [range(starts[one.start], starts[one.stop]) for one in marked_lines(text)]
        self._blocks = marked + [range(*one.span()) for one in _FENCED.finditer(text)]
        self._starts, spare, others = starts, Counter(leaving_out), set[int]()
        for place, one in reversed(list(enumerate(self.fragments))):  # additions tend to come last
            if spare[one.key] > 0 and not any(one.start in block for block in marked):
                spare[one.key] -= 1
                others.add(place)
        self.sentences: list[range] = []  # as places in `fragments`
        for place in (n for n in range(len(self.fragments)) if n not in others):
            if self.sentences and self.sentences[-1].stop == place and self._continues(place):
                self.sentences[-1] = range(self.sentences[-1].start, place + 1)
            else:
                self.sentences.append(range(place, place + 1))

    def _continues(self, place: int) -> bool:
        """Whether this fragment and the one before it belong together."""
        text, (before, one) = self.text, self.fragments[place - 1 : place + 1]
        if self._rows:
            return False
        for block in self._blocks:
            if before.start in block or one.start in block:
                return before.start in block and one.start in block
        if (breaks := text.count("\n", before.end, one.start)) == 0:
            return one.key[0].islower()  # as after "e.g."
        line = text[text.rfind("\n", 0, before.end) + 1 : before.end]
        listed = not text[one.start : one.end].lstrip().startswith(one.key[0])
        wrapped = len(line) >= _WRAPPED_AT or line.endswith(",")
        return breaks == 1 and wrapped and not listed and not _ENDED.search(line)

    def said(self, sentence: range) -> str:
        return self.text[self.fragments[sentence[0]].start : self.fragments[sentence[-1]].end]

    @property
    def lines(self) -> set[int]:
        """The numbers, from 0, of the lines that hold a sentence."""
        held = (self.fragments[place] for sentence in self.sentences for place in sentence)
        return {bisect_right(self._starts, one.start) - 1 for one in held}

    def found_in(self, new: Sequence[Fragment]) -> dict[range, range]:
        """For each sentence that is still there, its places in `new`. No two share a place."""
        keys = [[one.key for one in side] for side in (self.fragments, new)]
        blocks = SequenceMatcher(None, keys[0], keys[1], autojunk=False).get_matching_blocks()
        aligned = {a + n: b + n for a, b, size in blocks for n in range(size)}
        flat, ends = "".join(keys[1]), [0, *accumulate(map(len, keys[1]))]
        bounds, found, taken = {end: n for n, end in enumerate(ends)}, {}, set[int]()
        present = set(keys[1])

        def means_the_same(was: Fragment, now: Fragment) -> bool:
            strayed = was.under in present and now.under not in ("", was.under)
            return not strayed and now.commented <= was.commented

        def in_place(sentence: range) -> Iterator[range]:
            first = aligned.get(sentence[0], -1)
            if all(aligned.get(place) == first + n for n, place in enumerate(sentence)):
                yield range(first, first + len(sentence))

        def anywhere(sentence: range) -> Iterator[range]:
            key, at = "".join(keys[0][place] for place in sentence), -1
            while (at := flat.find(key, at + 1)) >= 0:
                if at in bounds and at + len(key) in bounds:
                    yield range(bounds[at], bounds[at + len(key)])

        for search in (in_place, anywhere):  # so that of two alike, the one that went is missed
            for sentence in (one for one in self.sentences if one not in found):
                for places in search(sentence):
                    pair = self.fragments[sentence[0]], new[places[0]]
                    if taken.isdisjoint(places) and means_the_same(*pair):
                        found[sentence] = places
                        taken.update(places)
                        break
        return found

    def missing_from(self, text: str) -> list[str]:
        found = self.found_in(fragments(text, self._rows))
        return [self.said(one) for one in self.sentences if one not in found]

    def beyond(self, text: str) -> Counter[str]:
        """The keys of the text's fragments that are none of these sentences."""
        new = fragments(text, self._rows)
        taken = {place for places in self.found_in(new).values() for place in places}
        return Counter(one.key for place, one in enumerate(new) if place not in taken)

    def put_into(self, text: str) -> str:
        """The text with each missing sentence after the one that it followed.

        Those that came first go before the first that is left, or else at the end.
        """
        new = fragments(text, self._rows)
        found, anchor = self.found_in(new), None
        first = min((places[0] for places in found.values()), default=len(new))
        opening = new[first - 1].end if first else 0
        insertions: list[tuple[int, str]] = []
        for kept, group in groupby(self.sentences, found.__contains__):
            if kept:
                *_, anchor = group
            else:
                said = "".join(map(self._with_gap, group))
                insertions.append((new[found[anchor][-1]].end if anchor else opening, said))
        for at, said in sorted(insertions, reverse=True):
            text = _inserted(text[:at], said, text[at:])
        return text

    def _with_gap(self, sentence: range) -> str:
        """A sentence, with the space or the line breaks that came before it."""
        start = self.fragments[sentence[0] - 1].end if sentence[0] else 0
        return "\n" * (not start) + self.text[start : self.fragments[sentence[-1]].end]


def _inserted(before: str, said: str, rest: str) -> str:
    """Put a sentence between two texts: within the line if it came from within one."""
    if not before:
        return regex.sub(r"\A(?:\s*\n| +)", "", said) + "\n" + rest
    if "\n" not in said and _ENDED.search(said) and _ENDED.search(before[-9:]):
        return before + said + rest
    said = said if regex.match(r"\s*\n", said) else "\n" + said.lstrip()
    return before + said + regex.sub(r"\A[^\S\n]*(?=\S)", "\n", rest)
