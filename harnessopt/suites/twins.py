"""Finding twins: rows with one target, whose inputs differ only in words that do not matter.

Likeness alone cannot tell, since two rows of one template are more alike than one question under
two greetings. So each input is reduced to its gist in a few ways, and equal gists make twins. No
pair of rows is ever compared, which keeps it linear.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain

from harnessopt.core.text import canonical

_CLAUSE_END = re.compile(r"[,.!?;:]+(?:\s|$)|\s[-\u2013]\s|[\n\u2014\u3001\u3002\u060c¡¿]")
# Signs and brackets count as words, as does each character of a script without spaces.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+|[^\w\s\"',]")
_CHINESE_STOP = re.compile(r"(?<=[\u3040-\u9fff])[,!?;:]")
_GREETING = (
    "hi|hiya|hello|hey|howdy|greetings|good (?:morning|afternoon|evening|day)|hola|buenos días|"
    "bonjour|hallo|guten tag|olá|привет|здравствуйте|你 好|您 好"
)
_COURTESY = (
    f"(?:{_GREETING})(?: there| all| team| everyone)?|please|pls|thanks?(?: you)?"
    "(?: a lot| so much| in advance)?|cheers|excuse me|(?:a )?quick question|gracias|merci|danke"
)
_COURTESIES = re.compile(f"^(?:(?:{_COURTESY})(?: |$))+|(?: (?:please|pls|thanks|thank you))+$")
_ADDRESS = re.compile(rf"(?:{_GREETING}|dear) [^\W\d]+")  # with a name
_DIGIT = re.compile(r"\d")
_FEWEST_WORDS, _LONGEST_ASIDE, _LONGEST_OPENER = 3, 10, 4
_RECURS = 5  # rows that must have a phrase before it can pass for filler
_MISLABELLED = 0.1  # the share of twins whose targets may differ by mistake
_MOSTLY = 0.8
_TYPO_LETTERS = range(5, 20)


def clauses_of(text: str) -> list[str]:
    """A text's clauses, without case, punctuation, greetings or thanks."""
    lines = "\n".join(map(canonical, text.splitlines())).replace("'", "")
    parts = _CLAUSE_END.split(lines if lines.isascii() else _CHINESE_STOP.sub("\n", lines))
    whole = [clause for part in parts if (clause := " ".join(_WORD.findall(part)))]
    bare = [_COURTESIES.sub("", one) for one in whole if not _ADDRESS.fullmatch(one)]
    return list(filter(None, bare)) or [canonical(text)]  # then the greeting is the point


def find_twins(rows: Sequence[list[str]], answers: Sequence[Hashable]) -> Iterator[list[int]]:
    """Sets of twins, as places among these rows of clauses. The sets may overlap."""
    rows = _without_typos(rows)
    texts = [" ".join(row) for row in rows]
    yield from sharing(enumerate(zip(texts, answers, strict=True)))
    gists = _without_asides(rows)
    if twins := _confirmed(sharing(enumerate(gists)), texts, answers):
        yield from twins
        texts = gists
    yield from _confirmed(_but_for_openers(texts), texts, answers)


def _confirmed(
    alike: Iterable[list[int]], texts: Sequence[str], answers: Sequence[Hashable]
) -> list[list[int]]:
    """The twins in these sets. There are none if what their texts differ in often matters."""
    varied = [places for places in alike if len({texts[n] for n in places}) > 1]
    mixed = sum(len({answers[n] for n in places}) > 1 for places in varied)
    if mixed > _MISLABELLED * len(varied):
        return []
    return [twins for places in varied for twins in sharing((n, answers[n]) for n in places)]


def sharing(keyed: Iterable[tuple[int, Hashable]]) -> list[list[int]]:
    """The places that share each key, where several do."""
    places = defaultdict(list)
    for place, key in keyed:
        places[key].append(place)
    return [found for found in places.values() if len(found) > 1]


def _without_asides(rows: Sequence[list[str]]) -> list[str]:
    """Each row's text without the short clauses that many other rows have too."""
    counts = Counter(chain.from_iterable(map(set, rows)))

    def gist(row: list[str]) -> str:
        common = max(2 * min(map(counts.__getitem__, row)), _RECURS)
        kept = " ".join(one for one in row if counts[one] < common or not _may_be_filler(one))
        return kept if kept.count(" ") + 1 >= _FEWEST_WORDS else " ".join(row)

    return [gist(row) if len(row) > 1 else row[0] for row in rows]


def _may_be_filler(phrase: str) -> bool:
    return phrase.count(" ") < _LONGEST_ASIDE and not _DIGIT.search(phrase)


def _but_for_openers(texts: Sequence[str]) -> list[list[int]]:
    """Rows that are equal without their first words, if most rows that open so are such repeats."""
    uses, rests = Counter[str](), defaultdict[str, list[tuple[int, str]]](list)
    for place, text in enumerate(texts):
        first = text.split(" ", _LONGEST_OPENER + _FEWEST_WORDS)
        for size in range(min(len(first) - _FEWEST_WORDS, _LONGEST_OPENER) + 1):
            if not _may_be_filler(opener := " ".join(first[:size])):
                break
            uses[opener] += 1
            rests[text[len(opener) :].lstrip()].append((place, opener))
    shared = [found for found in rests.values() if len({opener for _, opener in found}) > 1]
    repeats = Counter(opener for found in shared for _, opener in found)

    def is_filler(opener: str, rows: int) -> bool:
        return not opener or repeats[opener] >= max(uses[opener] * _MOSTLY, 2 * rows, _RECURS)

    return [[n for n, opener in found if is_filler(opener, len(found))] for found in shared]


def _without_typos(rows: Sequence[list[str]]) -> Sequence[list[str]]:
    """Respell each word that occurs once, and is a letter away from one that recurs."""
    counts = Counter(chain.from_iterable(" ".join(row).split() for row in rows))
    words = sorted(word for word in counts if word.isalpha() and len(word) in _TYPO_LETTERS)
    known = {form: word for word in words if counts[word] >= _RECURS for form in _slips(word)}
    rare = (word for word in words if counts[word] == 1)
    meant = {word: known[form] for word in rare for form in _slips(word) if form in known}
    if not meant:
        return rows
    return [[" ".join(meant.get(w, w) for w in one.split(" ")) for one in row] for row in rows]


def _slips(word: str) -> list[str]:
    return [word, *(word[:n] + word[n + 1 :] for n in range(1, len(word)))]
