"""Telling a reply's answer from its reasoning."""

import re
from collections.abc import Iterator

from harnessopt.suites.scorers import phrases

_TAG = (
    r"(?:\w+:)?(?:think|thinking|thoughts?|reason|reasoning|reflection|scratch_?pad|"
    r"inner_monologue|chain_of_thought|思考)"
)
_OPENS = (
    rf"<{_TAG}(?:\s[^<>]{{0,200}})?>|\[think\]|◁think▷|<\|(?:begin_of_thought|start_thinking)\|>|"
    r"<\|channel\|?>(?:analysis|thought)|\AThinking\.\.\.\n(?=.*done thinking)"
)
_CLOSES = (
    rf"</{_TAG}>|\[/think\]|◁/think▷|<\|(?:end_of_thought|end_thinking)\|>|<channel\|>|"
    r"<\|channel\|>final<\|message\|>|\.\.\.done thinking\."
)
_MARK = re.compile(rf"(?P<opens>{_OPENS})|{_CLOSES}", re.IGNORECASE | re.DOTALL)
# These hold reasoning only where an answer follows them.
_PREAMBLE = re.compile(
    rf"\A\s*(?:```{_TAG}\n.*?```|<analysis>.*?</analysis>|"
    rf"<details[^<>]*>\s*<summary>\W*{_TAG}.*?</details>)(?=\s*\S)",
    re.IGNORECASE | re.DOTALL,
)
_HEADING = re.compile(
    rf"^[#*_ ]{{0,9}}(?:(?P<reasoning>{phrases.REASONING})|(?:final )?(?:{phrases.ANSWER}|"
    r"response|reply|output|conclusion)(?: final\w?)?)[*_ ]{0,9}(?:[:\uff1a]|$)",
    re.IGNORECASE | re.MULTILINE,
)
_FIELD = re.compile(
    rf'"(?:{phrases.REASONING}|reason|explanation)"\s*:\s*"(?:[^"\\]|\\.)*"', re.IGNORECASE
)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[.!?]\*\*)\s+|[\n。\uff01\uff1f।]")
_SET_APART = (
    r"\\(?:boxed|fbox)\{(?P<boxed>(?:[^{}]|\{[^{}]*\}){1,200})\}|"
    r"<(?:final_?)?answer>(?P<tagged>[^<]{1,300})<|^#### *(?P<hashed>\S+) *$"
)
_DISOWNED = re.compile(
    r"\b(?:if|whether|unless|otherwise)\b[^,]*$|\bif\b.*\bwould be|"
    r"\b(?:each|(?:find|get|check|verify|calculate|determine) (?:the|our|my)) \w+\W*:\W*$|"
    r"\b(?:wrong|incorrect|tempting|naive|previous|earlier) \w+\W*(?:is|was|would be)?\W*$",
    re.IGNORECASE,
)
_STEPS = re.compile(r"[*_ ]*\n\s*1[.)] +\S")  # under a heading "Answer", they are its working
_REASON = re.compile(rf"(?<=\S)\W{{0,3}}(?:{phrases.BECAUSE})", re.IGNORECASE)
_MOST, _LONGEST = 30, 300  # statements that are read, and characters of each


def without_reasoning(reply: str) -> str:
    """The reply without what its tags mark as reasoning.

    A block that never ends was cut off. One that never begins was opened by the prompt.
    """
    kept: list[str] = []
    depth = position = 0
    for mark in _MARK.finditer(reply):
        if not depth:
            kept = [*kept, reply[position : mark.start()]] if mark["opens"] else []
        depth, position = depth + 1 if mark["opens"] else max(depth - 1, 0), mark.end()
    return _PREAMBLE.sub("", "".join(kept) + ("" if depth else reply[position:]))


def without_working(reply: str) -> str:
    """The reply without a JSON field of reasoning, or a section of it beside that of the answer."""
    if re.search(r"\w", rest := _FIELD.sub("", reply)):  # a lone `reason` is the answer
        reply = rest
    headings = list(_HEADING.finditer(reply))
    if all(heading["reasoning"] for heading in headings):
        return reply
    ends = [*(heading.start() for heading in headings[1:]), len(reply)]
    sections = zip(headings, ends, strict=True)
    kept = (reply[one.start() : end] for one, end in sections if not one["reasoning"])
    return reply[: headings[0].start()] + "".join(kept)


def sentences(text: str) -> list[str]:
    return [one.strip() for one in _SENTENCE_END.split(text) if one.strip()]


def without_reason(sentence: str) -> str:
    """The sentence up to its "because"."""
    return _REASON.split(sentence, maxsplit=1)[0]


class Statements:
    """Finds where a reply says what its answer is. `nouns` are more words for "answer"."""

    def __init__(self, nouns: str = "") -> None:
        noun = "|".join(filter(None, [phrases.ANSWER, nouns]))
        self._pattern = re.compile(
            rf"{_SET_APART}|(?P<after> is the (?:(?:correct|right|best|final) )?(?:{noun})\b(?!:))|"
            rf"(?<![a-z])(?:{noun})(?:{phrases.IS})|{phrases.I_CHOOSE}",
            re.IGNORECASE | re.MULTILINE,
        )

    def __call__(self, reply: str) -> Iterator[str]:
        """What each statement gives as the answer. The last comes first, since it overrules."""
        for found in reversed(list(self._pattern.finditer(reply))[-_MOST:]):
            before = _SENTENCE_END.split(reply[max(found.start() - _LONGEST, 0) : found.start()])
            if set_apart := found["boxed"] or found["tagged"] or found["hashed"]:
                yield re.sub(r"\\(?:text|math)\w*|(?<!\\)\$", " ", set_apart)
            elif _DISOWNED.search(before[-1] + found[0]):
                continue
            elif found["after"]:
                yield before[-1].rpartition(", ")[2]
            elif not _STEPS.match(reply, found.end()):
                rest = reply[found.end() : found.end() + _LONGEST]
                if found[0].rstrip()[-1].isalpha():  # in mid-sentence, a capital A is no article
                    rest = re.sub(r"\A *A(?= )", "(A)", rest)
                said = sentences(rest)
                yield without_reason(next((one for one in said if re.search(r"\w", one)), ""))
