"""Writing text back as its file was saved: encoding, byte-order mark and line ends."""

import codecs
import re
from collections import Counter
from dataclasses import dataclass
from difflib import SequenceMatcher

_LINE_END = re.compile(r"\r\n|\r|\n")
_MARKED = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)


@dataclass(frozen=True)
class Saved:
    """A file's text with its own line ends, and how to turn such text into bytes again."""

    text: str
    mark: bytes
    encoding: str

    @classmethod
    def of(cls, data: bytes) -> "Saved":
        mark, encoding = next((one for one in _MARKED if data.startswith(one[0])), (b"", "utf-8"))
        try:
            return cls(data[len(mark) :].decode(encoding), mark, encoding)
        except UnicodeDecodeError:
            return cls(data.decode("cp1252", "surrogateescape"), b"", "cp1252")

    @property
    def line_end(self) -> str:
        ends = Counter(_LINE_END.findall(self.text))
        return ends.most_common(1)[0][0] if ends else "\n"

    def encode(self, text: str) -> bytes:
        errors = "surrogateescape" if self.encoding == "cp1252" else "replace"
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
    try:
        return saved.encode(text)
    except UnicodeEncodeError:  # Windows-1252 cannot hold it
        return text.encode("utf-8", "replace")
