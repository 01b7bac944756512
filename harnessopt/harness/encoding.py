"""Writing text back as its file was saved: encoding, byte-order mark and line ends."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher

from harnessopt.core.charset import encoding_of

_LINE_END = re.compile(r"\r\n|\r|\n")


@dataclass(frozen=True)
class Saved:
    """A file's text with its own line ends, and how to turn such text into bytes again."""

    text: str
    mark: bytes
    encoding: str

    @classmethod
    def of(cls, data: bytes) -> "Saved":
        encoding = encoding_of(data)
        text = data.decode(encoding, "replace")
        if text.startswith("\ufeff"):
            return cls(text[1:], text[0].encode(encoding), encoding)
        return cls(text, b"", encoding)

    @property
    def line_end(self) -> str:
        ends = Counter(_LINE_END.findall(self.text))
        return ends.most_common(1)[0][0] if ends else "\n"

    def encode(self, text: str) -> bytes:
        """The text as bytes. Raises `UnicodeEncodeError` if the code page lacks a character."""
        errors = "replace" if self.encoding.startswith("utf") else "strict"
        return self.mark + text.encode(self.encoding, errors)


def encode_like(data: bytes, text: str) -> bytes:
    """`text`, whose lines end in \\n, as new content for a file that holds `data`."""
    saved = Saved.of(data)
    old_ends, lines = _LINE_END.findall(saved.text), text.split("\n")
    ends = [saved.line_end] * (len(lines) - 1) + [""]
    if len(set(old_ends)) > 1:  # each line that stays keeps its own
        old = _LINE_END.split(saved.text)[:-1]
        for was, now, size in SequenceMatcher(None, old, lines[:-1]).get_matching_blocks():
            ends[now : now + size] = old_ends[was : was + size]
    text = "".join(line + end for line, end in zip(lines, ends, strict=True))
    with suppress(UnicodeEncodeError):
        written = saved.encode(text)
        if saved.mark or Saved.of(written).text == text:
            return written
    # Its code page lacks a character, or would be mistaken for another at the next reading.
    return text.encode("utf-8", "replace")
