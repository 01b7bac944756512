"""Rules that seem to repeat or contradict each other. Only rollouts say which may go."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from harnessopt.core.text import words
from harnessopt.harness.pieces import Piece

_NEGATIONS = {"not", "never", "no", "avoid", "without", "t", "dont", "cannot", "nothing"}
_FILLER = {"always", "do", "don", "must", "should", "please", "you", "the", "a", "an", "to", "be"}
_FILLER |= {"make", "sure", "remember", "that", "is", "are", "in", "of", "your", "all"}
_ALIKE = 0.75


@dataclass
class Overlaps:
    repeats: dict[Piece, Piece] = field(default_factory=dict)  # the earlier piece that it repeats
    opponents: dict[Piece, list[Piece]] = field(default_factory=lambda: defaultdict(list))


def _gist(piece: Piece) -> tuple[frozenset[str], bool]:
    """Its telling words, and whether it forbids."""
    tokens = words(piece.text.lstrip().lstrip("0123456789") if piece.kind == "rule" else piece.text)
    telling = frozenset(token.removesuffix("s") for token in {*tokens} - _NEGATIONS - _FILLER)
    return telling, sum(token in _NEGATIONS for token in tokens) % 2 == 1


def find_overlaps(pieces: Sequence[Piece]) -> Overlaps:
    found, first = Overlaps(), dict[str, Piece]()
    rules = [(piece, *_gist(piece)) for piece in pieces if piece.kind == "rule"]
    for piece in pieces:
        if (earlier := first.setdefault(" ".join(words(piece.text)), piece)) is not piece:
            found.repeats[piece] = earlier
    for number, (piece, gist, forbids) in enumerate(rules):
        for other, other_gist, other_forbids in rules[:number]:
            if not gist or len(gist & other_gist) < _ALIKE * max(len(gist), len(other_gist)):
                continue
            if forbids != other_forbids:
                found.opponents[piece].append(other)
                found.opponents[other].append(piece)
            elif gist <= other_gist:
                found.repeats.setdefault(piece, other)
    return found
