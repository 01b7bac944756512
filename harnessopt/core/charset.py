"""Detecting which encoding a file was saved in. Every reader of users' text asks here."""

import hashlib
import re

# Unicode, and what Windows saves as "ANSI" in each region.
_CANDIDATES = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1254", "cp932", "gb18030", "cp949", "cp950"),
)
# Other alphabets write whole words in these bytes. One alone, as in "café", is an accent.
_ALPHABETS = ("cp1251", "cp1253", "cp1255", "cp1256")
_WORD = re.compile(rb"(?<![A-Za-z\xc0-\xff])[\xc0-\xff]{2,}(?![A-Za-z])")
# These are told apart only by several letters: one "mañana" in English would become "mańana".
_RARER = ("cp1250", "cp1257", "cp874", "cp866", "koi8-r", "euc_jis_2004")
_SEVERAL = 3
_NOT_LETTERS = bytes(
    n for n in range(256) if n < 128 or not bytes([n]).decode("cp1250", "ignore").isalpha()
)
# A search reads the same files again and again. By digest, so that no large file is held.
_DETECTED: dict[bytes, str] = {}
_MOST_REMEMBERED = 20_000


def encoding_of(data: bytes) -> str:
    """The codec that reads these bytes and writes them back, with any byte-order mark as U+FEFF.

    Bytes that are no text get UTF-8, in which a strict reader finds what is wrong with them.
    """
    key = hashlib.sha256(data).digest()
    if not (encoding := _DETECTED.get(key)):
        if len(_DETECTED) >= _MOST_REMEMBERED:
            _DETECTED.clear()
        encoding = _DETECTED[key] = _detect(data)
    return encoding


def _detect(data: bytes) -> str:
    import chardet

    letters = set(data.translate(None, _NOT_LETTERS)[:16_384])
    candidates = _CANDIDATES + _ALPHABETS * bool(_WORD.search(data))
    found = chardet.detect(
        data,
        max_bytes=len(data) + 1,
        include_encodings=candidates + _RARER * (len(letters) >= _SEVERAL),
        compat_names=False,
        no_match_encoding="cp1252",
    )["encoding"]
    if found in ("utf-16", "utf-32"):  # these codecs would write this machine's byte order
        return f"{found}-le" if data[0] == 0xFF else f"{found}-be"
    if found is None or (data.isascii() and not found.startswith("utf")):  # any code page fits
        return "utf-8"
    return found.removesuffix("-sig")
