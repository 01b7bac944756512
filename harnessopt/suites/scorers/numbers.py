"""Reading the number that a reply gives as its answer."""

import re
import unicodedata
from collections.abc import Sequence

from harnessopt.suites.scorers import phrases
from harnessopt.suites.scorers.replies import Statements, sentences, without_reason

_PLAIN = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}  # of full width
_PLAIN |= str.maketrans("\u2212\u066b\u066c\xa0\u202f\u2009", "-.,   ")
_PLAIN.pop(0xFF0C)  # a Chinese comma ends a clause, and is no decimal mark
_NUMBER = re.compile(
    r"(?<![A-Za-z\d_^])(?<!\^[{-])(?P<sign>-?)[$€£]?(?:"  # not part of a name, nor a unit's power
    r"(?:(?P<whole>\d+) (?=\d/\d))?(?P<top>\d+(?:\.\d+)?)/(?P<bottom>0*[1-9]\d*)|"
    r"(?P<comma>\d{1,3}(?:\.\d{3}){2,}(?:,\d+)?|\d{1,3}(?:[. ]\d{3})+,\d+|"
    r"(?<!\d,)(?:0,\d+|\d+,(?:\d{1,2}|\d{4,})))(?![.,]?\d)|"
    r"(?P<point>(?:\d{1,3}(?:(?:,\d\d)*(?:,\d{3})+|(?:[ ']\d{3})+)(?!\d)|\d+|(?<!\.)(?=\.\d))"
    r"(?:\.\d+)?(?:[eE][-+]?\d+)?))"
)
_SCALES = {"thousand": 1e3, "million": 1e6, "billion": 1e9, "万": 1e4, "亿": 1e8, "億": 1e8}
_ENGLISH = re.compile(r"\b(?:the|is|are|of|to|it|has|answer|about|and)\b", re.IGNORECASE)
_ASIDE = re.compile(
    r"\([^()]*[^\W\d]{2}[^()]*\)|(?<=\d) \([^()]*\)(?! ?[-+*/=])|(?<=[\w.]) ?\[\d+\]|<<[^<>]*>>|"
    r"\b(?:step|page|section|equation|question) #?\d+|\b(?:not|rather than|instead of) \$?\d[\d.]*|"
    r"\b(?:to|with) \d+ (?:decimal|significant)|\bconfidence\W{1,4}[\d.]+|"
    r"(?<=\d) out of \d+|https?://\S+",
    re.IGNORECASE,
)
_HEDGE = re.compile(rf"\W*(?:{phrases.OR})(?:\W|{phrases.MAYBE})*", re.IGNORECASE)
_OPERATOR = re.compile(r"[^\d,;]{0,20}?(?:[-+*/\xd7÷=≈]|\bx\b|\\times|\\cdot)")
_EQUALS = re.compile(r"[=≈]|\bequals\b|\\approx")
_THEREFORE = re.compile(rf", (?:and )?(?:{phrases.THEREFORE})", re.IGNORECASE)
_AFTERTHOUGHT = re.compile(
    r"\W*(?:(?:to |double.)?check|(?:to )?verif|note\b|let me know|source\b|p\.s)", re.IGNORECASE
)
_BOLD = re.compile(r"\*\*(?! )([^*\n]+)\*\*")
_ONES = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: n for n, word in enumerate(_ONES.split())} | {"hundred": 100, "thousand": 1000}
_WORDS |= {word: 10 * n for n, word in enumerate(_TENS.split(), 2)}
_WORDS |= {sign: int(unicodedata.numeric(sign)) for sign in "零一二三四五六七八九十百千万"}
_WORD = "|".join(rf"\b{word}\b" if word.isascii() else word for word in _WORDS)
_SPELLED = re.compile(rf"(?:{_WORD})(?:(?:(?<=hundred) and |[- ])?(?:{_WORD}))*")
_statements = Statements()


def last_number(text: str) -> float | None:
    found = list(_NUMBER.finditer(_plain(text)))
    return _value(found[-1]) if found else None


def is_ambiguous(target: str) -> bool:
    """Whether a target without words might be several numbers, as `1,5` and `3 4` might."""
    found = list(_NUMBER.finditer(_plain(target)))
    several = len(found) > 1 or any(one["comma"] or " " in one[0] for one in found)
    return several and not re.search(r"[^\W\d_eE]", target)


def committed_number(reply: str, question: str = "") -> list[float]:
    """The ways to read the number that the reply commits to. Empty if it has none, or hedges."""
    reply = _plain(reply)
    for statement in _statements(reply):
        found = _numbers(statement) or _numbers(_in_digits(statement))
        if found and not _opens_working(found, reply.partition(statement)[2], question):
            return _readings(_stated(found, question), found, reply)
    if not re.search(r"\d", reply):  # where "one" is seldom a number, unless it is all there is
        reply = _in_digits(
            re.sub(r"(?<=\w )(?<!ty )one\b(?! hundred| thousand)|一(?=\w)", "", reply)
        )
    unlisted, items = re.subn(r"(?m)^ *\d+[.)] ", "", reply)
    said = sentences(unlisted if items > 1 else reply)
    opened = (re.sub("[()]", " ", one) for one in said)  # an aside may hold the only number
    if not (numbered := list(filter(_numbers, said)) or list(filter(_numbers, opened))):
        return []
    numbered = [one for one in numbered if not _AFTERTHOUGHT.match(one)] or numbered
    bare = [one for one in (numbered[-1], said[0]) if not re.search(r"\w", _NUMBER.sub("", one, 1))]
    sentence = next((one for one in bare if _numbers(one)), numbered[-1])
    concluded = _THEREFORE.split(without_reason(sentence))[-1]
    found = _numbers(concluded) or _numbers(without_reason(sentence)) or _numbers(sentence)
    return _readings(_result(found) or _main(found, question), found, reply)


def _plain(text: str) -> str:
    text = re.sub(r"\{,\}|,\\!|\\,(?=\d{3})", ",", text.translate(_PLAIN)).replace("\\$", "$")
    text = re.sub("[¼-¾⅐-⅞]", lambda one: " " + unicodedata.normalize("NFKC", one[0]), text)
    return re.sub(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}", r"\1/\2", text.replace("\u2044", "/"))


def _numbers(sentence: str) -> list[re.Match[str]]:
    """Its numbers, less those that only point to something or are denied."""
    return list(_NUMBER.finditer(_ASIDE.sub(" ", sentence)))


def _opens_working(found: Sequence[re.Match[str]], rest: str, question: str) -> bool:
    """Whether a sentence after "Answer:" restates the question, or leads to a later conclusion."""
    later = [one for one in sentences(rest) if _numbers(one) and not _AFTERTHOUGHT.match(one)]
    if not later or len(re.findall(r"[^\W\d]+", found[0].string[: found[0].start()])) < 2:
        return False
    concludes = re.match(rf"\W*(?:{phrases.THEREFORE})", later[-1], re.IGNORECASE)
    return bool(concludes) or _given(question).issuperset(map(_value, found))


def _given(question: str) -> set[float]:
    return {_value(one) for one in _NUMBER.finditer(_plain(question))}


def _stated(found: Sequence[re.Match[str]], question: str) -> re.Match[str]:
    """The number of a stated answer: the first, unless a sum or a whole sentence is given."""
    first, text = found[0], found[0].string
    if result := _OPERATOR.match(text, first.end()) and _result(found):
        return result
    in_sentence = re.search(r"\b(?!about|approx|around|exactly)[^\W\d]{3}", text[: first.start()])
    return (
        _main(found, question)
        if in_sentence and not re.match(r" ?[,.]", text[first.end() :])
        else first
    )


def _result(found: Sequence[re.Match[str]]) -> re.Match[str] | None:
    """The number after the last equals sign."""
    signs = [sign.end() for sign in _EQUALS.finditer(found[0].string, 0, found[-1].start())]
    return next(one for one in found if one.start() >= signs[-1]) if signs else None


def _main(found: Sequence[re.Match[str]], question: str) -> re.Match[str]:
    """The number that a sentence is about: in bold, before its details, or new. Else the last."""
    text, given = found[0].string, _given(question)
    bold = [span for span in _BOLD.finditer(text) if _NUMBER.search(span[1])]
    if bold:
        found = [one for one in found if bold[-1].start() < one.start() < bold[-1].end()] or found
    if re.match(r"[^\d:]*: ", text[found[0].end() :]) and found[0].start() and len(found) > 1:
        details = text[found[1].end() :]
        found = found[:1] if re.search(rf",|{phrases.AND}", details) else found
    return ([one for one in found if _value(one) not in given] or found)[-1]


def _readings(number: re.Match[str], found: Sequence[re.Match[str]], reply: str) -> list[float]:
    text, value = number.string, _value(number)
    for other in found:
        first, second = sorted((number, other), key=lambda one: one.start())
        if _value(other) != value and _HEDGE.fullmatch(text[first.end() : second.start()]):
            return []
    following = text[number.end() :].lstrip().lower()
    readings = [value, *(value * by for word, by in _SCALES.items() if following.startswith(word))]
    # Much of Europe writes 1.250 for 1,250, and the other way round.
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", written := number["point"] or ""):
        foreign = re.search(r"[a-z\xe0-\u04ff]{4}", reply) and not _ENGLISH.search(reply)
        readings += [value * 1000 if "." in written else value / 1000] if foreign else []
    return readings


def _value(number: re.Match[str]) -> float:
    if number["top"]:
        size = float(number["whole"] or 0) + float(number["top"]) / float(number["bottom"])
    elif number["comma"]:
        size = float(re.sub("[. ]", "", number["comma"]).replace(",", "."))
    else:
        size = float(re.sub("[, ']", "", number["point"]))
    return -size if number["sign"] else size


def _in_digits(text: str) -> str:
    """The text with its English and Chinese number words as digits."""

    def digits(spelled: re.Match[str]) -> str:
        parts: list[int] = []
        for value in map(_WORDS.__getitem__, re.findall(_WORD, spelled[0])[:20]):
            smaller = [part for part in parts if part < value] * (value in (10, 100, 1000, 10_000))
            parts = [*(part for part in parts if part not in smaller), (sum(smaller) or 1) * value]
        return str(sum(parts))

    return _SPELLED.sub(digits, text.lower())
