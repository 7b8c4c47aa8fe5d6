"""Text to learn from: reading it as editors save it, and numbering its characters."""

from __future__ import annotations

import codecs
import json
import re
import unicodedata
from pathlib import Path

import numpy as np

# UTF-32's little-endian mark starts with UTF-16's.
_BYTE_ORDER_MARKS = codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE
_HEAD_BYTES = 4096
_LINE_BREAK = re.compile("\r+\n|[\r\v\f\x85\u2028\u2029]")
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*[mK]")
# Control characters other than tab and newline, and byte-order marks. In a sample, they could upset the terminal.
_UNPRINTABLE = re.compile("[\0-\x08\x0e-\x1f\x7f-\x9f\ufeff]")


class TextError(ValueError):
    """A text cannot be learned from. The message is one line, for the user."""


def python_reference() -> str:
    """The language reference that `help()` shows, which comes with every Python."""
    from pydoc_data.topics import topics

    return "\n".join(topics.values())


def _guess_encoding(head: bytes) -> str:
    if head.startswith(_BYTE_ORDER_MARKS):
        return json.detect_encoding(head).upper().removesuffix("-SIG")
    # Without a mark, UTF-16 shows by the zero bytes of its spaces and Latin letters, which all fall on one side.
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) // 20 + 10 * min(even, odd):
        return "UTF-16-BE" if even > odd else "UTF-16-LE"
    return "UTF-8"


def _require_text(path: Path, head: bytes, encoding: str) -> None:
    try:
        start = head.decode(encoding, errors="replace")
    except (LookupError, UnicodeError):
        raise TextError(f"{encoding!r} is not a text encoding that Python knows") from None
    if len(_UNPRINTABLE.findall(_COLOUR_CODE.sub("", start))) > 2 + len(start) // 25:
        raise TextError(f"{path} holds binary data, not text")


def _decode(path: Path, data: bytes, encoding: str) -> str:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, errors="replace").count("\n") + 1
        raise TextError(
            f"{path} is not valid {encoding} (byte 0x{data[error.start]:02x} on line {line}); "
            "name its encoding, as in --encoding cp1252"
        ) from None


def _tidy(text: str) -> str:
    """One spelling for texts that look alike: composed accents, plain newlines, and no space at the ends of lines."""
    text = _UNPRINTABLE.sub("", _LINE_BREAK.sub("\n", _COLOUR_CODE.sub("", text)))
    lines = unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ").rstrip().split("\n")
    return "".join([line.rstrip() + "\n" for line in lines])


def read_text(path: Path, encoding: str | None = None) -> str:
    """A file's printable text, tidied. UTF-8, UTF-16 and UTF-32 need not be named."""
    try:
        if path.is_dir():
            raise TextError(f"{path} is a directory, not a text file")
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
            encoding = encoding or _guess_encoding(head)
            _require_text(path, head, encoding)
            data = head + file.read()
    except OSError as error:
        raise TextError(f"cannot read {path}: {error.strerror}") from None
    text = _tidy(_decode(path, data, encoding))
    if text.isspace():
        raise TextError(f"{path} is empty" + (" but for white space" if data else ""))
    return text


def number_characters(text: str) -> tuple[str, np.ndarray]:
    """The text's alphabet in order, and each of its characters as a position in that."""
    alphabet = "".join(sorted(set(text)))
    positions = text.translate({ord(character): number for number, character in enumerate(alphabet)})
    return alphabet, np.frombuffer(positions.encode("utf-32-le", "surrogatepass"), "<u4").astype(np.int64)
